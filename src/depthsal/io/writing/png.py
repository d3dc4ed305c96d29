"""A fast encoder for 8-bit PNG files.

Pillow tries four filters on each row and then runs zlib, which takes longer than the
segmentation. One filter with ISA-L gives about the same file size in a tenth of the time.
"""

import io
import struct
from typing import Any

import numpy as np
from isal import isal_zlib
from PIL import Image
from PIL.PngImagePlugin import putchunk

_UP_FILTER = 2
"""The PNG filter type that stores each byte's difference from the byte above it."""
_STRIP_PIXELS = 65_536
"""The number of pixels that are filtered at a time, chosen to fit the CPU cache."""


def write_png(image: Image.Image, stream: io.BytesIO, **metadata: Any) -> None:
    """Write a greyscale, RGB or RGBA `image` to `stream`. `metadata` is as for `Image.save`."""
    template = io.BytesIO()
    Image.new(image.mode, (1, 1)).save(template, "PNG", **metadata)
    header = template.getvalue().rpartition(b"IDAT")[0][:-4]
    stream.write(header[:8])
    putchunk(stream, b"IHDR", struct.pack(">II", *image.size), header[24:29])
    stream.write(header[33:])
    (width, height), compressor = image.size, isal_zlib.compressobj(2)
    strip_height = max(1, _STRIP_PIXELS // width)
    for top in range(0, height, strip_height):
        # Include the row above. For the first row, `crop` pads with the zeros that PNG specifies.
        strip = np.asarray(image.crop((0, top - 1, width, min(top + strip_height, height))))
        rows = strip.reshape(len(strip), -1)
        filtered = np.empty((len(rows) - 1, 1 + rows.shape[1]), np.uint8)
        filtered[:, 0] = _UP_FILTER
        np.subtract(rows[1:], rows[:-1], out=filtered[:, 1:])
        if compressed := compressor.compress(filtered.data):
            putchunk(stream, b"IDAT", compressed)
    putchunk(stream, b"IDAT", compressor.flush())
    putchunk(stream, b"IEND")
