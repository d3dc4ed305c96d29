"""Foreground estimation: solving image = alpha·F + (1 − alpha)·B for the object's colours F."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from depthsal.arrays import Float32Array, Roi, UInt8Array
from depthsal.ops.bilinear import BilinearSampler
from depthsal.ops.filters import blur_binomial
from depthsal.ops.inpaint import extrapolate_layer_colours
from depthsal.ops.pixels import dequantise, quantise

_BATCH_PIXEL_COUNT = 8192
"""Pixels are unmixed in batches of this size, which fit in the CPU cache."""
_SEARCH_PIXEL_COUNT = 4_000_000
"""Translucent pixels are searched for in chunks of this size, which bounds the memory."""
_ALPHA_VARIANCE = 0.01
"""The variance of the error in alpha, at an alpha of 0.5."""
_NOISE_VARIANCE = 1e-3
"""The colour variance of a uniform foreground or background layer, due to sensor noise."""
_RIDGE_WEIGHT = 0.01
"""The strength with which the regression is regularised towards the colours of unmixed pixels."""


def estimate_foreground(rgb: UInt8Array, alpha: UInt8Array, roi: Roi) -> UInt8Array:
    """Return `rgb` (H, W, 3) and `alpha` as (H, W, 4), with F in place of translucent pixels.

    Only `roi`, which must contain the object, is filled.
    """
    (height, width), (rows, columns) = alpha.shape, roi
    rgba = np.zeros((height, width, 4), np.uint8)
    for index, channel in enumerate([*rgb.transpose(2, 0, 1), alpha]):
        rgba[*roi, index] = channel[roi]
    # Layer colours are estimated per block: 3×3 pixels for a 640-pixel ROI, and 8×8 for 4000.
    factor = max(1, round(max(alpha[roi].shape) ** 0.5 / 8))
    # In the mode RGBA, Pillow would weight the colours by alpha.
    image = Image.frombuffer("CMYK", (width, height), rgba, "raw", "CMYK", 0, 1)
    small = np.asarray(image.reduce(factor, (columns.start, rows.start, columns.stop, rows.stop)))
    layers, flat = _estimate_layers(dequantise(small.transpose(2, 0, 1))), rgba.reshape(-1, 4)
    for indices in _iterate_translucent_indices(alpha.ravel()):
        mixed = dequantise(flat.take(indices, axis=0).T)
        axes = zip(np.divmod(indices, width), roi, strict=True)
        y, x = ((position - span.start + 0.5) / factor - 0.5 for position, span in axes)
        sampler = BilinearSampler(y, x, layers.shape[1:])
        colours = _unmix_colours(mixed[:3], mixed[3], sampler(layers))
        for index, channel in enumerate(quantise(colours)):
            flat[indices, index] = channel
    return rgba


def _iterate_translucent_indices(alpha: UInt8Array) -> Iterator[np.ndarray]:
    """Yield batches of the indices at which `alpha` (n,) is neither 0 nor 255."""
    for start in range(0, len(alpha), _SEARCH_PIXEL_COUNT):
        chunk = alpha[start : start + _SEARCH_PIXEL_COUNT]
        indices = start + np.flatnonzero(chunk - np.uint8(1) < 254)
        for offset in range(0, len(indices), _BATCH_PIXEL_COUNT):
            yield indices[offset : offset + _BATCH_PIXEL_COUNT]


def _estimate_layers(rgba: Float32Array) -> Float32Array:
    """From `rgba` (4, h, w), return (8, h, w): F and its variance, then B and its variance."""
    rgb, weights = rgba[:3], np.stack([rgba[3], 1 - rgba[3]])
    layers = extrapolate_layer_colours(rgb, weights.clip(0.7) ** 64)
    layers[:, 3] += _NOISE_VARIANCE
    colours, variance = layers[:, :3], layers[:, 3]
    # A wide region of hair has no unmixed pixel nearby, but its strands mix the layers in different
    # proportions. So a local ridge regression corrects both layers.
    residual = rgb - weights[0] * colours[0] - weights[1] * colours[1]
    moments = blur_binomial(weights[:, None] * residual)
    diagonal = blur_binomial(weights * weights) + _RIDGE_WEIGHT * variance.sum(0) / variance
    off_diagonal = blur_binomial(weights[0] * weights[1])
    determinant = diagonal[0] * diagonal[1] - off_diagonal * off_diagonal
    colours += (diagonal[::-1] / determinant)[:, None] * moments
    colours -= off_diagonal / determinant * moments[::-1]
    return layers.clip(0, 1, out=layers).reshape(8, *rgb.shape[1:])


def _unmix_colours(mixed: Float32Array, alpha: Float32Array, layers: Float32Array) -> Float32Array:
    """Return the most probable foreground colours (3, n) of the pixels `mixed` with `alpha` (n,).

    The residual that `layers` (8, n) leave is split between F and B by their weight and variance.
    """
    foreground, background, beta = layers[:3], layers[4:7], 1 - alpha  # beta weights B
    contrast, variance = foreground - background, layers[3] * alpha**2 + layers[7] * beta**2
    residual = mixed - background - alpha * contrast
    # Part of the residual along F − B is attributed to an error in alpha. Otherwise a matte that is
    # slightly too wide would leave a halo of the background's colour.
    uncertainty = 4 * _ALPHA_VARIANCE * alpha * beta / variance
    projection = (residual * contrast).sum(0) / (1 + uncertainty * (contrast * contrast).sum(0))
    residual -= uncertainty * projection * contrast
    return foreground + residual * (layers[3] * alpha / variance)
