"""`depthsal.training.train`, and the runs that it writes."""

import shutil
import sys
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from toy_datasets import TINY_BACKBONE, write_toy_dataset

from depthsal import DepthsalError, Predictor, UsageError
from depthsal.io.writing.atomic import write_file
from depthsal.networks import ICNet, Outputs, load
from depthsal.runtime.weights import find_model
from depthsal.training import (
    Preprocessing,
    SaliencyDataset,
    custom,
    export_run,
    load_recipe,
    loop,
    train,
)
from depthsal.training.checkpoint import CHECKPOINT_FILENAME, Checkpoint
from depthsal.training.data import open_dataset

PREPROCESSING = Preprocessing(size=32, encoding="raw", mean=(0.5,) * 3, std=(0.5,) * 3)
ONE_STEP_MINUTES = 1e-9


class SmallNetwork(nn.Module):
    """It has tied weights, a top-level parameter, dropout, `view` and half-size bare logits."""

    def __init__(self):
        super().__init__()
        self.encoder = nn.Conv2d(4, 8, 2, 2)
        self.first = self.second = nn.Conv2d(8, 8, 1)
        self.head = nn.Sequential(nn.BatchNorm2d(8), nn.Dropout(0.1), nn.Conv2d(8, 1, 1))
        self.gain = nn.Parameter(torch.ones(()))

    def forward(self, rgb, depth):
        x = self.encoder(torch.cat([rgb, depth], 1))
        x = x.view(x.shape[0], -1).relu().view_as(x)
        return self.gain * self.head(self.second(self.first(x).relu()))


@pytest.fixture
def directory(tmp_path):
    return write_toy_dataset(tmp_path / "toys")


@pytest.fixture(autouse=True)
def skip_export(request, monkeypatch):
    """Skip the export at the end of `train`, which takes seconds, unless the test is about it."""
    if "export" not in request.node.name:
        monkeypatch.setattr(custom, "_store_export", lambda *_: None)


def train_small(directory, run, network=SmallNetwork, validation=None, resume=False, **changes):
    recipe = load_recipe("icnet", **{"updates": 3, "batch": 2, "accumulate": 2} | changes)
    options = {"preprocessing": PREPROCESSING, "validation": validation, "resume": resume}
    return train(network, recipe, [directory], run, **options)


def assert_same_tensors(first_run, second_run):
    first, second = (Checkpoint.read(run).tensors for run in (first_run, second_run))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.mark.parametrize("precision", ["float32", "bf16"])
def test_resumed_custom_run_equals_uninterrupted_run(tmp_path, directory, precision):
    run_training = partial(train_small, directory, validation=directory)
    run_training(tmp_path / "uninterrupted", precision=precision)
    run = tmp_path / "resumed"
    run_training(run, precision=precision, minutes=ONE_STEP_MINUTES)
    assert Checkpoint.read(run).info.update == 1
    # An unset precision is the run's own, whatever the device's default.
    network = run_training(run, SmallNetwork(), resume=True, minutes=ONE_STEP_MINUTES)
    assert run_training(run, network, resume=True) is network
    assert_same_tensors(run, tmp_path / "uninterrupted")

    expected = SmallNetwork().eval()
    expected.load_state_dict(Checkpoint.read(run).weights)
    inputs = torch.randn(1, 3, 32, 32), torch.rand(1, 1, 32, 32)
    assert torch.equal(network(*inputs), expected(*inputs))  # no autocast remains


def test_seed_determines_custom_run(tmp_path, directory):
    networks = [train_small(directory, tmp_path / n, seed=int(n == "c")) for n in "abc"]
    assert_same_tensors(tmp_path / "a", tmp_path / "b")
    assert not torch.allclose(networks[0].encoder.weight, networks[2].encoder.weight, atol=0.05)


def test_icnet_subclass_trains_like_baseline(tmp_path, directory, monkeypatch):
    class LiteICNet(ICNet):
        def __init__(self):
            super().__init__(TINY_BACKBONE, 0.03, pretrained=False, reach=6, dropout=0)

    # The memory format changes rounding, and is the only difference between the two runs.
    for module in ("loop", "loader"):
        target = f"depthsal.training.{module}.get_memory_format"
        monkeypatch.setattr(target, lambda _: torch.preserve_format)
    network_keys = {"model": "icnet-lite", "backbone": TINY_BACKBONE, "width": 0.03, "size": 64}
    recipe = load_recipe("icnet", **network_keys, pretrained=False, updates=1, accumulate=2, seed=3)
    loop.train(recipe, [open_dataset(directory)], tmp_path / "baseline")
    preprocessing = Preprocessing.of(tmp_path / "baseline")
    dataset = SaliencyDataset(directory, preprocessing)
    train(LiteICNet, recipe, dataset, tmp_path / "custom", preprocessing=preprocessing)
    assert_same_tensors(tmp_path / "custom", tmp_path / "baseline")


def test_exported_custom_run_predicts_like_best_weights(tmp_path, directory, cli):
    run = tmp_path / "run"
    changes = {"updates": 30, "optimiser": "adamw", "accumulate": 1, "clip": 1}
    train_small(directory, run, validation=directory, **changes)
    assert Preprocessing.of(run) == PREPROCESSING
    files = directory / "RGB" / "0.png", directory / "depth" / "0.png"
    with torch.no_grad():
        logits = load(run, SmallNetwork())(*PREPROCESSING(*files, near="bright"))
    expected = nn.functional.interpolate(logits, scale_factor=2, mode="bilinear").sigmoid()
    predictor = Predictor(run)
    result = predictor(*files, near="bright")
    assert result.maps["saliency"] == pytest.approx(expected[0, 0].numpy(), abs=1e-4)
    assert (
        (result.saliency > 0.5) == np.asarray(Image.open(directory / "GT/0.png"), bool)
    ).mean() > 0.95
    assert [dataset.name for dataset in predictor.info.training_data] == ["toys"]
    assert cli("benchmark", directory, "--model", run, "-o", tmp_path / "report")[0] == 0


def test_untraceable_network_error_names_remedy(tmp_path, directory):
    network = train_small(directory, tmp_path / "run", updates=1)
    network.register_forward_hook(lambda _, __, logits: logits.view(len(logits), 1, 16, 16))
    with pytest.raises(DepthsalError, match=r"not len\(x\)"):
        export_run(tmp_path / "run", tmp_path / "mine.onnx", network=network)


def test_stored_export_follows_checkpoint_and_moves_with_run(tmp_path, directory, monkeypatch):
    def write_step(run, path, network):
        exported_steps.append(Checkpoint.read(run).info.update)
        write_file(str(exported_steps[-1]), path)

    run, exported_steps = tmp_path / "run", []
    monkeypatch.setattr(custom, "export_run", write_step)
    train_small(directory, run, minutes=ONE_STEP_MINUTES)
    first_checkpoint = (run / CHECKPOINT_FILENAME).read_bytes()
    for _ in range(2):  # the second call finds a finished run
        train_small(directory, run, resume=True)
    assert exported_steps == [1, 3] and len(list(run.rglob("*.onnx"))) == 1
    assert find_model(shutil.copytree(run, tmp_path / "copy")).read_text() == "3"
    (run / CHECKPOINT_FILENAME).write_bytes(first_checkpoint)
    with pytest.raises(UsageError, match="custom network SmallNetwork"):
        find_model(run)


def test_failed_export_warns_and_returns_network(tmp_path, directory):
    network = SmallNetwork()
    network.register_forward_hook(lambda _, __, logits: logits if logits.sum() > 0 else -logits)
    with pytest.warns(UserWarning, match="saved, but was not exported.*cannot trace"):
        assert train_small(directory, tmp_path / "run", network, updates=1) is network


def test_custom_checkpoint_imports_nothing_and_names_remedy(tmp_path, directory, monkeypatch, cli):
    (tmp_path / "user_module.py").write_text("class Network: ...")
    monkeypatch.syspath_prepend(tmp_path)
    train_small(directory, run := tmp_path / "run", updates=1)
    for class_name in ("user_module:Network", "user_module.Network"):
        checkpoint = Checkpoint.read(run)
        checkpoint.info.custom.class_name = class_name
        checkpoint.write(run / CHECKPOINT_FILENAME)
        for open_run in (load, Predictor, partial(export_run, path=tmp_path / "a.onnx")):
            with pytest.raises(UsageError, match=f"custom network {class_name}.*export_run"):
                open_run(run)
    for arguments in (
        ("export", run, "-o", tmp_path / "a.onnx"),
        ("train", "-o", run, "--resume"),
        ("train", "--init", run, "--data", directory, "-o", tmp_path / "tuned"),
    ):
        exit_code, _, stderr = cli(*arguments)
        assert (exit_code, "depthsal.training.train" in stderr) == (2, True)
    assert "user_module" not in sys.modules


def test_resume_rejects_other_class_layers_or_preprocessing(tmp_path, directory):
    train_small(directory, run := tmp_path / "run", minutes=ONE_STEP_MINUTES)
    with pytest.raises(UsageError, match="add resume=True"):
        train_small(directory, run)
    with pytest.raises(UsageError, match="instance of SmallNetwork, as in the run, got Other"):
        train_small(directory, run, type("Other", (SmallNetwork,), {}), resume=True)
    (extended := SmallNetwork()).extra = nn.Linear(1, 1)
    with pytest.raises(DepthsalError, match=r"(?s)does not match.*extra\.weight"):
        train_small(directory, run, extended, resume=True)
    preprocessing = Preprocessing(size=32, encoding="raw")
    with pytest.raises(UsageError, match="different preprocessing"):
        train(
            SmallNetwork,
            run / "recipe.toml",
            directory,
            run,
            preprocessing=preprocessing,
            resume=True,
        )


@pytest.mark.parametrize(
    ("convert", "changes", "message"),
    [
        (torch.sigmoid, {}, "remove its final sigmoid"),
        (lambda x: [x, x], {}, "must return logits"),
        (lambda x: Outputs(x, [x]), {}, "side_weights must have 1 values"),
        (lambda x: x, {"init": "fast"}, "init does not apply"),
        (lambda x: x, {"sizes": [64, 96]}, "pass size=32"),
    ],
)
def test_train_rejects_contract_violation(tmp_path, directory, convert, changes, message):
    network = SmallNetwork()
    network.register_forward_hook(lambda _, __, logits: convert(logits))
    with pytest.raises(UsageError, match=message):
        train_small(directory, tmp_path / "run", network, **changes)
    assert not (tmp_path / "run").exists()
