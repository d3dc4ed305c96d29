"""Encoding of images as a video, with the timestamps and audio of their source video."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.container import OutputContainer
from av.video.frame import PictureType
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc

from depthsal.errors import DepthsalError
from depthsal.io.video.audio import AudioCopier
from depthsal.io.video.formats import VIDEO_FORMATS, VideoFormat
from depthsal.io.video.reader import VideoReader, open_container
from depthsal.ops.colour_spaces import needs_srgb_conversion
from depthsal.parallel import count_available_cores

_DEFAULT_TIME_BASE = Fraction(1, 90_000)
_CONTAINER_OPTIONS = {
    ".mp4": {"movflags": "+faststart"},
    ".mkv": {"write_crc32": "0"},  # the checksum in the comment is patched in after muxing
}


def write_video(
    path: Path,
    frames: Iterable[tuple[np.ndarray, Fraction]],
    fps: Fraction,
    source: VideoReader | None,
    comment: str,
) -> None:
    """Write `frames`: equally sized grey, RGB or RGBA images, with seconds since the first one.

    The suffix of `path` selects one of `VIDEO_FORMATS`. The audio, duration and colour tags of
    `source` are copied; its other metadata is not.
    """
    suffix = path.suffix.lower()
    format, options = VIDEO_FORMATS[suffix], _CONTAINER_OPTIONS.get(suffix, {})
    stream = audio = None
    lead_time = Fraction(0)
    durations: dict[int | None, Fraction] = {}
    with ExitStack() as stack:
        try:
            output = av.open(f"file:{path}", "w", container_options=options)
            stack.enter_context(output).metadata["comment"] = comment
            for pixels, time in frames:
                if stream is None:
                    stream = _add_video_stream(output, format, pixels, fps, source)
                    if source:
                        container = stack.enter_context(open_container(source.path))
                        first_time, last_time = source.times[0], source.times[-1]
                        audio = AudioCopier(container, output, format, first_time)
                        lead_time = audio.lead_time
                        last_pts = round((lead_time + last_time - first_time) / source.time_base)
                        durations = {last_pts: source.end_time - last_time}
                frame = _to_frame(pixels, lead_time + time, stream)
                _encode_frame(output, stream, frame, fps, durations)
                if audio:
                    audio.write_until(lead_time + time)
            if stream:
                _encode_frame(output, stream, None, fps, durations)
            if audio:
                audio.flush()
            output.close()
        except av.FFmpegError as error:
            raise DepthsalError(f"the video cannot be written: {error.strerror}") from error


def _add_video_stream(
    output: OutputContainer,
    format: VideoFormat,
    pixels: np.ndarray,
    fps: Fraction,
    source: VideoReader | None,
) -> av.VideoStream:
    encoder = (pixels.shape[2:] == (4,) and format.alpha_encoder) or format.opaque_encoder
    stream = output.add_stream(encoder.codec, fps, dict(encoder.options))
    assert isinstance(stream, av.VideoStream)
    codec = stream.codec_context
    codec.height, codec.width = pixels.shape[:2]
    codec.pix_fmt = encoder.pixel_format
    if format.is_lossless and pixels.ndim == 2:
        codec.pix_fmt = _get_pixel_format(pixels)
    elif encoder.codec == "libx264":  # 4:2:0, which all players support, needs even dimensions
        codec.height, codec.width = (length + length % 2 for length in pixels.shape[:2])
    stream.time_base = codec.time_base = source.time_base if source else _DEFAULT_TIME_BASE
    codec.thread_type, codec.thread_count = "AUTO", count_available_cores()
    if not format.is_lossless:
        codec.colorspace, codec.color_range = Colorspace.ITU709, ColorRange.MPEG
    if pixels.ndim == 3:
        srgb_tags = ColorPrimaries.BT709, ColorTrc.IEC61966_2_1
        source_tags = (
            source and not needs_srgb_conversion(*source.colour_tags) and source.colour_tags
        )
        codec.color_primaries, codec.color_trc = source_tags or srgb_tags
    return stream


def _get_pixel_format(pixels: np.ndarray) -> str:
    if pixels.ndim == 2:
        return "gray" if pixels.dtype == np.uint8 else "gray16le"
    return "rgba" if pixels.shape[2] == 4 else "rgb24"


def _to_frame(pixels: np.ndarray, time: Fraction, stream: av.VideoStream) -> av.VideoFrame:
    codec = stream.codec_context
    if str(codec.pix_fmt).startswith("yuv"):
        pixels = np.dstack([pixels] * 3) if pixels.ndim == 2 else pixels
        pad_y, pad_x = codec.height - pixels.shape[0], codec.width - pixels.shape[1]
        if pad_y or pad_x:
            pixels = np.pad(pixels, ((0, pad_y), (0, pad_x), (0, 0)), "edge")
        frame = av.VideoFrame.from_ndarray(pixels, _get_pixel_format(pixels)).reformat(
            format=codec.pix_fmt, dst_colorspace=Colorspace.ITU709, dst_color_range=ColorRange.MPEG
        )
    else:
        frame = av.VideoFrame.from_ndarray(pixels, _get_pixel_format(pixels))
    frame.time_base = time_base = codec.time_base
    frame.pts = round(time / time_base)
    return frame


def _encode_frame(
    output: OutputContainer,
    stream: av.VideoStream,
    frame: av.VideoFrame | None,
    fps: Fraction,
    durations: Mapping[int | None, Fraction],
) -> None:
    """Mux `frame`, or flush on None. `durations` maps a pts to seconds, overriding 1 / `fps`."""
    if frame and durations.get(frame.pts, 0) > 1.5 / fps:
        frame.pict_type = PictureType.I  # MP4 has an explicit duration only for its last packet
    for packet in stream.encode(frame):
        # Without a duration, the last frame would never be displayed.
        packet.duration = max(1, round(durations.get(packet.pts, 1 / fps) / packet.time_base))
        output.mux(packet)
