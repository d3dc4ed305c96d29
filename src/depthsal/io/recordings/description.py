"""The description of a recording that `depthsal inspect` reports."""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import asdict
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from depthsal.errors import DepthsalError, require_extra
from depthsal.io.calibration.extrinsics import read_rigid_transform
from depthsal.io.options import ReadOptions
from depthsal.io.recordings.frames import FrameReader
from depthsal.io.recordings.opening import open_recording
from depthsal.io.recordings.recording import Recording
from depthsal.io.recordings.timeline import list_intervals
from depthsal.io.rosbag.bag_calibration import read_topic_intrinsics
from depthsal.io.rosbag.bag_files import is_bag
from depthsal.io.rosbag.clock import BagClock
from depthsal.io.rosbag.topics import list_image_topics
from depthsal.io.suffixes import VIDEO_SUFFIXES
from depthsal.scene import Scene

_MODALITIES = ("colour", "depth")


class RecordingDescription(NamedTuple):
    """The result of `describe_recording`. `metadata` contains only JSON values."""

    metadata: dict[str, Any]
    scene: Scene | None
    """The first frame with depth, or else the first frame. If it is None, `notes` explains why."""
    notes: list[str]
    files: list[Path]


def is_recording(path: Path) -> bool:
    """Return whether `path` is a directory, or has the suffix of a bag or a video."""
    return path.is_dir() or is_bag(path) or path.suffix.lower() in VIDEO_SUFFIXES


def describe_recording(
    path: Path, depth: Path | None, options: ReadOptions, topic: str | None, depth_topic: str | None
) -> RecordingDescription:
    """Describe `path`. A bag's topics are listed even if reading it requires more `options`."""
    metadata: dict[str, Any] = {"streams": [], "other_topics": {}}
    metadata |= dict.fromkeys(("frames", "frames_with_depth", "extrinsics"))
    if is_bag(path) and path.exists():
        metadata |= _describe_bag(path, options.rectified)
    try:
        with closing(open_recording(path, depth, options, topic, depth_topic)) as recording:
            scene = _inspect_frames(recording, metadata)
    except DepthsalError as error:
        if not (metadata["streams"] or metadata["other_topics"]):
            raise
        note = f"The recording cannot be tracked with these options: {error}"
        return RecordingDescription(metadata, None, [note], [path])
    return RecordingDescription(
        metadata, scene, recording.describe_skipped_messages(), recording.files
    )


def _inspect_frames(recording: Recording, metadata: dict[str, Any]) -> Scene:
    """Add the streams and frame counts of `recording` to `metadata`, and return a sample scene."""
    modalities = dict(zip(recording.topics, _MODALITIES, strict=False))
    for entry in metadata["streams"]:
        entry["use"] = modalities.get(entry["name"])
    for stream, modality in zip(recording.streams, _MODALITIES, strict=False):
        entry = _describe_stream(stream.name, stream.format, stream.times, bool(stream.clock))
        metadata["streams"].append(entry | {"use": modality})
    frames, metadata["frames"] = FrameReader(recording, report_topics=False), recording.frame_count
    if (extrinsics := recording.options.extrinsics) is not None:
        metadata["extrinsics"] = read_rigid_transform(extrinsics).tolist()
    sample_index = 0
    if recording.depth_name:
        indices = [index for index, (*_, depth) in enumerate(recording.iter_pairs()) if depth]
        metadata["frames_with_depth"], sample_index = len(indices), indices[0]
    for frame in frames:
        if frame.scene.depth or frame.frame_index >= sample_index:
            break
    return frame.scene


def _describe_bag(path: Path, rectified: bool | None) -> dict[str, Any]:
    with require_extra("ros"):
        from depthsal.io.rosbag.bag import Bag

    streams = []
    with closing(Bag(path)) as bag:
        for topic in list_image_topics(bag):
            times = []
            if bag.message_types[topic.name].endswith("Image") and bag.read_first(topic.name):
                messages = BagClock(bag, [topic.name]).assign_times(bag.read_messages(topic.name))
                times = [time for time, _ in messages]
            entry = _describe_stream(topic.name, topic.encoding, times)
            if topic.error:
                entry |= {"frames": bag.message_counts[topic.name], "error": topic.error}
            else:
                entry["width"], entry["height"] = topic.size
                with suppress(DepthsalError):  # a note reports it if the intrinsics are needed
                    intrinsics = read_topic_intrinsics(bag, topic, rectified)
                    entry["camera"] = intrinsics and asdict(intrinsics)
            streams.append(entry)
    other_topics = sorted(bag.message_counts.keys() - {entry["name"] for entry in streams})
    message_counts = {name: bag.message_counts[name] for name in other_topics}
    return {"streams": streams, "other_topics": message_counts}


def _describe_stream(
    name: str, format: str, times: Sequence[float], has_timestamps: bool = True
) -> dict[str, Any]:
    """Summarize a stream. A gap of n median intervals in `times` counts as n - 1 dropped frames."""
    entry: dict[str, Any] = {"name": name, "use": None, "format": format, "frames": len(times)}
    entry |= dict.fromkeys(("width", "height", "seconds", "rate", "dropped", "camera", "error"))
    if has_timestamps and (intervals := list_intervals(times)):
        median_interval, duration = median(intervals), sum(intervals)
        dropped_count = sum(max(0, round(interval / median_interval) - 1) for interval in intervals)
        fps = round((len(intervals) + dropped_count) / duration, 3)
        entry |= {"seconds": round(duration, 3), "rate": fps, "dropped": dropped_count}
    return entry
