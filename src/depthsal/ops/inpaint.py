"""Inpainting: filling the missing pixels of an image from the valid pixels around them."""

import numpy as np

from depthsal.arrays import Float32Array
from depthsal.ops.bilinear import interpolate_grid
from depthsal.ops.filters import blur_binomial


def fill_holes(values: Float32Array) -> Float32Array:
    """Replace each NaN in `values` (h, w) by a nearby valid value, without interpolating.

    The search runs along rows and columns, at half resolution.

    >>> fill_holes(np.array([[1, np.nan, np.nan, 5]], np.float32)).tolist()
    [[1.0, 1.0, 5.0, 5.0]]
    """
    holes = np.isnan(values)
    if not holes.any():
        return values
    height, width = values.shape
    padding = (0, height % 2), (0, width % 2)
    padded = np.pad(values, padding, "edge") if height % 2 or width % 2 else values
    # Holes at an edge belong to the farther surface, so a 2×2 block takes its minimum (farthest).
    downsampled = np.fmin(padded[::2], padded[1::2])
    downsampled = np.fmin(downsampled[:, ::2], downsampled[:, 1::2])
    for _ in range(2):  # the second pass fills pixels whose entire row and column were holes
        missing = np.isnan(downsampled)
        if missing.any():
            (row_values, dx), (column_values, dy) = map(
                _find_nearest_in_row, (downsampled, downsampled.T)
            )
            downsampled[missing], dx_map = row_values, np.empty(downsampled.shape, dx.dtype)
            dx_map[missing] = dx
            is_row_nearer = dx_map.T[missing.T] <= dy
            downsampled.T[missing.T] = np.where(
                is_row_nearer, downsampled.T[missing.T], column_values
            )
    return np.where(holes, downsampled.repeat(2, 1).repeat(2, 0)[:height, :width], values)


def _find_nearest_in_row(values: Float32Array) -> tuple[Float32Array, np.ndarray]:
    """For each NaN in `values`, return the nearest valid value in its row and the distance."""
    height, width = values.shape
    padded = np.zeros((height, width + 2), np.float32)  # the padding separates the rows' runs
    padded[:, 1:-1] = values
    flat = padded.ravel()
    holes = np.isnan(flat)
    changes, indices = np.flatnonzero(holes[1:] != holes[:-1]), np.flatnonzero(holes)
    # For each run of holes: the indices of the elements that precede and follow it, and its length.
    before_run, after_run, lengths = changes[::2], changes[1::2] + 1, changes[1::2] - changes[::2]
    padded[:, 0] = padded[:, -1] = np.nan
    left, right = flat[before_run], flat[after_run]
    left_distance = indices - (before_run - flat.size * np.isnan(left)).repeat(lengths)
    right_distance = (after_run + flat.size * np.isnan(right)).repeat(lengths) - indices
    nearest = np.where(left_distance <= right_distance, left.repeat(lengths), right.repeat(lengths))
    return nearest, np.minimum(left_distance, right_distance)


def fill_push_pull(image: Float32Array, weight: Float32Array) -> Float32Array:
    """Extrapolate `image` (C, h, w) smoothly from where `weight` (h, w) is 1 to where it is 0.

    Each pyramid level is filled from the next coarser one, whose holes are half as wide. A
    `weight` of shape (N, 1, h, w) yields (N, C, h, w).
    """
    if weight.shape[-2:] == (1, 1) or weight.min() >= 1:
        return image * np.ones_like(weight)
    weighted = image * weight
    coarse_weight, coarse = _downsample_by_two(weight), _downsample_by_two(weighted)
    coarse /= np.maximum(coarse_weight, 1e-12)
    ys, xs = (np.arange(length) / 2 - 0.25 for length in weight.shape[-2:])
    filled = interpolate_grid(fill_push_pull(coarse, np.minimum(4 * coarse_weight, 1)), ys, xs)
    filled *= 1 - weight
    filled += weighted
    return filled


def extrapolate_layer_colours(rgb: Float32Array, purity: Float32Array) -> Float32Array:
    """Extrapolate the colours of N layers of `rgb` (3, h, w), such as foreground and background.

    `purity` (N, h, w) is each pixel's positive weight for each layer, and 1 where it shows only
    that layer. The result is (N, 4, h, w); its fourth channel is the colours' local variance.
    """
    weight = purity[:, None]
    moments = np.concatenate([rgb, (rgb * rgb).sum(0, keepdims=True)])
    means = blur_binomial(moments * weight)
    means /= blur_binomial(weight)
    variance = np.maximum(means[:, 3] - np.square(means[:, :3]).sum(1), 0)
    means[:, :3], means[:, 3] = rgb, variance
    return fill_push_pull(means, weight)


def _downsample_by_two(image: Float32Array) -> Float32Array:
    """Halve `image` (..., h, w), rounding up, with the kernel (1, 3, 3, 1) / 8 and zero padding."""
    for _ in range(2):
        even, odd = image[..., ::2, :], image[..., 1::2, :]
        sums = 3 * even
        sums[..., : odd.shape[-2], :] += 3 * odd
        sums[..., 1:, :] += odd[..., : even.shape[-2] - 1, :]
        sums[..., :-1, :] += even[..., 1:, :]
        image = sums.swapaxes(-1, -2).copy()
    return image * np.float32(1 / 64)
