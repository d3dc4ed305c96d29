"""The calibration of one camera or of an RGB-D rig, and its adaptation to an image's size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from depthsal.arrays import Float64Array
from depthsal.errors import DepthsalError, format_option
from depthsal.scene import Intrinsics

INTRINSICS_FORM = "FX,FY,CX,CY or a 3×3 camera matrix, with decimal points"
_MIN_FOCAL_FRACTION = 0.12
"""The minimum focal length over the long edge: a 153° field of view, which no pinhole has."""
_MAX_CENTRE_OFFSET_FRACTION = 0.12
"""The maximum offset of an uncropped image's principal point from its centre, over its size."""
_MAX_CENTRE_RATIO = 1.2
"""A principal point that is off by more than this factor in x and y indicates a resized image."""
_MAX_IGNORED_RAY_ERROR = 0.002
"""Skew, thin prism and tilt terms are negligible up to this error: 2 mm at a distance of 1 m."""


@dataclass(frozen=True)
class Calibration:
    """The content of a calibration file or a ROS `CameraInfo` message."""

    camera: Intrinsics
    """The matrix K and the distortion of the raw image."""
    size: tuple[float, float] | None = None
    """The (width, height) at which the camera was calibrated."""
    projection: Intrinsics | None = None
    """The matrix P of the rectified image."""
    roi: tuple[float, float, float, float] | None = None
    """The (left, top, width, height) to which the images are cropped. Zeros mean no crop."""
    binning: tuple[float, float] = (0, 0)
    """The number of sensor pixels in an image pixel, along x and y. Zero means 1."""
    rectifies_roi: bool = False
    """ROS's `do_rectify`: whether the rectified image has a region of interest of its own."""

    def fit_to_image(self, size: Sequence[int] | None, rectified: bool | None = None) -> Intrinsics:
        """Return the intrinsics of a possibly resized image of `size`, (width, height).

        `rectified` is whether lens distortion has been removed from that image. It is required if
        K and P differ, and otherwise defaults to false.
        """
        camera = self.camera
        if rectified:
            camera = self.projection or replace(camera, distortion=(), model="pinhole")
        if size and rectified is None and self._has_distinct_projection():
            raise DepthsalError(
                "it has different intrinsics for the raw image (K) and the rectified image (P); "
                f"pass {format_option('rectified', True)} or {format_option('rectified', False)}"
            )
        if size and self.size:
            camera = self._crop_and_scale(camera, self.size, size, bool(rectified))
        validate_focal_length(camera, size)
        if size and not self.size:
            _validate_principal_point(camera, size)
        return camera

    def _has_distinct_projection(self) -> bool:
        if self.projection is None:
            return False
        k, p = ((c.fx, c.fy, c.cx, c.cy) for c in (self.camera, self.projection))
        return max(abs(raw - rectified) for raw, rectified in zip(k, p, strict=True)) > 0.5

    def _crop_and_scale(
        self, camera: Intrinsics, base_size: Sequence[float], size: Sequence[int], rectified: bool
    ) -> Intrinsics:
        left, top, *roi_size = self.roi or (0, 0, 0, 0)
        is_cropped = min(roi_size) > 0 and [*base_size] not in (roi_size, [*size])
        if is_cropped and rectified and self.rectifies_roi and self.camera.distortion:
            raise DepthsalError(
                "its region of interest is in pixels of the raw image, which rectification moves; "
                "pass FX,FY,CX,CY of the rectified image"
            )
        if is_cropped:
            camera, base_size = camera.cropped(left, top), roi_size
        scale_x, scale_y = size[0] / base_size[0], size[1] / base_size[1]
        binning_x, binning_y = (max(factor, 1) for factor in self.binning)
        if (base_size[0] // binning_x, base_size[1] // binning_y) == (*size,):
            scale_x, scale_y = 1 / binning_x, 1 / binning_y  # an incomplete last bin is dropped
        elif all(abs(scale_x / scale_y * ratio - 1) > 0.03 for ratio in (1, binning_x / binning_y)):
            raise DepthsalError(
                f"it is calibrated for {base_size[0]:g}×{base_size[1]:g}, "
                f"which has another aspect ratio than this {size[0]}×{size[1]} image"
            )
        return camera if scale_x == scale_y == 1 else camera.scaled(scale_x, scale_y)


@dataclass(frozen=True, eq=False)
class CameraRig:
    """A recording's colour and depth cameras. A field that it does not specify is None."""

    size: tuple[int, int]
    """The (width, height) of the colour frames."""
    depth_size: tuple[int, int] | None = None
    camera: Calibration | None = None
    depth_camera: Calibration | None = None
    extrinsics: Float64Array | None = None
    """[R | t] from the depth camera's frame to the colour camera's, in metres."""
    units_per_metre: float | None = None
    aligned: bool = False
    """Whether the recording declares its depth to be registered to the colour camera."""
    is_extrapolated: bool = False
    """Whether the cameras move relative to each other, and `extrinsics` is from another time."""


def create_intrinsics(
    values: Sequence[float], distortion: Sequence[float] = (), model: str = ""
) -> Intrinsics:
    """Return the intrinsics for `values`: (fx, fy, cx, cy), or a flat 3×3, 3×4 or 4×4 matrix.

    Skew, and OpenCV's thin prism and tilt terms in `distortion`, raise unless they are negligible.
    """
    skew = 0.0
    if len(values) in (9, 12, 16):
        matrix = np.reshape(values, (-1, 3 if len(values) == 9 else 4))[:3, :3]
        if matrix[2, :2].any():  # Open3D and MATLAB are column-major
            matrix = matrix.T
        if matrix[1, 0] or matrix[2, :2].any() or matrix[2, 2] != 1:
            raise DepthsalError("the matrix is not of the form [fx 0 cx; 0 fy cy; 0 0 1]")
        values, skew = matrix[(0, 1, 0, 1), (0, 1, 2, 2)].tolist(), matrix[0, 1]
    if len(values) != 4:
        raise DepthsalError(f"got {len(values)} numbers; expected {INTRINSICS_FORM}")
    fx, fy, cx, cy = values
    camera = Intrinsics(fx, fy, cx, cy)
    validate_skew(camera, skew)
    if len(distortion) in (12, 14):
        radius = math.hypot(cx / fx, cy / fy)  # of the ray through the image's corner
        s1, s2, s3, s4, *tilt = distortion[8:]
        prism = math.hypot(s1 + s2 * radius * radius, s3 + s4 * radius * radius)
        if (prism + math.hypot(*tilt)) * radius * radius <= _MAX_IGNORED_RAY_ERROR:
            distortion = distortion[:8]
    return replace(camera, distortion=tuple(distortion), model=model)


def validate_skew(camera: Intrinsics, skew: float) -> None:
    """Raise `DepthsalError` unless `skew`, the matrix element K[0, 1], is negligible."""
    if abs(skew / camera.fx * camera.cy / camera.fy) > _MAX_IGNORED_RAY_ERROR:
        raise DepthsalError(f"a skew of {skew:g} is not supported; rectify the image")


def validate_focal_length(camera: Intrinsics, size: Sequence[int] | None) -> None:
    """Raise `DepthsalError` if a focal length of `camera` is implausible in pixels of `size`."""
    long_edge = max(size) if size else 2 * max(camera.cx, camera.cy)
    for focal_length in (camera.fx, camera.fy):
        if not max(_MIN_FOCAL_FRACTION * long_edge, 1e-3) <= focal_length < 1e7:
            raise DepthsalError(
                f"a focal length of {focal_length:.4g} cannot be in this image's pixels. If it is "
                "in millimetres, multiply it by the image width in pixels over the sensor width in "
                "millimetres; if it is for an image of another size, scale it"
            )


def _validate_principal_point(camera: Intrinsics, size: Sequence[int]) -> None:
    lower, upper = sorted(((camera.cx + 0.5) / size[0], (camera.cy + 0.5) / size[1]))
    is_resized = lower > 0.5 * _MAX_CENTRE_RATIO or upper < 0.5 / _MAX_CENTRE_RATIO
    if is_resized or max(0.5 - lower, upper - 0.5) > _MAX_CENTRE_OFFSET_FRACTION:
        raise DepthsalError(
            f"the principal point ({camera.cx:g}, {camera.cy:g}) is far from the centre of this "
            f"{size[0]}×{size[1]} image, so it seems to be for another size. Pass a file that also "
            "specifies the calibrated width and height; for a crop, those of the crop"
        )
