"""Streaming access to the messages of a ROS 1 or ROS 2 bag."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from rosbags import rosbag1, rosbag2
from rosbags.rosbag2.storage_mcap import McapReader
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from depthsal.errors import DepthsalError
from depthsal.io.rosbag.bag_files import ROS2_METADATA_NAME, list_bag_files
from depthsal.io.rosbag.realsense import get_string_message_type, parse_string_message
from depthsal.io.sources import prefix_errors

_TF_MESSAGE_TYPES = ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage")
_SKIPPABLE_TYPES = ("Image", "CompressedImage", "CameraInfo", "TFMessage", "tfMessage")
"""The types that are published repeatedly, so that the other messages replace an invalid one."""
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


class Message(NamedTuple):
    """A deserialized message, with the time in seconds at which the recorder received it."""

    receive_time: float
    content: Any
    data: bytes
    """The serialized `content`."""


class Bag:
    """An open bag. Read one topic at a time, because all topics share a file position."""

    def __init__(self, path: Path) -> None:
        self.path, self.files = path, list_bag_files(path)
        self.is_ros1 = ".bag" in self.files[0].name.lower()[-len(".bag.active") :]
        metadata = path / ROS2_METADATA_NAME  # a recorder that is killed leaves it empty
        has_metadata = metadata.exists() and metadata.stat().st_size > 0 and not self.is_ros1
        self._readers: list[Any] = []
        with ExitStack() as stack:
            for file in [path] if has_metadata else self.files:
                with self._translate_errors(file):
                    reader = rosbag1.Reader(file) if self.is_ros1 else rosbag2.Reader(file)
                    self._readers.append(stack.enter_context(reader))
                    _enable_unindexed_reading(reader)
            self.close = stack.pop_all().close
        self.message_counts: Counter[str] = Counter()
        """The number of messages in each non-empty topic."""
        self.message_types: dict[str, str] = {}
        """The unqualified type name of each non-empty topic, such as "Image"."""
        self.qualified_types: dict[str, str] = {}
        """The full type name of each non-empty topic, such as "sensor_msgs/msg/Image"."""
        for connection in (item for reader in self._readers for item in reader.connections):
            if connection.msgcount:
                self.message_counts[connection.topic] += connection.msgcount
                type_name = connection.msgtype.rpartition("/")[2]
                if type_name == "String":
                    type_name = get_string_message_type(connection.topic)
                self.message_types[connection.topic] = type_name
                self.qualified_types[connection.topic] = connection.msgtype
        self.skipped_messages: defaultdict[str, dict[float, str]] = defaultdict(dict)
        """For each topic, the time and the cause of each invalid message read so far."""

    def list_topics(self, *type_names: str) -> list[str]:
        """Return the sorted topics whose message type is in `type_names`."""
        return sorted(topic for topic, name in self.message_types.items() if name in type_names)

    def read_messages(
        self, topic: str, is_needed: Callable[[bytes], bool] = lambda _: True
    ) -> Iterator[Message]:
        """Yield the valid messages of `topic` in recording order. See `skipped_messages`.

        `is_needed` filters the serialized messages, which is much faster than deserializing them.
        """
        for reader in self._readers:
            connections = [item for item in reader.connections if item.topic == topic]
            with self._translate_errors(Path(reader.path)):
                for connection, time, data in reader.messages(connections) if connections else ():
                    try:
                        # The RealSense SDK may compress each message, without declaring it.
                        if not self.is_ros1 and data[:4] == _ZSTD_MAGIC:
                            data = zstd.decompress(data)
                        if not is_needed(data):
                            continue
                        content = self._deserialize_message(data, connection.msgtype)
                        if connection.msgtype.endswith("/String"):
                            content = self._parse_string(content, topic)
                    except Exception as error:  # rosbags, zstd and the parser share no class
                        if self.message_types[topic] not in _SKIPPABLE_TYPES:
                            raise
                        cause = f"it cannot be deserialized ({str(error).strip('. ')})"
                        self.skipped_messages[topic][time / 10**9] = cause
                        continue
                    if self.message_types[topic].endswith("Image") and not len(content.data):
                        self.skipped_messages[topic][time / 10**9] = "the image is empty"
                    else:
                        yield Message(time / 10**9, content, data)

    def read_first(self, topic: str) -> Any:
        """Return the content of the first message of `topic`, or None if it is empty."""
        return next((message.content for message in self.read_messages(topic)), None)

    def _parse_string(self, content: Any, topic: str) -> Any:
        type_name = self.message_types[topic]
        return content if type_name == "String" else parse_string_message(content.data, type_name)

    def _deserialize_message(self, data: bytes, message_type: str) -> Any:
        store = _load_typestore(self.is_ros1)
        if not self.is_ros1:
            return store.deserialize_cdr(data, message_type)
        # Vendor SDKs append fields to an Image, which `store.deserialize_ros1` would reject.
        definition = store.get_msgdef(message_type)
        return definition.deserialize_ros1(data, 0, definition.cls, store)[0]

    @contextmanager
    def _translate_errors(self, file: Path) -> Iterator[None]:
        with prefix_errors(str(file)):
            try:
                yield
            except OSError, MemoryError:
                raise
            except Exception as error:  # SQLite and the decompressors share no exception class
                raise DepthsalError(self._explain_error(str(error).strip(". "))) from error

    def _explain_error(self, message: str) -> str:
        if "not supported" in message or "Profile is not" in message or "Unrecognized" in message:
            return f"unsupported bag format ({message})"
        if "yaml" in message.lower() or "metadata" in message.lower():
            return f"{ROS2_METADATA_NAME} is invalid ({message}); delete it or run ros2 bag reindex"
        ros2_tool = "mcap recover" if ".mcap" in self.files[0].name else "sqlite3's .recover"
        return (
            f"the bag is truncated or corrupt ({message}). If the recorder stopped before closing "
            f"the file, {'rosbag reindex' if self.is_ros1 else ros2_tool} may recover its messages"
        )


def _enable_unindexed_reading(reader: Any) -> None:
    """Make `reader` scan each MCAP without message indexes, in which rosbags finds no message."""
    storage = getattr(reader, "storage", None)
    for mcap in getattr(storage, "storages", [storage]):
        if isinstance(mcap, McapReader) and any(not c.message_index_offsets for c in mcap.chunks):
            mcap.chunks.clear()
            mcap.meta_scan()
            assert mcap.statistics
            counts = mcap.statistics.channel_message_counts
            mcap.connections = [c._replace(msgcount=counts.get(c.id, 0)) for c in mcap.connections]


@cache
def _load_typestore(is_ros1: bool) -> Typestore:
    """Return the standard types. Older ROS 2 bags embed none, and those used here are stable."""
    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.LATEST)
    for name in _TF_MESSAGE_TYPES if is_ros1 else ():
        store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", name))
    return store
