"""Merged accumulation, host synchronisation, thread counts and the defaults for CUDA."""

import os
import subprocess
import sys
from contextlib import nullcontext

import cv2
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from toy_datasets import make_tiny_recipe, write_instance_dataset, write_toy_dataset

from depthsal.networks import Outputs
from depthsal.training import Preprocessing, loader, loop, train
from depthsal.training.checkpoint import Checkpoint
from depthsal.training.data import open_dataset
from depthsal.training.recipe import Recipe, load_recipe
from depthsal.training.tasks import get_task

CPU, CUDA = torch.device("cpu"), torch.device("cuda")


class RecordingNetwork(nn.Module):
    def __init__(self, norm=nn.InstanceNorm2d, max_batch_size=99):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Conv2d(4, 4, 3, padding=1), norm(4), nn.Conv2d(4, 3, 1))
        self.batch_sizes, self.max_batch_size = [], max_batch_size

    def forward(self, rgb, depth):
        if len(rgb) > self.max_batch_size:
            raise torch.OutOfMemoryError
        if self.training:
            self.batch_sizes.append(len(rgb))
        logits, side, enhanced = self.layers(torch.cat([rgb, depth], 1)).split(1, 1)
        return Outputs(logits, [side], [enhanced.sigmoid()])


@pytest.fixture
def run_training(tmp_path, monkeypatch):
    """Return a function that trains a network on three landscape and three portrait images."""
    monkeypatch.setattr("depthsal.training.custom._store_export", lambda *_: None)
    directories = [
        write_toy_dataset(tmp_path / str(shape[0]), 3, shape=shape)
        for shape in [(32, 48), (48, 32)]
    ]

    def train_network(network, resize="square", **changes):
        settings = {"updates": 2, "batch": 1, "accumulate": 6, "optimiser": "sgd", "warmup": 0}
        settings |= {"augment": "flip", "rate": 0.1, "edge_weight": 1, "balanced": True}
        recipe = Recipe(model="custom", precision="float32", **settings | changes)
        preprocessing = Preprocessing(size=48, encoding="raw", resize=resize)
        run = tmp_path / f"run-{len(list(tmp_path.iterdir()))}"
        return train(network, recipe, directories, run, preprocessing=preprocessing)

    return train_network


@pytest.mark.parametrize(("resize", "sizes"), [("square", [6, 6]), ("longer-side", [3] * 4)])
def test_merged_batches_equal_accumulation(run_training, resize, sizes):
    merged = run_training(RecordingNetwork(), resize, merge_batches=True)
    accumulated = run_training(RecordingNetwork(), resize, merge_batches=False)
    assert (merged.batch_sizes, accumulated.batch_sizes) == (sizes, [1] * 12)
    torch.testing.assert_close(merged.state_dict(), accumulated.state_dict())
    assert not torch.allclose(merged.layers[0].weight, RecordingNetwork().layers[0].weight)


def test_batches_merge_only_after_batch_norms_freeze(run_training):
    merged, accumulated = (
        run_training(RecordingNetwork(nn.BatchNorm2d), merge_batches=merge, freeze_norm_from=0.5)
        for merge in (True, False)
    )
    assert merged.batch_sizes == [1] * 6 + [6]
    torch.testing.assert_close(merged.state_dict(), accumulated.state_dict())


def test_out_of_memory_falls_back_to_accumulation(run_training):
    limited = run_training(RecordingNetwork(max_batch_size=1), merge_batches=True)
    expected = run_training(RecordingNetwork(), merge_batches=False)
    torch.testing.assert_close(limited.state_dict(), expected.state_dict(), rtol=0, atol=0)


def test_synchronisation_count_is_independent_of_step_count(run_training):
    class ScalarReadCounter(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            self.count += function is torch.ops.aten._local_scalar_dense.default
            return function(*args, **kwargs or {})

    counts = []
    for step_count in (1, 4):
        with ScalarReadCounter() as counter:
            run_training(
                RecordingNetwork(), updates=step_count, accumulate=2, checkpoint_minutes=99
            )
        counts.append(counter.count)
    assert counts[0] == counts[1] > 0


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "icnet", "width": 0.03, "edge_weight": 1},
        {"model": "cpfp-lite", "balanced": True},
        {"model": "fast", "auto_exposure": True},
        {"model": "refiner", "backbone": None, "own_maps": 1},
        {"model": "fast-instances", "backbone": None, "size": None},
    ],
    ids=lambda settings: settings["model"],
)
def test_step_reads_no_device_values(tmp_path, monkeypatch, settings):
    """The meta device has no values, so any read or data-dependent shape raises an error."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # it rejects that device
    task, device = get_task(make_tiny_recipe(**settings)), torch.device("meta")
    stream = task.create_stream([open_dataset(write_instance_dataset(tmp_path), labels=True)])
    network = task.recipe.variant.build(pretrained=False).train().to(device)
    batch = task.prepare_batch(network, next(loader.iterate_batches(stream, device)))
    terms = task.compute_losses(task.to_outputs(network(*batch.inputs), batch), batch)
    sum(terms.values()).backward()


def test_cuda_defaults_to_bf16_and_workers(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: True)
    monkeypatch.setattr(loader, "count_available_cores", lambda: 16)
    default, explicit = load_recipe("icnet"), load_recipe("icnet", precision="float32", workers=0)
    assert (default.precision, explicit.precision) == ("bf16", "float32")
    recipes = default, explicit, load_recipe("icnet", threads=4)
    assert [loader.count_workers(recipe, CUDA) for recipe in recipes] == [8, 0, 3]
    assert loader.count_workers(default, CPU) == 0
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert loader.count_workers(default, CUDA) == 3


def test_threads_and_workers_share_cores(monkeypatch):
    original = torch.get_num_threads(), cv2.getNumThreads()
    monkeypatch.setattr(loader, "count_available_cores", lambda: 2)
    for changes, expected in [({"workers": 1}, 1), ({"threads": 5, "workers": 2}, 3)]:
        with loader.limit_threads(make_tiny_recipe(**changes), CPU):
            assert (torch.get_num_threads(), cv2.getNumThreads()) == (expected, 1)
    assert (torch.get_num_threads(), cv2.getNumThreads()) == original


@pytest.mark.skipif(sys.platform != "linux", reason="requires NumPy's Linux wheel")
def test_blas_uses_one_thread_only_during_training():
    original_count = loader.set_blas_threads(2)
    with loader.limit_threads(make_tiny_recipe(), CPU):
        assert loader.set_blas_threads(1) == 1
    assert loader.set_blas_threads(original_count) == 2


def test_threads_flag_sets_thread_count(tmp_path, cli, monkeypatch):
    counts = []
    monkeypatch.setattr(loop, "clip_gradients", lambda *_: counts.append(torch.get_num_threads()))
    (recipe := tmp_path / "recipe.toml").write_text(
        'model = "cpfp-lite-b"\nbackbone = "test_efficientnet"\npretrained = false\n'
        "size = 64\nupdates = 1\nbatch = 2\n"
    )
    arguments = "--data", write_toy_dataset(tmp_path / "toys"), "-o", tmp_path / "run"
    assert cli("train", recipe, *arguments, "--threads", 3)[0] == 0
    assert (counts, Checkpoint.read(tmp_path / "run").info.update) == ([3], 1)


def test_wait_policy_is_set_before_pytorch_is_imported():
    script = (
        "import os, sys, depthsal.cli.main\n"
        "assert 'torch' not in sys.modules\n"
        "sys.modules['torch'] = None\n"
        "try: import depthsal.training\n"
        "except ImportError: print(os.environ['OMP_WAIT_POLICY'])"
    )
    environment = {key: value for key, value in os.environ.items() if key != "OMP_WAIT_POLICY"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output.strip() == "PASSIVE"
