"""Hand-written constraints that keep the refined matte consistent with its segmentation."""

import numpy as np

from depthsal.arrays import Float32Array, Mask, Shape, UInt8Array
from depthsal.ops.components import label_components
from depthsal.ops.filters import apply_box_filter, blur_binomial, dilate_disc, dilate_square
from depthsal.ops.labels import expand_labels
from depthsal.ops.pixels import quantise
from depthsal.ops.resize import fit_size, resize, resize_nearest, resize_uint8, sample_grid
from depthsal.segmentation.structures import Segmentation

_MIN_AGREEMENT_IOU = 0.5
"""The IoU that a component must exceed between two maps to count as the same object."""
_MAX_SHIFT_FRACTION = 0.025
"""How far a crop pass may move a tracked boundary, as a fraction of the coarse map's long edge."""
_INNER_BAND_PIXELS = 4
"""How far inside the boundary the coarse map may be uncertain, in coarse pixels."""
_CORE_RADIUS = 7
"""The radius of the box filter that finds an object's core (interior), in coarse pixels."""
_MIN_CORE_RADIUS = 15
"""The core filter's minimum radius in matte pixels, so that a small object's edge can move."""
_CORE_RAMP = 0.85, 0.98
"""The filtered probabilities between which the lower bound on alpha rises from 0 to 1."""
_MASK_OFFSET_FRACTIONS = 0.006, 0.03
"""The bounds on how far a user mask's boundary may move, as fractions of the long edge."""
_MASK_OFFSET_GAIN = 3
"""How far a user mask's boundary may move, as a multiple of the refiner's mean shift."""
_EXCLUSION_RADIUS = 12
"""The matte's distance from excluded objects, in map pixels, unless a selected one is nearer."""
_MIN_CONNECTING_ALPHA = 64
"""The uint8 alpha above which a pixel connects two components."""


def upsample_to_alpha(probability: Float32Array, shape: Shape) -> UInt8Array:
    """Return the unrefined matte of `shape`: the 0.5 contour of `probability`, antialiased."""
    size = fit_size(shape, 2048)
    if np.less(size, probability.shape).any():  # point-sampled, as the objects' regions are
        probability = sample_grid(probability, np.arange(size[0]), np.arange(size[1]), size)
    resized = resize(probability, size)
    alpha = quantise((resized - np.float32(0.5)) * np.float32(10) + np.float32(0.4999995))
    return resize_uint8(alpha, shape)


def reject_changed_components(updated: Float32Array, initial: Float32Array) -> Float32Array:
    """Return the map `updated`, reverted to `initial` in components on which they disagree."""
    initial_mask, updated_mask = initial > 0.5, updated > 0.5
    labels = label_components(initial_mask | updated_mask).labels
    intersections = np.bincount(labels.ravel(), (initial_mask & updated_mask).ravel())
    ious = intersections / np.bincount(labels.ravel()).clip(1)
    disagrees = (ious <= _MIN_AGREEMENT_IOU).take(labels) & (labels > 0)
    changed = expand_labels(disagrees, labels == 0, 2)
    return np.where(changed, initial, updated)


def limit_boundary_shift(updated: Float32Array, initial: Float32Array) -> Float32Array:
    """Return the map `updated` in a band around the boundary of `initial`, and else `initial`."""
    radius = round(_MAX_SHIFT_FRACTION * max(initial.shape))
    band = dilate_square(initial > 0.5, radius) & dilate_square(initial <= 0.5, radius)
    return np.where(band, updated, initial)


def confine_uncertainty(coarse: Float32Array, outer_radius: int) -> Float32Array:
    """Binarize `coarse` away from its boundary, where uncertainty would leave residual alpha."""
    mask = coarse > 0.5
    dilated, eroded = dilate_square(mask, outer_radius), ~dilate_square(~mask, _INNER_BAND_PIXELS)
    upper, lower = blur_binomial(np.stack([dilated, eroded]).astype(np.float32), 2)
    return coarse.clip(lower, upper)


def fill_core(alpha: UInt8Array, coarse: Float32Array) -> UInt8Array:
    """Fill holes of `alpha` deep inside `coarse`, where a pattern resembles the background."""
    radius = max(_CORE_RADIUS, round(_MIN_CORE_RADIUS * max(coarse.shape) / max(*alpha.shape, 64)))
    window_size, (start, stop) = 2 * radius + 1, _CORE_RAMP
    interior = slice(radius, -radius)
    sums = apply_box_filter(np.pad(coarse, radius, "edge"), window_size)[interior, interior]
    core = (sums / window_size**2 - start) / (stop - start)
    return np.maximum(alpha, resize_uint8(quantise(core * (coarse > 0.5)), alpha.shape[:2]))


def constrain_to_mask(alpha: UInt8Array, mask: Mask) -> UInt8Array:
    """Make `alpha` equal to a user's `mask` (h, w), except in a band around its boundary.

    The band is narrow for a mask that follows the image's edges, and wider for a coarse one.
    """
    perimeter = sum(np.count_nonzero(np.diff(mask, axis=axis)) for axis in (0, 1))
    changed_area = np.count_nonzero((resize_uint8(alpha, mask.shape[:2]) > 127) != mask)
    mean_offset = changed_area / max(perimeter, 1)
    min_offset, max_offset = np.multiply(_MASK_OFFSET_FRACTIONS, max(mask.shape))
    radius = max(1, round(np.clip(_MASK_OFFSET_GAIN * mean_offset, min_offset, max_offset)))
    bounds = np.stack([~dilate_disc(~mask, radius), dilate_disc(mask, radius)])
    lower, upper = quantise(blur_binomial(bounds.astype(np.float32)))
    return alpha.clip(resize_uint8(lower, alpha.shape[:2]), resize_uint8(upper, alpha.shape[:2]))


def suppress_excluded(alpha: UInt8Array, segmentation: Segmentation) -> None:
    """Clear `alpha` in place on and around `segmentation.excluded`."""
    if segmentation.excluded is not None and segmentation.excluded.any():
        labels = np.where(segmentation.mask, np.uint8(1), segmentation.excluded * np.uint8(2))
        allowed = (expand_labels(labels, steps=_EXCLUSION_RADIUS) != 2).astype(np.float32)
        np.minimum(alpha, upsample_to_alpha(blur_binomial(allowed), alpha.shape), out=alpha)


def remove_added_components(
    alpha: UInt8Array, grid_alpha: UInt8Array, segmentation: Segmentation
) -> None:
    """Clear in place the components of `alpha` that do not touch the mask of `segmentation`.

    `grid_alpha` is `alpha` at the resolution of `segmentation`.
    """
    labels = label_components(grid_alpha > _MIN_CONNECTING_ALPHA).labels
    added_labels = np.setdiff1d(labels[grid_alpha > 127], labels[segmentation.mask])
    if added_labels.size:
        added = expand_labels(np.isin(labels, added_labels), labels == 0, 2)
        alpha *= resize_nearest(~added, alpha.shape)


def restore_dropped_objects(
    alpha: UInt8Array, grid_alpha: UInt8Array, segmentation: Segmentation
) -> None:
    """Add to `alpha` in place the objects of which `grid_alpha` covers less than half."""
    mask, labels = segmentation.mask, segmentation.labels
    labels = label_components(mask).labels if labels is None else labels
    covered_areas = np.bincount(labels.ravel(), grid_alpha.ravel() > 127)
    dropped = mask & (covered_areas < np.bincount(labels.ravel()) / 2).take(labels)
    if dropped.any():
        probability = segmentation.probability * expand_labels(dropped, ~mask, 2)
        np.maximum(alpha, upsample_to_alpha(probability, alpha.shape), out=alpha)
