import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms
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

from depthsal import DepthsalError, UsageError
from depthsal.render.cutout import render_cutout

SHAPE, COARSE_SHAPE = (240, 320), (120, 160)


def make_coarse_result(**scene):
    """Return a result for a red disc on green, whose saliency map is too large and shifted."""
    return make_result(
        blend_colours(draw_disc(SHAPE, 0.3)), draw_disc(COARSE_SHAPE, 0.305, shift=0.006), **scene
    )


def compute_colour_error(rgb, alpha, foreground):
    """Return the alpha-weighted error (H, W, 3) of the cut-out's colours against `foreground`."""
    rgba = np.asarray(render_cutout(make_scene(rgb), quantize_alpha(alpha)))
    assert (rgba[..., 3] == quantize_alpha(alpha)).all()
    return np.abs(rgba[..., :3] - np.asarray(foreground, float)) * alpha[..., None]


@pytest.mark.parametrize("shape", [SHAPE, (1200, 1600)])
def test_cutout_removes_background_from_edges_and_preserves_interior(shape):
    true_alpha = draw_disc(shape, 0.3)
    error = compute_colour_error(blend_colours(true_alpha), true_alpha, RED)
    assert error.max() <= 2
    assert not error[true_alpha == 1].any()


@pytest.mark.parametrize("width", [4, 60])
def test_cutout_recovers_foreground_colour_in_soft_edge(width):
    true_alpha = np.tile(np.clip((np.arange(200) - 97.5) / width, 0, 1), (60, 1))
    rgba = np.asarray(
        render_cutout(make_scene(blend_colours(true_alpha)), quantize_alpha(true_alpha))
    ).astype(int)
    assert np.abs(rgba[rgba[..., 3] > 0][:, :3] - RED).max() <= 10


def test_cutout_recovers_hair_colour_over_varying_background():
    true_alpha, y = draw_hair(SHAPE), np.linspace(0, 1, SHAPE[0])[:, None]
    foreground = blend_colours(y + 0 * true_alpha, (200, 150, 60), (60, 30, 10))
    rgb = blend_colours(
        true_alpha,
        foreground,
        blend_colours(np.sin(9 * y) ** 2 + 0 * true_alpha, GREEN, (90, 150, 255)),
    )
    baseline_error = np.abs(rgb - foreground) * true_alpha[..., None]
    assert compute_colour_error(rgb, true_alpha, foreground).sum() < 0.2 * baseline_error.sum()


@pytest.mark.parametrize("striped_layer", ["object", "background"])
def test_cutout_assigns_texture_to_correct_layer(striped_layer):
    true_alpha, stripes = draw_hair(SHAPE), np.where(np.arange(SHAPE[1]) // 6 % 2, 200, 60)[:, None]
    foreground, background = (stripes, GREEN) if striped_layer == "object" else (RED, stripes)
    rgb = blend_colours(true_alpha, foreground, background)
    baseline_error = np.abs(rgb - foreground) * true_alpha[..., None]
    assert compute_colour_error(rgb, true_alpha, foreground).sum() < 0.2 * baseline_error.sum()


def test_cutout_suppresses_halo_of_oversized_matte():
    true_alpha = np.tile(np.clip((np.arange(200) - 97.5) / 6, 0, 1), (60, 1))
    predicted_alpha = np.tile(np.clip((np.arange(200) - 95.5) / 8, 0, 1), (60, 1))
    assert compute_colour_error(blend_colours(true_alpha), predicted_alpha, RED).max() < 0.08 * (
        RED[0] - GREEN[0]
    )


def test_cutout_has_straight_alpha():
    image = render_cutout(make_scene(np.full((20, 30, 3), 255)), np.full((20, 30), 128, np.uint8))
    assert (np.asarray(image) == (255, 255, 255, 128)).all()


def test_cutout_preserves_input_alpha_and_zeroes_transparent_pixels():
    alpha = np.full(SHAPE, 255, np.uint8)
    alpha[:120], alpha[120:125] = 0, 100
    rgba = np.asarray(make_coarse_result(alpha=alpha).cutout())
    assert not rgba[:120].any()
    assert not rgba[draw_disc(SHAPE, 0.33) == 0].any()
    assert rgba[122, 160].tolist() == [*RED, 100]


@pytest.mark.parametrize("colour", ["blue", "#00f", "#0000ff", "rgb(0, 0, 255)", (0, 0, 255)])
def test_cutout_over_colour_is_opaque(colour):
    image = make_coarse_result().cutout(colour)
    assert image.mode == "RGB"
    assert [image.getpixel(point) for point in ((0, 0), (160, 120))] == [(0, 0, 255), RED]


def test_cutout_crops_background_image_without_distortion():
    wide = np.zeros((30, 120, 3), np.uint8)
    wide[:, 35:85] = (0, 0, 255)  # a little more than the middle 4:3
    image = make_coarse_result().cutout(wide)
    assert image.getpixel((0, 0)) == image.getpixel((319, 239)) == (0, 0, 255)


@pytest.mark.parametrize("background", ["bleu", "beach.jpg", "#ff000080", (300, 0, 0), (1, 2)])
def test_cutout_rejects_invalid_background(background):
    with pytest.raises(UsageError, match="background"):
        make_coarse_result().cutout(background)


def test_cutout_error_names_corrupt_background_file(tmp_path):
    (tmp_path / "beach.jpg").write_text("<html>")
    with pytest.raises(DepthsalError, match=r"beach\.jpg"):
        make_coarse_result().cutout(tmp_path / "beach.jpg")


def test_outputs_keep_icc_profile_and_convert_background():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    result = make_coarse_result(icc_profile=swapped)
    for image in (result.cutout(), result.blur(), result.overlay()):
        assert image.info == {"icc_profile": swapped}
    assert result.cutout("blue").getpixel((0, 0)) == pytest.approx((255, 0, 0), abs=2)


@settings(max_examples=25)
@given(
    shape=st.tuples(st.sampled_from([1, 2, 3, 17, 70]), st.sampled_from([1, 2, 33, 1100])),
    map_size=st.sampled_from([1, 8, 64]),
    threshold=st.sampled_from([0, 0.5, 0.9, 1]),
    seed=st.integers(0, 99),
)
@pytest.mark.filterwarnings("error")
def test_outputs_have_image_size_for_any_input(shape, map_size, threshold, seed):
    rng = np.random.default_rng(seed)
    depth = rng.uniform(1, 5, (9, 7))
    depth[rng.random((9, 7)) < seed / 99] = np.nan
    rgb, saliency = rng.integers(0, 256, (*shape, 3)), rng.random((map_size, map_size))
    result = make_result(rgb, saliency, depth, threshold)
    images = (result.cutout(), result.cutout("white"), result.blur(), result.overlay())
    assert [image.mode for image in images] == ["RGBA", "RGB", "RGB", "RGB"]
    assert {image.size for image in images} == {shape[::-1]}
    assert result.cutout(crop=result.found, size=(7, 5)).size == (7, 5)
    assert result.found == result.mask.any() == bool(result.objects)


def test_empty_mask_gives_empty_cutout_and_unblurred_image():
    result = make_result(blend_colours(draw_disc(SHAPE, 0.3)), 0.2 * draw_disc(COARSE_SHAPE, 0.3))
    assert not result.found
    assert result.saliency.max() == pytest.approx(0.2)
    assert not np.asarray(result.cutout()).any()
    assert result.blur() == Image.fromarray(result.scene.rgb)
