"""F-measure (Achanta et al., CVPR 2009) and E-measure (Fan et al., IJCAI 2018), from a histogram.

Both depend on a threshold only through the counts of foreground and background pixels that it
selects, so cumulative counts give all thresholds at once.
"""

from typing import Literal, NamedTuple

import numpy as np

from depthsal.arrays import Float64Array
from depthsal.evaluation.histogram import EPS, THRESHOLDS, Histogram

BETA_SQUARED = 0.3


class Curves(NamedTuple):
    """Scores at each threshold. By default there are 256, and entry k is the threshold k / 255."""

    precision: Float64Array
    recall: Float64Array
    f: Float64Array
    e: Float64Array


def compute_curves(histogram: Histogram, thresholds: Float64Array = THRESHOLDS) -> Curves:
    """Score `histogram`. As in the toolbox, F selects pixels >= a threshold, and E those > it."""
    counts = histogram.class_counts
    cumulative = np.zeros((2, counts.shape[1] + 1))
    cumulative[:, :-1] = counts[:, ::-1].cumsum(axis=1)[:, ::-1]

    def count_selected(side: Literal["left", "right"]) -> Float64Array:
        return cumulative[:, np.searchsorted(histogram.bin_values, thresholds, side)]

    areas = cumulative[:, 0]
    fp, tp = count_selected("left")
    precision = tp / np.maximum(tp + fp, 1)
    recall = tp / max(areas[1], 1)
    e = _compute_e_score(count_selected("right"), areas)
    return Curves(precision, recall, compute_f_score(precision, recall), e)


def compute_adaptive_scores(histogram: Histogram) -> Curves:
    """Return the scores at the adaptive threshold, which is twice the map's mean."""
    return compute_curves(histogram, np.array([min(2 * histogram.mean, 1.0)]))


def compute_f_score(precision: Float64Array, recall: Float64Array) -> Float64Array:
    """Return the weighted harmonic mean of `precision` and `recall`, or 0 where both are 0."""
    weighted = np.maximum(BETA_SQUARED * precision + recall, EPS)
    return (1 + BETA_SQUARED) * precision * recall / weighted


def _compute_e_score(selected: Float64Array, areas: Float64Array) -> Float64Array:
    """Return the E-measure from the `selected` (2, T) and total `areas` (2,) of both classes."""
    pixel_count = areas.sum()
    if not areas[1]:
        total = pixel_count - selected[0]
    elif not areas[0]:
        total = selected[1]
    else:
        # Axes: selected or not, class, threshold.
        counts = np.stack([areas[:, None] - selected, selected])
        map_bias = np.array([0.0, 1.0])[:, None, None] - selected.sum(axis=0) / pixel_count
        mask_bias = np.array([0.0, 1.0])[:, None] - areas[1] / pixel_count
        alignment = 2 * map_bias * mask_bias / (map_bias**2 + mask_bias**2 + EPS)
        total = (counts * (1 + alignment) ** 2).sum(axis=(0, 1)) / 4
    # The toolbox's N - 1 lets a perfect map exceed 1, and would give a single pixel 4.5e15.
    return total / max(pixel_count - 1, 1)
