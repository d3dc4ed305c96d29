"""Colormapped and side-by-side depth images."""

import numpy as np
import pytest
from file_builders import SQUARE_ROI, apply_colormap, encode_image, make_depth_uint8, make_rgb
from numpy.testing import assert_allclose, assert_array_equal

from depthsal.errors import DepthsalError
from depthsal.io.scene_reader import read_depth, read_scene

RAMP = np.tile(np.arange(256, dtype=np.uint8), (32, 1))
COLORMAPS = ["jet", "turbo", "inferno", "magma", "plasma", "viridis", "Spectral", "hot"]


@pytest.mark.parametrize("name", COLORMAPS)
def test_read_depth_inverts_matplotlib_colormaps(name):
    depth = read_depth(encode_image(apply_colormap(RAMP, name)))
    assert (depth.format, depth.near) == (f"PNG, {name} colour map", None)
    # Jet has one colour for its entries 29 to 32.
    assert_allclose(depth.values, RAMP, atol=3 if name == "jet" else 1)
    lossy = read_depth(encode_image(apply_colormap(RAMP, name), "JPEG", quality=75, subsampling=2))
    assert name in lossy.format
    assert np.abs(lossy.values - RAMP).mean() < 1.5


def test_reversed_colormap_decodes_to_unreversed_indices():
    assert_allclose(read_depth(apply_colormap(RAMP, "Spectral_r")).values, 255 - RAMP, atol=1)


def test_read_depth_inverts_opencv_jet():
    cv2 = pytest.importorskip("cv2")
    rgb = cv2.applyColorMap(RAMP, cv2.COLORMAP_JET)[..., ::-1]
    assert_allclose(read_depth(rgb).values, RAMP, atol=1)


def test_realsense_colormap_has_blue_near_and_black_holes():
    colours = [(0, 0, 255), (0, 255, 255), (128, 255, 128), (255, 0, 0), (50, 0, 0), (0, 0, 0)]
    depth = read_depth(np.uint8([colours]))
    assert_allclose(depth.values, [[0, 64, 96, 191, 255, np.nan]], atol=1)
    assert depth.near == "dark"


@pytest.mark.parametrize(
    "hole_colour", [(0, 0, 0, 255), (255, 255, 255, 255), (0, 0, 255, 0), (0, 0, 127, 255)]
)
def test_jet_holes_are_black_white_transparent_or_first_colour(hole_colour):
    rgba = np.dstack([apply_colormap(make_depth_uint8(), "jet"), np.full((48, 64), 255, np.uint8)])
    rgba[40:44, 50:56] = hole_colour
    holes = np.isnan(read_depth(rgba).values)
    assert holes[40:44, 50:56].all()
    assert holes.sum() == 24


def test_object_in_first_colour_is_not_a_hole():
    grey = 255 - make_depth_uint8()
    grey[SQUARE_ROI] = 0
    assert (read_depth(apply_colormap(grey, "jet")).values[SQUARE_ROI] == 0).all()


def make_side_by_side(right, gap=0, caption=0):
    image = np.hstack([make_rgb(), np.full((48, gap, 3), 255, np.uint8), right])
    header = np.full((caption, image.shape[1], 3), 255, np.uint8)
    header[20:40, 10:50:3] = 0
    return np.vstack([header, image])


GREY = np.dstack([make_depth_uint8()] * 3)


@pytest.mark.parametrize(
    "right", [GREY, apply_colormap(make_depth_uint8(), "inferno")], ids=["grey", "inferno"]
)
@pytest.mark.parametrize(("gap", "caption"), [(0, 0), (50, 0), (50, 60)])
def test_side_by_side_split_handles_gap_and_caption(right, gap, caption):
    image = make_side_by_side(right, gap, caption)
    scene = read_scene(image)
    assert_array_equal(scene.rgb, make_rgb())
    assert_allclose(scene.depth.values, make_depth_uint8(), atol=1)
    assert "side_by_side=False" in scene.notes[0]
    for options in ({"side_by_side": False}, {"no_depth": True}):
        unsplit = read_scene(image, **options)
        assert (unsplit.rgb.shape, unsplit.depth) == (image.shape, None)


def test_side_by_side_image_is_accepted_as_depth_file():
    scene = read_scene(
        make_rgb(), make_side_by_side(apply_colormap(make_depth_uint8(), "Spectral"), gap=50)
    )
    assert_allclose(scene.depth.values, make_depth_uint8(), atol=1)


def test_ambiguous_side_by_side_is_split_only_on_request():
    slope = np.dstack([np.add.outer(np.arange(48) * 3, np.arange(64)).astype(np.uint8)] * 3)
    scene = read_scene(make_side_by_side(slope))
    assert (scene.rgb.shape, scene.depth) == ((48, 128, 3), None)
    assert "side_by_side=True" in scene.notes[0]
    explicit = read_scene(make_side_by_side(slope), side_by_side=True)
    assert_array_equal(explicit.depth.values, slope[..., 0])


def test_panorama_and_uniform_panel_are_not_split():
    panorama = make_side_by_side(make_rgb()[..., [1, 0, 2]])
    for image in (panorama, make_side_by_side(np.full((48, 64, 3), 200, np.uint8))):
        scene = read_scene(image)
        assert (scene.rgb.shape, scene.depth, scene.notes) == ((48, 128, 3), None, ())
    with pytest.raises(DepthsalError, match="right half is not depth"):
        read_scene(panorama, side_by_side=True)
