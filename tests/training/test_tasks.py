"""The contract that every `Task` satisfies."""

import numpy as np
import pytest
from PIL import Image
from toy_datasets import write_instance_dataset

from depthsal.errors import UsageError
from depthsal.networks.variants import VARIANTS
from depthsal.training.data import open_dataset
from depthsal.training.recipe import Recipe, load_recipe
from depthsal.training.tasks import TASKS, get_task


@pytest.mark.parametrize("task_name", TASKS)
def test_task_recipe_keys_are_recipe_fields(task_name):
    assert TASKS[task_name].recipe_keys <= Recipe.model_fields.keys()


def test_every_variant_has_registered_task():
    assert {variant.task for variant in VARIANTS.values()} == TASKS.keys()


def test_coarse_models_applies_to_prompt_decoder_but_not_instance_head():
    assert load_recipe("prompt-decoder", ["coarse_models=[fast]"]).coarse_models == ("fast",)
    with pytest.raises(UsageError, match="coarse_models has no effect on fast-instances"):
        load_recipe("fast-instances", ["coarse_models=[fast]"])


@pytest.mark.parametrize("model", ["fast", "refiner", "fast-instances", "prompt-decoder"])
def test_stream_accepts_constant_depth(tmp_path, model):
    directory = write_instance_dataset(tmp_path)
    for path in (directory / "depth").iterdir():
        Image.new("L", (64, 48), 90).save(path)
    recipe = Recipe(model=model)
    datasets = [open_dataset(directory, polarity="bright", labels=True)]
    sample = get_task(recipe).stream_class(datasets, recipe).make_sample(0)
    assert all(np.isfinite(array).all() for array in sample)
