"""Training samples for an instance head: scenes, and the base model's outputs for them."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.random import Generator, default_rng

from depthsal.arrays import Float32Array, UInt8Array
from depthsal.errors import UsageError
from depthsal.runtime.metadata import FEATURES_OUTPUT
from depthsal.runtime.prompt_decoder import compute_head_inputs
from depthsal.runtime.session import Session
from depthsal.runtime.weights import find_model
from depthsal.scene import Scene
from depthsal.training.data import AnyDataset
from depthsal.training.recipe import Recipe
from depthsal.training.samples.instance_scenes import InstanceSceneSynthesiser
from depthsal.training.samples.stream import SampleStream


class InstanceSample(NamedTuple):
    rgb: Float32Array
    depth: Float32Array
    saliency: Float32Array
    features: Float32Array
    labels: UInt8Array
    """The ground truth instance labels (1, H, W)."""

    @property
    def inputs(self) -> tuple[Float32Array, ...]:
        return self.rgb, self.depth, self.saliency, self.features


class ReplayStream[Entry](SampleStream):
    """A stream in which one sample in `recipe.replays` is new, and the others reuse recent scenes.

    Synthesising a scene and running the base model cost more than a training step on it.
    """

    buffer_size: int
    """The number of recent scenes that can be replayed, chosen so that they occupy about 2 GB."""

    def __init__(
        self, datasets: Sequence[AnyDataset], recipe: Recipe, size: int, keep_detail: bool = False
    ) -> None:
        super().__init__(datasets, recipe)
        self.synthesiser = InstanceSceneSynthesiser(self.sampler, recipe, size, keep_detail)

    @abstractmethod
    def encode_scene(self, rng: Generator, scene: Scene, labels: UInt8Array) -> Entry:
        """Return the replay buffer's entry for a new `scene`."""

    def get_entry(self, sample_index: int) -> Entry:
        scene_index, is_replay = divmod(sample_index, self.recipe.replays)
        if is_replay:
            rng, stop = default_rng([self.recipe.seed, 3, sample_index]), scene_index + 1
            scene_index = int(rng.integers(max(stop - self.buffer_size, 0), stop))
        return self._get_cached_entry(scene_index)

    def _make_entry(self, scene_index: int) -> Entry:
        rng = default_rng([self.recipe.seed, 1, scene_index])
        image, _, _ = self.sampler.get_image(scene_index)
        return self.encode_scene(rng, *self.synthesiser(rng, image))

    @cached_property
    def _get_cached_entry(self) -> Callable[[int], Entry]:
        cache_size = self.buffer_size * 5 // 4 if self.recipe.replays > 1 else 0
        return lru_cache(cache_size)(self._make_entry)

    @cached_property
    def _base(self) -> Session:
        return open_base_model(self.recipe)


class InstanceStream(ReplayStream[InstanceSample]):
    buffer_size = 1500

    def __init__(self, datasets: Sequence[AnyDataset], recipe: Recipe) -> None:
        super().__init__(datasets, recipe, recipe.variant.size)

    def make_sample(self, index: int) -> InstanceSample:
        entry = self.get_entry(index)
        rgb, depth, saliency, features = (x.astype(np.float32) for x in entry.inputs)
        return InstanceSample(rgb, depth, saliency, features, entry.labels)

    def encode_scene(self, rng: Generator, scene: Scene, labels: UInt8Array) -> InstanceSample:
        """Return the sample for `scene`, in float16 except for depth, which needs the precision."""
        inputs = compute_head_inputs(self._base, scene, self.recipe.variant.size)
        rgb, depth, saliency, features = (x[0] for x in inputs.values())
        rgb, saliency, features = (x.astype(np.float16) for x in (rgb, saliency, features))
        return InstanceSample(rgb, depth, saliency, features, labels[None])


def open_base_model(recipe: Recipe) -> Session:
    """Open the exported model whose features the network of `recipe` reads."""
    variant = recipe.variant
    assert variant.base
    session = Session(find_model(variant.base), threads=1)
    shapes = {output.name: output.shape for output in session.onnx.get_outputs()}
    if shapes.get(FEATURES_OUTPUT, [0, 0])[1] != variant.options["base_channels"]:
        raise UsageError(
            f"{variant.base} does not output the features that {recipe.model} reads; "
            f"base must be a newly exported {recipe.model.removesuffix('-instances')} model"
        )
    if variant.size not in session.info.input_sizes:
        expected = session.info.describe_input_sizes()
        raise UsageError(f"size must be {expected}, to match {variant.base}")
    return session
