"""Tests of examples/stream.py, on recordings."""

import re
import runpy
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from depthsal.speed import load_demo_frame

SCRIPT_PATH = Path(__file__).parents[1] / "examples" / "stream.py"
EXAMPLE = runpy.run_path(str(SCRIPT_PATH))


def record_and_track(path, frames):
    """Save the (rgb, depth) `frames` to `path`, and return the example's result for each."""
    rgb, depth = zip(*frames, strict=True)
    np.savez(path, bgr=np.stack(rgb)[..., ::-1], depth=np.stack(depth))
    return list(EXAMPLE["track_frames"](*EXAMPLE["open_recording"](path)))


def test_track_frames_is_stable_on_static_scene(tmp_path):
    rgb, depth = load_demo_frame()
    rng = np.random.default_rng(0)
    frames = []
    for _ in range(20):
        holes = np.kron(rng.random((60, 80)) < 0.05, np.ones((8, 8), bool))
        noisy = (rgb + rng.normal(0, 3, rgb.shape)).clip(0, 255).astype(np.uint8)
        frames.append((noisy, (depth * rng.normal(1, 0.005, depth.shape) * ~holes).astype("u2")))
    results = record_and_track(tmp_path / "static.npz", frames)
    for previous, current in pairwise(result.mask for result in results):
        assert (previous & current).sum() / (previous | current).sum() > 0.95
    assert {result.objects[0].id for result in results} == {1}
    obj = results[0].objects[0]
    assert obj.distance == pytest.approx(np.median(depth[obj.mask & (depth > 0)]) / 1000, abs=0.05)


def test_stream_example_prints_track_id_for_each_frame(tmp_path, monkeypatch, capsys):
    rgb, depth = load_demo_frame()
    frames = [(np.roll(rgb, dx, axis=1), np.roll(depth, dx, axis=1)) for dx in (0, 8, 16)]
    results = record_and_track(tmp_path / "pan.npz", frames)
    for (rgb, _), result in zip(frames, results, strict=True):
        np.testing.assert_array_equal(result.scene.rgb, rgb)
    monkeypatch.setattr(sys, "argv", ["stream.py", str(tmp_path / "pan.npz")])
    runpy.run_path(str(SCRIPT_PATH), run_name="__main__")
    assert re.findall(r"frame (\d): object 1 at .* m away", capsys.readouterr().out) == [*"012"]
