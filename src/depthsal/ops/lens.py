"""Projection between pixels and rays, for a camera with or without lens distortion.

A ray is (x / z, y / z) in the camera frame: x right, y down, z forward. The formulas are those of
OpenCV's `projectPoints` and `fisheye.projectPoints`.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from depthsal.arrays import Float32Array, Float64Array, Shape
from depthsal.scene import Intrinsics

_TABLE_ANGLES = np.radians(np.linspace(0, 89, 4096))
"""The angles from the optical axis at which the radial distortion is tabulated for inversion."""
_TANGENTIAL_ITERATIONS = 5
_STRIP_PIXEL_COUNT = 2**16
_MAX_ROOT_GAP_FRACTION = 0.02
"""A pole and a zero of a rational model nearly cancel if they differ by less than this fraction."""


class _RadialTable(NamedTuple):
    """The radial distortion, over the range of angles in which it increases."""

    angles: Float64Array
    radii: Float64Array
    gaps: list[tuple[float, float]]
    """The intervals of the squared radius around singularities, which have no samples."""


def project_rays(x: np.ndarray, y: np.ndarray, camera: Intrinsics) -> tuple[np.ndarray, np.ndarray]:
    """Return the pixel columns and rows onto which `camera` projects the rays (`x`, `y`).

    They are NaN beyond the angle at which the distortion model stops being monotonic. Rays from
    far outside the field of view would otherwise project into the image.

    >>> project_rays(np.array([0.5]), np.array([0.0]), Intrinsics(100, 100, 0, 0, (-0.2, 0, 0, 0)))
    (array([47.5]), array([0.]))
    """
    if camera.distortion:
        table, r_squared = _build_radial_table(camera), x * x + y * y
        r_squared[r_squared > float(np.tan(table.angles[-1]) ** 2)] = np.nan
        with np.errstate(divide="ignore", invalid="ignore"):
            factor = _compute_radial_factor(r_squared, camera)
        for lower, upper in table.gaps:
            in_gap = (lower < r_squared) & (r_squared < upper)
            radius = np.sqrt(r_squared[in_gap])
            factor[in_gap] = np.interp(np.arctan(radius), table.angles, table.radii) / radius
        dx, dy = _compute_tangential_shift(x, y, r_squared, camera)
        x, y = x * factor + dx, y * factor + dy
    return x * camera.fx + camera.cx, y * camera.fy + camera.cy


def unproject_pixels(
    columns: np.ndarray, rows: np.ndarray, camera: Intrinsics
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rays at `columns` and `rows` (`cv2.undistortPoints`); NaN if there is none."""
    distorted_x, distorted_y = (columns - camera.cx) / camera.fx, (rows - camera.cy) / camera.fy
    x, y = distorted_x, distorted_y
    if not camera.distortion:
        return x, y
    angles, radii, _ = _build_radial_table(camera)
    for iteration in range(_TANGENTIAL_ITERATIONS if any(_get_tangential_terms(camera)) else 1):
        if iteration:
            dx, dy = _compute_tangential_shift(x, y, x * x + y * y, camera)
            x, y = distorted_x - dx, distorted_y - dy
        radius = np.maximum(np.sqrt(x * x + y * y), 1e-9)
        factor = np.tan(np.interp(radius, radii, angles, right=np.nan)) / radius
        x, y = x * factor, y * factor
    return x, y


@lru_cache(maxsize=4)
def compute_pixel_rays(camera: Intrinsics, shape: Shape) -> tuple[Float32Array, Float32Array]:
    """Return every pixel's ray as two read-only arrays of `shape`, broadcast for a pinhole."""
    rows, columns = np.arange(shape[0])[:, None], np.arange(shape[1])
    if camera.distortion:
        strips = np.array_split(rows, 1 + rows.size * columns.size // _STRIP_PIXEL_COUNT)
        rays = [np.array(unproject_pixels(columns, strip, camera), np.float32) for strip in strips]
        x, y = np.hstack(rays)
    else:
        x, y = (ray.astype(np.float32) for ray in unproject_pixels(columns, rows, camera))
    return np.broadcast_to(x, shape), np.broadcast_to(y, shape)


@lru_cache(maxsize=8)
def _build_radial_table(camera: Intrinsics) -> _RadialTable:
    """Return angles from the optical axis and their distorted radii, while the radii increase."""
    tangents = np.tan(_TABLE_ANGLES)
    with np.errstate(all="ignore"):
        radii = tangents * _compute_radial_factor(tangents**2, camera)
    is_increasing, is_sampled = np.append(np.diff(radii) > 0, False), np.ones(radii.shape, bool)
    gaps = []
    for lower, upper in _find_singular_intervals(camera):
        in_gap = (lower < tangents**2) & (tangents**2 < upper)
        # An interval between two samples has no influence on the table, but still has a pole.
        if not is_increasing[in_gap].all() or in_gap.sum() < 8:
            is_sampled &= ~in_gap
            gaps.append((lower, upper))
    angles, radii = _TABLE_ANGLES[is_sampled], radii[is_sampled]
    count = 1 + int(np.argmin(np.append(np.diff(radii) > 0, False)))
    return _RadialTable(angles[:count], radii[:count], gaps)


def _find_singular_intervals(camera: Intrinsics) -> list[tuple[float, float]]:
    """Return the intervals of the squared radius around each pole that a zero nearly cancels.

    OpenCV's calibration often yields such pairs. The model is valid on both sides of them.
    """
    if camera.model != "rational":
        return []
    k1, k2, _, _, k3, k4, k5, k6 = camera.distortion
    zeros, intervals = np.roots([k3, k2, k1, 1]), []
    for pole in np.roots([k6, k5, k4, 1]):
        gap = np.abs(zeros - pole).min(initial=np.inf)
        if gap < _MAX_ROOT_GAP_FRACTION * pole.real:
            # Beyond this distance, the pair changes the radius's slope by less than a quarter.
            half_width = np.sqrt(8 * pole.real * gap) + 1e-4 * pole.real
            intervals.append((float(pole.real - half_width), float(pole.real + half_width)))
    return intervals


def _compute_radial_factor(r_squared: np.ndarray, camera: Intrinsics) -> np.ndarray:
    """Return the ratio of distorted to undistorted radius, at the squared radius `r_squared`."""
    if camera.model == "fisheye":
        radius = np.sqrt(np.maximum(r_squared, 1e-18))
        angle = np.arctan(radius)
        return angle / radius * _evaluate_polynomial(angle * angle, camera.distortion)
    k1, k2, _, _, k3, *denominator = camera.distortion
    factor = _evaluate_polynomial(r_squared, (k1, k2, k3))
    return factor / _evaluate_polynomial(r_squared, denominator) if denominator else factor


def _get_tangential_terms(camera: Intrinsics) -> tuple[float, ...]:
    return (0, 0) if camera.model == "fisheye" else camera.distortion[2:4]


def _compute_tangential_shift(
    x: np.ndarray, y: np.ndarray, r_squared: np.ndarray, camera: Intrinsics
) -> tuple[np.ndarray | float, np.ndarray | float]:
    p1, p2 = _get_tangential_terms(camera)
    if not (p1 or p2):
        return 0, 0
    factor = 2 * p2 * x + 2 * p1 * y
    return x * factor + p2 * r_squared, y * factor + p1 * r_squared


def _evaluate_polynomial(x: np.ndarray, coefficients: Sequence[float]) -> np.ndarray:
    """Return 1 + c₁·x + c₂·x² + ... for the `coefficients` c, in the dtype of `x`."""
    total = x * coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total += coefficient
        total *= x
    total += 1
    return total
