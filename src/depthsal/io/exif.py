"""Reading and writing the EXIF tags that outputs retain: the capture time and the resolution."""

from contextlib import suppress
from datetime import datetime

from PIL import Image
from PIL.ExifTags import IFD, Base

type Dpi = tuple[float, float]

_UNIT_INCH = 2
_UNIT_CENTIMETRE = 3


def read_capture_time(image: Image.Image) -> datetime | None:
    """Return the `DateTimeOriginal` of `image`, with its UTC offset if the file specifies one."""
    capture_time = None
    with suppress(Exception):  # a damaged block or an all-zero date must not reject the image
        exif = image.getexif()
        tags = {**exif, **exif.get_ifd(IFD.Exif)}
        date = tags[Base.DateTimeOriginal].strip("\0 ")
        capture_time = datetime.fromisoformat(date[:10].replace(":", "-") + date[10:])
        offset = tags[Base.OffsetTimeOriginal].strip("\0 ")
        capture_time = datetime.fromisoformat(capture_time.isoformat() + offset)
    return capture_time


def read_dpi(image: Image.Image) -> Dpi | None:
    """Return the (x, y) dots per inch of the stored pixels. WebP and HEIC have it only in EXIF."""
    with suppress(Exception):
        if "dpi" in image.info:
            x, y = map(float, image.info["dpi"])
        else:
            exif = image.getexif()
            unit = exif.get(Base.ResolutionUnit, _UNIT_INCH)
            per_inch = {_UNIT_INCH: 1, _UNIT_CENTIMETRE: 2.54}[unit]
            x, y = (float(exif[tag]) * per_inch for tag in (Base.XResolution, Base.YResolution))
        # Pillow reports 1 for a TIFF without a resolution. JPEG stores at most 65535.
        if 1 < x < 65535 and 1 < y < 65535:
            return x, y
    return None


def encode_capture_time(capture_time: datetime) -> bytes:
    """Return a new EXIF block with only `capture_time`, so that no other metadata can leak."""
    tags = {Base.DateTimeOriginal: capture_time.strftime("%Y:%m:%d %H:%M:%S")}
    if offset := capture_time.strftime("%z"):
        tags[Base.OffsetTimeOriginal] = f"{offset[:3]}:{offset[3:5]}"
    exif = Image.Exif()
    exif[IFD.Exif] = tags
    return exif.tobytes()


def add_dpi_tags(block: bytes, dpi: Dpi) -> bytes:
    """Return the EXIF `block`, which may be empty, with `dpi`. WebP has no other field for it."""
    exif = Image.Exif()
    exif.load(block)
    exif[Base.ResolutionUnit] = _UNIT_INCH
    exif[Base.XResolution], exif[Base.YResolution] = dpi[0], dpi[1]
    return exif.tobytes()


def to_tiff_tags(block: bytes) -> dict[int, str]:
    """Convert a `block` from `encode_capture_time` to top-level tags, as TIFF/EP stores them.

    Pillow cannot write an EXIF directory into a compressed TIFF.
    """
    exif = Image.Exif()
    exif.load(block)
    tags = exif.get_ifd(IFD.Exif)
    return tags | {Base.DateTime: tags[Base.DateTimeOriginal]}
