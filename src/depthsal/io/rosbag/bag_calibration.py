"""The intrinsics, extrinsics and depth scale that a bag records for its image topics."""

import math
import re
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from depthsal.arrays import Float64Array
from depthsal.errors import DepthsalError, format_option
from depthsal.io.calibration.camera_info import Calibration, CameraRig
from depthsal.io.options import ReadOptions
from depthsal.io.rosbag.camera_infos import REALSENSE_SUFFIX, CameraInfo, CameraInfoHistory
from depthsal.io.rosbag.clock import BagClock
from depthsal.io.rosbag.topics import ImageTopic, normalize_frame_id
from depthsal.io.rosbag.transforms import TimeConverter, TransformHistory, to_matrix
from depthsal.scene import Intrinsics

if TYPE_CHECKING:
    from depthsal.io.rosbag.bag import Bag

_MAX_STAMP_OFFSET_SECONDS = 5
"""A header stamp that is further from its receive time is latched or on another clock."""
_FIRST_CAMERA_FRAME = re.compile(r"left|infra_?1")


def read_topic_intrinsics(bag: Bag, topic: ImageTopic, rectified: bool | None) -> Intrinsics | None:
    """Return the first intrinsics of `topic`, if any. With `rectified` None, its name decides."""
    info = CameraInfoHistory(bag, topic, lambda receive_time, _: receive_time).look_up(-math.inf)
    rectified = topic.is_rectified if rectified is None else rectified
    return info.fit_to_image(topic.size, rectified) if info else None


class BagCalibration:
    """The camera rig of the topics `colour` and `depth` over time, on the time base of `clock`."""

    def __init__(
        self,
        bag: Bag,
        colour: ImageTopic,
        depth: ImageTopic | None,
        clock: BagClock,
        options: ReadOptions,
    ) -> None:
        self._bag, self._colour, self._depth, self._options = bag, colour, depth, options
        convert_time = _create_time_converter(bag, colour, clock)
        topics = (colour, depth) if depth else (colour,)
        self._infos = {topic: CameraInfoHistory(bag, topic, convert_time) for topic in topics}
        self._is_declared_aligned = bool(depth and depth.is_aligned_with(colour))
        self._units_per_metre = _read_units_per_metre(bag, depth) if depth else None
        self._tf: TransformHistory | None = None
        self._device_transform: Float64Array | None = None
        if self._is_declared_aligned:
            self._device_transform = np.eye(4)
        elif depth and depth.name.endswith(REALSENSE_SUFFIX):
            self._device_transform = _read_realsense_extrinsics(bag, depth, colour)
        elif depth and depth.frame_id and colour.frame_id:
            self._tf = TransformHistory(bag, depth.frame_id, colour.frame_id, convert_time)
        self._first_cameras = _read_first_cameras(bag)
        self._get_rig = lru_cache(maxsize=2)(self._build_rig)

    @property
    def notes(self) -> list[str]:
        """The count of each source's skipped calibration messages, and why there is no frame id."""
        counts = {f"CameraInfo of {t.name}": h.invalid_count for t, h in self._infos.items()}
        counts["TF transform"] = self._tf.invalid_count if self._tf else 0
        notes = [
            f"An invalid {source} was skipped (count: {count})."
            for source, count in counts.items()
            if count
        ]
        frame_id, info = self._colour.frame_id, self._infos[self._colour].look_up(-math.inf)
        if self._is_other_camera_frame(frame_id, info):
            notes.append(
                f"The results have no frame id: they are relative to the camera of "
                f"{self._colour.name}, but {frame_id} is the stereo pair's first camera."
            )
        return notes

    def resolve_frame_id(self, header_frame_id: str | None, time: float) -> str | None:
        """Return the frame of the colour camera at `time`, or None if no message names it.

        If `header_frame_id` is empty, the `CameraInfo` or aligned depth provides it.
        """
        info, frame_id = self._infos[self._colour].look_up(time), header_frame_id or ""
        if not normalize_frame_id(frame_id):
            depth_frame_id = (
                self._depth.frame_id if self._depth and self._is_declared_aligned else ""
            )
            frame_id = (info.frame_id if info else "") or depth_frame_id
        is_other_camera = self._is_other_camera_frame(normalize_frame_id(frame_id), info)
        return frame_id if frame_id and not is_other_camera else None

    def look_up_rig(self, time: float, depth_time: float) -> CameraRig:
        """Return the rig for a colour image at `time` and a depth map at `depth_time`."""
        info = self._infos[self._colour].look_up(time)
        depth_info = self._infos[self._depth].look_up(depth_time) if self._depth else None
        matrix, is_extrapolated = (
            self._tf.look_up(time) if self._tf else (self._device_transform, False)
        )
        transform = None if matrix is None else tuple(matrix.ravel().tolist())
        return self._get_rig(info, depth_info, transform, is_extrapolated)

    def _build_rig(
        self,
        info: CameraInfo | None,
        depth_info: CameraInfo | None,
        transform: tuple[float, ...] | None,
        is_extrapolated: bool,
    ) -> CameraRig:
        """`transform` is the row-major 4×4 matrix from the depth's frame id to the colour's."""
        colour, depth, options = self._colour, self._depth, self._options
        is_rectified = colour.is_rectified if options.rectified is None else options.rectified
        camera = self._fit_info(info, colour, is_rectified, options.intrinsics)
        calibration = Calibration(camera, colour.size) if camera else None
        if depth is None:
            return CameraRig(colour.size, camera=calibration)
        depth_info = self._select_depth_info(depth, depth_info, info)
        # A second camera has Tx < 0. The OAK driver stores the baseline in millimetres there.
        if depth_info and depth_info.p[3] > 0 and not (info and info.p[3] > 0):
            depth_info = depth_info._replace(p=(*depth_info.p[:3], 0, *depth_info.p[4:]))
        is_depth_rectified = self._is_depth_rectified(depth, is_rectified)
        # An aligned depth topic often repeats the colour camera's CameraInfo, including its errors.
        override = options.depth_intrinsics if camera else options.intrinsics
        depth_camera = self._fit_info(depth_info, depth, is_depth_rectified, override)
        extrinsics = None if transform is None else np.reshape(transform, (4, 4))
        has_baseline = False
        if info and depth_info:
            has_baseline = not np.allclose(info.translation, depth_info.translation, atol=1e-6)
            if extrinsics is None and has_baseline and not (colour.frame_id and depth.frame_id):
                extrinsics = np.eye(4)
            if extrinsics is not None:
                pose = self._compute_pose(colour, info, depth_info, is_rectified)
                depth_pose = self._compute_pose(depth, depth_info, info, is_depth_rectified)
                extrinsics = pose @ extrinsics @ np.linalg.inv(depth_pose)

        def is_aligned() -> bool:
            if not (camera and depth_camera):
                return self._is_declared_aligned
            if not _has_same_pinhole(camera, depth_camera, np.divide(colour.size, depth.size)):
                return False
            if extrinsics is None:
                return not has_baseline
            has_same_lens = (
                is_rectified == is_depth_rectified or camera.distortion == depth_camera.distortion
            )
            return has_same_lens and np.allclose(extrinsics, np.eye(4), atol=1e-6)

        return CameraRig(
            colour.size,
            depth.size,
            calibration,
            Calibration(depth_camera, depth.size) if depth_camera else None,
            extrinsics,
            self._units_per_metre,
            is_aligned(),
            is_extrapolated,
        )

    def _is_other_camera_frame(self, frame_id: str, info: CameraInfo | None) -> bool:
        """Return whether `info` is of a stereo pair's second camera, and `frame_id` the first's."""
        is_first = frame_id in self._first_cameras or _FIRST_CAMERA_FRAME.search(frame_id)
        return bool(info and is_first and info.translation.any())

    def _fit_info(
        self, info: CameraInfo | None, topic: ImageTopic, rectified: bool, override: object
    ) -> Intrinsics | None:
        """Return the intrinsics of `topic`. An error is ignored if the user has an `override`."""
        try:
            return info.fit_to_image(topic.size, rectified) if info else None
        except DepthsalError as error:
            if override is not None:
                return None
            option = format_option("intrinsics" if topic is self._colour else "depth_intrinsics")
            raise DepthsalError(
                f"{self._bag.path}: the CameraInfo of {topic.name}: {error}; {option} overrides it"
            ) from error

    def _select_depth_info(
        self, depth: ImageTopic, info: CameraInfo | None, colour_info: CameraInfo | None
    ) -> CameraInfo | None:
        """Return the depth's own `info`, or `colour_info` if aligned depth has none.

        A `CameraInfo` in another frame than the aligned images describes the unaligned sensor.
        """
        if not (self._is_declared_aligned and colour_info):
            return info
        frame_ids = {"", self._colour.frame_id, colour_info.frame_id}
        if info and (info.frame_id in frame_ids or not self._colour.frame_id):
            return info
        with suppress(DepthsalError):
            colour_info.fit_to_image(depth.size, False)
            return colour_info
        return info

    def _is_depth_rectified(self, depth: ImageTopic, is_colour_rectified: bool) -> bool:
        if self._options.rectified is not None:
            return self._options.rectified
        if depth.is_rectified or not self._is_declared_aligned:
            return depth.is_rectified
        # RealSense's driver aligns depth to the pixels of `image_rect_raw`, and calls it raw.
        return is_colour_rectified and ("raw" not in depth.name or "rect_raw" in self._colour.name)

    def _compute_pose(
        self, topic: ImageTopic, info: CameraInfo, other_info: CameraInfo, rectified: bool
    ) -> Float64Array:
        """Return the 4×4 transform from the frame id of `topic` to the camera of its images.

        A stereo pair shares the first camera's frame, from which P's translation is measured.
        A second camera with a frame of its own is located by TF instead.
        """
        pose, frame_id = np.eye(4), topic.frame_id
        first_camera = info
        if info.translation.any():
            is_shared = self._is_declared_aligned or not frame_id
            if frame_id in self._first_cameras:
                first_camera, pose[:3, 3] = self._first_cameras[frame_id], info.translation
            elif is_shared or _FIRST_CAMERA_FRAME.search(frame_id):
                first_camera = other_info if is_shared else info
                pose[:3, 3] = info.translation
        pose[:3, :3] = first_camera.rotation
        if not rectified:
            pose[:3] = info.rotation.T @ pose[:3]
        return pose


def _has_same_pinhole(camera: Intrinsics, depth_camera: Intrinsics, scale: Float64Array) -> bool:
    """Return whether `depth_camera`, resized by `scale` (x, y), is `camera` to one depth pixel."""
    first, second = ((c.fx, c.fy, c.cx, c.cy) for c in (camera, depth_camera.scaled(*scale)))
    return np.allclose(first, second, rtol=0, atol=scale.max())


def _create_time_converter(bag: Bag, colour: ImageTopic, clock: BagClock) -> TimeConverter:
    offset = clock.sample_times[0][0] - next(bag.read_messages(colour.name)).receive_time

    def convert_time(receive_time: float, header: Any) -> float:
        stamp = header.stamp.sec + header.stamp.nanosec / 10**9 if header else 0
        is_on_clock = abs(stamp - receive_time - offset) < _MAX_STAMP_OFFSET_SECONDS
        return stamp if stamp and is_on_clock and clock.uses_stamps else receive_time + offset

    return convert_time


def _read_first_cameras(bag: Bag) -> dict[str, CameraInfo]:
    """Map frame ids to the `CameraInfo` at their origin, whose P has no translation."""
    messages = filter(None, map(bag.read_first, bag.list_topics("CameraInfo")))
    infos = (info for info in map(CameraInfo.from_message, messages) if info.is_finite)
    return {info.frame_id: info for info in infos if info.frame_id and not info.translation.any()}


def _read_realsense_extrinsics(
    bag: Bag, depth: ImageTopic, colour: ImageTopic
) -> Float64Array | None:
    # Each stream's `tf/N` transforms a point from the device's reference frame N to its camera.
    depth_prefix = depth.name.removesuffix(REALSENSE_SUFFIX) + "/tf/"
    colour_prefix = colour.name.removesuffix(REALSENSE_SUFFIX) + "/tf/"
    for depth_tf in bag.list_topics("Transform"):
        colour_tf = colour_prefix + depth_tf.removeprefix(depth_prefix)
        if depth_tf.startswith(depth_prefix) and colour_tf in bag.message_types:
            depth_pose, colour_pose = (to_matrix(bag.read_first(n)) for n in (depth_tf, colour_tf))
            if depth_pose is not None and colour_pose is not None:
                return colour_pose @ np.linalg.inv(depth_pose)
    return None


def _read_units_per_metre(bag: Bag, depth: ImageTopic) -> float:
    """Return the RealSense SDK's scale, or REP 118's: metres if `depth` is float, else mm."""
    sensor = "/".join(depth.name.split("/")[:3])
    for name in (f"{sensor}/option/Depth Units/value", f"{sensor}/option/Depth_Units/value"):
        if name in bag.message_types and (metres_per_unit := bag.read_first(name).data) > 0:
            return float(f"{1 / metres_per_unit:.6g}")
    return 1 if depth.is_float else 1000
