"""A binary file object is equivalent to its path, in every argument that accepts a file."""

import io
from pathlib import Path

import numpy as np
import pytest
from file_builders import make_rgb
from numpy.testing import assert_array_equal
from result_builders import write_model
from toy_inputs import make_depth, save_array

from depthsal import DepthsalError, Predictor, Tracker, UsageError, read_recording

FILE_NAMES = {
    "photo": "rgb/a.png",
    "depth": "depth/a.png",
    "intrinsics": "camera.txt",
    "depth_intrinsics": "camera.txt",
    "extrinsics": "extrinsics.txt",
}


class UnseekableStream(io.RawIOBase):
    """Returns `content` in short reads, as a pipe does."""

    def __init__(self, content):
        self._buffer = io.BytesIO(content)

    def readable(self):
        return True

    def readinto(self, buffer):
        return self._buffer.readinto(memoryview(buffer)[:100])


@pytest.fixture
def predictor(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        save_array(f"rgb/{name}.png", make_rgb())
        save_array(f"depth/{name}.png", make_depth())
    save_array("mask.png", np.pad(np.full((20, 20), 255, np.uint8), ((4, 24), (4, 40))))
    Path("camera.txt").write_text("80 80 32 24")
    Path("extrinsics.txt").write_text("1 0 0 0.02\n0 1 0 0\n0 0 1 0\n")
    return Predictor(write_model("toy.onnx"))


@pytest.fixture(params=["file", "unbuffered", "memory", "unseekable"])
def open_binary(request):
    """Return a function that opens a path as a file object that is not at its start."""

    def open_binary(name):
        content = Path(name).read_bytes()
        if request.param == "unseekable":
            file = UnseekableStream(b"abc" + content)
        elif request.param == "memory":
            file = io.BytesIO(content)
        else:
            file = Path(name).open("rb", -1 if request.param == "file" else 0)  # noqa: SIM115
        request.addfinalizer(file.close)
        file.read(3)
        return file

    return open_binary


@pytest.mark.parametrize("use_tracker", [False, True])
def test_inputs_match_those_from_paths(predictor, open_binary, use_tracker):
    files = {argument: open_binary(name) for argument, name in FILE_NAMES.items()}
    predict = Tracker(predictor) if use_tracker else predictor
    actual = predict(**files, depth_scale=1000).scene
    expected = predictor(**FILE_NAMES, depth_scale=1000).scene
    assert_array_equal(actual.rgb, make_rgb())
    assert_array_equal(actual.depth.values, expected.depth.values)
    assert (actual.intrinsics.fx, actual.intrinsics.cy) == (80, 24)
    assert not any(file.closed for file in files.values())


@pytest.mark.parametrize("argument", ["mask", "keep", "remove"])
def test_masks_and_background_match_those_from_paths(predictor, open_binary, argument):
    result = predictor("rgb/a.png", "depth/a.png", no_refine=True)
    actual = result.select(**{argument: open_binary("mask.png")}).cutout(open_binary("mask.png"))
    assert_array_equal(actual, result.select(**{argument: "mask.png"}).cutout("mask.png"))


def test_calibration_applies_to_all_frames_after_file_closed(predictor, open_binary):
    with open_binary("camera.txt") as file:
        frames = read_recording("rgb", "depth", intrinsics=file)
    assert [scene.intrinsics.fx for _, scene in frames] == [80, 80]


def test_name_of_open_file_determines_polarity(predictor):
    with Path("depth/a.png").rename("disparity.png").open("rb") as file:
        assert predictor("rgb/a.png", file).scene.depth.near == "bright"


@pytest.mark.parametrize("argument", FILE_NAMES)
def test_text_mode_file_rejected(predictor, argument):
    with Path(FILE_NAMES[argument]).open() as file, pytest.raises(UsageError, match="text mode"):
        predictor(**FILE_NAMES | {argument: file}, depth_scale=1000)


def test_unreadable_file_objects_rejected_with_cause(predictor):
    with (
        Path("new.png").open("wb") as file,
        pytest.raises(UsageError, match="not open for reading"),
    ):
        predictor(file)
    with pytest.raises(UsageError, match=r"new\.png is a closed file"):
        predictor(file)
    with pytest.raises(DepthsalError, match="the depth map: the file is empty"):
        predictor("rgb/a.png", io.BytesIO())
