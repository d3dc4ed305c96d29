"""The refiner task: its samples, losses, training and export."""

import numpy as np
import pytest
import torch
from PIL import Image
from result_builders import write_model
from toy_datasets import make_tiny_recipe, write_toy_dataset

from depthsal import Predictor, UsageError
from depthsal.io.demo import DEMO_IMAGE
from depthsal.networks.contract import Outputs
from depthsal.networks.refiner import compute_local_means
from depthsal.training.checkpoint import Checkpoint
from depthsal.training.data import open_background_dataset, open_dataset
from depthsal.training.exporting import export_checkpoint
from depthsal.training.loop import train
from depthsal.training.losses import compute_matting_losses
from depthsal.training.recipe import load_recipe
from depthsal.training.samples.refiner import RefinerStream
from depthsal.training.simulation.matting import add_floor_texture

TINY_REFINER = {"model": "refiner", "backbone": None, "width": 0.25}
TINY_REFINER |= {"alpha_weight": 2, "strands": 0.5}


@pytest.fixture
def dataset(tmp_path):
    return open_dataset(write_toy_dataset(tmp_path / "toys", depth=None, shape=(96, 128)))


def test_local_means_extend_each_class_across_edge():
    mask = torch.zeros(1, 1, 8, 12)
    mask[..., :5] = 1
    foreground, background = compute_local_means(3 * mask - 1, mask, radius=3)
    torch.testing.assert_close(foreground, torch.full_like(mask, 2), atol=1e-3, rtol=0)
    torch.testing.assert_close(background, torch.full_like(mask, -1), atol=1e-3, rtol=0)


def test_harm_weight_applies_only_to_correct_interior_pixels(dataset):
    recipe = make_tiny_recipe(**TINY_REFINER, composites=1, harm_weight=4)
    patches = [RefinerStream([dataset], recipe).make_sample(index) for index in range(6)]
    weight, mask, coarse = (
        np.stack([getattr(p, f) for p in patches]) for f in ("weight", "mask", "coarse")
    )
    assert set(np.unique(weight)) == {1, 4}
    assert (np.abs(mask - coarse.round())[weight == 4] < 0.5).mean() > 0.999
    assert (weight[np.abs(mask - 0.5) < 0.1] == 1).mean() > 0.99


def test_real_patches_use_model_prediction_and_downweight_boundary(dataset, tmp_path):
    model = write_model(tmp_path / "red.onnx")  # it predicts only red pixels as salient
    recipe = make_tiny_recipe(**TINY_REFINER, composites=0, coarse_models=[str(model)])
    patches = [RefinerStream([dataset], recipe).make_sample(index) for index in range(20)]
    empty_patches = [patch for patch in patches if not patch.coarse.any()]
    assert 8 < len(empty_patches) < 20
    for patch in patches:
        assert (patch.weight[np.abs(patch.mask - 0.5) < 0.1] < 0.5).all()
    # A refiner cannot recover an object that the coarse mask misses completely.
    assert not any(patch.weight[patch.mask > 0.999].max(initial=0) > 0.5 for patch in empty_patches)


def test_matting_losses_ignore_zero_weight_pixels():
    alpha, weight = torch.zeros(1, 1, 8, 8), torch.ones(1, 1, 8, 8)
    outputs = Outputs(torch.zeros(1, 1, 8, 8), [torch.zeros(1, 1, 2, 2)])
    weight[..., 4:] = 0
    terms = compute_matting_losses(outputs, alpha, weight, make_tiny_recipe(**TINY_REFINER))
    expected = {"map": np.log(2) / 2, "alpha": 0.5, "gradients": 0, "sides": np.log(2) / 2}
    assert {name: term.item() for name, term in terms.items()} == pytest.approx(expected)


def test_refiner_trains_resumes_exports_and_predicts(dataset, tmp_path):
    recipe = make_tiny_recipe(
        **TINY_REFINER, own_maps=0.5, composites=0.5, coarse_models=["fast"], rate=0.01
    )
    train(recipe, [dataset], tmp_path / "uninterrupted")
    one_step = recipe.model_copy(update={"minutes": 1e-9})
    train(one_step, [dataset], tmp_path / "resumed", validation=dataset)
    train(recipe, [dataset], tmp_path / "resumed", resume=True)
    uninterrupted, resumed = (
        Checkpoint.read(tmp_path / name) for name in ("uninterrupted", "resumed")
    )
    torch.testing.assert_close(resumed.weights, uninterrupted.weights, atol=0, rtol=0)

    export_checkpoint(resumed, tmp_path / "mine.onnx")
    image_path = dataset.samples[0].image
    predictors = [Predictor("fast", refiner=r) for r in (tmp_path / "mine.onnx", None)]
    # Any refiner may segment a uniform rectangle exactly, so compare them on a real image.
    assert not np.array_equal(*(predictor(DEMO_IMAGE).alpha for predictor in predictors))
    custom, bundled = (predictor(image_path) for predictor in predictors)
    assert (custom.mask & bundled.mask).sum() > 0.7 * bundled.mask.sum() > 0


def test_lite_refiner_export_accepts_any_size(dataset, tmp_path):
    recipe = make_tiny_recipe(
        **TINY_REFINER | {"model": "refiner-lite"}, mistakes=0.5, neighbours=0.5
    )
    train(recipe, [dataset], tmp_path / "run")
    checkpoint = Checkpoint.read(tmp_path / "run")
    export_checkpoint(checkpoint, tmp_path / "mine.onnx")
    inputs = [torch.rand(1, channels, 48, 176) for channels in (3, 2, 1)]
    network = Predictor("fast", refiner=tmp_path / "mine.onnx").refiner.network
    expected = checkpoint.build_network().eval()(*inputs).logits.sigmoid().detach()
    np.testing.assert_allclose(network(*(x.numpy() for x in inputs)), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "override"),
    [("refiner", "dark=0.1"), ("refiner", "teacher=fast"), ("fast", "strands=1")],
)
def test_recipe_rejects_key_of_other_task(name, override):
    with pytest.raises(UsageError, match=f"has no effect on {name}"):
        load_recipe(name, [override])


def test_refiner_stream_rejects_background_dataset(dataset, tmp_path):
    with pytest.raises(UsageError, match="toys has none"):
        RefinerStream(
            [dataset, open_background_dataset(tmp_path / "toys")], make_tiny_recipe(**TINY_REFINER)
        )


def test_gap_patches_show_background_that_coarse_mask_closes(tmp_path):
    stripes = np.zeros((300, 300), np.uint8)
    stripes[40:260, 40:260] = 255 * (np.arange(220) % 50 >= 8)
    for directory in ("RGB", "GT"):
        (tmp_path / directory).mkdir()
        Image.fromarray(stripes).save(tmp_path / directory / "stripes.png")

    def measure_false_positives(gaps):
        recipe = make_tiny_recipe(**TINY_REFINER, composites=0, gaps=gaps)
        patches = map(RefinerStream([open_dataset(tmp_path)], recipe).make_sample, range(40))
        return np.mean([((patch.coarse > 0.5) & (patch.mask < 0.5)).mean() for patch in patches])

    assert measure_false_positives(gaps=1) > 1.5 * measure_false_positives(gaps=0)


def test_add_floor_texture_adds_detail_to_uniform_background():
    background = np.full((64, 64, 3), 120, np.float32)
    floors = [add_floor_texture(np.random.default_rng(seed), background) for seed in range(20)]
    assert {(floor.shape, floor.dtype) for floor in floors} == {((64, 64, 3), background.dtype)}
    assert np.median([floor.std((0, 1)).mean() for floor in floors]) > 5
