"""`Segmentation`, the value that passes between the stages."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from depthsal.arrays import Float32Array, Mask, Roi, Shape
from depthsal.ops.labels import expand_labels
from depthsal.ops.resize import resize, resize_nearest

_SOFT_EDGE_PIXELS = 3
"""The width of the soft edge that `keep_labels` retains around an object, in map pixels."""


@dataclass(frozen=True, eq=False)
class Segmentation:
    """The selected objects, on a grid (h, w) of any resolution that covers the whole image."""

    probability: Float32Array
    """The foreground probability, rescaled so that the user's threshold lies at 0.5."""
    source: Literal["model", "tracker", "user", "mask"] = "model"
    """What selected the objects. "user" is a point, box or index, and "mask" a user's mask."""
    labels: np.ndarray | None = None
    """The instance label, from 1, of each pixel of `mask`. None until labels are assigned."""
    excluded: Mask | None = None
    """The pixels of deselected objects, which must stay out of the alpha matte."""
    track_ids: Mapping[int, int] | None = None
    """In a video, the track id of each label."""
    notes: tuple[str, ...] = ()
    is_from_crops: bool = False
    """Whether every object was predicted on its own crop, so that a crop pass gains nothing."""
    clicked_pixel: Roi | None = None
    """The image pixel at which the only object was selected."""
    scribbled: np.ndarray | None = None
    """On its own grid: 1 where scribbles have added pixels, -1 where they removed them, else 0."""

    @property
    def mask(self) -> Mask:
        return self.probability > 0.5

    @property
    def is_user_selected(self) -> bool:
        return self.source in ("user", "mask")

    @property
    def is_scribbled(self) -> bool:
        return self.scribbled is not None

    @property
    def is_tracked(self) -> bool:
        return self.track_ids is not None

    @property
    def max_label(self) -> int:
        """The largest label in use, including those of tracked objects that were removed."""
        assert self.labels is not None
        return max([int(self.labels.max()), *(self.track_ids or ())])

    def with_objects(self, probability: Float32Array, labels: np.ndarray) -> Segmentation:
        """Return it with another `probability` and `labels`. Removed pixels become `excluded`."""
        excluded = self.mask if self.excluded is None else self.mask | self.excluded
        has_new_object = labels.max() > self.max_label  # it has no track
        return replace(
            self,
            probability=probability,
            labels=labels,
            excluded=excluded & (labels == 0),
            track_ids=None if has_new_object else self.track_ids,
            clicked_pixel=None,
        )

    def resample(self, shape: Shape) -> Segmentation:
        """Return the labelled segmentation on a grid of `shape`."""
        assert self.labels is not None
        if shape == self.labels.shape:
            return self
        probability = resize(self.probability, shape)
        mask = probability > 0.5
        labels = resize_nearest(expand_labels(self.labels, steps=2), shape) * mask
        excluded = None if self.excluded is None else resize_nearest(self.excluded, shape) & ~mask
        return replace(self, probability=probability, labels=labels, excluded=excluded)

    def compute_scores(self, saliency: Float32Array) -> np.ndarray:
        """Return the mean of `saliency`, a map at any resolution, for each label."""
        assert self.labels is not None
        mask = self.labels > 0
        labels, values = self.labels[mask], resize_nearest(saliency, mask.shape)[mask]
        return np.bincount(labels, values) / np.bincount(labels).clip(min=1)

    def keep_labels(self, labels: Iterable[int]) -> Segmentation:
        """Return the segmentation of the objects with `labels`. The others become `excluded`."""
        assert self.labels is not None
        is_retained = np.zeros(int(self.labels.max()) + 1, bool)
        is_retained[[label for label in labels if 0 < label < len(is_retained)]] = True
        retained = is_retained.take(self.labels)
        removed = self.mask & ~retained
        return replace(
            self,
            probability=self.probability * expand_labels(retained, ~removed, _SOFT_EDGE_PIXELS),
            labels=self.labels * retained,
            excluded=removed if self.excluded is None else removed | self.excluded,
        )
