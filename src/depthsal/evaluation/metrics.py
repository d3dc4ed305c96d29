"""The metrics of one image, as plain functions. The package's docstring describes the arguments."""

from typing import NamedTuple

from numpy.typing import ArrayLike

from depthsal.arrays import Float64Array
from depthsal.evaluation.histogram import Histogram, normalize_bins, validate_pair
from depthsal.evaluation.spatial_metrics import (
    compute_boundary_f,
    compute_s_measure,
    compute_weighted_f,
)
from depthsal.evaluation.threshold_curves import Curves, compute_adaptive_scores, compute_curves


class ThresholdScores(NamedTuple):
    """A score at the adaptive threshold, and its mean and maximum over the 256 thresholds."""

    adaptive: float
    mean: float
    max: float


def mae(prediction: ArrayLike, mask: ArrayLike) -> float:
    """Return the mean absolute error of `prediction` against `mask`, from 0 (best) to 1.

    >>> mae([[1.0, 1.0, 0.0, 0.0]], [[True, False, False, False]])
    0.25
    """
    return Histogram.from_map(prediction, mask).mae


def s_measure(prediction: ArrayLike, mask: ArrayLike) -> float:
    """Return the structure measure (Fan et al., ICCV 2017) of `prediction`, from 0 to 1 (best).

    An empty `mask` scores 1 - mean(prediction), and a full one mean(prediction).

    >>> round(s_measure([[0.9, 0.1], [0.1, 0.1]], [[True, False], [False, False]]), 3)
    1.0
    """
    return compute_s_measure(Histogram.from_map(prediction, mask))


def f_measure(prediction: ArrayLike, mask: ArrayLike) -> ThresholdScores:
    """Return the (adaptive, mean, max) F-measure, with β² = 0.3. An empty `mask` scores 0.

    >>> f_measure([[0.9, 0.6, 0.2, 0.0]], [[True, True, False, False]]).max
    1.0
    """
    histogram = Histogram.from_map(prediction, mask)
    return _summarize_curve(compute_adaptive_scores(histogram).f, compute_curves(histogram).f)


def e_measure(prediction: ArrayLike, mask: ArrayLike) -> ThresholdScores:
    """Return the (adaptive, mean, max) E-measure: for an empty `mask`, the unselected fraction."""
    histogram = Histogram.from_map(prediction, mask)
    return _summarize_curve(compute_adaptive_scores(histogram).e, compute_curves(histogram).e)


def curves(prediction: ArrayLike, mask: ArrayLike) -> Curves:
    """Return the precision, recall, F and E of `prediction`, each (256,), at thresholds k / 255."""
    return compute_curves(Histogram.from_map(prediction, mask))


def weighted_f_measure(prediction: ArrayLike, mask: ArrayLike) -> float:
    """Return the weighted F-measure (β² = 1) of `prediction`. An empty `mask` scores 0."""
    grey, target = validate_pair(prediction, mask)
    return compute_weighted_f(grey, normalize_bins(grey), target)


def boundary_f_measure(prediction: ArrayLike, mask: ArrayLike) -> float:
    """Return the F-measure (β² = 0.3) of the boundary of `prediction >= 0.5`, within 3 pixels.

    The image border is not a boundary. An empty or full `mask` scores 1 if the thresholded
    prediction equals it, and 0 otherwise.
    """
    grey, target = validate_pair(prediction, mask)
    return compute_boundary_f(grey, normalize_bins(grey), target)


def _summarize_curve(adaptive: Float64Array, curve: Float64Array) -> ThresholdScores:
    return ThresholdScores(float(adaptive[0]), float(curve.mean()), float(curve.max()))
