"""Alpha from the colour line model, for hair and single-coloured edges on a uniform background.

A mixed pixel's colour lies on the line from the background colour to the foreground colour, and
its position on that line is its alpha. This runs at full resolution, and is more accurate than the
refiner, which predicts dense hair as opaque.
"""

import numpy as np

from depthsal.arrays import Float32Array, UInt8Array
from depthsal.ops.filters import blur_binomial
from depthsal.ops.inpaint import fill_push_pull
from depthsal.ops.pixels import apply_lut, dequantise, quantise
from depthsal.ops.resize import (
    fit_size,
    resize_nearest,
    resize_uint8,
    sample_bilinear,
    upsample_channels,
)

_GRID_BLOCKS = 112
"""The number of blocks along the long edge of the grid on which colours are estimated."""
_BLOCK_PIXELS = 4
_NOISE_VARIANCE = 3e-4
"""The colour variance that is attributed to sensor noise."""
# The colour line model's weight is a product of linear ramps from 0 to 1.
_CONTRAST_RAMP = 10, 40
"""The ratios of squared colour contrast to background variance that get the weights 0 and 1."""
_OFF_LINE_VARIANCE_RAMP = 0.03, 0.005
"""The ratios of variance off the colour line to squared contrast that get weights 0 and 1."""
_FOREGROUND_VARIANCE_RAMP = 0.015, 0.005
"""The ratios of foreground variance to squared contrast that get the weights 0 and 1."""
_TRANSLUCENCY_RAMP = 0.01, 0.06
"""A block's translucent fractions, less those of an opaque edge, that get weights 0 and 1."""
_OPAQUE_EDGE_PIXELS = 3
"""The width of the translucent band along an opaque object's edge."""
_TRANSLUCENCY_LUT = quantise(1 - np.linspace(-1, 1, 256) ** 2)
_STRIP_PIXELS = 1_000_000
"""The number of pixels that are processed at a time, which bounds the memory."""


def apply_colour_line(rgb: UInt8Array, small_rgb: UInt8Array, alpha: UInt8Array) -> UInt8Array:
    """Upsample `alpha`, the matte of `small_rgb`, to the full-resolution `rgb` (H, W, 3).

    It is corrected wherever the colours separate foreground and background.
    """
    model, (height, width) = _fit_colour_model(small_rgb, alpha), rgb.shape[:2]
    corrected = resize_uint8(alpha, (height, width)).copy()
    reliable = resize_nearest(blur_binomial(model[4]) > 0.02, (height, width))  # the weight channel
    strip_height = max(1, _STRIP_PIXELS // width)
    for top in range(0, height, strip_height):
        indices = np.flatnonzero(reliable[top : top + strip_height]) + top * width
        rows, columns = np.divmod(indices, width)
        *slope, offset, weight = sample_bilinear(model, rows, columns, (height, width))
        position = (np.stack(slope) * rgb[rows, columns].T).sum(axis=0) / 255 + offset
        predicted = dequantise(corrected[rows, columns])
        # The line is steepened slightly, so that noise at either end is not read as coverage.
        coverage = (1.1 * position - 0.04).clip(0, 1)
        corrected[rows, columns] = quantise(predicted + weight * (coverage - predicted))
    return corrected


def _fit_colour_model(rgb: UInt8Array, alpha: UInt8Array) -> Float32Array:
    """Return five channels: alpha's coefficients for R, G and B, an offset, and a weight."""
    grid_shape = fit_size(alpha.shape, _GRID_BLOCKS, upsample=True)
    shape = _BLOCK_PIXELS * grid_shape[0], _BLOCK_PIXELS * grid_shape[1]
    image = dequantise(np.moveaxis(resize_uint8(rgb, shape), 2, 0).copy())
    coverage = dequantise(resize_uint8(alpha, shape))
    blurred = blur_binomial(coverage, 2)
    opaque, transparent = np.stack([blurred, 1 - blurred]).clip(min=0.5) ** 32

    background_fraction = _pool_blocks(transparent)
    moments = _pool_blocks(np.stack([*image, _compute_squared_norm(image)]) * transparent)
    moments = fill_push_pull(moments / background_fraction, np.minimum(2 * background_fraction, 1))
    background = moments[:3]
    background_variance = blur_binomial(
        (moments[3] - _compute_squared_norm(background)).clip(min=0)
    )

    # A hair never fills a pixel, so the foreground colour is the farthest from the background.
    image -= upsample_channels(background, shape)
    distance = _compute_squared_norm(image)
    weight = (coverage * (distance + 1e-4)) ** 2 + 1e-14
    sums = blur_binomial(_pool_blocks(np.stack([*(image * weight), weight])), 2)
    sums += blur_binomial(sums, 14) / 2
    line = sums[:3] / sums[3]
    contrast = _compute_squared_norm(line) + 1e-4

    block_coverage = blur_binomial(_pool_blocks(coverage))
    projection = (image * upsample_channels(line / np.sqrt(contrast), shape)).sum(axis=0)
    residual = blur_binomial(_pool_blocks(coverage * (distance - projection**2)))
    off_line_variance = residual / (block_coverage + 1e-3)
    hair_weight = _apply_ramp(_measure_translucency(alpha, block_coverage), *_TRANSLUCENCY_RAMP)
    hair_weight = hair_weight * _apply_ramp(off_line_variance / contrast, *_OFF_LINE_VARIANCE_RAMP)

    opaque_fraction = blur_binomial(_pool_blocks(opaque), 2)
    colour_sum, square_sum = (blur_binomial(_pool_blocks(x * opaque), 2) for x in (image, distance))
    variance = (square_sum - 2 * (colour_sum * line).sum(axis=0)) / opaque_fraction + contrast
    # A thin structure has no opaque pixels nearby, and another region's colour would erase it.
    edge_weight = _apply_ramp(variance / contrast, *_FOREGROUND_VARIANCE_RAMP)
    edge_weight = edge_weight * _apply_ramp(opaque_fraction, 0.02, 0.1)

    contrast_weight = _apply_ramp(
        contrast / (background_variance + _NOISE_VARIANCE), *_CONTRAST_RAMP
    )
    weight = np.maximum(hair_weight, edge_weight) * contrast_weight
    slope, is_boundary = line / contrast, np.abs(block_coverage - 0.5) < 0.497
    return np.stack([*slope, -(slope * background).sum(axis=0), weight * is_boundary])


def _measure_translucency(alpha: UInt8Array, coverage: Float32Array) -> Float32Array:
    """Return each block's translucent fraction, less that of the edges in the block `coverage`."""
    translucent = dequantise(resize_uint8(apply_lut(_TRANSLUCENCY_LUT, alpha), coverage.shape))
    edges = np.hypot(*np.gradient(np.pad(blur_binomial(coverage), 1, "edge")))[1:-1, 1:-1]
    return blur_binomial(translucent, 2) - _OPAQUE_EDGE_PIXELS * len(coverage) / len(alpha) * edges


def _pool_blocks(values: Float32Array) -> Float32Array:
    """Average-pool the last two axes of `values` by `_BLOCK_PIXELS`."""
    size = _BLOCK_PIXELS
    rows = values.reshape(*values.shape[:-2], -1, size, values.shape[-1]).mean(axis=-2)
    return sum((rows[..., k::size] for k in range(1, size)), rows[..., ::size]) / size


def _compute_squared_norm(colours: Float32Array) -> Float32Array:
    return np.asarray(np.einsum("c...,c...->...", colours, colours))


def _apply_ramp(values: Float32Array, zero_at: float, one_at: float) -> Float32Array:
    return ((values - zero_at) / (one_at - zero_at)).clip(0, 1)
