"""A format-independent table, and its CSV, Markdown and LaTeX writers, which escape all text."""

import csv
import io
import re
from dataclasses import dataclass, replace
from itertools import compress, groupby

ROWS_PER_FLOAT = 40
"""A LaTeX float cannot break across pages, so a longer table is split into several."""
OVERLAP_MARK = "†"
OVERLAP_NOTE = f"{OVERLAP_MARK} This dataset overlaps the model's training data: not a test score."


@dataclass(frozen=True)
class Number:
    """A numeric cell and its displayed `text`. CSV has more digits of `value`, and no marks."""

    value: float
    text: str
    best: bool = False
    has_overlap: bool = False  # the score includes images from the model's training data
    seed_sd: float | None = None  # the standard deviation over seeds, if `value` is their mean


type Cell = str | Number | None  # None where a method has no score


@dataclass(frozen=True)
class Column:
    heading: str
    group: str = ""  # an upper heading that spans adjacent columns

    @property
    def full_heading(self) -> str:
        """The group and the heading joined, for formats with a single header row."""
        return f"{self.group} {self.heading}" if self.group else self.heading


@dataclass(frozen=True)
class Table:
    """Rows of cells under their columns, with a title and a footnote."""

    key: str  # the stem of its file names
    title: str
    note: str
    columns: list[Column]
    rows: list[list[Cell]]

    @property
    def groups(self) -> list[tuple[str, int]]:
        """The upper header row as (heading, column span) pairs; empty if no column has a group."""
        names = [column.group for column in self.columns]
        return [(name, len(list(run))) for name, run in groupby(names)] if any(names) else []

    @property
    def has_overlap(self) -> bool:
        """Whether any cell is shown with `OVERLAP_MARK`."""
        return any(has_overlap(cell) for row in self.rows for cell in row)

    @property
    def is_text_column(self) -> list[bool]:
        """For each column, whether it contains text and is therefore left-aligned."""
        return [any(isinstance(c, str) for c in column) for column in zip(*self.rows, strict=True)]


def format_cell(cell: Cell) -> str:
    """Return the text of `cell` on one line."""
    text = cell.text if isinstance(cell, Number) else "–" if cell is None else cell
    mark = OVERLAP_MARK * has_overlap(cell)
    return "".join(char if char.isprintable() else " " for char in text) + mark


def has_overlap(cell: Cell) -> bool:
    return isinstance(cell, Number) and cell.has_overlap


def is_best(cell: Cell) -> bool:
    """Return whether `cell` is the best of its column, which is shown in bold."""
    return isinstance(cell, Number) and cell.best


def _split_seed_columns(table: Table) -> Table:
    """Return `table` with an SD column after each column that has a `seed_sd`."""
    columns, cells = [], []
    for index, column in enumerate(table.columns):
        columns.append(column)
        cells.append(column_cells := [row[index] for row in table.rows])
        deviations = [c.seed_sd if isinstance(c, Number) else None for c in column_cells]
        if any(sd is not None for sd in deviations):
            columns.append(replace(column, heading=f"{column.heading} SD"))
            cells.append([None if sd is None else Number(sd, "") for sd in deviations])
    return replace(table, columns=columns, rows=[list(row) for row in zip(*cells, strict=True)])


def to_csv(table: Table) -> str:
    """Return `table` as CSV. Text that a spreadsheet would run as a formula gets a leading `'`.

    If any cell has `OVERLAP_MARK`, an extra column lists the marked columns of each row.
    """

    def format_field(cell: Cell) -> str:
        if isinstance(cell, Number):
            return f"{cell.value:.9g}"
        text = "" if cell is None else format_cell(cell)
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text

    table = _split_seed_columns(table)
    headings = [column.full_heading for column in table.columns]
    rows: list[list[Cell]] = [[*headings], *table.rows]
    if table.has_overlap:
        rows = [[*headings, "seen in training"]]
        rows += [[*row, "; ".join(compress(headings, map(has_overlap, row)))] for row in table.rows]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(format_field, row) for row in rows)
    return text.getvalue()


def to_markdown(table: Table) -> str:
    """Return `table` and its note as Markdown, with all text escaped."""

    def format_field(cell: Cell) -> str:
        text = re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", format_cell(cell))
        return f"**{text}**" if is_best(cell) else text

    rows = [
        [format_field(column.full_heading) for column in table.columns],
        ["---" if is_text else "--:" for is_text in table.is_text_column],
        *([format_field(cell) for cell in row] for row in table.rows),
    ]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows) + f"\n{format_field(table.note)}\n"


_LATEX = str.maketrans(
    {char: "\\" + char for char in "&%$#_{}"}
    # Unbraced, these would be options of a preceding \\, or start a ligature.
    | {char: f"{{{char}}}" for char in "[]*"}
    | {
        "-": "-{}",
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "`": r"\textasciigrave{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "−": "$-$",
        "±": r"$\pm$",
        OVERLAP_MARK: r"\dag{}",
    }
)


def to_latex(table: Table) -> str:
    """Return `table` as floats for a LaTeX document that loads booktabs and graphicx."""

    def format_field(cell: Cell) -> str:
        text = format_cell(cell).translate(_LATEX)
        return rf"\textbf{{{text}}}" if is_best(cell) else text

    def format_row(fields: list[str]) -> str:
        return " & ".join(fields) + r" \\"

    header = [format_row([format_field(column.heading) for column in table.columns])]
    if table.groups:
        spans = [rf"\multicolumn{{{n}}}{{c}}{{{format_field(name)}}}" for name, n in table.groups]
        rules, offset = "", 0
        for name, span in table.groups:
            rules += rf"\cmidrule(lr){{{offset + 1}-{offset + span}}}" if name else ""
            offset += span
        header = [format_row(spans), rules, *header]

    alignment = "".join("l" if is_text else "r" for is_text in table.is_text_column)
    lines = [r"% Needs \usepackage{booktabs,graphicx}"]
    for start in range(0, len(table.rows), ROWS_PER_FLOAT):
        caption = f"{table.title}, continued." if start else f"{table.title}. {table.note}"
        rows = table.rows[start : start + ROWS_PER_FLOAT]
        lines += [
            r"\begin{table*}\centering\small",
            rf"\caption{{{format_field(caption)}}}\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{alignment}}}",
            r"\toprule",
            *header,
            r"\midrule",
            *(format_row([format_field(cell) for cell in row]) for row in rows),
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table*}",
        ]
    return "\n".join(lines) + "\n"


WRITERS = {".csv": to_csv, ".md": to_markdown, ".tex": to_latex}
