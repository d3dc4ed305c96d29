"""Writing 3D detections and label images as one MCAP file of ROS 2 messages."""

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from depthsal.errors import DepthsalError
from depthsal.ops.oriented_box import OrientedBox

_ARRAY_TYPE = "vision_msgs/msg/Detection3DArray"
_IMAGE_TYPE = "sensor_msgs/msg/Image"
_TOPICS = {"/depthsal/detections": _ARRAY_TYPE, "/depthsal/labels": _IMAGE_TYPE}
_CLASS_ID = "object"
_VISION_MSGS_FIELDS = {
    "ObjectHypothesis": ["string class_id", "float64 score"],
    "ObjectHypothesisWithPose": [
        "ObjectHypothesis hypothesis",
        "geometry_msgs/PoseWithCovariance pose",
    ],
    "BoundingBox3D": ["geometry_msgs/Pose center", "geometry_msgs/Vector3 size"],
    "Detection3D": [
        "std_msgs/Header header",
        "ObjectHypothesisWithPose[] results",
        "BoundingBox3D bbox",
        "string id",
    ],
    "Detection3DArray": ["std_msgs/Header header", "Detection3D[] detections"],
}
"""The definitions of vision_msgs 4, which ROS 2 has had since Humble, and rosbags lacks."""


class BoxDetection(NamedTuple):
    """The content of one `Detection3D`."""

    track_id: int
    score: float
    box: OrientedBox


class DetectionFrame(NamedTuple):
    """The content of one frame's messages. `labels` is uint16 (H, W)."""

    timestamp_ns: int
    frame_id: str
    detections: Sequence[BoxDetection]
    labels: np.ndarray


def write_detections(
    path: Path, frames: Iterable[DetectionFrame], name: str, metadata: Mapping[str, str]
) -> None:
    """Write `frames` to `path`, with `metadata` as custom data. `name` is the bag's final stem."""
    typestore = _load_typestore()
    # rosbags writes a bag's directory. Its MCAP file is complete without the metadata.yaml.
    with tempfile.TemporaryDirectory(prefix=path.stem, dir=path.parent) as directory:
        bag_directory = Path(directory, name)
        writer = Writer(bag_directory, version=8, storage_plugin=StoragePlugin.MCAP)
        writer.set_compression(CompressionMode.STORAGE, CompressionFormat.ZSTD)
        for key, value in metadata.items():
            writer.set_custom_data(key, value)
        with writer:
            connections = [
                writer.add_connection(topic, message_type, typestore=typestore)
                for topic, message_type in _TOPICS.items()
            ]
            for frame in frames:
                for connection, message in zip(connections, _build_messages(frame), strict=True):
                    data = typestore.serialize_cdr(message, connection.msgtype)
                    writer.write(connection, max(frame.timestamp_ns, 0), data)
        (bag_directory / f"{name}.mcap").replace(path)


@cache
def _load_typestore() -> Typestore:
    typestore = get_typestore(Stores.ROS2_HUMBLE)
    for name, fields in _VISION_MSGS_FIELDS.items():
        typestore.register(get_types_from_msg("\n".join(fields), f"vision_msgs/msg/{name}"))
    return typestore


def _build_message(message_type: str, *fields: Any) -> Any:
    return _load_typestore().types[message_type](*fields)


def _build_messages(frame: DetectionFrame) -> tuple[Any, Any]:
    """Return the message of `frame` for each of `_TOPICS`."""
    seconds, nanoseconds = divmod(frame.timestamp_ns, 10**9)
    if abs(seconds) >= 2**31:
        raise DepthsalError(f"the timestamp of {seconds} s exceeds the 32 bits of a ROS stamp")
    stamp = _build_message("builtin_interfaces/msg/Time", seconds, nanoseconds)
    header = _build_message("std_msgs/msg/Header", stamp, frame.frame_id)
    detections = [_build_detection(header, detection) for detection in frame.detections]
    rows = frame.labels.astype("<u2", copy=False).view(np.uint8)
    image_fields = *frame.labels.shape, "mono16", 0, rows.shape[1], rows.ravel()
    return (
        _build_message(_ARRAY_TYPE, header, detections),
        _build_message(_IMAGE_TYPE, header, *image_fields),
    )


def _build_detection(header: Any, detection: BoxDetection) -> Any:
    track_id, score, box = detection
    position = _build_message("geometry_msgs/msg/Point", *box.centre)
    orientation = _build_message("geometry_msgs/msg/Quaternion", *box.quaternion)
    pose = _build_message("geometry_msgs/msg/Pose", position, orientation)
    hypothesis = _build_message(
        "vision_msgs/msg/ObjectHypothesisWithPose",
        _build_message("vision_msgs/msg/ObjectHypothesis", _CLASS_ID, score),
        _build_message("geometry_msgs/msg/PoseWithCovariance", pose, np.zeros(36)),
    )
    size = _build_message("geometry_msgs/msg/Vector3", *box.size)
    bbox = _build_message("vision_msgs/msg/BoundingBox3D", pose, size)
    return _build_message("vision_msgs/msg/Detection3D", header, [hypothesis], bbox, str(track_id))
