"""The paths of a report's files, and writing them without overwriting unrelated files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from depthsal.errors import UsageError
from depthsal.evaluation.report.formats import WRITERS, to_csv
from depthsal.evaluation.report.page import Page
from depthsal.io.writing.atomic import write_file

MANIFEST_NAME = ".depthsal-report"
"""The file that marks a directory as a report, whose listed files may be overwritten."""


class Manifest(BaseModel):
    """The names of the files that the latest run wrote."""

    format: Literal[1] = 1
    files: list[str] = []


@dataclass(frozen=True)
class Report:
    """The location of a report on disk."""

    page: Path
    directory: Path  # the directory of the tables and plots

    @classmethod
    def from_target(cls, target: Path) -> Report:
        """Resolve `target`: `NAME.html` plus `NAME-files/`, or a directory with `report.html`."""
        if target.suffix.lower() in (".html", ".htm"):
            report = cls(target, target.with_name(f"{target.stem}-files"))
        else:
            report = cls(target / "report.html", target)
        if report._read_manifest() is None:
            directory = report.directory
            in_use = directory.exists() and (not directory.is_dir() or any(directory.iterdir()))
            if in_use or report.page.exists():
                raise UsageError(
                    f"{directory if in_use else report.page} exists and is not an earlier "
                    "report; choose a new name or an empty directory"
                )
        return report

    def claim(self) -> None:
        """Write an empty manifest, so that an interrupted run can resume in this directory."""
        if not (self.directory / MANIFEST_NAME).exists():
            write_file(Manifest().model_dump_json(), self.directory / MANIFEST_NAME)

    def write(self, page: Page) -> None:
        """Write `page` with its tables and plots, and delete the previous run's other files."""
        files: dict[str, str | bytes] = {
            table.key + suffix: writer(table)
            for table in page.tables
            for suffix, writer in WRITERS.items()
        }
        files |= {f"{plot.key}.pdf": plot.pdf for plot in page.plots}
        long_tables = [*page.appendices, *(plot.table for plot in page.plots)]
        files |= {f"{table.key}.csv": to_csv(table) for table in long_tables}

        # A stale table could be mistaken for a result of this run.
        stale = set((self._read_manifest() or Manifest()).files) - set(files)
        for path in self.directory.glob("*"):
            if path.name in stale:
                path.unlink()
        write_file(Manifest(files=list(files)).model_dump_json(), self.directory / MANIFEST_NAME)
        for name, content in files.items():
            write_file(content, self.directory / name)
        write_file(page.render_html(), self.page)

    def _read_manifest(self) -> Manifest | None:
        try:
            return Manifest.model_validate_json((self.directory / MANIFEST_NAME).read_bytes())
        except OSError, ValidationError:
            return None
