import json
import shutil
import sys

import pytest
import torch
from toy_datasets import TINY_BACKBONE, write_toy_dataset

from depthsal import Predictor
from depthsal.speed import load_demo_frame
from depthsal.training.checkpoint import CHECKPOINT_FILENAME, Checkpoint

pytestmark = pytest.mark.integration


def make_set_flags(*settings):
    return [argument for setting in settings for argument in ("--set", setting)]


BUNDLED_DATASETS = ["duts-train", "nlpr-train", "rooms"]
TINY_FLAGS = make_set_flags(
    f"backbone={TINY_BACKBONE}", "pretrained=false", "size=64", "updates=2", "batch=2"
)


def test_train_applies_names_and_polarity_per_dataset(cli, tmp_path):
    a, b, c = (
        write_toy_dataset(tmp_path / n, depth=d)
        for n, d in zip("abc", ["dark", "dark", None], strict=True)
    )
    (tmp_path / "list.txt").write_text("1\n3\n")
    command = ["train", "cpfp-lite", "--data", a, b, c, "-o", tmp_path / "run", *TINY_FLAGS]
    command += ["--names", f"a={tmp_path / 'list.txt'}", "--near", "b=bright", "--val", a]
    status, stdout, _ = cli(*command, "--minutes", 1e-9)
    assert (status, "--resume" in stdout) == (0, True)
    status, stdout, stderr = cli(*command, "--resume")
    assert (status, "depthsal export" in stdout, "S-measure on a" in stderr) == (0, True, True)
    manifest = json.loads((tmp_path / "run" / "files.json").read_text())
    actual = [(s["name"], s["near"], len(s["samples"])) for s in manifest["sets"]]
    assert actual == [("a", "dark", 2), ("b", "bright", 4), ("c", None, 4)]


def test_train_reads_datasets_weights_and_backgrounds_from_recipe(cli, tmp_path):
    for name, depth in {"rgbd": "dark", "rgb": None, "rooms": "dark"}.items():
        write_toy_dataset(tmp_path / name, depth=depth)
    shutil.rmtree(tmp_path / "rooms" / "GT")
    (tmp_path / "mix.toml").write_text(
        'model = "fast"\n[[data]]\nfolder = "rgbd"\nshare = 0.3\n[[data]]\nfolder = "rgb"\n'
        '[[data]]\nfolder = "rooms"\nshare = 0.2\nscenery = true\nnear = "dark"\n'
    )
    status, _, stderr = cli("train", tmp_path / "mix.toml", "-o", tmp_path / "run", *TINY_FLAGS)
    assert status == 0
    assert stderr.splitlines()[:3] == [
        "rgbd: 4 images, near is dark, 30% of the samples",
        "rgb: 4 images, depth is simulated, 50% of the samples",
        "rooms: 4 background images, near is dark, 20% of the samples",
    ]
    # With --data, a directory uses the settings of the recipe entry with the same name.
    directories = [
        shutil.move(tmp_path / name, tmp_path / "elsewhere" / name) for name in ("rgbd", "rooms")
    ]
    _, _, stderr = cli(
        "train", tmp_path / "mix.toml", "--data", *directories, "-o", tmp_path / "b", *TINY_FLAGS
    )
    assert "rooms: 4 background images, near is dark, 40% of the samples" in stderr


def test_stored_recipe_reproduces_run_from_any_directory(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_toy_dataset(tmp_path / "toys")
    (tmp_path / "list.txt").write_text("1\n3\n")
    cli("train", "fast", "--data", "toys", "-o", "start", *TINY_FLAGS)
    command = ["train", "--init", "start", "--data", "toys", "--names", "list.txt", "-o", "run"]
    command += make_set_flags("updates=3", "batch=2")
    cli(*command, "--minutes", 1e-9)
    shutil.copy("run/recipe.toml", "toys/copy.toml")
    (tmp_path / "start").rename("gone")
    cli(*command, "--resume", "--minutes", 1e-9)
    assert cli("train", "--resume", "-o", "run")[0] == 0
    (tmp_path / "gone").rename("start")

    monkeypatch.chdir(tmp_path / "toys")
    assert cli("train", "copy.toml", "-o", tmp_path / "again")[0] == 0
    run, reloaded = (Checkpoint.read(tmp_path / name) for name in ("run", "again"))
    assert (reloaded.info.update, reloaded.info.recipe.pretrained) == (3, False)
    torch.testing.assert_close(reloaded.weights, run.weights, atol=0, rtol=0)


@pytest.mark.parametrize("name", ["fast", "accurate"])
def test_fine_tuning_starts_from_bundled_weights(cli, tmp_path, name):
    """At a learning rate near 0, the weights do not change. `accurate` downloads DINOv2."""
    run, model = tmp_path / "run", tmp_path / "mine.onnx"
    directories = [write_toy_dataset(tmp_path / "mine")]
    directories.append(write_toy_dataset(tmp_path / "more", count=2, depth=None))
    overrides = make_set_flags("updates=1", "batch=1", "rate=1e-9")
    assert cli("train", "--init", name, "--data", *directories, "-o", run, *overrides)[0] == 0
    assert cli("export", run, "-o", model, "--weights", "int8", "--tensors")[0] == 0
    tuned, bundled = (Predictor(m)(*load_demo_frame()).mask for m in (model, name))
    assert (tuned & bundled).sum() / (tuned | bundled).sum() > 0.95
    dataset_names = [dataset.name for dataset in Predictor(model).info.training_data]
    assert dataset_names == [*BUNDLED_DATASETS, "mine", "more"]
    assert model.stat().st_size < 1.05 * Predictor(name).path.stat().st_size
    reloaded = Checkpoint.find(str(model.with_suffix(".safetensors"))).build_network().state_dict()
    expected = {k: v for k, v in Checkpoint.read(run).weights.items() if "token_head" not in k}
    torch.testing.assert_close({k: reloaded[k] for k in expected}, expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("icnet --data toys --set updats=3", 2, "unknown key 'updats'"),
        ("icnett --data toys", 2, "neither a file nor one of the recipes"),
        ("--data toys", 2, "specify a recipe"),
        ("icnet", 2, "specify the datasets with --data"),
        ("icnet --data empty", 1, "empty"),
        ("icnet --data absent", 1, "absent"),
        ("icnet --data toys --near other=dark", 2, "after toys=, got other=dark"),
        ("icnet --data toys --near white", 2, "got white"),
        ("icnet --data toys --init fast", 2, "--init has weights for fast"),
        ("--data toys --init icnet", 2, "accurate, cpfp-lite, fast"),
        ("icnet --data toys --resume", 1, "no checkpoint"),
    ],
)
def test_train_invalid_input_reports_one_error_and_creates_no_run(
    cli, tmp_path, monkeypatch, arguments, status, cause
):
    monkeypatch.chdir(tmp_path)
    write_toy_dataset(tmp_path / "toys")
    (tmp_path / "empty").mkdir()
    actual, _, stderr = cli("train", *arguments.split(), "-o", "run")
    assert (actual, stderr.count("error:"), cause in stderr) == (status, 1, True)
    assert not (tmp_path / "run").exists()


def test_export_reports_truncated_checkpoint_and_preserves_output(cli, tmp_path):
    run, model = tmp_path / "run", tmp_path / "model.onnx"
    directory = write_toy_dataset(tmp_path / "toys")
    cli("train", "cpfp-lite", "--data", directory, "-o", run, *TINY_FLAGS)
    model.write_bytes(b"mine")
    assert cli("export", run, "-o", model)[0] == 2
    assert cli("export", run, "-o", run / "checkpoint.onnx", "--tensors", "--overwrite")[0] == 2
    (run / CHECKPOINT_FILENAME).write_bytes((run / CHECKPOINT_FILENAME).read_bytes()[:-100])
    status, _, stderr = cli("export", run, "-o", model, "--overwrite")
    assert (status, f"{CHECKPOINT_FILENAME} is truncated" in stderr) == (1, True)
    assert model.read_bytes() == b"mine"


def test_train_reports_missing_extra(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "depthsal.training.checkpoint", None)
    status, _, stderr = cli("train", "fast", "--data", "x", "-o", "y")
    assert (status, "pip install '.[train]'" in stderr) == (1, True)


def test_encoder_only_initialises_from_other_network(cli, tmp_path):
    directory = write_toy_dataset(tmp_path / "toys")
    command = ["train", "icnet-lite", "--data", directory, "--init", "fast"]
    command += make_set_flags(
        "encoder_only=true", "encoder_rate=0", "size=64", "early_size=", "updates=1"
    )
    assert cli(*command, "-o", tmp_path / "run")[0] == 0
    actual, expected = (Checkpoint.find(model) for model in (tmp_path / "run", "fast"))
    for name, tensor in expected.weights.items():
        assert not name.startswith("encoder.") or torch.equal(actual.weights[name], tensor.float())
    assert [dataset.name for dataset in actual.info.all_datasets] == [*BUNDLED_DATASETS, "toys"]
    status, _, stderr = cli(*command, "--set=backbone=resnet18", "-o", tmp_path / "other")
    assert (status, "is incompatible with icnet-lite (resnet18)" in stderr) == (2, True)
