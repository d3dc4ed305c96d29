"""Decoding of `sensor_msgs/Image` and `sensor_msgs/CompressedImage` messages.

The encodings follow sensor_msgs' `image_encodings` and `image_transport_plugins`.
"""

import io
import re
import struct
from typing import Any

import numpy as np

from depthsal.arrays import UInt8Array
from depthsal.errors import DepthsalError
from depthsal.io.images import decode_pixels, open_image
from depthsal.io.rosbag.rvl import decode_rvl
from depthsal.io.sources import validate_image_size

_OPENCV_ALIASES = {"8uc1": "mono8", "8uc3": "bgr8", "8uc4": "bgra8", "16uc1": "mono16"}
_REALSENSE_ALIASES = {"z16": "mono16", "y16": "mono16", "y8": "mono8"}
_INTEGER_ENCODING = re.compile(r"(rgba?|bgra?|mono|bayer_[rgb]{4})(8|16)")
_LUMA_BYTE_INDICES = {"yuv422": 1, "uyvy": 1, "yuv422_yuy2": 0, "yuyv": 0}
"""Maps a YUV 4:2:2 encoding to the index of luma within each pixel's two bytes."""
_VIDEO_CODEC = re.compile(r"[hx]\.?26[45]|hevc|av1|vp[89]|theora")
_PNG_MAGIC = b"\x89PNG"


def decode_image_message(message: Any) -> np.ndarray:
    """Return `message` as uint8 RGB (h, w, 3), or as the values (h, w) of its only channel.

    A fourth channel is dropped: cameras use it as padding, and some fill it with 0.
    """
    if not hasattr(message, "format"):
        return _decode_raw_image(message)
    if _VIDEO_CODEC.search(message.format.lower()):
        raise DepthsalError(
            "it contains video packets, which depthsal does not decode. Record JPEG or raw images"
        )
    encoding, _, codec = message.format.lower().partition(";")
    data = message.data.tobytes()
    if "compresseddepth" in message.format.lower():
        return _decode_compressed_depth(data, encoding, codec)
    pixels = _decode_file(data)
    if encoding.startswith("bayer_") and pixels.ndim == 2:
        return _demosaic_bilinear(_to_uint8(pixels), encoding[6:10])
    if pixels.ndim == 2:
        return pixels
    # The publisher encodes with OpenCV, which interprets its input as BGR. Unless `codec` names
    # the channel order of that input, it is the order of `encoding`.
    is_unconverted_rgb = encoding.startswith("rgb") and codec and "compressed bgr" not in codec
    return (
        pixels[..., 2::-1] if "compressed rgb" in codec or is_unconverted_rgb else pixels[..., :3]
    )


def _decode_raw_image(message: Any) -> np.ndarray:
    validate_image_size(message.width, message.height)
    encoding = (_OPENCV_ALIASES | _REALSENSE_ALIASES).get(
        message.encoding.lower(), message.encoding.lower()
    )
    if encoding in ("32fc1", "64fc1"):
        return _unpack_rows(message, f"f{int(encoding[:2]) // 8}", 1)[..., 0]
    if encoding in _LUMA_BYTE_INDICES:
        packed, luma_index = _unpack_rows(message, "u1", 2), _LUMA_BYTE_INDICES[encoding]
        chroma = packed[..., 1 - luma_index]
        return _convert_yuv422(packed[..., luma_index], chroma[:, 0::2], chroma[:, 1::2])
    if not (match := _INTEGER_ENCODING.fullmatch(encoding)):
        raise DepthsalError(f"the encoding {message.encoding!r} is not supported")
    layout, dtype = match[1], f"u{int(match[2]) // 8}"
    if layout == "mono":
        return _unpack_rows(message, dtype, 1)[..., 0]
    if layout.startswith("bayer_"):
        return _demosaic_bilinear(_to_uint8(_unpack_rows(message, dtype, 1)[..., 0]), layout[6:])
    pixels = _to_uint8(_unpack_rows(message, dtype, len(layout)))
    if layout == "rgb":
        return pixels
    return np.dstack([pixels[..., layout.index(channel)] for channel in "rgb"])


def _unpack_rows(message: Any, dtype: str, channel_count: int) -> np.ndarray:
    """Return `message.data` as (h, w, `channel_count`) in native byte order, without padding."""
    stored_dtype = np.dtype((">" if message.is_bigendian else "<") + dtype)
    height, width = message.height, message.width
    row_bytes = width * channel_count * stored_dtype.itemsize
    # Some drivers set `step` in pixels, or not at all.
    is_step_valid = row_bytes <= message.step <= len(message.data) // height
    stride = message.step if is_step_valid else len(message.data) // height
    if stride < row_bytes:
        raise DepthsalError(f"the message has too few bytes for {width}×{height} pixels")
    if not is_step_valid and stride > row_bytes and len(message.data) % height:
        raise DepthsalError(f"step={message.step} does not match {len(message.data)} bytes")
    rows = np.ascontiguousarray(message.data[: height * stride].reshape(height, -1)[:, :row_bytes])
    return rows.view(stored_dtype).astype(dtype, copy=False).reshape(height, width, channel_count)


def _to_uint8(pixels: np.ndarray) -> UInt8Array:
    return pixels if pixels.dtype == np.uint8 else (pixels >> 8).astype(np.uint8)


def _decode_file(data: bytes) -> np.ndarray:
    return decode_pixels(open_image(io.BytesIO(data)))


def _decode_compressed_depth(data: bytes, encoding: str, codec: str) -> np.ndarray:
    """Decode `data`, a 12-byte header and PNG or RVL. Floats are stored as uint16 inverse depth."""
    header, data = (b"", data) if data.startswith(_PNG_MAGIC) else (data[:12], data[12:])
    codes = decode_rvl(data) if "rvl" in codec else _decode_file(data).astype(np.uint16, copy=False)
    if not (header and encoding.startswith("32f")):
        return codes
    _, factor, offset = struct.unpack("<iff", header)
    with np.errstate(divide="ignore"):
        return np.where(codes > 0, factor / (codes.astype(np.float32) - offset), np.nan)


def _demosaic_bilinear(mosaic: UInt8Array, pattern: str) -> UInt8Array:
    """Return RGB (h, w, 3) for `mosaic` (h, w), whose top left 2×2 is `pattern`, e.g. "rggb"."""
    padded = np.pad(mosaic, 2, "reflect")
    rgb = np.empty((*mosaic.shape, 3), np.uint8)
    for channel, colour in enumerate("rgb"):
        samples = np.zeros(padded.shape, np.uint16)
        for y, x in (divmod(index, 2) for index, name in enumerate(pattern) if name == colour):
            samples[y::2, x::2] = padded[y::2, x::2]
        row_sums = samples[:, 1:-3] + 2 * samples[:, 2:-2] + samples[:, 3:-1]
        if colour == "g":  # green uses the 4-neighbourhood; red and blue use the 8-neighbourhood
            total = row_sums[2:-2] + (samples[1:-3] + 2 * samples[2:-2] + samples[3:-1])[:, 2:-2]
        else:
            total = row_sums[1:-3] + 2 * row_sums[2:-2] + row_sums[3:-1]
        rgb[..., channel] = (total + 2) >> 2
    return rgb


def _convert_yuv422(y: UInt8Array, u: UInt8Array, v: UInt8Array) -> UInt8Array:
    """Convert limited-range BT.601, `y` (h, w) with `u` and `v` (h, w / 2), to RGB (h, w, 3)."""
    luma = np.float32(255 / 219) * (np.maximum(y, 16) - np.float32(16)) + np.float32(0.5)
    cb, cr = u - np.float32(128), v - np.float32(128)
    offsets = 1.596 * cr, -0.392 * cb - 0.813 * cr, 2.017 * cb
    channels = (luma + offset.repeat(2, axis=1) for offset in offsets)
    return np.dstack([channel.clip(0, 255).astype(np.uint8) for channel in channels])
