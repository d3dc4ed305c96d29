"""The metrics that depend on the positions of errors: weighted F, boundary F and the S-measure."""

import math
from itertools import pairwise

import numpy as np

from depthsal.arrays import Float64Array, Mask, UInt8Array
from depthsal.evaluation.histogram import EPS, Histogram
from depthsal.evaluation.threshold_curves import compute_f_score
from depthsal.ops.distance_transform import (
    MAX_DISTANCE,
    compute_squared_distances,
    find_nearest_pixels,
)
from depthsal.ops.filters import apply_separable_filter, dilate_disc
from depthsal.ops.labels import find_bounding_roi

BLUR_RADIUS = 3  # the radius of the weighted F-measure's Gaussian kernel, in pixels
BLUR_SIGMA = 5  # the standard deviation of the weighted F-measure's Gaussian, in pixels
WEIGHT_HALF_DISTANCE = 5  # pixels from the mask at which a false positive's weight is halfway to 2
BOUNDARY_TOLERANCE = 3  # the maximum distance between matching boundary pixels
_MAX_QUERY_PIXELS = 20_000
"""The maximum pixel count of one nearest-neighbour search, which allocates 700 bytes per pixel."""

_ERROR_WEIGHTS = 2 - np.exp2(np.sqrt(np.arange(MAX_DISTANCE**2 + 1)) / -WEIGHT_HALF_DISTANCE)
"""A false positive's weight by squared distance. The last entry is within 3e-10 of the limit."""
_GAUSSIAN = np.exp(-0.5 * (np.arange(-BLUR_RADIUS, BLUR_RADIUS + 1) / BLUR_SIGMA) ** 2)


def compute_weighted_f(grey: UInt8Array, bin_values: Float64Array, mask: Mask) -> float:
    """Return the weighted F-measure (Margolin et al., CVPR 2014) of the map `bin_values[grey]`."""
    area = np.count_nonzero(mask)
    if not area:
        return 0.0
    # The distance transform dominates the cost, so crop to the mask and the false positives.
    is_fp = (grey >= int(np.searchsorted(bin_values, 0, "right"))) & ~mask
    roi = find_bounding_roi(mask | is_fp, BLUR_RADIUS)
    grey, mask, is_fp = grey[roi], mask[roi], is_fp[roi]
    distances_sq = compute_squared_distances(mask, is_fp)
    fp = float((bin_values.take(grey[is_fp]) * _ERROR_WEIGHTS.take(distances_sq[is_fp])).sum())

    # Background pixels take the error of the nearest foreground pixel before the blur.
    mask_roi = find_bounding_roi(mask, BLUR_RADIUS)
    grey, mask = grey[mask_roi].copy(), mask[mask_roi]
    _fill_from_nearest(grey, mask, (distances_sq[mask_roi] <= 2 * BLUR_RADIUS**2) & ~mask)
    error = (1 - bin_values).take(grey)
    blurred = apply_separable_filter(error, _GAUSSIAN / _GAUSSIAN.sum())
    tp = area - float(np.minimum(error, blurred)[mask].sum())

    precision, recall = tp / (tp + fp + EPS), tp / area
    return 2 * precision * recall / (precision + recall + EPS)


def compute_boundary_f(grey: UInt8Array, bin_values: Float64Array, mask: Mask) -> float:
    """Return the F-measure of the two boundaries, matched within `BOUNDARY_TOLERANCE` pixels."""
    selected = grey >= int(np.searchsorted(bin_values, 0.5))
    predicted, truth = _extract_boundary(selected), _extract_boundary(mask)
    if not predicted.any() or not truth.any():
        return float(np.array_equal(selected, mask))
    precision, recall = _match_boundary(predicted, truth), _match_boundary(truth, predicted)
    return float(compute_f_score(precision, recall)[0])


def _fill_from_nearest(grey: UInt8Array, mask: Mask, targets: Mask) -> None:
    """Set `grey` at `targets` to its value at the nearest `mask` pixel, in bands of rows."""
    radius = BLUR_RADIUS + 1
    band_ends = (
        np.flatnonzero(np.diff(np.count_nonzero(targets, axis=1).cumsum() // _MAX_QUERY_PIXELS)) + 1
    )
    for top, bottom in pairwise([0, *band_ends, len(mask)]):
        band_top = max(top - radius, 0)
        band = np.s_[band_top : bottom + radius]
        rows, columns = np.divmod(np.flatnonzero(targets[top:bottom]), mask.shape[1])
        indices = (rows + top - band_top, columns)
        grey[band][indices] = grey[band][find_nearest_pixels(mask[band], indices, radius)]


def _extract_boundary(region: Mask) -> Mask:
    """Return the pixels of `region` that have a 4-neighbour in the image but outside `region`."""
    padded = np.pad(region, 1, constant_values=True)
    return region & ~(padded[:-2, 1:-1] & padded[2:, 1:-1] & padded[1:-1, :-2] & padded[1:-1, 2:])


def _match_boundary(boundary: Mask, other: Mask) -> Float64Array:
    """Return the fraction of `boundary` within the tolerance of `other`, as an array (1,)."""
    dilated = dilate_disc(other, BOUNDARY_TOLERANCE)
    return np.array([np.count_nonzero(boundary & dilated) / np.count_nonzero(boundary)])


def compute_s_measure(histogram: Histogram) -> float:
    """Return the mean of the object-aware and region-aware similarities of `histogram`."""
    background, foreground = histogram.class_counts
    values = histogram.bin_values
    if not foreground.any():
        return 1 - histogram.mean
    if not background.any():
        return histogram.mean
    objects = _score_object(foreground, values) + _score_object(background, 1 - values)
    regions = sum(_score_region(block, values) for block in histogram.blocks)
    return max(0.0, float((objects + regions) / (2 * histogram.blocks.sum())))


def _compute_moments(counts: Float64Array, values: Float64Array) -> tuple[float, float, float]:
    """Return the count, mean and sample variance, which is exactly 0 for a single bin."""
    count = float(counts.sum())
    mean = float(counts @ values) / count
    if np.count_nonzero(counts) == 1:
        return count, mean, 0.0
    return count, mean, float(counts @ (values - mean) ** 2) / (count - 1)


def _score_object(counts: Float64Array, values: Float64Array) -> float:
    """Return the object similarity of one class (high, uniform `values`), times its area."""
    area, mean, variance = _compute_moments(counts, values)
    return area * 2 * mean / (mean**2 + 1 + math.sqrt(variance) + EPS)


def _score_region(block: Float64Array, values: Float64Array) -> float:
    """Return the SSIM of the map and the mask in the quadrant `block`, times its area."""
    if not block.any():  # The centroid is in the last row or column; the toolbox returns NaN.
        return 0.0
    area, map_mean, map_variance = _compute_moments(block[0] + block[1], values)
    mask_mean = float(block[1].sum()) / area
    if mask_mean in (0, 1):
        return area if map_variance == 0 else 0.0
    mask_variance = area * mask_mean * (1 - mask_mean) / (area - 1)
    covariance = float(block[1] @ (values - map_mean)) / (area - 1)
    alpha = 4 * map_mean * mask_mean * covariance
    beta = (map_mean**2 + mask_mean**2) * (map_variance + mask_variance)
    return area * alpha / (beta + EPS)
