"""Finding, reading and resizing saliency map files."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
from PIL import Image

from depthsal.arrays import UInt8Array
from depthsal.errors import DepthsalError, format_list, format_option
from depthsal.evaluation.histogram import to_uint8_map
from depthsal.io.images import HIGH_BIT_DEPTH_MODES, decode_pixels, open_image, read_orientation
from depthsal.io.masks import extract_cutout_alpha, orient_mask
from depthsal.io.pairing.matching import match_directory
from depthsal.io.sources import prefix_errors
from depthsal.io.suffixes import IMAGE_SUFFIXES
from depthsal.ops.pixels import is_grey


def find_maps(directory: Path, names: Collection[str]) -> tuple[dict[str, Path], int]:
    """Return the map file in `directory` for each of `names`, and the count of unused images."""
    maps, missing, unused = match_directory(names, directory, "map", IMAGE_SUFFIXES)
    if missing:
        raise DepthsalError(
            f"{directory} has no map for {len(missing)} of {len(names)} masks: "
            f"{format_list(missing)}. To score a subset, list it in {format_option('names')}"
        )
    return maps, len(unused)


def read_map(path: Path, rgb_file: Path | None = None) -> UInt8Array:
    """Read the first channel of `path`, or a cut-out's alpha, as upright uint8 (H, W).

    A map saved without the EXIF orientation of the image `rgb_file` is rotated to match it.
    """
    with prefix_errors(str(path)):
        image = open_image(path)
        orientation, pixels = read_orientation(image), decode_pixels(image)
        is_high_bit = image.mode in HIGH_BIT_DEPTH_MODES
        grey = _normalize_to_uint8(pixels) if is_high_bit else _extract_channel(pixels)
    return orient_mask(grey, orientation, rgb_file)


def _extract_channel(pixels: UInt8Array) -> UInt8Array:
    if pixels.ndim == 2:
        return pixels
    if (alpha := extract_cutout_alpha(pixels)) is not None:
        return alpha
    rgb = pixels[..., :3]
    if not is_grey(rgb) and not np.array_equal(rgb[..., 1], rgb[..., 2]):
        raise DepthsalError("expected a greyscale saliency map, got a colour image")
    return np.minimum(rgb[..., 0], pixels[..., 3]) if pixels.shape[2] == 4 else rgb[..., 0].copy()


def _normalize_to_uint8(pixels: np.ndarray) -> UInt8Array:
    values = pixels.astype(np.float64)
    if not np.isfinite(values).all():
        raise DepthsalError("the map contains values that are not finite")
    # Every metric normalizes the map. Doing so before quantizing preserves a low-contrast map.
    if span := np.ptp(values):
        return to_uint8_map((values - values.min()) / span)
    return to_uint8_map(np.clip(values / (1 if pixels.dtype.kind == "f" else 65535), 0, 1))


def resize_map(grey: UInt8Array, shape: tuple[int, ...]) -> UInt8Array:
    """Resize `grey` to `shape` like MATLAB's `imresize`: bicubic, antialiased, mirror-padded."""
    height, width = grey.shape
    margin = 2 * max(height // shape[0], width // shape[1]) + 2
    padded = Image.fromarray(np.pad(grey, margin, mode="symmetric"))
    box = (margin, margin, margin + width, margin + height)
    return np.asarray(padded.resize((shape[1], shape[0]), Image.Resampling.BICUBIC, box))
