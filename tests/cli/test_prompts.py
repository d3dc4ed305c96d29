"""`--point`, `--box` and `--object`. The toy model segments near pixels: here, two blocks."""

import json
from pathlib import Path

import numpy as np
import pytest
from plyfile import PlyData
from result_builders import read_pixels

NEAR_BLOCK = (36, 50)
FAR_BLOCK = (8, 50)
BASE_ARGUMENTS = "a.png --depth d.png --depth-scale 1000 --no-refine"

pytestmark = pytest.mark.usefixtures("two_block_scene")


@pytest.mark.parametrize(
    ("prompt", "labels", "distances"),
    [
        ("", [1, 2], [0.8, 1.2]),
        ("--object 2", [0, 1], [1.2]),
        ("--point 50,8", [0, 1], [1.2]),
        ("--box 38,26,62,46", [1, 0], [0.8]),
        ("--point 50,8 --point 50,36", [1, 2], [0.8, 1.2]),
    ],
)
def test_all_outputs_follow_prompt(predict, prompt, labels, distances):
    output_flags = [
        f"--output={output_type}" for output_type in ("labels", "map", "objects", "points")
    ]
    arguments = f"{BASE_ARGUMENTS} --intrinsics 80,80,32,24 -o out {prompt}"
    assert predict(arguments, *output_flags)[0] == 0
    assert [read_pixels("out/labels/a.png")[point] for point in (NEAR_BLOCK, FAR_BLOCK)] == labels
    assert [read_pixels("out/map/a.png")[point] > 0 for point in (NEAR_BLOCK, FAR_BLOCK)] == [
        label > 0 for label in labels
    ]
    objects = json.loads(Path("out/objects/a.json").read_text())["objects"]
    assert [obj["distance"] for obj in objects] == distances
    assert [obj["turned_box"]["centre"][2] for obj in objects] == distances
    cloud = PlyData.read("out/points/a.ply", mmap=False)
    assert np.unique(cloud["vertex"]["z"]) == pytest.approx(distances)
    assert "up to date" in predict(arguments, *output_flags)[1]


def test_threshold_affects_prompted_map(predict):
    predict(f"{BASE_ARGUMENTS} --object 1 --threshold 0.9 -o out/")
    status, console_output = predict(f"{BASE_ARGUMENTS} --object 1 --threshold 0.8 -o out/")
    assert (status, "Wrote" in console_output, "--threshold has no effect" in console_output) == (
        0,
        True,
        False,
    )


@pytest.mark.parametrize(
    ("options", "status", "expected_message"),
    [
        ("--point 64,3", 1, "a.png: the point 64,3 is outside the 64×48 image"),
        ("--point left", 2, "--point must be x and y"),
        ("--box 9,9,9,20", 2, "is empty"),
        ("--object 3", 1, "the last is --object 2"),
        ("--object 0", 2, ">= 1"),
        ("--output points", 1, "--intrinsics"),
        ("--output labels --format jpg", 2, "JPEG"),
    ],
)
def test_invalid_prompt_writes_nothing(predict, options, status, expected_message):
    actual_status, console_output = predict(f"{BASE_ARGUMENTS} -o out/ {options}")
    assert (
        actual_status,
        expected_message in " ".join(console_output.split()),
        list(Path().glob("out/*")),
    ) == (status, True, [])
