"""The state of one track, and the region descriptors that are matched against it."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from depthsal.arrays import Float64Array, Mask, Shape, UInt8Array
from depthsal.ops.resize import resize_nearest
from depthsal.segmentation.measurement import BoxHistory
from depthsal.tracking.motion import THUMBNAIL_SIZE

MAX_AGE = 90
"""The number of frames for which a lost track keeps its id. A target keeps it indefinitely."""
SAME_OBJECT_SIMILARITY = 0.88
"""The colour similarity above which two regions are the same object, even without overlap."""
MIN_VISIBLE_FRACTION = 0.7
"""The fraction of its track's area from which a region counts as not occluded."""

_BIN_COUNT = 8
_BIN_WIDTH = 255 // (_BIN_COUNT - 1) + 1
_BIN_KERNEL = np.eye(_BIN_COUNT) + (np.eye(_BIN_COUNT, k=1) + np.eye(_BIN_COUNT, k=-1)) / 6
_DITHER = np.random.default_rng(0).integers(0, _BIN_WIDTH, (*[THUMBNAIL_SIZE] * 2, 3), np.int16)
"""Noise that makes a uniform colour move gradually between bins as the lighting changes."""


class Descriptors(NamedTuple):
    """The descriptors of regions, in normalized coordinates. Row n describes the label n + 1."""

    area: Float64Array
    centre: Float64Array
    """The centroids, as (y, x)."""
    histogram: Float64Array
    """The square roots of colour histograms, whose dot product is the Bhattacharyya coefficient."""

    def create_track(self, row: int) -> Track:
        return Track(self.area[row], self.centre[row], self.histogram[row])

    def merge_rows(self, rows: Mask) -> tuple[float, Float64Array, Float64Array]:
        """Return the area, centre and histogram of the union of the regions in `rows`."""
        area = self.area[rows].sum()
        weights = self.area[rows] / area
        return area, weights @ self.centre[rows], np.sqrt(weights @ self.histogram[rows] ** 2)


def compute_colour_bins(thumbnail: UInt8Array, shape: Shape) -> np.ndarray:
    """Return the histogram bin of each pixel of `thumbnail`, resized to `shape`."""
    red, green, blue = ((thumbnail + _DITHER) // _BIN_WIDTH).transpose(2, 0, 1)
    return resize_nearest((red * _BIN_COUNT + green) * _BIN_COUNT + blue, shape)


def describe_regions(labels: np.ndarray, count: int, colour_bins: np.ndarray) -> Descriptors:
    """Return the descriptors of the regions 1 to `count` of `labels` (h, w)."""
    pixels, bins = np.flatnonzero(labels > 0), _BIN_COUNT
    rows = labels.take(pixels).astype(np.intp) - 1
    area = np.bincount(rows, minlength=count)
    sums = [np.bincount(rows, position, count) for position in np.divmod(pixels, labels.shape[1])]
    centre = (np.transpose(sums) / np.maximum(area, 1)[:, None] + 0.5) / labels.shape
    counts = np.bincount(rows * bins**3 + colour_bins.take(pixels), minlength=count * bins**3)
    smoothed = _BIN_KERNEL @ counts.reshape(count, bins, bins, bins) @ _BIN_KERNEL
    smoothed = (_BIN_KERNEL @ smoothed.reshape(count, bins, bins**2)).reshape(count, bins**3)
    histogram = np.sqrt(smoothed / np.maximum(smoothed.sum(axis=1, keepdims=True), 1))
    return Descriptors(area / labels.size, centre, histogram)


@dataclass(eq=False)
class Track:
    """The state of one object over time, in the units of `Descriptors`."""

    area: float
    """The recent area without occlusion."""
    centre: Float64Array
    histogram: Float64Array
    velocity: Float64Array = field(default_factory=lambda: np.zeros(2))
    """The motion per frame, relative to the camera's pan."""
    id: int | None = None
    """The public id, which is assigned when the object first appears in a result."""
    is_target: bool = False
    """Whether the user selected the object."""
    is_excluded: bool = False
    """Whether the user excluded the object."""
    age: int = 0
    """The number of frames since the first detection."""
    missed_frames: int = 0
    """The number of frames since the last detection."""
    occluded_frames: int = 0
    """The number of frames since it was last detected without occlusion."""
    salient_frames: int = 0
    """The number of frames in which the object was returned as salient."""
    confidence: float | None = None
    """The exponential moving average of its detections' confidences, with 0 for a missed one."""
    boxes: BoxHistory = field(default_factory=BoxHistory)

    def is_near_path(self, centre: Float64Array) -> bool:
        """Return whether `centre` is near the path extrapolated from the last detection."""
        path = self.centre + np.linspace(0, self.missed_frames + 1, 5)[:, None] * self.velocity
        max_distance = self.area**0.5 + 0.1 + 0.4 * self.missed_frames / MAX_AGE
        return bool(np.hypot(*(path - centre).T).min() <= max_distance)

    def update(self, area: float, centre: Float64Array, histogram: Float64Array) -> None:
        """Record a detection. Velocity and appearance are updated only if it is not occluded."""
        if area > MIN_VISIBLE_FRACTION * self.area:
            self.occluded_frames = 0
            velocity = (centre - self.centre) / (self.missed_frames + 1)
            self.velocity += 0.3 * (velocity - self.velocity)
            if histogram @ self.histogram > SAME_OBJECT_SIMILARITY:
                self.histogram = np.sqrt(0.9 * self.histogram**2 + 0.1 * histogram**2)
        self.area, self.centre, self.missed_frames = max(area, 0.99 * self.area), centre, 0
