"""Validation and normalization of a `Scene` that the caller constructed."""

from dataclasses import replace
from datetime import datetime
from numbers import Integral

import numpy as np

from depthsal.errors import DepthsalError, UsageError
from depthsal.io.calibration.camera_info import validate_focal_length
from depthsal.io.calibration.intrinsics import read_intrinsics
from depthsal.io.depth.alignment import mask_transparent_depth, validate_aspect_ratio
from depthsal.ops.transparency import fill_transparent_pixels
from depthsal.scene import Intrinsics, Scene, validate_depth


class DepthDropoutScene(Scene):
    """A frame without depth, in a recording that has a depth stream."""


def validate_scene(scene: Scene) -> Scene:
    """Return a validated copy of `scene`, with NaN for depth holes. It shares no buffers."""
    rgb = np.array(scene.rgb, order="C")
    if rgb.dtype != np.uint8 or rgb.shape[2:] != (3,) or not rgb.size:
        raise UsageError(
            f"Scene.rgb must be uint8 of shape (height, width, 3), got {rgb.dtype} {rgb.shape}"
        )
    alpha = None if scene.alpha is None else np.array(scene.alpha, order="C")
    if alpha is not None and (alpha.dtype != np.uint8 or alpha.shape != rgb.shape[:2]):
        raise UsageError(
            f"Scene.alpha must be uint8 of shape {rgb.shape[:2]}, got {alpha.dtype} {alpha.shape}"
        )
    if not isinstance(scene.taken, datetime | None):  # `taken` is the capture time
        raise UsageError(f"Scene.taken must be a datetime, got {scene.taken!r}")
    if not isinstance(scene.frame_id, str | None):
        raise UsageError(f"Scene.frame_id must be a string, got {scene.frame_id!r}")
    if (stamp := scene.timestamp_ns) is not None:
        if isinstance(stamp, bool) or not isinstance(stamp, Integral):
            raise UsageError(f"Scene.timestamp_ns must be an integer of nanoseconds, got {stamp!r}")
        scene = replace(scene, timestamp_ns=int(stamp))  # JSON cannot encode a NumPy integer
    depth, notes = scene.depth, scene.notes  # `notes` are the user-facing warnings
    if depth is not None:
        depth = validate_aspect_ratio(validate_depth(depth), rgb, "the depth map", "the image")
        notes += tuple(note for note in depth.notes if note not in notes)
    if alpha is not None:
        rgb = fill_transparent_pixels(rgb, alpha)
        depth = depth and mask_transparent_depth(depth, alpha == 0)
    camera = scene.intrinsics
    if camera is not None:
        camera = _validate_intrinsics(camera, rgb.shape[1::-1])
    return replace(scene, rgb=rgb, depth=depth, intrinsics=camera, alpha=alpha, notes=notes)


def _validate_intrinsics(camera: Intrinsics, image_size: tuple[int, ...]) -> Intrinsics:
    """Check only the focal length: the principal point of a cropped image may lie anywhere."""
    if not isinstance(camera, Intrinsics):
        return read_intrinsics(camera, image_size)
    try:
        validate_focal_length(camera, image_size)
    except DepthsalError as error:
        raise UsageError(f"Scene.intrinsics is invalid: {error}") from error
    return camera
