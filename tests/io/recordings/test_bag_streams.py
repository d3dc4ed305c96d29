"""Topic selection, invalid messages, and the container variants of bags."""

import json
import sqlite3
import struct
from compression import zstd
from contextlib import closing
from pathlib import Path

import bag_builders as bags
import cv2
import numpy as np
import pytest
from bag_builders import COLOUR_CAMERA, COLOUR_SIZE, START_SECONDS
from scipy.spatial.transform import Rotation

from depthsal import DepthsalError, Intrinsics, read_recording
from depthsal.io.options import ReadOptions
from depthsal.io.recordings.opening import open_recording
from depthsal.io.rosbag.realsense import parse_string_message

RGB, DEPTH_MM, _ = bags.render_views(0)
COLOUR_TOPIC, DEPTH_TOPIC = "/camera/color/image_raw", "/camera/depth/image_rect_raw"


def read_scenes(path, **options):
    return [scene for _, scene in read_recording(path, **options)]


def assert_matches_frames(scenes, indices=range(4)):
    for index, scene in zip(indices, scenes, strict=True):
        rgb, aligned, _ = bags.render_views(index)
        np.testing.assert_array_equal(scene.rgb, rgb)
        millimetres = scene.depth.values / scene.depth.units_per_metre * 1000
        assert np.mean(np.abs(millimetres - aligned)[aligned < 2000] < 2) > 0.95
        assert scene.intrinsics == Intrinsics(*COLOUR_CAMERA)


def encode_raw(pixels, time, frame_id):
    return "", bags.make_image(pixels, "rgb8" if pixels.ndim == 3 else "mono16", time, frame_id)


def encode_png(pixels, time, frame_id):
    if pixels.ndim == 3:
        content = cv2.imencode(".png", pixels[..., ::-1])[1], "rgb8; png compressed bgr8"
        return "/compressed", bags.make_compressed_image(*content, time, frame_id)
    content = bytes(12) + cv2.imencode(".png", pixels)[1].tobytes(), "16UC1; compressedDepth png"
    return "/compressedDepth", bags.make_compressed_image(*content, time, frame_id)


@pytest.mark.parametrize(
    ("encode", "compress"), [(encode_raw, bytes), (encode_png, bytes), (encode_raw, zstd.compress)]
)
def test_realsense_db3_provides_scale_and_calibration(encode, compress):
    assert_matches_frames(read_scenes(bags.write_realsense_db3("a.db3", encode, compress)))


def test_realsense_rotation_matches_scipy():
    for expected in Rotation.random(20, rng=0):
        values = ",".join(map(str, expected.as_matrix().T.flat))
        transform = parse_string_message(f"rotation={values};translation=1,2,3", "Transform")
        assert Rotation.from_quat([*vars(transform.rotation).values()]).approx_equal(expected)


def test_realsense_reference_db3_matches_bag(reference_data):
    (actual,) = read_scenes(reference_data / "recordings" / "realsense-converted.db3")
    (expected,) = read_scenes(reference_data / "recordings" / "realsense.bag")
    np.testing.assert_array_equal(actual.rgb, expected.rgb)
    assert np.isclose(actual.depth.values, expected.depth.values, atol=1).mean() > 0.95
    scenes = read_scenes(reference_data / "recordings" / "realsense-recorded.db3")
    assert [scene.depth.units_per_metre for scene in scenes] == [1000] * 3
    assert scenes[0].intrinsics == Intrinsics(300, 300, 159.5, 119.5)


def write_topics(specification):
    """Write a bag from `topic:encoding` items; a topic without an encoding is a CameraInfo."""
    messages = []
    for item in specification.split():
        topic, _, encoding = item.partition(":")
        pixels = {"rgb8": RGB, "mono8": RGB[..., 0]}.get(encoding, DEPTH_MM)
        message = bags.make_image(pixels, encoding, START_SECONDS, "cam")
        info = bags.make_camera_info(COLOUR_CAMERA, COLOUR_SIZE, "cam")
        messages.append((topic, START_SECONDS, message if encoding else info))
    return bags.write_bag("a.bag", messages)


@pytest.mark.parametrize(
    "namespace", ["/cam", "/ir_lab/cam", "/depth_camera", "/right/rect/color/debug/cam"]
)
@pytest.mark.parametrize(
    "distractor",
    [
        "/thermal/image_raw:mono16",
        "/boson/image_raw:16UC1",
        "/depth/confidence:16UC1",
        "/depth/filtered:16UC1",
        "/depth/colorized:rgb8",
        "/depth/image_color:rgb8",
        "/rgb/detections_debug:rgb8",
        "/rgb/apriltags:rgb8",
        "/apriltags/image:rgb8",
    ],
)
def test_topic_selection_ignores_namespace_and_distractors(namespace, distractor):
    items = "/rgb/image_raw:rgb8", "/rgb/camera_info", "/depth/image_raw:16UC1", distractor
    path = write_topics(" ".join(namespace + item for item in items))
    with closing(open_recording(path, None, ReadOptions())) as recording:
        assert recording.topics == (f"{namespace}/rgb/image_raw", f"{namespace}/depth/image_raw")


@pytest.mark.parametrize(
    ("item", "is_depth", "has_note"),
    [
        ("/thermal/image_raw:mono16", False, False),
        ("/depth_camera/thermal/image_raw:16UC1", False, False),
        ("/flir/image_raw:mono16", False, True),
        ("/cam/stereo/image_raw:mono16", False, True),
        ("/cam/depth/image_raw:mono8", False, True),
        ("/cam/stereo/image_raw:16UC1", True, False),
        ("/cam/image_depth_rect:mono16", True, False),
    ],
)
def test_depth_topic_requires_depth_name_and_encoding(item, is_depth, has_note):
    (scene,) = read_scenes(write_topics(f"/cam/rgb/image_raw:rgb8 {item}"))
    assert (scene.depth is not None) == is_depth
    assert any(item.partition(":")[0] in note for note in scene.notes) == has_note


@pytest.mark.parametrize(
    ("specification", "expected"),
    [
        ("/cam/first:rgb8 /cam/second:rgb8", "(?s)with topic.*/cam/first.*/cam/second"),
        ("/rgb:rgb8 /depth/a:16UC1 /depth/b:16UC1", "(?s)with depth_topic.*/depth/a.*/depth/b"),
        ("/depth/image:16UC1 /depth/colorized:rgb8", "(?s)no colour topic.*/depth/colorized"),
        ("/cam/image_raw:nv24", "/cam/image_raw .*'nv24' is not supported"),
    ],
)
def test_ambiguous_or_unusable_topics_listed(specification, expected):
    with pytest.raises(DepthsalError, match=expected):
        read_recording(write_topics(specification))


def test_jpeg_depth_rejected_with_topic_and_cause():
    jpeg = cv2.imencode(".jpg", DEPTH_MM.clip(0, 255).astype(np.uint8))[1]
    messages = [
        ("/cam/image", 1, bags.make_image(RGB, "rgb8", 1)),
        ("/cam/depth/compressed", 1, bags.make_compressed_image(jpeg, "16UC1; jpeg compressed ")),
    ]
    with pytest.raises(DepthsalError, match=r"/cam/depth/compressed .*8 bits, as JPEG"):
        read_recording(bags.write_bag("a.bag", messages))


def write_bag_with_defect(topic, index, defect):
    messages = list(bags.make_camera_messages())
    fields = [fields for name, _, (_, fields) in messages if name == topic][index]
    if defect == "empty":
        fields |= {"data": np.zeros(0, "u1"), "width": 0, "height": 0, "header": bags.make_header()}
    elif defect == "short":
        fields["data"] = fields["data"][:100]
    elif defect == "one row":
        fields |= {"data": fields["data"][: fields["step"]], "height": 1}
    elif defect == "zeros":
        fields["data"] = 0 * fields["data"]
    elif defect == "nan":
        fields["k"] = np.full(9, np.nan)
    path = bags.write_bag("a.db3", messages)
    if defect == "truncated":
        with closing(sqlite3.connect(path)) as database, database:
            database.execute(
                "UPDATE messages SET data = substr(data, 1, 30) WHERE id = (SELECT messages.id "
                "FROM messages JOIN topics ON topic_id = topics.id WHERE name = ? "
                "ORDER BY timestamp LIMIT 1 OFFSET ?)",
                (topic, index),
            )
    return path


@pytest.mark.parametrize("index", [0, 2, 3])
@pytest.mark.parametrize("defect", ["empty", "short", "truncated"])
@pytest.mark.parametrize("topic", [COLOUR_TOPIC, DEPTH_TOPIC])
def test_invalid_image_message_affects_one_frame(topic, defect, index):
    scenes = read_scenes(write_bag_with_defect(topic, index, defect))
    assert any(f"1 of 4 messages of {topic} were skipped" in n for n in scenes[-1].notes)
    if topic == DEPTH_TOPIC:
        assert scenes.pop(index).depth is None
    assert_matches_frames(scenes, [other for other in range(4) if other != index])


@pytest.mark.parametrize("topic", [COLOUR_TOPIC, DEPTH_TOPIC])
def test_track_prints_topics_and_skipped_count(run_track, cli, topic):
    path = write_bag_with_defect(topic, 0, "short")
    exit_code, _, stderr = run_track(f"{path} -o a.jsonl")
    indices = [json.loads(line)["frame"] for line in Path("a.jsonl").read_text().splitlines()]
    assert (exit_code, indices) == (0, [*range(3 + (topic == DEPTH_TOPIC))])
    assert f"Topics used: {COLOUR_TOPIC} (colour) and {DEPTH_TOPIC} (depth)" in stderr
    assert f"1 of 4 messages of {topic} were skipped" in stderr and "too few bytes" in stderr
    assert cli("inspect", path)[0] == 0


@pytest.mark.parametrize("defect", ["nan", "truncated"])
@pytest.mark.parametrize("topic", ["/camera/color/camera_info", "/camera/depth/camera_info"])
def test_invalid_camera_info_skipped(topic, defect):
    scenes = read_scenes(write_bag_with_defect(topic, 0, defect))
    assert_matches_frames(scenes)
    assert any(topic.rpartition("/")[0] in note and "skipped" in note for note in scenes[-1].notes)


def test_camera_info_of_only_nan_leaves_no_intrinsics():
    messages = [
        ("/cam/image", 1, bags.make_image(RGB, "rgb8", 1)),
        ("/cam/camera_info", 1, bags.make_camera_info((np.nan,) * 4, COLOUR_SIZE)),
    ]
    (scene,) = read_scenes(bags.write_bag("a.bag", messages))
    assert scene.intrinsics is None and any("invalid CameraInfo" in note for note in scene.notes)


@pytest.mark.parametrize("time", [START_SECONDS - 1, START_SECONDS + 0.05])
def test_invalid_transform_skipped(time):
    invalid = bags.make_tf_message(("camera_color", "camera_link", bags.ROTATION, [np.nan] * 3))
    messages = [*bags.make_camera_messages(), ("/tf_static", time, invalid)]
    scenes = read_scenes(bags.write_bag("a.mcap", messages))
    assert_matches_frames(scenes)
    assert any("TF transform was skipped (count: 1)" in note for note in scenes[-1].notes)


def test_empty_metadata_ignored():
    (bags.write_bag("run", bags.make_camera_messages()) / "metadata.yaml").write_text("")
    assert_matches_frames(read_scenes("run"))


@pytest.mark.parametrize("has_statistics", [True, False])
@pytest.mark.parametrize("name", ["run", "run.mcap"])
def test_mcap_read_without_message_indexes(name, has_statistics):
    path = bags.write_bag(name, bags.make_camera_messages())
    file = path if path.is_file() else next(path.glob("*.mcap"))
    content = file.read_bytes()
    (offset,) = struct.unpack_from("<Q", content, len(content) - 28)
    output, summary_start = content[:offset], offset
    while (opcode := content[offset]) not in (0x02, 0x0E):  # the footer, or a summary offset
        (length,) = struct.unpack_from("<Q", content, offset + 1)
        record, offset = content[offset + 9 : offset + 9 + length], offset + 9 + length
        if opcode == 0x08:  # a chunk index: clear its index offsets and their total length
            (map_length,) = struct.unpack_from("<I", record, 32)
            record = record[:32] + bytes(12) + record[44 + map_length :]
        if opcode != 0x0B or has_statistics:
            output += struct.pack("<BQ", opcode, len(record)) + record
    file.write_bytes(output + struct.pack("<BQQQI", 2, 20, summary_start, 0, 0) + content[:8])
    assert_matches_frames(read_scenes(path))


@pytest.mark.parametrize("index", [0, 2])
@pytest.mark.parametrize("defect", ["one row", "zeros"])
def test_unusable_depth_message_affects_one_frame(defect, index):
    scenes = read_scenes(write_bag_with_defect(DEPTH_TOPIC, index, defect))
    affected = scenes.pop(index)
    assert affected.depth is None or np.isnan(affected.depth.values).all()
    assert_matches_frames(scenes, [other for other in range(4) if other != index])


def test_body_frame_depth_rejected_with_topic_and_cause():
    edge = "camera_color_optical", "camera_depth_optical", bags.OPTICAL_TO_BODY.inv(), (0, 0, 0)
    messages = [message for message in bags.make_camera_messages() if message[0] != "/tf_static"]
    messages.append(("/tf_static", START_SECONDS, bags.make_tf_message(edge)))
    with pytest.raises(DepthsalError, match=f"{DEPTH_TOPIC}: .*extrinsics"):
        read_scenes(bags.write_bag("a.bag", messages))
