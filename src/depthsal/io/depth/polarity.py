"""Inferring the depth polarity from the scene, if neither the user nor the file specifies it.

There are two cues: a salient object is nearer than its surroundings, and the ground at the bottom
of an image is nearer than the top. The polarity "bright" means that larger values are nearer, and
"dark" that they are farther. Positive evidence favours "bright".
"""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from depthsal.arrays import Float32Array, Mask, Shape
from depthsal.ops.depth_normalization import estimate_depth_range
from depthsal.ops.filters import dilate_square
from depthsal.ops.pixels import subsample
from depthsal.ops.resize import downsample_nearest, resize, resize_with_holes
from depthsal.scene import Depth, Polarity

_WORKING_LONG_EDGE = 128
_RING_WIDTH_PIXELS = 10
"""The width of the object's surroundings, at the working size."""
_GROUND_CUE_WEIGHT = 0.3
_MIN_CONFIDENT_EVIDENCE = 1.0
"""The evidence, in standard deviations, below which a second object mask is consulted."""
_MIN_OVERRIDING_EVIDENCE = 0.4
"""The evidence, in standard deviations, that overrides the format's usual polarity."""
_FLAT_REASON = "the depth is flat, so it does not matter"

_LAYOUT_WEIGHTS = np.zeros((24, 24))
"""The weights for mean(bottom) − mean(top) + 0.5 × (mean(centre) − mean(left and right))."""
_LAYOUT_WEIGHTS[-8:], _LAYOUT_WEIGHTS[:8] = 1 / 192, -1 / 192
_LAYOUT_WEIGHTS[6:18] += np.repeat([-0.5 / 96, 0, 0.5 / 144, 0, -0.5 / 96], [4, 2, 12, 2, 4])


def resolve_polarity(
    depth: Depth,
    predict_mask: Callable[[], Mask],
    predict_second_mask: Callable[[], Mask] | None = None,
    previous: Depth | None = None,
) -> Depth:
    """Return `depth` with `near` set, inferring it unless the user or the file specified it.

    `predict_mask` and `predict_second_mask` segment the object from RGB alone, and are called only
    if `infer_polarity` needs them. `previous` is the previous frame's resolved depth. Unless it is
    flat, its polarity overrides any that the user did not specify.
    """
    if depth.near and not depth.near_assumed:
        return depth
    if previous and previous.near and previous.near_reason != _FLAT_REASON:
        reason = previous.near_reason if previous.near_assumed else "specified for the first frame"
        return _set_polarity(depth, previous.near, reason)
    if estimate_depth_range(depth.values) is None:
        return _set_polarity(depth, depth.near or "bright", _FLAT_REASON)
    if depth.near:
        return depth
    # The object cue is meaningless for a misaligned map, so only the ground cue can override.
    usual = depth.usual_near
    if usual and depth.other_view and infer_ground_polarity(depth.values) in (None, usual):
        return _set_polarity(depth, usual, "that is usual for such values")
    return infer_polarity(depth, predict_mask(), predict_second_mask)


def infer_polarity(
    depth: Depth, mask: Mask, predict_second_mask: Callable[[], Mask] | None = None
) -> Depth:
    """Return `depth` with the polarity that the cues suggest. Inverted depth yields the opposite.

    `mask` is the object as segmented from RGB alone; it may have any size, and be empty. If the
    evidence is weak, `predict_second_mask` is called. Either may be wrong, so both are averaged.
    """
    values = _standardize_depth(depth.values)
    if values is None:
        return _set_polarity(depth, "bright", _FLAT_REASON)
    band_rows = max(1, len(values) // 3)
    object_cue = _compute_ring_contrast(values, mask)
    ground_cue = _GROUND_CUE_WEIGHT * _compute_contrast(values[-band_rows:], values[:band_rows])
    if predict_second_mask and abs(object_cue + ground_cue) < _MIN_CONFIDENT_EVIDENCE:
        object_cue = (object_cue + _compute_ring_contrast(values, predict_second_mask())) / 2
    evidence = object_cue + ground_cue
    if depth.usual_near and abs(evidence) < _MIN_OVERRIDING_EVIDENCE:
        reason = "that is usual for such values, and the scene is ambiguous"
        return _set_polarity(depth, depth.usual_near, reason)
    if evidence == 0:
        # Any tie-break works, provided that inverting the depth reverses it.
        evidence = float(values[np.abs(values) > 0][-1])
        reason = "a guess: the scene is ambiguous"
    elif abs(object_cue) >= abs(ground_cue):
        reason = "this puts the object in front of its surroundings"
    else:
        reason = "this puts the bottom of the image nearer than the top"
    return _set_polarity(depth, "bright" if evidence > 0 else "dark", reason)


def is_contradicted_by_layout(values: Float32Array, polarity: Polarity) -> bool:
    """Return whether `polarity` puts the bottom and centre of `values` behind its top and sides.

    Distances that approach zero are a contradiction too. This test takes microseconds, and only
    decides whether `infer_polarity` should run.
    """
    grid = downsample_nearest(values, _LAYOUT_WEIGHTS.shape)
    valid = ~np.isnan(grid)
    if grid.shape != _LAYOUT_WEIGHTS.shape or not valid.any():
        return False
    ordered = np.sort(grid[valid])
    low, high = ordered[[len(ordered) // 20, -1 - len(ordered) // 20]].tolist()
    if polarity == "dark" and ordered[0] < 0.1 * ordered[len(ordered) // 2]:
        return True
    weights = _LAYOUT_WEIGHTS[valid] - _LAYOUT_WEIGHTS[valid].mean()
    bright_evidence = float((weights * grid[valid].clip(low, high)).sum())
    return (bright_evidence if polarity == "dark" else -bright_evidence) > 0.05 * (high - low) > 0


def infer_ground_polarity(values: Float32Array) -> Polarity | None:
    """Return the polarity that puts the bottom of `values` clearly nearer than the top, or None."""
    depth_range = estimate_depth_range(values)
    top, _, bottom = (third[~np.isnan(third)] for third in np.array_split(subsample(values), 3))
    if depth_range is None or not (len(top) and len(bottom)):
        return None
    difference = (np.median(bottom) - np.median(top)) / (depth_range[1] - depth_range[0])
    return "bright" if difference > 0.05 else "dark" if difference < -0.05 else None


def infer_dataset_polarity(samples: Iterable[tuple[Depth, Mask]]) -> Polarity:
    """Return the polarity that puts the ground-truth masks of `samples` nearer, on average."""
    evidence = 0.0
    for depth, mask in samples:
        if (values := _standardize_depth(depth.values)) is not None:
            foreground = _resize_mask(mask, values.shape)
            evidence += _compute_contrast(values[foreground], values[~foreground])
    return "bright" if evidence >= 0 else "dark"


def _set_polarity(depth: Depth, polarity: Polarity, reason: str) -> Depth:
    return replace(depth, near=polarity, near_reason=reason, near_assumed=True)


def _standardize_depth(values: Float32Array) -> Float32Array | None:
    """Return z-scores of `values` at the working size, with outliers clipped; None if constant."""
    if (depth_range := estimate_depth_range(values)) is None:
        return None
    low, high = depth_range
    # Centring first makes a map and its inverse differ only in sign, including rounding errors.
    centred = (np.clip(values, low, high) - np.float32((low + high) / 2)) / np.float32(high - low)
    h, w = (max(1, round(n * _WORKING_LONG_EDGE / max(values.shape))) for n in values.shape)
    resized = resize_with_holes(centred, (h, w))
    deviation = np.nanstd(resized)
    return (resized - np.nanmean(resized)) / deviation if deviation > 0 else None


def _compute_ring_contrast(values: Float32Array, mask: Mask) -> float:
    """Return the mean of `values` within `mask`, minus their mean in a ring around it."""
    mask = _resize_mask(mask, values.shape)
    return _compute_contrast(values[mask], values[dilate_square(mask, _RING_WIDTH_PIXELS) & ~mask])


def _resize_mask(mask: Mask, shape: Shape) -> Mask:
    return resize(mask.astype(np.float32), shape) > 0.5 if mask.size else np.zeros(shape, bool)


def _compute_contrast(region: Float32Array, reference: Float32Array) -> float:
    """Return mean(`region`) − mean(`reference`) without NaN, or 0 if either has no valid value."""
    region, reference = region[~np.isnan(region)], reference[~np.isnan(reference)]
    return float(region.mean() - reference.mean()) if region.size and reference.size else 0.0
