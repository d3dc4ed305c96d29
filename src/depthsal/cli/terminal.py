"""Tables and progress bars in the terminal."""

from collections.abc import Iterable

import rich.box
import rich.table
from rich.console import Console
from rich.markup import escape
from rich.progress import track
from rich.text import Text

from depthsal.evaluation.report.formats import Table, format_cell, is_best


def show_progress[Item](items: Iterable[Item], title: str, total: int) -> Iterable[Item]:
    """Yield `items`, with a progress bar of `total` steps on standard error."""
    return track(items, escape(title), total, console=Console(stderr=True))


def print_table(table: Table) -> None:
    """Print `table` at full width, so that no value is truncated in a pipe or a narrow terminal."""
    rich_table = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column, is_text in zip(table.columns, table.is_text_column, strict=True):
        heading = Text(format_cell(column.full_heading))
        rich_table.add_column(heading, justify="left" if is_text else "right")
    for row in table.rows:
        rich_table.add_row(*(Text(format_cell(c), "bold" if is_best(c) else "") for c in row))
    Console(width=10_000).print(rich_table)
