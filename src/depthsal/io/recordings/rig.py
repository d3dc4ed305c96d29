"""Application of a recording's camera rig to the options with which its frames are read."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from depthsal.errors import DepthsalError, format_option
from depthsal.io.calibration.camera_info import CameraRig
from depthsal.io.options import ReadOptions

_MIN_BASELINE_METRES = 0.001


class VaryingRig(NamedTuple):
    """A calibration that may change during a recording."""

    look_up: Callable[[float, float], CameraRig]
    """Returns the rig for the times of a colour image and of its depth map."""
    user_options: ReadOptions
    """The options that override the rig."""

    def resolve_options(self, time: float, depth_time: float, path: Path) -> ReadOptions:
        """Return the options for the frame at `time` of the recording `path`."""
        return merge_rig_options(self.user_options, self.look_up(time, depth_time), path)

    def lacks_extrinsics(self, time: float) -> bool:
        """Return whether the cameras move relative to each other, with no transform at `time`."""
        return self.user_options.extrinsics is None and self.look_up(time, time).is_extrapolated


def merge_rig_options(options: ReadOptions, rig: CameraRig, path: Path) -> ReadOptions:
    """Return `options` with its unset fields taken from `rig`, the calibration in `path`.

    Raises `DepthsalError` if the depth is known to be unaligned and cannot be registered.
    """
    if options.intrinsics is None:
        options = replace(options, intrinsics=rig.camera)
    if rig.depth_size is None or options.no_depth:
        return options
    options = replace(options, depth_scale=options.depth_scale or rig.units_per_metre)
    is_requested = options.depth_intrinsics is not None or options.extrinsics is not None
    if rig.aligned and not is_requested:
        return options
    registration = options
    if options.depth_intrinsics is None:
        registration = replace(registration, depth_intrinsics=rig.depth_camera)
    if options.extrinsics is None:
        registration = replace(registration, extrinsics=rig.extrinsics)
    required = ("intrinsics", "depth_intrinsics", "extrinsics")
    missing = [format_option(name) for name in required if getattr(registration, name) is None]
    if is_requested or not missing:
        return registration
    aspect_ratios = (width / height for width, height in (rig.size, rig.depth_size))
    is_separate = (rig.camera and rig.depth_camera) or _has_offset(rig)
    if is_separate or not math.isclose(*aspect_ratios, rel_tol=0.03):
        raise DepthsalError(
            f"{path}: the depth is from a separate camera, and the calibration needed to register "
            f"it is incomplete; pass {' and '.join(missing)}, or {format_option('no_depth', True)}"
        )
    return options


def _has_offset(rig: CameraRig) -> bool:
    """Return whether the extrinsics of `rig` state that its cameras have different viewpoints."""
    if rig.extrinsics is None:
        return False
    rotation, translation = rig.extrinsics[:3, :3], rig.extrinsics[:3, 3]
    # A permutation of the axes only relates a camera's body frame to its optical frame.
    is_rotated = np.abs(rotation - np.rint(rotation)).max() > 0.002
    return bool(is_rotated or np.linalg.norm(translation) > _MIN_BASELINE_METRES)
