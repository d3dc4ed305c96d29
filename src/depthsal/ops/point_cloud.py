"""Point clouds from depth maps: outlier removal, back-projection and axis-aligned bounds."""

import math

import numpy as np

from depthsal.arrays import Float32Array, Mask
from depthsal.ops.components import label_components
from depthsal.ops.labels import find_bounding_roi
from depthsal.ops.lens import unproject_pixels
from depthsal.scene import Intrinsics

_MAX_SAMPLE_COUNT = 2**13
_POINTS_PER_OUTLIER = 200
"""The number of points per outlier that is ignored at each end of the z range."""
_MAX_SURFACE_SLOPE = 8
"""The largest depth change per pixel width on one surface, which corresponds to 83 degrees."""
_MIN_PATCH_AREA_FRACTION = 0.02
"""A surface patch with a smaller fraction of the largest patch's area is an outlier."""


def choose_sampling_grid(mask: Mask) -> tuple[slice, slice]:
    """Return strided slices that select up to about 8,192 pixels of `mask` (H, W)."""
    step = math.ceil(math.sqrt(np.count_nonzero(mask) / _MAX_SAMPLE_COUNT))
    grid = np.s_[:: step or 1, :: step or 1]
    return grid if mask[grid].any() else np.s_[:, :]


def compute_median(values: Float32Array) -> float:
    """Return the median of `values` (n,) without NaN, far faster than `np.median` for small n."""
    ordered = np.sort(values)
    return (float(ordered[len(values) // 2]) + float(ordered[(len(values) - 1) // 2])) / 2


def _find_depth_inliers(distances: Float32Array, mask: Mask, camera: Intrinsics) -> Mask:
    """Return the `mask` pixels near its median distance, relative to its spread and its width."""
    strides = choose_sampling_grid(mask)
    sample = distances[strides][mask[strides]]
    median = compute_median(sample)
    height, width = (span.stop - 1 - span.start for span in find_bounding_roi(mask))
    extent = median * max(width / camera.fx, height / camera.fy)
    tolerance = 4 * compute_median(np.abs(sample - median)) + extent / 4
    return mask & (distances >= median - tolerance) & (distances <= median + tolerance)


def find_surface_pixels(distances: Float32Array, mask: Mask, camera: Intrinsics) -> Mask:
    """Return the pixels of `mask` (H, W) whose `distances` are valid and on the object's surface.

    This removes flying pixels, which mix the object's distance with the background's and so differ
    from both neighbours in a row or column. It also removes strips of background that `mask`
    includes, since no continuous surface connects them to the object.
    """
    valid = mask & (distances > 0)
    if not valid.any():
        return valid
    inliers, edges = _find_depth_inliers(distances, valid, camera), np.zeros_like(mask)
    padded, padded_inliers = np.pad(distances, 1, constant_values=np.nan), np.pad(inliers, 1)
    for focal_length, neighbours in (
        (camera.fx, (np.s_[1:-1, :-2], np.s_[1:-1, 2:])),
        (camera.fy, (np.s_[:-2, 1:-1], np.s_[2:, 1:-1])),
    ):
        steps = [np.abs(padded[neighbour] - distances) for neighbour in neighbours]
        # At high resolutions, noise between adjacent pixels exceeds the slope: allow 1%.
        max_step = distances * np.float32(max(_MAX_SURFACE_SLOPE / focal_length, 0.01))
        inliers &= ~(np.fmin(*steps) > max_step)
        for step, neighbour in zip(steps, neighbours, strict=True):
            edges |= (step > max_step) & padded_inliers[neighbour]
    labels = label_components(inliers & ~edges, _MIN_PATCH_AREA_FRACTION, diagonal=False).labels
    return labels > 0 if labels.any() else inliers


def unproject_depth(
    columns: np.ndarray, rows: np.ndarray, distances: Float32Array, camera: Intrinsics
) -> Float32Array:
    """Back-project N pixels with z `distances` to (N, 3) points: x right, y down, z forward.

    x and y are NaN for a pixel that has no ray in the lens model.

    >>> unproject_depth(np.array([1]), np.array([0]), np.float32([2]), Intrinsics(10, 10, 0, 5))
    array([[ 0.2, -1. ,  2. ]], dtype=float32)
    """
    x, y = unproject_pixels(columns, rows, camera)
    return np.stack([x * distances, y * distances, distances], axis=1, dtype=np.float32)


def compute_point_bounds(points: Float32Array, camera: Intrinsics) -> tuple[np.ndarray, np.ndarray]:
    """Return the minimum and maximum (x, y, z) of a surface's `points` (N, 3), for N >= 1.

    Each point is one pixel of `camera` wide. The nearest and farthest few are ignored as noise.
    """
    x, y, z = points.T
    sorted_z, outlier_count = np.sort(z), len(z) // _POINTS_PER_OUTLIER
    half_width, half_height = z * (0.5 / camera.fx), z * (0.5 / camera.fy)
    lower = (x - half_width).min(), (y - half_height).min(), sorted_z[outlier_count]
    upper = (x + half_width).max(), (y + half_height).max(), sorted_z[-1 - outlier_count]
    return np.array(lower, float), np.array(upper, float)
