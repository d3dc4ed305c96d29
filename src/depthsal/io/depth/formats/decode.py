"""Decoding a depth map from any file, PIL image or array. The format is detected from content."""

from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, TiffImagePlugin, UnidentifiedImageError

from depthsal.errors import DepthsalError
from depthsal.io.depth.formats import arrays
from depthsal.io.depth.formats.byte_order import has_swapped_bytes, is_low_byte, join_bytes
from depthsal.io.depth.formats.portraits import find_portrait
from depthsal.io.depth.formats.side_by_side import split_side_by_side
from depthsal.io.depth.formats.visualisations import decode_visualisation, find_plot_roi
from depthsal.io.depth.stored import StoredDepth
from depthsal.io.images import (
    HIGH_BIT_DEPTH_MODES,
    decode_exact_pixels,
    decode_pixels,
    open_image,
    read_orientation,
)
from depthsal.io.sources import ImageSource, get_source_path, open_file, open_source, peek_header
from depthsal.io.suffixes import DEPTH_ONLY_SUFFIXES
from depthsal.ops.pixels import to_uint8

_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


class ConfidenceMapError(DepthsalError):
    """The file contains a confidence map with the values 0, 1 and 2, not depth."""


def decode_depth(source: ImageSource) -> StoredDepth:
    """Return the (h, w) values and the metadata of `source`, a depth file, PIL image or array."""
    path = get_source_path(source)
    with open_source(source, "depth map") as item:
        if isinstance(item, np.ndarray):
            return _decode_array(item, "array")
        if isinstance(item, Image.Image):
            stored = _decode_array(decode_pixels(item), "PIL image")
            return replace(stored, orientation=read_orientation(item))
        stored = _decode_file(item, path)
        if path is None:
            return stored
        return replace(stored, file_name=path.stem, directory_name=path.absolute().parent.name)


def is_depth_file(path: Path) -> bool:
    """Return whether the header of `path` indicates depth: one channel of more than 8 bits."""
    if path.suffix.lower() in DEPTH_ONLY_SUFFIXES | {".raw"}:
        return True
    with open_file(path) as stream:
        if peek_header(stream)[4:8] == b"ftyp":  # HEIC and AVIF are RGB images, and slow to open
            return False
        image = _open_with_pillow(stream)
        return image is None or image.mode in HIGH_BIT_DEPTH_MODES


def _decode_file(stream: BinaryIO, path: Path | None) -> StoredDepth:
    header = peek_header(stream)
    if path and (snapshot := arrays.find_realsense_snapshot(path)):
        notes = () if path == snapshot[0] else (f"The values were read from {snapshot[0].name}.",)
        stored = _decode_array(arrays.read_realsense_snapshot(*snapshot), "RealSense snapshot")
        return replace(stored, is_unregistered=True, notes=notes)
    if path and path.suffix.lower() == ".raw":
        raise DepthsalError(f"a raw file needs the sidecar file {path.stem}_metadata.csv")
    if header.startswith(arrays.NPY_MAGIC):
        return _decode_array(arrays.read_npy(stream), "NPY")
    if header.startswith(b"PK"):
        array, name = arrays.read_npz(stream)
        return replace(_decode_array(array, f"NPZ, array {name}"), channel=name)
    if header.startswith(b"v/1\x01"):
        array, name = arrays.read_exr(stream)
        stored = _decode_array(array, f"EXR, channel {name}" if name else "EXR")
        return replace(stored, channel=name, container="exr")
    if header.startswith(b"PF"):
        raise DepthsalError("it is a PFM of three channels; save the depth with one ('Pf')")
    if (image := _open_with_pillow(stream)) is None:
        array, orientation = arrays.read_tiff(stream)
        return replace(_decode_array(array, "TIFF"), orientation=orientation)
    if (portrait := find_portrait(image, stream)) and portrait.depth:
        return replace(portrait.depth, orientation=read_orientation(image))
    pixels = decode_exact_pixels(image, stream)
    if image.format == "PPM":
        return _decode_netpbm(pixels)
    return replace(_decode_array(pixels, str(image.format)), orientation=read_orientation(image))


def _open_with_pillow(stream: BinaryIO) -> Image.Image | None:
    """Open `stream` with Pillow, which has more codecs; None for a TIFF it rejects or truncates."""
    is_tiff = peek_header(stream).startswith(_TIFF_MAGIC)
    try:
        image = open_image(stream)
    except UnidentifiedImageError:
        if is_tiff:
            return None
        raise
    if isinstance(image, TiffImagePlugin.TiffImageFile) and image.mode not in HIGH_BIT_DEPTH_MODES:
        return None if max(image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, (1,))) > 8 else image
    return image


def _decode_netpbm(pixels: np.ndarray) -> StoredDepth:
    if pixels.dtype.kind == "f":
        return replace(_decode_array(pixels, "PFM"), container="pfm")
    if pixels.dtype == np.uint8:
        return _decode_array(pixels, "PGM" if pixels.ndim == 2 else "PPM")
    stored = _decode_array(pixels.astype(np.uint16), "PGM")
    if stored.notes and stored.values.max() == 2047:
        # NYU's raw dumps have swapped bytes, and 2047 marks holes in the Kinect's 11-bit codes.
        stored.values[stored.values == 2047] = 0
    return stored


def _decode_array(array: np.ndarray, file_format: str) -> StoredDepth:
    if isinstance(array, np.ma.MaskedArray):
        array = np.ma.filled(array.astype(np.float32), np.nan)
    pixels = arrays.squeeze_to_image(np.asarray(array))
    if pixels.ndim == 3 and pixels.dtype != np.uint8:
        pixels = _reduce_channels(pixels)
    notes: tuple[str, ...] = ()
    if pixels.dtype == np.uint8 and (joined := join_bytes(pixels)) is not None:
        pixels, notes = joined, ("Two of its channels were joined as the bytes of 16-bit depth.",)
    elif has_swapped_bytes(pixels):
        pixels = pixels.astype(np.uint16).byteswap()
        notes = ("The depth's bytes were in the wrong order, and were swapped.",)
    if pixels.dtype not in (np.uint8, np.bool_):
        return StoredDepth(pixels, "numeric", f"{file_format}, {pixels.dtype.name}", notes=notes)
    stored = _decode_uint8(to_uint8(pixels))
    return replace(stored, format=f"{file_format}, {stored.format}")


def _reduce_channels(pixels: np.ndarray) -> np.ndarray:
    """Return the first channel of `pixels` if the others are copies or zero, else all as uint8."""
    red, others = pixels[..., 0], (pixels[..., 1], pixels[..., 2])
    if all(np.array_equal(red, other, equal_nan=True) or not other.any() for other in others):
        return red
    return to_uint8(pixels)


def _decode_uint8(pixels: np.ndarray) -> StoredDepth:
    if pixels.max() == 2 and pixels.min() < 2:
        raise ConfidenceMapError("its values are only 0, 1 and 2: a confidence map, not depth")
    if pixels.ndim == 3 and (split := split_side_by_side(pixels[..., :3])) and split.certain:
        note = "The depth file shows RGB and depth side by side; the depth half was read."
        return replace(split.depth, notes=(note,))
    roi = find_plot_roi(pixels)
    if stored := decode_visualisation(pixels[roi or ...]):
        if stored.colormap is None and is_low_byte(stored.values):
            raise DepthsalError(
                "its values keep wrapping from 255 to 0. Were 16 bits truncated to 8, as by "
                "astype(uint8)? Save the depth at its full bit depth"
            )
        note = "The depth file is a plot; the area within its axes was read."
        return replace(stored, notes=(note,)) if roi else stored
    raise DepthsalError(
        "it is in colour, and its colours match no known colour map (jet, turbo, inferno, ...). "
        "Is it an RGB image? Pass the depth as a greyscale image or a numeric array"
    )
