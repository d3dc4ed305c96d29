"""The metric measurements and the alignment flags in the JSON of `predict`."""

import json
from pathlib import Path

import camera_rig
import numpy as np
import pytest
from file_builders import make_room
from PIL import Image

from depthsal import read_recording

COLOUR_CAMERA_FLAGS = "--depth-scale 1000 --intrinsics 300,300,157,121"
DEPTH_CAMERA_FLAGS = "--depth-intrinsics 110,110,80.5,58 --extrinsics pose.txt"


@pytest.fixture
def predict_objects(predict):
    Image.fromarray(camera_rig.render_rgb()).save("a.jpg")
    Image.fromarray(camera_rig.render_depth_mm()).save("unregistered.png")
    np.savetxt("pose.txt", camera_rig.EXTRINSICS)

    def run_predict(options):
        status, console_output = predict(f"a.jpg {options} --output objects -o a.json")
        assert status == 0, console_output
        return json.loads(Path("a.json").read_text())

    return run_predict


@pytest.mark.parametrize("is_sidecar", [False, True], ids=["explicit", "inferred"])
def test_registered_depth_gives_true_position_and_extent(predict_objects, is_sidecar):
    depth = (
        ""
        if is_sidecar and Path("unregistered.png").rename("a.png")
        else "--depth unregistered.png"
    )
    report = predict_objects(f"{depth} {COLOUR_CAMERA_FLAGS} {DEPTH_CAMERA_FLAGS} --threshold 0.8")
    (board,) = report["objects"]
    assert (report["depth_used"], report["depth_aligned"]) == (True, True)
    assert board["centre"] == pytest.approx(camera_rig.BOARD_CENTRE, abs=0.01)
    assert board["extent"] == pytest.approx(camera_rig.BOARD_SIZE, abs=0.015)
    assert board["measured"] > 0.9  # Its map extends into the depth's occlusion.


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (f"{COLOUR_CAMERA_FLAGS} --extrinsics pose.txt", "pass --depth-intrinsics too"),
        (f"--depth-scale 1000 {DEPTH_CAMERA_FLAGS}", "pass --intrinsics too"),
        (f"--intrinsics 300,300,157,121 {DEPTH_CAMERA_FLAGS}", "pass --depth-scale"),
        (
            f"{COLOUR_CAMERA_FLAGS} {DEPTH_CAMERA_FLAGS}".replace("pose", "absent"),
            "absent.txt are neither a file",
        ),
    ],
)
def test_incomplete_calibration_is_rejected(predict_objects, predict, options, expected_message):
    status, console_output = predict(f"a.jpg --depth unregistered.png {options} -o a.png")
    assert status
    assert expected_message in console_output


def test_misaligned_depth_is_flagged_if_explicit_and_ignored_if_inferred(predict_objects):
    rgb, depth_mm = make_room()
    Image.fromarray(rgb).save("a.jpg")
    Image.fromarray(depth_mm).save("a.png")
    assert predict_objects("--depth-scale 1000")["depth_aligned"] is True

    Image.fromarray(np.roll(depth_mm, 15, axis=1)).save("a.png")
    inferred = predict_objects("--depth-scale 1000")
    assert (inferred["depth_used"], inferred["depth_aligned"]) == (False, None)
    assert "was not used as depth" in inferred["notes"][0]
    assert {(obj["distance"], obj["measured"]) for obj in inferred["objects"]} == {(None, 0)}

    for source in ("a.png", "."):
        explicit = predict_objects(f"--depth {source} --depth-scale 1000")
        assert (explicit["depth_used"], explicit["depth_aligned"]) == (True, False)
        assert "not to be aligned" in explicit["notes"][0]


@pytest.mark.parametrize(
    "command",
    [
        "predict a.jpg --model fast -o out.png",
        "inspect unregistered.png",
        "hha unregistered.png -o out.png",
    ],
)
def test_commands_that_require_rectified_accept_it(predict_objects, cli, command):
    Path("camera.yaml").write_text(
        "width: 160\nheight: 120\nK: [110, 0, 80, 0, 110, 60, 0, 0, 1]\nD: [-0.3, 0.1, 0, 0, 0]\n"
        "P: [90, 0, 80, 0, 0, 90, 60, 0, 0, 0, 1, 0]\n"
    )
    tokens = [*command.split(), "--intrinsics", "camera.yaml"]
    assert "pass --rectified or --no-rectified" in cli(*tokens)[2]
    assert cli(*tokens, "--no-rectified")[0] == 0


@pytest.mark.parametrize(("shifts", "is_depth_used"), [((0, 15, 0), True), ((15, 0, 15), False)])
def test_majority_of_frames_decides_use_of_inferred_depth(tmp_path, shifts, is_depth_used):
    rgb, depth_mm = make_room()
    for index, shift in enumerate(shifts):
        Image.fromarray(rgb).save(tmp_path / f"{index}.jpg")
        Image.fromarray(np.roll(depth_mm, shift, axis=1)).save(tmp_path / f"{index}.png")
    scenes = [scene for _, scene in read_recording(tmp_path)]
    assert [scene.aligned for scene in scenes] == [is_depth_used or None] * 3
    assert any("not used as depth" in note for note in scenes[0].notes) != is_depth_used
