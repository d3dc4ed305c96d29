"""Training at mixed input sizes, and inference with the resulting dynamic export."""

import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from toy_datasets import make_tiny_recipe, write_instance_dataset, write_toy_dataset

from depthsal import Predictor, Tracker, UsageError
from depthsal.io.demo import DEMO_DEPTH, DEMO_IMAGE, read_demo_scene
from depthsal.networks.variants import VARIANTS
from depthsal.runtime.preprocessing import prepare_inputs
from depthsal.training.checkpoint import Checkpoint
from depthsal.training.data import open_dataset
from depthsal.training.exporting import export_checkpoint
from depthsal.training.loop import train
from depthsal.training.recipe import load_recipe
from depthsal.training.samples.augmentation import sample_object_roi
from depthsal.training.samples.stream import SaliencyStream


@pytest.fixture(scope="module")
def dynamic_model(tmp_path_factory):
    """The bundled `fast`, exported as if it had been trained at two sizes."""
    checkpoint, path = Checkpoint.find("fast"), tmp_path_factory.mktemp("model") / "dynamic.onnx"
    changes = {"size": 256, "sizes": (192, 256)}
    checkpoint.info.recipe = checkpoint.info.recipe.model_copy(update=changes)
    export_checkpoint(checkpoint, path)
    return path


def test_stream_cycles_through_sizes_by_step(tmp_path):
    recipe = make_tiny_recipe(model="fast", sizes=[64, 96], batch=2, crops=0.5)
    stream = SaliencyStream([open_dataset(write_toy_dataset(tmp_path, depth=None))], recipe)
    assert [stream.make_sample(i).mask.shape[1] for i in range(6)] == [64, 64, 96, 96, 64, 64]


def test_size_override_clears_sizes(tmp_path):
    (path := tmp_path / "mixed.toml").write_text('model = "fast"\nsizes = [64, 96]')
    assert load_recipe(str(path), ["size=128"]).get_input_size(1) == 128
    with pytest.raises(UsageError, match="multiple of 32"):
        load_recipe(str(path), ["sizes=[64, 100]"])


def test_freeze_norm_from_stops_running_statistics(tmp_path):
    recipe = make_tiny_recipe(model="fast", updates=4, freeze_norm_from=0.5)
    train(recipe, [open_dataset(write_toy_dataset(tmp_path / "toys"))], tmp_path / "run")
    weights = Checkpoint.read(tmp_path / "run").weights
    assert {int(v) for name, v in weights.items() if name.endswith("num_batches_tracked")} == {2}


def test_sample_object_roi_truncates_bottom_most_often():
    mask = np.zeros((900, 900), bool)
    mask[300:600, 350:550] = True
    rois = [sample_object_roi(np.random.default_rng(seed), mask) for seed in range(400)]
    assert np.mean([rows.stop < 600 for rows, _ in rois]) == pytest.approx(0.45, abs=0.07)
    assert np.mean([rows.start > 300 for rows, _ in rois]) == pytest.approx(0.1, abs=0.05)
    assert min(mask[roi].sum() for roi in rois) > 0.25 * mask.sum()


@pytest.mark.parametrize("size", [64, 160, None])
def test_dynamic_export_matches_pytorch(dynamic_model, size):
    predictor, scene = Predictor(dynamic_model, input_size=size), read_demo_scene()
    inputs = prepare_inputs(scene, predictor.info.inputs.with_size(size or 256))[:2]
    network = Checkpoint.find("fast").build_network().eval()
    expected = network(*(torch.from_numpy(x)[None] for x in inputs)).logits[0, 0].sigmoid()
    actual = pickle.loads(pickle.dumps(predictor))(scene).maps["saliency"]
    np.testing.assert_allclose(actual, expected.detach(), atol=1e-3)


def test_symbolic_position_embedding_matches_bicubic_resize():
    network = VARIANTS["accurate"].build(pretrained=False).eval()
    network.fold_for_export(112)
    network.forward = network._add_position_embedding
    size = torch.export.Dim("size", min=4, max=20)
    example = (torch.zeros(1, 8, 8, 384),)
    program = torch.export.export(network, example, dynamic_shapes=({1: size, 2: size},))
    stored = network.encoder.pos_embed[:, 1:].mT.unflatten(2, (8, 8))
    expected = torch.nn.functional.interpolate(stored, 11, mode="bicubic").flatten(2).mT
    actual = program.module()(torch.zeros(1, 11, 11, 384))
    torch.testing.assert_close(actual[:, 1:], expected)
    torch.testing.assert_close(actual[:, 0], network(*example)[:, 0])


@pytest.mark.parametrize("size", [100, 32, 2048, 0, "256"])
def test_invalid_input_size_names_valid_sizes(dynamic_model, size):
    with pytest.raises(UsageError, match="a multiple of 32 from 64 to 1024 for dynamic"):
        Predictor(dynamic_model, input_size=size)


def test_static_model_rejects_other_input_size():
    with pytest.raises(UsageError, match="must be 224 for cpfp-lite, got 256"):
        Predictor("cpfp-lite", input_size=256)


def test_predict_command_recomputes_for_new_input_size(cli, dynamic_model, tmp_path):
    for size in (128, 224):
        arguments = ["--model", dynamic_model, "--input-size", size, "-o", tmp_path / "map.png"]
        assert cli("predict", DEMO_IMAGE, "--depth", DEMO_DEPTH, *arguments)[0] == 0
        expected = Predictor(dynamic_model, input_size=size)(DEMO_IMAGE, DEMO_DEPTH).saliency
        with Image.open(tmp_path / "map.png") as actual:
            np.testing.assert_allclose(actual, 255 * expected, atol=1)


def test_instance_head_and_tracker_use_head_size(cli, dynamic_model, tmp_path):
    run, path = tmp_path / "run", tmp_path / "with-head.onnx"
    arguments = ["--data", write_instance_dataset(tmp_path / "mine"), "-o", run]
    arguments += [f"--set=base={dynamic_model}", "--set=updates=1", "--set=batch=2"]
    assert cli("train", "--init", "fast-instances", *arguments)[0] == 0
    assert cli("export", run, "-o", path)[0] == 0
    predictor, scene = Predictor(path), read_demo_scene()
    prediction = predictor.model.predict(scene)
    assert prediction.maps["saliency"].shape == (256, 256)
    assert predictor.model.run_instance_head(prediction).shape[1:] == (48, 48)
    assert Tracker(predictor)(scene).maps["saliency"].shape == (192, 192)
    assert Tracker(Predictor(path, input_size=128))(scene).maps["saliency"].shape == (128, 128)
