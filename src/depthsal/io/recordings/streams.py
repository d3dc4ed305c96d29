"""Frame streams from a video track or a directory, and the pairing of colour with depth."""

import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import partial
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING

from depthsal.errors import DepthsalError, require_extra
from depthsal.io.pairing.filenames import parse_timestamp, split_stem
from depthsal.io.recordings.recording import DEFAULT_FPS, Capture, CapturePairs, Stream
from depthsal.io.recordings.timeline import compute_time_tolerance, list_intervals, pair_by_time
from depthsal.io.recordings.timestamps import parse_name_timestamps, read_index_timestamps

if TYPE_CHECKING:
    from depthsal.io.video.reader import VideoReader


def open_video(path: Path, track_index: int | None = None) -> VideoReader:
    with require_extra("video"):
        from depthsal.io.video.reader import VideoReader
    return VideoReader(path, track_index)


def create_video_stream(video: VideoReader, *, is_depth: bool = False) -> Stream:
    def iter_captures() -> Iterator[tuple[float, Capture]]:
        for frame in video.read_frames():
            load = frame.to_depth if is_depth else frame.to_image
            capture = Capture(load, frame.transform, timestamp_ns=frame.timestamp_ns)
            yield float(frame.time - video.reorder_delay), capture

    times = [float(time - video.reorder_delay) for time in video.times]
    clock = "recording" if video.has_timestamps else None
    clock = "broadcast" if video.has_arbitrary_start else clock
    return Stream(str(video.path), video.format, times, iter_captures, clock)


def create_file_stream(
    directory: Path,
    files: Sequence[Path],
    fps: float | None = None,
    notes: Sequence[tuple[str, ...]] = (),
) -> Stream:
    """Return a stream of the sorted `files`. `fps` sets its times, but not `timestamp_ns`."""
    name_stamps, index_stamps = parse_name_timestamps(files), read_index_timestamps(directory)
    stamps = [
        index_stamps.get(path.name, name_stamps[index] if name_stamps else None)
        for index, path in enumerate(files)
    ]
    times = [stamp / 10**9 for stamp in name_stamps or stamps if stamp is not None]
    if fps or len(times) < len(files):
        times = [index / (fps or DEFAULT_FPS) for index in range(len(files))]
    captures = [
        (
            time,
            Capture(partial(Path, path), notes=notes[index] if notes else (), timestamp_ns=stamp),
        )
        for index, (time, stamp, path) in enumerate(zip(times, stamps, files, strict=True))
    ]
    clock = "recording" if name_stamps and not fps else None
    format = ", ".join(sorted({path.suffix.lower() for path in files})) + " files"
    return Stream(str(directory), format, times, captures.copy, clock)


def sort_frame_files(files: Sequence[Path]) -> list[Path]:
    """Sort `files` by the timestamps in their names, or else in natural order.

    >>> [path.stem for path in sort_frame_files([Path("f10.png"), Path("f9.png")])]
    ['f9', 'f10']
    """

    def get_natural_key(path: Path) -> tuple[list[tuple[int, str]], str]:
        words = split_stem(path.stem)
        return [(int(word), "") if word.isdecimal() else (-1, word) for word in words], path.name

    files = sorted(files, key=get_natural_key)
    if any(parse_timestamp(path.stem) is None for path in files):
        return files
    return sorted(files, key=lambda path: parse_timestamp(path.stem) or 0)


def estimate_fps(times: Sequence[float]) -> Fraction:
    """Return the frame rate that corresponds to the median interval of `times` in seconds."""
    intervals = list_intervals(times)
    return Fraction(1 / median(intervals) if intervals else DEFAULT_FPS).limit_denominator(1001)


def pair_streams(rgb: Stream, depth: Stream | None) -> tuple[Callable[[], CapturePairs], list[str]]:
    """Return a function that yields each frame of `rgb` with its `depth`, and notes for the user.

    Frames are paired by time, or by index if either stream has no timestamps.
    """
    if depth is None:
        return lambda: ((time, image, None) for time, image in rgb.iter_captures()), []
    if not (rgb.clock and depth.clock):
        if len(rgb.times) != len(depth.times):
            untimed = depth if rgb.clock else rgb
            raise DepthsalError(
                f"{rgb.name} has {len(rgb.times)} frames, but {depth.name} has "
                f"{len(depth.times)}, and {untimed.name} has no timestamps by which to pair them"
            )
        return partial(_pair_by_index, rgb, depth), []
    tolerance, offset, notes = compute_time_tolerance(rgb.times, depth.times), 0.0, []
    names = f"{rgb.name} and {depth.name}"
    gap_seconds = max(rgb.times[0], depth.times[0]) - min(rgb.times[-1], depth.times[-1])
    if rgb.clock != depth.clock or gap_seconds > 60:
        offset = rgb.times[0] - depth.times[0]
        notes.append(f"{names} have different clocks; they were assumed to start together.")
    rgb_fps, depth_fps = float(estimate_fps(rgb.times)), float(estimate_fps(depth.times))
    if len(rgb.times) == len(depth.times) and not math.isclose(rgb_fps, depth_fps, rel_tol=0.1):
        notes.append(
            f"{names} have equal frame counts, but {rgb_fps:.3g} and {depth_fps:.3g} fps. "
            "They were paired by time; check both frame rates."
        )

    def iter_pairs() -> CapturePairs:
        shifted_depth = ((time + offset, capture) for time, capture in depth.iter_captures())
        return pair_by_time(rgb.iter_captures(), shifted_depth, tolerance)

    return iter_pairs, notes


def _pair_by_index(rgb: Stream, depth: Stream) -> CapturePairs:
    """Zip both streams, rechecking their lengths: a video may have more packets than frames."""
    depth_captures = (capture for _, capture in depth.iter_captures())
    for time, image in rgb.iter_captures():
        if (depth_capture := next(depth_captures, None)) is None:
            raise DepthsalError(f"{depth.name} ends before {rgb.name}")
        yield time, image, depth_capture
    if next(depth_captures, None):
        raise DepthsalError(f"{rgb.name} ends before {depth.name}")
