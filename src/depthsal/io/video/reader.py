"""Reading of a video file's frames and timestamps."""

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video.reformatter import Colorspace

from depthsal.errors import DepthsalError
from depthsal.io.sources import prefix_errors, validate_image_size
from depthsal.io.video import conversion, decoding
from depthsal.io.video.display import DisplayTransform

_DEFAULT_FPS = Fraction(30)
_AVI_UNKNOWN_FRAME_COUNT = 2**30
"""The frame count in the header of an AVI that was written to a pipe."""


class VideoFrame(NamedTuple):
    """A decoded frame. `time` is in seconds on the file's clock."""

    time: Fraction
    decoded: av.VideoFrame
    transform: DisplayTransform
    timestamp_ns: int | None = None
    """The stored presentation time, if any. Unlike `time`, it may repeat or decrease."""

    def to_image(self) -> np.ndarray:
        """Return the frame as displayed: uint8 (H, W, 3 or 4)."""
        return self.transform.apply(conversion.convert_colour_frame(self.decoded), interpolate=True)

    def to_depth(self) -> np.ndarray:
        """Return the frame's stored values, in the displayed geometry."""
        return self.transform.apply(conversion.convert_depth_frame(self.decoded))


def open_container(path: Path) -> InputContainer:
    """Open the local file `path`. Neither its name nor a playlist in it can reach the network."""
    return av.open(f"file:{path}", "r", options={"protocol_whitelist": "file"})


class VideoReader:
    """Reads one track of a video file, which is checked for truncation on construction.

    `track_index` is the stream's index in the file; the default is the first that is not depth.
    """

    def __init__(self, path: Path, track_index: int | None = None) -> None:
        self.path = path
        with prefix_errors(str(path)):
            try:
                with open_container(path) as container:
                    stream = self._select_stream(container, track_index)
                    self._read_metadata(container, stream)
                    self._scan_packets(container, stream)
            except (av.InvalidDataError, av.EOFError) as error:
                raise DepthsalError("the file is corrupt, truncated or not a video") from error

    @property
    def frame_count(self) -> int:
        """The number of packets, which exceeds the number of frames in a few formats."""
        return len(self.times)

    def read_frames(self) -> Iterator[VideoFrame]:
        """Yield the frames in presentation order."""
        with prefix_errors(str(self.path)), open_container(self.path) as container:
            stream = container.streams[self.track_index]
            assert isinstance(stream, av.VideoStream)
            index, time = 0, None
            try:
                frames = decoding.decode_packets(stream, container.demux(stream))
                # Deinterlacing a depth map would interpolate distances that were never measured.
                for frame in frames if self.grey_bits > 8 else decoding.deinterlace_frames(frames):
                    validate_image_size(frame.width, frame.height)
                    stored_time = self._get_stored_time(frame, index)
                    if time is None or (stored_time is not None and stored_time > time):
                        time = stored_time or Fraction(0)
                    else:
                        time += 1 / self.fps
                    if self.is_kinect and not frame.format.is_rgb:
                        frame.colorspace = Colorspace.ITU601  # untagged; as in the Kinect SDK
                    shape = frame.height, frame.width
                    orientation = conversion.read_orientation(frame)
                    transform = DisplayTransform(shape, self._crop, self._pixel_aspect, orientation)
                    timestamp_ns = None
                    if self.has_timestamps and stored_time is not None:
                        timestamp_ns = round(stored_time * 10**9)
                    yield VideoFrame(time, frame, transform, timestamp_ns)
                    index += 1
            except av.FFmpegError as error:
                raise DepthsalError(f"frame {index}, or one just after it, is corrupt") from error

    def _get_stored_time(self, frame: av.VideoFrame, index: int) -> Fraction | None:
        if self._has_only_dts:
            return self.times[index] if index < self.frame_count else None
        return None if frame.pts is None else frame.pts * self.time_base

    def _select_stream(self, container: InputContainer, track_index: int | None) -> av.VideoStream:
        if container.format.name == "image2" or container.format.name.endswith("_pipe"):
            raise DepthsalError("the file is a single image; pass a video or a directory of frames")
        streams = [
            stream
            for stream in container.streams.video
            if Disposition.attached_pic not in stream.disposition and stream.codec_context
        ]
        if not streams:
            raise DepthsalError("the file contains no decodable video stream")
        depth_streams = [stream for stream in streams if _is_depth_stream(stream)]
        colour_streams = [stream for stream in streams if stream not in depth_streams]
        self.depth_track_index: int | None = depth_streams[0].index if depth_streams else None
        default_index = (colour_streams or depth_streams)[0].index
        self.track_index = default_index if track_index is None else track_index
        return next(stream for stream in streams if stream.index == self.track_index)

    def _read_metadata(self, container: InputContainer, stream: av.VideoStream) -> None:
        codec = stream.codec_context
        validate_image_size(codec.width or 1, codec.height or 1)
        self.format = f"{codec.name}, {codec.pix_fmt}"
        self.size = codec.width, codec.height
        self.fps = _to_fraction(stream.guessed_rate or stream.average_rate or _DEFAULT_FPS)
        self.time_base = _to_fraction(stream.time_base or 1 / self.fps)
        self.colour_tags = codec.color_primaries, codec.color_trc
        self.grey_bits = _get_grey_bits(stream)
        """The bit depth of a greyscale video, or 0 for colour."""
        self.has_arbitrary_start = bool(container.format.flags & av.format.Flags.ts_discont.value)
        """Whether timestamps start at an arbitrary value, as in a transport stream."""
        tag_names = {key for item in (container, *container.streams) for key in item.metadata}
        self.is_kinect = any(name.upper().startswith("K4A_") for name in tag_names)
        self.attachments = {item.name: item.data for item in container.streams.attachments}
        self._pixel_aspect = _to_fraction(stream.sample_aspect_ratio or Fraction(1))
        self._crop = conversion.read_crop(container, stream)
        # AVI stores decoding timestamps only; FFmpeg's presentation timestamps for it are guesses.
        self._has_only_dts = container.format.name == "avi"

    def _scan_packets(self, container: InputContainer, stream: av.VideoStream) -> None:
        """Collect the frame times of `stream`, and raise if `container` is truncated."""
        timings: list[tuple[int | None, int]] = []
        packet_filter, end, first_dts = decoding.LeadingPacketFilter(), 0.0, None
        for packet in container.demux():
            timestamp = packet.dts if packet.pts is None or self._has_only_dts else packet.pts
            if timestamp is not None:
                end = max(end, float((timestamp + (packet.duration or 0)) * packet.time_base))
            if packet.stream is stream and packet.size and packet_filter.is_decodable(packet):
                if packet.is_corrupt:
                    raise DepthsalError(f"corrupt or truncated data at frame {len(timings)}")
                if not packet.is_discard:
                    first_dts = first_dts if timings else packet.dts
                    timings.append((timestamp, packet.duration or 0))
        duration = (container.duration or 0) / av.time_base
        if container.format.name == "avi":  # FFmpeg scales an AVI's duration to the file's size
            duration = float(stream.frames % _AVI_UNKNOWN_FRAME_COUNT * self.time_base)
        if end < duration - max(0.1, 1.5 / self.fps):
            raise DepthsalError(f"the video is truncated after {end:.2f} of {duration:.2f} seconds")
        if not timings:
            raise DepthsalError("the video contains no frames")
        timed = sorted((pts, ticks) for pts, ticks in timings if pts is not None)
        self.has_timestamps = len(timed) == len(timings)
        """False for a raw elementary stream."""
        self.times = [index / self.fps for index in range(len(timings))]
        if self.has_timestamps:
            self.times = [pts * self.time_base for pts, _ in timed]
        self.reorder_delay = self.times[0] if first_dts == 0 else Fraction(0)
        """The offset of all `times` that the codec's frame reordering causes, in seconds."""
        last_duration = timed[-1][1] * self.time_base if self.has_timestamps else 0
        self.end_time: Fraction = self.times[-1] + (last_duration or 1 / self.fps)


def _to_fraction(ratio: av.AVRational | Fraction) -> Fraction:
    return Fraction(ratio.numerator, ratio.denominator)


def _is_depth_stream(stream: av.VideoStream) -> bool:
    """Classify `stream` by its title if it has one: an Azure Kinect's IR track is 16-bit too."""
    title = decoding.get_tag(stream, "title").lower()
    return "depth" in title if title else _get_grey_bits(stream) >= 16


def _get_grey_bits(stream: av.VideoStream) -> int:
    format = stream.codec_context.format
    return format.components[0].bits if format and format.name.startswith("gray") else 0
