"""Masks, greyscale images, plots and other scenes are not mistaken for an image's depth."""

import io

import file_builders as builders
import numpy as np
import pytest
from file_builders import apply_colormap, encode_image, encode_npz, write_exr
from matplotlib.figure import Figure
from numpy.testing import assert_array_equal
from PIL import Image, ImageDraw, ImageFilter

from depthsal import Depth, Scene
from depthsal.errors import DepthsalError
from depthsal.io.discovery.depth_candidates import (
    REASON_GREYSCALE,
    REASON_MASK,
    REASON_MISALIGNED,
    find_rejection_reason,
)
from depthsal.io.scene_reader import read_depth, read_scene
from depthsal.io.scene_validation import validate_scene

RGB, DEPTH_MM = builders.make_room()
OTHER_RGB, OTHER_DEPTH_MM = builders.make_room(1)
DEPTH_UINT8 = builders.rescale_to_uint8(DEPTH_MM)
FOREGROUND = (DEPTH_MM < 1600) * np.uint8(255)
UNDEREXPOSED = (
    (RGB * 0.03 + np.random.default_rng(0).normal(0, 6, RGB.shape)).clip(0).astype(np.uint8)
)
HOLES = np.random.default_rng(0).random(DEPTH_MM.shape) < 0.03


def to_greyscale(rgb):
    return np.asarray(Image.fromarray(rgb).convert("L"))


def compute_correlation(first, second):
    valid = ~np.isnan(first)
    return np.corrcoef(first[valid], second[valid])[0, 1]


SIDECARS = {
    "16-bit depth": (DEPTH_MM, ""),
    "8-bit depth": (DEPTH_UINT8, ""),
    "a mask": (FOREGROUND, REASON_MASK),
    "a soft mask": (Image.fromarray(FOREGROUND).filter(ImageFilter.BoxBlur(0.3)), REASON_MASK),
    "a mask of 0 and 1": (FOREGROUND // 255, REASON_MASK),
    "a mask of three labels": (FOREGROUND // 255 + (DEPTH_MM < 1400), REASON_MASK),
    "its grey copy": (to_greyscale(RGB), REASON_GREYSCALE),
    "another greyscale image": (to_greyscale(OTHER_RGB), REASON_GREYSCALE),
    "a 16-bit greyscale image": (to_greyscale(OTHER_RGB) * np.uint16(250), REASON_GREYSCALE),
    "another scene's depth": (OTHER_DEPTH_MM, REASON_MISALIGNED),
}


@pytest.mark.parametrize("case", SIDECARS)
def test_find_rejection_reason_classifies_sidecars(tmp_path, case):
    pixels, reason = SIDECARS[case]
    (tmp_path / "a.jpg").write_bytes(encode_image(RGB, "JPEG"))
    (tmp_path / "a.png").write_bytes(encode_image(pixels))
    assert find_rejection_reason(tmp_path / "a.jpg", tmp_path / "a.png") == reason


@pytest.mark.parametrize("depth", [DEPTH_MM, DEPTH_UINT8], ids=["16-bit", "8-bit"])
def test_underexposed_image_keeps_its_depth(tmp_path, depth):
    (tmp_path / "a.jpg").write_bytes(encode_image(UNDEREXPOSED, "JPEG"))
    (tmp_path / "a.png").write_bytes(encode_image(depth))
    assert find_rejection_reason(tmp_path / "a.jpg", tmp_path / "a.png") == ""
    assert read_scene(UNDEREXPOSED, depth).notes == ()


@pytest.mark.parametrize(
    "depth", [OTHER_DEPTH_MM, np.roll(DEPTH_MM, 15, axis=1)], ids=["other", "shifted"]
)
def test_misaligned_explicit_depth_is_used_with_note(depth):
    assert read_scene(RGB, DEPTH_MM).notes == ()
    scene = read_scene(RGB, depth)
    assert_array_equal(scene.depth.values, depth)
    assert "not to be aligned" in scene.notes[0]
    assert validate_scene(Scene(RGB, Depth(depth, "dark"))).notes == ()


def test_realsense_snapshot_is_marked_unregistered(tmp_path):
    DEPTH_MM.astype("<u2").tofile(tmp_path / "a_Depth.raw")
    (tmp_path / "a_Depth_metadata.csv").write_text("Resolution x,192\nResolution y,144\n")
    scene = read_scene(RGB, tmp_path / "a_Depth.raw")
    assert scene.aligned is False
    assert "unregistered depth" in scene.notes[0]


def render_text_slide():
    page = Image.new("L", (192, 144), 255)
    ImageDraw.Draw(page).text((10, 40), "Summer\nsale", font_size=30)
    return np.asarray(page)


@pytest.mark.parametrize(
    "right_half",
    [
        render_text_slide(),
        to_greyscale(OTHER_RGB),
        to_greyscale(RGB),
        builders.rescale_to_uint8(OTHER_DEPTH_MM),
        FOREGROUND,
    ],
    ids=["slide", "greyscale image", "before and after", "another scene's depth", "mask"],
)
def test_side_by_side_detection_ignores_collage(right_half):
    scene = read_scene(encode_image(np.hstack([RGB, np.dstack([right_half] * 3)]), "JPEG"))
    assert (scene.rgb.shape, scene.depth) == ((144, 384, 3), None)


def test_side_by_side_detection_ignores_uniform_half():
    assert (
        read_scene(encode_image(builders.make_rgb(), "JPEG", quality=75, subsampling=2)).depth
        is None
    )


def test_side_by_side_splits_jpeg_with_jet_depth_and_holes():
    pixels = np.hstack([RGB, apply_colormap(np.where(HOLES, 0, DEPTH_UINT8), "jet")])
    scene = read_scene(encode_image(pixels, "JPEG", quality=85, subsampling=2))
    assert scene.rgb.shape == RGB.shape
    assert compute_correlation(scene.depth.values[~HOLES], DEPTH_UINT8[~HOLES]) > 0.95


def test_side_by_side_decodes_record3d_hue_on_left():
    saturated = np.full_like(DEPTH_UINT8, 255)
    hue = Image.merge(
        "HSV",
        [
            Image.fromarray(c)
            for c in (builders.rescale_to_uint8(DEPTH_MM, 230), saturated, saturated)
        ],
    )
    scene = read_scene(np.hstack([hue.convert("RGB"), RGB]))
    assert_array_equal(scene.rgb, RGB)
    assert compute_correlation(scene.depth.values, DEPTH_MM) > 0.999


def render_depth_plot(panels=1, axes=True, **options):
    figure, stream = Figure(), io.BytesIO()
    for panel in figure.subplots(1, panels, squeeze=False)[0]:
        axes_image = panel.imshow(DEPTH_MM, **options)
        panel.axis(axes)
    if axes:
        figure.colorbar(axes_image)
    figure.savefig(stream)
    return stream.getvalue()


@pytest.mark.parametrize("options", [{}, {"cmap": "gray"}, {"cmap": "jet", "axes": False}])
def test_depth_plot_is_cropped_to_axes(options):
    scene = read_scene(RGB, render_depth_plot(**options))
    assert ["plot" in note for note in scene.notes] == [True]
    values = np.asarray(Image.fromarray(scene.depth.values).resize((192, 144), 0))
    assert compute_correlation(values, DEPTH_MM) > 0.98


def test_read_depth_rejects_multi_panel_figure():
    with pytest.raises(DepthsalError, match="several panels"):
        read_depth(render_depth_plot(panels=2, axes=False))


def test_saturated_depth_is_ignored_with_note():
    clipped = encode_image(
        Image.fromarray(np.where(HOLES, 0, DEPTH_MM)).convert("L"), "JPEG", quality=90
    )
    scene = read_scene(RGB, clipped)
    assert scene.depth is None
    assert "clipped" in scene.notes[0]


@pytest.mark.parametrize(
    ("name", "other"),
    [("disparity", "depth_mask"), ("pred", "depth_conf"), ("aligned_depth_to_color", "color")],
)
def test_read_depth_selects_depth_array_in_npz(name, other):
    depth = read_depth(encode_npz(**{other: HOLES.astype(np.float32), name: DEPTH_MM}))
    assert_array_equal(depth.values, DEPTH_MM)
    assert f"array {name}" in depth.format


def test_read_depth_ignores_blender_normal_passes(tmp_path):
    metres = DEPTH_MM / np.float32(1000)
    passes = {f"ViewLayer.Normal.{axis}": np.ones_like(metres) for axis in "XYZ"}
    with pytest.raises(DepthsalError, match="none of its channels"):
        read_depth(write_exr(tmp_path, dict(passes)))
    depth = read_depth(write_exr(tmp_path, passes | {"ViewLayer.Depth.Z": metres}))
    assert_array_equal(depth.values, metres)


HIGH_BYTES, LOW_BYTES = (DEPTH_MM >> 8).astype(np.uint8), DEPTH_MM.astype(np.uint8)


@pytest.mark.parametrize(
    "pixels",
    [
        DEPTH_MM.byteswap(),
        np.dstack([HIGH_BYTES, LOW_BYTES]),
        np.dstack([LOW_BYTES, HIGH_BYTES]),
        np.dstack([HIGH_BYTES, LOW_BYTES, LOW_BYTES * 0]),
    ],
    ids=["swapped", "grey and alpha", "alpha and grey", "red and green"],
)
def test_read_depth_restores_byte_order(pixels):
    depth = read_depth(encode_image(pixels))
    assert_array_equal(depth.values, DEPTH_MM)
    assert "bytes" in depth.notes[0]


@pytest.mark.parametrize("factor", [255, 256, 257])
def test_read_depth_does_not_swap_upscaled_uint8(factor):
    upscaled = builders.rescale_to_uint8(DEPTH_MM, 200) * np.uint16(factor)
    assert_array_equal(read_depth(upscaled).values, upscaled)


def test_read_depth_rejects_low_byte_only():
    with pytest.raises(DepthsalError, match="wrapping"):
        read_depth(encode_image(LOW_BYTES))


def test_read_scene_rejects_depth_map_but_accepts_16_bit_photo():
    with pytest.raises(DepthsalError, match="a depth map, not an RGB image"):
        read_scene(encode_image(DEPTH_MM))
    assert read_scene(encode_image(DEPTH_MM), no_depth=True).rgb.shape == RGB.shape
    assert read_scene(encode_image(to_greyscale(RGB) * np.uint16(250))).rgb.shape == RGB.shape
