"""Detection of regions that are walls, floors or tables, from metric depth.

A plane's inverse depth is affine in the ray coordinates (x / z, y / z), and so in a pinhole
camera's pixel coordinates. Only sizes in metres depend on the focal length.
"""

import math
from typing import NamedTuple

import numpy as np

from depthsal.arrays import Float32Array, Mask
from depthsal.ops.components import label_components
from depthsal.ops.filters import dilate_square
from depthsal.ops.lens import compute_pixel_rays
from depthsal.ops.point_cloud import compute_median
from depthsal.ops.resize import fit_size, resize_nearest
from depthsal.scene import Intrinsics, Scene

_GRID_SIZE = 96
"""The long edge, in pixels, of the grid on which planes are fitted."""
_DEFAULT_FIELD_OF_VIEW = math.radians(60)
"""The field of view along the long edge that is assumed without intrinsics."""
_SAMPLE_QUANTILES = np.random.default_rng(0).random((32, 3))
"""For each RANSAC hypothesis, the quantiles of its three pixels within a region."""
_MIN_PIXEL_COUNT = 12
"""The number of grid pixels with depth that a plane fit needs."""
_NOISE_PER_METRE = 0.003
"""The depth noise of a consumer sensor, as a multiple of the squared distance."""
_MAX_NOISE_METRES = 0.04
_FLATNESS_METRES = 0.02
"""The distance, beyond the noise, within which a point is on a plane."""
_MAX_STEP_METRES = 0.003
"""The height, beyond the noise, within which a point is flush with the plane around it."""
_MIN_PLANAR_FRACTION = 0.9
"""The fraction of a region that must be on a plane, unless objects are mounted on it."""
_MIN_RING_FRACTION = 0.3
"""The fraction of a region's surroundings into which its plane must continue."""
_MIN_LENGTH_METRES = 0.6
"""The length from which a planar region is too long for a laptop, a book or a keyboard."""
_MIN_WIDTH_METRES = 0.5
"""The extent of a large plane along its shorter axis. A person or a monitor is narrower."""
_BORDER_PIXELS = 4
"""The width of the grid's border. Registered depth often has no values in the outermost pixels."""
_RING_PIXELS = 5
"""The width of a region's surroundings."""


class DepthGrid(NamedTuple):
    """Metric depth at low resolution."""

    points: Float32Array
    """(h, w, 3) in metres, with NaN for holes."""
    noise: Float32Array
    """(h, w): the expected depth error in metres, with NaN for holes."""

    @classmethod
    def from_scene(cls, scene: Scene) -> DepthGrid | None:
        """Return the grid of `scene`, or None unless its depth is metric and aligned."""
        depth, (height, width) = scene.depth, scene.rgb.shape[:2]
        if not depth or not depth.units_per_metre or depth.other_view:
            return None
        shape = fit_size((height, width), _GRID_SIZE)
        focal_length = max(height, width) / 2 / math.tan(_DEFAULT_FIELD_OF_VIEW / 2)
        camera = scene.intrinsics or Intrinsics(focal_length, focal_length, width / 2, height / 2)
        x, y = compute_pixel_rays(camera.scaled(shape[1] / width, shape[0] / height), shape)
        distances = resize_nearest(depth.values, shape) / np.float32(depth.units_per_metre)
        distances[~(distances > 0) | np.isnan(x)] = np.nan
        noise = np.minimum(_NOISE_PER_METRE * distances**2, _MAX_NOISE_METRES)
        return cls(np.dstack([x * distances, y * distances, distances]), noise)


def is_background_plane(mask: Mask, grid: DepthGrid, is_salient: bool) -> bool:
    """Return whether the region `mask`, at any resolution, is a part of a wall, floor or table.

    It must lie in a large plane, and either be long and cut by the image border, or be flush with
    its surroundings. Depth cannot tell the latter from a poster, a sheet of paper or a glass, so a
    region that `is_salient` must always be cut by the border: by two borders if it stands free,
    as a sign or a screen does.
    """
    points, noise = grid
    mask, is_valid = resize_nearest(mask, noise.shape), noise > 0
    region, border_count = mask & is_valid, _count_borders(mask)
    if (is_salient and not border_count) or np.count_nonzero(region) < _MIN_PIXEL_COUNT:
        return False
    inliers = np.abs(_compute_heights(grid, region, _FLATNESS_METRES)) < noise + _FLATNESS_METRES
    if (planar_fraction := inliers[region].mean()) < (_MIN_PLANAR_FRACTION if is_salient else 0.5):
        return False
    ring = dilate_square(mask, _RING_PIXELS) & ~mask & is_valid
    min_ring_count = max(_MIN_PIXEL_COUNT, _MIN_RING_FRACTION * np.count_nonzero(ring))
    ring &= inliers
    is_continued = np.count_nonzero(ring) >= min_ring_count
    is_cut_plane = planar_fraction >= _MIN_PLANAR_FRACTION and border_count >= 1 + is_salient
    if is_cut_plane or (border_count and is_continued):
        is_long = _measure_plane(points[region & inliers])[1] > _MIN_LENGTH_METRES
        fills_view = border_count >= (3 if is_long else 4)
        if fills_view or (is_long and _is_large(inliers, region, points)):
            return True
    if not is_continued:
        return False
    heights = _compute_heights(grid, ring, _MAX_STEP_METRES)
    is_flush = np.abs(heights) < noise + _MAX_STEP_METRES
    # The median of many pixels is far less noisy than one, so it reveals a distant book.
    step = abs(compute_median(heights[region])) - compute_median(np.abs(heights[ring]))
    is_level = step < _MAX_STEP_METRES and is_flush[region].mean() >= _MIN_PLANAR_FRACTION
    return bool(is_level) and _is_large(is_flush, region, points)


def _compute_heights(grid: DepthGrid, mask: Mask, tolerance: float) -> Float32Array:
    """Return each point's distance, in metres, in front of the dominant plane within `mask`."""
    plane = _fit_plane(grid.points[mask], grid.noise[mask] + tolerance)
    return (1 - grid.points @ plane.astype(np.float32)) / max(float(np.linalg.norm(plane)), 1e-9)


def _fit_plane(points: Float32Array, tolerances: Float32Array) -> np.ndarray:
    """Return n (3,) such that n · point = 1 for most `points` (N, 3), by RANSAC."""
    step = 1 + len(points) // 256
    points, tolerances = points[::step], tolerances[::step]
    first, second, third = points[(_SAMPLE_QUANTILES.T * len(points)).astype(int)]
    normals = np.cross(second - first, third - first)
    errors = np.abs(normals @ points.T - (normals * first).sum(axis=1, keepdims=True))
    is_inlier = errors < np.linalg.norm(normals, axis=1, keepdims=True) * tolerances
    inliers = points[is_inlier[is_inlier.sum(axis=1).argmax()]].astype(float)
    # The noise is along the rays, so the regression is of inverse depth on the ray.
    return np.linalg.lstsq(inliers / inliers[:, 2:], 1 / inliers[:, 2])[0]


def _is_large(inliers: Mask, region: Mask, points: Float32Array) -> bool:
    """Return whether the `inliers` connected to `region` are wide, or reach three image borders."""
    # The opening removes the lines along which the plane intersects other surfaces.
    components = label_components(dilate_square(~dilate_square(~inliers, 1), 1)).labels
    plane = np.isin(components, components[region]) & (components > 0) & inliers
    return _count_borders(plane) >= 3 or _measure_plane(points[plane])[0] > _MIN_WIDTH_METRES


def _measure_plane(points: Float32Array) -> tuple[float, float]:
    """Return the width and length of the rectangle with the covariance of `points` (N, 3)."""
    if len(points) < _MIN_PIXEL_COUNT:
        return 0, 0
    _, width, length = np.sqrt(12 * np.abs(np.linalg.eigvalsh(np.cov(points.T))))
    return float(width), float(length)


def _count_borders(mask: Mask) -> int:
    """Return the number of image borders that `mask` (h, w) reaches."""
    width = _BORDER_PIXELS
    return sum(bool(m[:width].any()) + bool(m[-width:].any()) for m in (mask, mask.T))
