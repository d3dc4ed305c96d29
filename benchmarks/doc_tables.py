"""Update a Markdown page's generated tables, between `<!-- table: KEY -->` and `<!-- end -->`."""

from collections.abc import Iterable
from pathlib import Path

from depthsal.evaluation.report.formats import Table, to_markdown
from depthsal.io.writing.atomic import replace_atomically


def replace_tables(text: str, tables: Iterable[Table]) -> str:
    """Return `text` with each of `tables` between the markers for its key."""
    for table in tables:
        start, end = f"<!-- table: {table.key} -->\n", "<!-- end -->"
        prefix, remainder = text.split(start)
        text = f"{prefix}{start}{to_markdown(table)}{end}{remainder.split(end, 1)[1]}"
    return text


def update_page(page_path: Path, tables: Iterable[Table]) -> None:
    """Replace `tables` in the file at `page_path`, atomically."""
    text = replace_tables(page_path.read_text(encoding="utf-8"), tables)
    with replace_atomically(page_path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")
