"""Datasets without masks, which a recipe marks with `scenery = true`."""

import shutil

import numpy as np
import pytest
from PIL import Image
from toy_datasets import make_tiny_recipe, write_toy_dataset

from depthsal.errors import DepthsalError
from depthsal.training.data import open_background_dataset, open_dataset
from depthsal.training.samples.stream import SaliencyStream


@pytest.mark.parametrize("polarity", ["bright", "dark"])
def test_polarity_is_inferred_from_floor(tmp_path, polarity):
    floor = 0.1 + (np.arange(64) - 40).clip(0)[:, None] / 30  # a wall, then a floor from row 40
    inverse_depth = (255 * np.tile(floor, 64)).astype(np.uint8)
    for modality, values in {
        "RGB": np.full((64, 64, 3), 80, np.uint8),
        "depth": inverse_depth if polarity == "bright" else ~inverse_depth,
    }.items():
        (tmp_path / modality).mkdir()
        Image.fromarray(values).save(tmp_path / modality / "a.png")
    assert open_background_dataset(tmp_path).polarity == polarity


@pytest.mark.parametrize("subdirectory", ["", "RGB"], ids=["with depth", "images only"])
def test_every_sample_has_object_and_depth(tmp_path, subdirectory):
    shutil.rmtree(write_toy_dataset(tmp_path / "rooms") / "GT")
    datasets = [open_dataset(write_toy_dataset(tmp_path / "toys"), sampling_weight=0.001)]
    datasets.append(
        open_background_dataset(tmp_path / "rooms" / subdirectory, sampling_weight=0.999)
    )
    stream = SaliencyStream(datasets, make_tiny_recipe(no_depth=0, empty=0))
    for sample in map(stream.make_sample, range(20)):
        assert sample.has_depth and 0.02 < sample.mask.mean() < 0.9


def test_missing_depth_file_raises(tmp_path):
    (write_toy_dataset(tmp_path) / "depth" / "2.png").unlink()
    with pytest.raises(DepthsalError, match=r"no depth file for 2\.png"):
        open_background_dataset(tmp_path)


def test_cache_does_not_change_samples(tmp_path):
    datasets = [
        open_dataset(write_toy_dataset(tmp_path / "a")),
        open_background_dataset(write_toy_dataset(tmp_path / "b")),
    ]
    cached, uncached = (
        SaliencyStream(datasets, make_tiny_recipe(cache=cache, holes=0.5))
        for cache in (True, False)
    )
    for index in range(20):
        np.testing.assert_equal(cached.make_sample(index), uncached.make_sample(index))
