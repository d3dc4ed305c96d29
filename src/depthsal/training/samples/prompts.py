"""Training samples for the prompt decoder: a crop around an object, and a box, point or mask.

Mask prompts are the models' actual predictions on the full scene, so it learns their errors.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator, default_rng

from depthsal.arrays import Float32Array, Mask, Roi, UInt8Array
from depthsal.io.labels import IGNORE_LABEL
from depthsal.ops.labels import find_bounding_roi
from depthsal.ops.resize import resize, resize_uint8
from depthsal.runtime.model import Model
from depthsal.runtime.prompt_decoder import Prompt, compute_decoder_inputs
from depthsal.scene import Scene
from depthsal.segmentation.embedding import Embedding, sigmoid
from depthsal.segmentation.roi import crop_scene, expand_roi
from depthsal.training.data import AnyDataset
from depthsal.training.recipe import Recipe
from depthsal.training.samples.instance_scenes import list_labels
from depthsal.training.samples.instances import ReplayStream
from depthsal.training.simulation.coarse_masks import simulate_coarse_mask
from depthsal.training.simulation.noise import sample_log_uniform, sample_noise

SCENE_SIZE = 392  # the width and height of a synthesised scene, in pixels
MIN_AREA_FRACTION = 0.007
"""The minimum fraction of the scene that a prompted instance covers."""
TRUNCATION_PROBABILITY = 0.4
"""The probability that a scene is cropped through an instance, as a portrait is."""
EDGE_TRUNCATION_PROBABILITIES = [[0.15, 0.9], [0.3, 0.3]]
"""The probability that a truncating crop cuts the instance at [[top, bottom], [left, right]]."""
MAX_TRUNCATION_FRACTIONS = [[0.15, 0.5], [0.2, 0.2]]
"""The maximum fraction of an instance's extent that is cropped: [[top, bottom], [left, right]]."""
MIN_COVERAGE_FRACTION = 0.3
"""The minimum fraction of an instance that a mask prompt must cover to select it."""


class EncodedCrop(NamedTuple):
    """A crop of a scene, with the outputs of the base model and its instance head in `inputs`."""

    inputs: tuple[Float32Array, ...]
    labels: UInt8Array
    target_label: int
    """The instance that the crop is centred on, or 0 for all salient instances."""
    coarse: Float32Array
    """The probability that a model predicted for the target on the full scene."""
    point: np.ndarray | None
    contains_target: bool
    """Whether the complete target is inside the crop, as a box prompt requires."""


class PromptSample(NamedTuple):
    rgb: Float32Array
    depth: Float32Array
    saliency: Float32Array
    features: Float32Array
    instances: Float32Array
    prompts: Float32Array
    mask: Float32Array
    """The ground truth (1, H, W)."""
    valid: Float32Array
    """1 where the ground truth is known, and 0 elsewhere."""

    @property
    def inputs(self) -> tuple[Float32Array, ...]:
        return self[:6]


class PromptStream(ReplayStream[list[EncodedCrop]]):
    """Each scene yields a few crops. Each replay of it selects one, with a new prompt."""

    buffer_size = 500

    def __init__(self, datasets: Sequence[AnyDataset], recipe: Recipe) -> None:
        super().__init__(datasets, recipe, SCENE_SIZE, keep_detail=True)

    def make_sample(self, index: int) -> PromptSample:
        rng, crops = default_rng([self.recipe.seed, 4, index]), self.get_entry(index)
        return sample_prompt(rng, crops[rng.integers(len(crops))])

    def encode_scene(self, rng: Generator, scene: Scene, labels: UInt8Array) -> list[EncodedCrop]:
        scene = replace(scene, rgb=resize_uint8(scene.rgb, labels.shape))  # see `underexpose`
        if rng.random() < TRUNCATION_PROBABILITY and len(large := _list_large_labels(labels, 0.15)):
            roi = _sample_truncating_roi(rng, labels == rng.choice(large))
            scene, labels = crop_scene(scene, roi), labels[roi]
        crops = []
        for label, coarse, point in self._predict_coarse_masks(rng, scene, labels):
            target = labels == label if label else _select_covered_instances(labels, coarse)
            use_target = rng.random() < (0.5 if label else 0.1) or not (coarse > 0.5).any()
            region = target if use_target else coarse > 0.5
            roi = np.s_[0 : labels.shape[0], 0 : labels.shape[1]]
            if region.any():
                margin = sample_log_uniform(rng, 0.1, 0.3 if use_target or not label else 0.5)
                roi = expand_roi(find_bounding_roi(region), labels.shape, margin, 12)
            if point is not None:
                point = (point + 0.5 - [span.start for span in roi]) / labels[roi].shape
            is_inside = bool(target.any() and target[roi].sum() == target.sum())
            inputs = self._compute_inputs(crop_scene(scene, roi))
            crops.append(EncodedCrop(inputs, labels[roi], label, coarse[roi], point, is_inside))
        return crops

    def _predict_coarse_masks(
        self, rng: Generator, scene: Scene, labels: UInt8Array
    ) -> Iterator[tuple[int, Float32Array, np.ndarray | None]]:
        """Yield at least one (label, probability, point), for point prompts or for saliency."""
        _, _, saliency, _, instances = (x.astype(np.float32) for x in self._compute_inputs(scene))
        embedding = Embedding.from_outputs(instances, saliency[0])
        candidates = rng.permutation(_list_large_labels(labels, MIN_AREA_FRACTION))[:3]
        # A single instance is either clicked or salient, so that it does not appear twice.
        use_saliency = len(candidates) != 1 or rng.random() < 0.5
        for label in () if len(candidates) == 1 and use_saliency else candidates:
            point = _sample_point(rng, labels == label)
            pixel_index = embedding.get_pixel_index(*(point + 0.5) / labels.shape)
            logits = embedding.compute_instance(pixel_index).logits
            yield label, sigmoid(resize(logits, labels.shape)), point
        if not use_saliency:
            return
        if self._coarse_models:
            model = self._coarse_models[rng.integers(len(self._coarse_models))]
            if rng.random() < 0.6:
                saliency = model.predict(scene).maps["saliency"][None]
        coarse = resize(saliency[0], labels.shape)
        predicted, target = coarse > 0.5, _select_covered_instances(labels, coarse)
        # A prediction with a low IoU against all labels shows an unlabelled object.
        if len(candidates) < 2 or (predicted & target).sum() > 0.4 * (predicted | target).sum():
            yield 0, coarse, None

    def _compute_inputs(self, scene: Scene) -> tuple[Float32Array, ...]:
        """Return the decoder's inputs for `scene`, in float16 where that precision suffices."""
        inputs, fp32_keys = (
            compute_decoder_inputs(self._base, scene, self.recipe.variant.size),
            ("depth", "instances"),
        )
        return tuple(x[0] if k in fp32_keys else x[0].astype(np.float16) for k, x in inputs.items())

    @cached_property
    def _coarse_models(self) -> list[Model]:
        return [Model(name, 1, "cpu") for name in self.recipe.coarse_models]


def sample_prompt(rng: Generator, crop: EncodedCrop) -> PromptSample:
    """Return `crop` with a random valid prompt, and the mask that this prompt selects."""
    labels, label, coarse, mode = crop.labels, crop.target_label, crop.coarse, rng.random()
    target = labels == label if label else _select_covered_instances(labels, coarse)
    if crop.contains_target and mode < (0.45 if label else 0.1):
        prompt = Prompt(box=_sample_box(rng, target))
    elif crop.point is not None and target.any() and mode < 0.85:
        point = crop.point
        if rng.random() < 0.5 and (intersection := target & (coarse > 0.5)).any():
            point = (_sample_point(rng, intersection) + 0.5) / labels.shape
        prompt = Prompt(point=point, mask=coarse if rng.random() < 0.85 else None)
    elif rng.random() < 0.45 and target.any():
        prompt = Prompt(mask=_corrupt_mask(rng, target))
    else:
        prompt, target = Prompt(mask=coarse), _select_covered_instances(labels, coarse)
    inputs = [x.astype(np.float32) for x in crop.inputs]
    size, is_valid = inputs[0].shape[1], labels != IGNORE_LABEL
    masks = (cv2.resize(x.astype(np.float32), (size, size))[None] for x in (target, is_valid))
    return PromptSample._make([*inputs, prompt.to_channels(size), *masks])


def _list_large_labels(labels: UInt8Array, min_area_fraction: float) -> np.ndarray:
    instances = list_labels(labels)
    return instances[np.bincount(labels.ravel())[instances] >= min_area_fraction * labels.size]


def _select_covered_instances(labels: UInt8Array, coarse: Float32Array) -> Mask:
    """Return the union of the instances in `labels` that the mask prompt `coarse` selects."""
    areas = np.bincount(labels.ravel(), minlength=IGNORE_LABEL + 1)
    intersections = np.bincount(labels[coarse > 0.5], minlength=IGNORE_LABEL + 1)
    selected = intersections > MIN_COVERAGE_FRACTION * np.minimum(areas, intersections.sum())
    selected[[0, IGNORE_LABEL]] = False
    return np.asarray(selected[labels])


def _sample_truncating_roi(rng: Generator, mask: Mask) -> Roi:
    """Sample a region that usually truncates the bottom of `mask`, and sometimes other edges."""
    bounds = np.array([(span.start, span.stop) for span in find_bounding_roi(mask)])
    inner = bounds + rng.uniform(0.02, MAX_TRUNCATION_FRACTIONS) * np.diff(bounds) * (1, -1)
    outer = bounds + rng.random((2, 2)) * (np.outer(mask.shape, (0, 1)) - bounds)
    is_truncated = rng.random((2, 2)) < EDGE_TRUNCATION_PROBABILITIES
    (top, bottom), (left, right) = np.where(is_truncated, inner, outer).astype(int)
    return np.s_[top : bottom + 1, left : right + 1]


def _sample_point(rng: Generator, mask: Mask) -> np.ndarray:
    """Sample a pixel (y, x) of `mask`, preferring those far from its boundary."""
    distance = cv2.distanceTransform(np.pad(mask, 1).astype(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    pixels = np.argwhere(distance >= rng.uniform(0, 1) ** 0.5 * distance.max() * 0.95 + 1e-3)
    return np.asarray(pixels[rng.integers(len(pixels))])


def _sample_box(rng: Generator, mask: Mask) -> np.ndarray:
    """Sample a normalized bounding box of `mask`, with a small error that usually enlarges it."""
    bounds = np.array([(span.start, span.stop) for span in find_bounding_roi(mask)], float)
    jitter = rng.choice([0, 0.02, 0.06]) * rng.normal(0.6, 1, (2, 2)) * np.diff(bounds).mean()
    return (bounds + jitter * (-1, 1)) / np.array(mask.shape)[:, None]


def _corrupt_mask(rng: Generator, mask: Mask) -> Float32Array:
    """Return a coarse version of `mask`, with false negatives and adjacent false positives."""
    target = cv2.resize(mask.astype(np.float32), (112, 112), interpolation=cv2.INTER_AREA)
    error = sample_log_uniform(rng, 0.7, 4)
    coarse = simulate_coarse_mask(rng, np.asarray(target, np.float32), error)
    noises = (sample_noise(rng, target.shape, int(rng.integers(3, 8))) for _ in range(2))
    removed, added = ((4 * (noise - rng.uniform(0.7, 2))).clip(0, 1) for noise in noises)
    neighbourhood = (4 * cv2.blur(target, (21, 21))).clip(0, 1)
    return np.asarray(np.maximum(coarse * (1 - removed), added * neighbourhood), np.float32)
