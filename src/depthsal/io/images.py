"""Opening image files and decoding them at their full bit depth."""

import io
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from threading import Lock
from types import ModuleType
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from depthsal.errors import DepthsalError, format_option, require_extra
from depthsal.io.jpeg import repair_end_marker
from depthsal.io.sources import peek_header, validate_image_size

HIGH_BIT_DEPTH_MODES = ("I", "I;16", "I;16B", "I;16L", "I;16N", "F")
"""Pillow's single-channel modes of more than 8 bits, which `Image.convert` would clip."""
CICP_KEY = "colour_codes"
"""The key in `Image.info` of the H.273 codes for the colour primaries and transfer function."""

_ALLOWED_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "GIF", "AVIF", "WEBP", "TIFF", "JPEG2000")
"""A subset of Pillow's formats, because Pillow would pass an EPS file to Ghostscript."""
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_NON_IMAGE_SIGNATURES = {
    rb"MATLAB": "a MATLAB file; load it with SciPy or h5py, and save each map as .npy or PNG",
    rb"\x89HDF": "an HDF5 file; load it with h5py, and save each map as .npy or PNG",
    rb"\x93NUMPY|PK.{28}[^/]*\.npy|v/1\x01": "a NumPy or EXR file, which is read only as {depth}",
    rb"....(ftyp(?!avi|crx)|moov|mdat)|RIFF....AVI |\x1aE\xdf\xa3": (
        "a video; use `depthsal track`, or save its frames as images, for example with ffmpeg"
    ),
    rb"#ROSBAG|\x89MCAP|SQLite format 3": "a bag; use `depthsal track`",
    rb"(?i)(\xef\xbb\xbf)?([^\r\n\x00]*[\r\n]+)?(([-+.\de]+|nan|inf)[,;\s]+){4}": (
        "a text table such as CSV; load it with numpy.loadtxt, and save it as .npy"
    ),
}
"""The magic bytes of other common containers of RGB-D data, each with a hint for the user."""
_NATIVE_RAW_MODES = {"F;32BF": "F;32NF", "I;16BS": "I;16NS", "I;32BS": "I;32NS"}
"""libtiff decompresses to native byte order, which Pillow overlooks for these raw modes."""

_THREAD_LIMIT: ContextVar[int | None] = ContextVar("decoder_threads", default=None)
_THREAD_SETTING_LOCK = Lock()


def open_image(file: BinaryIO | bytes | Path) -> Image.Image:
    """Open `file`. Raise `DepthsalError` if the size in its header exceeds the pixel limit."""
    content = file.read_bytes() if isinstance(file, Path) else file
    stream = io.BytesIO(content) if isinstance(content, bytes) else content
    header = peek_header(stream)
    if header[4:8] != b"ftyp":
        return _open_with_pillow(stream)
    if header[8:12] in _HEIF_BRANDS and b"avif" not in header:
        return _open_heif(stream)
    from PIL import AvifImagePlugin  # loads libavif, which other formats do not need

    with _apply_thread_limit(AvifImagePlugin, "DEFAULT_MAX_THREADS"):
        image = _open_with_pillow(stream)
    _read_cicp_into_info(image, stream, b"colrnclx", ">HH", b"mdat")
    return image


def decode_pixels(image: Image.Image) -> np.ndarray:
    """Decode `image` to greyscale (h, w) in the file's dtype, or to uint8 RGB or RGBA (h, w, c)."""
    validate_image_size(*image.size)
    if image.mode in HIGH_BIT_DEPTH_MODES:
        return np.asarray(image)
    opaque_mode = "L" if image.mode in ("1", "L") else "RGB"
    mode = "RGBA" if image.has_transparency_data else opaque_mode
    return np.asarray(image if image.mode == mode else image.convert(mode))


def decode_exact_pixels(image: Image.Image, stream: BinaryIO) -> np.ndarray:
    """Decode like `decode_pixels`, preserving the 16-bit PGM and PNG values that Pillow alters.

    `image` must have been opened from `stream`, and must not be loaded yet.
    """
    if not isinstance(image, ImageFile.ImageFile) or not image.tile:
        return decode_pixels(image)
    arguments: Any = image.tile[0].args
    if image.format == "PPM" and image.mode == "I" and image.tile[0].codec_name != "raw":
        # Pillow rescales [0, maxval] to [0, 65535].
        return np.rint(np.asarray(image) * (arguments[-1] / 65535)).astype(np.uint16)
    if image.format == "PNG" and arguments == "LA;16B":
        return _decode_png_as(stream, "RGBA").view(">u2")[..., 0]
    if image.format == "PNG" and arguments in ("RGB;16B", "RGBA;16B"):
        # Pillow keeps only the high bytes. With the byte order reversed, it keeps the low ones.
        pixels = np.left_shift(np.asarray(image), 8, dtype=np.uint16)
        pixels |= _decode_png_as(stream, arguments.replace(";16B", ";16L"))
        return pixels
    return decode_pixels(image)


def read_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation that remains to be applied to `image`; 1 is the identity."""
    if image.format not in ("JPEG", "MPO"):
        image.load()  # Pillow rotates a TIFF on loading, and a PNG's tag may follow its pixels
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    except Exception:  # viewers display an image with a damaged EXIF block unrotated
        return 1
    return int(orientation) if orientation in range(2, 9) else 1


@contextmanager
def limit_decoder_threads(threads: int | None) -> Iterator[None]:
    """Limit the AVIF and HEIC decoders opened by this thread to `threads`. None sets no limit."""
    with _THREAD_LIMIT.set(threads):
        yield


@contextmanager
def _apply_thread_limit(module: ModuleType, attribute: str) -> Iterator[None]:
    """Override the process-wide `attribute`, which a decoder reads instead of an argument."""
    with _THREAD_SETTING_LOCK:
        default = getattr(module, attribute)
        setattr(module, attribute, _THREAD_LIMIT.get() or default)
        try:
            yield
        finally:
            setattr(module, attribute, default)


def _decode_png_as(stream: BinaryIO, raw_mode: str) -> np.ndarray:
    image = Image.open(stream, formats=["PNG"])
    image.tile = [tile._replace(args=raw_mode) for tile in image.tile]
    return np.asarray(image)


def _open_with_pillow(stream: BinaryIO) -> Image.Image:
    image = _open_allowed_format(stream)
    validate_image_size(*image.size)
    if image.format == "TIFF" and image.tile and image.tile[0].codec_name == "libtiff":
        arguments: Any = image.tile[0].args
        native = (_NATIVE_RAW_MODES.get(arguments[0], arguments[0]), *arguments[1:])
        image.tile = [image.tile[0]._replace(args=native)]
    if image.format == "PNG":
        _read_cicp_into_info(image, stream, b"\0\0\0\x04cICP", "BB", b"IDAT")
    return repair_end_marker(image, stream) if image.format == "JPEG" else image


def _open_allowed_format(stream: BinaryIO) -> ImageFile.ImageFile:
    """Open `stream` like `Image.open`, but without a warning for an image over the size limit."""
    header = peek_header(stream)
    for name in _ALLOWED_FORMATS:
        if name not in Image.OPEN:
            Image.preinit()
        if name not in Image.OPEN:
            Image.init()
        factory, accepts = Image.OPEN.get(name, (None, None))
        if factory and accepts and accepts(header[:16]) is True:
            with suppress(SyntaxError, IndexError, TypeError, struct.error):
                if name == "TIFF":
                    _validate_tiff_size(stream)
                return factory(stream, "")
            break
    stream.seek(0)
    prefix = stream.read(4096)
    for signature, hint in _NON_IMAGE_SIGNATURES.items():
        if re.match(signature, prefix, re.DOTALL):
            raise UnidentifiedImageError(f"it is {hint.format(depth=format_option('depth'))}")
    raise UnidentifiedImageError("it is not an image in a known format, or its header is damaged")


def _validate_tiff_size(stream: BinaryIO) -> None:
    """Check the size first, because Pillow's TIFF plugin warns on opening a large image."""
    from PIL import TiffImagePlugin as tiff

    header = peek_header(stream)
    tags = tiff.ImageFileDirectory_v2(header[: 16 if b"+" in header[2:4] else 8])  # "+" is BigTIFF
    stream.seek(tags.next)
    tags.load(stream)
    stream.seek(0)
    validate_image_size(int(tags.get(tiff.IMAGEWIDTH, 1)), int(tags.get(tiff.IMAGELENGTH, 1)))


def _read_cicp_into_info(
    image: Image.Image, stream: BinaryIO, tag: bytes, struct_format: str, pixel_data_tag: bytes
) -> None:
    """Parse the codes after `tag` and before `pixel_data_tag`, which Pillow does not report."""
    stream.seek(0)
    fields = stream.read(16384).partition(pixel_data_tag)[0].partition(tag)[2]
    if len(fields) >= struct.calcsize(struct_format):
        image.info[CICP_KEY] = struct.unpack_from(struct_format, fields)


def _open_heif(stream: BinaryIO) -> Image.Image:
    """Open the primary image, which libheif rotates upright. Its `info` lists the depth images."""
    with require_extra("heic"):
        import pillow_heif as heif
    _validate_heif_boxes(stream)
    with _apply_thread_limit(heif.options, "DECODE_THREADS"):
        file = heif.open_heif(stream)
    validate_image_size(*file.size)
    image: Image.Image = file.to_pillow()
    image.format = "HEIC"
    if codes := image.info.get("nclx_profile"):
        image.info[CICP_KEY] = codes["color_primaries"], codes["transfer_characteristics"]
    return image


def _validate_heif_boxes(stream: BinaryIO) -> None:
    """Reject a truncated file, whose missing tiles libheif would silently decode as green."""
    file_size, offset = stream.seek(0, io.SEEK_END), 0
    while offset < file_size:
        stream.seek(offset)
        header = stream.read(16)
        box_size = int.from_bytes(header[:4])
        box_size = int.from_bytes(header[8:]) if box_size == 1 else box_size
        if box_size < 8:  # a box that extends to the end of the file, or a trailer
            break
        offset += box_size
        if offset > file_size and header[4:8] in (b"meta", b"mdat"):
            raise DepthsalError("the file is truncated")
    stream.seek(0)
