"""Conversions and predicates for pixel arrays."""

import numpy as np
from PIL import Image

from depthsal.arrays import Float32Array, UInt8Array
from depthsal.errors import DepthsalError


def quantise(values: np.ndarray) -> UInt8Array:
    """Scale float `values` in [0, 1] to uint8, with rounding and clipping."""
    scaled = values * np.float32(255)
    return np.rint(np.clip(scaled, 0, 255, out=scaled), out=scaled).astype(np.uint8)


def dequantise(values: UInt8Array) -> Float32Array:
    """Scale uint8 `values` to float32 in [0, 1], in C order."""
    return np.divide(values, np.float32(255), dtype=np.float32, order="C")


def apply_lut(lut: UInt8Array, image: UInt8Array) -> UInt8Array:
    """Return `lut[image]` for a lookup table of 256 entries, several times faster (`cv2.LUT`).

    >>> apply_lut(np.arange(256, dtype=np.uint8)[::-1], np.array([[0, 5]], np.uint8)).tolist()
    [[255, 250]]
    """
    mapped = bytearray(image.tobytes()).translate(lut.tobytes())
    return np.frombuffer(mapped, np.uint8).reshape(image.shape)


def to_pil_image(image: Float32Array, shape: tuple[int, ...]) -> Image.Image:
    """Convert `image`, (h, w) or (3, h, w) in [0, 1], to a grey or RGB PIL image of `shape`."""
    pixels = quantise(image if image.ndim == 2 else np.moveaxis(image, 0, -1))
    return Image.fromarray(pixels).resize((shape[1], shape[0]), Image.Resampling.BILINEAR)


def is_grey(rgb: UInt8Array) -> bool:
    """Return whether the channels of `rgb` (H, W, 3) are equal, up to compression artifacts."""
    spread = np.ptp(subsample(rgb, 20_000), axis=1)
    return bool(spread.mean() <= 4 and np.mean(spread > 24) <= 0.001)


def is_binary(grey: np.ndarray) -> bool:
    """Return whether `grey` (H, W) is black and white, up to antialiasing and compression."""
    sample = subsample(grey, 20_000)
    dark, bright = sample[sample < 32], sample[sample > 223]
    if not (dark.size and bright.size) or dark.size + bright.size < 0.95 * sample.size:
        return False
    return bool(np.median(dark) <= 8 and np.median(bright) >= 253)


def to_uint8(pixels: np.ndarray) -> UInt8Array:
    """Scale `pixels` of any dtype to uint8. The white level is 1 or an 8/10/12/16-bit maximum.

    The white level is the lowest that `pixels` exceed at most slightly, as after brightening.

    >>> to_uint8(np.array([0, 100, 256])).tolist(), to_uint8(np.array([0, 819, 4095])).tolist()
    ([0, 100, 255], [0, 51, 255])
    """
    if pixels.dtype == np.uint8:
        return pixels
    low, high = float(pixels.min()), float(pixels.max())
    is_float = pixels.dtype.kind == "f"
    # For each white level, the largest pixel value that it accepts.
    limits = {1: 2 if is_float else 1, 255: 400, 1023: 1100, 4095: 4400, 65535: 70_000}
    white = next((white for white, limit in limits.items() if high <= limit), 0)
    # A float maximum of 2 to 6 is ambiguous: HDR, standardised, or a nearly black 0-255 image.
    if not white or not low >= -min(white / 4, 32) or (is_float and 2 < high <= 6):
        raise DepthsalError(f"its range is {low:g} to {high:g}; expected 0-1, 0-255 or 0-65535")
    return np.rint(np.clip(pixels * np.float32(255 / white), 0, 255)).astype(np.uint8)


def apply_orientation(image: np.ndarray, orientation: int) -> np.ndarray:
    """Rotate and flip `image` (H, W, ...) upright, according to its EXIF `orientation` (1 to 8)."""
    if orientation >= 5:
        image = image.swapaxes(0, 1)
    row_step = -1 if orientation in (3, 4, 7, 8) else 1
    column_step = -1 if orientation in (2, 3, 6, 7) else 1
    return np.ascontiguousarray(image[::row_step, ::column_step])


def subsample(image: np.ndarray, count: int = 5000) -> np.ndarray:
    """Return about `count` evenly spaced pixels of `image` (H, W, ...), as (n, ...)."""
    step = max(1, int(np.sqrt(image.shape[0] * image.shape[1] / count)))
    return image[::step, ::step].reshape(-1, *image.shape[2:])
