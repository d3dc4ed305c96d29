"""Opening of a ROS bag as a `Recording`."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from depthsal.errors import DepthsalError, UsageError, format_option
from depthsal.io.options import ReadOptions
from depthsal.io.recordings.recording import Capture, CapturePairs, InvalidMessageError, Recording
from depthsal.io.recordings.rig import VaryingRig, merge_rig_options
from depthsal.io.recordings.streams import estimate_fps
from depthsal.io.recordings.timeline import compute_time_tolerance, pair_by_time
from depthsal.io.rosbag.bag import Bag
from depthsal.io.rosbag.bag_calibration import BagCalibration
from depthsal.io.rosbag.bag_files import ROS2_METADATA_NAME
from depthsal.io.rosbag.clock import BagClock
from depthsal.io.rosbag.images import decode_image_message
from depthsal.io.rosbag.topics import (
    ImageTopic,
    describe_unused_depth,
    list_image_topics,
    select_topics,
)
from depthsal.io.sources import prefix_errors


def open_bag_recording(
    path: Path, topic: str | None, depth_topic: str | None, options: ReadOptions
) -> Recording:
    """Open the bag at `path`. The other arguments override what is detected in it."""
    with ExitStack() as stack:
        bag = stack.enter_context(closing(Bag(path)))
        topics = list_image_topics(bag)
        try:
            colour, depth = select_topics(topics, topic, depth_topic, not options.no_depth)
        except DepthsalError as error:
            error_type = UsageError if isinstance(error, UsageError) else DepthsalError
            raise error_type(f"{path}: {error}") from error
        topic_names = (colour.name, depth.name) if depth else (colour.name,)
        clock = BagClock(bag, topic_names)
        calibration = BagCalibration(bag, colour, depth, clock, options)
        rig = calibration.look_up_rig(clock.sample_times[0][0], clock.sample_times[-1][0])
        varying_rig = VaryingRig(calibration.look_up_rig, options)
        options = merge_rig_options(options, rig, path)
        depth_bag = stack.enter_context(closing(Bag(path))) if depth else None
        if depth_bag:
            depth_bag.skipped_messages = bag.skipped_messages

        def iter_pairs() -> CapturePairs:
            depths = _iter_captures(depth_bag, depth, clock) if depth and depth_bag else ()
            tolerance = compute_time_tolerance(clock.sample_times[0], clock.sample_times[-1])
            images = (
                (time, image._replace(frame_id=calibration.resolve_frame_id(image.frame_id, time)))
                for time, image in _iter_captures(bag, colour, clock)
            )
            return pair_by_time(images, depths, tolerance)

        notes = calibration.notes
        if not (depth or options.no_depth):
            notes += describe_unused_depth([item for item in topics if item != colour])
        if depth and not clock.uses_stamps:
            notes.append(
                "The header stamps are missing or on different clocks, so colour and depth were "
                "paired by receive time."
            )
        if depth and options.intrinsics is None:
            notes.append(
                f"The bag has no intrinsics for {colour.name}; for 3D positions and sizes, pass "
                f"{format_option('intrinsics')}."
            )
        has_other_streams = any(
            item != colour and item.modality in ("colour", "grey") for item in topics
        )
        return Recording(
            path,
            bag.message_counts[colour.name],
            estimate_fps(clock.sample_times[0]),
            iter_pairs,
            options,
            [*bag.files, *path.glob(ROS2_METADATA_NAME)],
            depth_name=depth.name if depth else "",
            topics=topic_names,
            stream_name=colour.name if has_other_streams else "",
            directories=[path] if path.is_dir() else [],
            notes=notes,
            varying_rig=varying_rig,
            describe_skipped_messages=partial(_describe_skipped_messages, bag, colour, depth),
            exit_stack=stack.pop_all(),
        )


def _iter_captures(bag: Bag, topic: ImageTopic, clock: BagClock) -> Iterator[tuple[float, Capture]]:
    def decode_message(time: float, message: Any) -> np.ndarray:
        try:
            with prefix_errors("it cannot be decoded"):
                pixels = decode_image_message(message)
            is_depth = pixels.dtype != np.uint8
            if (is_depth, pixels.dtype.kind == "f") != (topic.modality == "depth", topic.is_float):
                raise DepthsalError(f"its encoding differs from the topic's, {topic.encoding}")
        except DepthsalError as error:
            bag.skipped_messages[topic.name][time] = str(error)
            raise InvalidMessageError(f"{topic.name}: {error}") from error
        return pixels

    for time, message in clock.assign_times(bag.read_messages(topic.name)):
        load, header = partial(decode_message, time, message), message.header
        stamp = header.stamp.sec * 10**9 + header.stamp.nanosec
        is_set = stamp or (time == 0 and clock.uses_stamps)  # only a simulated clock starts at 0
        yield (
            time,
            Capture(
                load, time=time, timestamp_ns=stamp if is_set else None, frame_id=header.frame_id
            ),
        )


def _describe_skipped_messages(bag: Bag, colour: ImageTopic, depth: ImageTopic | None) -> list[str]:
    """Count the invalid messages of `colour`, `depth`, their `camera_info` and the transforms."""
    selected, notes = [colour, depth] if depth else [colour], []
    for name, causes in bag.skipped_messages.items():
        type_name = bag.message_types[name]
        if type_name == "CameraInfo":
            is_used = any(name.rpartition("/")[0] == topic.namespace for topic in selected)
        else:
            is_used = "Image" not in type_name or any(name == topic.name for topic in selected)
        if causes and is_used:
            counts = f"{len(causes)} of {bag.message_counts[name]}"
            notes.append(
                f"In total, {counts} messages of {name} were skipped: {causes[min(causes)]}."
            )
    return notes
