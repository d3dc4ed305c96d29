"""A study's tables and curves, generated from its stored records alone."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path

import numpy as np

from depthsal.arrays import Float64Array
from depthsal.evaluation import METRICS, Curves, protocols
from depthsal.evaluation.report import tables
from depthsal.evaluation.report.formats import Cell, Column, Table
from depthsal.evaluation.report.page import Page
from depthsal.evaluation.report.plots import render_plots
from depthsal.evaluation.report.tables import INTERVAL_COLUMNS, make_columns, make_number_cell
from depthsal.evaluation.scores import LOWER_IS_BETTER
from depthsal.experiments.study.deviations import RELEVANT_ASPECTS, find_deviations
from depthsal.experiments.study.effects import estimate_effect
from depthsal.experiments.study.papers import FULL_MODEL, PAPERS, parse_run_name
from depthsal.experiments.study.records import (
    STORED_METRICS,
    STUDY_FILE,
    DatasetScores,
    StudySpec,
    read_scores,
)

POOLED_LABEL = "all"


class StudyReport:
    """The report of the runs that have been scored on every test set."""

    def __init__(self, study_directory: Path) -> None:
        self.spec = StudySpec.read(study_directory / STUDY_FILE)
        self.paper = PAPERS[self.spec.paper]
        self.labels = self.paper.labels
        self.dataset_names = [test.name for test in self.spec.tests]
        runs: dict[str, dict[int, dict[str, DatasetScores]]] = {name: {} for name in self.labels}
        for run, stored in read_scores(study_directory).items():
            variant, seed = parse_run_name(run)
            by_test = {t.name: scores for t in self.spec.tests if (scores := stored.find_scores(t))}
            if variant in runs and len(by_test) == len(self.dataset_names):
                runs[variant][seed] = by_test
        self.runs = {variant: seeds for variant, seeds in runs.items() if seeds}
        """Scores by variant (in the order of the paper's table), then seed, then test set."""

    def build_page(self) -> Page:
        """Return all tables and curves."""
        curves = {
            name: {
                self.labels[variant]: self._average_curves(variant, name) for variant in self.runs
            }
            for name in self.dataset_names
        }
        sections = [self.build_effects_table(), self.build_deviations_table()]
        sections += [self.build_scores_table(), *self.build_published_tables()]
        return Page(
            f"{self.paper.title} and its ablations",
            self.collect_notes(),
            [table for table in [*sections, self.build_side_output_table()] if table.rows],
            render_plots(curves, [self.labels[variant] for variant in self.runs]),
            appendices=[self.build_per_image_table()],
        )

    def collect_notes(self) -> list[str]:
        """Return notes on the training setup, and on missing images and runs."""
        spec, recipe = self.spec, self.spec.recipe
        notes = [
            f"Each run is {recipe.model} or an ablation of it, at {recipe.variant.size} pixels, "
            f"after {recipe.sample_count:,} samples from {', '.join(map(str, spec.training))}.",
            *spec.warnings,
        ]
        if pending := [variant for variant in self.labels if variant not in self.runs]:
            notes.append(f"Not run yet: {', '.join(pending)}.")
        return notes

    def build_effects_table(self) -> Table:
        """Tabulate each ablation's measured and published difference from the full model."""
        metric = self.paper.primary_metric
        paper_scores = protocols.read_published_scores(self.paper.ablation_table)
        full_scores = paper_scores[self.paper.full_label]
        keys = [key for key in full_scores if key[1] == metric]
        groups = [(test.name, [test.name]) for test in self.spec.tests if test.count > 1]
        groups += [(POOLED_LABEL, self.dataset_names)] * (len(self.dataset_names) > 1)
        deviations = find_deviations(self.spec)
        rows: list[list[Cell]] = []
        for variant in (v for v in self.paper.ablations if {v, FULL_MODEL} <= self.runs.keys()):
            row = paper_scores.get(self.labels[variant])
            published = {key[0]: row[key] - full_scores[key] for key in keys} if row else {}
            for name, names in groups:
                scores = (self._stack_scores(v, names, metric) for v in (variant, FULL_MODEL))
                effect = estimate_effect(*scores)
                smallest_drop = max(published.values(), default=None)
                claimed = published.get(protocols.normalize_dataset_name(name), smallest_drop)
                rows.append(
                    [
                        self.labels[variant],
                        *(make_number_cell(published[s], "+.3f") if row else None for s, _ in keys),
                        name,
                        *(make_number_cell(value, "+.3f") for value in vars(effect).values()),
                        f"{len(self.runs[variant])} and {len(self.runs[FULL_MODEL])}",
                        ", ".join(a for a in RELEVANT_ASPECTS[variant] if a in deviations) or None,
                        effect.classify(claimed),
                    ]
                )
        columns = [
            Column("Variant"),
            *(Column(dataset, "Published on") for dataset, _ in keys),
            *(Column(heading, "Measured") for heading in ("on", "difference")),
            *INTERVAL_COLUMNS,
            *make_columns("Seeds", "Rests most on", "Verdict"),
        ]
        note = (
            f"The variant's {METRICS[metric]} minus the full model's, each the mean of its seeds. "
            "The interval accounts for the sampling of images and, if there are several, of seeds. "
            "The published differences are from the paper's own networks and test sets. A claim "
            "does not hold if the interval contains 0 and excludes the published difference."
        )
        return Table("verdicts", "Ablation effects", note, columns, rows)

    def build_deviations_table(self) -> Table:
        """Tabulate the study's deviations from the paper's recipe."""
        rows: list[list[Cell]] = [[str(a), *pair] for a, pair in find_deviations(self.spec).items()]
        columns = make_columns("Departure", "The paper's recipe", "This study")
        note = "All of these qualify every verdict; each lists those that affect its component."
        return Table("departures", "Deviations from the paper", note, columns, rows)

    def build_scores_table(self) -> Table:
        """Tabulate each variant's scores in the paper's metrics."""
        columns = [Column("Variant")]
        cells: list[Sequence[Cell]] = [[self.labels[variant] for variant in self.runs]]
        for test in self.spec.tests:
            for metric in self.paper.metrics:
                columns.append(Column(METRICS[metric], f"{test.name} ({test.count})"))
                values = [self._average_metric(variant, test.name, metric) for variant in self.runs]
                cells.append(tables.mark_best(values, lowest=metric in LOWER_IS_BETTER))
        note = (
            "Means over each variant's seeds. Image counts are in parentheses. Lower is "
            "better for MAE; the best is in bold."
        )
        return Table("scores", "Scores", note, columns, tables.transpose_cells(cells))

    def build_published_tables(self) -> list[Table]:
        """Return the paper's two tables with measured rows, on the test sets that are complete."""
        names = {n: self._get_scores(v, n)[0].names for v in self.runs for n in self.dataset_names}
        suffix = " (lite)" * (self.spec.recipe.model != self.spec.paper)
        measured = {
            self.labels[variant] + suffix: {
                (name, metric): self._average_metric(variant, name, metric)
                for name in self.dataset_names
                for metric in STORED_METRICS
            }
            for variant in self.runs
        }
        full_scores = {self.paper.title + suffix: measured.get(self.paper.full_label + suffix, {})}
        return [
            tables.build_published_table(self.paper.ablation_table, names, measured),
            tables.build_published_table(self.paper.comparison_table, names, full_scores),
        ]

    def build_side_output_table(self) -> Table:
        """Tabulate the MAE of each deeply supervised side output."""
        rows: list[list[Cell]] = []
        for variant, name in product(self.runs, self.dataset_names):
            if errors := np.mean([s.side_mae for s in self._get_scores(variant, name)], 0).tolist():
                errors.append(self._average_metric(variant, name, "mae"))
                rows.append([self.labels[variant], name, *map(make_number_cell, errors)])
        outputs = (f"SS{n + 1}" for n in range(self.spec.recipe.variant.side_output_count + 1))
        note = "Each output is upsampled to the mask's size. The last is the final map."
        columns = make_columns("Variant", "Data set", *outputs)
        return Table("sides", "MAE of each side output", note, columns, rows)

    def build_per_image_table(self) -> Table:
        rows: list[list[Cell]] = [
            [name, self.labels[variant] + f", seed {seed}" * (seed > 1), image]
            + [make_number_cell(scores.per_image[metric][index]) for metric in STORED_METRICS]
            for variant, seeds in self.runs.items()
            for seed, datasets in sorted(seeds.items())
            for name, scores in datasets.items()
            for index, image in enumerate(scores.names)
        ]
        columns = make_columns("data_set", "method", "image", *STORED_METRICS)
        return Table("per-image", "Per-image scores", "", columns, rows)

    def _get_scores(self, variant: str, dataset: str) -> list[DatasetScores]:
        return [datasets[dataset] for datasets in self.runs[variant].values()]

    def _stack_scores(self, variant: str, datasets: Sequence[str], metric: str) -> Float64Array:
        """Return `metric` as an array (seeds, images), concatenated over `datasets`."""
        seeds = [self._get_scores(variant, name) for name in datasets]
        return np.hstack([[scores.per_image[metric] for scores in group] for group in seeds])

    def _average_metric(self, variant: str, dataset: str, metric: str) -> float:
        return float(self._stack_scores(variant, [dataset], metric).mean())

    def _average_curves(self, variant: str, dataset: str) -> Curves:
        seeds = [
            [s.curves[name] for name in Curves._fields] for s in self._get_scores(variant, dataset)
        ]
        return Curves(*np.mean(seeds, 0))
