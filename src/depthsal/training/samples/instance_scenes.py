"""Scenes with instance labels: dataset images with copy-paste, and rendered tabletop scenes."""

from functools import partial
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from depthsal.arrays import Float32Array, UInt8Array
from depthsal.io.labels import IGNORE_LABEL
from depthsal.ops.depth_normalization import balance_depth, normalize_depth
from depthsal.ops.labels import find_bounding_roi
from depthsal.scene import Depth, Scene
from depthsal.training.data import InstanceDataset
from depthsal.training.recipe import Recipe
from depthsal.training.samples import augmentation
from depthsal.training.samples.sampling import ImageId, Sampler, sample_bernoulli
from depthsal.training.simulation import depth_artifacts, scene_depth
from depthsal.training.simulation.composites import (
    TrainingSample,
    crop_background,
    render_uniform_background,
)
from depthsal.training.simulation.placement import paste_on_background
from depthsal.training.simulation.tabletop.objects import ObjectFactory
from depthsal.training.simulation.tabletop.renderer import render_tabletop
from depthsal.training.simulation.tabletop.sensor import simulate_depth_sensor

SIMULATED_DEPTH_PROBABILITY = 0.35
"""The probability that an image without depth receives simulated depth."""
INSTANCE_CROP_PROBABILITY = 0.3
"""The probability that an image is cropped around one instance, as for a box prompt."""
MAX_ATTEMPTS = 8  # images tried when sampling an object or a background


class LabelledImage(NamedTuple):
    rgb: UInt8Array
    labels: UInt8Array
    inverse_depth: Float32Array | None


class InstanceSceneSynthesiser:
    def __init__(self, sampler: Sampler, recipe: Recipe, size: int, keep_detail: bool) -> None:
        """`keep_detail` disables blur and zooming out, for scenes whose crops will be upsampled."""
        self.sampler, self.recipe, self.size, self.keep_detail = sampler, recipe, size, keep_detail

    def __call__(self, rng: Generator, image: ImageId) -> tuple[Scene, UInt8Array]:
        """Return a square scene and its labels. In a rendered one, `image` is the background."""
        recipe = self.recipe
        if rng.random() < recipe.intricate:  # prefer images with several instances
            indices = rng.integers(len(self.sampler.datasets[image.dataset_index].samples), size=3)
            candidates = [ImageId(image.dataset_index, index) for index in indices.tolist()]
            image = max(candidates, key=lambda i: min(len(list_labels(self._load(i).labels)), 4))
        source = self._load_warped(rng, image)
        synthesise = self._render_scene if rng.random() < recipe.rendered else self._augment_image
        rgb, labels, depth = synthesise(rng, source)
        if rng.random() < recipe.no_depth:
            depth = None
        elif depth and rng.random() < recipe.useless_depth:
            # The polarity "bright" means that larger values are closer.
            depth = Depth(depth_artifacts.sample_uninformative_depth(rng, rgb), "bright")
        if rng.random() < recipe.dark:
            return Scene(augmentation.underexpose(rng, rgb), depth), labels
        thumbnails = 0 if self.keep_detail else recipe.thumbnails
        rgb = augmentation.jitter_image(rng, rgb, obscure=False, thumbnail_probability=thumbnails)
        return Scene(rgb, depth), labels

    def _augment_image(
        self, rng: Generator, source: LabelledImage
    ) -> tuple[UInt8Array, UInt8Array, Depth | None]:
        rgb, labels, depth = source
        for _ in range(rng.integers(1, 5) * (rng.random() < self.recipe.composites)):
            pasted = self._sample_object(rng)
            target = TrainingSample(rgb, np.zeros(labels.shape, np.float32), normalized_depth=depth)
            rgb, alpha, _, _, depth = paste_on_background(rng, target, pasted, camouflage=False)
            labels = np.where(alpha > 0.5, max(list_labels(labels), default=0) + 1, labels)
        labels = labels.astype(np.uint8)
        if depth is not None:
            depth = depth_artifacts.augment_measured_depth(rng, depth, self.recipe.depth_variation)
        elif rng.random() < SIMULATED_DEPTH_PROBABILITY:
            depth = scene_depth.simulate_scene_depth(rng, rgb, labels > 0)
            for label in list_labels(labels):
                mask = labels == label
                depth += mask * (
                    rng.normal(0, 0.05) + scene_depth.sample_surface_offset(rng, mask) / 2
                )
            depth = depth_artifacts.degrade_depth(rng, depth, rgb, rng.random())
        if depth is not None and rng.random() < self.recipe.holes:
            depth = depth_artifacts.add_depth_holes(rng, depth, rgb)
        return rgb, labels, None if depth is None else Depth(depth, "bright")  # larger is closer

    def _render_scene(
        self, rng: Generator, background: LabelledImage
    ) -> tuple[UInt8Array, UInt8Array, Depth]:
        sample_cutout = partial(self._crop_object, rng)
        factory = ObjectFactory(rng, lambda: self._load_random(rng).rgb, sample_cutout)
        sample_texture = partial(self._sample_background, rng)
        rgb, metres, labels, tabletop_mask = render_tabletop(
            rng, factory, sample_texture, self.size
        )
        is_background, disparity = np.isinf(metres), background.inverse_depth
        if disparity is None:
            disparity = scene_depth.sample_background_depth(rng, labels.shape)
        table_metres = metres[tabletop_mask]
        far_metres = (
            max(np.median(table_metres), np.quantile(table_metres, 0.97))
            if tabletop_mask.any()
            else 1
        )
        offset = rng.uniform(0.3, 2) * (disparity.max() - disparity) / (np.ptp(disparity) + 1e-6)
        metres = np.where(is_background, far_metres * (1.1 + offset), metres).astype(np.float32)
        composite = np.where(is_background[..., None], background.rgb, rgb)
        composite = cv2.GaussianBlur(composite, (0, 0), rng.uniform(0.4, 0.7))
        measured = simulate_depth_sensor(rng, metres, labels)
        if rng.random() < 0.25:  # beyond the sensor's range, or cropped to the workspace
            measured[~tabletop_mask] = np.nan
        labels[is_background & (background.labels > 0)] = IGNORE_LABEL
        # The polarity "dark" means that smaller values are closer.
        return composite.clip(0, 255).astype(np.uint8), labels, Depth(measured, "dark")

    def _sample_object(self, rng: Generator) -> TrainingSample:
        """Return an image and the mask of one instance, preferably a large and untruncated one."""
        for _ in range(MAX_ATTEMPTS):
            rgb, labels, _ = self._load_random(rng)
            areas = np.bincount(labels.ravel(), minlength=IGNORE_LABEL)[1:IGNORE_LABEL]
            mask = labels == 1 + areas.argmax()
            is_truncated = mask[[0, -1]].any() or mask[:, [0, -1]].any()
            if not is_truncated and areas.max() > max(0.04 * mask.size, 0.8 * areas.sum()):
                break
        image, alpha = (cv2.resize(x, (self.size,) * 2) for x in (rgb, mask.astype(np.float32)))
        return TrainingSample(np.asarray(image, np.uint8), np.asarray(alpha, np.float32))

    def _crop_object(self, rng: Generator) -> tuple[UInt8Array, Float32Array]:
        source = self._sample_object(rng)
        bbox = find_bounding_roi(source.mask) if source.mask.any() else np.s_[:, :]
        return source.rgb[bbox], source.mask[bbox]

    def _sample_background(self, rng: Generator) -> UInt8Array:
        for _ in range(MAX_ATTEMPTS):
            rgb, labels, depth = self._load_random(rng)
            source = TrainingSample(rgb, (labels > 0).astype(np.float32))
            if depth is None and (crop := crop_background(rng, source, upsample=True)) is not None:
                return crop
        return render_uniform_background(rng, (self.size, self.size))

    def _load_warped(self, rng: Generator, image: ImageId) -> LabelledImage:
        rgb, labels, depth = self._load(image)
        instances, roi = list_labels(labels), np.s_[0 : len(labels), 0 : len(labels)]
        if not self.keep_detail and instances.size and rng.random() < INSTANCE_CROP_PROBABILITY:
            bbox = find_bounding_roi(labels == rng.choice(instances))
            extent = max(span.stop - span.start for span in bbox)
            margin = max(round(extent * rng.uniform(0.1, 0.6)), (len(labels) // 3 - extent) // 2)
            y, x = (slice(max(span.start - margin, 0), span.stop + margin) for span in bbox)
            roi = y, x
        elif instances.size and sample_bernoulli(rng, self.recipe.crops):
            roi = augmentation.sample_object_roi(rng, labels == rng.choice(instances))
        rgb, labels, depth = rgb[roi], labels[roi], None if depth is None else depth[roi]
        warp = augmentation.AffineWarp.sample(rng, self.size, self.keep_detail)
        depth = None if depth is None else warp(depth)
        return LabelledImage(warp(rgb), warp.warp_labels(labels), depth)

    def _load_random(self, rng: Generator) -> LabelledImage:
        return self._load(self.sampler.sample_uniform(rng))

    def _load(self, image: ImageId) -> LabelledImage:
        """Return `image` at the source size of a warp, from the dataset's cache if possible."""
        dataset = self.sampler.datasets[image.dataset_index]
        assert isinstance(dataset, InstanceDataset)
        if (key := (image.image_index, self.size)) not in dataset.cache:
            scene, labels = dataset.read_instances(image.image_index)
            shape = (round(augmentation.SOURCE_SCALE * self.size),) * 2
            depth = None if scene.depth is None else normalize_depth(scene.depth, shape)
            resized_labels = cv2.resize(labels, shape, interpolation=cv2.INTER_NEAREST_EXACT)
            dataset.cache[key] = LabelledImage(
                augmentation.resize_by_area(scene.rgb, shape),
                np.asarray(resized_labels, np.uint8),
                None if depth is None else balance_depth(depth),
            )
        return dataset.cache[key]


def list_labels(labels: UInt8Array) -> np.ndarray:
    """Return the instance labels that occur in `labels`, without background and unknown."""
    return 1 + np.flatnonzero(np.bincount(labels.ravel())[1:IGNORE_LABEL])
