"""The objects of a segmentation at image resolution: their regions, ranking and label image."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from depthsal.arrays import Float32Array, Mask, Roi
from depthsal.ops.labels import expand_labels, find_bounding_roi, find_label_rois, upsample_labels
from depthsal.ops.resize import resize_uint8, sample_grid
from depthsal.runtime.model import Prediction
from depthsal.scene import Scene
from depthsal.segmentation.structures import Segmentation

type Region = tuple[Roi, Mask]
"""A set of image pixels, as its bounding ROI and a mask of that ROI."""

_STRIP_PIXELS = 2**18
"""The number of pixels that are upsampled at a time, which bounds the memory."""


class Detection(NamedTuple):
    """One object: its bounding `roi` in the image, its `mask` there, and its mean saliency."""

    label: int
    roi: Roi
    mask: Mask
    score: float
    track_id: int | None

    @property
    def area(self) -> int:
        return int(np.count_nonzero(self.mask))


def locate_objects(segmentation: Segmentation, prediction: Prediction) -> list[Detection]:
    """Return the visible objects of the labelled `segmentation`, by track id or highest score."""
    # Scores come from the model's map, so that an edit does not reorder the objects.
    is_user_mask, track_ids = segmentation.source == "mask", segmentation.track_ids or {}
    saliency = segmentation.probability if is_user_mask else prediction.maps["saliency"]
    assert segmentation.labels is not None
    scores = segmentation.compute_scores(saliency)
    regions = _find_regions(segmentation.probability, segmentation.labels, prediction.scene)
    detections = [
        Detection(label, *region, round_significant(scores[label]), track_ids.get(label))
        for label, region in regions.items()
    ]
    return sorted(detections, key=lambda d: (d.track_id or 0, -d.score, -d.area))


def has_objects(segmentation: Segmentation, scene: Scene) -> bool:
    """Return whether `segmentation` covers any visible pixel of `scene`."""
    mask = segmentation.mask
    # A 2×2 block survives any upsampling, so a large image need not be upsampled to find out.
    blocks = mask[1:, 1:] & mask[1:, :-1] & mask[:-1, 1:] & mask[:-1, :-1]
    is_upsampled = np.greater_equal(scene.rgb.shape[:2], mask.shape).all()
    if is_upsampled and scene.alpha is None and blocks.any():
        return True
    return bool(_find_regions(segmentation.probability, mask.astype(np.uint8), scene))


def build_label_image(
    mask: Mask, segmentation: Segmentation, detections: Sequence[Detection]
) -> np.ndarray:
    """Label each pixel of `mask` (H, W) with its nearest detection's track id or index from 1."""
    ids = [obj.track_id or index for index, obj in enumerate(detections, start=1)]
    id_lookup = np.array([0, *ids], np.min_scalar_type(max(ids, default=0)))
    if len(ids) < 2:
        return mask * id_lookup[-1]
    assert segmentation.labels is not None
    index_lookup = np.zeros(int(segmentation.labels.max()) + 1, np.min_scalar_type(len(ids)))
    index_lookup[[obj.label for obj in detections]] = np.arange(1, len(ids) + 1)
    indices = index_lookup[segmentation.labels]
    covered = resize_uint8(mask * np.uint8(255), indices.shape) > 0
    while (covered & (indices == 0)).any():
        indices = expand_labels(indices, steps=8)
    return id_lookup.take(upsample_labels(expand_labels(indices, steps=2), mask.shape) * mask)


def round_significant(value: float | np.floating) -> float:
    """Round `value` to the five significant digits with which measurements are reported."""
    return float(f"{value:.5g}")


def _find_regions(probability: Float32Array, labels: np.ndarray, scene: Scene) -> dict[int, Region]:
    """Return the region of each label that has a visible pixel. No alpha matte is needed."""
    # An interpolated pixel may exceed 0.5 next to a map pixel that does not.
    labels = expand_labels(labels, steps=2)
    return {
        label: region
        for label, roi in find_label_rois(labels).items()
        if (region := _upsample_region(probability, labels == label, roi, scene))
    }


def _upsample_region(
    probability: Float32Array, grid_mask: Mask, grid_roi: Roi, scene: Scene
) -> Region | None:
    """Return the visible image pixels within `grid_mask` whose `probability` exceeds 0.5."""
    shape, grid_shape = scene.rgb.shape[:2], probability.shape
    rows, columns = (
        np.arange(span.start * size // grid_size, -(-span.stop * size // grid_size))
        for span, size, grid_size in zip(grid_roi, shape, grid_shape, strict=True)
    )
    strip_height = max(_STRIP_PIXELS // len(columns), 1)
    strips = (rows[top : top + strip_height] for top in range(0, len(rows), strip_height))
    mask = np.concatenate([sample_grid(probability, s, columns, shape) > 0.5 for s in strips])
    grid_y, grid_x = (
        (2 * indices + 1) * grid_size // (2 * size)
        for indices, size, grid_size in zip((rows, columns), shape, grid_shape, strict=True)
    )
    mask &= grid_mask[grid_y[0] : grid_y[-1] + 1].take(grid_x, axis=1)[grid_y - grid_y[0]]
    top, left = int(rows[0]), int(columns[0])
    if scene.alpha is not None:
        mask &= scene.alpha[top : top + len(rows), left : left + len(columns)] > 0
    if not mask.any():
        return None
    ys, xs = find_bounding_roi(mask)
    roi = np.s_[top + ys.start : top + ys.stop, left + xs.start : left + xs.stop]
    return roi, mask[ys, xs]
