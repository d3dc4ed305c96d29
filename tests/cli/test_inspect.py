import json

import file_builders as builders
import numpy as np
import pytest
from PIL import Image

from depthsal.io.demo import DEMO_DEPTH, DEMO_IMAGE


@pytest.fixture
def run_inspect(cli, tmp_path, monkeypatch):
    """Run the command in a directory with photo.png, depth.png (12.5% holes) and grey.png."""
    monkeypatch.chdir(tmp_path)
    depth = builders.make_depth_mm()
    depth[:, 56:] = 0
    for name, pixels in {
        "photo": builders.make_rgb(),
        "depth": depth,
        "grey": 255 - builders.make_depth_uint8(),
    }.items():
        Image.fromarray(pixels).save(f"{name}.png")
    return lambda arguments: cli("inspect", *arguments.split())


def test_inspect_json_reports_metres_only_with_depth_scale(run_inspect):
    status, stdout, _ = run_inspect("photo.png --depth depth.png --json")
    depth = json.loads(stdout)["depth"]
    assert (status, depth["near"], depth["holes"]) == (0, "dark", 0.125)
    assert (depth["unit"], depth["min"], depth["max"]) == ("file values", 800, 3000)
    _, stdout, _ = run_inspect("photo.png --depth depth.png --depth-scale 1000 --json")
    depth = json.loads(stdout)["depth"]
    assert (depth["unit"], depth["min"], depth["max"]) == ("metres", 0.8, 3)


def test_inspect_text_reports_format_polarity_and_range(run_inspect):
    _, stdout, _ = run_inspect("photo.png --depth depth.png --intrinsics 60,60,31.5,23.5")
    for fragment in (
        "64×48, PNG, uint16",
        "dark (larger is farther): ",
        "12.5%",
        "800 to 3000",
        "fx 60",
    ):
        assert fragment in stdout


def test_inspect_suggests_depth_scale_only_where_valid(run_inspect):
    Image.fromarray(builders.apply_colormap(builders.make_depth_uint8(), "turbo")).save("turbo.png")
    status, stdout, _ = run_inspect("photo.png --depth turbo.png --near dark")
    assert (status, "colour map" in stdout, "--depth-scale" in stdout) == (0, True, False)
    assert "--depth-scale" in run_inspect("photo.png --depth depth.png")[1]


def test_inspect_accepts_image_or_depth_alone(run_inspect):
    assert json.loads(run_inspect("photo.png --no-depth --json")[1])["depth"] is None
    np.save("relative.npy", builders.make_depth_uint8() / np.float32(254))
    report = json.loads(run_inspect("relative.npy --json -o alone.png")[1])
    assert (report["photo"], report["depth"]["width"]) == (None, 64)
    assert "bottom" in report["depth"]["near_reason"]


def test_inspect_infers_ambiguous_polarity_from_scene(run_inspect):
    depth = json.loads(run_inspect("photo.png --depth grey.png --json")[1])["depth"]
    assert depth["near"] == "dark"
    assert (
        "bright (larger is nearer): you"
        in run_inspect("photo.png --depth grey.png --near bright")[1]
    )


def test_inspect_reports_depth_without_valid_pixels(run_inspect):
    np.save("none.npy", np.zeros((48, 64), np.uint16))
    status, stdout, _ = run_inspect("photo.png --depth none.npy --near dark -o preview.png")
    assert status == 0
    assert "100.0%" in stdout
    assert "only the RGB image" in stdout


def test_inspect_preview_shows_near_bright_and_marks_holes(run_inspect):
    run_inspect("photo.png --depth depth.png -o out/preview.png")
    rgb, depth, _ = np.hsplit(np.asarray(Image.open("out/preview.png")), 3)
    assert rgb[200, 200].tolist() == [220, 40, 30]
    assert depth[200, 200].mean() > 200 > 10 > depth[400, 400].mean()
    assert depth[200, 620].tolist() == [0, 200, 255]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("absent.jpg", 1, "absent.jpg: there is no such file"),
        ("photo.png --depth depth.png -o ./depth.png", 2, "would overwrite"),
        ("photo.png -o preview.txt", 2, "must end in"),
        ("photo.png --depth depth.png --depth-scale 0", 2, "above 0"),
    ],
)
def test_inspect_reports_single_error_and_changes_no_file(
    run_inspect, tmp_path, arguments, status, message
):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    code, stdout, stderr = run_inspect(arguments)
    assert (code, stdout, stderr.count("\n")) == (status, "", 1)
    assert message in stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_inspect_preview_overwrites_only_earlier_preview(cli, tmp_path):
    preview, user_file = tmp_path / "preview.png", tmp_path / "own.png"
    for _ in range(2):
        assert cli("inspect", DEMO_DEPTH, "-o", preview)[0] == 0
    user_file.write_bytes(DEMO_DEPTH.read_bytes())
    status, _, stderr = cli("inspect", DEMO_IMAGE, "-o", user_file)
    assert (status, "did not write it" in stderr) == (2, True)
    assert user_file.read_bytes() == DEMO_DEPTH.read_bytes()
