"""The ranking, distance and extent of objects."""

import numpy as np
import pytest
from result_builders import make_prediction, make_result, wrap_prediction

from depthsal import Intrinsics, UsageError
from depthsal.scene import Depth

IMAGE = np.zeros((120, 160, 3))
CAMERA = Intrinsics(200, 100, 79.5, 59.5)
BOX = np.s_[20:60, 100:140]


def make_saliency():
    values = np.zeros((120, 160))
    values[BOX] = 0.9
    return values


def make_depth_mm():
    values = np.full((120, 160), 5000, np.float32)
    values[BOX] = 2000
    return values


def measure_only_object(values, saliency=None, camera=CAMERA, near="dark", unit=1000):
    depth = Depth(values, near, units_per_metre=unit)
    (obj,) = make_result(
        IMAGE, make_saliency() if saliency is None else saliency, depth, intrinsics=camera
    ).objects
    return obj


def test_objects_are_sorted_by_score_without_small_components():
    values = make_saliency()
    values[70:110, 10:70], values[5:7, 5:7] = 0.6, 1
    objects = make_result(IMAGE, values).objects
    assert [(o.box, o.area, o.score, o.distance) for o in objects] == [
        ((100, 20, 140, 60), 1600, 0.9, None),
        ((10, 70, 70, 110), 2400, 0.6, None),
    ]


def test_nested_object_is_measured_separately():
    values = np.zeros((120, 160))
    values[10:110, 10:110], values[20:100, 20:100], values[50:70, 50:70] = 0.7, 0, 1
    assert [(o.area, o.score) for o in make_result(IMAGE, values).objects] == [
        (400, 1),
        (3600, 0.7),
    ]


@pytest.mark.parametrize("step", [1, 4], ids=["same size", "quarter size"])
def test_centre_and_extent_are_in_metres(step):
    # The middle of the box is 40 pixels right of the axis and 20 above it, at 2 m.
    obj = measure_only_object(make_depth_mm()[::step, ::step])
    assert (obj.distance, obj.unit) == (2, "metres")
    assert obj.centre == pytest.approx((0.4, -0.4, 2))
    assert obj.extent == pytest.approx((0.4, 0.8, 0))


def test_extent_is_robust_to_holes_and_oversized_mask():
    values, wider = make_depth_mm(), np.zeros((120, 160))
    values[30:45, 110:130] = np.nan
    wider[16:64, 96:144] = 1
    obj = measure_only_object(values, wider)
    assert obj.centre == pytest.approx((0.4, -0.4, 2))
    assert obj.extent == pytest.approx((0.4, 0.8, 0))


def test_slanted_object_has_depth_extent():
    values = make_depth_mm()
    values[BOX] = np.linspace(1700, 2300, 40)
    assert measure_only_object(values).extent[2] == pytest.approx(0.6, abs=0.01)


@pytest.mark.parametrize(("near", "larger"), [("dark", "farther"), ("bright", "nearer")])
def test_distance_without_unit_reports_polarity_and_no_centre(near, larger):
    obj = measure_only_object(make_depth_mm(), near=near, unit=None)
    assert (obj.distance, obj.unit) == (2000, f"file values, larger is {larger}")
    assert obj.centre is obj.extent is None


def test_centre_requires_intrinsics():
    obj = measure_only_object(make_depth_mm(), camera=None)
    assert (obj.distance, obj.centre) == (2, None)


def test_object_without_valid_depth_has_no_distance():
    values = make_depth_mm()
    values[BOX] = np.nan
    obj = measure_only_object(values)
    assert obj.distance is obj.unit is obj.centre is None
    assert obj.measured == 0


@pytest.mark.parametrize(
    ("valid_roi", "fraction"),
    [(np.s_[9:13, 9:13], 0.01), (np.s_[::10, ::10], 0.01), (np.s_[:8, :], 0.2)],
    ids=["one spot", "scattered", "top rows"],
)
def test_sparse_depth_yields_distance_but_no_extent(valid_roi, fraction):
    values = make_depth_mm()
    values[BOX] = np.nan
    values[BOX][valid_roi] = 2000
    obj = measure_only_object(values)
    assert (obj.measured, obj.distance) == (fraction, 2)
    assert obj.centre is obj.extent is obj.turned_box is None


def test_lidar_scan_lines_yield_extent():
    values = make_depth_mm()
    values[np.arange(120) % 13 != 7] = np.nan
    obj = measure_only_object(values)
    assert obj.measured == 0.1
    assert obj.extent == pytest.approx((0.4, 0.8, 0))


def test_large_object_extent_is_within_one_percent():
    values, saliency = np.full((1200, 1600), 5000, np.float32), np.zeros((1200, 1600))
    values[201:903, 303:1304], saliency[201:903, 303:1304] = 2000, 1
    depth, camera = Depth(values, "dark", 1000), Intrinsics(2000, 2000, 799.5, 599.5)
    (obj,) = make_result(np.zeros((1200, 1600, 3)), saliency, depth, intrinsics=camera).objects
    assert obj.extent == pytest.approx((1.001, 0.702, 0), rel=0.01)
    assert obj.centre == pytest.approx((0.0035, -0.048, 2), abs=0.005)


@pytest.mark.parametrize("negative", [False, True])
def test_enhanced_depth_shows_object_bright_for_either_sign(negative):
    result = make_result(IMAGE, make_saliency())
    with pytest.raises(UsageError, match="cpfp-lite"):
        _ = result.enhanced_depth
    enhanced = (0.1 + make_saliency()[::2, ::2] * 2 / 3).astype(np.float32)
    maps = {**result.maps, "enhanced_depth_1": 1 - enhanced if negative else enhanced}
    actual = wrap_prediction(make_prediction(result.scene, **maps)).enhanced_depth
    assert (actual[40, 120], actual[100, 20]) == pytest.approx((0.7, 0.1), abs=1e-6)
