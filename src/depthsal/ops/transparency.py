"""Compositing an image with an alpha channel over a contrasting uniform background."""

import numpy as np
from PIL import Image

from depthsal.arrays import UInt8Array
from depthsal.ops.pixels import subsample


def fill_transparent_pixels(rgb: UInt8Array, alpha: UInt8Array) -> UInt8Array:
    """Return a copy of `rgb` (H, W, 3) with the background colour where `alpha` (H, W) is 0."""
    return _blend_background(rgb, alpha, (alpha == 0) * np.uint8(255))


def flatten_alpha(rgb: UInt8Array, alpha: UInt8Array | None) -> UInt8Array:
    """Composite `rgb` (H, W, 3) with `alpha` (H, W) over a contrasting uniform background.

    >>> flatten_alpha(np.zeros((1, 3, 3), np.uint8), np.uint8([[255, 51, 0]]))[0, :, 0].tolist()
    [0, 204, 255]
    """
    return rgb if alpha is None else _blend_background(rgb, alpha, 255 - alpha)


def _blend_background(rgb: UInt8Array, alpha: UInt8Array, opacity: UInt8Array) -> UInt8Array:
    """Blend white into `rgb` by `opacity`, or black if its visible pixels are nearly white."""
    weights = subsample(alpha).astype(np.float32)
    is_bright = (subsample(rgb).mean(axis=1) * weights).sum() > 180 * weights.sum()
    image = Image.fromarray(rgb)
    image.paste("black" if is_bright else "white", mask=Image.fromarray(opacity))
    return np.asarray(image)
