"""Addition and removal of objects, in a labelled segmentation and in its matte."""

from dataclasses import replace

import numpy as np

from depthsal.arrays import Mask
from depthsal.ops.components import label_components
from depthsal.ops.filters import dilate_square
from depthsal.ops.labels import expand_labels
from depthsal.ops.resize import fit_size, resize_nearest
from depthsal.segmentation.instances import transfer_labels
from depthsal.segmentation.layers import BoundaryLayer, Matte, Matting, ObjectLayer, PatchLayer
from depthsal.segmentation.structures import Segmentation

GRID_SIZE = 768
"""The long edge, in pixels, of a segmentation that combines scribbles or several resolutions."""
_VORONOI_SIZE = 192
"""The long edge, in pixels, at which a distant pixel is assigned to the nearest object."""
_CONTACT_FRACTION = 0.01
"""The distance within which two objects touch, as a fraction of the image's long edge."""
_MIN_MEMBER_FRACTION = 0.1
"""The minimum fraction of a selected object that remains when one instance in it is excluded."""


def add_object(
    current: Segmentation,
    matte: Matte,
    obj: Segmentation,
    matting: Matting,
    min_added_fraction: float = 0,
) -> tuple[Segmentation, Matte] | None:
    """Add `obj` to `current` and `matte`. Return None if at most `min_added_fraction` is new.

    It extends the object with which it mostly overlaps, or else becomes a separate one.
    """
    matte = matte.add_layers(ObjectLayer(matting, obj))
    if not current.mask.any():
        return replace(obj, notes=current.notes), matte
    if obj.probability.shape != current.probability.shape:
        grid = fit_size(matting.shape, GRID_SIZE)
        current, obj = current.resample(grid), obj.resample(grid)
    assert current.labels is not None
    added, area = obj.mask & ~current.mask, np.count_nonzero(obj.mask)
    if np.count_nonzero(added) <= min_added_fraction * area:
        return None
    overlaps = np.bincount(current.labels[obj.mask & current.mask], minlength=1)
    label = int(overlaps.argmax())
    if overlaps[label] <= min(area, np.count_nonzero(current.labels == label)) / 2:
        label = current.max_label + 1
    # Along a shared boundary both mattes are partial, so their maximum would leave a seam.
    contact = _find_contact(added, current.mask)
    probability = np.maximum(current.probability, obj.probability)
    probability[contact] = (current.probability[contact] + obj.probability[contact]).clip(max=1)
    mask = probability > 0.5
    if (seam := contact & ~dilate_square(~mask, 2)).any():
        matte = matte.add_layers(PatchLayer.from_mask(True, seam))
    labels = transfer_labels(np.where(added, np.uint16(label), current.labels), mask)
    segmentation = replace(
        current.with_objects(probability, labels),
        source="mask" if current.source == obj.source == "mask" else "user",
        track_ids=None,
        is_from_crops=current.is_from_crops and obj.is_from_crops,
    )
    return segmentation, matte


def remove_objects(
    current: Segmentation, matte: Matte, labels: set[int], matting: Matting
) -> tuple[Segmentation, Matte]:
    """Remove the objects with `labels` from `current`, and all alpha nearest them from `matte`."""
    remaining = current.keep_labels({*range(current.max_label + 1)} - labels)
    remaining = replace(remaining, source="mask" if current.source == "mask" else "user")
    removed = current.mask & ~remaining.mask
    voronoi_cell = assign_nearest(removed + remaining.mask * np.uint8(2)) == 1
    matte = matte.add_layers(PatchLayer.from_mask(False, voronoi_cell))
    if (contact := _find_contact(removed, remaining.mask)).any():
        matte = matte.add_layers(BoundaryLayer(matting, remaining, contact))
    return remaining, matte


def split_group(group: Mask, instance: Mask) -> Mask | None:
    """Return the pixels of `group` that belong to `instance`, or None if it has no others."""
    instance = resize_nearest(instance, group.shape) & group
    # The instance's boundary is coarse, so thin remainders around it are not other objects.
    radius = _get_contact_radius(group)
    cores = label_components(~dilate_square(instance | ~group, radius), _MIN_MEMBER_FRACTION)
    others = dilate_square(cores.labels > 0, radius) & group
    if np.count_nonzero(others) < _MIN_MEMBER_FRACTION * np.count_nonzero(group):
        return None
    return group & (assign_nearest(instance + others * np.uint8(2)) == 1)


def assign_nearest(labels: np.ndarray) -> np.ndarray:
    """Return `labels` (h, w) with the background assigned to the nearest label."""
    labels = expand_labels(labels, steps=8)
    coarse = expand_labels(resize_nearest(labels, fit_size(labels.shape, _VORONOI_SIZE)))
    return np.where(labels > 0, labels, resize_nearest(coarse, labels.shape))


def _find_contact(first: Mask, second: Mask) -> Mask:
    """Return the band along which the objects `first` and `second` touch."""
    radius = _get_contact_radius(first)
    return dilate_square(first, radius) & dilate_square(second, radius)


def _get_contact_radius(mask: Mask) -> int:
    return max(1, round(_CONTACT_FRACTION * max(mask.shape)))
