"""The automatic segmentation: thresholding of the saliency map, and the confidence in it."""

from collections.abc import Mapping

import numpy as np

from depthsal.arrays import Float32Array
from depthsal.ops.components import label_components
from depthsal.ops.filters import blur_binomial
from depthsal.ops.resize import fit_size, resize
from depthsal.segmentation.structures import Segmentation

REVIEW_THRESHOLD = 0.9
"""The confidence below which a result should be reviewed by a person."""
# The odds of an S-measure below 0.8 are (disagreement / _EVEN_ODDS_DISAGREEMENT) ** _ODDS_EXPONENT.
# This is a logistic regression on `accurate` and `fast`, for downscaled and rotated DUTS-TR images.
_EVEN_ODDS_DISAGREEMENT = 0.276
_ODDS_EXPONENT = 1.6
_COMPARISON_SIZE = 224
"""The maximum long edge, in pixels, at which maps are compared."""
MIN_AREA_FRACTION = 0.01
"""The minimum area of a connected component, as a fraction of the largest one's."""
_SMALL_AREA_FRACTION = 0.002
"""A component smaller than this fraction of the image needs a saliency above `min_peak`."""


def segment_saliency(
    saliency: Float32Array, threshold: float, min_peak: float = 0.9
) -> Segmentation:
    """Threshold `saliency` (h, w), and drop weak components and small ones below `min_peak`."""
    mask = saliency > threshold
    if not mask.any():
        return Segmentation(np.zeros_like(saliency))
    components = label_components(mask, MIN_AREA_FRACTION).labels[mask]
    areas = np.bincount(components, components > 0)
    # Fragments of an uncertain object are small and barely exceed the threshold.
    excess = saliency[mask] - threshold
    weights = np.bincount(components, excess * excess * excess)
    is_weak = (areas < areas.max() / 2) & (weights < MIN_AREA_FRACTION * weights[areas.argmax()])
    has_peak = np.bincount(components, excess > min_peak - threshold) > 0
    is_weak |= (areas < _SMALL_AREA_FRACTION * mask.size) & ~has_peak
    probability = rescale_probability(saliency, threshold)
    probability[mask] *= (components > 0) & ~is_weak[components]
    return Segmentation(probability)


def rescale_probability(values: Float32Array, threshold: float) -> Float32Array:
    """Return a copy of `values`, remapped piecewise linearly so that `threshold` becomes 0.5."""
    if threshold == 0.5:
        return values.clip(0, 1)
    return np.interp(values, (0, max(threshold, 1e-6), 1 + 1e-6), (0, 0.5, 1)).astype(np.float32)


def estimate_confidence(segmentation: Segmentation, maps: Mapping[str, Float32Array]) -> float:
    """Return the confidence, in [0, 1], of a non-empty `segmentation`.

    It is compared with the saliency map and side outputs in `maps`, or else its own probability.
    Ambiguity between objects shows as residual saliency on another object, as grey regions, or as
    side outputs that disagree. Grey pixels on the boundary do not indicate it.
    """
    shape = fit_size(segmentation.probability.shape, _COMPARISON_SIZE)
    outputs = [maps[name] for name in maps if name == "saliency" or name.startswith("side_")]
    mask = resize(segmentation.mask.astype(np.float32), shape)
    area, mask = float(mask.mean()), blur_binomial(mask)
    errors = [_compute_error(output, mask) for output in outputs or [segmentation.probability]]
    # The S-measure weights foreground and background equally, so the smaller one dominates.
    disagreement = float(np.mean(errors)) / max(area * (1 - area), 1 / mask.size)
    return 1 / (1 + (disagreement / _EVEN_ODDS_DISAGREEMENT) ** _ODDS_EXPONENT)


def _compute_error(output: Float32Array, mask: Float32Array) -> float:
    """Return the mean absolute error of `output` against `mask`, with boundary pixels as 0."""
    shape = min(output.shape, mask.shape)
    mask = resize(mask, shape)
    return float((np.abs(resize(output, shape) - mask) * (np.abs(mask - 0.5) > 0.48)).mean())
