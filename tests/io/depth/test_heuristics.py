"""Heuristics for polarity and holes, their precedence, and the validation of depth scales."""

import numpy as np
import pytest
from file_builders import (
    apply_colormap,
    encode_image,
    encode_npy,
    make_depth_uint8,
    make_room,
    rescale_to_uint8,
    write_exr,
)
from numpy.testing import assert_allclose, assert_array_equal

from depthsal.errors import DepthsalError, UsageError
from depthsal.io.depth.polarity import infer_polarity
from depthsal.io.scene_reader import read_depth, read_scene
from depthsal.ops.depth_normalization import normalize_depth

RGB, MM = make_room()
DISCS = (4000 - 16 * np.arange(144)[:, None] + 2 * np.arange(192)) != MM
METRES = (MM * 1.0001234e-3).astype(np.float32)
HOLES = np.random.default_rng(0).random(MM.shape) < 0.07


def read_polarity(source):
    depth = read_scene(RGB, source).depth
    return depth.near or infer_polarity(depth, DISCS).near


@pytest.mark.parametrize("directory", ["disparity", "disp_noc", "left_disp"])
def test_directory_name_indicates_disparity(tmp_path, directory):
    (tmp_path / directory).mkdir()
    (tmp_path / directory / "000001_10.png").write_bytes(encode_image(MM))
    assert read_depth(tmp_path / directory / "000001_10.png").near == "bright"


@pytest.mark.parametrize("factor", [1e6, 1e7])
def test_uint16_inverse_depth_polarity_is_inferred_from_scene(factor):
    assert read_depth(MM).near == "dark"
    assert read_polarity(encode_image(np.rint(factor / MM).astype(np.uint16))) == "bright"


def test_ambiguous_scene_keeps_usual_polarity():
    corner = np.full((144, 192), 3000, np.uint16)
    corner[:36, :48] = 800
    assert read_polarity(corner) == "dark"


def test_pfm_with_infinite_holes_may_contain_distances():
    zed = np.where(HOLES, np.nan, METRES * 1000)
    zed[:4], zed[-4:] = np.inf, -np.inf
    assert read_depth(encode_image(zed, "PPM")).near == "dark"
    assert read_polarity(encode_image(np.where(HOLES, np.inf, METRES * 1000), "PPM")) == "dark"
    assert read_depth(encode_image(np.where(HOLES, np.inf, 50 / METRES), "PPM")).near == "bright"


@pytest.mark.parametrize("inverted", [False, True])
def test_scattered_black_or_white_pixels_are_holes_but_sky_is_not(inverted):
    for black, holes in ((HOLES, HOLES), (np.indices(MM.shape)[0] < 30, False)):
        grey = np.where(black, 0, rescale_to_uint8(MM, 240)).astype(np.uint8)
        assert_array_equal(np.isnan(read_depth(~grey if inverted else grey).values), holes)


def test_zero_is_hole_with_depth_scale():
    metres = np.where(HOLES, 0, METRES)
    metres[60:70, 60:70] = np.where(HOLES[60:70, 60:70], 0, 0.09)
    assert_array_equal(np.isnan(read_depth(metres, near="dark", depth_scale=1).values), HOLES)


@pytest.mark.parametrize("far_value", [1e10, 65504, 1000])
def test_far_plane_does_not_compress_normalized_range(tmp_path, far_value):
    depth = read_depth(write_exr(tmp_path, {"Z": np.where(DISCS, METRES, np.float32(far_value))}))
    normalized = normalize_depth(depth, MM.shape)
    assert (normalized[~DISCS] == 0).all()
    assert normalized[DISCS].min() > 0.2
    assert np.ptp(normalized[DISCS]) > 0.5
    assert np.corrcoef(normalized[DISCS], METRES[DISCS])[0, 1] < -0.99


@pytest.mark.parametrize("dtype", [np.uint16, np.int16])
def test_stereo_no_match_marker_is_hole(dtype):
    sixteenths = np.where(HOLES, -16, np.rint(16 * 60 / METRES)).astype(np.int16)
    depth = read_depth(sixteenths.astype(dtype))
    assert_array_equal(depth.values, np.where(HOLES, np.nan, sixteenths))
    assert depth.near == "bright"


def test_negative_disparity_is_read_as_magnitude(tmp_path):
    (tmp_path / "neg_disparity.npy").write_bytes(encode_npy(np.where(HOLES, 0, -60 / METRES)))
    depth = read_depth(tmp_path / "neg_disparity.npy")
    assert_allclose(depth.values, np.where(HOLES, np.nan, 60 / METRES))
    assert depth.near == "bright"


@pytest.mark.parametrize(
    ("source", "scale", "hint"),
    [
        (apply_colormap(make_depth_uint8(), "jet"), 1000, "no unit"),
        (apply_colormap(make_depth_uint8(), "jet"), 50, "no unit"),
        (make_depth_uint8(), 1000, "no unit"),
        (METRES, 1000, "metres, pass depth_scale=1$"),
        (MM, 1, "millimetres, pass depth_scale=1000$"),
        (MM // 10, 1, "pass depth_scale=1000$"),
        (METRES * 1000, 1, "pass depth_scale=1000$"),
    ],
)
def test_read_depth_rejects_implausible_depth_scale(source, scale, hint):
    with pytest.raises(DepthsalError, match=hint):
        read_depth(source, depth_scale=scale)


@pytest.mark.parametrize(
    ("source", "scale", "hint"),
    [
        (MM * 10, 0.1, "pass 10;.*pass 10000"),
        (MM, 0.001, "pass 1000;.*pass 1000000"),
        (make_depth_uint8(), 0.001, "1000"),
    ],
)
def test_read_depth_rejects_inverse_depth_scale(source, scale, hint):
    with pytest.raises(UsageError, match=hint):
        read_depth(source, depth_scale=scale)


@pytest.mark.parametrize(("source", "scale"), [(MM * 5, 256), (MM // 20, 1000), (METRES / 10, 0.1)])
def test_read_depth_accepts_far_near_and_fractional_scales(source, scale):
    assert read_depth(source, depth_scale=scale).units_per_metre == scale
