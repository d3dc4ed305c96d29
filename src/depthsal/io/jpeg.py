"""Locating and repairing a JPEG's end-of-image (EOI) marker, which Pillow does not expose."""

import io
import re
from typing import BinaryIO

from PIL import Image

_EOI = b"\xff\xd9"
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
"""Matches the EOI marker, and every marker that is followed by a segment length."""


def find_jpeg_end(data: bytes) -> int | None:
    """Return the offset past the first JPEG in `data`, skipping thumbnails inside segments."""
    offset = 2
    while marker := _MARKER.search(data, offset):
        if marker[0] == _EOI:
            return marker.end()
        offset = marker.end() + int.from_bytes(data[marker.end() : marker.end() + 2])
    return None


def repair_end_marker(image: Image.Image, stream: BinaryIO) -> Image.Image:
    """Return the JPEG `image`, opened from `stream`, repaired if only its EOI marker is missing.

    The decoder synthesizes any data that is missing before that marker. No data is missing if two
    different paddings decode to the same pixels.
    """
    stream.seek(-len(_EOI), io.SEEK_END)
    if stream.read() == _EOI:
        return image
    stream.seek(0)
    data = stream.read()
    if find_jpeg_end(data):
        return image
    padded, repadded = (
        Image.open(io.BytesIO(data.removesuffix(b"\xff") + padding * 64 + _EOI), formats=["JPEG"])
        for padding in (b"\x00", b"\xa5")
    )
    return padded if padded.tobytes() == repadded.tobytes() else image
