"""`SaliencyDataset`, `export` and the example scripts, as a custom training loop uses them."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Subset
from toy_datasets import write_toy_dataset

from depthsal import Predictor, UsageError
from depthsal.training import Preprocessing, SaliencyDataset, export

EXAMPLES = Path(__file__).parents[2] / "examples"
PREPROCESSING = Preprocessing(size=32)


class DepthThresholdNetwork(nn.Module):
    def __init__(self, postprocess=lambda logits: logits):
        super().__init__()
        self.gain, self.postprocess = nn.Parameter(torch.tensor(40.0)), postprocess

    def forward(self, rgb, depth):
        return self.postprocess(self.gain * (depth[:, :1] - 0.9))


@pytest.fixture
def directory(tmp_path):
    return write_toy_dataset(tmp_path / "toys", depth="dark")


@pytest.mark.parametrize("model", ["icnet", "cpfp", "fast"])
def test_dataset_item_matches_predictor_preprocessing(directory, model):
    preprocessing = Preprocessing.of(model)
    dataset = SaliencyDataset(directory, preprocessing)
    assert (dataset.names, dataset.near, len(list(dataset))) == (list("0123"), "dark", 4)
    rgb, depth, mask = dataset[2]
    expected = preprocessing(directory / "RGB/2.png", directory / "depth/2.png", near="dark")
    torch.testing.assert_close((rgb[None], depth[None]), expected)
    assert mask.shape == (1, *rgb.shape[1:])
    assert mask.mean() == pytest.approx(16 * 21 / (48 * 64), abs=0.005)


def test_five_orientations_transform_rgb_depth_and_mask_equally(directory):
    dataset = SaliencyDataset(directory, PREPROCESSING, augment="five")
    upright, mirrored, *rotated = (torch.cat(dataset[5 + n]) for n in range(5))
    assert len(dataset) == 20
    assert torch.equal(mirrored, upright.flip(2))
    assert all(torch.equal(t, upright.rot90(k, (1, 2))) for k, t in enumerate(rotated, 1))


def test_random_augmentation_follows_torch_seed_and_varies_by_epoch(directory):
    loader = DataLoader(SaliencyDataset(directory, PREPROCESSING, augment="random"), batch_size=4)
    epochs = []
    for _ in range(2):
        torch.manual_seed(0)
        epochs += [rgb for _ in range(2) for rgb, _, _ in loader]
    assert torch.equal(epochs[0], epochs[2]) and not torch.equal(epochs[0], epochs[1])


@pytest.mark.parametrize("augment", ["none", "random"])
def test_dataset_simulates_depth_only_on_request(tmp_path, augment):
    rgb_only_directory = write_toy_dataset(tmp_path / "rgb-only", depth=None)
    for simulate in (False, True):
        dataset = SaliencyDataset(
            rgb_only_directory, PREPROCESSING, augment=augment, simulate_depth=simulate
        )
        assert [bool(depth.any()) for _, depth, _ in dataset] == [simulate] * 4
        assert dataset.describe().depth == ("simulated" if simulate else "none")


def test_modifying_item_does_not_corrupt_cache(directory):
    dataset = SaliencyDataset(directory, PREPROCESSING, cache=True)
    for tensor in dataset[0]:
        tensor.zero_()
    torch.testing.assert_close(dataset[0], SaliencyDataset(directory, PREPROCESSING)[0])


def test_export_custom_module_records_training_data(cli, directory, tmp_path):
    network = DepthThresholdNetwork(lambda logits: nn.functional.avg_pool2d(logits, 2)).train()
    path, dataset = tmp_path / "custom.onnx", SaliencyDataset(directory, PREPROCESSING)
    export(network, path, PREPROCESSING, trained_on=[dataset])
    assert network.training
    result = Predictor(path)(directory / "RGB/0.png", directory / "depth/0.png", near="dark")
    assert result.maps["saliency"].shape == (32, 32)
    rgb = np.asarray(result.scene.rgb)
    assert ((result.saliency > 0.5) == (rgb[..., 0] > 135)).mean() > 0.95
    _, _, stderr = cli("benchmark", directory, "--model", path, "-o", tmp_path / "report")
    assert "trained on 4 of these 4 images" in " ".join(stderr.split())
    with pytest.raises(UsageError, match="overwrite=True"):
        export(network, path, PREPROCESSING)


@pytest.mark.parametrize(
    ("postprocess", "message"),
    [
        (torch.sigmoid, "remove its final sigmoid"),
        (lambda x: torch.cat([-x, x], 1).softmax(1)[:, 1:], "remove its final sigmoid"),
        (lambda x: nn.functional.interpolate(x.sigmoid(), 64), "remove its final sigmoid"),
        (lambda x: x.sigmoid().clamp(1e-6, 1 - 1e-6), "remove its final sigmoid"),
        (lambda x: (x.sigmoid() + (2 * x).sigmoid()) / 2, "remove its final sigmoid"),
        (lambda x: x[:, 0], r"got \(1, 32, 32\)"),
        (lambda x: [x, x], "got a list"),
    ],
)
def test_export_rejects_output_that_is_not_logits(tmp_path, postprocess, message):
    with pytest.raises(UsageError, match=message):
        export(DepthThresholdNetwork(postprocess), tmp_path / "custom.onnx", PREPROCESSING)
    assert not list(tmp_path.iterdir())


def test_export_rejects_mismatched_preprocessing_or_dataset(directory, tmp_path):
    dataset, path = SaliencyDataset(directory, PREPROCESSING), tmp_path / "custom.onnx"
    for preprocessing, trained_on_datasets, message in [
        (Preprocessing(size=64, balance=False), dataset, "preprocessing.balance differs"),
        (PREPROCESSING, [Subset(dataset, [0])], "got a Subset"),
        ("fast", [], "expected a Preprocessing"),
    ]:
        with pytest.raises(UsageError, match=message):
            export(DepthThresholdNetwork(), path, preprocessing, trained_on=trained_on_datasets)


def test_random_augmentation_respects_balance_false(directory):
    for name in "0123":  # a distant background: most inverse depth is close to 0
        mask = np.asarray(Image.open(directory / f"GT/{name}.png")) > 0
        depth_values = np.where(mask, 10, np.linspace(250, 220, 64)).astype(np.uint8)
        Image.fromarray(depth_values).save(directory / f"depth/{name}.png")
    torch.manual_seed(0)
    raw = Preprocessing(size=32, encoding="raw", balance=False)
    unaugmented, augmented = (
        SaliencyDataset(directory, raw, augment=a) for a in ("none", "random")
    )
    medians = [
        np.mean([depth.median() for _, depth, _ in dataset]) for dataset in (unaugmented, augmented)
    ]
    assert medians[1] == pytest.approx(medians[0], abs=0.08)


def run_example(monkeypatch, name, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")


def test_custom_loop_example_trains_and_exports(directory, tmp_path, monkeypatch, capsys):
    run_example(monkeypatch, "custom_loop.py", directory, tmp_path / "mine.onnx")
    first, _, last = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()[:3])
    assert last < first
    actual, inherited = (
        [dataset.name for dataset in Predictor(model).info.training_data]
        for model in (tmp_path / "mine.onnx", "cpfp-lite")
    )
    assert actual == [*inherited, "toys"]
