"""The `sensor_msgs/CameraInfo` messages of an image topic, looked up by time."""

from bisect import bisect_right
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from depthsal.arrays import Float64Array
from depthsal.io.calibration.camera_info import Calibration, create_intrinsics
from depthsal.io.rosbag.topics import ImageTopic, normalize_frame_id
from depthsal.io.rosbag.transforms import TimeConverter
from depthsal.scene import Intrinsics

if TYPE_CHECKING:
    from depthsal.io.rosbag.bag import Bag

REALSENSE_SUFFIX = "/image/data"
"""The RealSense SDK names its image topics like `/device_0/sensor_0/Depth_0/image/data`."""
_STAMP_TOLERANCE_SECONDS = 0.005
"""A `CameraInfo` that is at most this much later than an image belongs to that image."""
_STAMP_END_BYTES = 12
"""The end of the stamp in a serialized message, after ROS 1's `seq` or ROS 2's CDR header."""


class CameraInfo(NamedTuple):
    """The comparable content of a `CameraInfo` message. The matrices are row-major."""

    frame_id: str
    size: tuple[int, int]
    model: str
    k: tuple[float, ...]
    d: tuple[float, ...]
    r: tuple[float, ...]
    p: tuple[float, ...]
    binning: tuple[int, int]
    roi: tuple[int, int, int, int]
    rectifies_roi: bool

    @classmethod
    def from_message(cls, message: Any) -> CameraInfo:
        names = "KDRP" if hasattr(message, "K") else "kdrp"  # ROS 1 and ROS 2
        k, d, r, p = (tuple(getattr(message, name).tolist()) for name in names)
        roi = message.roi
        return cls(
            normalize_frame_id(message.header.frame_id),
            (message.width, message.height),
            message.distortion_model,
            *(k, d, r, p),
            (message.binning_x, message.binning_y),
            (roi.x_offset, roi.y_offset, roi.width, roi.height),
            bool(roi.do_rectify),
        )

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.k + self.d + self.r + self.p).all())

    @property
    def rotation(self) -> Float64Array:
        """R, from the raw to the rectified camera frame. Drivers leave an unused R at zero."""
        return np.reshape(self.r, (3, 3)) if any(self.r) else np.eye(3)

    @property
    def translation(self) -> Float64Array:
        """The translation t in metres of P = K' [I | t], from a stereo pair's first camera."""
        p = np.reshape(self.p, (3, 4))
        return np.linalg.lstsq(p[:, :3], p[:, 3])[0] if p[:, 3].any() else np.zeros(3)

    def fit_to_image(self, size: tuple[int, int], rectified: bool) -> Intrinsics:
        """Return the intrinsics of an image of `size`, (width, height), raw or `rectified`."""
        calibration = Calibration(
            create_intrinsics((*self.k[:6], 0, 0, 1), self.d, self.model),
            self.size if all(self.size) else size,
            create_intrinsics((*self.p[:8], 0, 0, 1, 0)) if self.p[0] else None,
            self.roi,
            self.binning,
            self.rectifies_roi,
        )
        return calibration.fit_to_image(size, rectified)


class CameraInfoHistory:
    """Each change of the `CameraInfo` that belongs to an image `topic`."""

    def __init__(self, bag: Bag, topic: ImageTopic, convert_time: TimeConverter) -> None:
        self.invalid_count = 0
        """The number of skipped messages, whose values are not finite."""
        self._changes: list[tuple[float, CameraInfo]] = []
        name, previous_data = _find_info_topic(bag, topic), None

        def is_changed(data: bytes) -> bool:
            return data[_STAMP_END_BYTES:] != previous_data

        for message in bag.read_messages(name, is_changed) if name else ():
            info = CameraInfo.from_message(message.content)
            if not info.is_finite:
                self.invalid_count += 1
                continue
            previous_data = message.data[_STAMP_END_BYTES:]
            # ROS marks an uncalibrated camera with fx = 0.
            if info.k[0] and not (self._changes and self._changes[-1][1] == info):
                time = convert_time(message.receive_time, message.content.header)
                self._changes.append((time, info))
        if topic.name.endswith(REALSENSE_SUFFIX):  # the SDK writes one for each image size
            matches = [change for change in self._changes if change[1].size == topic.size]
            self._changes = matches or self._changes
        self._changes.sort(key=lambda change: change[0])

    def look_up(self, time: float) -> CameraInfo | None:
        """Return the last valid `CameraInfo` up to `time`, or else the first, if there is any."""
        index = bisect_right(self._changes, time + _STAMP_TOLERANCE_SECONDS, key=lambda c: c[0])
        return self._changes[max(index - 1, 0)][1] if self._changes else None


def _find_info_topic(bag: Bag, topic: ImageTopic) -> str | None:
    info_topics = bag.list_topics("CameraInfo")
    candidates = [name for name in info_topics if name.rpartition("/")[0] == topic.namespace]
    if topic.name.endswith(REALSENSE_SUFFIX):
        candidates.append(topic.name.removesuffix(REALSENSE_SUFFIX) + "/info/camera_info")
    candidates = [name for name in candidates if name in info_topics]
    preferred = [name for name in candidates if name.endswith("/camera_info")]
    if len(candidates) > 1 and topic.frame_id:  # `depth_camera_info` may share the namespace
        infos = {name: info for name in candidates if (info := bag.read_first(name))}
        frame_ids = {name: info.header.frame_id.strip("/") for name, info in infos.items()}
        preferred = [name for name in infos if frame_ids[name] == topic.frame_id] or preferred
    return next(iter(preferred or candidates), None)
