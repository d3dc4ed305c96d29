"""Decoding of a video stream's packets into intact, progressive frames."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from fractions import Fraction
from itertools import groupby

import av
import av.filter

from depthsal.parallel import count_available_cores

_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
"""WebM stores alpha as side data, which only these decoders read."""


class LeadingPacketFilter:
    """Rejects the undecodable packets at the start of a trimmed video, as players do.

    They reference removed frames: all packets before the first keyframe, and those that follow it
    in decoding order but precede it in presentation order.
    """

    def __init__(self) -> None:
        self._keyframe: av.Packet | None = None
        self._has_started = False

    def is_decodable(self, packet: av.Packet) -> bool:
        """Return whether `packet` can be decoded. Call it once per packet, in stream order."""
        if self._has_started or not packet.size:
            return True
        if self._keyframe is None:
            self._keyframe = packet if packet.is_keyframe else None
            return packet.is_keyframe
        keyframe_pts = self._keyframe.pts
        self._has_started = packet.pts is None or keyframe_pts is None or packet.pts >= keyframe_pts
        return self._has_started


def decode_packets(stream: av.VideoStream, packets: Iterable[av.Packet]) -> Iterator[av.VideoFrame]:
    """Yield the frames in `packets`. A corrupt frame raises instead of being concealed."""
    decoder = stream.codec_context
    if decoder.name in _ALPHA_DECODERS and get_tag(stream, "alpha_mode") not in ("", "0"):
        decoder = av.CodecContext.create(_ALPHA_DECODERS[decoder.name], "r")  # type: ignore[assignment]
    decoder.options = {"err_detect": "crccheck+explode"}
    decoder.thread_count = count_available_cores()
    decoder.thread_type = "SLICE"  # frame threading would not propagate decoding errors
    for packet in filter(LeadingPacketFilter().is_decodable, packets):
        # FFV1, the usual codec for depth, reports a checksum mismatch only in the log.
        with _raise_on_logged_error() if decoder.name == "ffv1" else nullcontext():
            frames = decoder.decode(packet)
        if any(frame.is_corrupt for frame in frames):
            raise av.InvalidDataError(0, "")
        yield from frames


def deinterlace_frames(frames: Iterable[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    """Yield one progressive frame for each of `frames`, with the same timestamp."""
    for (is_interlaced, width, height, format), group in groupby(
        frames, lambda frame: (frame.interlaced_frame, frame.width, frame.height, frame.format.name)
    ):
        if not is_interlaced:
            yield from group
            continue
        graph = av.filter.Graph()
        graph.threads = count_available_cores()
        source = graph.add_buffer(width=width, height=height, format=format, time_base=Fraction(1))
        deinterlacer = graph.add("bwdif", "mode=send_frame")
        graph.link_nodes(source, deinterlacer, graph.add("buffersink")).configure()
        for frame in group:
            graph.vpush(frame)
            yield from _flush_frames(graph)
        graph.vpush(None)
        yield from _flush_frames(graph)


def get_tag(stream: av.stream.Stream, name: str) -> str:
    """Return the tag with the lowercase `name`, or "". Containers differ in letter case."""
    return next((value for key, value in stream.metadata.items() if key.lower() == name), "")


@contextmanager
def set_log_level(level: int) -> Iterator[None]:
    """Enable FFmpeg's log up to `level` within the block. PyAV discards it by default."""
    previous_level = av.logging.get_level()
    av.logging.set_level(max(level, previous_level or 0))
    try:
        yield
    finally:
        av.logging.set_level(previous_level)


def _flush_frames(graph: av.filter.Graph) -> Iterator[av.VideoFrame]:
    with suppress(av.BlockingIOError, av.EOFError):
        while True:
            frame = graph.vpull()
            frame.pts = frame.pts and frame.pts // 2  # bwdif's timestamps count fields
            yield frame


@contextmanager
def _raise_on_logged_error() -> Iterator[None]:
    error_count = av.logging.get_last_error()[0]
    with set_log_level(av.logging.PANIC):
        yield
    if av.logging.get_last_error()[0] > error_count:
        raise av.InvalidDataError(0, "")
