"""Rankings and significance tests, as in ICNet's paper (Li et al., IEEE TIP 2020)."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.polynomial.legendre import leggauss
from numpy.typing import ArrayLike

from depthsal.arrays import Float64Array
from depthsal.errors import DepthsalError
from depthsal.evaluation.scores import LOWER_IS_BETTER, Scores, average_scores

type ScoreTable = Mapping[tuple[str, str], float]
"""One method's scores, keyed by (dataset, metric)."""
_get_quadrature = cache(leggauss)


def ave_ranking(table: Mapping[str, ScoreTable]) -> dict[str, float]:
    """Return the mean ranks in {method: {(dataset, metric): score}}, over the common keys.

    Ties rank 1, 2, 2, 4.
    """
    keys = set.intersection(*(set(scores) for scores in table.values())) if table else set()
    if not keys:
        raise DepthsalError("cannot rank methods that have no (dataset, metric) key in common")

    def get_rank(method: str, key: tuple[str, str]) -> int:
        sign = -1 if key[1] in LOWER_IS_BETTER else 1
        return 1 + sum(sign * other[key] > sign * table[method][key] for other in table.values())

    return {method: sum(get_rank(method, key) for key in keys) / len(keys) for method in table}


@dataclass(frozen=True)
class PairedTest:
    """A two-sided t-test on `pictures` images: first minus second; `low` to `high` is a 95% CI."""

    pictures: int
    difference: float
    low: float
    high: float
    t: float
    p: float


def paired_t_test(first: ArrayLike, second: ArrayLike) -> PairedTest:
    """Test the (n,) scores `first` against `second` on the same n images. Equal scores give p = 1.

    Either may be (seeds, n). The seeds' variance is then pooled and added to the images', and
    Satterthwaite's formula gives the degrees of freedom.

    >>> test = paired_t_test([0.9, 0.8, 0.7], [0.8, 0.6, 0.4])
    >>> round(test.difference, 3), round(test.p, 3)
    (0.2, 0.074)
    """
    a, b = groups = [np.atleast_2d(np.asarray(scores, np.float64)) for scores in (first, second)]
    if a.ndim != 2 or a.shape[1:] != b.shape[1:] or a.shape[1] < 2:
        raise DepthsalError("a paired t-test requires both methods' scores on at least two images")
    differences = a.mean(0) - b.mean(0)
    variance, dof = float(differences.var(ddof=1)) / differences.size, differences.size - 1
    if sum_of_squares := sum(len(scores) * float(scores.mean(1).var()) for scores in groups):
        seed_dof = len(a) + len(b) - 2
        seed_variance = sum_of_squares / seed_dof * (1 / len(a) + 1 / len(b))
        seed_fraction = seed_variance / (variance := variance + seed_variance)
        dof = round(1 / ((1 - seed_fraction) ** 2 / dof + seed_fraction**2 / seed_dof))
    mean, standard_error = float(differences.mean()), math.sqrt(variance)
    zero_variance_t = math.copysign(math.inf, mean) if mean else 0.0
    t = mean / standard_error if standard_error else zero_variance_t
    margin = compute_critical_t(0.05, dof) * standard_error
    p = compute_two_sided_p(t, dof)
    return PairedTest(differences.size, mean, mean - margin, mean + margin, t, p)


def per_picture(pictures: Sequence[Scores], metric: str) -> Float64Array:
    """Return `metric` for each image's scores in `pictures`; the mean is the dataset's score.

    Max F and max E are taken at the threshold that is optimal for the whole dataset.
    """
    if metric in ("max_f", "max_e"):
        curve = metric[-1]
        best_index = getattr(average_scores(pictures).curves, curve).argmax()
        return np.array([getattr(scores.curves, curve)[best_index] for scores in pictures])
    return np.array([scores.as_dict()[metric] for scores in pictures])


def compute_two_sided_p(t: float, dof: int) -> float:
    """Return P(|T| >= |`t`|) for Student's t distribution with `dof` degrees of freedom."""
    return _integrate_tail(math.atan(abs(t) / math.sqrt(dof)), dof) / _integrate_tail(0, dof)


@cache
def compute_critical_t(p: float, dof: int) -> float:
    """Return the t statistic whose two-sided p-value is `p`, by bisection."""
    low, high, target = 0.0, math.pi / 2, p * _integrate_tail(0, dof)
    for _ in range(52):
        middle = (low + high) / 2
        low, high = (middle, high) if _integrate_tail(middle, dof) > target else (low, middle)
    return math.sqrt(dof) * math.tan(low)


def _integrate_tail(angle: float, dof: int) -> float:
    """Integrate the unnormalized t density cos(θ)^(dof − 1) from `angle`; t = √dof · tan(θ)."""
    # The density is negligible 12 standard deviations beyond `angle`.
    half_width = min(math.pi / 2 - angle, 12 / math.sqrt(dof)) / 2
    nodes, weights = _get_quadrature(96)
    return half_width * float(weights @ np.cos(angle + half_width * (nodes + 1)) ** (dof - 1))
