"""`track -o out.mcap`, read back with the mcap library, which shares no code with rosbags."""

import json
from pathlib import Path

import numpy as np
import pytest
from bag_builders import (
    START_SECONDS,
    get_plate_centre,
    make_camera_messages,
    make_image,
    render_views,
    write_bag,
)
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory
from result_builders import compute_iou
from scipy.spatial.transform import Rotation
from synthetic_frames import make_wall
from toy_inputs import save_array

from depthsal.io.writing.provenance import PromptScope, read_provenance

TOPIC_TYPES = {
    "/depthsal/detections": "vision_msgs/msg/Detection3DArray",
    "/depthsal/labels": "sensor_msgs/msg/Image",
}
CAMERA_OPTIONS = "--depth-scale 1000 --intrinsics 150,150,81.2,58.4"


def read_messages(path):
    """Return the detection arrays and the label images of `path`."""
    messages = {topic: [] for topic in TOPIC_TYPES}
    with Path(path).open("rb") as file:
        reader = make_reader(file, validate_crcs=True, decoder_factories=[DecoderFactory()])
        assert reader.get_header().profile == "ros2"
        for schema, channel, record, message in reader.iter_decoded_messages():
            assert (schema.name, schema.encoding) == (TOPIC_TYPES[channel.topic], "ros2msg")
            assert record.log_time == get_stamp(message)
            messages[channel.topic].append(message)
    return messages.values()


def get_stamp(message):
    return message.header.stamp.sec * 10**9 + message.header.stamp.nanosec


def to_array(message, fields="xyz"):
    return np.array([getattr(message, name) for name in fields])


def decode_labels(image):
    assert (image.encoding, image.is_bigendian, image.step) == ("mono16", 0, 2 * image.width)
    return np.frombuffer(image.data, "<u2").reshape(image.height, image.width)


def save_frames():
    for index in range(2):
        rgb, depth, _ = render_views(index)
        save_array(f"frames/f{index}.png", rgb)
        save_array(f"frames/f{index}_depth.png", depth)


@pytest.mark.parametrize("source", ["run.mcap", "run.bag"])
def test_detections_match_ray_cast_plate(run_track, source):
    write_bag(source, make_camera_messages(aligned=True))
    assert run_track(f"{source} -o out.mcap")[0] == 0
    assert {path.name for path in Path().iterdir()} == {source, "out.mcap"}
    records = map(json.loads, run_track(f"{source} -o -")[1].splitlines())
    frames = [*zip(*read_messages("out.mcap"), records, strict=True)]
    assert len(frames) == 4
    for index, (array, image, record) in enumerate(frames):
        (detection,) = array.detections
        for message in (array, image, detection):
            assert get_stamp(message) == START_SECONDS * 10**9 + round(index / 30 * 1e6) * 1000
            assert message.header.frame_id == "camera_color_optical"
        (result,), pose, size = detection.results, detection.bbox.center, detection.bbox.size
        assert (detection.id, result.hypothesis.class_id) == ("1", "object")
        assert result.hypothesis.score == record["objects"][0]["confidence"]
        # One pixel is 7 mm on the plate.
        assert to_array(pose.position) == pytest.approx(get_plate_centre(index), abs=0.007)
        assert (to_array(result.pose.pose.position) == to_array(pose.position)).all()
        edges = Rotation.from_quat(to_array(pose.orientation, "xyzw")).apply(
            np.diag(to_array(size))
        )
        assert np.abs(edges).sum(0) == pytest.approx([0.3, 0.3, 0], abs=0.02)
        assert compute_iou(decode_labels(image) == 1, render_views(index)[1] < 2000) > 0.9


def test_frames_without_objects_or_depth_have_empty_arrays(run_track):
    messages = []
    for topic, time, message in make_camera_messages(aligned=True, frame_count=6):
        stamp = message[1].get("header", {}).get("stamp", {})
        index = round(stamp.get("nanosec", 0) * 30 / 10**9)
        is_image = topic.endswith(("image_raw", "image_rect_raw"))
        if is_image and "depth" in topic and index in (0, 5):
            continue
        if topic == "/camera/color/image_raw" and index == 0:
            wall = make_wall(shape=(120, 160))
            message = make_image(wall, "rgb8", START_SECONDS, "camera_color_optical")
        messages.append((topic, time, message))
    status, _, stderr = run_track(f"{write_bag('run.mcap', messages)} -o out.mcap")
    assert status == 0 and "In 1 frame, an object has too little depth" in stderr
    arrays, images = read_messages("out.mcap")
    assert [len(array.detections) for array in arrays] == [0, 1, 1, 1, 1, 0]
    assert [decode_labels(image).max() for image in images] == [0, 1, 1, 1, 1, 1]


def test_source_without_header_gets_elapsed_time_and_default_frame(run_track):
    save_frames()
    status, _, stderr = run_track(f"frames --fps 10 {CAMERA_OPTIONS} -o out.mcap")
    assert status == 0 and "camera_optical_frame" in stderr
    arrays, _ = read_messages("out.mcap")
    assert [get_stamp(array) for array in arrays] == [0, 10**8]
    assert arrays[0].header.frame_id == "camera_optical_frame"


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("--no-depth", "--depth"),
        ("--depth-scale 1000", "--intrinsics"),
        ("--intrinsics 150,150,81,58", "--depth-scale"),
        (f"{CAMERA_OPTIONS} --output cutout", "only the objects and labels"),
    ],
)
def test_missing_requirement_is_reported_before_tracking(run_track, arguments, expected_message):
    save_frames()
    status, _, stderr = run_track(f"frames {arguments} -o out.mcap")
    assert status and expected_message in stderr and "Tracking" not in stderr
    assert [*Path().iterdir()] == [Path("frames")]


def test_only_own_output_is_replaced(run_track):
    original = write_bag("run.mcap", make_camera_messages(aligned=True)).read_bytes()
    Path("other.mcap").write_bytes(original)
    assert run_track("run.mcap -o other.mcap")[0] == 2
    assert run_track("run.mcap -o run.mcap --overwrite")[0] == 2
    assert Path("run.mcap").read_bytes() == Path("other.mcap").read_bytes() == original
    Path(".partial-of-a-killed-run/out").mkdir(parents=True)
    assert run_track("run.mcap -o out.mcap")[0] == 0
    assert not [*Path().glob(".*")]
    assert run_track("run.mcap --box 40,40,95,95 -o out.mcap")[0] == 0
    assert read_provenance(Path("out.mcap")).origin.prompt_scope > PromptScope.NONE
    assert run_track("run.mcap -o out.mcap")[0] == 2
