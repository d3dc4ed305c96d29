"""Benchmark every bundled model, and update the generated tables of the manual.

    python benchmarks/results.py DATA [--only scores|robustness|edges|objects|tracking]

DATA contains the datasets that docs/results.md lists, `rooms`, and `real-dev/published-maps`. The
long tables are written to benchmarks/scores.md.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

from confidence import build_confidence_table
from doc_tables import update_page
from edges import build_edge_table, build_matte_table, build_video_edge_table
from identities import build_identity_table
from objects import build_object_table, build_oversegmentation_table
from robustness import build_robustness_table
from scribbles import build_scribble_table
from tracking import build_tracking_table

from depthsal import Predictor
from depthsal.evaluation import paired_t_test
from depthsal.evaluation.report.formats import Cell, Column, Table
from depthsal.evaluation.report.tables import (
    T_TEST_COLUMNS,
    build_metrics_table,
    build_t_test_table,
    make_number_cell,
    make_t_test_cells,
)
from depthsal.evaluation.results import BenchmarkDataset, BenchmarkResults
from depthsal.experiments.benchmark import Benchmark
from depthsal.experiments.methods import MapDirectory, ModelMethod
from depthsal.io.pairing.matching import list_files_by_stem
from depthsal.io.pairing.samples import find_samples
from depthsal.runtime.weights import list_bundled_models

RESULTS_PAGE = Path(__file__).parents[1] / "docs" / "results.md"
SCORES_PAGE = Path(__file__).with_name("scores.md")


def build_published_maps_table(
    results: BenchmarkResults, maps_directory: Path, cache_directory: Path
) -> Table:
    """Compare each model in `results` with each method in `maps_directory`, on shared images."""
    dataset = results.datasets[0]
    rows: list[list[Cell]] = []
    for directory in sorted(maps_directory.iterdir()):
        map_paths = list_files_by_stem(directory)
        indices = [index for index, name in enumerate(dataset.names) if name in map_paths]
        subset = replace(dataset, samples=[dataset.samples[index] for index in indices])
        baseline = MapDirectory(directory.name, directory)
        (baseline_run,) = Benchmark([subset], [baseline], cache_directory).run().runs.values()
        baseline_scores = baseline_run.get_per_image("s_measure")
        for model_name, model_run in results.get_runs(dataset).items():
            model_scores = model_run.get_per_image("s_measure")[indices]
            rows.append(
                [
                    directory.name,
                    make_number_cell(len(indices), ".0f"),
                    make_number_cell(baseline_scores.mean()),
                    model_name,
                    make_number_cell(model_scores.mean()),
                    *make_t_test_cells(paired_t_test(model_scores, baseline_scores)),
                ]
            )
    headings = ["Baseline", "Images", "Baseline S", "Model", "Model S"]
    note = "The difference is the model minus the baseline, with a paired, two-sided t-test."
    return Table("published-maps", "", note, [*map(Column, headings), *T_TEST_COLUMNS], rows)


def build_score_tables(
    data_directory: Path, datasets: list[BenchmarkDataset], predictors: dict[str, Predictor]
) -> list[Table]:
    models = [ModelMethod(name, predictor) for name, predictor in predictors.items()]
    maps_directory = data_directory / "real-dev" / "published-maps"
    # The cache starts empty, because the preprocessing code may have changed.
    with tempfile.TemporaryDirectory() as cache_directory:
        results = Benchmark(datasets, models, Path(cache_directory)).run()
        published = build_published_maps_table(results, maps_directory, Path(cache_directory))
    return [build_metrics_table(results), build_t_test_table(results), published]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=["scores", "robustness", "edges", "objects", "tracking"])
    options = parser.parse_args()
    data = options.data
    real, nlpr, ecssd = (
        BenchmarkDataset(name, find_samples(data / name), polarity)
        for name, polarity in [("real-dev", "bright"), ("nlpr-dev", "dark"), ("ecssd-dev", None)]
    )
    predictors = {name: Predictor(name, threads=1) for name in list_bundled_models()}
    main_predictors = {name: predictors[name] for name in ("accurate", "fast")}
    if options.only in (None, "scores"):
        update_page(SCORES_PAGE, build_score_tables(data, [real, nlpr, ecssd], predictors))
        update_page(RESULTS_PAGE, [build_confidence_table(data, main_predictors)])
    if options.only in (None, "robustness"):
        update_page(RESULTS_PAGE, [build_robustness_table([real, nlpr], predictors)])
    if options.only in (None, "edges"):
        update_page(RESULTS_PAGE, [build_edge_table(data, main_predictors)])
        update_page(RESULTS_PAGE, [build_matte_table(data, main_predictors)])
        update_page(RESULTS_PAGE, [build_scribble_table(data, predictors["accurate"])])
        update_page(RESULTS_PAGE, [build_video_edge_table(data, predictors["fast"])])
    if options.only in (None, "objects"):
        update_page(RESULTS_PAGE, [build_object_table(data, main_predictors)])
        update_page(RESULTS_PAGE, [build_oversegmentation_table(data, main_predictors)])
    if options.only in (None, "tracking"):
        update_page(RESULTS_PAGE, [build_tracking_table(data, predictors["fast"])])
        update_page(RESULTS_PAGE, [build_identity_table(data, predictors["fast"])])


if __name__ == "__main__":
    main()
