"""Stored files must load in every later release. Never regenerate the files in `stored`."""

import hashlib
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from toy_datasets import TINY_BACKBONE, write_toy_dataset

from depthsal import Predictor
from depthsal.experiments.study.records import STUDY_FILE, StudySpec, read_scores
from depthsal.experiments.study.report import StudyReport
from depthsal.networks.variants import VARIANTS
from depthsal.training.checkpoint import Checkpoint
from depthsal.training.data import open_dataset
from depthsal.training.loop import train
from depthsal.training.recipe import Recipe, load_recipe

FORMAT_1 = Path(__file__).parents[1] / "stored" / "format-1"


def hash_layer_shapes(name):
    with torch.device("meta"):
        tensors = VARIANTS[name].build(pretrained=False).state_dict()
    shapes = sorted((key, tuple(tensor.shape)) for key, tensor in tensors.items())
    return hashlib.sha256(repr(shapes).encode()).hexdigest()[:16]


def make_ramp_scene():
    y, x = np.mgrid[:48, :64]
    square = (abs(y - 20) < 9) & (abs(x - 30) < 11)
    rgb = np.dstack([40 + 150 * square + x] * 3).astype(np.uint8)
    return rgb, (3000 - 2000 * square - 9 * y).astype("u2")


def test_networks_keep_checkpoint_keys_and_shapes():
    stored = json.loads((FORMAT_1 / "layers.json").read_text())
    assert {name: hash_layer_shapes(name) for name in stored} == stored


def test_stored_run_resumes(tmp_path):
    run = shutil.copytree(FORMAT_1 / "run", tmp_path / "run")
    recipe = load_recipe(str(run / "recipe.toml"), ["minutes="])
    assert Checkpoint.read(run).info.update == 1
    dataset = open_dataset(write_toy_dataset(tmp_path / "toys"))
    assert train(recipe, [dataset], run, resume=True).update == 2


@pytest.mark.parametrize("path", sorted((FORMAT_1 / "recipes").iterdir()), ids=lambda p: p.stem)
def test_stored_recipe_trains(tmp_path, path):
    overrides = ["pretrained=false", "updates=1", "batch=2", "early_size=", "teacher="]
    overrides += ["precision=float32"]  # Accelerate allows only one precision per process
    overrides += (
        ["size=56"]
        if path.stem.startswith("accurate")
        else ["size=64", f"backbone={TINY_BACKBONE}"]
    )
    dataset = open_dataset(write_toy_dataset(tmp_path / "toys", depth=None))
    assert train(load_recipe(str(path), overrides), [dataset], tmp_path / "run").update == 1


def test_stored_recipe_fine_tunes_current_bundled_weights(tmp_path):
    overrides = ["init=fast", "updates=1", "batch=2", "size=64", "early_size=", "teacher="]
    path = str(FORMAT_1 / "recipes" / "fast-further.toml")
    recipe = load_recipe(
        path, [*overrides, "precision=float32"], lambda m: Checkpoint.find(m).info.recipe
    )
    assert recipe.subpixel
    assert recipe.auto_exposure
    dataset = open_dataset(write_toy_dataset(tmp_path / "toys"))
    assert train(recipe, [dataset], tmp_path / "run").update == 1


def test_stored_study_keeps_spec_and_scores():
    spec = StudySpec.read(FORMAT_1 / "study" / STUDY_FILE)
    assert (spec.paper, spec.recipe.size, spec.training[0].count) == ("icnet", 96, 10_553)
    scores = read_scores(FORMAT_1 / "study")
    means = {
        run: np.mean(run_scores.find_scores(spec.tests[0]).per_image["s_measure"])
        for run, run_scores in scores.items()
    }
    assert means == pytest.approx({"full": 0.823, "no-depth": 0.772}, abs=5e-4)
    (row,) = StudyReport(FORMAT_1 / "study").build_effects_table().rows
    assert (row[0], row[-1]) == ("ICNet w/o Depth", "agrees")


def test_recipe_defaults_match_stored_defaults():
    assert load_recipe(str(FORMAT_1 / "defaults.toml")) == Recipe(model="fast")


def test_stored_model_predicts_same_saliency():
    result = Predictor(FORMAT_1 / "model.onnx")(*make_ramp_scene(), near="dark")
    assert result.saliency == pytest.approx(np.load(FORMAT_1 / "map.npy"), abs=1e-3)


def test_stored_model_uses_fallback_instance_head():
    result = Predictor(FORMAT_1 / "model.onnx")(*make_ramp_scene(), near="dark", threshold=0.1)
    assert result.objects and (result.labels > 0).tolist() == result.mask.tolist()


def test_stored_refiner_predicts_same_tile_and_matte():
    predictor = Predictor("fast", refiner=FORMAT_1 / "refiner.onnx")
    ramp = np.linspace(0, 1, 64 * 64, dtype=np.float32).reshape(1, 1, 64, 64)
    tile = predictor.refiner.network(ramp.repeat(3, 1), ramp.repeat(2, 1), ramp)
    assert tile[0, 0, ::4, ::4] == pytest.approx(np.load(FORMAT_1 / "tile.npy"), abs=1e-4)
    assert predictor(*make_ramp_scene(), near="dark").mask[20, 30]


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("tracked.jsonl", "track frames --depth depth"),
        ("points.ply", "predict frames/1.png --depth depth/1.png --output points"),
    ],
)
def test_stored_jsonl_and_ply_are_recognised_as_results(cli, tmp_path, monkeypatch, name, command):
    """The same command replaces the stored file without --overwrite, and writes all its fields."""
    monkeypatch.chdir(tmp_path)
    for directory, values in zip(("frames", "depth"), make_ramp_scene(), strict=True):
        Path(directory).mkdir()
        for frame_name in "12":
            Image.fromarray(values).save(f"{directory}/{frame_name}.png")
    stored = Path(shutil.copy(FORMAT_1 / name, name)).read_bytes()
    options = f"--model fast --depth-scale 1000 --intrinsics 60,60,31.5,23.5 -o {name}"
    assert cli(*command.split(), *options.split())[0] == 0
    written = Path(name).read_bytes()
    assert written != stored
    if name.endswith(".ply"):
        assert re.findall(rb"property .*", written) == re.findall(rb"property .*", stored)
    else:
        old, new = (json.loads(content.splitlines()[1]) for content in (stored, written))
        assert old.keys() <= new.keys() and old["objects"][0].keys() <= new["objects"][0].keys()
        assert new["objects"][0]["centre"] == pytest.approx(old["objects"][0]["centre"], abs=0.02)
