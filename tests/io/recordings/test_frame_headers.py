"""Frames keep the timestamp and the frame id of their source."""

import json
import pickle
from fractions import Fraction
from pathlib import Path

import bag_builders as bags
import numpy as np
import pytest
import video_builders as videos
from result_builders import write_model
from synthetic_frames import RED, make_frame
from toy_inputs import save_array

from depthsal import Predictor, Scene, Tracker, UsageError, read_recording
from depthsal.io.scene_validation import validate_scene

FRAME = make_frame((10, 20, RED))
STAMPS = [1_700_000_000_000_000_001 + 33_333_337 * index for index in range(4)]
"""Nanoseconds that a float64 cannot represent, in nanoseconds or in seconds."""


def read_headers(path, **options):
    return [(scene.timestamp_ns, scene.frame_id) for _, scene in read_recording(path, **options)]


def make_messages(stamps=STAMPS, frame_id="camera_color_optical", **options):
    """Yield a camera's messages, with `stamps` and `frame_id` in its colour images."""
    remaining = iter(stamps)
    for topic, time, (message_type, fields) in bags.make_camera_messages(**options):
        if topic == "/camera/color/image_raw":
            stamp = dict(zip(("sec", "nanosec"), divmod(next(remaining), 10**9), strict=True))
            fields["header"] |= {"stamp": stamp, "frame_id": frame_id}
        yield topic, time, (message_type, fields)


@pytest.mark.parametrize("name", ["run.bag", "run.mcap", "run.db3", "run"])
def test_bag_headers_exact_in_python_and_json(run_track, name):
    bags.write_bag(name, make_messages())
    expected = [(stamp, "camera_color_optical") for stamp in STAMPS]
    records = map(json.loads, run_track(f"{name} -o -")[1].splitlines())
    assert [(record["timestamp_ns"], record["frame_id"]) for record in records] == expected
    assert read_headers(name) == expected


def test_objects_file_of_frame_has_header(run_track):
    assert run_track(f"{bags.write_bag('a.bag', make_messages())} --output objects -o out")[0] == 0
    assert json.loads(Path("out/000001.json").read_text())["timestamp_ns"] == STAMPS[1]


@pytest.mark.parametrize(
    ("stamps", "expected"),
    [
        ([0] * 4, [None] * 4),
        ([0, 33_000_000, 66_000_000, 99_000_000], None),
        ([5, 33_000_005, *STAMPS[2:]], None),
    ],
    ids=["unset", "simulated", "jump"],
)
def test_stamps_not_replaced_by_receive_times(stamps, expected):
    headers = read_headers(bags.write_bag("a.bag", make_messages(stamps)), no_depth=True)
    assert [stamp for stamp, _ in headers] == (expected or stamps)


@pytest.mark.parametrize(
    ("frame_id", "expected"),
    [("/camera_color_optical", "/camera_color_optical"), ("", "camera_color_optical")],
)
def test_frame_id_verbatim_or_from_camera_info(frame_id, expected):
    path = bags.write_bag("a.bag", make_messages(frame_id=frame_id, aligned=True))
    assert {frame_id for _, frame_id in read_headers(path)} == {expected}


def test_second_stereo_camera_has_no_frame_id():
    messages = []
    for side, baseline in (("left", 0), ("right", -0.05)):
        info = bags.make_camera_info((100, 100, 64, 48), (128, 96), "left_optical")
        info[1]["p"][3] = 100 * baseline
        image = bags.make_image(FRAME, "rgb8", 7, "left_optical")
        messages += [(f"/{side}/camera_info", 7, info), (f"/{side}/image_rect", 7, image)]
    path = bags.write_bag("a.bag", messages)
    assert read_headers(path, topic="/left/image_rect") == [(7 * 10**9, "left_optical")]
    ((_, scene),) = read_recording(path, topic="/right/image_rect")
    assert (scene.frame_id, "no frame id" in scene.notes[0]) == (None, True)


def test_realsense_db3_has_colour_frame_id():
    def encode_image(pixels, time, frame_id):
        return "", bags.make_image(pixels, "rgb8" if pixels.ndim == 3 else "mono16", time, frame_id)

    stamps = [1_000_000, 34_333_000, 67_667_000, 101_000_000]
    path = bags.write_realsense_db3("a.db3", encode_image)
    assert read_headers(path) == [(stamp, "Color") for stamp in stamps]


def test_video_has_presentation_times(run_track):
    milliseconds = [5000, 5040, 5133]
    videos.write_video("a.mkv", [FRAME] * 3, times=milliseconds)
    assert read_headers("a.mkv") == [(time * 10**6, None) for time in milliseconds]


@pytest.mark.parametrize("fps", [None, 5])
@pytest.mark.parametrize(
    ("stems", "index_name", "index_text"),
    [
        (["1305031102.175304001", "1305031102.211214"], "", ""),
        (["1305031102175304001", "1305031102211214000"], "", ""),
        (["20110510T123822.175304001", "20110510T123822.211214"], "", ""),
        (["1", "2"], "rgb.txt", "# 1.0 rgb/1.png\n{0} rgb/1.png\r\n{1} rgb/2.png"),
        (
            ["1", "2"],
            "associations.txt",
            "{0} rgb/1.png 1.5 depth/1.png\n2.5 depth/2.png {1} rgb/2.png",
        ),
        (["1", "2"], "rgb.csv", "#ns,file\n1305031102175304001,1.png\n1305031102211214000,2.png"),
    ],
)
def test_directory_timestamps_exact(stems, index_name, index_text, fps):
    seconds = "1305031102.175304001", "1305031102.211214"
    for stem in stems:
        save_array(f"set/rgb/{stem}.png", FRAME)
    if index_name:
        Path("set", index_name).write_text(index_text.format(*seconds))
    assert read_headers("set", fps=fps) == [(Fraction(text) * 10**9, None) for text in seconds]
    times = [time for time, _ in read_recording("set", fps=fps)]
    assert times == [0, 0.2 if fps else 0.03591]


def test_frame_counters_are_no_timestamps(run_track):
    for index in range(2):
        save_array(f"rgb/{index}.png", FRAME)
    Path("associations.txt").write_text("0 rgb/0.png\n1 rgb/1.png\n")
    records = map(json.loads, run_track("rgb -o -")[1].splitlines())
    assert [(item["timestamp_ns"], item["frame_id"]) for item in records] == [(None, None)] * 2


def test_header_survives_validation_tracking_and_pickling():
    tracker = Tracker(Predictor(write_model("toy.onnx")))
    scene = Scene(FRAME, timestamp_ns=np.int64(STAMPS[0]), frame_id="camera")
    results = tracker(scene), tracker.select(point=(20, 30)), tracker(scene)
    for copy in (validate_scene(scene), *(result.scene for result in results)):
        restored = pickle.loads(pickle.dumps(copy))
        assert json.dumps([restored.timestamp_ns, restored.frame_id]) == f'[{STAMPS[0]}, "camera"]'


@pytest.mark.parametrize("fields", [{"timestamp_ns": 1.5}, {"timestamp_ns": True}, {"frame_id": 1}])
def test_invalid_header_rejected(fields):
    with pytest.raises(UsageError, match=next(iter(fields))):
        validate_scene(Scene(FRAME, **fields))
