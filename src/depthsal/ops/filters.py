"""Linear filters and binary dilation."""

from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from depthsal.arrays import Float32Array, Float64Array, Mask


def apply_box_filter(image: Float64Array, size: int) -> Float64Array:
    """Sum `image` (H, W) in odd-`size` windows: a zero-padded, unnormalized `cv2.boxFilter`."""
    sums = np.pad(image, (size // 2 + 1, size // 2)).cumsum(axis=0)
    sums = (sums[size:] - sums[:-size]).cumsum(axis=1)
    return sums[:, size:] - sums[:, :-size]


def blur_binomial(image: Float32Array, iterations: int = 1) -> Float32Array:
    """Blur `image` (..., h, w) `iterations` times by (1, 2, 1) / 4, with replicated borders.

    This approximates a Gaussian blur with a variance of `iterations` / 2 square pixels.

    >>> blur_binomial(np.array([[0, 0, 4, 0, 0]], np.float32)).tolist()
    [[0.0, 1.0, 2.0, 1.0, 0.0]]
    """
    blurred = np.array(image, np.result_type(image, np.float32), order="C")
    height, width = blurred.shape[-2:]
    buffer = np.empty((height + 1) * width, blurred.dtype)
    y_sums, x_sums = buffer.reshape(-1, width), buffer[: height * width - 1]
    # Filtering one flattened channel at a time, in place, keeps the data in the CPU cache.
    for channel in blurred.reshape(-1, height, width):
        flat = channel.ravel()
        for _ in range(iterations):
            np.add(channel[1:], channel[:-1], out=y_sums[1:-1])
            y_sums[0], y_sums[-1] = 2 * channel[0], 2 * channel[-1]
            np.add(y_sums[1:], y_sums[:-1], out=channel)
            left = 3 * channel[:, 0] + channel[:, min(1, width - 1)]
            right = 3 * channel[:, -1] + channel[:, max(width - 2, 0)]
            np.add(flat[1:], flat[:-1], out=x_sums)
            np.add(x_sums[1:], x_sums[:-1], out=flat[1:-1])
            channel[:, 0], channel[:, -1] = left, right
            flat *= np.float32(1 / 16)
    return blurred


def apply_separable_filter(image: Float64Array, kernel: Float64Array) -> Float64Array:
    """Filter `image` (H, W) by a symmetric, odd-length `kernel`: zero-padded `cv2.sepFilter2D`."""
    radius = len(kernel) // 2
    padded = np.pad(image, radius)
    along_x = np.convolve(padded.ravel(), kernel, "same").reshape(padded.shape)
    return sliding_window_view(along_x[:, radius:-radius], len(kernel), axis=0) @ kernel


def apply_disc_filter(image: Float32Array, radius: float) -> Float32Array:
    """Convolve `image` (C, h, w) with an unnormalized, antialiased disc, in "valid" mode.

    The result loses int(`radius` + 0.75) pixels at each border. The disc is a sum of columns, each
    of which extends the previous one, so the time is linear in `radius`.

    >>> apply_disc_filter(np.ones((1, 3, 4), np.float32), 0.25).tolist()
    [[[1.0, 1.0]]]
    """
    (channel_count, height, width), margin = image.shape, int(radius + 0.75)
    flat, size = image.reshape(channel_count, -1), (height - 2 * margin) * width
    rows = [flat[:, start * width :][:, :size] for start in range(2 * margin + 1)]
    sums = np.zeros((channel_count, size), np.float32)
    valid, column = sums[:, : size - 2 * margin], np.empty_like(sums)
    # A column is `length` pixels of weight 1 (`core`) plus a fraction of the next ones (`ends`).
    core, length, ends, end_count = np.zeros_like(sums), 0, rows[margin].copy(), 1
    for dx, area in _compute_disc_columns(radius):
        while length + end_count < min(area, 2 * margin):
            core += ends
            length, end_count = length + end_count, 2
            np.add(rows[margin - (length + 1) // 2], rows[margin + (length + 1) // 2], out=ends)
        np.multiply(ends, np.float32((area - length) / end_count), out=column)
        column += core
        for start in {margin - dx, margin + dx}:
            valid += column[:, start : start + valid.shape[1]]
    return sums.reshape(channel_count, -1, width)[..., : width - 2 * margin]


@lru_cache(maxsize=32)
def _compute_disc_columns(radius: float) -> list[tuple[int, float]]:
    """Return (distance from the centre, area) for each column of a half disc, outermost first."""
    offsets = np.arange(-int(radius + 0.75), int(radius + 0.75) + 1)
    areas = np.clip(radius + 0.75 - np.hypot(offsets[:, None], offsets), 0, 1).sum(0)
    columns = zip(offsets.tolist(), areas.tolist(), strict=True)
    return [(-dx, area) for dx, area in columns if dx <= 0 < area]


def dilate_square(mask: Mask, radius: int) -> Mask:
    """Dilate `mask` (H, W) with a square structuring element of 2 × `radius` + 1 pixels."""
    height, width = mask.shape
    size, stride = 2 * radius + 1, width + radius
    padded = np.zeros((height + size + 1, stride), bool)  # padding columns separate the rows
    padded[radius : radius + height, radius:] = mask
    flat = padded.ravel()
    for step in (1, stride):
        covered = 1
        while covered < size:  # each pass doubles the window that a pixel covers
            shift = min(covered, size - covered)
            flat = flat[: -shift * step] | flat[shift * step :]
            covered += shift
    return flat[: height * stride].reshape(-1, stride)[:, :width]


def dilate_disc(mask: Mask, radius: int) -> Mask:
    """Dilate `mask` (H, W) with a small disc. The time is quadratic in `radius`."""
    height, width = mask.shape
    padded, dilated = np.pad(mask, radius), np.zeros_like(mask)
    for row, column in np.ndindex(2 * radius + 1, 2 * radius + 1):
        if (row - radius) ** 2 + (column - radius) ** 2 <= radius**2:
            dilated |= padded[row : row + height, column : column + width]
    return dilated
