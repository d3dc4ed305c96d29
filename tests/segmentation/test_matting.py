"""Alpha matting, with the bundled refiner unless a test defines its own network."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from result_builders import (
    StubModel,
    blend_colours,
    compute_iou,
    draw_disc,
    draw_hair,
    make_result,
    quantize_alpha,
)

from depthsal import DepthsalError, Predictor, Scene, UsageError
from depthsal.io.demo import DEMO_DEPTH, DEMO_IMAGE
from depthsal.runtime.weights import REFINER_PATH, find_model
from depthsal.scene import Depth
from depthsal.segmentation.matting.alpha import estimate_alpha, refine_alpha
from depthsal.segmentation.matting.colour_line import apply_colour_line
from depthsal.segmentation.matting.config import MattingConfig, find_matting_roi
from depthsal.segmentation.matting.constraints import upsample_to_alpha
from depthsal.segmentation.matting.refiner import Refiner
from depthsal.segmentation.saliency import Segmentation

SHAPE = (240, 320)
COARSE_SHAPE = (120, 160)
FAST = Predictor("fast", threads=1)


def make_refined_result(*arguments, **options):
    return make_result(*arguments, **options, refiner=FAST.refiner)


def make_recording_refiner(transform=lambda coarse: coarse):
    """Return a refiner whose network is `transform`, and a list of the depth tiles it receives."""
    tiles = []

    def network(rgb, depth, coarse):
        tiles.extend(depth)
        return transform(coarse)

    return Refiner(network, FAST.refiner.inputs), tiles


@pytest.mark.parametrize("shape", [SHAPE, (1200, 1600)])
def test_matte_snaps_to_image_edge(shape):
    expected = draw_disc(shape, 0.3)
    result = make_refined_result(
        blend_colours(expected), draw_disc(COARSE_SHAPE, 0.305, shift=0.006)
    )
    assert (
        np.abs((result.saliency > 0.5) - expected).sum()
        > 10 * np.abs(result.alpha - expected).sum()
    )
    assert (result.alpha[draw_disc(shape, 0.29) == 1] == 1).all()
    assert not result.alpha[draw_disc(shape, 0.32) == 0].any()


def test_matte_recovers_alpha_of_soft_edge():
    expected = np.tile(np.clip((np.arange(600) - 297.5) / 4, 0, 1), (200, 1))
    assert (
        np.abs(make_refined_result(blend_colours(expected), expected > 0.5).alpha - expected).max()
        < 0.08
    )


def test_matte_recovers_hair_missing_from_map():
    canvas, rng = Image.new("L", (1800, 1800)), np.random.default_rng(0)
    for angle in rng.uniform(0, 2 * np.pi, 150):
        angles, radii = angle + np.linspace(0, 0.1, 9) ** 2 * 12, np.linspace(440, 600, 9)
        points = 900 + radii * np.stack([np.cos(angles), np.sin(angles)])
        ImageDraw.Draw(canvas).line(points.T.ravel().tolist(), 255, 4)
    body, strands = draw_disc((600, 600), 0.28), np.asarray(canvas.reduce(3)) / 255
    expected, outside = np.maximum(body, strands), body == 0
    alpha = make_refined_result(
        blend_colours(expected, (50, 35, 25), (170, 190, 210)), draw_disc((112, 112), 0.29)
    ).alpha
    assert np.corrcoef(alpha[outside], expected[outside])[0, 1] > 0.8


def test_matte_keeps_thin_part_of_other_colour():
    body, leg = draw_disc(SHAPE, 0.2), np.zeros(SHAPE)
    leg[160:230, 158:162] = 1
    image = np.where(leg[..., None] > 0, (20, 60, 20), blend_colours(body, (255,) * 3))
    assert make_refined_result(image, np.maximum(body, leg)).mask[185:225, 159:161].all()


def test_colour_line_corrects_dense_hair():
    expected = draw_hair((448, 448))
    expected[:, 130:] = 0
    image = blend_colours(expected, (50, 35, 25), (170, 190, 210)).astype(np.uint8)
    predicted = expected**0.25
    corrected = apply_colour_line(image, image, quantize_alpha(predicted)) / 255
    assert np.abs(corrected - expected).sum() < 0.4 * np.abs(predicted - expected).sum()


def test_colour_line_is_inactive_on_textured_background():
    expected, noise = (
        draw_hair((448, 448)),
        np.random.default_rng(0).integers(0, 256, (448, 448, 3)),
    )
    image, predicted = (
        blend_colours(expected, (50, 35, 25), noise).astype(np.uint8),
        quantize_alpha(expected**0.25),
    )
    np.testing.assert_array_equal(apply_colour_line(image, image, predicted), predicted)


def test_fill_core_closes_holes_from_pattern():
    shape = 900, 900
    spots = (np.indices(shape) // 14 % 3 == 0).all(axis=0) * draw_disc(shape, 0.27)
    result = make_refined_result(
        blend_colours(draw_disc(shape, 0.3) - spots), draw_disc((224, 224), 0.3)
    )
    assert result.alpha[draw_disc(shape, 0.28) == 1].min() > 0.95


def test_matte_does_not_follow_distant_lines_of_same_colour():
    shape = 900, 900
    rails = np.arange(900)[:, None] % 120 < 4
    image = blend_colours(np.maximum(draw_disc(shape, 0.3), rails), (50, 35, 25), (170, 190, 210))
    assert (
        not make_refined_result(image, draw_disc((224, 224), 0.3))
        .mask[draw_disc(shape, 0.35) == 0]
        .any()
    )


def test_matte_keeps_thin_part_without_colour_evidence():
    noise = np.random.default_rng(0).normal(128, 20, (*SHAPE, 3)).clip(0, 255)
    predicted = draw_disc(SHAPE, 0.3)
    predicted[118:122, 160:300] = 1
    assert make_refined_result(noise, predicted).mask[119:121, 160:295].all()


def test_matte_keeps_object_without_image_evidence():
    noise = np.random.default_rng(0).normal(128, 20, (*SHAPE, 3)).clip(0, 255)
    predicted = draw_disc(SHAPE, 0.3) > 0.5
    mask = make_refined_result(noise, predicted).mask
    assert mask[draw_disc(SHAPE, 0.27) == 1].all()
    assert not mask[draw_disc(SHAPE, 0.33) == 0].any()


@pytest.mark.parametrize("build_result", [make_result, make_refined_result])
def test_all_outputs_drop_weak_components_and_keep_small_confident_one(build_result):
    saliency = 0.95 * draw_disc(SHAPE, 0.25)
    saliency[10:50, 10:50], saliency[200:220, 10:30], saliency[10:16, 300:306] = 0.56, 0.95, 1
    image = blend_colours((saliency > 0.5).astype(float))
    result = build_result(image, saliency)
    pixels = (30, 30), (13, 303), (210, 20), (120, 160)
    assert [result.alpha[pixel] for pixel in pixels] == [0, 0, 1, 1]
    assert len(result.objects) == 2
    np.testing.assert_array_equal(result.mask, result.alpha > 0.5)
    np.testing.assert_array_equal(np.asarray(result.cutout())[..., 3], quantize_alpha(result.alpha))
    assert build_result(image, saliency.clip(0, 0.56)).alpha[30, 30] == 1


@pytest.mark.parametrize(("threshold", "alpha"), [(0.5, 0), (0.3, 1)])
def test_threshold_decides_uncertain_object(threshold, alpha):
    coverage = draw_disc(SHAPE, 0.15, -0.25) + draw_disc(SHAPE, 0.15, 0.25)
    saliency = draw_disc(SHAPE, 0.15, -0.25) + 0.4 * draw_disc(SHAPE, 0.15, 0.25)
    result = make_refined_result(blend_colours(coverage), saliency, threshold=threshold)
    assert [result.alpha[120, x] for x in (80, 240)] == [1, alpha]


def test_crop_pass_refines_objects_without_adding_or_dropping():
    left, middle, right = (draw_disc(SHAPE, 0.1, shift) for shift in (-0.35, 0, 0.35))
    scene, (refiner, _) = Scene(np.zeros((*SHAPE, 3), np.uint8)), make_recording_refiner()
    probability = (left + right).astype(np.float32)
    calls = []

    def segment_crop(crop):
        calls.append(crop.rgb.shape[:2])
        top = (SHAPE[0] - len(crop.rgb)) // 2
        return (draw_disc(SHAPE, 0.115, -0.35) + middle)[top:-top, 2:-2], None

    alpha = estimate_alpha(scene, Segmentation(probability), StubModel(segment_crop), refiner)
    assert calls == [(92, 316)]  # the objects are 48 high and 272 wide, and the margin is 22
    assert [alpha[120, x] > 127 for x in (48, 73, 160, 272)] == [True, True, False, True]


def test_refiner_cost_scales_with_perimeter():
    counts = []
    for shape in (1000, 1000), (2000, 2000):
        refiner, tiles = make_recording_refiner()
        refiner(Scene(np.zeros((*shape, 3), np.uint8)), quantize_alpha(draw_disc(shape, 0.4)))
        counts.append(len(tiles))
    assert counts[1] < 2.5 * counts[0]
    assert counts[1] * 128**2 < 0.5 * 2000**2


@settings(max_examples=15)
@given(
    shape=st.tuples(st.integers(1, 500), st.integers(448, 500)),
    seed=st.integers(0, 99),
    resize=st.sampled_from(["square", "longer-size"]),
)
def test_tiles_cover_boundary_without_seams(shape, seed, resize):
    blobs = Image.fromarray(np.random.default_rng(seed).random((4, 4), np.float32))
    coarse = np.where(np.asarray(blobs.resize(shape[::-1])) > 0.6, 160, 0).astype(np.uint8)
    refiner, tiles = make_recording_refiner(np.ones_like)
    refiner.inputs = refiner.inputs.model_copy(update={"resize": resize})
    alpha = refiner(Scene(np.zeros((*shape, 3), np.uint8)), coarse)
    assert (alpha[coarse > 0] == 255).all()
    # A refiner that was exported for a fixed size receives only that size.
    assert resize != "square" or all(tile.shape == (2, 128, 128) for tile in tiles)


@pytest.mark.parametrize(("size", "with_depth"), [(900, "all"), (200, "some"), (100, "none")])
def test_refiner_uses_depth_only_at_sufficient_resolution(size, with_depth):
    refiner, tiles = make_recording_refiner()
    depth = Depth(2 - draw_disc((size, size), 0.3).astype(np.float32), "dark")
    refiner(
        Scene(np.zeros((900, 900, 3), np.uint8), depth),
        quantize_alpha(draw_disc(COARSE_SHAPE, 0.3)),
    )
    flags = {bool(tile[1].all()) for tile in tiles}
    assert flags == {"all": {True}, "some": {True, False}, "none": {False}}[with_depth]


def test_matte_restores_object_dropped_by_refiner():
    rows = np.arange(128)[:, None]
    refiner, _ = make_recording_refiner(
        lambda coarse: (coarse * (rows % 64 < 4)).astype(np.float32)
    )
    thin = np.zeros(SHAPE, np.float32)
    thin[40:200, 60:66] = 1
    segmentation = Segmentation((thin + draw_disc(SHAPE, 0.3, 0.2)).astype(np.float32))
    alpha = estimate_alpha(
        Scene(np.zeros((*SHAPE, 3), np.uint8)), segmentation, StubModel(), refiner
    )
    assert (alpha[thin > 0] > 127).mean() > 0.95


def test_map_and_objects_do_not_load_refiner():
    predictor = Predictor("fast")
    result = predictor(DEMO_IMAGE, DEMO_DEPTH)
    assert result.found and result.saliency.any() and result.objects and result.notes
    unrefined = predictor(DEMO_IMAGE, DEMO_DEPTH, no_refine=True)
    assert unrefined.mask.sum() == sum(obj.area for obj in unrefined.objects)
    assert "session" not in vars(predictor.refiner)


def test_result_is_picklable_before_matting():
    result = FAST(blend_colours(draw_disc(SHAPE, 0.3)).astype(np.uint8))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(result)).alpha, result.alpha)


@pytest.mark.parametrize("step", [1, 4], ids=["same size", "quarter size"])
def test_user_mask_replaces_saliency_and_is_refined(step):
    left, right = draw_disc(SHAPE, 0.2, -0.25), draw_disc(SHAPE, 0.2, 0.25)
    polygon = Image.new("L", SHAPE[::-1])
    ImageDraw.Draw(polygon).regular_polygon((242, 118, 53), 9, fill=255)
    selected = make_refined_result(blend_colours(left + right), left).select(
        mask=np.asarray(polygon)[::step, ::step]
    )
    assert np.abs(selected.alpha - right).sum() < 0.02 * right.sum()
    assert [obj.box[0] > 160 for obj in selected.objects] == [True]


def test_user_mask_constrains_matte_away_from_boundary():
    shape, expected = (900, 900), draw_disc((448, 448), 0.3).astype(np.float32)

    def refine(crop, coarse, lite_only):
        """Return the ground truth with a hole and a false-positive region on its boundary."""
        margin = (900 - len(crop.rgb)) // 2
        predicted = np.maximum(draw_disc(shape, 0.3), draw_disc(shape, 0.03, 0.3)) * (
            1 - draw_disc(shape, 0.03, -0.3)
        )
        return quantize_alpha(predicted)[margin:-margin, margin:-margin]

    scene = Scene(np.zeros((*shape, 3), np.uint8))
    from_mask, from_model = (
        estimate_alpha(scene, Segmentation(expected, source), StubModel(), refine)
        for source in ("mask", "model")
    )
    assert (from_mask[draw_disc(shape, 0.285) == 1] == 255).all()
    assert not from_mask[draw_disc(shape, 0.315) == 0].any()
    assert from_model[draw_disc(shape, 0.315) == 0].any()


@pytest.mark.parametrize(
    ("size", "is_large", "fields", "networks"),
    [
        (800, False, {"track_ids": {1: 1}}, {"lite"}),
        (640, False, {}, {"lite"}),
        (640, False, {"source": "mask"}, {"full"}),
        (800, False, {}, {"full"}),
        (640, False, {"labels": np.ones((96, 96), int)}, {"full"}),
        (640, True, {"track_ids": {1: 1}}, {"full"}),
        (1600, True, {}, {"full", "lite"}),
    ],
)
def test_lite_refiner_runs_for_fast_camera_frames_and_large_levels(
    size, is_large, fields, networks
):
    (full, full_tiles), (lite, lite_tiles) = make_recording_refiner(), make_recording_refiner()
    scene, model = Scene(np.zeros((size, size, 3), np.uint8)), StubModel()
    model.is_large = is_large
    selected = Segmentation(draw_disc((96, 96), 0.4).astype(np.float32), **fields)
    full.lite = lite
    estimate_alpha(scene, selected, model, full)
    assert {
        name for name, calls in [("full", full_tiles), ("lite", lite_tiles)] if calls
    } == networks


@pytest.mark.parametrize("shape", [(480, 854), (1080, 1920)])
def test_tracked_matte_snaps_to_edge_and_is_robust_to_noise(shape):
    expected, model = draw_disc(shape, 0.35), StubModel()
    model.is_large = False
    tracked = Segmentation(
        draw_disc((108, 192), 0.355, 0.003).astype(np.float32), "tracker", track_ids={1: 1}
    )
    noises = np.random.default_rng(0).integers(-5, 6, (2, *shape, 3), np.int8)
    first, second = (
        estimate_alpha(
            Scene((blend_colours(expected) + noise).astype(np.uint8)), tracked, model, FAST.refiner
        )
        / 255
        for noise in noises
    )
    unrefined = np.abs(upsample_to_alpha(tracked.probability, shape) / 255 - expected).sum()
    assert np.abs(first - expected).sum() < unrefined / 3
    assert np.abs(first - second).sum() < unrefined / 30


def test_custom_refiner_has_no_lite_refiner():
    assert FAST.refiner.lite
    assert Predictor("fast", refiner=REFINER_PATH).refiner.lite is None


@pytest.mark.parametrize(
    ("mask", "message"), [(np.ones((50, 50), bool), "50×50"), (np.zeros(SHAPE, bool), "nothing")]
)
def test_select_rejects_mismatched_or_empty_mask(mask, message):
    with pytest.raises(DepthsalError, match=message):
        make_refined_result(
            blend_colours(draw_disc(SHAPE, 0.3)), draw_disc(COARSE_SHAPE, 0.3)
        ).select(mask=mask)


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_select_rejects_colour_image_but_accepts_map_or_cutout(mode):
    result = FAST(DEMO_IMAGE, no_refine=True)
    with pytest.raises(DepthsalError, match="a photo, not a mask"):
        result.select(mask=Image.open(DEMO_IMAGE).convert(mode))
    assert result.select(mask=result.saliency if mode == "L" else result.cutout()).found


def test_model_and_refiner_files_are_not_interchangeable():
    assert REFINER_PATH.stat().st_size <= 3e6
    with pytest.raises(UsageError, match="is a refiner"):
        Predictor(REFINER_PATH)
    with pytest.raises(UsageError, match="is not a refiner"):
        Predictor("fast", refiner=find_model("fast"))


@settings(max_examples=12)
@given(
    shape=st.tuples(st.sampled_from([1, 2, 17, 70]), st.sampled_from([1, 3, 33, 700])),
    size=st.sampled_from([1, 8, 64]),
    threshold=st.sampled_from([0, 0.5, 0.9, 1]),
    seed=st.integers(0, 99),
)
@pytest.mark.filterwarnings("error")
def test_matte_has_image_shape_for_any_input(shape, size, threshold, seed):
    rng = np.random.default_rng(seed)
    depth = rng.uniform(1, 5, (9, 7))
    depth[rng.random((9, 7)) < seed / 99] = np.nan
    image, saliency = rng.integers(0, 256, (*shape, 3)), rng.random((size, size))
    model = StubModel()
    model.is_large, model.is_trained_on_default_data = False, True
    model.predict = FAST.model.predict
    result = make_result(image, saliency, depth, threshold, model=model, refiner=FAST.refiner)
    assert (result.alpha.shape, result.alpha.dtype) == (shape, np.float32)
    assert result.found == result.mask.any() == bool(result.objects)


def test_matte_drops_components_added_by_refiner():
    predicted, false_positive = (
        draw_disc((448, 448), 0.2).astype(np.float32),
        draw_disc((448, 448), 0.012, 0.235),
    )
    scene = Scene(np.zeros((448, 448, 3), np.uint8))

    def refine(crop, coarse, lite_only):
        margin = (448 - len(crop.rgb)) // 2
        return quantize_alpha(predicted + false_positive)[margin:-margin, margin:-margin]

    alpha = estimate_alpha(scene, Segmentation(predicted), StubModel(), refine)
    assert alpha[predicted == 1].all()
    assert not alpha[false_positive > 0].any()


@pytest.mark.parametrize(
    "change",
    [
        {"coarse_size": 224},
        {"crop_pass": "none"},
        {"crop_pass": "saliency"},
        {"limit_crop_pass": True},
        {"sharpen_coarse_map": True},
        {"uncertainty_radius": None},
        {"use_lite_refiner": True},
        {"fill_core": False},
        {"apply_colour_line": False},
        {"constrain_to_mask": True},
    ],
    ids=str,
)
def test_matting_config_switches_one_step(change):
    result = FAST(DEMO_IMAGE, DEMO_DEPTH)
    inputs = result.scene, result.segmentation, FAST.model, FAST.refiner
    alpha = refine_alpha(*inputs, MattingConfig(**change))
    assert not np.array_equal(alpha, result.matte)
    assert compute_iou(alpha > 127, result.mask) > 0.85


@pytest.mark.parametrize(
    ("step", "pixel", "alpha_with_step"),
    [
        ("suppress_excluded", (120, 160), 0),
        ("remove_added_components", (120, 200), 0),
        ("restore_dropped_objects", (120, 240), 255),
    ],
)
def test_matting_config_switches_object_constraint(step, pixel, alpha_with_step):
    left, excluded, added, dropped = (np.zeros(SHAPE, bool) for _ in range(4))
    left[100:140, 60:150], excluded[100:140, 150:170] = True, True
    added[110:130, 190:210], dropped[100:140, 225:255] = True, True
    segmentation = Segmentation((left | dropped).astype(np.float32), excluded=excluded)
    roi = find_matting_roi(segmentation, SHAPE)

    def refine(crop, coarse, lite_only):
        return quantize_alpha(left | excluded | added)[roi]

    inputs = Scene(np.zeros((*SHAPE, 3), np.uint8)), segmentation, StubModel(), refine
    config = MattingConfig(crop_pass="none", fill_core=False, apply_colour_line=False)
    assert refine_alpha(*inputs, config)[pixel] == alpha_with_step
    assert refine_alpha(*inputs, replace(config, **{step: False}))[pixel] == 255 - alpha_with_step
