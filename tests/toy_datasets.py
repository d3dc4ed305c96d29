"""Small datasets and recipes for the tests that train a network."""

import numpy as np
from PIL import Image

from depthsal.evaluation.protocols import SPLITS
from depthsal.training.recipe import Recipe

TINY_BACKBONE = "mobilenetv3_small_050"


def write_toy_dataset(directory, count=4, depth="bright", shape=(48, 64), seed=0, names=None):
    """Write rectangles on noisy backgrounds. `depth` is the polarity, or None for no depth."""
    rng = np.random.default_rng(seed)
    for name in names or range(count):
        mask = np.zeros(shape, bool)
        top, left = rng.integers(2, shape[0] // 2), rng.integers(2, shape[1] // 2)
        mask[top : top + shape[0] // 3, left : left + shape[1] // 3] = True
        rgb = np.where(mask[..., None], rng.integers(150, 230, 3), rng.integers(20, 100, 3))
        inverse_depth = np.where(mask, 220, np.linspace(20, 120, shape[0])[:, None])
        images = {"RGB": rgb + rng.integers(0, 20, rgb.shape), "GT": mask * 255}
        if depth:
            is_bright = depth == "bright"
            images["depth"] = inverse_depth if is_bright else 255 - inverse_depth.astype(np.uint8)
        for modality, values in images.items():
            (directory / modality).mkdir(parents=True, exist_ok=True)
            Image.fromarray(values.astype(np.uint8)).save(directory / modality / f"{name}.png")
    return directory


def write_instance_dataset(directory):
    """Write a toy dataset in which each rectangle is labelled as two adjacent instances."""
    write_toy_dataset(directory)
    (directory / "labels").mkdir()
    for path in (directory / "GT").iterdir():
        mask = np.asarray(Image.open(path)) > 0
        labels = mask * (1 + (mask.cumsum(1) > 10))
        Image.fromarray(labels.astype(np.uint8)).save(directory / "labels" / path.name)
        path.unlink()
    (directory / "GT").rmdir()
    return directory


def get_first_split_names(*splits, count=2):
    return [name for split in splits for name in SPLITS[split].read_text().split()[:count]]


def make_tiny_recipe(**overrides):
    defaults = {
        "model": "cpfp-lite",
        "backbone": TINY_BACKBONE,
        "pretrained": False,
        "size": 64,
        "updates": 4,
        "batch": 2,
        "warmup": 1,
    }
    return Recipe(**defaults | overrides)
