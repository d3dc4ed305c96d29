"""The datasets of a run: their files, sampling weights and depth polarity."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from depthsal.arrays import Mask, UInt8Array
from depthsal.errors import DepthsalError
from depthsal.io.depth.polarity import infer_dataset_polarity, infer_polarity
from depthsal.io.labels import read_labels, to_foreground_mask, validate_background
from depthsal.io.masks import read_mask
from depthsal.io.pairing.layouts import find_layout
from depthsal.io.pairing.samples import (
    Sample,
    find_samples,
    list_images,
    match_all_images,
)
from depthsal.io.scene_reader import read_scene
from depthsal.runtime.metadata import TrainingSet, build_overlap_info, compute_fingerprint
from depthsal.scene import Polarity, Scene

POLARITY_SAMPLE_COUNT = 40
"""The approximate number of images from which a dataset's depth polarity is inferred."""
DEFAULT_BACKGROUND_WEIGHT = 0.1
"""The sampling weight of a background dataset for which none is specified."""


@dataclass(frozen=True)
class _Dataset[SampleType]:
    name: str
    samples: list[SampleType]
    polarity: Polarity | None
    """The depth polarity, or None for a dataset without depth."""
    sampling_weight: float | None = None
    """The fraction of a run's samples. Datasets without one split the remainder by size."""
    source: str = ""
    """The public dataset that the images come from, if the recipe specifies it."""
    cache: dict[Any, Any] = field(default_factory=dict, compare=False, repr=False)
    """The decoded images of an instance dataset, in memory."""


class MaskDataset(_Dataset[Sample]):
    """Images with binary masks, and measured depth for either all of them or none."""

    def read(self, index: int) -> tuple[Scene, Mask]:
        scene = _read_sample_scene(self.samples[index], self.polarity)
        return scene, _require_same_aspect(self.read_mask(index), scene, self.samples[index])

    def read_mask(self, index: int) -> Mask:
        return read_mask(self.samples[index].mask, self.samples[index].image)

    @classmethod
    def from_samples(
        cls,
        name: str,
        samples: list[Sample],
        polarity: Polarity | None = None,
        weight: float | None = None,
    ) -> MaskDataset:
        """If `polarity` is None, infer it by assuming that objects are nearest."""
        if samples[0].depth is None:
            polarity = None
        elif polarity is None:
            indices = range(0, len(samples), max(1, len(samples) // POLARITY_SAMPLE_COUNT))
            pairs = map(cls(name, samples, None).read, indices)
            polarity = infer_dataset_polarity((s.depth, mask) for s, mask in pairs if s.depth)
        return cls(name, samples, polarity, weight)


class InstanceDataset(MaskDataset):
    """Images with instance label maps. The mask of an image is the union of its instances."""

    def read_instances(self, index: int) -> tuple[Scene, UInt8Array]:
        sample = self.samples[index]
        scene = _read_sample_scene(sample, self.polarity)
        return scene, _require_same_aspect(read_labels(sample.mask, sample.image), scene, sample)

    def read_mask(self, index: int) -> Mask:
        return to_foreground_mask(read_labels(self.samples[index].mask, self.samples[index].image))


@dataclass(frozen=True)
class BackgroundSample:
    name: str
    image: Path
    depth: Path | None


class BackgroundDataset(_Dataset[BackgroundSample]):
    """Images without masks, into which objects from other datasets are pasted."""

    def read(self, index: int) -> tuple[Scene, Mask]:
        """Return the scene at `index`, and an empty mask."""
        scene = _read_sample_scene(self.samples[index], self.polarity)
        return scene, np.zeros(scene.rgb.shape[:2], bool)

    def read_mask(self, index: int) -> Mask:
        return self.read(index)[1]


type AnyDataset = MaskDataset | BackgroundDataset


def open_dataset(
    directory: Path,
    split: Literal["train", "test"] = "train",
    names: Path | None = None,
    polarity: Polarity | None = None,
    name: str | None = None,
    sampling_weight: float | None = None,
    labels: bool = False,
) -> MaskDataset:
    """Open the dataset in `directory`. With `labels`, its `labels/` replaces the mask directory."""
    samples = find_samples(directory, names, split, labels=labels)
    if labels:
        validate_background((sample.mask for sample in samples), directory)
    dataset_class = InstanceDataset if labels else MaskDataset
    name = name or directory.resolve().name
    return dataset_class.from_samples(name, samples, polarity, sampling_weight)


def open_background_dataset(
    directory: Path,
    names: Path | None = None,
    polarity: Polarity | None = None,
    name: str | None = None,
    sampling_weight: float | None = None,
) -> BackgroundDataset:
    """Open a `directory` of images, or one with a dataset layout, whose masks are ignored.

    If `polarity` is None, it is inferred by assuming that an image's bottom is nearest.
    """
    layout = find_layout(directory, "train")
    image_paths = list_images(layout.image_directory if layout else directory, names)
    depth_paths = match_all_images(image_paths, layout.depth_directory if layout else None, "depth")
    samples = [BackgroundSample(k, image_paths[k], depth_paths.get(k)) for k in sorted(image_paths)]
    polarity = (polarity or _infer_background_polarity(samples)) if depth_paths else None
    name = name or directory.resolve().name
    return BackgroundDataset(name, samples, polarity, sampling_weight or DEFAULT_BACKGROUND_WEIGHT)


def describe_dataset(dataset: AnyDataset) -> TrainingSet:
    """Return the metadata that a model trained on `dataset` records about it."""
    names = [sample.name for sample in dataset.samples]
    sizes = (dataset.read_mask(index).shape[::-1] for index in range(len(names)))
    fingerprints = (compute_fingerprint(n, *size) for n, size in zip(names, sizes, strict=True))
    return TrainingSet(
        name=dataset.name,
        pictures=len(names),  # the image count
        depth="files" if dataset.polarity else "simulated",
        fingerprints=" ".join(fingerprints),
        # The data that detects overlap with a test set.
        seen=build_overlap_info(names, dataset.source, isinstance(dataset, BackgroundDataset)),
    )


def hash_dataset_files(dataset: AnyDataset) -> str:
    """Hash the contents of all files of `dataset`, independently of their paths."""
    digest = hashlib.sha256()
    for sample in dataset.samples:
        for path in list_sample_files(sample):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def list_sample_files(sample: Sample | BackgroundSample) -> list[Path]:
    return [value for value in vars(sample).values() if isinstance(value, Path)]


def _infer_background_polarity(samples: list[BackgroundSample]) -> Polarity:
    subset = samples[:: max(1, len(samples) // POLARITY_SAMPLE_COUNT)]
    depths = (_read_sample_scene(sample, None).depth for sample in subset)
    # The 1×1 mask is an empty placeholder, which leaves only the ground-plane cue. `near` is the
    # polarity: "bright" if larger values are nearer, "dark" if they are farther.
    votes = [infer_polarity(depth, np.zeros((1, 1), bool)).near for depth in depths if depth]
    return "bright" if votes.count("bright") >= votes.count("dark") else "dark"


def _read_sample_scene(sample: Sample | BackgroundSample, polarity: Polarity | None) -> Scene:
    return read_scene(sample.image, sample.depth, near=polarity, no_depth=sample.depth is None)


def _require_same_aspect(mask: np.ndarray, scene: Scene, sample: Sample) -> np.ndarray:
    """Return `mask`, unless its aspect ratio differs from that of `scene` by more than 5%."""
    (height, width), (mask_height, mask_width) = scene.rgb.shape[:2], mask.shape
    if abs(width * mask_height / (height * mask_width) - 1) > 0.05:
        raise DepthsalError(
            f"the mask {sample.mask} is {mask_width}×{mask_height}, which does not match the "
            f"aspect ratio of its {width}×{height} image"
        )
    return mask
