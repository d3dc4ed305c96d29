"""Instance segmentation: detection of all objects, and assignment of their labels to a mask."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from depthsal.arrays import Float32Array, Mask, Shape
from depthsal.ops.components import label_components
from depthsal.ops.labels import expand_labels
from depthsal.ops.resize import resize, resize_nearest, upsample_channels
from depthsal.scene import Scene
from depthsal.segmentation.embedding import Embedding, Instance, sigmoid
from depthsal.segmentation.fragments import group_fragments
from depthsal.segmentation.structures import Segmentation

_MIN_OVERLAP_FRACTION = 0.3
"""The minimum intersection over the smaller area for an instance to belong to a mask."""
_MIN_SPLIT_SCORE = 0.7
"""The minimum score of an instance that is split off a mask as a separate object."""
_MINOR_AREA_FRACTION = 1 / 3
"""An instance is minor if its area in a mask is below this fraction of the dominant one's."""
_MIN_MINOR_SPLIT_SCORE = 0.8
"""The minimum score of a minor instance that is split off a mask as a separate object."""
_COVERED_FRACTION = 0.85
"""An instance with at least this fraction inside a mask takes the mask's finer boundary."""


class Instances(NamedTuple):
    """All objects that the instance head detects in one image, salient or not."""

    embedding: Embedding
    detections: list[Instance]
    labels: np.ndarray
    """On the saliency map's grid: the index from 1 of the strongest detection, or 0."""
    logits: Float32Array
    """On the saliency map's grid: the logit of the strongest detection."""


def detect_instances(head_outputs: Float32Array, saliency: Float32Array) -> Instances:
    """Decode the instance head's `head_outputs` (C, h, w) for the map `saliency`."""
    embedding = Embedding.from_outputs(head_outputs, saliency)
    detections = embedding.find_instances()
    return Instances(embedding, detections, *_rasterize_detections(detections, saliency.shape))


def merge_fragments(instances: Instances, scene: Scene) -> Instances:
    """Merge the `instances` that, by the depth of `scene`, are parts of one occluded object."""
    groups = group_fragments(instances.labels, scene)
    if (groups == np.arange(len(groups))).all():
        return instances
    new_labels, detections = np.unique(groups, return_inverse=True)[1], []
    for label in range(1, new_labels.max() + 1):
        parts = [instances.detections[index] for index in np.flatnonzero(new_labels[1:] == label)]
        logits, scores = zip(*parts, strict=True)
        detections.append(Instance(np.max(logits, axis=0), float(np.mean(scores))))
    labels = new_labels.astype(np.uint8).take(instances.labels)
    return instances._replace(detections=detections, labels=labels)


def assign_instance_labels(
    segmentation: Segmentation, get_instances: Callable[[], Instances]
) -> Segmentation:
    """Return `segmentation` with its `labels` set and its mask unchanged.

    `get_instances` runs the instance head, and is called only if labels have to be computed.
    """
    if segmentation.labels is not None:
        return segmentation
    mask = segmentation.mask
    if not mask.any():
        return replace(segmentation, labels=mask.astype(np.uint8))
    instances = get_instances()
    labels, _ = _get_label_map(instances, mask.shape)
    is_object = match_labels(labels, mask) & ~_find_object_parts(instances, labels, mask)
    return replace(segmentation, labels=_fill_mask(labels * (is_object.take(labels) & mask), mask))


def add_all_instances(
    segmentation: Segmentation, instances: Instances, split_parts: bool = True
) -> Segmentation:
    """Add the other `instances` to `segmentation`, and complete those that it covers in part.

    Without `split_parts`, its own objects are split no further than by `assign_instance_labels`.
    """
    mask = segmentation.mask
    labels, logits = _get_label_map(instances, mask.shape)
    areas, overlaps = _count_areas(labels, mask)
    is_covered = overlaps >= _COVERED_FRACTION * areas
    is_covered[0] = False
    added = sigmoid(logits)
    added *= expand_labels((labels > 0) & ~is_covered.take(labels), labels == 0, 2)
    if not split_parts:
        labels = labels * ~(is_covered & _find_object_parts(instances, labels, mask)).take(labels)
    probability = np.maximum(segmentation.probability, added)
    mask = probability > 0.5
    return Segmentation(probability, segmentation.source, _fill_mask(labels * mask, mask))


def estimate_object_confidence(mask: Mask, instances: Instances) -> float:
    """Return how likely `mask` (h, w) is one real, well-segmented object, in [0, 1].

    That is the mean objectness times predicted IoU within `mask`, times its soft Dice coefficient
    with the most similar instance. The latter is low for a mask that covers several objects or a
    part of one, and for an instance whose boundary is uncertain.
    """
    embedding = instances.embedding
    coverage = resize(mask.astype(np.float32), embedding.shape).ravel()
    if not (area := coverage.sum()):
        return 0.0
    pixel_scores = coverage * embedding.objectness * embedding.quality
    candidates = [*instances.detections, embedding.compute_instance(int(pixel_scores.argmax()))]
    probabilities = sigmoid(np.array([candidate.logits.ravel() for candidate in candidates]))
    dice = 2 * np.minimum(probabilities, coverage).sum(1) / (probabilities.sum(1) + area)
    return min(float(pixel_scores.sum() / area * dice.max()), 1.0)


def match_labels(labels: np.ndarray, mask: Mask) -> Mask:
    """Return for each label whether it belongs to `mask`, rather than slightly overlapping it."""
    areas, overlaps = _count_areas(labels, mask)
    smaller_areas = np.minimum(areas, np.count_nonzero(mask)).clip(min=1)
    is_match = overlaps >= _MIN_OVERLAP_FRACTION * smaller_areas
    is_match[0] = False
    return is_match


def transfer_labels(labels: np.ndarray, mask: Mask) -> np.ndarray:
    """Resize `labels` to `mask`, which has a similar boundary, and fill `mask` with them."""
    return _fill_mask(resize_nearest(labels, mask.shape) * mask, mask)


def _get_label_map(instances: Instances, shape: Shape) -> tuple[np.ndarray, Float32Array]:
    if shape == instances.labels.shape:
        return instances.labels, instances.logits
    return _rasterize_detections(instances.detections, shape)


def _rasterize_detections(
    detections: Sequence[Instance], shape: Shape
) -> tuple[np.ndarray, Float32Array]:
    """Return the label and the logit of the strongest detection at each pixel of `shape`."""
    labels, max_logits = np.zeros(shape, np.uint8), np.full(shape, -20, np.float32)
    for label, detection in enumerate(detections, start=1):
        logits = upsample_channels(detection.logits, shape)
        np.putmask(labels, logits > max_logits, label)
        np.maximum(max_logits, logits, out=max_logits)
    return labels * (max_logits > 0), max_logits


def _find_object_parts(instances: Instances, labels: np.ndarray, mask: Mask) -> Mask:
    """Return for each label whether it may be a part of a larger object, such as a hat or a lid."""
    _, overlaps = _count_areas(labels, mask)
    scores = np.array([0, *(detection.score for detection in instances.detections)])
    max_overlap = overlaps[1:].max(initial=0)
    is_minor = (overlaps < _MINOR_AREA_FRACTION * max_overlap) & (max_overlap > overlaps.sum() / 2)
    return scores[: len(overlaps)] < np.where(is_minor, _MIN_MINOR_SPLIT_SCORE, _MIN_SPLIT_SCORE)


def _count_areas(labels: np.ndarray, mask: Mask) -> tuple[np.ndarray, np.ndarray]:
    """Return each label's total area and its area within `mask`, in pixels."""
    areas = np.bincount(labels.ravel())
    return areas, np.bincount(labels[mask], minlength=len(areas))


def _fill_mask(labels: np.ndarray, mask: Mask) -> np.ndarray:
    """Grow `labels` over `mask`. A connected component that none reaches gets a new label."""
    labels = expand_labels(labels, mask)
    if (unlabelled := mask & (labels == 0)).any():
        components, labelled = label_components(mask).labels, mask & ~unlabelled
        component_labels = np.zeros(int(components.max()) + 1, np.intp)
        component_labels[components[labelled]] = labels[labelled]  # for diagonally connected pixels
        unreached = np.flatnonzero(component_labels[1:] == 0) + 1
        component_labels[unreached] = int(labels.max()) + 1 + np.arange(len(unreached))
        labels = labels.astype(np.min_scalar_type(max(component_labels.max(), labels.max())))
        labels[unlabelled] = component_labels[components[unlabelled]]
    return labels
