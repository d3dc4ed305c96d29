"""Registration of depth to the colour camera, with the calibration that `ReadOptions` specifies."""

from dataclasses import replace

import numpy as np

from depthsal.errors import DepthsalError, UsageError, format_option
from depthsal.io.calibration.extrinsics import read_rigid_transform
from depthsal.io.calibration.intrinsics import read_intrinsics
from depthsal.io.options import ReadOptions
from depthsal.ops.pixels import subsample
from depthsal.ops.registration import register
from depthsal.scene import Depth, Scene

_REQUIRED_OPTIONS = ("intrinsics", "depth_intrinsics", "extrinsics")
_MIN_COVERAGE_FRACTION = 0.02
"""A depth camera that covers less of the colour image does not look in the same direction."""


def needs_registration(options: ReadOptions) -> bool:
    """Return whether `options` specify a depth camera. Raise `UsageError` if they do so partly."""
    if options.depth_intrinsics is None and options.extrinsics is None:
        return False
    missing = [format_option(name) for name in _REQUIRED_OPTIONS if getattr(options, name) is None]
    if missing:
        raise UsageError(
            "registering the depth needs both cameras' intrinsics and the extrinsics; "
            f"pass {' and '.join(missing)} too"
        )
    return True


def register_to_scene(depth: Depth, depth_name: str, scene: Scene, options: ReadOptions) -> Depth:
    """Reproject `depth`, which errors call `depth_name`, into the camera of `scene`."""
    assert scene.intrinsics
    assert options.depth_intrinsics is not None and options.extrinsics is not None
    if not depth.units_per_metre:
        raise DepthsalError(
            f"{depth_name} can be registered only as distances in a known unit; pass "
            f"{format_option('depth_scale')}, which is 1000 for millimetres"
        )
    camera = read_intrinsics(options.depth_intrinsics, depth.values.shape[::-1], options.rectified)
    transform = read_rigid_transform(options.extrinsics)
    shape = scene.rgb.shape[:2]
    registered = register(depth, camera, scene.intrinsics, transform, shape)
    if _is_almost_empty(registered) and not _is_almost_empty(depth):
        # A surface without holes distinguishes a wrong transform from holes in the shared view.
        distance = max(float(np.nanmedian(depth.values)), depth.units_per_metre)
        plane = replace(depth, values=np.full_like(depth.values, distance))
        if _is_almost_empty(register(plane, camera, scene.intrinsics, transform, shape)):
            raise DepthsalError(
                f"the extrinsics move almost all of {depth_name} out of the colour camera's view; "
                f"pass {format_option('extrinsics')} as the transform between the optical frames "
                "(x right, y down, z forward), from depth to colour, in metres"
            )
    return registered


def _is_almost_empty(depth: Depth) -> bool:
    return bool(np.isfinite(subsample(depth.values)).mean() < _MIN_COVERAGE_FRACTION)
