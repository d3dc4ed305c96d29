import numpy as np
import pytest
import torch
from toy_datasets import make_tiny_recipe, write_toy_dataset

from depthsal import DepthsalError, Predictor
from depthsal.evaluation import s_measure
from depthsal.io.scene_reader import read_scene
from depthsal.runtime.metadata import compute_fingerprint
from depthsal.runtime.preprocessing import prepare_inputs
from depthsal.training import onnx_export
from depthsal.training.checkpoint import Checkpoint
from depthsal.training.data import open_dataset
from depthsal.training.exporting import export_checkpoint
from depthsal.training.loop import train
from depthsal.training.recipe import load_recipe


def train_checkpoint(directory, **settings):
    dataset = open_dataset(write_toy_dataset(directory / "toys"))
    train(make_tiny_recipe(updates=2, **settings), [dataset], directory / "run")
    return Checkpoint.read(directory / "run")


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "icnet", "width": 0.03},
        {"model": "cpfp", "backbone": "vgg11", "width": 0.06, "size": 100},
        {"model": "fast"},
    ],
    ids=lambda settings: settings["model"],
)
def test_exported_model_matches_pytorch_at_any_image_size(tmp_path, settings):
    checkpoint = train_checkpoint(tmp_path, **settings)
    export_checkpoint(checkpoint, tmp_path / "model.onnx")
    predictor, network = Predictor(tmp_path / "model.onnx"), checkpoint.build_network().eval()
    rng = np.random.default_rng(0)
    for shape in [(48, 64), (301, 177), (17, 33)]:
        image, depth = rng.integers(256, size=(*shape, 3), dtype=np.uint8), rng.random(shape)
        scene = read_scene(image, depth, near="dark")
        rgb, encoded, _ = prepare_inputs(scene, predictor.info.inputs)
        logits = network(torch.from_numpy(rgb[None]), torch.from_numpy(encoded[None])).logits
        result = predictor.predict_scene(scene)
        assert result.saliency.shape == shape
        np.testing.assert_allclose(
            result.maps["saliency"], logits[0, 0].sigmoid().detach(), atol=1e-3
        )

    (dataset,) = predictor.info.training_data
    assert (dataset.name, dataset.pictures, dataset.depth) == ("toys", 4, "files")
    assert compute_fingerprint("3", 64, 48) in dataset.fingerprints.split()
    stored = (tmp_path / "model.onnx").read_bytes()
    assert b"site-packages" not in stored and str(tmp_path).encode() not in stored


def test_export_mismatch_preserves_existing_file(tmp_path, monkeypatch):
    def corrupt_model(model, weight_type):
        next(node for node in model.graph.node if "saliency" in node.output).op_type = "Tanh"
        return model

    monkeypatch.setattr(onnx_export, "compress_model", corrupt_model)
    (tmp_path / "model.onnx").write_bytes(b"earlier")
    with pytest.raises(DepthsalError, match="differs from PyTorch"):
        export_checkpoint(
            train_checkpoint(tmp_path, model="cpfp-lite-b-d"), tmp_path / "model.onnx"
        )
    assert (tmp_path / "model.onnx").read_bytes() == b"earlier"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["icnet", "cpfp"])
def test_full_size_network_overfits_exports_and_predicts(tmp_path, name):
    """The paper's network, at the paper's input size, from the pretrained VGG-16."""
    dataset = open_dataset(write_toy_dataset(tmp_path / "toys", count=3, shape=(240, 320)))
    overrides = ["updates=36", "accumulate=1", "augment=none", "optimiser=adamw", "bias_rate=1"]
    overrides += ["rate=2e-4", "encoder_rate=0.1", "decoder_rate=1", "warmup=3", "schedule=linear"]
    train(load_recipe(name, overrides), [dataset], tmp_path / "run")
    comparison = export_checkpoint(Checkpoint.read(tmp_path / "run"), tmp_path / "model.onnx")
    predictor = Predictor(tmp_path / "model.onnx")
    for index, sample in enumerate(dataset.samples):
        result = predictor(sample.image, sample.depth, near="bright")
        mask = dataset.read_mask(index)
        iou = (result.mask & mask).sum() / (result.mask | mask).sum()
        print(f"{name}: IoU {iou:.3f}, S {s_measure(result.saliency, mask):.3f}, {comparison}")
        assert iou > 0.9
