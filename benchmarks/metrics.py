"""Time depthsal's metrics against PySODMetrics 1.6.2, on one core and the same arrays.

    python benchmarks/metrics.py MAPS MASKS

PySODMetrics pins older libraries than depthsal's tests use, so install it in a separate
environment.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import py_sod_metrics

from depthsal.evaluation import Accumulator
from depthsal.evaluation.maps import read_map
from depthsal.io.masks import read_mask
from depthsal.io.pairing.matching import list_files_by_stem

REPEAT_COUNT = 5
type Pairs = list[tuple[np.ndarray, np.ndarray]]
"""Pairs of a prediction and its ground-truth mask, both uint8."""


def score_with_depthsal(pairs: Pairs, weighted_f: bool) -> float:
    accumulator = Accumulator(weighted_f=weighted_f, boundary_f=False)
    for prediction, mask in pairs:
        accumulator.update(prediction, mask > 128)
    return accumulator.compute()["weighted_f" if weighted_f else "mae"]


def score_with_pysodmetrics(pairs: Pairs, weighted_f: bool) -> float:
    class_names = ["Smeasure", "Emeasure", "Fmeasure", "MAE"] + ["WeightedFmeasure"] * weighted_f
    metrics = [getattr(py_sod_metrics, name)() for name in class_names]
    for prediction, mask in pairs:
        for metric in metrics:
            metric.step(prediction, mask)
    results = [metric.get_results() for metric in metrics]
    return results[-1]["wfm" if weighted_f else "mae"]


def time_scorer(scorer: Callable[[Pairs, bool], float], pairs: Pairs, weighted_f: bool) -> float:
    """Return the CPU time per image in ms. System load affects it less than wall time."""
    start = time.process_time()
    scorer(pairs, weighted_f)
    return 1000 * (time.process_time() - start) / len(pairs)


def compare_libraries(title: str, pairs: Pairs) -> None:
    """Assert that both libraries agree on `pairs`, and print their times as table rows."""
    scorers = score_with_depthsal, score_with_pysodmetrics
    for label, weighted_f in [("S, MAE, E, F", False), ("and weighted F", True)]:
        np.testing.assert_allclose(*(scorer(pairs, weighted_f) for scorer in scorers), atol=1e-6)
        timings = [
            [time_scorer(scorer, pairs, weighted_f) for scorer in scorers]
            for _ in range(REPEAT_COUNT)
        ]
        depthsal_ms, baseline_ms = np.median(timings, axis=0)
        speedup = baseline_ms / depthsal_ms
        print(f"| {title} | {label} | {depthsal_ms:.2f} | {baseline_ms:.1f} | {speedup:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("maps", type=Path)
    parser.add_argument("masks", type=Path)
    options = parser.parse_args()
    map_paths = list_files_by_stem(options.maps)
    pairs = [
        (read_map(map_paths[name]), read_mask(path) * np.uint8(255))
        for name, path in list_files_by_stem(options.masks).items()
    ]
    # Weighted F skips the margin in which a map is exactly 0. Noise leaves no such margin.
    rng = np.random.default_rng(0)
    noisy_pairs = [
        (np.maximum(prediction, rng.integers(0, 16, prediction.shape, np.uint8)), mask)
        for prediction, mask in pairs
    ]
    print("| Maps | Metrics | depthsal, ms | PySODMetrics, ms | Ratio |\n|---|---|--:|--:|--:|")
    compare_libraries("unmodified", pairs)
    compare_libraries("with background noise", noisy_pairs)


if __name__ == "__main__":
    main()
