import json

import numpy as np
import pytest
from scipy.stats import ttest_ind
from toy_datasets import write_toy_dataset

from depthsal.errors import DepthsalError
from depthsal.evaluation import Curves, protocols
from depthsal.evaluation.report.formats import format_cell
from depthsal.experiments.study.deviations import RELEVANT_ASPECTS, find_deviations
from depthsal.experiments.study.effects import estimate_effect
from depthsal.experiments.study.papers import PAPERS, plan_runs
from depthsal.experiments.study.records import (
    STORED_METRICS,
    STUDY_FILE,
    DatasetIdentity,
    DatasetScores,
    RunScores,
    StudySpec,
    get_scores_path,
)
from depthsal.experiments.study.report import StudyReport
from depthsal.experiments.study.split import split_datasets
from depthsal.io.pairing.samples import read_names
from depthsal.training.recipe import load_recipe

pytestmark = pytest.mark.integration

FULL_SCORES = np.array([0.9, 0.8, 0.7, 0.6])
NOISE = np.array([0.01, -0.01, 0.01, -0.01])


@pytest.mark.parametrize(
    ("difference", "published", "verdict"),
    [
        (-0.019, -0.1, "agrees"),
        (+0.019, -0.1, "disagrees"),
        (-0.018, -0.036, "too small to tell"),
        (-0.018, -0.037, "does not hold"),
        (-0.018, None, "too small to tell"),
    ],
)
def test_effect_classification(difference, published, verdict):
    effect = estimate_effect([FULL_SCORES + NOISE + difference], [FULL_SCORES])
    assert effect.classify(published) == verdict
    assert effect.high == pytest.approx(difference + 3.182 * 0.01155 / 2, abs=1e-5)


def test_estimate_effect_matches_two_sample_test_for_seed_variance():
    ablated, full = [-0.03, -0.05, -0.02], [0.0, 0.01, -0.015, 0.02]
    effect = estimate_effect(
        *([FULL_SCORES + offset for offset in seeds] for seeds in (ablated, full))
    )
    assert (effect.low, effect.high) == pytest.approx(
        ttest_ind(ablated, full).confidence_interval()
    )


@pytest.mark.parametrize("seeds", [1, 3])
def test_estimate_effect_covers_true_value_with_image_and_seed_variance(seeds):
    rng = np.random.default_rng(0)

    def sample_scores(count):
        return rng.normal(0, 0.03, 50) + rng.normal(0, 0.006, (count, 1))

    effects = [estimate_effect(sample_scores(seeds), sample_scores(3)) for _ in range(1000)]
    assert 0.92 < np.mean([effect.low < 0 < effect.high for effect in effects]) < 0.98


@pytest.mark.parametrize("paper", PAPERS.values(), ids=PAPERS)
def test_paper_lists_every_published_ablation_and_all_score_lower(paper):
    published = protocols.read_published_scores(paper.ablation_table)
    assert published.keys() == set(paper.labels.values()) - {"B+C+FP, no contrast loss"}
    full = published.pop(paper.full_label)
    keys = [key for key in full if key[1] == paper.primary_metric]
    assert keys
    assert all(scores[key] < full[key] for scores in published.values() for key in keys)


def test_plan_runs_changes_one_setting_per_run():
    recipe = load_recipe("cpfp")
    changes = {
        n: recipe.describe_changes(r) for n, r in plan_runs(PAPERS["cpfp"], recipe, 3).items()
    }
    assert changes.pop("full") == []
    assert [len(change) for change in changes.values()] == [1] * 10
    assert changes["b-d-fp"] == ["model was 'cpfp' and is now 'cpfp-b-d-fp'"]
    assert changes["no-contrast-loss"] == ["contrast_weight was 1.0 and is now 0.0"]
    assert changes["full-3"] == ["seed was 0 and is now 2"]


def test_plan_runs_orders_variants_before_extra_seeds():
    runs = plan_runs(PAPERS["icnet"], load_recipe("icnet"), seeds=3, ablation_seeds=2)
    assert [recipe.seed for recipe in runs.values()] == [0] * 8 + [1] * 8 + [2]
    assert (runs["no-cor-2"].model, runs["no-cor-2"].seed) == ("icnet-no-cor", 1)


@pytest.mark.parametrize("paper", PAPERS)
def test_find_deviations_lists_changes_from_paper_recipe(paper):
    def list_deviations(recipe, *names):
        datasets = [
            DatasetIdentity(name=name, count=9, polarity="dark", digest="") for name in names
        ]
        return find_deviations(
            StudySpec(paper=paper, recipe=recipe, training=datasets, tests=[], warnings=[])
        )

    assert PAPERS[paper].ablations.keys() <= RELEVANT_ASPECTS.keys()
    assert list_deviations(load_recipe(paper), "NJUD", "NLPR") == {}
    lite = list_deviations(load_recipe(f"{paper}-lite"), "mine")
    assert lite["data"] == ("NJU2K, NLPR", "mine")
    assert lite["loss of the map"] == ("cross-entropy", "cross-entropy + IoU + edges")
    assert "a mean of 0.45" in lite["depth input"][1]
    assert {"encoder", "adapters", "augmentation", "optimiser"} < lite.keys()


def split_sample_names(tmp_path, *directories):
    split = split_datasets([(tmp_path / name, name, None) for name in directories], [], lite=True)
    return [
        {dataset.name: "".join(sample.name for sample in dataset.samples) for dataset in datasets}
        for datasets in (split.training, split.tests)
    ]


def test_split_datasets_selects_measured_depth_for_lite_test_set(tmp_path):
    write_toy_dataset(tmp_path / "own", count=7)
    write_toy_dataset(tmp_path / "photos", count=2, depth=None)
    write_toy_dataset(tmp_path / "divided/train", names="ab")
    write_toy_dataset(tmp_path / "divided/test", names="c")
    assert split_sample_names(tmp_path, "own") == [{"own": "12346"}, {"own": "05"}]
    assert split_sample_names(tmp_path, "own", "photos") == [{"photos": "01"}, {"own": "0123456"}]
    assert split_sample_names(tmp_path, "divided") == [{"divided": "ab"}, {"divided": "c"}]


def test_study_records_keep_stored_json_keys():
    identity = DatasetIdentity(name="NLPR", count=1, polarity="dark", digest="")
    recipe = load_recipe("icnet")
    spec = StudySpec(
        paper="icnet", recipe=recipe, training=[identity], tests=[], warnings=["missing"]
    )
    stored = json.loads(spec.model_dump_json())
    assert (stored["gaps"], stored["training"][0]["near"]) == (["missing"], "dark")
    assert StudySpec.model_validate(stored) == spec


def write_study(directory, names, runs):
    """Write an ICNet study on NLPR with one constant score per run, and return its tables."""
    identity = DatasetIdentity(name="NLPR", count=len(names), polarity="dark", digest="")
    spec = StudySpec(
        paper="icnet",
        recipe=load_recipe("icnet"),
        training=[identity],
        tests=[identity],
        warnings=[],
    )
    spec.write(directory / STUDY_FILE)
    for run, value in runs.items():
        scores = DatasetScores(
            dataset=identity,
            names=names,
            per_image={metric: [value] * len(names) for metric in STORED_METRICS},
            side_mae=[],
            curves={name: [value] * 256 for name in Curves._fields},
        )
        RunScores(sets=[scores]).write(get_scores_path(directory, run))
    return {
        table.key: [[format_cell(key) for key in row] for row in table.rows]
        for table in StudyReport(directory).build_page().tables
    }


def test_study_report_shows_published_scores_only_for_complete_test_set(tmp_path):
    names = read_names(protocols.SPLITS["nlpr-test-300"])
    runs = {"full": 0.9, "full-2": 0.89, "no-cdc": 0.7}
    tables = write_study(tmp_path / "whole", names, runs)
    assert tables["verdicts"] == [
        # The margin is 12.706 × 0.00707 × √(1 + 1/2) = 0.110.
        [
            "ICNet w/o CDC",
            "−0.020",
            "−0.024",
            "NLPR",
            "−0.195",
            "−0.305",
            "−0.085",
            "1 and 2",
            "–",
            "agrees",
        ]
    ]
    ablations = tables["published-icnet-table3"]
    assert [row[:3] for row in ablations if row[0] == "ICNet w/o CDC"] == [
        ["ICNet w/o CDC", "published", "0.899"],
        ["ICNet w/o CDC", "measured", "0.700"],
    ]
    assert tables["published-icnet-table1"][-1][:3] == ["ICNet", "measured", "0.895"]
    assert write_study(tmp_path / "part", names[1:], runs).keys() == {
        "verdicts",
        "departures",
        "scores",
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"format": 2}', "newer depthsal"), ('{"form', "truncated"), ("[]", "not")],
)
def test_study_report_names_unreadable_record(tmp_path, text, message):
    (tmp_path / STUDY_FILE).write_text(text)
    with pytest.raises(DepthsalError, match=f"{STUDY_FILE}.*{message}"):
        StudyReport(tmp_path)
