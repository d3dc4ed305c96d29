"""The infinite, shuffled stream of training samples, and its implementation for saliency.

Sample n depends only on the recipe, the datasets and n. A resumed run, or one with a different
number of workers or processes, therefore receives exactly the same samples.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator, default_rng
from torch.utils.data import Dataset

from depthsal.arrays import Float32Array, Mask, UInt8Array
from depthsal.errors import DepthsalError
from depthsal.networks.exposure import IMAGENET_MEAN, IMAGENET_STD
from depthsal.networks.variants import Variant
from depthsal.ops.resize import resize
from depthsal.runtime.metadata import InputSpec
from depthsal.runtime.preprocessing import get_input_shape, prepare_image, prepare_inputs
from depthsal.scene import Depth, Scene
from depthsal.training.data import AnyDataset
from depthsal.training.recipe import Recipe
from depthsal.training.samples.augmentation import apply_orientation
from depthsal.training.samples.cache import Arrays, SampleCache
from depthsal.training.samples.sampling import ImageId, Sampler, sample_bernoulli
from depthsal.training.samples.synthesis import SceneSynthesiser
from depthsal.training.simulation.depth_artifacts import degrade_depth
from depthsal.training.simulation.scene_depth import simulate_scene_depth


class SaliencySample(NamedTuple):
    rgb: Float32Array
    depth: Float32Array
    mask: Float32Array
    """The ground truth (1, H, W)."""
    has_depth: bool

    @property
    def inputs(self) -> tuple[Float32Array, ...]:
        return self.rgb, self.depth


def make_input_spec(variant: Variant) -> InputSpec:
    fields = "resize", "size", "encoding", "balance", "hha_geometry"
    values = {name: getattr(variant, name) for name in fields}
    return InputSpec(mean=IMAGENET_MEAN, std=IMAGENET_STD, **values)


class SampleStream(Dataset[Any], ABC):
    def __init__(self, datasets: Sequence[AnyDataset], recipe: Recipe) -> None:
        self.datasets, self.recipe = datasets, recipe
        self.sampler = Sampler(datasets, recipe.seed, 5 if recipe.augment == "five" else 1)
        self.cache = SampleCache(recipe.uses_cache)

    def __getitem__(self, index: int) -> Any:
        """Return sample `index` or its error. If raised, a worker would add a traceback to it."""
        try:
            return self.make_sample(index)
        except DepthsalError as error:
            return error

    @abstractmethod
    def make_sample(self, index: int) -> Any:
        """Return a named tuple of arrays, whose property `inputs` is the network's arguments."""

    def _select_image(self, index: int) -> tuple[Generator, ImageId, int, int]:
        """Return the random generator, image, orientation and input size of sample `index`."""
        recipe, rng = self.recipe, default_rng([self.recipe.seed, 1, index])
        image, orientation, group = self.sampler.get_image(index)
        if not self.sampler.is_background(image) and sample_bernoulli(rng, recipe.intricate):
            image = self.sampler.sample_best(rng, "complexity", group)
        return rng, image, orientation, recipe.get_input_size(index // recipe.samples_per_step)


class SaliencyStream(SampleStream):
    def __init__(
        self, datasets: Sequence[AnyDataset], recipe: Recipe, input_spec: InputSpec | None = None
    ) -> None:
        super().__init__(datasets, recipe)
        self.input_spec = input_spec or make_input_spec(recipe.variant)
        self.synthesiser = SceneSynthesiser(self.sampler, recipe, self.input_spec, self.cache)

    def make_sample(self, index: int) -> SaliencySample:
        return self.augment_image(*self._select_image(index))

    def augment_image(
        self, rng: Generator, image: ImageId, orientation: int, size: int
    ) -> SaliencySample:
        """Return a sample of `image` at the input `size`. See `apply_orientation`."""
        spec = self.input_spec.with_size(size)
        use_depth = rng.random() >= self.recipe.no_depth
        if self.recipe.augment == "random" or self.sampler.is_background(image):
            scene, mask = self.synthesiser(rng, image, size, use_depth)
            rgb, depth, has_depth = prepare_inputs(scene, spec)
            sample = SaliencySample(rgb, depth, mask[None], has_depth)
        else:
            sample = self._load_unaugmented(rng, image, spec, use_depth)
        if self.recipe.augment == "flip":
            orientation = int(rng.integers(2))
        rgb, depth, mask = (apply_orientation(array, orientation) for array in sample[:3])
        return SaliencySample(rgb, depth, mask, sample.has_depth)

    def _load_unaugmented(
        self, rng: Generator, image: ImageId, spec: InputSpec, use_depth: bool
    ) -> SaliencySample:
        """Return `image` only resized, as in the papers. Missing depth is simulated."""
        dataset, index = self.datasets[image.dataset_index], image.image_index

        def encode_files() -> Arrays:
            scene, mask = dataset.read(index)
            if use_depth and scene.depth is None:  # the depth file is unusable
                return {}
            return _encode_sample(scene if use_depth else replace(scene, depth=None), mask, spec)

        arrays = {}
        if dataset.samples[index].depth or not use_depth:
            parameters = "inputs", spec.model_dump(exclude={"mean", "std"}), use_depth
            arrays = self.cache.get_arrays(dataset, index, parameters, encode_files)
        if not arrays:  # simulated depth differs in every sample, so it is not cached
            scene, mask = dataset.read(index)
            foreground = resize(mask.astype(np.float32), scene.rgb.shape[:2]) > 0.5
            depth = simulate_scene_depth(rng, scene.rgb, foreground)
            depth = degrade_depth(rng, depth, scene.rgb, rng.random())
            scene = replace(scene, depth=Depth(depth, "bright"))  # larger values are closer
            arrays = _encode_sample(scene, mask, spec)
        return _decode_sample(arrays, spec)


def _encode_sample(scene: Scene, mask: Mask, spec: InputSpec) -> Arrays:
    """Return the inputs and the target. RGB and HHA stay in uint8, at a quarter of the size."""

    def to_image(channels: Float32Array) -> UInt8Array:
        return channels.round().astype(np.uint8).transpose(1, 2, 0)

    unnormalized = spec.model_copy(update={"mean": (0, 0, 0), "std": (1 / 255,) * 3})
    rgb, depth, has_depth = prepare_inputs(scene, unnormalized)
    return {
        "rgb": to_image(rgb),
        "depth": to_image(depth) if has_depth and spec.encoding == "hha" else depth,
        "mask": resize(mask.astype(np.float32), get_input_shape(spec, scene.rgb.shape[:2])) > 0.5,
        "has_depth": np.array(has_depth),
    }


def _decode_sample(arrays: Arrays, spec: InputSpec) -> SaliencySample:
    mask = arrays["mask"]
    rgb, depth = (
        prepare_image(array, spec, mask.shape) if array.dtype == np.uint8 else array
        for array in (arrays["rgb"], arrays["depth"])
    )
    return SaliencySample(rgb, depth, mask[None].astype(np.float32), bool(arrays["has_depth"]))
