"""All metrics of an image at once, and their averages over a dataset."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from depthsal.errors import DepthsalError
from depthsal.evaluation.histogram import BIN_COUNT, Histogram, validate_pair
from depthsal.evaluation.spatial_metrics import (
    compute_boundary_f,
    compute_s_measure,
    compute_weighted_f,
)
from depthsal.evaluation.threshold_curves import Curves, compute_adaptive_scores, compute_curves

METRICS = {
    "s_measure": "S",
    "weighted_f": "weighted F",
    "mae": "MAE",
    "adaptive_f": "adaptive F",
    "mean_f": "mean F",
    "max_f": "max F",
    "adaptive_e": "adaptive E",
    "mean_e": "mean E",
    "max_e": "max E",
    "boundary_f": "boundary F",
}
"""Each metric's key and its heading in tables."""
MAIN_METRICS = ("s_measure", "max_f", "max_e", "mae")
"""The metrics by which ICNet's paper ranks and tests methods."""
LOWER_IS_BETTER = frozenset({"mae"})


@dataclass(frozen=True, eq=False)
class Scores:
    """One image's `curves` and other metrics (`scalars`, by key), or their means over several."""

    scalars: dict[str, float]
    curves: Curves

    def as_dict(self) -> dict[str, float]:
        """Return every metric by key. A dataset's mean and max are those of its averaged curve."""
        f, e = self.curves.f, self.curves.e
        curve_scores = {"mean_f": f.mean(), "max_f": f.max(), "mean_e": e.mean(), "max_e": e.max()}
        values = self.scalars | curve_scores
        return {key: float(values[key]) for key in METRICS if key in values}


def score(
    prediction: ArrayLike, mask: ArrayLike, *, weighted_f: bool = True, boundary_f: bool = True
) -> Scores:
    """Return all metrics of `prediction` (H, W) against the bool `mask`.

    `weighted_f` and `boundary_f` cost more than all other metrics together, and can be disabled.
    """
    grey, target = validate_pair(prediction, mask)
    histogram = Histogram.from_map(grey, target)
    adaptive = compute_adaptive_scores(histogram)
    scalars = {
        "s_measure": compute_s_measure(histogram),
        "mae": histogram.mae,
        "adaptive_f": float(adaptive.f[0]),
        "adaptive_e": float(adaptive.e[0]),
    }
    if weighted_f:
        scalars["weighted_f"] = compute_weighted_f(grey, histogram.bin_values, target)
    if boundary_f:
        scalars["boundary_f"] = compute_boundary_f(grey, histogram.bin_values, target)
    return Scores(scalars, compute_curves(histogram))


class Accumulator:
    """Scores a dataset one image at a time, in constant memory. `images` is the count so far.

    >>> accumulator = Accumulator()
    >>> mask = np.eye(4, dtype=bool)
    >>> accumulator.update(mask * 0.9, mask)
    >>> accumulator.compute()["mae"]
    0.0
    """

    def __init__(self, *, weighted_f: bool = True, boundary_f: bool = True) -> None:
        self._options = {"weighted_f": weighted_f, "boundary_f": boundary_f}
        self.reset()

    def reset(self) -> None:
        """Discard the accumulated scores."""
        self.images = 0
        self._scalars: dict[str, float] = defaultdict(float)
        self._curves = np.zeros((len(Curves._fields), BIN_COUNT))

    def update(self, prediction: ArrayLike, mask: ArrayLike) -> None:
        """Score `prediction` against `mask`: one image (H, W), or (B, H, W) or (B, 1, H, W)."""
        maps, masks = np.asarray(prediction), np.asarray(mask)
        if maps.ndim <= 2 or maps.shape != masks.shape:
            self.add(score(maps, masks, **self._options))
        elif maps.ndim == 3 or maps.shape[1:-2] == (1,):
            for index in np.ndindex(maps.shape[:-2]):
                self.update(maps[index], masks[index])
        else:
            raise DepthsalError(f"a batch must be (B, H, W) or (B, 1, H, W), got {maps.shape}")

    def add(self, scores: Scores) -> None:
        """Add the `scores` of an image that was scored elsewhere, such as on another thread."""
        self.images += 1
        for key, value in scores.scalars.items():
            self._scalars[key] += value
        self._curves += scores.curves

    def mean(self) -> Scores:
        """Return the mean scores and curves of the accumulated images."""
        if not self.images:
            raise DepthsalError("no image has been scored")
        scalars = {key: total / self.images for key, total in self._scalars.items()}
        return Scores(scalars, Curves(*self._curves / self.images))

    def compute(self) -> dict[str, float]:
        """Return the dataset's metrics by key."""
        return self.mean().as_dict()


def average_scores(image_scores: Iterable[Scores]) -> Scores:
    """Return the mean of each metric and each curve over `image_scores`."""
    accumulator = Accumulator()
    for scores in image_scores:
        accumulator.add(scores)
    return accumulator.mean()
