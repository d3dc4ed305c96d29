"""Content under transparent or edited pixels never reaches an output."""

import file_builders as builders
import numpy as np
import pytest
from file_builders import encode_gdepth_jpeg, encode_image, encode_pixel_portrait
from numpy.testing import assert_array_equal
from PIL import Image, ImageFilter

from depthsal import Depth, Predictor, Scene
from depthsal.io.scene_reader import read_scene
from depthsal.render.preview import draw_preview

RGB, DEPTH_MM = builders.make_room()
TRANSPARENT_ROI = np.s_[30:100, 40:120]


@pytest.fixture(scope="module")
def predictor():
    return Predictor("fast", threads=1)


def make_transparent_patch(rgb, depth_mm, alpha=0):
    """Return the room as RGBA and depth, with `rgb` and `depth_mm` under a patch of `alpha`."""
    rgba, depth = np.dstack([RGB, np.full_like(RGB[..., 0], 255)]), DEPTH_MM.copy()
    rgba[*TRANSPARENT_ROI, :3], rgba[*TRANSPARENT_ROI, 3], depth[TRANSPARENT_ROI] = (
        rgb[TRANSPARENT_ROI],
        alpha,
        depth_mm[TRANSPARENT_ROI],
    )
    return rgba, depth


@pytest.mark.parametrize("as_scene", [False, True])
def test_outputs_ignore_content_under_zero_alpha(predictor, as_scene):
    outputs = []
    for rgba, depth_mm in (
        make_transparent_patch(RGB, DEPTH_MM),
        make_transparent_patch(*builders.make_room(1)),
    ):
        scene = Scene(rgba[..., :3], Depth(depth_mm, "dark"), alpha=rgba[..., 3])
        result = (
            predictor(scene) if as_scene else predictor(encode_image(rgba), depth_mm, near="dark")
        )
        preview = draw_preview(result.scene, result.scene.depth)
        outputs.append([result.saliency, result.cutout(), result.blur(), result.overlay(), preview])
    for first, second in zip(*outputs, strict=True):
        assert_array_equal(first, second)


def test_preview_attenuates_nearly_transparent_pixels():
    first, second = (
        read_scene(make_transparent_patch(*builders.make_room(seed), alpha=2)[0]) for seed in (0, 1)
    )
    difference = np.subtract(draw_preview(first, None), draw_preview(second, None), dtype=int)
    assert np.abs(difference).max() <= 3


@pytest.mark.parametrize("intensity", [0, 255])
def test_predictor_segments_shape_defined_only_by_alpha(predictor, intensity):
    disc = np.hypot(*(np.indices((160, 160)) - 80)) < 45
    rgba = np.dstack([np.full((160, 160, 3), intensity), disc * 255]).astype(np.uint8)
    mask = predictor(encode_image(rgba)).mask
    assert (mask & disc).sum() / (mask | disc).sum() > 0.9


def blur_image(rgb, radius=3):
    return np.array(Image.fromarray(rgb).filter(ImageFilter.GaussianBlur(radius)))


SHARP = RGB.copy()
SHARP[::4] //= 2  # fine detail everywhere
DEPTH_UINT8 = np.where(np.arange(192) < 120, 40, 200).astype(np.uint8)[None].repeat(144, axis=0)
PORTRAIT = np.where(DEPTH_UINT8[..., None] < 100, SHARP, blur_image(SHARP))
EDITED_ROI = np.s_[50:70, 50:90]


def test_portrait_keeps_later_blur_by_default(predictor):
    patch, other_original = np.s_[50:90, 140:180], SHARP.copy()
    other_original[patch] = SHARP[patch][:, ::-1]
    visible = np.where(DEPTH_UINT8[..., None] < 100, SHARP, blur_image(SHARP, 6))
    results = [
        predictor(encode_gdepth_jpeg(DEPTH_UINT8, original, visible=visible))
        for original in (SHARP, other_original)
    ]
    assert_array_equal(results[0].scene.rgb, results[1].scene.rgb)
    assert np.abs(results[0].scene.rgb[patch].astype(int) - visible[patch]).mean() < 2
    assert "use_original=True" in results[0].notes[0]


def test_use_original_replaces_blurred_image():
    scene = read_scene(
        encode_gdepth_jpeg(DEPTH_UINT8, SHARP, orientation=3, visible=PORTRAIT), use_original=True
    )
    assert_array_equal(scene.rgb, SHARP[::-1, ::-1])
    assert "unblurred original was used" in scene.notes[0]
    assert not np.isnan(scene.depth.values).any()


def test_use_original_works_without_depth_and_notes_missing_original():
    scene = read_scene(
        encode_gdepth_jpeg(DEPTH_UINT8, SHARP, visible=PORTRAIT), use_original=True, no_depth=True
    )
    assert_array_equal(scene.rgb, SHARP)
    assert scene.depth is None
    assert "no effect" in read_scene(RGB, use_original=True).notes[0]


def test_use_original_reads_selfie_without_depth():
    selfie = encode_pixel_portrait(PORTRAIT, DEPTH_UINT8, SHARP, ItemSemantic="Segmentation")
    scene = read_scene(selfie, use_original=True)
    assert scene.depth is None
    assert np.abs(scene.rgb.astype(int) - SHARP).mean() < 2


@pytest.mark.parametrize(
    "fill",
    [
        0,
        255,
        SHARP[EDITED_ROI].mean(axis=(0, 1)),
        blur_image(SHARP)[EDITED_ROI],
        SHARP[EDITED_ROI][:1, :1],
    ],
    ids=["black", "white", "patch mean", "blurred", "patch colour"],
)
@pytest.mark.parametrize("use_original", [False, True])
def test_edited_region_stays_covered_in_image_and_depth(fill, use_original):
    visible = PORTRAIT.copy()
    visible[EDITED_ROI] = fill
    scene = read_scene(
        encode_gdepth_jpeg(DEPTH_UINT8, SHARP, visible=visible), use_original=use_original
    )
    assert np.abs(scene.rgb[EDITED_ROI].astype(int) - visible[EDITED_ROI]).mean() < 2
    assert "edited" in scene.notes[0]
    assert np.isnan(scene.depth.values[EDITED_ROI]).all()
    assert not np.isnan(scene.depth.values[100:]).any()
