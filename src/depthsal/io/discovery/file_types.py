"""Predicates on a file's type. An unreadable file gives False, and fails when it is processed."""

import mimetypes
import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path

import numpy as np
from PIL import Image

from depthsal.errors import DepthsalError
from depthsal.io.depth.consistency import is_measured_depth
from depthsal.io.depth.formats.decode import is_depth_file
from depthsal.io.images import HIGH_BIT_DEPTH_MODES, decode_pixels, open_image
from depthsal.io.sources import open_file
from depthsal.io.suffixes import DEPTH_ONLY_SUFFIXES, DEPTH_SUFFIXES
from depthsal.io.writing.provenance import read_provenance
from depthsal.ops.pixels import is_grey

_MEDIA_SUFFIXES = DEPTH_SUFFIXES.union(
    {".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".pef", ".raf", ".raw", ".rw2", ".srw"},
    {".h5", ".hdf5", ".jxl", ".mat", ".mkv"},
)
"""The supported suffixes, and those of images and depth that some MIME type databases lack."""


def _ignore_read_errors(predicate: Callable[[Path], bool]) -> Callable[[Path], bool]:
    @wraps(predicate)
    def evaluate(path: Path) -> bool:
        try:
            return path.is_file() and predicate(path)
        except DepthsalError:
            return False

    return evaluate


def is_media_file(path: Path) -> bool:
    """Return whether `path` is an image, an array or a video, even in an unsupported format."""
    suffix = path.suffix.lower()
    if suffix in _MEDIA_SUFFIXES or suffix in Image.registered_extensions():
        return suffix != ".pdf"
    mime_type = mimetypes.guess_type(f"a{suffix}")[0]
    return mime_type.startswith(("image/", "video/")) if mime_type else is_supported_image(path)


@_ignore_read_errors
def is_supported_image(path: Path) -> bool:
    """Return whether `path` has the header of an image format that depthsal reads."""
    with open_file(path) as stream:
        return bool(open_image(stream))


def is_array_file(path: Path) -> bool:
    """Return whether `path` has the suffix of a numeric format that is read only as depth."""
    return path.suffix.lower() in DEPTH_ONLY_SUFFIXES


@_ignore_read_errors
def is_high_bit_depth(path: Path) -> bool:
    """Return whether `path` has one channel of more than 8 bits."""
    return path.suffix.lower() not in (".jpg", ".jpeg") and is_depth_file(path)


@_ignore_read_errors
def is_greyscale(path: Path) -> bool:
    """Return whether `path` has one channel, or three equal ones."""
    if is_high_bit_depth(path):
        return True
    with open_file(path) as stream:
        image = open_image(stream)
        image.draft(None, (256, 256))
        pixels = decode_pixels(image)
    return pixels.ndim == 2 or is_grey(pixels[..., :3])


@_ignore_read_errors
def is_high_bit_depth_photo(path: Path) -> bool:
    """Return whether `path` is a greyscale image of more than 8 bits, and not a depth map."""
    with open_file(path) as stream:
        image = open_image(stream)
        return image.mode in HIGH_BIT_DEPTH_MODES and not is_measured_depth(np.asarray(image))


def is_output_file(path: Path) -> bool:
    """Return whether depthsal wrote `path`."""
    return read_provenance(path) is not None


def get_file_identity(path: str | Path) -> tuple[int, int] | str | None:
    """Return a value that is equal for all links to the file at `path`, or None if it is absent."""
    try:
        stat = Path(path).stat()
    except OSError:
        return None
    # On some network drives, Windows reports inode 0 for every file.
    return (stat.st_dev, stat.st_ino) if stat.st_ino else os.path.normcase(Path(path).resolve())
