import numpy as np
import pytest
from result_builders import (
    GREEN,
    RED,
    blend_colours,
    draw_disc,
    draw_hair,
    make_result,
    make_scene,
    quantize_alpha,
)

from depthsal import UsageError
from depthsal.render.blur import blur_background
from depthsal.scene import Depth

SHAPE = (360, 480)
OBJECT = draw_disc(SHAPE, 0.2)
BANDS = (np.s_[10:40, 20:-20], np.s_[70:90, 20:-20], np.s_[-40:-10, 20:-20])


def make_stripes():
    grey = np.tile(np.where(np.arange(SHAPE[1]) // 6 % 2, 200, 60), (SHAPE[0], 1))
    return np.repeat(grey[..., None], 3, axis=2)


def make_depth_metres():
    """Return, from the top: a far wall, a nearer wall, and ground at the object's distance."""
    depth = np.full(SHAPE, 1.0)
    depth[:55], depth[55:105] = 20, 1.4
    return depth


def measure_band_contrasts(image):
    return [np.asarray(image)[band].std() / 70 for band in BANDS]


@pytest.mark.parametrize(
    "depth",
    [
        Depth(make_depth_metres().astype(np.float32), "dark"),
        Depth((30 / make_depth_metres()).astype(np.float32)[::3, ::3], "bright"),
    ],
    ids=["distance", "small disparity"],
)
def test_blur_grows_with_distance_and_preserves_object(depth):
    image = make_result(make_stripes(), OBJECT, depth).blur()
    far, middle, in_focus = measure_band_contrasts(image)
    assert far < 0.25 < 0.5 < middle < 0.9
    assert in_focus == 1
    interior = draw_disc(SHAPE, 0.18) == 1
    assert (np.asarray(image)[interior] == make_stripes()[interior]).all()


def test_blur_applies_in_front_of_object():
    depth = np.full(SHAPE, 3.0)
    depth[-60:] = 0.5
    assert measure_band_contrasts(make_result(make_stripes(), OBJECT, depth).blur())[2] < 0.25


@pytest.mark.parametrize("prompt_type", ["point", "mask"])
def test_blur_isolates_prompted_object_from_equidistant_neighbour(prompt_type):
    left, right = np.zeros((2, *SHAPE))
    left[100:260, 40:200] = right[100:260, 280:440] = 1
    both = make_result(make_stripes(), left + right, np.where(left + right, 1.0, 9.0))
    prompt = {"point": (120, 180), "mask": left > 0}[prompt_type]
    before, after = (np.asarray(r.blur(2)) for r in (both, both.select(**{prompt_type: prompt})))
    selected, neighbour = np.s_[120:240, 60:180], np.s_[120:240, 300:420]
    assert (before[neighbour] == make_stripes()[neighbour]).all()
    assert (after[selected] == make_stripes()[selected]).all()
    assert after[neighbour].std() < 0.25 * 70


def test_blur_without_depth_covers_entire_background():
    assert max(measure_band_contrasts(make_result(make_stripes(), OBJECT).blur())) < 0.25


def test_blur_treats_holes_like_surroundings():
    depth = make_depth_metres()
    depth[15:35, 100:400] = np.nan
    assert measure_band_contrasts(make_result(make_stripes(), OBJECT, depth).blur())[0] < 0.25


def test_blur_leaves_no_sharp_halo_for_oversized_depth():
    depth = np.where(draw_disc(SHAPE, 0.208) > 0, 1.0, 9.0)
    boundary_band = (draw_disc(SHAPE, 0.22) == 1) & (draw_disc(SHAPE, 0.207) == 0)
    assert (
        np.asarray(make_result(make_stripes(), OBJECT, depth).blur())[boundary_band].std()
        < 0.3 * 70
    )


@pytest.mark.parametrize("depth", [None, np.where(OBJECT > 0, 1.0, 9.0)], ids=["none", "depth"])
def test_blur_does_not_bleed_object_colour(depth):
    result = make_result(blend_colours(OBJECT), draw_disc((120, 160), 0.195), depth)
    image = result.blur(strength=3)
    outside = np.asarray(image)[draw_disc(SHAPE, 0.204) == 0].astype(int)
    assert np.abs(outside - GREEN).max() <= 2


def render_blur(rgb, coverage=OBJECT, depth=None):
    image = blur_background(make_scene(rgb, depth), quantize_alpha(coverage), 1)
    return np.asarray(image).astype(float)


def test_blur_averages_in_linear_rgb():
    lines = np.zeros((1100, 2200, 3))
    lines[::2] = 255
    assert render_blur(lines, draw_disc(lines.shape, 0.1))[50:300] == pytest.approx(188, abs=3)


def test_blur_boosts_small_highlights_but_not_white_areas():
    night = np.zeros((750, 1000, 3))
    night[99:102, 99:102] = night[50:250, 700:900] = 255
    image = render_blur(night, draw_disc(night.shape, 0.1))[..., 0]
    distances = np.hypot(*np.mgrid[-100:100, -100:100])  # the disc's radius is 14
    interior = image[:200, :200][distances < 12]
    assert 80 < interior.min() >= interior.max() - 1
    assert not image[:200, :200][distances > 17].any()
    assert image[150, 699:701].mean() == pytest.approx(188, abs=2)


def test_blur_of_ground_increases_smoothly_from_object():
    rows = np.arange(SHAPE[0])[:, None] + np.zeros(SHAPE)
    object_mask = np.zeros(SHAPE)
    object_mask[120:300, 200:280] = 1
    depth = np.where(object_mask, 1, 320 / (rows + 20))  # 1 at row 300
    image = render_blur(make_stripes(), object_mask, depth)
    assert (image[296:305] == make_stripes()[296:305]).all()
    contrast = image[60:300, 24:168, 0].std(axis=1) / 70
    assert contrast[0] < 0.3
    assert -0.01 < np.diff(contrast).min() < np.diff(contrast).max() < 0.03


def test_blur_removes_sharp_background_behind_hair():
    coverage = draw_hair(SHAPE)
    rgb = blend_colours(coverage, RED, make_stripes())
    before, after = (
        np.abs(np.diff(image[:, 130:270], axis=1)).mean()
        for image in (rgb, render_blur(rgb, coverage))
    )
    assert after < 0.1 * before


def test_blur_scales_with_strength():
    result = make_result(make_stripes(), OBJECT)
    unblurred, weak, default = (
        measure_band_contrasts(result.blur(strength))[0] for strength in (0, 0.4, 1)
    )
    assert unblurred == 1
    assert 0.9 > weak > 2 * default
    with pytest.raises(UsageError, match="strength"):
        result.blur(-1)


def test_blur_and_overlay_ignore_colours_under_transparency():
    alpha = np.where(draw_disc(SHAPE, 0.3) > 0, 255, 0).astype(np.uint8)
    images = [
        np.where(alpha[..., None], blend_colours(OBJECT), hidden) for hidden in (0, make_stripes())
    ]
    first, second = (make_result(rgb, OBJECT, alpha=alpha) for rgb in images)
    assert first.blur() == second.blur()
    assert first.overlay() == second.overlay()


def test_overlay_outlines_mask_and_dims_background():
    mask = np.zeros((40, 40))
    mask[10:30, 10:30] = 1
    row = np.asarray(make_result(blend_colours(np.ones((40, 40))), mask).overlay())[20].astype(int)
    assert row[2] == pytest.approx(np.array(RED) / 2, abs=1)
    assert row[10].tolist() == row[29].tolist() == [0, 255, 140]
    assert np.abs(row[20] - RED).max() < 45
