"""The prompt decoder: its prompts, samples, losses, training and export."""

import numpy as np
import pytest
import torch
from result_builders import make_head_outputs
from toy_datasets import write_instance_dataset

from depthsal import UsageError
from depthsal.io.demo import read_demo_scene
from depthsal.networks.contract import Outputs
from depthsal.networks.prompt_decoder import compute_instance_cues
from depthsal.runtime.model import Model
from depthsal.runtime.prompt_decoder import Prompt, PromptDecoder
from depthsal.training.data import open_dataset
from depthsal.training.losses import compute_prompt_losses
from depthsal.training.recipe import load_recipe
from depthsal.training.samples.prompts import EncodedCrop, PromptStream, sample_prompt

LABELS = np.zeros((32, 32), np.uint8)
LABELS[8:24, 4:12], LABELS[8:24, 12:28] = 1, 2


def test_prompt_rasterisation_known_values():
    point, box, mask = Prompt(
        np.array([1, 3]) / 8, np.array([[0.25, 0.75], [0, 0.375]])
    ).to_channels(4)
    assert (point[0, 1], point.argmax()) == (1, 1)
    assert box.tolist() == [[-1] * 4, [1, 0, -1, -1], [1, 0, -1, -1], [-1] * 4]
    assert not mask.any()


def test_instance_cues_encode_box_precision_and_clicked_instance():
    prompt = Prompt(np.array([0.5, 0.25]), np.array([[8, 24], [4, 20]]) / 32)
    arrays = make_head_outputs(LABELS), prompt.to_channels(32)
    cues = compute_instance_cues(*(torch.from_numpy(x)[None] for x in arrays))[0]
    box_precision, clicked = cues[0], cues[4]
    # The box contains all of the first instance, and half of the second. The cue is in [-1, 1].
    assert [box_precision[16, 8], box_precision[16, 24]] == pytest.approx([1, 0], abs=0.1)
    np.testing.assert_array_equal(clicked > 0, LABELS == 1)


def test_point_selects_one_instance_and_mask_selects_all_covered():
    zero_inputs, union = (np.zeros((3, 32, 32), np.float32),) * 5, (LABELS > 0).astype(np.float32)
    crop = EncodedCrop(zero_inputs, LABELS, 1, union, np.array([0.5, 0.25]), contains_target=True)
    prompt_types = set()
    for seed in range(60):
        sample = sample_prompt(np.random.default_rng(seed), crop)
        point, box, mask = sample.prompts
        prompt_type = "point" if point.any() else "box" if box.any() else "mask"
        if prompt_type == "mask" and np.array_equal(mask > 0, union):
            np.testing.assert_array_equal(sample.mask[0], union)
        else:
            np.testing.assert_array_equal(sample.mask[0], LABELS == 1)
        assert prompt_type != "point" or LABELS.flat[point.argmax()] == 1
        assert prompt_type != "box" or (box[LABELS == 1] > 0).mean() > 0.6
        prompt_types.add(prompt_type)
    assert len(prompt_types) == 3


def test_prompt_losses_ignore_unknown_pixels():
    target, other = (torch.from_numpy(n == LABELS).float()[None, None] for n in (1, 2))
    logits = 24 * (target + other) - 12
    outputs = Outputs(logits, [logits])
    assert sum(compute_prompt_losses(outputs, target, 1 - other).values()) < 0.01
    all_valid_terms = compute_prompt_losses(outputs, target, torch.ones_like(target))
    assert all_valid_terms["iou"] == pytest.approx(2 / 3, abs=0.01)


def test_prompt_sample_depends_only_on_index(tmp_path):
    recipe, directory = load_recipe("prompt-decoder"), write_instance_dataset(tmp_path / "mine")
    sequential, random_access = (
        PromptStream([open_dataset(directory, labels=True)], recipe) for _ in range(2)
    )
    *_, last = (sequential.make_sample(index) for index in range(6))
    for expected, actual in zip(last, random_access.make_sample(5), strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_prompt_decoder_trains_validates_and_exports(cli, tmp_path):
    directory = write_instance_dataset(tmp_path / "mine")
    run, path = tmp_path / "run", tmp_path / "decoder.onnx"
    overrides = ["--set", "updates=2", "--set", "batch=2", "--set", "warmup=1"]
    status, stdout, stderr = cli(
        "train", "prompt-decoder", "--data", directory, "--val", directory, "-o", run, *overrides
    )
    assert (status, "IoU on mine" in stdout + stderr) == (0, True)
    assert cli("export", run / "checkpoint.safetensors", "-o", path, "--weights", "int8")[0] == 0
    decoder = PromptDecoder(path, Model("accurate", 1, "cpu"))
    masks = [decoder(read_demo_scene(), Prompt(np.array([0.5, x]))) for x in (0.2, 0.8)]
    assert masks[0].shape == (224, 224) and not np.array_equal(*masks)
    with pytest.raises(UsageError, match="has no saliency output"):
        Model(path, 1, "cpu")
