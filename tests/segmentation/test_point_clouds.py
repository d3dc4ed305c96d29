"""Point clouds and oriented bounding boxes of ray-cast solids."""

import io
from dataclasses import replace

import cv2
import numpy as np
import pytest
from plyfile import PlyData
from ray_casting import CAMERA, COLUMNS, ROWS, SHAPE, make_metric_result, render_box, render_sphere
from result_builders import replace_scene
from scipy import ndimage
from scipy.spatial.transform import Rotation

from depthsal import DepthsalError, Intrinsics
from depthsal.io.writing.provenance import read_provenance
from depthsal.options import Settings
from depthsal.outputs import OutputType, describe_objects, encode_output

CENTRE = np.array([0.05, -0.03, 1.0])
SIZE = (0.3, 0.2, 0.12)
ROTATIONS = [(35, 30, 0), (-40, 50, 20), (60, -25, 70), (0, 40, 0), (130, 45, -30), (45, 0, 30)]
"""Euler angles in degrees. Some show three faces of the box, and some two."""


def compute_axes(rotation):
    return Rotation.from_euler("xyz", rotation, degrees=True).as_matrix().T


def make_noisy_result(distances):
    """Return a result with depth noise, flying pixels, outliers, and a mask that is too large."""
    rng, solid = np.random.default_rng(0), np.isfinite(distances)
    values = np.minimum(distances, 1.3) + rng.normal(0, 0.0005, SHAPE)
    boundary = ndimage.binary_dilation(solid) & ~solid
    values[boundary] = 1.3 + rng.random(boundary.sum()) * (
        ndimage.minimum_filter(values, 3)[boundary] - 1.3
    )
    outliers = rng.random(SHAPE) < 0.002
    values[outliers] += rng.choice([-0.3, -0.1, 0.1, 0.5], outliers.sum())
    return make_metric_result(values, ndimage.binary_dilation(solid, iterations=3))


@pytest.mark.parametrize("build_result", [make_metric_result, make_noisy_result])
@pytest.mark.parametrize("rotation", ROTATIONS)
def test_oriented_box_recovers_size_centre_and_axes(rotation, build_result):
    (obj,) = build_result(render_box(CENTRE, SIZE, compute_axes(rotation))).objects
    fitted = obj.turned_box
    assert fitted.size == pytest.approx(SIZE, rel=0.05)
    assert fitted.centre == pytest.approx(CENTRE, abs=0.006)
    assert np.abs(np.array(fitted.axes) @ compute_axes(rotation).T) == pytest.approx(
        np.eye(3), abs=0.04
    )
    assert np.linalg.det(fitted.axes) == pytest.approx(1, abs=0.001)


@pytest.mark.parametrize("build_result", [make_metric_result, make_noisy_result])
@pytest.mark.parametrize(("centre", "radius"), [(CENTRE, 0.1), ((-0.2, 0.1, 0.9), 0.07)])
def test_oriented_box_of_sphere_spans_visible_half(centre, radius, build_result):
    (obj,) = build_result(render_sphere(np.array(centre), radius)).objects
    assert obj.turned_box.size[:2] == pytest.approx((2 * radius,) * 2, rel=0.05)
    assert 0.6 * radius < obj.turned_box.size[2] < 1.05 * radius


@pytest.mark.parametrize("step", [1, 2], ids=["same size", "half size"])
def test_points_lie_on_surface_and_cover_it(step):
    distances = render_sphere(CENTRE, 0.15)
    result = make_noisy_result(distances)
    depth = replace(result.scene.depth, values=result.scene.depth.values[::step, ::step])
    points = replace_scene(result, depth=depth).objects[0].points
    assert points.dtype == np.float32
    assert len(points) > 0.9 * np.isfinite(distances).sum() / step**2
    assert np.abs(np.linalg.norm(points - CENTRE, axis=1) - 0.15).max() < 0.005 * step**2


def test_extent_is_robust_to_smoothed_depth():
    distances = render_box(CENTRE, SIZE, compute_axes(ROTATIONS[0]))
    smoothed = ndimage.gaussian_filter(np.minimum(distances, 1.6), 1.5)
    (expected,), (obj,) = (
        make_metric_result(distances).objects,
        make_metric_result(smoothed, np.isfinite(distances)).objects,
    )
    assert obj.extent == pytest.approx(expected.extent, abs=0.03)
    assert obj.centre == pytest.approx(expected.centre, abs=0.015)


@pytest.mark.parametrize(
    ("model", "distortion"),
    [
        ("brown-conrady", (-0.34, 0.11, 0.002, -0.001, 0)),
        ("rational", (0.5, -2.6, 0.001, 0, 1.5, 0.4, -2.4, 1.4)),
        ("fisheye", (0.01, -0.02, 0.003, 0)),
    ],
)
def test_measurements_account_for_lens_distortion(model, distortion):
    matrix = np.array([[215, 0, 153.5], [0, 215, 113.5], [0, 0, 1]])
    x, y = np.mgrid[0.6:1.5:400j, -0.2:0.4:400j]
    board = np.dstack([x, y, 2 + 0 * x]).reshape(1, -1, 3)
    project = cv2.fisheye.projectPoints if model == "fisheye" else cv2.projectPoints
    pixels = project(board, np.zeros(3), np.zeros(3), matrix, np.array(distortion))[0].reshape(
        -1, 2
    )
    distances = np.full(SHAPE, np.inf)
    distances[*np.rint(pixels[:, ::-1]).astype(int).T] = 2
    camera = Intrinsics(215, 215, 153.5, 113.5, distortion, model)
    (obj,) = make_metric_result(distances, wall=4, camera=camera).objects
    assert obj.extent == pytest.approx((0.9, 0.6, 0), abs=0.025)
    assert obj.centre == pytest.approx((1.05, 0.1, 2), abs=0.005)
    assert np.ptp(obj.points, axis=0) == pytest.approx((0.9, 0.6, 0), abs=0.02)
    assert obj.turned_box.size == pytest.approx((0.9, 0.6, 0), abs=0.02)


def test_ply_output_is_readable_by_plyfile(tmp_path):
    spheres = np.minimum(
        render_sphere(np.array([-0.2, 0, 1]), 0.1), render_sphere(np.array([0.2, 0, 1]), 0.06)
    )
    result = make_metric_result(spheres, rgb=np.dstack([ROWS, COLUMNS // 2, ROWS * 0 + 7]))
    content = encode_output(result, OutputType.POINTS, Settings(), "0" * 24)
    ply = PlyData.read(io.BytesIO(content))
    vertex = ply["vertex"]
    assert (ply.text, len(result.objects)) == (False, 2)
    points = np.stack([vertex[axis] for axis in "xyz"], axis=1)
    for label, obj in enumerate(result.objects, start=1):
        np.testing.assert_array_equal(points[vertex["object"] == label], obj.points)
    rows = np.rint(vertex["y"] / vertex["z"] * CAMERA.fy + CAMERA.cy)
    columns = np.rint(vertex["x"] / vertex["z"] * CAMERA.fx + CAMERA.cx)
    np.testing.assert_array_equal([vertex["red"], vertex["green"]], [rows, columns // 2])
    assert (vertex["blue"] == 7).all()
    (tmp_path / "a.ply").write_bytes(content)
    assert read_provenance(tmp_path / "a.ply").intact


def test_object_without_valid_depth_has_no_points_or_box():
    solid = np.isfinite(render_sphere(CENTRE, 0.1))
    (obj,) = make_metric_result(np.where(ndimage.binary_dilation(solid), np.nan, 2), solid).objects
    assert (obj.points.shape, obj.turned_box) == ((0, 3), None)


def test_points_error_names_missing_options():
    result = make_metric_result(render_sphere(CENTRE, 0.1))
    no_unit = replace(result.scene.depth, units_per_metre=None)
    for changes, expected_options in [
        ({"intrinsics": None}, {"intrinsics="}),
        ({"depth": no_unit}, {"depth_scale="}),
        ({"depth": None}, {"depth=", "depth_scale=", "intrinsics="}),
    ]:
        incomplete = replace_scene(result, **changes)
        with pytest.raises(DepthsalError) as error:
            _ = incomplete.objects[0].points
        assert {
            o for o in ("depth=", "depth_scale=", "intrinsics=") if o in str(error.value)
        } == expected_options
        assert describe_objects(incomplete)["objects"][0]["turned_box"] is None
