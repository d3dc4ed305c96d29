"""Comparison with the outputs of the MATLAB toolbox."""

import csv

import numpy as np
import pytest

from depthsal import evaluation
from depthsal.evaluation.directories import evaluate_maps, score_files
from depthsal.evaluation.maps import read_map
from depthsal.io.masks import read_mask

METHODS = ["method1", "method2"]


@pytest.fixture(scope="module")
def reference_directory(reference_data):
    return reference_data / "metric-reference"


@pytest.fixture(scope="module")
def evaluations(reference_directory):
    return {
        method: evaluate_maps(reference_directory / method, reference_directory / "gt")
        for method in METHODS
    }


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def assert_matches(scores, row):
    expected = {key: float(row[key]) for key in evaluation.METRICS if key != "boundary_f"}
    assert {key: scores[key] for key in expected} == pytest.approx(expected, abs=1e-6), row


def test_per_image_scores_match_toolbox(reference_directory, evaluations):
    expected = read_rows(reference_directory / "per-image.csv")
    assert len(expected) == 32
    for row in expected:
        assert_matches(evaluations[row["method"]].per_image[row["image"]], row)


def test_dataset_scores_match_toolbox(reference_directory, evaluations):
    for method, row in zip(METHODS, read_rows(reference_directory / "summary.csv"), strict=True):
        assert_matches(evaluations[method].total.compute(), row)


@pytest.mark.parametrize("method", METHODS)
def test_curves_match_toolbox(reference_directory, evaluations, method):
    expected = [
        row for row in read_rows(reference_directory / "curves.csv") if row["method"] == method
    ]
    for name, curve in evaluations[method].total.mean().curves._asdict().items():
        np.testing.assert_allclose(curve, [float(row[name]) for row in expected], 0, 1e-6)


def test_edge_cases_match_toolbox_individually_and_combined(reference_directory):
    cases = read_rows(reference_directory / "edge.csv")
    assert len(cases) == 13
    for row in cases:
        pair = (
            read_map(reference_directory / "edge/pred" / f"{row['case']}.png"),
            read_mask(reference_directory / "edge/gt" / f"{row['case']}.png"),
        )
        individual = {
            "s_measure": evaluation.s_measure(*pair),
            "mae": evaluation.mae(*pair),
            "weighted_f": evaluation.weighted_f_measure(*pair),
        }
        for letter, metric in [("f", evaluation.f_measure), ("e", evaluation.e_measure)]:
            individual |= {
                f"{statistic}_{letter}": v for statistic, v in metric(*pair)._asdict().items()
            }
        assert_matches(individual, row)
        assert_matches(evaluation.score(*pair).as_dict(), row)


def test_paired_t_test_matches_reference(evaluations):
    first, second = (
        [scores["s_measure"] for scores in evaluations[method].per_image.values()]
        for method in METHODS
    )
    test = evaluation.paired_t_test(second, first)
    assert (test.t, test.p) == pytest.approx((1.9504, 0.0701), abs=1e-4)


def test_per_picture_averages_to_dataset_score(reference_directory):
    image_scores = [
        score_files(reference_directory / "method1" / mask.name, mask).scores
        for mask in (reference_directory / "gt").iterdir()
    ]
    means = {key: evaluation.per_picture(image_scores, key).mean() for key in evaluation.METRICS}
    assert_matches(means, read_rows(reference_directory / "summary.csv")[0])
