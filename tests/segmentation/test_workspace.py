"""Removal of background planes and distant objects, on ray-cast scenes with sensor noise."""

from dataclasses import replace

import numpy as np
import pytest
from ray_casting import CAMERA, COLUMNS, ROWS, SHAPE, render_box, render_sphere
from result_builders import make_prediction, make_scene
from scipy.spatial.transform import Rotation

from depthsal import Depth, DepthsalError, UsageError
from depthsal.segmentation.structures import Segmentation
from depthsal.segmentation.workspace import (
    find_distant_labels,
    remove_background_planes,
    validate_max_distance,
)

FRONTAL = np.eye(3)
TABLE_AXES = Rotation.from_euler("x", 130, degrees=True).as_matrix().T
"""The rows are the table's right direction, its forward direction and its upward normal."""


def render_on_table(size, offset=(0, 0), lift=0):
    """Return the depth of a box of `size` whose bottom is `lift` above the table, 1 m away."""
    centre = np.array([*offset, lift + size[2] / 2]) @ TABLE_AXES + (0, 0, 1)
    return render_box(centre, size, TABLE_AXES)


WALL = render_box((0, 0, 2.05), (9, 9, 0.1), FRONTAL)
NEAR_WALL = render_box((0, 0, 0.45), (9, 9, 0.1), FRONTAL)
OBLIQUE_WALL = render_box((0.4, 0, 1.2), (3, 9, 0.02), Rotation.from_rotvec([0, -1, 0]).as_matrix())
TABLE = render_on_table((1.2, 0.8, 0.03), lift=-0.03)
PATCH = (np.abs(ROWS - 120) < 40) & (np.abs(COLUMNS - 160) < 50)
BORDER_PATCH = (np.abs(ROWS - 120) < 40) & (COLUMNS > 240)


def predict_surfaces(surfaces, saliency, camera=CAMERA):
    """Return a prediction for the nearest of `surfaces`, with a Kinect's noise and 5% holes."""
    rng, distances = np.random.default_rng(0), np.min([WALL, *surfaces], axis=0)
    millimetres = np.rint(1000 * distances + rng.normal(0, 1.5 * distances**2))
    millimetres[rng.random(SHAPE) < 0.05] = np.nan
    depth = Depth(millimetres.astype(np.float32), "dark", 1000)
    return make_prediction(make_scene(np.zeros((*SHAPE, 3)), depth, intrinsics=camera), saliency)


def segment_labels(labels):
    return Segmentation((labels > 0).astype(np.float32), labels=labels.astype(np.uint8))


def is_retained(mask, prediction):
    return remove_background_planes(segment_labels(mask), prediction).mask.any()


@pytest.mark.parametrize("camera", [CAMERA, None], ids=["intrinsics", "no intrinsics"])
@pytest.mark.parametrize(
    ("surface", "mask", "is_salient"),
    [
        pytest.param(WALL, PATCH, False, id="patch of a wall"),
        pytest.param(WALL, BORDER_PATCH, True, id="salient patch at the border"),
        pytest.param(NEAR_WALL, ROWS >= 0, True, id="wall that fills the view"),
        pytest.param(OBLIQUE_WALL, OBLIQUE_WALL < WALL, False, id="oblique wall"),
        pytest.param(TABLE, PATCH, False, id="patch of a table"),
        pytest.param(TABLE, TABLE < WALL, True, id="salient table"),
    ],
)
def test_background_plane_is_removed(surface, mask, is_salient, camera):
    assert not is_retained(mask, predict_surfaces([surface], mask * is_salient, camera))


@pytest.mark.parametrize("camera", [CAMERA, None], ids=["intrinsics", "no intrinsics"])
@pytest.mark.parametrize("is_salient", [False, True])
@pytest.mark.parametrize(
    ("solid", "support"),
    [
        pytest.param(render_on_table((0.2, 0.28, 0.012)), TABLE, id="book"),
        pytest.param(render_on_table((0.2, 0.28, 0.012), (0.35, 0)), TABLE, id="truncated book"),
        pytest.param(render_on_table((0.44, 0.14, 0.02), (-0.2, -0.2)), TABLE, id="keyboard"),
        pytest.param(render_on_table((0.35, 0.01, 0.24), (0.3, 0)), TABLE, id="laptop screen"),
        pytest.param(render_box((0, 0, 1), (0.3, 0.2, 0.2), FRONTAL), WALL, id="face of a box"),
        pytest.param(render_box((0, 0, 1.97), (0.25, 0.25, 0.01), FRONTAL), WALL, id="plate"),
        pytest.param(render_box((0.1, 0, 0.4), (0.3, 0.4, 0.02), FRONTAL), WALL, id="close-up"),
        pytest.param(render_sphere(np.array([0.3, 0, 1.5]), 0.45), WALL, id="large sphere"),
    ],
)
def test_flat_or_large_object_is_retained(solid, support, is_salient, camera):
    mask = solid < support
    assert mask.any()
    assert is_retained(mask, predict_surfaces([solid, support], mask * is_salient, camera))


def test_tall_narrow_object_is_retained():
    solid = render_box((0, 0.5, 1.6), (0.45, 1.7, 0.2), FRONTAL)
    assert is_retained(solid < WALL, predict_surfaces([solid], 0 * PATCH))


def test_wall_with_mounted_object_is_removed():
    cabinet, mask = render_box((0.5, 0, 1.95), (0.4, 0.5, 0.1), FRONTAL), COLUMNS > 190
    assert not is_retained(mask, predict_surfaces([cabinet], 0 * mask))


def test_salient_poster_is_retained():
    assert is_retained(PATCH, predict_surfaces([], PATCH))


@pytest.mark.parametrize("changes", [{"units_per_metre": None}, {"other_view": True}])
def test_planes_require_aligned_metric_depth(changes):
    scene = predict_surfaces([], PATCH).scene
    scene = replace(scene, depth=replace(scene.depth, **changes))
    assert is_retained(PATCH, make_prediction(scene, 0 * PATCH))


def test_unlabelled_segmentation_loses_only_planar_component():
    ball = render_sphere(np.array([-0.1, 0, 1]), 0.1)
    saliency = (BORDER_PATCH | np.isfinite(ball)).astype(np.float32)
    actual = remove_background_planes(Segmentation(saliency), predict_surfaces([ball], saliency))
    assert actual.labels is None
    np.testing.assert_array_equal(actual.mask, np.isfinite(ball))


@pytest.mark.parametrize(("max_distance", "expected"), [(0.5, {1, 2, 3}), (1.2, {2, 3}), (9, {3})])
def test_objects_beyond_max_distance_or_without_depth_are_distant(max_distance, expected):
    balls = [render_sphere(np.array(c), 0.1) for c in ([-0.2, 0, 1], [0, 0, 1.5], [0.3, 0, 1.1])]
    labels = np.select([np.isfinite(ball) for ball in balls], [1, 2, 3])
    prediction = predict_surfaces(balls, labels > 0)
    prediction.scene.depth.values[labels == 3] = np.nan
    assert find_distant_labels(segment_labels(labels), prediction, max_distance) == expected


@pytest.mark.parametrize("value", [0, -1, np.nan, np.inf, "2", True])
def test_invalid_max_distance_is_rejected(value):
    with pytest.raises(UsageError, match=r"max_distance.* metres above 0"):
        validate_max_distance(value)


@pytest.mark.parametrize(("depth", "cause"), [(None, "no depth map"), (WALL, "depth_scale=1000")])
def test_max_distance_requires_metric_depth(depth, cause):
    with pytest.raises(DepthsalError, match=f"requires metric depth.*{cause}"):
        validate_max_distance(1, make_scene(np.zeros((*SHAPE, 3)), depth))
