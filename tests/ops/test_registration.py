from dataclasses import replace

import numpy as np
import pytest
from camera_rig import (
    COLOUR_CAMERA,
    COLOUR_SHAPE,
    DEPTH_CAMERA,
    DEPTH_SHAPE,
    EXTRINSICS,
    render_depth_metres,
    render_depth_mm,
)
from numpy.testing import assert_array_equal
from result_builders import read_pixels
from scipy import ndimage
from scipy.spatial.transform import Rotation

from depthsal import Depth, Intrinsics, UsageError, register

DEPTH = Depth(render_depth_mm(), units_per_metre=1000)
ROLLED = EXTRINSICS.copy()
ROLLED[:3, :3] = Rotation.from_euler("z", 90, degrees=True).as_matrix()
RIGS = {
    "higher colour resolution": {},
    "much higher colour resolution": {"camera": COLOUR_CAMERA.scaled(3, 3), "shape": (720, 960)},
    "lower colour resolution": {"camera": COLOUR_CAMERA.scaled(0.25, 0.25), "shape": (60, 80)},
    "distorted colour camera": {
        "camera": replace(COLOUR_CAMERA, distortion=(-0.2, 0.05, 0.003, 0))
    },
    "fisheye depth camera": {
        "depth_camera": replace(DEPTH_CAMERA, distortion=(0.02, 0, 0, 0), model="fisheye")
    },
    "depth camera rolled 90 degrees": {"depth_camera": Intrinsics(90, 90, 80, 60), "pose": ROLLED},
}


def register_and_render(
    camera=COLOUR_CAMERA, shape=COLOUR_SHAPE, depth_camera=DEPTH_CAMERA, pose=EXTRINSICS
):
    depth = Depth(render_depth_metres(depth_camera, DEPTH_SHAPE, pose), units_per_metre=1)
    values = register(depth, depth_camera, camera, pose, shape).values
    return values, render_depth_metres(camera, shape), int(np.ceil(camera.fx / depth_camera.fx))


@pytest.mark.parametrize("rig", RIGS)
def test_register_matches_colour_camera_depth_without_cracks(rig):
    values, expected, scale_factor = register_and_render(**RIGS[rig])
    board = expected < 1
    boundary = ndimage.maximum_filter(board, 2 * scale_factor + 3) & ~ndimage.minimum_filter(
        board, 2 * scale_factor + 1
    )
    assert np.nanmax(np.abs(values / expected - 1)[~boundary]) < 0.015
    occluded = ndimage.maximum_filter(board, (len(expected) // 20, len(expected) // 5)) & ~board
    assert not np.isnan(values[~(boundary | occluded)]).any()


def test_register_leaves_holes_where_depth_camera_is_occluded():
    values, expected, _ = register_and_render()
    columns = np.flatnonzero(expected[113] < 1)
    holes = np.flatnonzero(np.isnan(values[113]))
    # The depth camera is on the right, and the parallax is 300 × 0.08 × (1 / 0.8 − 1 / 2.1) pixels.
    assert len(holes) == pytest.approx(18.6, abs=2)
    assert holes[-1] == pytest.approx(columns[0] - 1, abs=2)
    assert np.ptp(holes) == len(holes) - 1


def test_register_matches_realsense_sdk(reference_data):
    highlevel, directory = pytest.importorskip("rosbags.highlevel"), reference_data / "recordings"
    with highlevel.AnyReader([directory / "realsense.bag"]) as bag:
        connections = [
            c for c in bag.connections if c.topic.endswith(("camera_info", "tf/0", "image/data"))
        ]
        last_messages = {
            c.topic.split("/", 3)[3]: bag.deserialize(raw, c.msgtype)
            for c, _, raw in bag.messages(connections)
        }
    infos = (last_messages[f"{stream}/info/camera_info"] for stream in ("Depth_0", "Color_0"))
    cameras = [Intrinsics(*i.K[[0, 4, 2, 5]], i.D, i.distortion_model) for i in infos]
    quaternion, offset = (
        last_messages["Color_0/tf/0"].rotation,
        last_messages["Color_0/tf/0"].translation,
    )
    rotation = Rotation.from_quat(
        [quaternion.x, quaternion.y, quaternion.z, quaternion.w]
    ).as_matrix()
    extrinsics = np.column_stack([rotation, (offset.x, offset.y, offset.z)])
    depth = Depth(
        last_messages["Depth_0/image/data"].data.view("<u2").reshape(480, 640), "dark", 1000
    )
    actual = register(depth, *cameras, extrinsics, (480, 640)).values
    expected = read_pixels(directory / "realsense-aligned.png")
    valid = (actual > 0) & (expected > 0)
    assert valid.sum() > 0.99 * np.count_nonzero(expected)
    assert (np.abs(actual[valid] / expected[valid] - 1) <= 0.01).mean() >= 0.97


def test_register_with_identity_preserves_values_and_holes():
    values = np.random.default_rng(0).integers(0, 9, DEPTH_SHAPE) * 500
    depth = register(Depth(values, None, 1000), DEPTH_CAMERA, DEPTH_CAMERA, np.eye(4), DEPTH_SHAPE)
    assert_array_equal(depth.values, np.where(values, values, np.nan))
    assert (depth.near, depth.units_per_metre) == ("dark", 1000)


def test_register_skips_points_behind_colour_camera():
    backwards = np.diag([-1, 1, -1, 1])
    registered = register(DEPTH, DEPTH_CAMERA, COLOUR_CAMERA, backwards, COLOUR_SHAPE)
    assert np.isnan(registered.values).all()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"depth": Depth(render_depth_mm())}, "with its unit"),
        ({"depth": render_depth_mm()}, "with its unit"),
        ({"colour_camera": (300, 300, 157, 121)}, "as a depthsal.Intrinsics"),
        ({"extrinsics": EXTRINSICS.T}, "transposed"),
        ({"extrinsics": EXTRINSICS[:3] * (1, 1, 1, 1000)}, "in metres"),
        ({"extrinsics": np.diag([1, 1, -1, 1])}, "not a rotation"),
        ({"extrinsics": np.eye(3)}, "4×4 or 3×4"),
        ({"shape": (0, 5)}, "height, width"),
        ({"shape": 5}, "height, width"),
    ],
)
def test_register_rejects_invalid_arguments(overrides, message):
    arguments = {"depth": DEPTH, "depth_camera": DEPTH_CAMERA, "colour_camera": COLOUR_CAMERA}
    with pytest.raises(UsageError, match=message):
        register(**arguments | {"extrinsics": EXTRINSICS, "shape": COLOUR_SHAPE} | overrides)
