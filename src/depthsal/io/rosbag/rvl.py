"""The RVL codec for 16-bit depth (Wilson, "Fast Lossless Depth Image Compression", 2017)."""

import struct

import numpy as np

from depthsal.io.sources import validate_image_size


def decode_rvl(data: bytes) -> np.ndarray:
    """Decode `data` (width, height and code words, as ROS stores them) to uint16 (h, w).

    Each run has a count of zeros, a count of non-zero pixels, and for each of those its
    zigzag-coded delta from the previous non-zero pixel.
    """
    width, height = struct.unpack_from("<II", data)
    validate_image_size(width, height)
    values = _decode_varints(np.frombuffer(data, "<u4", (len(data) - 8) // 4, 8))
    is_delta = np.ones(len(values), bool)
    run_lengths: list[int] = []
    offset = pixel_count = 0
    while pixel_count < width * height:
        zero_count, nonzero_count = values[offset : offset + 2].tolist()
        is_delta[offset : offset + 2] = False
        run_lengths += zero_count, nonzero_count
        offset, pixel_count = offset + 2 + nonzero_count, pixel_count + zero_count + nonzero_count
    if pixel_count != width * height:
        raise ValueError(f"the RVL runs contain {pixel_count} pixels, expected {width * height}")
    zigzag = values[:offset][is_delta[:offset]]
    is_nonzero = np.tile([False, True], len(run_lengths) // 2).repeat(run_lengths)
    depth = np.zeros(pixel_count, np.uint16)
    depth[is_nonzero] = np.cumsum((zigzag >> 1) ^ -(zigzag & 1), dtype=np.int32)
    return depth.reshape(height, width)


def _decode_varints(words: np.ndarray) -> np.ndarray:
    """Decode the variable-length integers in uint32 `words`, each read from its highest nibble.

    A nibble has a continuation bit and three data bits. The least significant nibble comes first.
    """
    octets = words.astype(">u4").view(np.uint8)
    nibbles = np.column_stack([octets >> 4, octets & 15]).ravel()
    ends = np.flatnonzero(nibbles < 8)
    lengths = np.diff(ends, prepend=-1)
    values = nibbles[ends].astype(np.int32)
    unfinished = np.flatnonzero(lengths > 1)
    for offset in range(1, 11):
        values[unfinished] = values[unfinished] << 3 | nibbles[ends[unfinished] - offset] & 7
        unfinished = unfinished[lengths[unfinished] > offset + 1]
    return values
