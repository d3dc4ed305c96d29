import os
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from toy_datasets import make_tiny_recipe, write_toy_dataset

from depthsal.runtime.preprocessing import prepare_inputs
from depthsal.training import Preprocessing
from depthsal.training.data import MaskDataset, open_dataset
from depthsal.training.recipe import Recipe, apply_overrides, load_recipe
from depthsal.training.samples.sampling import ImageId
from depthsal.training.samples.stream import SaliencyStream
from depthsal.training.tasks import get_task

ICNET_INPUTS = Preprocessing.of("icnet").with_size(32)


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("DEPTHSAL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**12))
    return tmp_path / "cache" / "samples"


@pytest.fixture
def dataset(tmp_path):
    return open_dataset(write_toy_dataset(tmp_path / "toys", count=2))


def load_first_image(dataset, spec=ICNET_INPUTS, **changes):
    recipe = make_tiny_recipe(**{"augment": "none", "no_depth": 0} | changes)
    stream = SaliencyStream([dataset], recipe, spec)
    return stream.augment_image(np.random.default_rng(0), ImageId(0, 0), 0, spec.size)


@pytest.mark.parametrize("model", ["icnet", "icnet-lite", "cpfp", "fast"])
def test_cached_sample_equals_predictor_inputs(dataset, monkeypatch, model):
    spec = Preprocessing.of(model).with_size(48)
    expected = prepare_inputs(dataset.read(0)[0], spec)
    miss = load_first_image(dataset, spec)
    monkeypatch.delattr(MaskDataset, "read")
    hit = load_first_image(dataset, spec)
    for actual, reference in zip((hit.rgb, hit.depth, hit.has_depth), expected, strict=True):
        np.testing.assert_array_equal(actual, reference, strict=True)
    np.testing.assert_equal(hit, miss)
    assert hit.depth.flags.writeable


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "icnet", "augment": "five", "no_depth": 0.3},
        {"model": "icnet", "augment": "random"},  # augmentation precedes the HHA encoding
        {"model": "refiner"},
    ],
)
def test_cache_does_not_change_augmented_or_simulated_samples(tmp_path, dataset, settings):
    datasets = [dataset, open_dataset(write_toy_dataset(tmp_path / "rgb", 2, depth=None, seed=1))]
    cached, uncached = (
        get_task(Recipe(**settings, size=64, cache=cache)).create_stream(datasets)
        for cache in (True, False)
    )
    for index in range(12):
        np.testing.assert_equal(cached.make_sample(index), uncached.make_sample(index))


@pytest.mark.parametrize("modality", ["RGB", "depth", "GT"])
def test_key_covers_file_content(tmp_path, dataset, modality):
    original = load_first_image(dataset)
    shutil.copy(tmp_path / "toys" / modality / "1.png", tmp_path / "toys" / modality / "0.png")
    changed = load_first_image(dataset)
    np.testing.assert_equal(changed, load_first_image(dataset, cache=False))
    assert not all(map(np.array_equal, changed, original, strict=True))


def test_key_covers_encoding_parameters_and_polarity(dataset):
    changes = {"size": 48, "encoding": "raw", "resize": "longer-side", "balance": True}
    changes |= {"hha_geometry": "nominal", "mean": (0, 0, 0), "std": (1, 1, 1)}
    assert changes.keys() == Preprocessing.model_fields.keys()
    cases = [(dataset, ICNET_INPUTS.model_copy(update={k: v})) for k, v in changes.items()]
    for case in [(dataset, ICNET_INPUTS), *cases, (replace(dataset, polarity="dark"),)]:
        np.testing.assert_equal(load_first_image(*case), load_first_image(*case, cache=False))
    assert not load_first_image(dataset, no_depth=1).has_depth


def test_moved_dataset_reuses_entry(tmp_path, dataset, cache_directory):
    load_first_image(dataset)
    load_first_image(open_dataset(shutil.move(tmp_path / "toys", tmp_path / "moved")))
    assert len(list(cache_directory.iterdir())) == 1


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: bytes(4), lambda b: b[:500], lambda b: b[:-9] + b"\x07" + b[-8:]],
)
def test_damaged_entry_is_recomputed(dataset, cache_directory, damage):
    expected = load_first_image(dataset)
    (path,) = cache_directory.iterdir()
    path.write_bytes(damage(content := path.read_bytes()))
    np.testing.assert_equal(load_first_image(dataset), expected)
    assert path.read_bytes() == content


def test_unwritable_cache_does_not_stop_training(dataset, cache_directory):
    cache_directory.parent.touch()
    np.testing.assert_equal(load_first_image(dataset), load_first_image(dataset, cache=False))


@pytest.mark.skipif(os.name == "nt", reason="POSIX permissions")
def test_cache_is_readable_only_by_owner(dataset, cache_directory):
    load_first_image(dataset)
    assert any(cache_directory.iterdir()) and cache_directory.stat().st_mode & 0o777 == 0o700


def test_cache_leaves_disk_space_for_checkpoints(dataset, cache_directory, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**9))
    np.testing.assert_equal(load_first_image(dataset), load_first_image(dataset, cache=False))
    assert not any(cache_directory.iterdir())


def test_cache_defaults_to_papers_recipes_and_survives_serialization():
    def copy_recipe(recipe):
        return apply_overrides(Recipe.model_validate_json(recipe.model_dump_json()), ["seed=1"])

    recipes = [*map(load_recipe, ("icnet", "cpfp")), load_recipe("icnet", cache=False)]
    recipes += [Recipe(model="fast"), Recipe(model="fast", cache=True)]
    assert [copy_recipe(r).uses_cache for r in recipes] == [True, True, False, False, True]
