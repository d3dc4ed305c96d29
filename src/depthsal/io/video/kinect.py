"""Parsing of the `calibration.json` that an Azure Kinect attaches to its recordings."""

import json
from typing import Any

import numpy as np

from depthsal.errors import DepthsalError
from depthsal.io.calibration.camera_info import Calibration, CameraRig
from depthsal.scene import Intrinsics

_BROWN_CONRADY = "CALIBRATION_LensDistortionModelBrownConrady"
_NARROW_FOV_MODES = {(640, 576): (1024, 192, 180), (320, 288): (512, 96, 90)}
"""Maps a depth map's size to the binned sensor's size and its crop's left and top, in pixels."""


def parse_kinect_rig(
    content: bytes, size: tuple[int, int], depth_size: tuple[int, int]
) -> CameraRig:
    """Return the rig for the colour image `size` and `depth_size` (width, height), like the SDK."""
    cameras = {
        camera["Purpose"].removeprefix("CALIBRATION_CameraPurpose"): camera
        for camera in json.loads(content.rstrip(b"\0"))["CalibrationInformation"]["Cameras"]
    }
    colour, depth = cameras["PhotoVideo"], cameras["Depth"]
    if depth_size not in _NARROW_FOV_MODES and depth_size[0] != depth_size[1]:
        raise DepthsalError("{}×{} is not an Azure Kinect depth mode".format(*depth_size))
    sensor_size, left, top = _NARROW_FOV_MODES.get(depth_size, (depth_size[0], 0, 0))
    # Every colour mode uses the sensor's full width and a vertically centred crop.
    height = size[0] * colour["SensorHeight"] / colour["SensorWidth"]
    colour_intrinsics = _parse_intrinsics(colour, size[0], height)
    depth_intrinsics = _parse_intrinsics(depth, sensor_size, sensor_size)
    # `cropped(left, top)` moves the pixel origin to the crop, which shifts the principal point.
    return CameraRig(
        size,
        depth_size,
        Calibration(colour_intrinsics.cropped(0, (height - size[1]) / 2), size),
        Calibration(depth_intrinsics.cropped(left, top), depth_size),
        _parse_pose(colour) @ np.linalg.inv(_parse_pose(depth)),
        units_per_metre=1000,
    )


def _parse_intrinsics(camera: dict[str, Any], width: float, height: float) -> Intrinsics:
    """Convert the parameters of `camera`, normalized from the sensor's corner, to pixels."""
    if (model := camera["Intrinsics"]["ModelType"]) != _BROWN_CONRADY:
        raise DepthsalError(f"the lens model {model} is not supported")
    cx, cy, fx, fy, k1, k2, k3, k4, k5, k6, _, _, p2, p1 = camera["Intrinsics"]["ModelParameters"]
    distortion = (k1, k2, p1, p2, k3, k4, k5, k6)
    return Intrinsics(fx * width, fy * height, cx * width - 0.5, cy * height - 0.5, distortion)


def _parse_pose(camera: dict[str, Any]) -> np.ndarray:
    """Return the 4×4 transform from the device's frame to that of `camera`, in metres."""
    pose = np.eye(4)
    pose[:3, :3] = np.reshape(camera["Rt"]["Rotation"], (3, 3))
    pose[:3, 3] = camera["Rt"]["Translation"]
    return pose
