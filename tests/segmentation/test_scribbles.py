"""Scribbles edit the region under them, and all outputs follow the edited matte."""

import numpy as np
import pytest
from PIL import Image
from result_builders import GREEN, RED, make_result, quantize_alpha

from depthsal import DepthsalError, Intrinsics, Predictor, Tracker
from depthsal.ops.filters import dilate_square
from depthsal.scene import Depth

SHAPE = (300, 400)
BLUE = (30, 40, 200)


def make_box(left, top, right, bottom):
    mask = np.zeros(SHAPE, bool)
    mask[top:bottom, left:right] = True
    return mask


BODY, SHOE, OTHER = (
    make_box(60, 40, 160, 220),
    make_box(100, 220, 170, 250),
    make_box(260, 80, 350, 200),
)
HOLE, RAIL = make_box(90, 90, 130, 140), make_box(160, 120, 240, 130)
ON_SHOE, ON_HOLE = make_box(115, 233, 155, 238), make_box(108, 100, 112, 130)
ON_RAIL, ON_OTHER = make_box(180, 123, 225, 127), make_box(302, 120, 308, 160)


def make_image(*regions, noise=3):
    rgb = np.full((*SHAPE, 3), GREEN, float)
    for mask, colour in regions:
        rgb[mask] = colour
    return (rgb + np.random.default_rng(0).normal(0, noise, rgb.shape)).clip(0, 255)


def assert_matte_matches(result, expected):
    boundary = dilate_square(expected, 2) & dilate_square(~expected, 2)
    assert np.array_equal(result.matte[~boundary], quantize_alpha(expected)[~boundary])


@pytest.mark.parametrize(
    ("saliency", "scribbles", "expected"),
    [
        (BODY, {"keep": ON_SHOE}, BODY | SHOE),
        (BODY & ~HOLE, {"keep": ON_HOLE}, BODY),
        (BODY - 0.47 * HOLE, {"keep": ON_HOLE}, BODY),
        (BODY | RAIL, {"remove": ON_RAIL}, BODY),
        (BODY | OTHER, {"remove": ON_OTHER}, BODY),
        (BODY, {"keep": make_box(302, 138, 306, 142)}, BODY | OTHER),
        (BODY & ~HOLE | RAIL, {"keep": ON_HOLE, "remove": ON_RAIL}, BODY),
        (0 * BODY, {"keep": ON_OTHER}, OTHER),
    ],
    ids=["shoe", "hole", "translucent", "rail", "other", "dot", "both", "nothing"],
)
def test_scribble_edits_region_up_to_edges(saliency, scribbles, expected):
    rgb = make_image((BODY, RED), (SHOE, BLUE), (RAIL, (90, 90, 90)), (OTHER, (240, 220, 40)))
    assert_matte_matches(make_result(rgb, saliency).select(**scribbles), expected)


def test_scribble_follows_depth_edges():
    depth = np.where(BODY | SHOE, 1000, 2000)
    assert_matte_matches(
        make_result(make_image((BODY, RED)), BODY, depth).select(keep=ON_SHOE), BODY | SHOE
    )


def test_scribble_adds_whole_multicoloured_instance():
    rgb = make_image((BODY, RED), (OTHER, BLUE), (make_box(260, 80, 350, 110), (250, 250, 250)))
    edited = make_result(rgb, BODY, labels=BODY + 2 * OTHER).select(keep=ON_OTHER)
    assert (
        edited.mask[OTHER].mean() > 0.9 and not edited.mask[~dilate_square(BODY | OTHER, 2)].any()
    )


def test_scribble_on_uniform_background_stays_local():
    base = make_result(make_image((BODY, RED)), BODY)
    edited, far = base.select(keep=ON_OTHER), ~dilate_square(ON_OTHER, 8)
    assert (edited.matte[ON_OTHER] == 255).all()
    assert np.array_equal(edited.matte[far], base.matte[far])


def test_scribble_touching_object_removes_only_nearby_pixels():
    scribble = make_box(157, 100, 175, 160)
    edited = make_result(make_image((BODY, RED)), BODY).select(remove=scribble)
    assert not edited.mask[scribble].any() and edited.mask[BODY & ~dilate_square(scribble, 4)].all()


def test_opposite_scribble_blocks_region_and_remove_takes_precedence():
    base, opposite = (
        make_result(make_image((BODY, RED), (OTHER, BLUE)), BODY | OTHER),
        make_box(265, 185, 345, 195),
    )
    edited = base.select(remove=ON_OTHER, keep=opposite)
    assert edited.mask[dilate_square(opposite, 3)].all() and not edited.mask[ON_OTHER].any()
    assert not base.select(keep=ON_HOLE, remove=ON_HOLE).mask[ON_HOLE].any()


@pytest.mark.parametrize("size", [(100, 75), (1333, 1000)])
def test_scribbles_may_have_any_resolution(size):
    scribbles = Image.fromarray(quantize_alpha(ON_SHOE)).resize(size)
    base = make_result(make_image((BODY, RED), (SHOE, BLUE)), BODY)
    assert_matte_matches(base.select(keep=scribbles, remove=np.zeros(SHAPE, bool)), BODY | SHOE)


def test_all_outputs_match_edited_matte():
    depth = Depth(np.where(BODY | OTHER | RAIL, 1000, 2000).astype(np.float32), "dark", 1000)
    rgb = make_image((BODY, RED), (OTHER, BLUE), (RAIL, (90, 90, 90)))
    base = make_result(rgb, BODY | RAIL, depth, intrinsics=Intrinsics(400, 400, 200, 150))
    edited = base.select(keep=ON_OTHER, remove=ON_RAIL)
    boxes = sorted(obj.box for obj in edited.objects)
    np.testing.assert_allclose(boxes, [(60, 40, 160, 220), (260, 80, 350, 200)], atol=2)
    assert np.array_equal(edited.labels > 0, edited.mask) and edited.labels.max() == 2
    assert np.array_equal(np.asarray(edited.cutout())[..., 3], edited.matte)
    assert np.mean((edited.saliency > 0.5) != edited.mask) < 0.001
    for obj in edited.objects:
        assert obj.area == pytest.approx(obj.mask.sum(), rel=0.01)
        assert len(obj.points) == pytest.approx(obj.area, rel=0.1)
    assert base.mask[ON_RAIL].all() and len(base.objects) == 1


def test_removing_only_object_leaves_empty_result():
    edited = make_result(make_image((OTHER, BLUE)), OTHER).select(remove=ON_OTHER)
    assert not (edited.found or edited.matte.any() or edited.objects)


def test_scribbles_accumulate_and_persist_through_later_selection():
    rgb = make_image((BODY, RED), (SHOE, BLUE), (OTHER, (240, 220, 40)))
    edited = make_result(rgb, BODY & ~HOLE).select(keep=ON_HOLE).select(keep=ON_SHOE | ON_OTHER)
    assert_matte_matches(edited, BODY | SHOE | OTHER)
    assert_matte_matches(edited.select(exclude=(300, 140)), BODY | SHOE)
    assert_matte_matches(edited.select(mask=OTHER), OTHER)


@pytest.mark.parametrize("shape", [(1, 2), (2, 900), (900, 3), (40, 50)])
def test_scattered_scribbles_are_hard_constraints_at_any_shape(shape):
    rng = np.random.default_rng(1)
    keep, remove = rng.random((2, *shape)) < 0.02
    keep[0, 0] = True
    rgb = rng.integers(0, 256, (*shape, 3), np.uint8)
    edited = Predictor("fast")(rgb).select(keep=keep, remove=remove)
    assert np.array_equal(edited.labels > 0, edited.mask)
    assert edited.mask[keep & ~remove].all() and not edited.mask[remove].any()


def test_refiner_snaps_new_boundary_to_image_edge():
    rgb = make_image((BODY, RED), (SHOE, BLUE)).astype(np.uint8)
    base = Predictor("fast")(rgb).select(mask=BODY)
    edited, far = base.select(keep=ON_SHOE), ~dilate_square(SHOE, 12)
    assert np.mean((edited.mask != (BODY | SHOE))[~far]) < 0.02
    assert np.array_equal(edited.matte[far], base.matte[far])


def test_adjacent_regions_have_no_seam():
    upper, sole = make_box(200, 120, 300, 150), make_box(200, 150, 300, 180)
    rgb = make_image((BODY, RED), (upper, BLUE), (sole, (240, 240, 240))).astype(np.uint8)
    base = Predictor("fast")(rgb).select(mask=BODY)
    edited = base.select(keep=make_box(225, 132, 275, 137) | make_box(225, 163, 275, 168))
    assert (edited.matte[124:176, 204:296] == 255).all()


def test_tracked_frame_accepts_scribbles():
    tracker = Tracker()
    frame = tracker(make_image((BODY, RED)).astype(np.uint8))
    for edited in (frame.select(keep=ON_OTHER), tracker.select(keep=ON_OTHER)):
        assert edited.labels[ON_OTHER].all() and any(o.mask[140, 305] for o in edited.objects)


@pytest.mark.parametrize(
    ("scribbles", "message"),
    [
        (np.zeros(SHAPE, bool), "no scribble in the scribble image to keep"),
        (~ON_SHOE, "nearly all white"),
        (ON_SHOE.T, "300×400, which does not fit the 400×300"),
    ],
)
def test_select_rejects_unusable_scribbles(scribbles, message):
    with pytest.raises(DepthsalError, match=message):
        make_result(make_image((BODY, RED)), BODY).select(keep=scribbles)
