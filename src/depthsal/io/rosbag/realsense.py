"""Parsing of the calibration that the RealSense SDK stores as `std_msgs/String` in a `.db3`.

Each string becomes an object with the fields of the message that the SDK's `.bag` has in its place.
"""

import re
from types import SimpleNamespace
from typing import Any

import numpy as np

from depthsal.ops.oriented_box import compute_quaternion

_MESSAGE_TYPES = {
    r"/device_\d+/sensor_\d+/\w+/camera_info": "CameraInfo",
    r"/device_\d+/sensor_\d+/\w+/tf/ref_\d+": "Transform",
    r"/device_\d+/sensor_\d+/option/Depth_Units/value": "Float32",
}


def get_string_message_type(topic: str) -> str:
    """Return the unqualified type that the strings of `topic` represent, or else "String"."""
    matches = (name for pattern, name in _MESSAGE_TYPES.items() if re.fullmatch(pattern, topic))
    return next(matches, "String")


def parse_string_message(text: str, message_type: str) -> Any:
    """Parse `text`, a number or `key=value;key=value`, as a message of `message_type`."""
    if message_type == "Float32":
        return SimpleNamespace(data=float(text))
    fields = dict(item.split("=", 1) for item in text.split(";") if item)
    return _parse_camera_info(fields) if message_type == "CameraInfo" else _parse_transform(fields)


def _parse_camera_info(fields: dict[str, str]) -> SimpleNamespace:
    fx, fy, cx, cy = (float(fields[name]) for name in ("fx", "fy", "ppx", "ppy"))
    return SimpleNamespace(
        header=SimpleNamespace(stamp=SimpleNamespace(sec=0, nanosec=0), frame_id=""),
        width=int(fields["width"]),
        height=int(fields["height"]),
        distortion_model=fields["model"],
        d=np.array(fields["coeffs"].split(","), float),
        k=np.array([fx, 0, cx, 0, fy, cy, 0, 0, 1]),
        r=np.eye(3).ravel(),
        p=np.zeros(12),
        binning_x=0,
        binning_y=0,
        roi=SimpleNamespace(x_offset=0, y_offset=0, width=0, height=0, do_rectify=False),
    )


def _parse_transform(fields: dict[str, str]) -> SimpleNamespace:
    """Convert an `rs2_extrinsics`, whose rotation matrix is column-major."""
    quaternion = compute_quaternion(np.array(fields["rotation"].split(","), float).reshape(3, 3).T)
    translation = map(float, fields["translation"].split(","))
    return SimpleNamespace(
        rotation=SimpleNamespace(**dict(zip("xyzw", quaternion, strict=True))),
        translation=SimpleNamespace(**dict(zip("xyz", translation, strict=True))),
    )
