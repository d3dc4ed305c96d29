"""Random augmentation for saliency: from a dataset image to a synthetic scene and its mask."""

from functools import partial

import numpy as np
from numpy.random import Generator

from depthsal.arrays import Float32Array, Mask, Shape, UInt8Array
from depthsal.ops.depth_normalization import balance_depth, normalize_depth
from depthsal.ops.pixels import dequantise
from depthsal.ops.resize import resize_uint8
from depthsal.runtime.metadata import InputSpec
from depthsal.scene import Depth, Scene
from depthsal.training.recipe import Recipe
from depthsal.training.samples import augmentation
from depthsal.training.samples.cache import Arrays, SampleCache
from depthsal.training.samples.sampling import ImageId, Sampler, sample_bernoulli
from depthsal.training.simulation import composites, depth_artifacts
from depthsal.training.simulation.composites import TrainingSample
from depthsal.training.simulation.lattices import add_lattice, add_pattern
from depthsal.training.simulation.placement import paste_on_background
from depthsal.training.simulation.scene_depth import simulate_scene_depth

OBSCURE_PROBABILITY = 0.06
"""The probability that an image with informative depth is dimmed and blurred."""
UNIFORM_BACKGROUND_PROBABILITY = 0.25
"""The probability that a sample without a salient object shows a single colour."""
MAX_BACKGROUND_ATTEMPTS = 4


class SceneSynthesiser:
    """Applies each augmentation with its probability in `recipe`, where the fields are defined."""

    def __init__(
        self, sampler: Sampler, recipe: Recipe, input_spec: InputSpec, cache: SampleCache
    ) -> None:
        self._cache = cache
        self.sampler, self.recipe, self._balance = sampler, recipe, input_spec.balance
        self._source_size = round(
            augmentation.SOURCE_SCALE * max(recipe.sizes or [input_spec.size])
        )

    def __call__(
        self, rng: Generator, image: ImageId, size: int, use_depth: bool
    ) -> tuple[Scene, Float32Array]:
        """Return a square scene and its mask. Depth is measured, simulated, misleading or None."""
        recipe = self.recipe
        load = self._load_cropped if sample_bernoulli(rng, recipe.crops) else self._load_warped
        sample, is_pasted = load(rng, size, image), False
        if self.sampler.is_background(image):
            # Paste an untruncated object. With depth, `camouflage` may match the background colour.
            source_image = self.sampler.sample_best(rng, "clear_border_fraction")
            source = self._load_warped(rng, size, source_image)
            sample, is_pasted = paste_on_background(rng, sample, source, camouflage=use_depth), True
        elif sample.normalized_depth is None and sample_bernoulli(rng, recipe.lattices):
            # A lattice is a synthetic thin or open structure, such as a railing.
            source = self._load_warped(rng, size, self.sampler.sample_uniform(rng))
            sample = add_lattice(rng, sample, source, partial(self._sample_background, rng, size))
            is_pasted = True
        elif sample_bernoulli(rng, recipe.patterns):  # a texture over the object
            sample = add_pattern(rng, sample)

        depth, is_informative, is_composite = None, False, False  # normalized inverse depth
        if rng.random() < recipe.empty:  # no salient object
            if rng.random() < UNIFORM_BACKGROUND_PROBABILITY:
                rgb = composites.render_uniform_background(rng, (size, size))
            else:
                rgb = self._sample_background(rng, size)
            sample = TrainingSample(rgb, np.zeros_like(sample.mask))
            depth = depth_artifacts.sample_uninformative_depth(rng, rgb) if use_depth else None
        elif use_depth and not is_pasted and rng.random() < recipe.useless_depth:
            depth = depth_artifacts.sample_uninformative_depth(rng, sample.rgb)
        elif use_depth and sample.normalized_depth is not None:
            depth = depth_artifacts.augment_measured_depth(
                rng, sample.normalized_depth, recipe.depth_variation
            )
            is_informative = True
            if sample_bernoulli(rng, recipe.stereo_faults):
                depth = depth_artifacts.degrade_depth(rng, depth, sample.rgb, rng.random())
        elif use_depth:
            is_composite = not is_pasted and rng.random() < recipe.composites
            sample, depth = self._simulate_depth(rng, sample, is_composite)
            is_informative = True

        # In a composite, only depth determines the salient object, so it is never inverted.
        if depth is not None and not is_composite and sample_bernoulli(rng, recipe.inverted_depth):
            depth, is_informative = -depth, False
        if depth is not None and sample_bernoulli(rng, recipe.holes):
            depth = depth_artifacts.add_depth_holes(rng, depth, sample.rgb)
        if sample_bernoulli(rng, recipe.dark if is_informative else recipe.dark / 4):
            rgb = augmentation.underexpose(rng, sample.rgb)
        else:
            obscure = is_informative and rng.random() < OBSCURE_PROBABILITY
            rgb = augmentation.jitter_image(rng, sample.rgb, obscure, recipe.thumbnails)
        # The polarity "bright" means that larger values are closer.
        return Scene(rgb, None if depth is None else Depth(depth, "bright")), sample.mask

    def _simulate_depth(
        self, rng: Generator, sample: TrainingSample, composite: bool
    ) -> tuple[TrainingSample, Float32Array]:
        """Return `sample`, with any pasted objects and occluders, and simulated inverse depth."""
        recipe, size = self.recipe, len(sample.mask)
        sample_background = partial(self._sample_background, rng, size)
        if composite:
            source = self._load_warped(rng, size, self.sampler.sample_uniform(rng))
            sample = composites.compose_samples(rng, sample, source, sample_background)
        if sample_bernoulli(rng, recipe.occluders):
            sample = composites.add_occluder(rng, sample, sample_background)
        depth = simulate_scene_depth(
            rng,
            sample.rgb,
            sample.mask > 0.5,
            sample.distractor,
            sample.occluder,
            separated=composite,  # the object is clearly nearer than the distractor
            # The object extends far back; has a protruding part; stands on an equally near surface.
            receding=not composite and sample_bernoulli(rng, recipe.receding),
            jutting=not composite and sample_bernoulli(rng, recipe.jutting),
            supported=not composite and sample_bernoulli(rng, recipe.supports),
        )
        severity = rng.random() * (0.6 if composite else 1)
        return sample, depth_artifacts.degrade_depth(rng, depth, sample.rgb, severity)

    def _sample_background(self, rng: Generator, size: int) -> UInt8Array:
        """Return an image without a salient object, cropped from one with a large background."""
        for _ in range(MAX_BACKGROUND_ATTEMPTS):
            image = self.sampler.sample_best(rng, "background_fraction")
            source = self._load_warped(rng, size, image)
            upsample = rng.random() < 0.5
            if (rgb := composites.crop_background(rng, source, upsample)) is not None:
                return rgb
        return composites.render_uniform_background(rng, (size, size))

    def _load_warped(self, rng: Generator, size: int, image: ImageId) -> TrainingSample:
        rgb, mask, depth = self._load_source(image)
        warp = augmentation.AffineWarp.sample(rng, size)
        depth = None if depth is None else warp(depth.astype(np.float32))
        return TrainingSample(warp(rgb), warp(mask) / np.float32(255), normalized_depth=depth)

    def _load_cropped(self, rng: Generator, size: int, image: ImageId) -> TrainingSample:
        """Crop `image` around its object at full resolution, unless it has measured depth."""
        scene, mask = self.sampler.datasets[image.dataset_index].read(image.image_index)
        if scene.depth is not None or not mask.any() or mask.shape != scene.rgb.shape[:2]:
            return self._load_warped(rng, size, image)
        roi, flip_step = augmentation.sample_object_roi(rng, mask), int(rng.choice([-1, 1]))
        rgb, alpha = (
            resize_uint8(np.ascontiguousarray(array[roi][:, ::flip_step]), (size, size))
            for array in (scene.rgb, mask * np.uint8(255))
        )
        return TrainingSample(rgb, dequantise(alpha))

    def _load_source(self, image: ImageId) -> tuple[UInt8Array, UInt8Array, np.ndarray | None]:
        """Return the RGB, the uint8 mask and any inverse depth of `image`, at the source size."""
        dataset = self.sampler.datasets[image.dataset_index]
        shape = self._source_size, self._source_size

        def resize_files() -> Arrays:
            return resize_source(*dataset.read(image.image_index), shape, self._balance)

        parameters = "source", shape, self._balance
        arrays = self._cache.get_arrays(dataset, image.image_index, parameters, resize_files)
        return arrays["rgb"], arrays["mask"], arrays.get("depth")


def resize_source(scene: Scene, mask: Mask, shape: Shape, balance: bool) -> Arrays:
    """Return the `rgb`, the uint8 `mask` and any normalized inverse `depth`, resized to `shape`."""
    images = {"rgb": scene.rgb, "mask": mask * np.uint8(255)}
    arrays: Arrays = {k: augmentation.resize_by_area(image, shape) for k, image in images.items()}
    if scene.depth is not None and (depth := normalize_depth(scene.depth, shape)) is not None:
        arrays["depth"] = balance_depth(depth) if balance else depth
    return arrays
