"""Normalized depth: a depth map of any unit and polarity, made dense in [0, 1] with 1 nearest."""

import numpy as np

from depthsal.arrays import Float32Array, Shape
from depthsal.ops.inpaint import fill_holes
from depthsal.ops.resize import downsample_nearest, resize, resize_with_holes
from depthsal.scene import Depth

BALANCED_MEAN = 0.45
"""The mean of a normalized depth map after `balance_depth`."""
_CURVE_GAINS = np.geomspace(1 / 12, 12, 33)
"""The candidate gains k of the curve k·n / (1 + (k − 1)·n) that `balance_depth` applies."""
SPARSE_HOLE_FRACTION = 0.7
"""A depth map with a larger fraction of holes is sparse, like a lidar's."""


def estimate_depth_range(values: Float32Array) -> tuple[float, float] | None:
    """Return the 1st and 99th percentiles of the valid `values`; None if constant or all holes.

    If 98% of the pixels are equal, the minimum and maximum are returned instead. A renderer's far
    plane is excluded, and the range is then extended so that it lies behind all other pixels.
    """
    step = max(1, int(np.sqrt(values.size / 12_000)))
    sample = values[::step, ::step]
    sample = sample[~np.isnan(sample)]
    if sample.size:
        sample.sort()
        surfaces = remove_far_plane(sample)
        low, high = surfaces[[surfaces.size // 100, -1 - surfaces.size // 100]]
        if high > low:
            margin = (high - low) / 2 if surfaces.size < 0.99 * sample.size else 0
            return float(low), float(high + margin)
    low, high = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
    return (float(low), float(high)) if high > low else None


def remove_far_plane(ordered: Float32Array) -> Float32Array:
    """Remove from the sorted depths `ordered` the huge value that renderers give empty pixels.

    >>> remove_far_plane(np.float32([2, 3, 1e10, 1e10])).tolist()
    [2.0, 3.0]
    """
    if not ordered.size or ordered[-1] < 100:
        return ordered
    stop, far_start = np.searchsorted(ordered, (min(ordered[-1] / 8, 1e8), min(ordered[-1], 1e8)))
    is_isolated = far_start - stop < 0.01 * (ordered.size - far_start)
    return ordered[:stop] if stop and is_isolated and ordered[stop - 1] > 0 else ordered


def normalize_depth(depth: Depth, shape: Shape) -> Float32Array | None:
    """Return `depth` as a float32 map of `shape` in [0, 1], with 1 nearest and the holes filled.

    The result is None if `depth` is constant or all holes. `depth.near` must be set. A dense map is
    downsampled by nearest neighbour, so that holes and outliers do not affect their neighbours. A
    sparse map is averaged instead, because that would discard most of its measurements.

    >>> millimetres = np.array([[1000, 1500, 3000]], np.float32)
    >>> normalize_depth(Depth(millimetres, "dark"), (1, 3)) == [1, 0.75, 0]
    array([[ True,  True,  True]])
    """
    if depth.near is None:
        raise ValueError("normalize_depth requires a known polarity, but depth.near is None")
    values = downsample_nearest(depth.values, shape)
    working_shape = values.shape
    if np.count_nonzero(np.isnan(values)) > SPARSE_HOLE_FRACTION * values.size:
        values = depth.values
    if (depth_range := estimate_depth_range(values)) is None:
        return None
    # The polarity "bright" means that larger values are nearer.
    farthest, nearest = depth_range if depth.near == "bright" else depth_range[::-1]
    scaled = np.clip((values - np.float32(farthest)) / np.float32(nearest - farthest), 0, 1)
    if scaled.shape != working_shape:
        scaled = resize_with_holes(scaled, working_shape)
    return resize(fill_holes(scaled), shape)


def balance_depth(normalized_depth: Float32Array) -> Float32Array:
    """Remap `normalized_depth` monotonically to the mean `BALANCED_MEAN`, with 0 and 1 fixed.

    A scene's normalized distances and normalized disparities are related by a curve
    k·n / (1 + (k − 1)·n). These curves form a group, so choosing k by the mean maps both to the
    same result. k is bounded, or the noise on a flat wall would be stretched over the full range.
    """
    ordered = np.sort(normalized_depth[::2, ::2], axis=None)
    quantiles = ordered[len(ordered) // 512 :: max(1, len(ordered) // 256)]
    means = _apply_curve(quantiles, _CURVE_GAINS[:, None]).mean(axis=1)
    return _apply_curve(normalized_depth, np.float32(np.interp(BALANCED_MEAN, means, _CURVE_GAINS)))


def _apply_curve(values: Float32Array, k: np.float32 | np.ndarray) -> Float32Array:
    scaled = k * values
    return scaled / (scaled + (1 - values))
