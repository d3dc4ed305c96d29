"""A bag's image topics, and the selection of one camera's colour and depth topics."""

import posixpath
from collections.abc import Callable, Sequence
from itertools import islice
from statistics import mode
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from depthsal.errors import DepthsalError, UsageError, format_option
from depthsal.io.rosbag import topic_names as names
from depthsal.io.rosbag.images import decode_image_message
from depthsal.io.sources import prefix_errors

if TYPE_CHECKING:
    from depthsal.io.rosbag.bag import Bag

_MAX_PROBED_MESSAGE_COUNT = 30
"""A topic is unreadable if none of this many first messages can be decoded."""
_VOTING_MESSAGE_COUNT = 3
_VIDEO_TRANSPORTS = {
    "theora_image_transport/msg/Packet": "Theora",
    "ffmpeg_image_transport_msgs/msg/FFMPEGPacket": "FFmpeg",
    "foxglove_msgs/msg/CompressedVideo": "Foxglove",
}
"""The message types of the image transports that publish video packets."""
_EQUIVALENT_BASENAMES = (
    *("image_color", "image", "image_raw"),
    *("image_rect_color", "image_rect", "image_rect_raw"),
)
"""The names under which image_proc republishes one image, in order of preference."""


class ImageTopic(NamedTuple):
    """An image topic, described from the majority of its first valid messages."""

    name: str
    modality: Literal["colour", "grey", "depth", "unreadable"]
    """Any single channel of more than 8 bits is "depth", although it may be infrared."""
    encoding: str
    size: tuple[int, int]
    """The images' (width, height)."""
    frame_id: str
    """The camera's coordinate frame, or "" if it is unknown."""
    is_float: bool = False
    error: str = ""
    has_camera_info: bool = False

    @property
    def namespace(self) -> str:
        """The namespace that contains the topic's `camera_info`."""
        return names.split_name(self.name)[0]

    @property
    def is_rectified(self) -> bool:
        return names.count_matches(names.RECTIFIED, self.name) > 0

    @property
    def has_depth_name(self) -> bool:
        return names.is_depth_name(self.name, self.encoding)

    def is_aligned_with(self, colour: ImageTopic) -> bool:
        """Return whether this depth topic is declared to be registered to `colour`.

        Frame ids decide if both are set. A name such as `depth_registered` does not identify a
        camera, so it overrides them only if `colour` is the primary camera of the same device.
        """
        has_aligned_name = names.count_matches(names.ALIGNED, self.name) > 0
        if not (self.frame_id and colour.frame_id):
            return has_aligned_name
        is_same_device = _find_common_namespace(self, colour) != "/"
        is_primary = is_same_device and not names.count_matches(names.SECONDARY_CAMERA, colour.name)
        return self.frame_id == colour.frame_id or (has_aligned_name and is_primary)


def list_image_topics(bag: Bag) -> list[ImageTopic]:
    """Return the image topics of `bag`, followed by the unreadable ones with video packets."""
    topics = [_describe_topic(bag, name) for name in bag.list_topics("Image", "CompressedImage")]
    for name, message_type in sorted(bag.qualified_types.items()):
        if transport := _VIDEO_TRANSPORTS.get(message_type):
            error = (
                f"{name} contains {transport} video packets, which depthsal does not decode. "
                "Record the raw or compressed topic, or convert it with image_transport's republish"
            )
            topics.append(
                ImageTopic(name, "unreadable", transport.lower(), (0, 0), "", error=error)
            )
    return topics


def normalize_frame_id(frame_id: str) -> str:
    """Return `frame_id` as tf2 compares it, or "" for the version that the RealSense SDK stores."""
    return "" if frame_id.strip("/").isdecimal() else frame_id.strip("/")


def select_topics(
    topics: Sequence[ImageTopic], colour_name: str | None, depth_name: str | None, use_depth: bool
) -> tuple[ImageTopic, ImageTopic | None]:
    """Return the colour topic and the depth topic, if any, preferring aligned depth.

    Unless `colour_name` and `depth_name` specify them, topics are classified by encoding,
    `camera_info` and last name components, and those of one device are paired. If several
    candidates remain, the `UsageError` lists them.
    """
    if depth_name:
        depths = [_find_topic(topics, depth_name, "depth_topic")]
    else:
        depths = [topic for topic in topics if topic.modality == "depth" and topic.has_depth_name]
    if colour_name:
        colour = _find_topic(topics, colour_name, "topic")
    else:
        colour = _select_colour_topic(topics, depths)
    if not use_depth:
        return colour, None
    if depths := [depth for depth in depths if depth != colour]:
        return colour, _select_depth_topic(depths, colour)
    for topic in topics:
        if topic.error and topic.has_depth_name:
            raise DepthsalError(
                f"{topic.error}; to ignore depth, pass {format_option('no_depth', True)}"
            )
    return colour, None


def describe_unused_depth(topics: Sequence[ImageTopic]) -> list[str]:
    """Return why each of `topics` that might be depth was not selected, in a bag without depth."""
    notes = []
    for topic in topics:
        prefix = f"{topic.name} ({topic.encoding}) was not used as depth, because"
        if topic.modality == "depth" and not names.is_other_sensor_name(topic.name):
            option = format_option("depth_topic")
            notes.append(f"{prefix} its name does not indicate depth; {option} selects it.")
        elif topic.modality != "depth" and topic.has_depth_name:
            notes.append(f"{prefix} 8-bit values are not distances.")
    return notes


def _select_colour_topic(topics: Sequence[ImageTopic], depths: list[ImageTopic]) -> ImageTopic:
    originals = [
        item for item in topics if not names.is_derived_name(item.name, item.has_camera_info)
    ]
    candidates = [topic for topic in originals if topic.modality in ("colour", "grey")]
    if not any(topic.modality == "colour" for topic in candidates):
        for topic in originals:
            if topic.error and (not candidates or names.count_matches(names.COLOUR, topic.name)):
                raise DepthsalError(topic.error)
    if not candidates:
        listing = _format_topics(topics, f"; {format_option('topic')} selects one of")
        raise DepthsalError(f"the bag has no colour topic from a camera{listing}")
    candidates = _keep_best(candidates, lambda topic: topic.modality == "colour")
    candidates = _keep_best(
        candidates, lambda topic: not names.count_matches(names.NOT_COLOUR, topic.name)
    )
    candidates = _keep_best(candidates, lambda topic: _count_driver_traits(topic) > 0)
    cameras: dict[tuple[str, str], list[ImageTopic]] = {}
    for depth in depths:
        for topic in _match_colour_topics(depth, candidates):
            key = _find_common_namespace(topic, depth), topic.frame_id or topic.namespace
            cameras.setdefault(key, []).append(topic)
    for topic in () if depths else candidates:
        cameras.setdefault((topic.namespace, topic.frame_id), []).append(topic)
    is_rectified = any(depth.is_rectified for depth in depths)
    best = {topic for group in cameras.values() for topic in _keep_preferred(group, is_rectified)}
    if len(best) > 1:
        listing = _format_topics(sorted(best) + depths)
        raise UsageError(
            f"the bag has several colour topics; select one with {format_option('topic')}{listing}"
        )
    return best.pop()


def _match_colour_topics(depth: ImageTopic, candidates: list[ImageTopic]) -> list[ImageTopic]:
    matches = _keep_best(candidates, lambda topic: len(_find_common_namespace(topic, depth)))
    matches = _keep_best(matches, _count_driver_traits)
    matches = _keep_best(matches, lambda topic: topic.frame_id == depth.frame_id != "")
    return _keep_best(matches, lambda topic: names.count_matches(names.COLOUR, topic.name))


def _select_depth_topic(depths: list[ImageTopic], colour: ImageTopic) -> ImageTopic:
    depths = _keep_best(depths, lambda depth: len(_find_common_namespace(depth, colour)))
    depths = _keep_best(depths, lambda depth: depth.is_aligned_with(colour))
    if len({depth.frame_id or depth.namespace for depth in depths}) == 1:
        depths = _keep_preferred(depths, colour.is_rectified)
    if len(depths) > 1:
        raise UsageError(
            f"several depth topics match {colour.name}; select one with "
            f"{format_option('depth_topic')}{_format_topics(depths)}"
        )
    return depths[0]


def _keep_preferred(topics: list[ImageTopic], is_rectified: bool) -> list[ImageTopic]:
    """Among one camera's `topics`, keep the driver's, demosaiced, and matching `is_rectified`."""
    topics = _keep_best(topics, _count_driver_traits)
    topics = _keep_best(topics, lambda topic: "bayer" not in topic.encoding)
    topics = _keep_best(topics, lambda topic: topic.is_rectified == is_rectified)
    topics = _keep_best(topics, lambda topic: not names.TRANSPORT_SUFFIX.search(topic.name))
    topics = _keep_best(topics, lambda topic: topic.name.endswith("/compressedDepth"))
    by_basename = {names.split_name(topic.name)[1]: topic for topic in topics}
    is_one_image = by_basename.keys() <= {*_EQUIVALENT_BASENAMES}
    if is_one_image and len({topic.namespace for topic in topics}) == 1:
        return [by_basename[min(by_basename, key=_EQUIVALENT_BASENAMES.index)]]
    return topics


def _count_driver_traits(topic: ImageTopic) -> int:
    """Count the evidence that a camera driver publishes `topic`, rather than a processing node."""
    return topic.has_camera_info + names.has_standard_basename(topic.name)


def _keep_best(topics: list[ImageTopic], score: Callable[[ImageTopic], int]) -> list[ImageTopic]:
    max_score = max(map(score, topics), default=0)
    return [topic for topic in topics if score(topic) == max_score]


def _find_common_namespace(first: ImageTopic, second: ImageTopic) -> str:
    return posixpath.commonpath([f"/{first.namespace}", f"/{second.namespace}"])


def _find_topic(topics: Sequence[ImageTopic], name: str, option_name: str) -> ImageTopic:
    """Return the topic called `name`, which may omit the leading slash and transport suffix."""
    for normalize in (str, lambda full_name: names.TRANSPORT_SUFFIX.sub("", full_name)):
        for topic in topics:
            if normalize(topic.name).strip("/") == name.strip("/ "):
                if topic.error:
                    raise DepthsalError(topic.error)
                if option_name == "depth_topic" and topic.modality != "depth":
                    raise UsageError(f"{topic.name} is {topic.encoding}, not a depth encoding")
                return topic
    listing = _format_topics(topics, "; the bag has")
    raise UsageError(f"{format_option(option_name, name)} is not an image topic{listing}")


def _format_topics(topics: Sequence[ImageTopic], prefix: str = ":") -> str:
    lines = "".join(f"\n  {topic.name} ({topic.encoding})" for topic in topics)
    return lines and prefix + lines


def _describe_topic(bag: Bag, name: str) -> ImageTopic:
    messages = islice(bag.read_messages(name), _MAX_PROBED_MESSAGE_COUNT)
    descriptions = (_describe_message(name, message.content) for message in messages)
    if valid := [*islice((item for item in descriptions if not item.error), _VOTING_MESSAGE_COUNT)]:
        topic = mode(valid)
    elif first_message := bag.read_first(name):
        topic = _describe_message(name, first_message)
    else:
        cause = next(iter(bag.skipped_messages[name].values()), "it is empty")
        error = f"{name} has no valid message: {cause}"
        return ImageTopic(name, "unreadable", "", (0, 0), "", error=error)
    info_namespaces = {info.rpartition("/")[0] for info in bag.list_topics("CameraInfo")}
    has_camera_info = bool({topic.namespace, f"{topic.namespace}/info"} & info_namespaces)
    return topic._replace(has_camera_info=has_camera_info)


def _describe_message(name: str, message: Any) -> ImageTopic:
    # A CompressedImage has `format` where an Image has `encoding`.
    encoding = message.format if hasattr(message, "format") else message.encoding
    frame_id = normalize_frame_id(message.header.frame_id)
    try:
        with prefix_errors(f"{name} ({encoding})"):
            pixels = decode_image_message(message)
            was_depth = encoding.lower().startswith(("16uc1", "32fc1", "mono16"))
            if was_depth and pixels.dtype == np.uint8 and names.is_depth_name(name, encoding):
                raise DepthsalError(
                    "compression reduced the depth to 8 bits, as JPEG does, so the distances are "
                    "lost. Record the raw or the compressedDepth topic"
                )
    except DepthsalError as error:
        return ImageTopic(name, "unreadable", encoding, (0, 0), frame_id, error=str(error))
    size = pixels.shape[1], pixels.shape[0]
    if pixels.dtype == np.uint8:
        return ImageTopic(name, "colour" if pixels.ndim == 3 else "grey", encoding, size, frame_id)
    return ImageTopic(name, "depth", encoding, size, frame_id, is_float=pixels.dtype.kind == "f")
