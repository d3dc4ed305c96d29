"""Record short training runs of the full-size networks, and update their table and plot.

    python benchmarks/full_size.py DATA RUN...

Each run's learning curve and scores are written to studies/full-size. The last checkpoint is
scored, not the one with the best validation score.
"""

import csv
import sys
import tempfile
from pathlib import Path
from statistics import fmean

from doc_tables import update_page
from matplotlib.figure import Figure
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from depthsal import Predictor
from depthsal.evaluation import METRICS
from depthsal.evaluation.report.formats import Table
from depthsal.evaluation.report.tables import make_columns, make_number_cell
from depthsal.experiments.study.records import RunScores
from depthsal.experiments.study.runner import score_dataset
from depthsal.training.checkpoint import Checkpoint
from depthsal.training.data import open_dataset
from depthsal.training.exporting import export_checkpoint
from depthsal.training.recipe import load_recipe

STUDY_DIRECTORY = Path(__file__).parents[1] / "studies" / "full-size"
MODELS = ("icnet", "cpfp")
TABLE_METRICS = ("s_measure", "max_f", "max_e", "mae")
PLOT_TITLES = {
    "loss/map": "Cross-entropy of the map",
    "validation/s_measure": "S-measure on nlpr-dev",
}
"""The title of each subplot, by its TensorBoard tag."""


def record_run(run_directory, test_sets):
    """Save the learning curve of the run in `run_directory`, and its scores on `test_sets`."""
    checkpoint = Checkpoint.read(run_directory)
    model_name = checkpoint.info.recipe.model
    events = EventAccumulator(str(run_directory / "tensorboard")).Reload()
    with (STUDY_DIRECTORY / f"{model_name}-curve.csv").open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["quantity", "update", "value"])
        for tag in sorted(events.Tags()["scalars"]):
            writer.writerows([tag, e.step, f"{e.value:.4g}"] for e in events.Scalars(tag))
    with tempfile.TemporaryDirectory() as directory:
        export_checkpoint(checkpoint, model_path := Path(directory, "model.onnx"))
        predictor = Predictor(model_path, threads=1)
        scores = [
            score_dataset(predictor, dataset, lambda items, *_: items) for dataset in test_sets
        ]
    RunScores(sets=scores).write(STUDY_DIRECTORY / f"{model_name}-scores.json")


def build_score_table():
    rows = []
    for model_name in MODELS:
        recipe = load_recipe(str(STUDY_DIRECTORY / f"{model_name}.toml"))
        paper_recipe = load_recipe(model_name)
        run_cells = [
            f"{recipe.size} of {paper_recipe.variant.size}",
            f"{recipe.sample_count:,} of {paper_recipe.sample_count:,}",
        ]
        for scores in RunScores.read(STUDY_DIRECTORY / f"{model_name}-scores.json").sets:
            score_cells = (
                make_number_cell(fmean(scores.per_image[metric])) for metric in TABLE_METRICS
            )
            rows.append([recipe.variant.description, *run_cells, scores.dataset.name, *score_cells])
    headings = "Network", "Input size", "Samples", "Dataset", *map(METRICS.get, TABLE_METRICS)
    note = "The input size and the sample count are shown with the paper's. The polarity is given."
    return Table("full-size", "", note, make_columns(*headings), rows)


def plot_learning_curves(output_path):
    figure = Figure((8, 2.8), layout="constrained")
    for axes, (tag, title) in zip(figure.subplots(1, 2), PLOT_TITLES.items(), strict=True):
        for model_name in MODELS:
            recipe = load_recipe(str(STUDY_DIRECTORY / f"{model_name}.toml"))
            lines = (STUDY_DIRECTORY / f"{model_name}-curve.csv").read_text().splitlines()
            rows = [row for row in csv.DictReader(lines) if row["quantity"] == tag]
            steps, values = [int(r["update"]) for r in rows], [float(r["value"]) for r in rows]
            axes.plot(steps, values, ".-", label=recipe.variant.description)
        axes.set(title=title, xlabel="Step")
        axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(output_path, dpi=100)


def main():
    data_directory, *run_directories = map(Path, sys.argv[1:])
    test_sets = [open_dataset(data_directory / name, "test") for name in ("nlpr-dev", "real-dev")]
    for run_directory in run_directories:
        record_run(run_directory, test_sets)
    update_page(STUDY_DIRECTORY / "README.md", [build_score_table()])
    plot_learning_curves(STUDY_DIRECTORY / "learning-curves.png")


if __name__ == "__main__":
    main()
