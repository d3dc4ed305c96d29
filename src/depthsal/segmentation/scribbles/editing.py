"""Application of scribbles to an alpha matte, and the update of its segmentation."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from depthsal.arrays import Float32Array, Mask, Roi, UInt8Array
from depthsal.ops.components import label_components
from depthsal.ops.filters import dilate_square
from depthsal.ops.grid_graph import compute_taxicab_distances
from depthsal.ops.labels import expand_labels, find_bounding_roi
from depthsal.ops.pixels import dequantise
from depthsal.ops.resize import fit_size, resize_nearest, resize_uint8
from depthsal.scene import Scene
from depthsal.segmentation.instances import transfer_labels
from depthsal.segmentation.layers import Matte, Matting, PatchLayer, smooth_mask, upsample_mask
from depthsal.segmentation.matting.alpha import refine_alpha
from depthsal.segmentation.matting.config import build_matting_config
from depthsal.segmentation.roi import crop_scene, expand_roi, get_roi_shape, scale_roi
from depthsal.segmentation.saliency import MIN_AREA_FRACTION, rescale_probability
from depthsal.segmentation.scribbles import regions
from depthsal.segmentation.scribbles.brushes import Brush, resize_max, split_scribbles
from depthsal.segmentation.structures import Segmentation

_OVERVIEW_SIZE = 192
"""The long edge, in pixels, at which whole objects and uniform regions are searched."""
_GRAPH_CUT_SIZE = 112
"""The long edge, in pixels, of a scribble's ROI in the graph cut."""
_MATTING_SIZE = 512
"""The long edge, in pixels, at which the new boundary in a scribble's ROI is matted."""
_MIN_RADIUS_FRACTION = 0.03
"""The radius of a point-like scribble's effect, as a fraction of the image's long edge."""
_MAX_RADIUS_FRACTION = 0.3
_RADIUS_PER_LENGTH = 0.8
_FRINGE_PIXELS = 4
"""How far an object's matte may extend beyond its label, in grid pixels."""
_GRAZING_FRACTION = 0.1
"""A scribble misses an object that it covers by at most this fraction of its largest overlap."""
_MAX_REMNANT_FRACTION = 0.05
"""An object is removed entirely if a scribble leaves less than this fraction of it."""
_SOFT_EDGE_PIXELS = 6
"""The width of the old soft edge that is edited with an adjacent region, in graph cut pixels."""


class _Inputs(NamedTuple):
    """The inputs that the scribbles of one brush share."""

    matting: Matting
    grid_alpha: UInt8Array
    """The current matte, on the grid of the segmentation."""
    features: Float32Array
    """The colour and depth features at `_OVERVIEW_SIZE`."""
    labels: np.ndarray
    """Instance labels at `_OVERVIEW_SIZE`. The largest selected object, edited in parts, is 0."""


class _Region(NamedTuple):
    """The effect of one scribble. The masks cover the grid's `roi` at their own resolution."""

    roi: Roi
    edited: Mask
    unchanged: Mask
    """The editable pixels that stay as they are."""


def apply_brush(
    segmentation: Segmentation,
    matte: Matte,
    brush: Brush,
    opposite: Brush | None,
    matting: Matting,
    instance_labels: np.ndarray,
) -> tuple[Segmentation, Matte]:
    """Add or remove the region under each scribble of `brush`, but no object that it misses.

    `segmentation` is labelled, and its grid is that of the scribbles. `instance_labels` (h, w) has
    all objects, selected or not. The pixels of `brush` are set; other `opposite` ones stay.
    """
    grid, is_keep = segmentation.probability.shape, brush.is_keep
    scribbled, instances = brush.rasterize(grid), resize_nearest(instance_labels, grid)
    features = regions.compute_features(matting.scene, fit_size(grid, _OVERVIEW_SIZE))
    labels = resize_nearest(instances, features.shape[1:])
    main_label = np.bincount(instances[segmentation.mask], minlength=1).argmax()
    old_alpha = resize_uint8(matte.render_preview(), grid)
    inputs = _Inputs(matting, old_alpha.copy(), features, labels * (labels != main_label))
    barrier = opposite.rasterize(grid) & ~scribbled if opposite else np.zeros(grid, bool)
    for scribble in split_scribbles(scribbled):
        protected = _find_other_objects(segmentation, instances, is_keep, scribble)
        seeds, roi, radius = _find_seeds(inputs, is_keep, scribble, barrier)
        region = _grow_region(inputs, is_keep, roi, seeds, (barrier | protected)[roi], radius)
        coverage = _estimate_coverage(inputs, is_keep, *region)
        if (fixed := (protected | dilate_square(barrier, 2))[region.roi]).any():
            coverage = np.minimum(coverage, upsample_mask(~fixed, coverage.shape))
        layer = PatchLayer(is_keep, coverage, region.roi, grid)
        layer.paint(inputs.grid_alpha, is_preview=True)
        matte = matte.add_layers(layer)
    if not is_keep:
        remnants = _find_remnants(segmentation, old_alpha, inputs.grid_alpha, scribbled, barrier)
        matte = matte.add_layers(PatchLayer.from_mask(False, remnants)) if remnants.any() else matte
    matte = matte.add_layers(brush)
    alpha = resize_uint8(matte.render_preview(), grid)
    kept = scribbled if is_keep else barrier
    return _update_segmentation(segmentation, old_alpha, alpha, kept, instances), matte


def _find_other_objects(
    segmentation: Segmentation, instances: np.ndarray, is_keep: bool, scribble: Mask
) -> Mask:
    """Return the objects that `scribble` misses: deselected ones if `is_keep`, or else selected."""
    labels = instances if is_keep else segmentation.labels
    assert labels is not None
    areas = np.bincount(labels.ravel())
    padded = expand_labels(labels, steps=_FRINGE_PIXELS)
    hits = np.bincount((labels if labels[scribble].any() else padded)[scribble], None, len(areas))
    is_other = hits <= _GRAZING_FRACTION * hits[1:].max(initial=0)
    if is_keep:
        is_other &= np.bincount(labels[segmentation.mask], minlength=len(areas)) < areas / 2
    is_other[0] = False
    return is_other.take(labels if is_keep else padded)


def _find_remnants(
    segmentation: Segmentation,
    old_alpha: UInt8Array,
    alpha: UInt8Array,
    scribbled: Mask,
    barrier: Mask,
) -> Mask:
    """Return the scribbled objects of which `alpha` has almost none of `old_alpha` left.

    They include their fringe. An object under `barrier`, which must stay, is never returned.
    """
    assert segmentation.labels is not None
    labels, count = expand_labels(segmentation.labels, steps=_FRINGE_PIXELS), segmentation.max_label
    old_areas, areas, hits, barrier_hits = (
        np.bincount(labels[mask], minlength=count + 1)
        for mask in (old_alpha > 127, alpha > 127, scribbled, barrier)
    )
    is_remnant = (areas < _MAX_REMNANT_FRACTION * old_areas) & (hits > 0) & (barrier_hits == 0)
    is_remnant[0] = False
    return is_remnant.take(labels)


def _find_seeds(
    inputs: _Inputs, is_keep: bool, scribble: Mask, blocked: Mask
) -> tuple[Mask, Roi, float]:
    """Return the graph cut's seeds within their ROI of the grid, that ROI, and their radius."""
    seeds, size = scribble, max(scribble.shape)
    radius = _MIN_RADIUS_FRACTION * size
    if (interior := _find_enclosing_region(inputs, is_keep, scribble, blocked)) is None:
        radius += _RADIUS_PER_LENGTH * regions.measure_length(scribble)
    else:
        seeds = scribble | interior
    radius = min(radius, _MAX_RADIUS_FRACTION * size)
    roi = expand_roi(find_bounding_roi(seeds), seeds.shape, 0, radius + 2)
    return seeds[roi], roi, radius


def _find_enclosing_region(
    inputs: _Inputs, is_keep: bool, scribble: Mask, blocked: Mask
) -> Mask | None:
    """Return the interior of the object or the uniform region under `scribble`, if there is one."""
    shape = inputs.labels.shape
    seeds = resize_max(scribble, shape)
    agreement = _compute_agreement(inputs.grid_alpha, seeds, is_keep)
    out_of_range = compute_taxicab_distances(seeds) > _MAX_RADIUS_FRACTION * max(shape)
    for find_region, values in (
        (regions.find_instance, inputs.labels),
        (regions.find_uniform_region, inputs.features),
    ):
        region = find_region(values, agreement, seeds)
        if region is not None and not (region & (resize_max(blocked, shape) | out_of_range)).any():
            interior = ~dilate_square(~region, 1)
            if interior.sum() > seeds.sum():
                return resize_nearest(interior, scribble.shape)
    return None


def _grow_region(
    inputs: _Inputs,
    is_keep: bool,
    roi: Roi,
    seeds: Mask,
    blocked: Mask,
    radius: float,
) -> _Region:
    """Grow `seeds` by a graph cut. `seeds` and `blocked` cover the grid's `roi`."""
    roi_shape = get_roi_shape(roi)
    shape = fit_size(roi_shape, _GRAPH_CUT_SIZE)
    seed_coverage = resize_uint8(seeds * np.uint8(255), shape)
    seeds = seed_coverage > seed_coverage.max() // 2
    agreement = _compute_agreement(inputs.grid_alpha[roi], seeds, is_keep)
    features = regions.compute_features(_crop_to_grid_roi(inputs, roi), shape)
    radius *= max(shape) / max(roi_shape)
    region = regions.run_graph_cut(features, agreement, seeds, resize_max(blocked, shape), radius)
    unchanged = (agreement <= 0.5) & ~region
    # Each pixel of the old soft edge joins the nearer of `region` and `unchanged`.
    edited = expand_labels(region + unchanged * np.uint8(2), steps=_SOFT_EDGE_PIXELS) == 1
    box = find_bounding_roi(edited | seeds, 8)
    rows, columns = (
        slice(outer.start + span.start, outer.start + span.stop)
        for outer, span in zip(roi, scale_roi(box, shape, roi_shape), strict=True)
    )
    return _Region((rows, columns), edited[box], unchanged[box])


def _estimate_coverage(
    inputs: _Inputs, is_keep: bool, roi: Roi, edited: Mask, unchanged: Mask
) -> UInt8Array:
    """Return the alpha of `edited` within `roi`, matted along its boundary with `unchanged`."""
    crop = _crop_to_grid_roi(inputs, roi)
    model, refiner = inputs.matting.model, inputs.matting.refiner
    shape = fit_size(crop.rgb.shape, _MATTING_SIZE)
    boundary = dilate_square(edited, 2) & dilate_square(unchanged, 2)
    foreground = Segmentation(smooth_mask(~unchanged if is_keep else unchanged), "mask")
    if refiner is None or not boundary.any() or not foreground.mask.any():
        return upsample_mask(edited, shape)
    crop = Scene(resize_uint8(crop.rgb, shape), crop.depth)
    config = build_matting_config(crop, foreground, model, refiner)
    alpha = refine_alpha(crop, foreground, model, refiner, config)
    lower = upsample_mask(edited & ~boundary, shape)
    upper = upsample_mask(edited | boundary, shape)
    return (alpha if is_keep else 255 - alpha).clip(lower, upper)


def _update_segmentation(
    segmentation: Segmentation,
    old_alpha: UInt8Array,
    alpha: UInt8Array,
    kept: Mask,
    instances: np.ndarray,
) -> Segmentation:
    """Return `segmentation` with `alpha` where it differs from `old_alpha`, all on one grid."""
    assert segmentation.labels is not None
    old_mask, is_different = segmentation.mask, alpha != old_alpha
    # The matte's boundary differs from the segmentation's, of which a fringe would remain.
    changed, opaque = dilate_square(is_different, _FRINGE_PIXELS), alpha > 127
    probability = np.where(changed, dequantise(alpha), segmentation.probability)
    probability[kept & changed] = opaque[kept & changed] = 1
    components = label_components(probability > 0.5).labels
    areas, changed_areas, kept_areas = (
        np.bincount(components[mask], minlength=int(components.max()) + 1)
        for mask in (opaque, is_different, kept)
    )
    # Drop the remains of a removed object: small fragments, and components with no opaque pixel.
    is_fragment = (changed_areas > 0) & (kept_areas == 0)
    min_areas = np.where(is_fragment, MIN_AREA_FRACTION * areas.max(), 0)
    probability *= (areas > min_areas).take(components) | (components == 0)
    mask = probability > 0.5
    # An instance that is mostly new is a separate object, even if it touches another.
    added, instance_areas = mask & ~old_mask, np.bincount(instances.ravel())
    is_new = np.bincount(instances[added], minlength=len(instance_areas)) > instance_areas / 2
    is_new[0] = False
    new_labels = (is_new * (is_new.cumsum() + segmentation.max_label)).astype(np.uint16)
    labels = transfer_labels(np.where(added, new_labels.take(instances), segmentation.labels), mask)
    scribbled = mask.astype(np.int8) - old_mask
    if segmentation.scribbled is not None:
        scribbled = np.where(scribbled, scribbled, segmentation.scribbled)
    return replace(segmentation.with_objects(probability, labels), scribbled=scribbled)


def _crop_to_grid_roi(inputs: _Inputs, roi: Roi) -> Scene:
    scene = inputs.matting.scene
    image_roi = scale_roi(roi, inputs.grid_alpha.shape, scene.rgb.shape[:2])
    return crop_scene(scene, image_roi, 3 * _MATTING_SIZE // 2)


def _compute_agreement(alpha: UInt8Array, scribble: Mask, is_keep: bool) -> Float32Array:
    """Return how far `alpha` agrees with `scribble`. Partial alpha under it becomes editable."""
    coverage = dequantise(resize_uint8(alpha, scribble.shape))
    agreement = coverage if is_keep else 1 - coverage
    median = float(np.median(agreement[scribble]))
    return rescale_probability(agreement, (1 + median) / 2) if 0.4 < median < 0.97 else agreement
