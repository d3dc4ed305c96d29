"""Training samples for a refiner: patches on an object's boundary, each with a coarse mask.

Real patches are cropped from dataset images, with a model's actual prediction. They teach where
objects end, but no annotation is pixel-accurate. Synthetic patches are composites with exact alpha.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from depthsal.arrays import Float32Array, UInt8Array
from depthsal.errors import UsageError
from depthsal.ops.pixels import quantise
from depthsal.ops.resize import fit_size
from depthsal.predictor import Predictor
from depthsal.runtime.preprocessing import prepare_image
from depthsal.scene import Scene
from depthsal.training.data import AnyDataset, BackgroundDataset
from depthsal.training.recipe import Recipe
from depthsal.training.samples.cache import Arrays
from depthsal.training.samples.sampling import ImageId, sample_bernoulli
from depthsal.training.samples.stream import SampleStream, make_input_spec
from depthsal.training.samples.synthesis import resize_source
from depthsal.training.simulation import coarse_masks, matting
from depthsal.training.simulation.composites import render_uniform_background
from depthsal.training.simulation.noise import sample_log_uniform

SOURCE_SIZE = 400
"""The long edge of a first-pass source image, at which each `*_PIXELS` distance is defined."""
DETAIL_SOURCE_SIZE = 1024
"""The maximum long edge of a source image for the refinement passes after the first."""
DETAIL_PROBABILITY = 0.65
"""The probability that a source image is loaded at `DETAIL_SOURCE_SIZE`."""
MAX_GAP_PIXELS = 17
"""The width up to which background between two parts of an object is a gap."""
EDGE_ERROR_PIXELS = (1, 6)
"""The range of a simulated coarse mask's boundary error at a solid edge."""
HAIR_ERROR_PIXELS = (2, 7)
"""The range of a simulated coarse mask's boundary error at hair strands."""
SELF_CONDITIONED_SCALE = 1.6
"""The factor on zoom and boundary error in a patch that starts from the refiner's prediction."""
MAX_CORRECTION_PIXELS = 20
"""The distance from the coarse boundary beyond which a coarse mask error has loss weight 0."""
BOUNDARY_WEIGHT = 0.125
"""The loss weight of pixels next to an annotated boundary, which is imprecise."""
INTERIOR_DISTANCE_PIXELS = 7
"""The distance from any true edge beyond which an error is a hole or a false-positive region."""

type _Patch = tuple[Float32Array, Float32Array, Float32Array, Float32Array, Float32Array | None]
"""The image, its alpha, a coarse mask, the per-pixel loss weights, and any inverse depth."""


class RefinerSample(NamedTuple):
    rgb: Float32Array
    depth: Float32Array
    coarse: Float32Array
    mask: Float32Array
    """The ground truth alpha (1, S, S)."""
    weight: Float32Array
    """The loss weight of each pixel of `mask`."""
    self_conditioned: bool
    """Whether `RefinerTask.prepare_batch` replaces `coarse` with the refiner's prediction."""

    @property
    def inputs(self) -> tuple[Float32Array, ...]:
        return self.rgb, self.depth, self.coarse


class _SourceImage(NamedTuple):
    rgb: UInt8Array
    mask: UInt8Array
    inverse_depth: Float32Array | None


class _Crop(NamedTuple):
    """A rotated and zoomed square crop."""

    size: int
    zoom: float
    matrix: np.ndarray

    @classmethod
    def sample(cls, rng: Generator, size: int, zoom: float, region: np.ndarray) -> _Crop:
        """Sample a crop that contains a random pixel of the mask `region`, if that is not empty."""
        indices, extent = np.flatnonzero(region), region.shape[::-1]
        index = rng.choice(indices) if len(indices) else rng.integers(region.size)
        angle = rng.uniform(-180, 180) if rng.random() < 0.15 else 0
        linear = cv2.getRotationMatrix2D((0, 0), angle, zoom)[:, :2] * (int(rng.choice([-1, 1])), 1)
        radius = np.minimum(size / 2 / zoom, np.divide(extent, 2))
        centre = np.array(divmod(index, region.shape[1])[::-1]) + rng.uniform(-0.6, 0.6, 2) * radius
        centre = centre.clip(0.8 * radius, extent - 0.8 * radius)
        return cls(size, zoom, np.column_stack([linear, (size - 1) / 2 - linear @ centre]))

    def __call__(self, image: np.ndarray) -> Float32Array:
        warped = cv2.warpAffine(image, self.matrix, (self.size,) * 2, borderMode=cv2.BORDER_REFLECT)
        return np.asarray(warped, np.float32)

    def crop_mask(self, mask: np.ndarray) -> Float32Array:
        """Crop the uint8 `mask`, and scale it to [0, 1]."""
        return np.divide(self(mask), 255, dtype=np.float32)


class RefinerStream(SampleStream):
    def __init__(self, datasets: Sequence[AnyDataset], recipe: Recipe) -> None:
        if names := [d.name for d in datasets if isinstance(d, BackgroundDataset)]:
            raise UsageError(f"{recipe.model} requires masks, but the dataset {names[0]} has none")
        super().__init__(datasets, recipe)
        self._coarse_masks: dict[ImageId, UInt8Array] = {}

    def make_sample(self, index: int) -> RefinerSample:
        recipe, (rng, image, _, size) = self.recipe, self._select_image(index)
        is_synthetic = rng.random() < recipe.composites
        make_patch = self._synthesise_patch if is_synthetic else self._crop_patch
        self_conditioned = sample_bernoulli(rng, recipe.own_maps)
        scale = SELF_CONDITIONED_SCALE if self_conditioned else 1
        colours, alpha, coarse, weight, inverse_depth = make_patch(rng, image, size, scale)
        rgb = matting.simulate_camera(rng, colours)
        # Where the coarse mask is correct and no edge is close, any change is an error.
        local_alpha = cv2.blur(alpha, (2 * INTERIOR_DISTANCE_PIXELS + 1,) * 2)
        is_correct = np.abs(local_alpha - coarse.round()) < 0.01
        weight = np.where(is_correct, np.float32(recipe.harm_weight) * weight, weight)
        if sample_bernoulli(rng, recipe.mistakes):
            coarse = coarse_masks.add_mask_errors(rng, coarse, alpha, rgb)
        if rng.random() < recipe.no_depth:
            depth = np.zeros((2, size, size), np.float32)
        else:
            if inverse_depth is None:
                inverse_depth = coarse_masks.simulate_boundary_depth(rng, alpha, rgb)
            depth = np.stack([inverse_depth, np.ones_like(inverse_depth)])
        normalized = prepare_image(rgb, make_input_spec(recipe.variant), (size, size))
        masks = coarse[None], alpha.clip(0, 1)[None], weight[None]
        return RefinerSample(normalized, depth, *masks, self_conditioned)

    def _crop_patch(self, rng: Generator, image: ImageId, size: int, scale: float) -> _Patch:
        source = self._sample_source(rng, image)
        is_detailed = max(source.mask.shape) > 1.5 * SOURCE_SIZE
        if sample_bernoulli(rng, self.recipe.gaps) and (gaps := _find_gaps(source.mask)).any():
            crop = _Crop.sample(rng, size, sample_log_uniform(rng, 0.75, 1.6), gaps)
            alpha = crop.crop_mask(source.mask)
            closed = coarse_masks.close_alpha_gaps(rng, alpha, sample_log_uniform(rng, 6, 28))
            closed = alpha + rng.uniform(0.4, 1) * (closed - alpha)
            error = scale * sample_log_uniform(rng, *EDGE_ERROR_PIXELS)
            coarse = coarse_masks.simulate_coarse_mask(rng, closed, error)
        # At full detail, a model's prediction is only the input of an earlier, half-size pass.
        elif self.recipe.coarse_models and (scale > 1 or not is_detailed) and rng.random() < 0.85:
            predicted = cv2.resize(self._predict_coarse_mask(image), source.mask.shape[::-1])
            zoom = (1 if is_detailed else scale) * sample_log_uniform(rng, 0.8, 1.6)
            crop = _Crop.sample(rng, size, zoom, _find_boundary(predicted))
            alpha, coarse = crop.crop_mask(source.mask), crop.crop_mask(predicted)
        else:
            region = _find_boundary(source.mask) & (rng.random() < 0.9)
            crop = _Crop.sample(rng, size, sample_log_uniform(rng, 0.75, 2.2), region)
            alpha = crop.crop_mask(source.mask)
            error = scale * sample_log_uniform(rng, *EDGE_ERROR_PIXELS)
            coarse = coarse_masks.simulate_coarse_mask(rng, alpha, error)
        is_boundary = np.abs(matting.blur_gaussian(alpha, 0.7 * crop.zoom) - 0.5) < 0.4
        local_coarse = cv2.blur(coarse.round(), (2 * MAX_CORRECTION_PIXELS + 1,) * 2)
        is_uncorrectable = np.abs(local_coarse - alpha) > 0.99
        weight = np.where(is_boundary, np.float32(BOUNDARY_WEIGHT), ~is_uncorrectable)
        depth = None if source.inverse_depth is None else crop(source.inverse_depth)
        return crop(source.rgb), alpha, coarse, weight, depth

    def _synthesise_patch(self, rng: Generator, image: ImageId, size: int, scale: float) -> _Patch:
        has_hair = sample_bernoulli(rng, self.recipe.strands)
        if (mode := rng.random()) < (0.35 if has_hair else 0.15):
            background = render_uniform_background(rng, (size, size)).astype(np.float32)
        else:
            texture_image = image if mode < 0.45 else self.sampler.sample_uniform(rng)
            background = self._sample_texture(rng, texture_image, size)
        if sample_bernoulli(rng, self.recipe.textures):
            background = matting.add_floor_texture(rng, background)
        colours, mask = self._crop_object(rng, image, size, 1.5 if has_hair else 1)
        if not has_hair and sample_bernoulli(rng, self.recipe.neighbours):
            colours = matting.add_print_pattern(rng, colours, np.array(cv2.mean(background)[:3]))
        layer = matting.render_object(rng, colours, mask, has_hair)
        background, coarse = matting.render_background(rng, background, layer), layer.alpha
        if has_hair or rng.random() < 0.25:
            max_gap = scale * sample_log_uniform(rng, 3, 22 if has_hair else 10)
            coarse = coarse_masks.close_alpha_gaps(rng, coarse, max_gap)
        error = sample_log_uniform(rng, *(HAIR_ERROR_PIXELS if has_hair else EDGE_ERROR_PIXELS))
        coarse = coarse_masks.simulate_coarse_mask(rng, coarse, scale * error)
        if sample_bernoulli(rng, self.recipe.neighbours):
            # Only the coarse mask shows whether a second object is foreground, as a collar is.
            other_image = self.sampler.sample_uniform(rng)
            other = matting.render_object(
                rng, *self._crop_object(rng, other_image, size), hairy=False
            )
            error = scale * sample_log_uniform(rng, *EDGE_ERROR_PIXELS)
            other_coarse = coarse_masks.simulate_coarse_mask(rng, other.alpha, error)
            if (mode := rng.random()) < 0.4:
                background = other.composite_over(background)
            elif mode < 0.75 or has_hair:
                layer, coarse = layer.merge_over(other), np.minimum(coarse + other_coarse, 1)
            else:
                layer = other.merge_atop(layer)
        return layer.composite_over(background), layer.alpha, coarse, np.ones_like(coarse), None

    def _crop_object(
        self, rng: Generator, image: ImageId, size: int, scale: float = 1
    ) -> tuple[Float32Array, Float32Array]:
        """Return the colours and the sharp mask of a crop on the object boundary of `image`."""
        source = self._sample_source(rng, image)
        max_zoom = 3.5 if max(source.mask.shape) <= SOURCE_SIZE else 1.7
        zoom = scale * sample_log_uniform(rng, 0.8, max_zoom)
        crop = _Crop.sample(rng, size, zoom, _find_boundary(source.mask))
        # With the original colours, the mask is eroded, as its boundary may include background.
        if should_erode := zoom < 1.8 or rng.random() < 0.3:
            colours = crop(source.rgb)
        elif rng.random() < 0.85:
            colours = self._sample_texture(
                rng, self.sampler.sample_uniform(rng), size, foreground=True
            )
        else:
            colours = render_uniform_background(rng, (size, size)).astype(np.float32)
        sigma = zoom * (1.2 if should_erode else 0.6)
        smoothed = matting.blur_gaussian(crop.crop_mask(source.mask), sigma)
        gradient = np.hypot(*np.gradient(smoothed)) + np.float32(1e-4)
        return colours, ((smoothed - (0.9 if should_erode else 0.5)) / gradient + 0.5).clip(0, 1)

    def _sample_texture(
        self, rng: Generator, image: ImageId, size: int, foreground: bool = False
    ) -> Float32Array:
        """Crop `image`, often as sharp as a synthetic edge, so that sharpness is no shortcut."""
        source = self._sample_source(rng, image)
        region = (source.mask > 127) == foreground
        return _Crop.sample(rng, size, sample_log_uniform(rng, 0.7, 2.4), region)(source.rgb)

    def _sample_source(self, rng: Generator, image: ImageId) -> _SourceImage:
        is_detailed = rng.random() < DETAIL_PROBABILITY
        return self._load_source(image, DETAIL_SOURCE_SIZE if is_detailed else SOURCE_SIZE)

    def _load_source(self, image: ImageId, max_size: int) -> _SourceImage:
        dataset = self.datasets[image.dataset_index]

        def resize_files() -> Arrays:
            scene, mask = dataset.read(image.image_index)
            return resize_source(scene, mask, fit_size(scene.rgb.shape, max_size), balance=True)

        parameters = "refiner source", max_size
        arrays = self.cache.get_arrays(dataset, image.image_index, parameters, resize_files)
        return _SourceImage(arrays["rgb"], arrays["mask"], arrays.get("depth"))

    def _predict_coarse_mask(self, image: ImageId) -> UInt8Array:
        """Return a coarse model's saliency map of `image` without depth. It is always cached."""
        if image not in self._coarse_masks:
            predictor = self._predictors[image.image_index % len(self._predictors)]
            result = predictor(Scene(self._load_source(image, SOURCE_SIZE).rgb))
            self._coarse_masks[image] = quantise(result.maps["saliency"])
        return self._coarse_masks[image]

    @cached_property
    def _predictors(self) -> list[Predictor]:
        return [Predictor(model, threads=1) for model in self.recipe.coarse_models]


def _find_gaps(mask: np.ndarray) -> np.ndarray:
    """Return the background pixels of the uint8 `mask` that lie in gaps, as between limbs."""
    gaps = cv2.morphologyEx(mask, cv2.MORPH_BLACKHAT, np.ones((MAX_GAP_PIXELS,) * 2, np.uint8))
    return np.asarray(cv2.erode(gaps, np.ones((3, 3), np.uint8)) > 127)


def _find_boundary(mask: np.ndarray) -> np.ndarray:
    """Return the pixels of the uint8 `mask` that are on its boundary or are uncertain."""
    gradient = cv2.morphologyEx(mask, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    return np.asarray((gradient > 40) | ((mask > 100) & (mask < 156)))
