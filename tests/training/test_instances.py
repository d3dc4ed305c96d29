"""Instance heads: their samples, losses, optimiser, training and export."""

import numpy as np
import pytest
import torch
from PIL import Image
from result_builders import make_head_outputs
from toy_datasets import write_instance_dataset, write_toy_dataset

from depthsal import DepthsalError, Predictor, UsageError
from depthsal.io.demo import DEMO_DEPTH, DEMO_IMAGE, read_demo_scene
from depthsal.networks import load
from depthsal.runtime.model import Model
from depthsal.runtime.preprocessing import prepare_inputs
from depthsal.runtime.session import Session
from depthsal.runtime.weights import find_model
from depthsal.training import Preprocessing, export
from depthsal.training.data import open_dataset
from depthsal.training.losses import compute_instance_losses
from depthsal.training.optimiser import orthogonalise
from depthsal.training.recipe import load_recipe
from depthsal.training.samples.instances import InstanceStream, open_base_model

LABELS = np.zeros((8, 8), int)
LABELS[1:7, :3], LABELS[2:6, 3:6] = 1, 2


@pytest.fixture
def dataset_directory(tmp_path):
    return write_instance_dataset(tmp_path / "mine")


def compute_terms(predicted, ground_truth=LABELS):
    labels = torch.from_numpy(ground_truth.repeat(4, 0).repeat(4, 1).astype(np.uint8))[None, None]
    torch.manual_seed(0)
    terms = compute_instance_losses(torch.from_numpy(make_head_outputs(predicted))[None], labels)
    return {name: float(value) for name, value in terms.items()}


def test_instance_losses_are_near_zero_for_any_label_permutation():
    assert sum(compute_terms(LABELS).values()) < 0.01
    permuted = np.array([0, 2, 1])[LABELS]
    assert compute_terms(permuted) == pytest.approx(compute_terms(LABELS), abs=1e-4)


def test_instance_iou_loss_penalises_merged_instances():
    # Both are queried equally often, and cover 18 and 12 of 30 pixels. The weight is √2 / 2.
    merged = compute_terms(LABELS.clip(max=1))
    assert merged["iou"] == pytest.approx((1 - (18 / 30 + 12 / 30) / 2) * 2**0.5 / 2, abs=0.01)
    assert merged["objectness"] < 0.01


def test_instance_losses_ignore_unknown_pixels():
    ground_truth = np.where(LABELS == 2, 255, LABELS)
    assert sum(compute_terms(LABELS.clip(max=1), ground_truth).values()) < 0.01


@pytest.mark.parametrize("shape", [(32, 96), (96, 32)])
def test_orthogonalise_preserves_singular_vectors_and_equalises_values(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    u, _, v = torch.linalg.svd(matrix, full_matrices=False)
    singular_values = u.T @ orthogonalise(matrix).float() @ v.T
    assert (singular_values.diag() - 1).abs().max() < 0.35
    assert (singular_values - singular_values.diag().diag()).abs().max() < 0.1


def test_instance_sample_depends_only_on_index(dataset_directory):
    recipe = load_recipe("fast-instances", ["replays=2"])
    sequential, random_access = (
        InstanceStream([open_dataset(dataset_directory, labels=True)], recipe) for _ in range(2)
    )
    in_order = [sequential.make_sample(index) for index in range(6)]
    for actual, expected in zip(in_order[5], random_access.make_sample(5), strict=True):
        np.testing.assert_array_equal(actual, expected)
    assert any((in_order[5].labels == new.labels).all() for new in in_order[::2])


@pytest.mark.parametrize(
    ("name", "override", "message"),
    [
        ("fast", "rendered=0.5", "rendered has no effect"),
        ("fast-instances", "edge_weight=3", "edge_weight has no effect"),
        ("fast-instances", "base=cpfp-lite", "does not output the features"),
    ],
)
def test_invalid_instance_head_setting_raises(name, override, message):
    with pytest.raises(UsageError, match=message):
        open_base_model(load_recipe(name, [override]))


def test_instance_head_trains_and_exports_within_base_model(cli, dataset_directory, tmp_path):
    run, path = tmp_path / "run", tmp_path / "mine.onnx"
    command = ["train", "--init", "fast-instances", "-o", run]
    command += ["--set=updates=2", "--set=batch=2", "--set=warmup=1", "--set=rate=0.01"]
    status, stdout, stderr = cli(*command, "--data", dataset_directory, "--val", dataset_directory)
    assert (status, "F1 on mine" in stdout + stderr) == (0, True)
    assert cli("export", run / "checkpoint.safetensors", "-o", path)[0] == 0
    custom, bundled = (Model(model, None, "cpu") for model in (path, "fast"))
    actual, expected = (model.predict(read_demo_scene()) for model in (custom, bundled))
    np.testing.assert_array_equal(actual.maps["saliency"], expected.maps["saliency"])
    difference = custom.run_instance_head(actual) - bundled.run_instance_head(expected)
    assert np.abs(difference).mean() > 0.01
    assert custom.info.training_data[-1].name == "mine"
    assert custom.info.licence == bundled.info.licence
    assert custom.info.abilities == ["photo-alone", "zoom"]


def test_model_fine_tuned_on_few_images_lacks_zoom_and_uses_fallback_head(cli, tmp_path):
    run, path = tmp_path / "run", tmp_path / "mine.onnx"
    directory = write_toy_dataset(tmp_path / "a")
    overrides = ["--set", "updates=1", "--set", "batch=2"]
    assert cli("train", "--init", "fast", "--data", directory, "-o", run, *overrides)[0] == 0
    assert cli("export", run, "-o", path)[0] == 0
    custom, bundled = (Model(model, None, "cpu") for model in (path, "fast"))
    assert custom.info.abilities == ["photo-alone"]
    actual, expected = (
        m.run_instance_head(m.predict(read_demo_scene())) for m in (custom, bundled)
    )
    np.testing.assert_array_equal(actual, expected)


def test_instance_head_rejects_dataset_without_labels(cli, tmp_path):
    directory = write_toy_dataset(tmp_path / "a")
    status, _, stderr = cli("train", "fast-instances", "--data", directory, "-o", tmp_path / "run")
    assert (status, "has no directory labels" in stderr) == (1, True)


def test_open_dataset_rejects_labels_without_background(dataset_directory):
    for path in (dataset_directory / "labels").iterdir():
        with Image.open(path) as labels:
            shifted = np.asarray(labels) + np.uint8(1)
        Image.fromarray(shifted).save(path)
    with pytest.raises(DepthsalError, match="the background must be 0"):
        open_dataset(dataset_directory, labels=True)


def test_export_of_loaded_model_preserves_licence_and_features(tmp_path):
    export(load("fast"), tmp_path / "exported.onnx", Preprocessing.of("fast"))
    exported, bundled = Session(tmp_path / "exported.onnx"), Session(find_model("fast"))
    assert exported.info.licence == bundled.info.licence != "not stated"
    rgb, depth, _ = prepare_inputs(read_demo_scene(), bundled.info.inputs)
    actual, expected = (
        s.run(rgb=rgb[None], depth=depth[None])["features"] for s in (exported, bundled)
    )
    assert np.abs(actual - expected).mean() < 0.05 * np.abs(expected).mean()
    assert Predictor(tmp_path / "exported.onnx")(DEMO_IMAGE, DEMO_DEPTH).objects


@pytest.mark.parametrize(
    ("name", "size", "channels", "message"),
    [("accurate", 352, 2, "multiples of 14"), ("fast", 192, 1, r"nearness \(B, 2, H, W\)")],
)
def test_network_rejects_wrong_input_size_or_channels(name, size, channels, message):
    network = load_recipe(name).variant.build(pretrained=False)
    with pytest.raises(UsageError, match=message):
        network(torch.zeros(1, 3, size, size), torch.zeros(1, channels, size, size))
