"""Deterministic selection of each sample's source image from several weighted datasets."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.random import Generator, default_rng

from depthsal.arrays import Mask
from depthsal.errors import UsageError
from depthsal.training.data import AnyDataset, BackgroundDataset

BLOCK_SIZE = 1000
"""Each block of this many samples contains the datasets in exact proportion to their weights."""
CANDIDATE_COUNT = 5
"""The number of random images that `Sampler.sample_best` compares."""


class ImageId(NamedTuple):
    dataset_index: int
    image_index: int


class MaskStatistics(NamedTuple):
    """The criteria of `Sampler.sample_best`, which prefers higher values."""

    complexity: float
    background_fraction: float
    clear_border_fraction: float
    """The fraction of the image border that the object does not touch; 0 for an empty mask."""


def sample_bernoulli(rng: Generator, probability: float) -> bool:
    """Return True with `probability`. A probability of 0 does not advance `rng`."""
    return probability > 0 and rng.random() < probability


def compute_shape_complexity(mask: Mask) -> float:
    """Return the perimeter of `mask` over the square root of its area, in normalized coordinates.

    Any square has 4. Thin structures, holes and additional objects increase it.
    """
    dx, dy = (np.count_nonzero(np.diff(mask, axis=axis)) / mask.shape[1 - axis] for axis in (1, 0))
    return float((dx + dy) / np.sqrt(mask.mean())) if mask.any() else 0.0


def compute_sampling_weights(datasets: Sequence[AnyDataset]) -> list[float]:
    """Return the fraction of samples from each of `datasets`. The fractions sum to 1.

    Datasets without a weight split the remainder by size. If all have one, they are normalized.
    """
    if all(isinstance(dataset, BackgroundDataset) for dataset in datasets):
        raise UsageError("background (scenery) datasets have no objects; add a dataset with masks")
    total = sum(dataset.sampling_weight or 0 for dataset in datasets)
    unweighted = [dataset for dataset in datasets if dataset.sampling_weight is None]
    if unweighted and total >= 1:
        raise UsageError(f"the share values sum to {total:g}, leaving 0 for {unweighted[0].name}")
    image_count = sum(len(dataset.samples) for dataset in unweighted)
    weights = [d.sampling_weight or (1 - total) * len(d.samples) / image_count for d in datasets]
    return [weight / sum(weights) for weight in weights]


class Sampler:
    """A stateless sampler that iterates over each group of images in shuffled epochs.

    Each dataset with an explicit weight is one group, and all other datasets form one together.
    """

    def __init__(
        self, datasets: Sequence[AnyDataset], seed: int, orientation_count: int = 1
    ) -> None:
        self.datasets, self.seed, self.orientation_count = datasets, seed, orientation_count
        groups: dict[int | None, list[ImageId]] = defaultdict(list)
        group_weights: dict[int | None, float] = defaultdict(float)
        for index, weight in enumerate(compute_sampling_weights(datasets)):
            key = None if datasets[index].sampling_weight is None else index
            groups[key] += [ImageId(index, i) for i in range(len(datasets[index].samples))]
            group_weights[key] += weight
        self.groups = list(groups.values())
        self.block_counts = tuple(max(1, round(BLOCK_SIZE * w)) for w in group_weights.values())
        self.annotated = [i for group in self.groups for i in group if not self.is_background(i)]
        self._statistics: dict[ImageId, MaskStatistics] = {}

    def is_background(self, image: ImageId) -> bool:
        return isinstance(self.datasets[image.dataset_index], BackgroundDataset)

    def get_image(self, index: int) -> tuple[ImageId, int, list[ImageId]]:
        """Return the image, the orientation and the image's group for sample `index`."""
        block, offset = divmod(index, sum(self.block_counts))
        schedule = _shuffle_block(self.seed, block, self.block_counts)
        group_index = int(schedule[offset])
        count_in_block = int(np.count_nonzero(schedule[:offset] == group_index))
        group, count = self.groups[group_index], block * self.block_counts[group_index]
        epoch_size = len(group) * self.orientation_count
        epoch, position = divmod(count + count_in_block, epoch_size)
        item = int(_shuffle_epoch(self.seed, epoch, epoch_size)[position])
        return group[item // self.orientation_count], item % self.orientation_count, group

    def sample_uniform(self, rng: Generator) -> ImageId:
        """Return a random image that has a mask."""
        return self.annotated[rng.integers(len(self.annotated))]

    def sample_best(self, rng: Generator, field: str, group: Sequence[ImageId] = ()) -> ImageId:
        """Return the best of a few annotated images, or of `group`, by a `MaskStatistics` field."""
        images = group or self.annotated
        candidates = [images[int(i)] for i in rng.integers(len(images), size=CANDIDATE_COUNT)]
        return max(candidates, key=lambda image: getattr(self._get_statistics(image), field))

    def _get_statistics(self, image: ImageId) -> MaskStatistics:
        if image not in self._statistics:
            mask = self.datasets[image.dataset_index].read_mask(image.image_index)
            border = np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]])
            fractions = 1 - mask.mean(), (1 - border.mean()) * mask.any()
            self._statistics[image] = MaskStatistics(compute_shape_complexity(mask), *fractions)
        return self._statistics[image]


@lru_cache(maxsize=2)
def _shuffle_block(seed: int, block: int, counts: tuple[int, ...]) -> np.ndarray:
    return default_rng([seed, 2, block]).permutation(np.repeat(range(len(counts)), counts))


@lru_cache(maxsize=16)
def _shuffle_epoch(seed: int, epoch: int, size: int) -> np.ndarray:
    return default_rng([seed, 0, epoch]).permutation(size)
