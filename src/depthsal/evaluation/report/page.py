"""The content of a report, and its rendering as one self-contained HTML file."""

import base64
from dataclasses import dataclass, field
from importlib.metadata import version

import jinja2

from depthsal.evaluation.report import tables as report_tables
from depthsal.evaluation.report.formats import Table, format_cell, is_best
from depthsal.evaluation.report.gallery import Gallery, build_galleries
from depthsal.evaluation.report.plots import Plot, render_plots
from depthsal.evaluation.results import BenchmarkResults


@dataclass(frozen=True)
class Page:
    """The content of a report."""

    title: str
    notes: list[str]
    tables: list[Table]
    plots: list[Plot]
    galleries: dict[str, list[Gallery]] = field(default_factory=dict)
    appendices: list[Table] = field(default_factory=list)  # long tables, written only as CSV

    @classmethod
    def from_benchmark(cls, results: BenchmarkResults, *, gallery: bool = True) -> Page:
        """Build the tables and plots of `results`, and its galleries if `gallery` is true."""
        gallery_datasets = results.datasets if gallery else []
        panels = {
            d.name: {method: run.curves for method, run in results.get_runs(d).items()}
            for d in results.datasets
        }
        return cls(
            f"Benchmark on {', '.join(dataset.name for dataset in results.datasets)}",
            report_tables.collect_report_notes(results),
            report_tables.build_benchmark_tables(results),
            render_plots(panels, results.methods, results.training_overlaps),
            {d.name: build_galleries(d, results.get_runs(d)) for d in gallery_datasets},
            [report_tables.build_per_image_table(results)],
        )

    def render_html(self) -> str:
        """Return the page as HTML, with images embedded and all names escaped."""
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("depthsal.evaluation.report", "."),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters.update(text=format_cell, base64=lambda b: base64.b64encode(b).decode())
        environment.tests["best"] = is_best
        return environment.get_template("page.html").render(vars(self), version=version("depthsal"))
