"""The public names of `depthsal.networks`."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from toy_datasets import TINY_BACKBONE, make_tiny_recipe, write_toy_dataset

from depthsal import Predictor, UsageError
from depthsal.io.demo import DEMO_DEPTH, DEMO_IMAGE
from depthsal.networks import CPFP, ICNet, load
from depthsal.training import Preprocessing
from depthsal.training.checkpoint import CHECKPOINT_FILENAME, Checkpoint
from depthsal.training.data import open_dataset
from depthsal.training.loop import train


@pytest.mark.parametrize(
    ("network_class", "parameter_count"), [(ICNet, 63_284_428), (CPFP, 42_122_054)]
)
def test_default_network_has_papers_parameter_count(network_class, parameter_count):
    with torch.device("meta"):
        assert (
            sum(p.numel() for p in network_class(pretrained=False).parameters()) == parameter_count
        )


@pytest.mark.parametrize("name", ["icnet-lite", "cpfp-lite", "fast"])
def test_loaded_network_matches_bundled_onnx_model(name):
    network = load(name)
    assert not any(module.training for module in network.modules())
    with torch.no_grad():
        logits = network(*Preprocessing.of(name)(DEMO_IMAGE, DEMO_DEPTH)).logits
    expected = Predictor(name)(DEMO_IMAGE, DEMO_DEPTH).maps["saliency"]
    assert np.abs(logits[0, 0].sigmoid().numpy() - expected).mean() < 0.01


def test_load_accepts_run_directory_and_checkpoint_file(tmp_path):
    run = tmp_path / "run"
    train(make_tiny_recipe(updates=1), [open_dataset(write_toy_dataset(tmp_path / "toys"))], run)
    for source in (run, str(run / CHECKPOINT_FILENAME)):
        torch.testing.assert_close(load(source).state_dict(), Checkpoint.read(run).weights)
        assert Preprocessing.of(source).size == 64


def test_load_without_weights_lists_bundled_checkpoints():
    with pytest.raises(UsageError, match=r"'icnet' is not a run directory.*icnet-lite"):
        load("icnet")


@pytest.mark.parametrize(
    ("network_class", "rgb_shape", "depth_shape", "message"),
    [
        (ICNet, (1, 3, 64, 64), (1, 1, 64, 64), r"HHA \(B, 3, H, W\)"),
        (ICNet, (1, 3, 64, 72), (1, 3, 64, 72), "multiples of 32"),
        (CPFP, (3, 64, 64), (1, 64, 64), r"rgb \(B, 3, H, W\)"),
        (CPFP, (1, 3, 64, 64), (1, 1, 32, 32), r"got \(1, 3, 64, 64\) and \(1, 1, 32, 32\)"),
        (CPFP, (1, 3, 20, 64), (1, 1, 20, 64), "at least 32"),
    ],
)
def test_forward_rejects_wrong_input_shape(network_class, rgb_shape, depth_shape, message):
    with pytest.raises(UsageError, match=message):
        network_class(TINY_BACKBONE, 0.05, False)(torch.zeros(rgb_shape), torch.zeros(depth_shape))


def test_cpfp_rejects_unknown_fusion():
    with pytest.raises(UsageError, match="fusion must be one of 'fluid'"):
        CPFP(pretrained=False, fusion="Fluid")


def test_variants_import_without_pytorch():
    script = "import sys, depthsal.networks.variants; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_forward_rejects_missing_depth():
    with pytest.raises(UsageError, match="no depth map, pass zeros"):
        CPFP(TINY_BACKBONE, 0.05, False)(torch.zeros(1, 3, 64, 64), None)
