"""The quaternion of an oriented box, and the continuity of its axes over frames."""

from dataclasses import asdict
from itertools import pairwise

import numpy as np
import pytest
from ray_casting import RAYS, render_box, render_sphere
from scipy.spatial.transform import Rotation

from depthsal.ops.oriented_box import OrientedBox, fit_oriented_box

CENTRE = np.array([0.05, 0.02, 0.9])
SIZE = (0.24, 0.15, 0.09)
TILT = Rotation.from_euler("xy", (35, 25), degrees=True)


def sample_points(distances, rng):
    """Return the visible points of `distances`, with 2 mm of noise along the rays."""
    is_hit = np.isfinite(distances)
    noisy = distances[is_hit] + rng.normal(0, 0.002, is_hit.sum())
    return (RAYS[is_hit] * noisy[:, None]).astype(np.float32)


def fit_sequence(depth_maps):
    rng, boxes = np.random.default_rng(0), [None]
    for distances in depth_maps:
        boxes.append(fit_oriented_box(sample_points(distances, rng), boxes[-1]))
    return boxes[1:]


def compute_angle(first, second):
    return np.degrees((first * second.inv()).magnitude())


def test_quaternion_matches_scipy():
    for rotation in [*Rotation.random(200, rng=0), *Rotation.create_group("O")]:
        axes = tuple(map(tuple, rotation.as_matrix().T.round(4)))
        quaternion = asdict(OrientedBox((0, 0, 0), SIZE, axes))["quaternion"]
        assert np.linalg.norm(quaternion) == pytest.approx(1, abs=2e-6)
        assert quaternion[3] >= 0
        assert compute_angle(Rotation.from_quat(quaternion), rotation) < 0.02


def test_quaternion_maps_box_frame_to_camera_frame():
    points = sample_points(render_box(CENTRE, SIZE, TILT.as_matrix().T), np.random.default_rng(0))
    box = fit_oriented_box(points)
    local = Rotation.from_quat(box.quaternion).inv().apply(points - box.centre)
    assert np.abs(local).max(axis=0) == pytest.approx(np.divide(SIZE, 2), abs=0.006)


def test_sizes_follow_axes_of_every_equivalent_previous_frame():
    points = sample_points(render_box(CENTRE, SIZE, TILT.as_matrix().T), np.random.default_rng(0))
    for symmetry in Rotation.create_group("O"):
        axes = (TILT * symmetry).as_matrix().T
        box = fit_oriented_box(points, OrientedBox((0, 0, 0), SIZE, tuple(map(tuple, axes))))
        assert box.axes == pytest.approx(axes, abs=0.04)
        assert box.size == pytest.approx(np.abs(symmetry.as_matrix().T) @ SIZE, abs=0.012)


@pytest.mark.parametrize(
    "distances",
    [render_sphere(CENTRE, 0.08), render_box(CENTRE, (0.12,) * 3, TILT.as_matrix().T)],
    ids=["sphere", "cube"],
)
def test_axes_of_symmetric_object_at_rest_are_stable(distances):
    rotations = [Rotation.from_quat(box.quaternion) for box in fit_sequence([distances] * 15)]
    assert max(compute_angle(*pair) for pair in pairwise(rotations)) < 15


@pytest.mark.parametrize("step_degrees", [2, 10, 30])
@pytest.mark.parametrize("size", [SIZE, (0.15,) * 3], ids=["cuboid", "cube"])
def test_axes_follow_rotating_object(size, step_degrees):
    poses = [TILT * Rotation.from_euler("y", step_degrees * n, degrees=True) for n in range(20)]
    boxes = fit_sequence(render_box(CENTRE, size, pose.as_matrix().T) for pose in poses)
    offset = poses[0].inv() * Rotation.from_quat(boxes[0].quaternion)
    for pose, box in zip(poses, boxes, strict=True):
        assert compute_angle(Rotation.from_quat(box.quaternion), pose * offset) < 5
