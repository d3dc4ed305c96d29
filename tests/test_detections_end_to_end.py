"""Confidence, background planes, `max_distance` and continuous boxes, in every interface."""

import json
from itertools import pairwise

import numpy as np
import pytest
from PIL import Image
from ray_casting import CAMERA, ROWS, render_box
from result_builders import RED, make_head_outputs, write_model
from scipy.spatial.transform import Rotation

from depthsal import Depth, DepthsalError, Predictor, Scene, Tracker, read_recording
from depthsal.ops.resize import resize_nearest
from depthsal.outputs import describe_objects
from depthsal.segmentation import measurement

YELLOW = (230, 230, 0)
"""The colour that the toy model's instance head detects."""
FRONTAL = np.eye(3)
NEAR_BOX = render_box((-0.15, 0, 0.85), (0.15, 0.15, 0.1), FRONTAL)
FAR_BOX = render_box((0.25, 0, 1.55), (0.3, 0.3, 0.1), FRONTAL)
NEAR_POINT, FAR_POINT, WALL_POINT = (85, 118), (232, 118), (160, 20)


def make_scene(*solids, wall_mask=ROWS < 0):
    """Return `solids`, each a depth map and a colour, before a wall with a yellow `wall_mask`."""
    rgb = np.where(wall_mask[..., None], YELLOW, (40, 60, 90)).astype(np.uint8)
    for distances, colour in solids:
        rgb[np.isfinite(distances)] = colour
    distances = np.min([2.5 + 0.0001 * ROWS, *(depth for depth, _ in solids)], axis=0)
    return Scene(rgb, Depth(np.rint(1000 * distances).astype(np.uint16), "dark", 1000), CAMERA)


SCENE = make_scene((NEAR_BOX, RED), (FAR_BOX, YELLOW))


def detect_by_colour(prediction):
    """Return head outputs with a red instance of quality 1, and a yellow one of quality 0.75."""
    rgb = resize_nearest(prediction.scene.rgb, (64, 64))
    labels = np.select([(rgb == colour).all(axis=2) for colour in (RED, YELLOW)], [1, 2])
    outputs = make_head_outputs(labels)
    outputs[1, labels == 2] = np.log(3)
    return outputs


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("toy") / "toy.onnx")


@pytest.fixture
def predictor(model_path):
    predictor = Predictor(model_path, threads=1)
    predictor.model.run_instance_head = detect_by_colour
    return predictor


@pytest.fixture(params=["predictor", "tracker"])
def segment(request, predictor):
    function = predictor if request.param == "predictor" else Tracker(predictor)
    return lambda scene, **options: function(scene, no_refine=True, threshold=0.8, **options)


def get_distances(result):
    return sorted(obj.distance for obj in result.objects)


def test_confidence_reflects_quality_and_not_saliency(segment):
    for _ in range(3):
        near, far = describe_objects(segment(SCENE, all_objects=True))["objects"]
        assert (near["confidence"], far["confidence"]) == pytest.approx((0.95, 0.7), abs=0.06)


def test_salient_and_clicked_objects_have_confidence(segment):
    for _ in range(3):  # a tracker skips the instance head
        result = segment(SCENE)
        assert [obj.confidence for obj in result.objects] == pytest.approx([0.95], abs=0.06)
    assert result.select(point=FAR_POINT).objects[0].confidence == pytest.approx(0.7, abs=0.06)


def test_wall_is_no_object_unless_clicked(segment):
    result = segment(make_scene((NEAR_BOX, RED), wall_mask=ROWS < 50), all_objects=True)
    assert get_distances(result) == [0.8]
    assert not result.mask[:50].any()
    assert get_distances(result.select(point=WALL_POINT)) == pytest.approx([2.5], abs=0.01)


def test_max_distance_applies_to_every_output(segment):
    result, is_far = segment(SCENE, all_objects=True, max_distance=1.2), np.isfinite(FAR_BOX)
    assert get_distances(result) == [0.8]
    assert len(result.clouds()) == 1
    assert not any(image[is_far].any() for image in (result.matte, result.labels, result.saliency))
    selected = result.select(point=[NEAR_POINT, FAR_POINT])
    assert (get_distances(selected), selected.matte[is_far].any()) == ([0.8], False)
    assert get_distances(segment(SCENE, all_objects=True, max_distance=2)) == [0.8, 1.5]
    empty = segment(SCENE, max_distance=0.5)
    assert (empty.found, empty.notes[-1]) == (False, "Only objects within max_distance=0.5 count.")


def test_max_distance_without_metric_depth_raises(segment):
    for scene in (Scene(SCENE.rgb), Scene(SCENE.rgb, Depth(SCENE.depth.values, "dark"))):
        with pytest.raises(DepthsalError, match=r"max_distance.* requires metric depth"):
            segment(scene, max_distance=1)


@pytest.mark.parametrize("has_target", [False, True])
def test_tracked_box_follows_rotation_continuously(predictor, has_target):
    tracker, rotations = Tracker(predictor), []
    for step in range(12):
        pose = Rotation.from_euler("zxy", (12 * step, 30, 25), degrees=True)
        solid = render_box((0, 0, 0.9), (0.2, 0.19, 0.12), pose.as_matrix().T)
        result = tracker(make_scene((solid, RED)), no_refine=True)
        (obj,) = (tracker.select(index=0) if has_target and not step else result).objects
        rotations.append(Rotation.from_quat(obj.turned_box.quaternion))
    angles = [np.degrees((b * a.inv()).magnitude()) for a, b in pairwise(rotations)]
    assert angles == pytest.approx([12] * 11, abs=6)


def test_tracker_fits_only_requested_boxes(predictor, monkeypatch):
    calls, tracker = [], Tracker(predictor)
    monkeypatch.setattr(measurement, "fit_oriented_box", lambda *args: calls.append(args))
    objects = [tracker(SCENE).objects[0] for _ in range(3)]
    assert (len(calls), objects[-1].turned_box, len(calls)) == (0, None, 1)


def write_frames(directory):
    """Write three frames, of which the first has no depth map with a near timestamp."""
    for name, image in (("rgb", SCENE.rgb), ("depth", SCENE.depth.values)):
        (directory / name).mkdir()
        for time in ("1305031102.00", "1305031103.00", "1305031103.03")[name == "depth" :]:
            Image.fromarray(image).save(directory / name / f"{time}.png")


def test_max_distance_accepts_recorded_frame_without_depth(segment, tmp_path):
    write_frames(tmp_path)
    frames = read_recording(tmp_path / "rgb", depth=tmp_path / "depth", depth_scale=1000)
    distances = [get_distances(segment(scene, max_distance=1.2)) for _, scene in frames]
    assert distances == [[], [0.8], [0.8]]


def test_selection_beyond_max_distance_names_the_limit(predictor):
    tracker = Tracker(predictor)
    tracker(SCENE, no_refine=True, max_distance=1.2)
    with pytest.raises(DepthsalError, match=r"for the selection within max_distance=1\.2,"):
        tracker.select(point=FAR_POINT)


def test_commands_accept_max_distance(cli, model_path, tmp_path):
    write_frames(tmp_path)
    options = ["--model", model_path, "--all-objects", "--max-distance", "1.2", "-o", "-"]
    options += ["--output", "objects"]
    frames = [tmp_path / "rgb", "--depth", tmp_path / "depth"]
    _, stdout, stderr = cli("track", *frames, "--depth-scale", "1000", *options)
    assert "all holes" not in stderr
    records = map(json.loads, stdout.splitlines())
    assert [[obj["distance"] for obj in r["objects"]] for r in records] == [[], [0.8], [0.8]]
    status, _, stderr = cli(
        "predict", tmp_path / "rgb" / "1305031102.00.png", "--no-depth", *options
    )
    assert (status, "00.png: --max-distance requires metric depth" in stderr) == (1, True)


def test_realsense_bag_has_no_wall(cli, reference_data):
    bag = reference_data / "recordings" / "realsense.bag"
    objects = json.loads(cli("track", bag, "--all-objects", "-o", "-")[1])["objects"]
    assert 0 < max(max(obj["turned_box"]["size"]) for obj in objects) < 0.8
