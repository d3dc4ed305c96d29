import numpy as np
import pytest
from numpy.testing import assert_array_equal

from depthsal.io.depth.interpretation import interpret_depth
from depthsal.io.depth.stored import StoredDepth

COUNTS = (np.add.outer(np.arange(48)[::-1] * 11, np.arange(64) * 3) + 500).astype(np.uint16)
RELATIVE = np.linspace(0, 1, 48 * 64, dtype=np.float32).reshape(48, 64)


@pytest.mark.parametrize(
    ("values", "metadata", "options", "near", "reason"),
    [
        (RELATIVE, {}, {}, None, ""),
        (RELATIVE, {}, {"depth_scale": 1}, "dark", "a depth scale"),
        (COUNTS, {}, {"depth_scale": 1000}, "dark", "a sensor's"),
        (COUNTS, {"quantity": "disparity"}, {}, "bright", "metadata"),
        (COUNTS, {"file_name": "disp_1"}, {}, "bright", "the name"),
        (COUNTS, {"file_name": "disp_1", "units_per_metre": 1}, {}, "dark", "a sensor's"),
        (RELATIVE, {"channel": "Z", "container": "exr"}, {}, "dark", "channel Z"),
        (COUNTS, {"file_name": "disparity", "quantity": "distance"}, {}, "dark", "metadata"),
        (COUNTS, {"directory_name": "disparity"}, {}, "bright", "directory"),
        (COUNTS, {"directory_name": "disp_noc"}, {}, "bright", "directory"),
        (COUNTS, {"directory_name": "disparity", "file_name": "depth_1"}, {}, "dark", "a sensor's"),
        (COUNTS, {"directory_name": "depth_from_disparity"}, {}, "dark", "a sensor's"),
        (COUNTS[::-1], {}, {}, None, ""),
        (COUNTS[::-1], {}, {"depth_scale": 1000}, "dark", "a sensor's"),
        (COUNTS, {"quantity": "disparity"}, {"near": "dark"}, "dark", "you specified"),
    ],
)
def test_polarity_precedence_is_options_metadata_heuristics(
    values, metadata, options, near, reason
):
    depth = interpret_depth(StoredDepth(values, "numeric", "", **metadata), **options)
    assert (depth.near, reason in depth.near_reason) == (near, True)
    is_stated = "near" in options or depth.units_per_metre is not None
    assert depth.near_assumed == (near is not None and not is_stated)


def test_sun_rgbd_scale_applies_to_stored_values_with_or_without_rotation():
    for millimetres in (COUNTS, COUNTS + np.uint16(7300)):  # only beyond 8191 do bits wrap around
        stored = StoredDepth(millimetres << 3 | millimetres >> 13, "numeric", "")
        depth = interpret_depth(stored, depth_scale=8000)
        assert_array_equal(depth.values / depth.units_per_metre, np.float32(millimetres) / 1000)


def test_interpret_depth_does_not_mutate_stored_values():
    grey = RELATIVE * 255
    stored = StoredDepth(grey.copy(), "intensity", "", transparent=grey > 200)
    assert_array_equal(np.isnan(interpret_depth(stored).values), grey > 200)
    assert_array_equal(stored.values, grey)
