"""Precision-recall and F-measure curves, with one panel per dataset."""

import io
import math
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from depthsal.arrays import Float64Array
from depthsal.evaluation.histogram import THRESHOLDS
from depthsal.evaluation.report.formats import (
    OVERLAP_MARK,
    Cell,
    Column,
    Number,
    Table,
    format_cell,
)
from depthsal.evaluation.threshold_curves import Curves

type Panels = Mapping[str, Mapping[str, Curves]]  # mean curves by dataset and then method
type Overlaps = Collection[tuple[str, str]]  # each (dataset, method) with training overlap

LABELS = {"recall": "Recall", "precision": "Precision", "threshold": "Threshold", "f": "F-measure"}
FITTED_THRESHOLDS = slice(5, 251)
"""The curve indices that the axes fit. At the other thresholds, scores fall steeply."""
PANELS_PER_ROW = 3
LINE_STYLES = ("-", "--", ":", "-.")
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A name may contain dollar signs.
    "text.usetex": False,
    "pdf.fonttype": 42,  # Publishers reject Matplotlib's default, Type 3.
    "svg.fonttype": "none",
    "font.size": 9,
}


@dataclass(frozen=True)
class Plot:
    """A figure as SVG for the HTML page, and as PDF and a table in files with the stem `key`."""

    key: str
    title: str
    svg: bytes
    pdf: bytes
    table: Table


def render_plots(panels: Panels, methods: list[str], overlaps: Overlaps = ()) -> list[Plot]:
    """Render the precision-recall and F-measure plots of `panels`, with `methods` as the legend."""
    plots = []
    titled_panels = {_format_panel_title(name, overlaps): panel for name, panel in panels.items()}
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        for key, title, axes in [
            ("pr-curves", "Precision and recall", ("recall", "precision")),
            ("f-curves", "F-measure at each threshold", ("threshold", "f")),
        ]:
            figure = draw_curves(titled_panels, methods, *axes)
            svg, pdf = (_encode_figure(figure, file_format) for file_format in ("svg", "pdf"))
            names = list(dict.fromkeys(["threshold", *axes]))
            columns = [Column(heading) for heading in ("data_set", "method", *names)]
            table = Table(key, title, "", columns, _tabulate_curves(panels, names, overlaps))
            plots.append(Plot(key, title, svg, pdf, table))
    return plots


def draw_curves(panels: Panels, methods: list[str], x: str, y: str) -> Figure:
    """Plot `y` against `x`, both keys of `LABELS`, with one line style for each method."""
    columns = min(len(panels), PANELS_PER_ROW)
    rows = math.ceil(len(panels) / columns)
    legend_width = 0.8 + 0.075 * max(map(len, methods))
    height = max(3.1 * rows, 0.2 * len(methods))
    figure = Figure((3.3 * columns + legend_width, height), layout="constrained")
    lines = {}
    for panel, (dataset, method_curves) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, panel)
        for method, curves in method_curves.items():
            index = methods.index(method)
            (lines[method],) = axes.plot(
                _get_values(curves, x),
                _get_values(curves, y),
                color=f"C{index % 10}",
                linestyle=LINE_STYLES[index // 10 % len(LINE_STYLES)],
                linewidth=1.2 if index else 2,
            )
        axes.set(title=format_cell(dataset), xlabel=LABELS[x], ylabel=LABELS[y])
        xlim, ylim = (_fit_limits(method_curves.values(), name) for name in (x, y))
        axes.set(xlim=xlim, ylim=ylim)
        axes.title.set_wrap(True)
        axes.grid(alpha=0.3)
    figure.legend(
        [lines[method] for method in methods],
        [format_cell(method) for method in methods],
        loc="outside right center",
        frameon=False,
    )
    return figure


def _get_values(curves: Curves, name: str) -> Float64Array:
    return THRESHOLDS if name == "threshold" else getattr(curves, name)


def _fit_limits(all_curves: Collection[Curves], name: str) -> tuple[float, float]:
    """Return the axis limits for the values `name` of `all_curves`. They include each maximum."""
    if name == "threshold" or not all_curves:
        return 0, 1
    values = np.array([_get_values(curves, name) for curves in all_curves])
    lower, upper = values[:, FITTED_THRESHOLDS].min(), values.max()
    margin = max(0.05 * (upper - lower), 0.005)
    return lower - margin, upper + margin


def _format_panel_title(dataset: str, overlaps: Overlaps) -> str:
    """Name the methods whose training data overlaps `dataset`, as plots are used on their own."""
    methods = ", ".join(method for name, method in overlaps if name == dataset)
    return f"{dataset} ({OVERLAP_MARK} training overlap: {methods})" if methods else dataset


def _tabulate_curves(panels: Panels, names: Sequence[str], overlaps: Overlaps) -> list[list[Cell]]:
    """Return a row for each dataset, method and threshold. `names` starts with "threshold"."""
    rows: list[list[Cell]] = []
    for dataset, method_curves in panels.items():
        for method, curves in method_curves.items():
            has_overlap = (dataset, method) in overlaps
            for threshold, *scores in zip(*(_get_values(curves, n) for n in names), strict=True):
                cells = [Number(score, "", has_overlap=has_overlap) for score in scores]
                rows.append([dataset, method, Number(threshold, ""), *cells])
    return rows


def _encode_figure(figure: Figure, file_format: str) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format=file_format)
    return file.getvalue()
