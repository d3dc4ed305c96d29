"""The work of opening a bag, and its topics that contain video packets."""

from collections import Counter
from contextlib import closing

import bag_builders as bags
import numpy as np
import pytest
from rosbags import rosbag1
from scipy.spatial.transform import Rotation

from depthsal import DepthsalError, read_recording
from depthsal.io.options import ReadOptions
from depthsal.io.recordings.opening import open_recording
from depthsal.io.rosbag.bag import Bag


@pytest.mark.parametrize("name", ["a.bag", "a.mcap"])
def test_repeated_and_unrelated_calibration_not_deserialized(monkeypatch, name):
    messages = list(bags.make_camera_messages(tf="/tf"))
    joint = bags.make_tf_message(("arm", "hand", Rotation.identity(), (0, 0, 1)))
    infos = [item for item in messages if item[0].endswith("camera_info")][:2]
    for time in bags.START_SECONDS + np.arange(1, 101) / 100:
        messages.append(("/tf", time, joint))
        for topic, _, (message_type, fields) in infos:
            header = bags.make_header(time, fields["header"]["frame_id"])
            messages.append((topic, time, (message_type, fields | {"header": header})))
    deserialize, counts = Bag._deserialize_message, Counter()

    def count_and_deserialize(bag, data, message_type):
        counts[message_type] += 1
        return deserialize(bag, data, message_type)

    monkeypatch.setattr(Bag, "_deserialize_message", count_and_deserialize)
    with closing(open_recording(bags.write_bag(name, messages), None, ReadOptions())) as recording:
        first, last = (recording.varying_rig.look_up(time, time) for time in (0, 2e9))
    assert first is last
    np.testing.assert_allclose(first.extrinsics[:3, 3], bags.TRANSLATION)
    assert max(counts["sensor_msgs/msg/CameraInfo"], counts["tf2_msgs/msg/TFMessage"]) < 10


@pytest.mark.parametrize(
    ("suffix", "message_type", "expected"),
    [
        ("theora", "theora_image_transport/msg/Packet", "Theora video packets"),
        ("ffmpeg", "ffmpeg_image_transport_msgs/msg/FFMPEGPacket", "FFmpeg video packets"),
    ],
)
@pytest.mark.parametrize("has_raw_colour", [False, True])
def test_video_packet_topic_named_with_cause(cli, suffix, message_type, expected, has_raw_colour):
    topic, messages = f"/camera/color/image_raw/{suffix}", bags.make_camera_messages()
    bags.write_bag("raw.bag", (m for m in messages if has_raw_colour or "color/image" not in m[0]))
    with rosbag1.Reader("raw.bag") as reader, rosbag1.Writer("a.bag") as writer:
        for source in reader.connections:
            definition = {"msgdef": source.msgdef.data, "md5sum": source.digest}
            copy = writer.add_connection(source.topic, source.msgtype, **definition)
            for _, time, data in reader.messages([source]):
                writer.write(copy, time, data)
        packets = writer.add_connection(topic, message_type, msgdef="uint8[] data", md5sum="0" * 32)
        writer.write(packets, time, bytes(4))
    assert f"unusable: {topic} contains {expected}" in cli("inspect", "a.bag")[1]
    with pytest.raises(DepthsalError, match=f"{topic} contains {expected}"):
        read_recording("a.bag", topic=topic if has_raw_colour else None)
    if has_raw_colour:
        assert len(list(read_recording("a.bag", topic="/camera/color/image_raw"))) == 4
        assert len(list(read_recording("a.bag"))) == 4


def test_compressed_image_with_video_codec_named_with_cause():
    message = bags.make_compressed_image(b"\0\0\0\1", "h264")
    with pytest.raises(DepthsalError, match=r"\(h264\): it contains video packets"):
        read_recording(bags.write_bag("a.bag", [("/camera/image_raw/compressed", 1, message)]))
