"""The entry points that open a path as a bag, a video or a directory of frames."""

import os
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from depthsal.errors import (
    DepthsalError,
    UsageError,
    format_option,
    make_conflict_error,
    require_extra,
)
from depthsal.io.discovery.pairs import is_pipe
from depthsal.io.options import ReadOptions
from depthsal.io.recordings.files import open_directory_recording, open_video_recording
from depthsal.io.recordings.frames import FrameReader
from depthsal.io.recordings.recording import Recording
from depthsal.io.rosbag.bag_files import is_bag
from depthsal.scene import Scene, is_positive_number


def read_recording(
    path: str | os.PathLike[str],
    depth: str | os.PathLike[str] | None = None,
    *,
    topic: str | None = None,
    depth_topic: str | None = None,
    fps: float | None = None,
    **options: Any,
) -> Iterator[tuple[float, Scene]]:
    """Lazily yield the time, in seconds since the first frame, and the scene of each frame.

    Depth is paired by time, and registered if the recording calibrates two cameras. A frame without
    matching depth has a note instead. The invalid messages of a bag are skipped, and counted in
    the notes of the last scene. Each scene has its source's `timestamp_ns` and `frame_id`, or None.

    Args:
        path: A bag, a video, or a directory of frames.
        depth: A video or a directory with the depth for a video or a directory.
        topic: The colour topic of a bag with several cameras.
        depth_topic: The depth topic of a bag.
        fps: The frame rate of a directory. It overrides the timestamps in the file names.
        options: The reading options of `Predictor.__call__`, such as `depth_scale` and
            `intrinsics`. They override the recording's metadata.

    Raises:
        DepthsalError: The recording cannot be read. A corrupt frame of a video or a directory
            raises when it is reached.
    """
    depth_path = None if depth is None else Path(depth)
    read_options = ReadOptions(**options)
    recording = open_recording(Path(path), depth_path, read_options, topic, depth_topic, fps)

    def iter_scenes() -> Iterator[tuple[float, Scene]]:
        with closing(recording):
            for frame in FrameReader(recording, report_topics=False):
                yield float(frame.time), frame.scene

    return iter_scenes()


def open_recording(
    path: Path,
    depth: Path | None,
    options: ReadOptions,
    topic: str | None = None,
    depth_topic: str | None = None,
    fps: float | None = None,
) -> Recording:
    """Validate the arguments of `read_recording` and open `path`. The caller closes the result."""
    for name, value in (("depth", depth), ("depth_topic", depth_topic)):
        if value is not None and options.no_depth:
            raise make_conflict_error(name, "no_depth")
    if fps is not None and not (is_positive_number(fps) and 0.01 <= fps <= 1000):
        raise UsageError(f"{format_option('fps')} must be a number in [0.01, 1000], got {fps}")
    for input_path in filter(None, (path, depth)):
        if is_pipe(input_path):
            raise UsageError("a video is read more than once, so it cannot be read from a pipe")
        if not input_path.exists():
            raise DepthsalError(f"{input_path}: no such file or directory")
    if fps is not None and (is_bag(path) or not path.is_dir()):
        raise UsageError(
            f"{format_option('fps')} requires a directory of frames; {path} has timestamps"
        )
    if depth and (is_bag(path) or is_bag(depth)):
        raise UsageError(
            f"a bag must be the only input; {format_option('depth_topic')} selects its depth"
        )
    if is_bag(path):
        with require_extra("ros"):
            from depthsal.io.recordings.bags import open_bag_recording
        return open_bag_recording(path, topic, depth_topic, options)
    if topic or depth_topic:
        raise UsageError(f"{format_option('topic' if topic else 'depth_topic')} requires a bag")
    if path.is_dir():
        return open_directory_recording(path, depth, fps, options)
    return open_video_recording(path, depth, options)
