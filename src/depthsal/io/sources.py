"""Opening paths, file objects, bytes and pixels, with size limits and errors that name them."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, PngImagePlugin, UnidentifiedImageError

from depthsal.errors import DepthsalError, UsageError

ImageSource = str | os.PathLike[str] | BinaryIO | bytes | Image.Image | np.ndarray
"""A file's path, binary file object or content, or pixels that are already decoded."""

MAX_PIXELS = 150_000_000
"""A larger image is rejected from its header, before any memory is allocated for it."""
_MAX_BYTES_PER_PIXEL = 8

# Pillow would warn about images within `MAX_PIXELS`. A host program's setting is respected.
if Image.MAX_IMAGE_PIXELS == 2**30 // 12:
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS
# Photoshop's XMP can exceed Pillow's limit per text chunk. The limit on their total remains.
if PngImagePlugin.MAX_TEXT_CHUNK == 2**20:
    PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY


def get_source_path(source: object) -> Path | None:
    """Return the path of `source`, or that with which it was opened, or None if it has none."""
    if isinstance(file := getattr(source, "raw", source), io.FileIO):
        source = file.name
    return Path(source) if isinstance(source, str | os.PathLike) else None


def get_source_name(source: object, description: str) -> str:
    """Return the name of `source` for a message: its path, or else "the `description`"."""
    return str(get_source_path(source) or f"the {description}")


def read_file_object(source: Any, description: str) -> Any:
    """Return the content of `source` if it is a file object, or else `source` itself.

    As in Pillow, a seekable file is read from its start, and any other from its position. It is not
    closed. `description` names `source` in errors.
    """
    if not hasattr(source, "read"):
        return source
    name = get_source_name(source, description)
    if getattr(source, "closed", False):
        raise UsageError(f"{name} is a closed file; pass it while it is open")
    if isinstance(source, io.IOBase) and not source.readable():
        raise UsageError(f"{name} is not open for reading; open it with mode 'rb'")
    with prefix_errors(name):
        if isinstance(source.read(0), str):
            raise UsageError(f"{name} is a file in text mode; open it with mode 'rb'")
        with suppress(AttributeError, OSError):
            source.seek(0)
        if not (content := bytes(source.read())):
            raise DepthsalError("the file is empty, or it is a stream that was already read")
    return content


def set_pixel_limit(megapixels: int) -> None:
    """Set `MAX_PIXELS` to `megapixels` for the whole process."""
    global MAX_PIXELS
    MAX_PIXELS = megapixels * 10**6


def validate_decoded_size(byte_count: int) -> None:
    """Raise `DepthsalError` if `byte_count`, summed over all channels, exceeds the memory limit."""
    if byte_count > (limit := _MAX_BYTES_PER_PIXEL * MAX_PIXELS):
        raise DepthsalError(
            f"it decodes to {byte_count / 1e6:.0f} MB, more than the limit of {limit / 1e6:.0f} MB;"
            " save the depth as one channel of float32 or 16 bits"
        )


def validate_image_size(width: int, height: int) -> None:
    """Raise `DepthsalError` unless `width` × `height` is in [1, `MAX_PIXELS`]."""
    if width * height > MAX_PIXELS:
        raise DepthsalError(f"{width}×{height} is {_describe_pixel_limit()}")
    if width * height <= 0:
        raise DepthsalError("it has no pixels")


@contextmanager
def prefix_errors(source_name: str) -> Iterator[None]:
    """Re-raise any error but a `UsageError` as a `DepthsalError` that starts with `source_name`."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:  # decoders raise arbitrary exception types on a damaged file
        raise DepthsalError(f"{source_name}: {describe_error(error)}") from error


@contextmanager
def open_source(
    source: ImageSource, description: str
) -> Iterator[BinaryIO | Image.Image | np.ndarray]:
    """Yield a file as a stream, and decoded pixels unchanged, inside `prefix_errors`."""
    if isinstance(source, str | os.PathLike):
        with open_file(Path(source)) as stream:
            yield stream
    elif isinstance(
        data := read_file_object(source, description), bytes | Image.Image | np.ndarray
    ):
        with prefix_errors(get_source_name(source, description)):
            yield io.BytesIO(data) if isinstance(data, bytes) else data
    else:
        raise UsageError(
            f"the {description} must be a path, a binary file, bytes, a PIL image or a "
            f"NumPy array, not {type(source).__name__}"
        )


@contextmanager
def open_file(path: Path) -> Iterator[BinaryIO]:
    """Yield `path`, or standard input for `-`, as a seekable stream, inside `prefix_errors`."""
    with (
        prefix_errors(str(path)),
        nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as file,
    ):
        stream = file if file.seekable() else io.BytesIO(file.read())
        if not peek_header(stream):
            raise DepthsalError("the file is empty")
        yield stream


def read_text(stream: BinaryIO) -> str:
    """Decode the rest of `stream` as UTF-8, without any byte order mark."""
    return stream.read().decode("utf-8-sig")


def peek_header(stream: BinaryIO) -> bytes:
    """Return the first 64 bytes of `stream`, which identify its format, and rewind it."""
    stream.seek(0)
    header = stream.read(64)
    stream.seek(0)
    return header


def _describe_pixel_limit() -> str:
    return f"more than the limit of {MAX_PIXELS // 10**6} megapixels; downscale it"


def describe_error(error: BaseException) -> str:
    """Return the cause of the read failure `error`, without the file's name."""
    match error:
        case FileNotFoundError():
            return "there is no such file"
        case OSError(strerror=str(reason)):
            return reason.lower()
        case DepthsalError() | UnidentifiedImageError():
            return str(error)
        case Image.DecompressionBombError():
            return f"it has {_describe_pixel_limit()}"
        case UnicodeDecodeError():
            return "its text is not UTF-8; save it with that encoding"
        case MemoryError():
            return "there is not enough memory to read it"
    return f"the file is damaged, truncated or of an unsupported type ({str(error).strip()})"
