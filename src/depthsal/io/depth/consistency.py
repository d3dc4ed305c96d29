"""Heuristics for whether a map is depth at all, and whether it belongs to an RGB image.

`benchmarks/alignment.py` measures their error rates.
"""

from functools import lru_cache

import numpy as np

from depthsal.arrays import Float32Array, Shape, UInt8Array
from depthsal.ops.depth_normalization import SPARSE_HOLE_FRACTION
from depthsal.ops.pixels import subsample
from depthsal.ops.resize import compute_nearest_indices

MIN_EDGE_CORRELATION = 0.04
"""The `compute_edge_correlation` that counts as aligned. 99% of aligned pairs reach it."""
STRICT_MIN_EDGE_CORRELATION = 0.09
"""An edge correlation so high that almost no depth map of a different scene reaches it."""
MAX_ROUGHNESS = 0.016
"""The limit on `compute_roughness` that nearly all depth maps meet, and most images exceed."""
STRICT_MAX_ROUGHNESS = 0.008
"""A limit on `compute_roughness` so low that almost no natural image meets it."""

_GRID_SIZE = 64
_MIN_INTENSITY = 24
"""An image whose mean plus two standard deviations is below this shows noise, not edges."""
_MAX_GRADIENT = 0.2
"""Depth gradients are clipped to this fraction of the range. A hole's border gets a third of it."""

_BAND_MATRIX = np.abs(np.subtract.outer(*[np.arange(_GRID_SIZE - 1)] * 2)) <= 3
_LOCAL_MEAN = (_BAND_MATRIX / _BAND_MATRIX.sum(axis=1, keepdims=True)).astype(np.float32)
"""Multiplying by this matrix from both sides applies a 7×7 mean filter."""


def is_aligned(values: np.ndarray, rgb: UInt8Array) -> bool:
    """Return False if the edges of the depth `values` (h, w) do not match those of `rgb`."""
    correlation = compute_edge_correlation(values, rgb)
    return correlation is None or correlation >= MIN_EDGE_CORRELATION


def compute_edge_correlation(values: np.ndarray, rgb: UInt8Array) -> float | None:
    """Return the correlation between the edges of `values` (h, w) and `rgb`, on a 64×64 grid.

    It is invariant to unit and polarity. It is None for a dark or uniform image, and for a
    constant or sparse map.
    """
    depth, image = _sample_grid(values), _sample_grid(rgb)
    ordered = np.sort(depth[~np.isnan(depth)])
    is_sparse = ordered.size < (1 - SPARSE_HOLE_FRACTION) * depth.size
    if is_sparse or image.mean() + 2 * image.std() < _MIN_INTENSITY:
        return None
    low, high = ordered[[ordered.size // 50, -1 - ordered.size // 50]].tolist()
    if high == low:
        return None
    margin = (high - low) / 10
    depth = depth.clip(low - margin, high + margin) / np.float32(high - low)
    edges = np.minimum(abs(_compute_gradients(depth)), _MAX_GRADIENT)
    edges[np.isnan(edges)] = _MAX_GRADIENT / 3
    image_edges = abs(_compute_gradients(image))
    return _compute_correlation(*(_apply_high_pass(np.sqrt(e)) for e in (edges, image_edges)))


def is_depth_of(grey: np.ndarray, rgb: UInt8Array) -> bool:
    """Return whether `grey` (h, w), an image that nothing identifies as depth, is that of `rgb`.

    The rougher `grey` is, the higher its edge correlation must be.
    """
    roughness, correlation = compute_roughness(grey), compute_edge_correlation(grey, rgb)
    is_smooth = roughness <= STRICT_MAX_ROUGHNESS
    threshold = MIN_EDGE_CORRELATION if is_smooth else STRICT_MIN_EDGE_CORRELATION
    matches = roughness <= MAX_ROUGHNESS if correlation is None else correlation >= threshold
    return matches and not is_greyscale_copy(grey, rgb)


def is_greyscale_copy(values: np.ndarray, rgb: UInt8Array) -> bool:
    """Return whether `values` (h, w) is `rgb` in greyscale, with its shading and texture."""
    gradients, rgb_gradients = (_compute_gradients(_sample_grid(image)) for image in (values, rgb))
    if np.count_nonzero(np.abs(rgb_gradients) > 2) > 0.2 * rgb_gradients.size:
        return (_compute_correlation(np.nan_to_num(gradients), rgb_gradients) or 0) > 0.8
    # Without texture, true depth shares all of the image's edges, so intensities are compared.
    luma = sum(weight * _sample_grid(rgb, c) for c, weight in enumerate((0.299, 0.587, 0.114)))
    return bool(np.abs(_sample_grid(values) - luma).mean() < 4)


def compute_roughness(values: np.ndarray) -> float:
    """Return the 75th percentile of the second differences of `values` (h, w), over its range.

    It is measured at a width of about 200 pixels, and ignores the effect of rounding to integers.
    """
    step = max(1, values.shape[1] // 200)
    rows = values[:: max(1, len(values) // 100), ::step].astype(np.float32)
    differences = np.abs(np.diff(rows, 2))
    differences = differences[~np.isnan(differences)]
    if not differences.size:
        return 0
    low, high = np.nanpercentile(rows, (1, 99))
    curvature, span = np.percentile(differences, 75), high - low
    return 0 if high == low or (curvature == 1 and span > 16) else float(curvature / span)


def is_measured_depth(values: np.ndarray) -> bool:
    """Return whether `values` (h, w), of more than 8 bits, are depth and not a greyscale image."""
    if values.dtype.kind == "f":
        return compute_roughness(np.where(np.isfinite(values), values, np.nan)) <= MAX_ROUGHNESS
    sample = subsample(values).astype(np.int64)
    if not (sample % 257).any():  # 8-bit intensities scaled to 16 bits
        return False
    # An image's exposure fills the 16-bit range, whereas millimetres stay far below its maximum.
    fills_range = np.mean((sample >= 2**15) & (sample < 65500)) > 0.01
    valid = np.where((values > 0) & (values < 65535), values, np.float32(np.nan))
    return compute_roughness(valid) <= (STRICT_MAX_ROUGHNESS if fills_range else MAX_ROUGHNESS)


def _sample_grid(image: np.ndarray, channel: int = 1) -> Float32Array:
    """Return 64×64 pixels of `image`, or of its `channel`. Averaging is slower and no better."""
    rows, columns = _compute_grid_indices(image.shape[:2])
    return (image if image.ndim == 2 else image[..., channel])[rows, columns].astype(np.float32)


@lru_cache(maxsize=8)
def _compute_grid_indices(shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    rows, columns = (compute_nearest_indices(_GRID_SIZE, length) for length in shape)
    return rows[:, None], columns


def _compute_gradients(grid: Float32Array) -> Float32Array:
    """Return the x and y gradients in each 2×2 block of `grid`, as (2, 63, 63)."""
    diagonal, antidiagonal = grid[1:, 1:] - grid[:-1, :-1], grid[:-1, 1:] - grid[1:, :-1]
    return np.array([diagonal + antidiagonal, diagonal - antidiagonal])


def _apply_high_pass(edges: Float32Array) -> Float32Array:
    """Subtract the local mean: unrelated images also have most `edges` near their centre."""
    return edges - _LOCAL_MEAN @ edges @ _LOCAL_MEAN.T


def _compute_correlation(x: Float32Array, y: Float32Array) -> float | None:
    squared_norms = float(np.vdot(x, x)) * float(np.vdot(y, y))
    is_defined = min(squared_norms, float(np.ptp(x))) > 1e-3
    return float(np.vdot(x, y)) / squared_norms**0.5 if is_defined else None
