import json
import sqlite3
import sys
import tracemalloc
from contextlib import closing
from pathlib import Path

import bag_builders as bags
import numpy as np
import pytest
import video_builders as videos
import yaml
from bag_builders import (
    COLOUR_CAMERA,
    COLOUR_SIZE,
    DEPTH_CAMERA,
    DEPTH_SIZE,
    ROTATION,
    START_SECONDS,
    TRANSLATION,
)
from PIL import Image
from scipy.spatial.transform import Rotation

from depthsal import DepthsalError, Intrinsics, read_recording
from depthsal.io.scene_reader import read_scene

COLOUR_TOPIC, DEPTH_TOPIC = "/camera/color/image_raw", "/camera/depth/image_rect_raw"


def make_messages_without(*substrings, **options):
    return [
        message
        for message in bags.make_camera_messages(**options)
        if not any(substring in message[0] for substring in substrings)
    ]


def read_scenes(path, **options):
    return [scene for _, scene in read_recording(path, **options)]


def assert_matches_ground_truth(path, frame_count=4, **options):
    timed_scenes = list(read_recording(path, **options))
    assert [time for time, _ in timed_scenes] == pytest.approx(
        np.arange(frame_count) / 30, abs=1e-5
    )
    for index, (_, scene) in enumerate(timed_scenes):
        rgb, aligned, _ = bags.render_views(index)
        np.testing.assert_array_equal(scene.rgb, rgb)
        millimetres = scene.depth.values / scene.depth.units_per_metre * 1000
        assert np.mean(np.abs(millimetres - aligned) < 2) > 0.95
        assert np.mean(np.abs(millimetres - aligned)[aligned < 2000] < 2) > 0.95
        assert scene.aligned and scene.intrinsics == Intrinsics(*COLOUR_CAMERA)


def test_bag_positions_match_aligned_files_without_options(track_objects):
    for modality in ("rgb", "depth"):
        Path("set", modality).mkdir(parents=True)
        for index in range(4):
            Image.fromarray(bags.render_views(index)[modality == "depth"]).save(
                f"set/{modality}/{index}.png"
            )
    camera = ",".join(map(str, COLOUR_CAMERA))
    file_objects = track_objects(f"set --depth-scale 1000 --intrinsics {camera} --all-objects")
    bag_objects = track_objects(
        f"{bags.write_bag('run.mcap', bags.make_camera_messages())} --all-objects"
    )
    for index, (actual, expected) in enumerate(zip(bag_objects, file_objects, strict=True)):
        assert (actual["id"], actual["unit"]) == (1, "metres")
        assert actual["centre"] == pytest.approx(expected["centre"], abs=0.01)
        assert actual["centre"] == pytest.approx(bags.get_plate_centre(index), abs=0.015)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.bag", {}),
        ("a.bag", {"compression": "LZ4"}),
        ("a.bag", {"compression": "BZ2"}),
        ("a.db3", {}),
        ("a.mcap", {"compression": "STORAGE"}),
        ("a", {}),
        ("a", {"storage": "SQLITE3", "compression": "MESSAGE"}),
        ("a", {"storage": "SQLITE3", "compression": "FILE"}),
    ],
)
def test_read_recording_supports_bag_format(name, options):
    assert_matches_ground_truth(bags.write_bag(name, bags.make_camera_messages(), **options))


def test_ros2_bag_read_without_embedded_definitions():
    with closing(sqlite3.connect(bags.write_bag("a.db3", bags.make_camera_messages()))) as database:
        database.executescript(
            "DROP TABLE message_definitions; UPDATE schema SET schema_version = 3;"
        )
    assert_matches_ground_truth("a.db3")


@pytest.mark.parametrize("suffix", [".bag", ".db3", ".mcap"])
def test_split_bag_files_read_in_order(suffix):
    messages = sorted(bags.make_camera_messages(), key=lambda message: message[1])
    Path("run").mkdir()
    for index, start in enumerate(range(0, len(messages), 7), start=9):
        bags.write_bag(f"run/run_{index}{suffix}", messages[start : start + 7])
    assert_matches_ground_truth("run")
    if suffix != ".bag":
        storage = {".db3": "SQLITE3", ".mcap": "MCAP"}[suffix]
        metadata = yaml.safe_load(
            (bags.write_bag("all", messages, storage) / "metadata.yaml").read_text()
        )
        file_names = [f"run_{index}{suffix}" for index in (9, 10, 11)]
        metadata["rosbag2_bagfile_information"]["relative_file_paths"] = file_names
        Path("run/metadata.yaml").write_text(yaml.dump(metadata))
        assert_matches_ground_truth("run")


def test_directory_of_several_bags_rejected():
    Path("all").mkdir()
    for name in ("monday", "tuesday"):
        bags.write_bag(f"all/{name}.bag", bags.make_camera_messages())
    with pytest.raises(DepthsalError, match=r"several bags \(monday\.bag, tuesday\.bag\)"):
        read_recording("all")


def test_realsense_sdk_bag_provides_scale_and_extrinsics():
    colour, depth = "/device_0/sensor_1/Color_0", "/device_0/sensor_0/Depth_0"
    unit = "std_msgs/msg/Float32", {"data": 0.00025}
    messages = [
        ("/device_0/sensor_0/option/Depth Units/value", 0, unit),
        (f"{depth}/tf/0", 0, bags.make_transform(Rotation.identity(), (0, 0, 0))),
        (f"{colour}/tf/0", 0, bags.make_transform(ROTATION, TRANSLATION)),
    ]
    for name, *camera in ((colour, COLOUR_CAMERA, COLOUR_SIZE), (depth, DEPTH_CAMERA, DEPTH_SIZE)):
        info = bags.make_camera_info(*camera, model="Inverse Brown Conrady", projection=(0,) * 4)
        messages.append((f"{name}/info/camera_info", 0, info))
    for index in range(4):
        (rgb, _, raw_depth), time = bags.render_views(index), index / 30
        streams = {colour: (rgb, "rgb8"), depth: (4 * raw_depth, "mono16")}
        streams["/device_0/sensor_0/Infrared_1"] = raw_depth // 2, "16UC1"
        for name, content in streams.items():
            messages.append(
                (f"{name}/image/data", time, bags.make_image(*content, 360 + time, "1"))
            )
    assert_matches_ground_truth(
        bags.write_bag("a.bag", messages, trailer=np.float32(0.00025).tobytes())
    )


def test_realsense_reference_bag_matches_sdk_registration(reference_data):
    (scene,) = read_scenes(reference_data / "recordings" / "realsense.bag")
    sdk_depth = np.asarray(Image.open(reference_data / "recordings" / "realsense-aligned.png"))
    is_valid = (sdk_depth > 0) & ~np.isnan(scene.depth.values)
    # The SDK aligned the next depth frame, which differs by the sensor's noise.
    assert np.median(np.abs(scene.depth.values[is_valid] / sdk_depth[is_valid] - 1)) < 0.01
    assert is_valid.mean() > 0.95 and scene.aligned and scene.depth.units_per_metre == 1000


def test_aligned_depth_topic_preferred_unless_overridden():
    path = bags.write_bag("a.mcap", bags.make_camera_messages(aligned=True))
    np.testing.assert_array_equal(read_scenes(path)[2].depth.values, bags.render_views(2)[1])
    assert np.isnan(read_scenes(path, depth_topic=DEPTH_TOPIC[1:])[2].depth.values).any()


def test_missing_bag_calibration_reported_and_overridable(run_track, track_objects):
    np.savetxt("t.txt", np.column_stack([ROTATION.as_matrix(), TRANSLATION]))
    bags.write_bag("a.mcap", make_messages_without("tf", "depth/camera_info"))
    exit_code, stdout, stderr = run_track("a.mcap -o -")
    assert (exit_code, stdout) == (
        1,
        "",
    ) and "pass --depth-intrinsics and --extrinsics, or" in stderr
    camera_options = f"--depth-intrinsics {','.join(map(str, DEPTH_CAMERA))} --extrinsics t.txt"
    assert track_objects(f"a.mcap {camera_options}")[0]["centre"] == pytest.approx(
        bags.get_plate_centre(0), abs=0.015
    )
    assert run_track("a.mcap --no-depth -o -")[0] == 0


def test_videos_registered_with_calibration_options():
    frames = [bags.render_views(index) for index in range(3)]
    videos.write_video("a.mkv", [views[0] for views in frames], times=[0, 1000, 2000])
    videos.write_video(
        "d.mkv", [views[2] for views in frames], "ffv1", "gray16le", times=[0, 1000, 2000]
    )
    cameras = {"intrinsics": COLOUR_CAMERA, "depth_intrinsics": DEPTH_CAMERA, "depth_scale": 1000}
    actual = read_scenes(
        "a.mkv", depth="d.mkv", extrinsics=np.c_[ROTATION.as_matrix(), TRANSLATION], **cameras
    )
    for scene, (_, aligned, _) in zip(actual, frames, strict=True):
        assert np.mean(np.abs(scene.depth.values - aligned) < 2) > 0.95


def test_aligned_depth_without_intrinsics_is_metric_with_note():
    path = bags.write_bag("a.bag", make_messages_without("info", "tf", DEPTH_TOPIC, aligned=True))
    scene = read_scenes(path)[0]
    assert scene.depth.units_per_metre == 1000 and scene.intrinsics is None
    assert "pass intrinsics=" in scene.notes[0]
    assert read_scenes(path, depth_scale=4000)[0].depth.units_per_metre == 4000


def make_single_camera_messages(name, info, depth=None):
    yield "/cam/camera_info", START_SECONDS, info
    yield (
        name,
        START_SECONDS,
        bags.make_image(bags.render_views(0)[0], "rgb8", START_SECONDS, "cam"),
    )
    if depth is not None:
        yield (
            "/cam/depth/image",
            START_SECONDS,
            bags.make_image(depth, "32FC1", START_SECONDS, "cam"),
        )


def test_topic_name_determines_rectification():
    distortion, rectified = (-0.2, 0.05, 0, 0, 0), (140, 141, 80, 60)
    info = bags.make_camera_info(
        COLOUR_CAMERA, COLOUR_SIZE, distortion=distortion, projection=rectified
    )
    raw = bags.write_bag("a.bag", make_single_camera_messages("/cam/image_raw", info))
    assert read_scenes(raw)[0].intrinsics == Intrinsics(*COLOUR_CAMERA, distortion)
    assert read_scenes(raw, rectified=True)[0].intrinsics == Intrinsics(*rectified)
    path = bags.write_bag("b.bag", make_single_camera_messages("/cam/image_rect_color", info))
    assert read_scenes(path)[0].intrinsics == Intrinsics(*rectified)


def test_unsupported_lens_model_rejected_unless_overridden():
    info = bags.make_camera_info(COLOUR_CAMERA, COLOUR_SIZE, model="omni", distortion=(1, 2))
    path = bags.write_bag("a.bag", make_single_camera_messages("/cam/image_raw", info))
    with pytest.raises(DepthsalError, match=r"/cam/image_raw: the lens model 'omni'"):
        read_recording(path)
    assert read_scenes(path, intrinsics=COLOUR_CAMERA)[0].intrinsics == Intrinsics(*COLOUR_CAMERA)


def test_float_depth_is_metres_and_wrong_scale_rejected():
    info, depth = (
        bags.make_camera_info(COLOUR_CAMERA, COLOUR_SIZE),
        bags.render_views(0)[1].astype("f4"),
    )
    metres = np.where(depth > 2000, np.float32(np.inf), depth / 1000)
    (scene,) = read_scenes(
        bags.write_bag("a.bag", make_single_camera_messages("/cam/image", info, metres))
    )
    assert (scene.depth.units_per_metre, np.nanmax(scene.depth.values)) == (1, 1)
    with pytest.raises(DepthsalError, match="pass depth_scale=1000"):
        read_scenes(bags.write_bag("b.bag", make_single_camera_messages("/cam/image", info, depth)))


def test_multiple_cameras_listed_and_selectable(run_track):
    path = bags.write_bag(
        "a.mcap",
        [
            *bags.make_camera_messages("front", frame_count=2),
            *bags.make_camera_messages("robot/wrist"),
        ],
    )
    exit_code, stdout, stderr = run_track("a.mcap -o -")
    assert (exit_code, stdout) == (2, "") and "select one with --topic" in stderr
    assert "/front/color/image_raw (rgb8)" in stderr and "/robot/wrist/color/image_raw" in stderr
    assert_matches_ground_truth(path, topic="/robot/wrist/color/image_raw")
    assert_matches_ground_truth(path, frame_count=2, depth_topic="/front/depth/image_rect_raw")
    exit_code, _, stderr = run_track("a.mcap --topic /front/colour -o -")
    assert exit_code == 2 and "is not an image topic" in stderr and "/front/color/" in stderr


def test_auxiliary_image_topics_not_counted_as_cameras():
    rgb, _, depth = bags.render_views(3)
    other_images = {
        "/webcam/image_raw": bags.make_image(rgb, "rgb8", START_SECONDS, "webcam"),
        "/camera/infra1/image_rect_raw": bags.make_image(rgb[..., 0], "mono8", START_SECONDS),
        "/camera/ir/image_raw": bags.make_image(
            depth // 2, "mono16", START_SECONDS, "camera_color_optical"
        ),
        "/camera/rgb_to_depth/image_raw": bags.make_image(
            rgb, "rgb8", START_SECONDS, "camera_depth_optical"
        ),
        "/camera/debug/image": bags.make_image(rgb, "rgb8", START_SECONDS),
        "/camera/thermal/image": bags.make_image(rgb, "unknown", START_SECONDS),
    }
    extra_messages = [(topic, START_SECONDS, message) for topic, message in other_images.items()]
    assert_matches_ground_truth(
        bags.write_bag("a.mcap", [*bags.make_camera_messages(), *extra_messages])
    )


def test_aligned_depth_registered_to_other_camera():
    grey = bags.render_views(0)[2].astype(np.uint8)
    infrared = [
        (
            "/camera/infra1/image_raw",
            START_SECONDS,
            bags.make_image(grey, "mono8", START_SECONDS, "camera_depth_optical"),
        ),
        (
            "/camera/infra1/camera_info",
            START_SECONDS,
            bags.make_camera_info(DEPTH_CAMERA, DEPTH_SIZE),
        ),
    ]
    path = bags.write_bag("a.mcap", [*make_messages_without(DEPTH_TOPIC, aligned=True), *infrared])
    (scene,) = read_scenes(path, topic="/camera/infra1/image_raw")
    raw_depth, is_valid = bags.render_views(0)[2], ~np.isnan(scene.depth.values)
    assert (
        np.mean(np.abs(scene.depth.values - raw_depth)[is_valid] < 5) > 0.96
        and is_valid.mean() > 0.5
    )


def make_restamped_messages(compute_stamp):
    """Yield messages received at capture time, with stamps from `compute_stamp(topic, time)`."""
    for topic, receive_time, (message_type, fields) in bags.make_camera_messages(frame_count=8):
        if message_type.endswith("Image"):
            stamp = fields["header"]["stamp"]
            receive_time = stamp["sec"] + stamp["nanosec"] / 10**9
            fields["header"] = bags.make_header(
                compute_stamp(topic, receive_time), fields["header"]["frame_id"]
            )
        yield topic, receive_time, (message_type, fields)


@pytest.mark.parametrize(
    "compute_stamp",
    [
        lambda topic, time: 0,
        lambda topic, time: time - START_SECONDS * (topic == DEPTH_TOPIC),
        lambda topic, time: time - START_SECONDS * (time < START_SECONDS + 0.05),
        lambda topic, time: time - 50 * (time > START_SECONDS + 0.18),
    ],
    ids=["no stamps", "two clocks", "forward jump", "backward jump"],
)
def test_receive_time_replaces_invalid_stamps(compute_stamp):
    assert_matches_ground_truth(
        bags.write_bag("a.mcap", make_restamped_messages(compute_stamp)), frame_count=8
    )


@pytest.mark.parametrize("name", ["a.bag", "a.db3", "a.mcap"])
@pytest.mark.parametrize("fraction", [0, 0.6, 0.999])
def test_truncated_bag_reported(run_track, name, fraction):
    content = bags.write_bag(name, bags.make_camera_messages()).read_bytes()
    Path(name).write_bytes(content[: int(fraction * len(content)) - 4096 * (fraction > 0.9)])
    exit_code, _, stderr = run_track(f"{name} -o a.jsonl")
    assert (
        exit_code == 1
        and f"{name}: the bag is truncated" in stderr
        and not Path("a.jsonl").exists()
    )


def test_inspect_reports_topics_rates_drops_and_intrinsics(cli):
    messages = [
        message
        for message in bags.make_camera_messages(frame_count=9)
        if not (message[0] == DEPTH_TOPIC and 0.1 < message[1] % 1 < 0.17)
    ]
    exit_code, stdout, _ = cli(
        "inspect", bags.write_bag("a.mcap", messages), "--json", "-o", "first.png"
    )
    metadata = json.loads(stdout)["recording"]
    names = ("name", "use", "width", "frames", "dropped")
    assert exit_code == 0 and [[*map(stream.get, names)] for stream in metadata["streams"]] == [
        [COLOUR_TOPIC, "colour", 160, 9, 0],
        [DEPTH_TOPIC, "depth", 152, 7, 2],
    ]
    assert [stream["rate"] for stream in metadata["streams"]] == pytest.approx([30, 30], abs=0.01)
    assert [stream["camera"]["fx"] for stream in metadata["streams"]] == [150, 95]
    assert (metadata["frames_with_depth"], metadata["other_topics"]["/tf_static"]) == (7, 2)
    np.testing.assert_allclose(
        metadata["extrinsics"], np.c_[ROTATION.as_matrix(), TRANSLATION], atol=1e-9
    )
    stdout = cli("inspect", "a.mcap")[1]
    assert (
        "30 fps, 2 dropped" in stdout and "61.0 mm apart" in stdout and Path("first.png").exists()
    )


def test_inspect_lists_topics_of_ambiguous_bag(cli):
    exit_code, stdout, _ = cli(
        "inspect",
        bags.write_bag("a.bag", [*bags.make_camera_messages("a"), *bags.make_camera_messages("b")]),
    )
    assert exit_code == 0 and stdout.count("4 frames") == 4 and "select one with --topic" in stdout


@pytest.mark.parametrize("name", ["a.bag", "a.db3", "a.mcap"])
def test_bag_memory_bounded_when_depth_stops(name):
    rgb, depth = np.zeros((240, 320, 3), np.uint8), np.full((240, 320), 900, np.uint16)
    times = [START_SECONDS + index / 30 for index in range(150)]
    messages = [("/rgb", time, bags.make_image(rgb, "rgb8", time)) for time in times]
    messages += [("/depth", t, bags.make_image(depth, "16UC1", t)) for t in times[:20] + times[-1:]]
    frames = read_recording(bags.write_bag(name, messages))
    tracemalloc.start()
    try:
        assert sum(scene.depth is not None for _, scene in frames) == 21
        assert tracemalloc.get_traced_memory()[1] < Path(name).stat().st_size / 3
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("run --fps 5 -o -", "has timestamps"),
        ("run --depth run -o -", "a bag must be the only input"),
        (f"run --depth-topic {COLOUR_TOPIC} -o -", "is rgb8, not a depth encoding"),
        (f"run --depth-topic {DEPTH_TOPIC} --no-depth -o -", "not both"),
        ("run -o run", "contains the inputs"),
        (". --topic /rgb -o -", "--topic requires a bag"),
    ],
)
def test_track_rejects_invalid_bag_options(run_track, arguments, expected_message):
    bags.write_bag("run", bags.make_camera_messages())
    exit_code, stdout, stderr = run_track(arguments)
    assert (exit_code, stdout) == (2, "") and expected_message in stderr


def test_track_writes_video_with_bag_times(run_track):
    assert (
        run_track(
            f"{bags.write_bag('run', bags.make_camera_messages())} --output overlay -o a.mp4"
        )[0]
        == 0
    )
    assert videos.read_video("a.mp4")[1] == [0, 33, 67, 100]


@pytest.mark.parametrize("name", ["a.bag", "a.db3", "a.mcap"])
def test_read_scene_rejects_bag(name):
    with pytest.raises(DepthsalError, match="a bag; use `depthsal track`"):
        read_scene(bags.write_bag(name, bags.make_camera_messages(frame_count=1)))


def test_bag_requires_ros_extra(monkeypatch):
    path = bags.write_bag("a.bag", bags.make_camera_messages())
    for name in ("io.recordings.bags", "io.rosbag.bag"):
        monkeypatch.delitem(sys.modules, f"depthsal.{name}", raising=False)
    monkeypatch.setitem(sys.modules, "rosbags", None)
    with pytest.raises(DepthsalError, match="needs the 'ros' extra"):
        read_recording(path)
