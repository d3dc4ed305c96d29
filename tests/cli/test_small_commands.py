"""`--version`, and the commands `models`, `speed` and `hha`."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from depthsal.ops.hha_encoding import encode_hha
from depthsal.scene import Intrinsics
from depthsal.speed import load_demo_frame


def test_version_matches_changelog(cli):
    latest = (Path(__file__).parents[2] / "CHANGELOG.md").read_text("utf-8").split("## ")[1]
    assert cli("--version")[:2] == (0, f"depthsal {latest.split()[0]}\n")


def test_models_prints_json_and_table(cli):
    status, stdout, _ = cli("models", "--json")
    models = {entry["name"]: entry for entry in json.loads(stdout)}
    assert status == 0
    assert (models["icnet"]["parameters"], models["icnet"]["bundled"]) == (63_257_922, False)
    assert models["cpfp-lite"]["bundled"]
    assert "42,122,054" in cli("models")[1]


def test_speed_reports_latency_and_frame_rate(cli):
    status, stdout, _ = cli("speed", "--model", "fast")
    name, milliseconds, _, rate, _ = stdout.splitlines()[1].split()
    assert (status, name) == (0, "fast")
    assert float(rate) == pytest.approx(1000 / float(milliseconds), rel=0.05, abs=0.1)
    assert cli("speed", "--device", "abacus")[0] == 2


@pytest.fixture
def depth_file(tmp_path):
    (tmp_path / "depth").mkdir()
    Image.fromarray(load_demo_frame()[1][::8, ::8]).save(tmp_path / "depth" / "a.png")
    return tmp_path / "depth" / "a.png"


def test_hha_uses_depth_scale_and_intrinsics(cli, tmp_path, depth_file):
    options = "--depth-scale", 2000, "--intrinsics", "90,91,40,30"
    assert cli("hha", depth_file, "-o", tmp_path / "hha.png", *options)[::2] == (0, "")
    expected = encode_hha(np.asarray(Image.open(depth_file)) / 20, Intrinsics(90, 91, 40, 30))
    np.testing.assert_array_equal(Image.open(tmp_path / "hha.png"), expected)


def test_hha_directory_reports_invalid_file_and_continues(cli, tmp_path, depth_file):
    depth_file.with_name("0.png").write_bytes(depth_file.read_bytes()[:90])
    status, _, stderr = cli("hha", depth_file.parent, "-o", tmp_path / "out")
    assert (status, "0.png" in stderr) == (1, True)
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["a.png"]


def test_hha_preserves_inputs_and_user_files(cli, tmp_path, depth_file):
    before = depth_file.read_bytes()
    (tmp_path / "user.png").write_bytes(b"user")
    assert cli("hha", depth_file, "-o", depth_file, "--overwrite")[0] == 2
    assert cli("hha", depth_file.parent, "-o", depth_file.parent, "--overwrite")[0] == 2
    assert cli("hha", depth_file, "-o", tmp_path / "user.png")[0] == 2
    assert (depth_file.read_bytes(), (tmp_path / "user.png").read_bytes()) == (before, b"user")
