"""Conversion of decoded frames to colour or depth arrays, and their display metadata."""

import re

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import Colorspace

from depthsal.io.video.decoding import set_log_level
from depthsal.ops.colour_spaces import convert_cicp_to_srgb, needs_srgb_conversion

_EXIF_ORIENTATIONS = {
    (1, 0, 0, 1): 1,
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}
"""Maps the signs of a display matrix's top left 2×2 block to an EXIF orientation."""
_H273_UNSPECIFIED = 2  # ITU-T H.273's code point for an unspecified colour property


def convert_colour_frame(frame: av.VideoFrame) -> np.ndarray:
    """Return `frame` as uint8 RGB or RGBA (h, w, 3 or 4). HDR and wide gamut become sRGB."""
    code_points = frame.color_primaries, frame.color_trc
    if not needs_srgb_conversion(*code_points):
        return _to_array(frame, "rgba" if _has_alpha(frame) else "rgb24")
    rgb = convert_cicp_to_srgb(_to_array(frame, "rgb48le"), *code_points)
    return np.dstack([rgb, _to_array(frame, "rgba")[..., 3]]) if _has_alpha(frame) else rgb


def convert_depth_frame(frame: av.VideoFrame) -> np.ndarray:
    """Return the stored values (h, w) of a greyscale `frame`, or the channels of any other."""
    if frame.format.name.startswith("gray"):
        return frame.to_ndarray()
    if frame.format.is_rgb and frame.format.components[0].bits == 16:
        return _to_array(frame, "rgb48le")
    return _to_array(frame, "rgba" if _has_alpha(frame) else "rgb24")


def read_orientation(frame: av.VideoFrame) -> int:
    """Return the EXIF orientation that makes `frame` upright."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return 1
    block = np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]]
    signs = np.sign(block) * (abs(block) > abs(block).max() / 2)
    return _EXIF_ORIENTATIONS.get(tuple(signs.tolist()), 1)


def read_crop(container: InputContainer, stream: av.VideoStream) -> tuple[int, ...]:
    """Return the container's crop of `stream` (left, right, top, bottom), e.g. a clean aperture.

    PyAV has no property for it, so it is parsed from FFmpeg's description of `container`.
    """
    with set_log_level(av.logging.INFO):
        description = container.dumps_format()
    section = rf"Stream #0:{stream.index}\b(?:(?!Stream #).)*?"
    match = re.search(section + r"Frame Cropping: (\d+)/(\d+)/(\d+)/(\d+)", description, re.DOTALL)
    crop = tuple(map(int, match.groups())) if match else (0, 0, 0, 0)
    codec = stream.codec_context
    return crop if sum(crop[:2]) < codec.width and sum(crop[2:]) < codec.height else (0, 0, 0, 0)


def _to_array(frame: av.VideoFrame, pixel_format: str) -> np.ndarray:
    """Convert `frame`. As in players, an untagged frame is BT.709 if it is HD, or else BT.601."""
    is_hd = frame.width >= 1280 or frame.height > 576
    is_untagged = frame.colorspace == _H273_UNSPECIFIED and not frame.format.is_rgb
    matrix = Colorspace.ITU709 if is_hd and is_untagged else None
    return frame.to_ndarray(format=pixel_format, src_colorspace=matrix, threads=1)


def _has_alpha(frame: av.VideoFrame) -> bool:
    return frame.format.has_palette or any(channel.is_alpha for channel in frame.format.components)
