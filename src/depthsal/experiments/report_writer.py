"""Writing a report under the overwrite policy that applies to all outputs.

Tables and plots cannot embed provenance metadata, so a hidden file in the report's directory
records the checksum of each file as it was written.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from depthsal.batch.overwrite import OverwritePolicy
from depthsal.evaluation.report.files import MANIFEST_NAME, Manifest, Report
from depthsal.evaluation.report.page import Page
from depthsal.io.digests import hash_file
from depthsal.io.writing.atomic import lock_output, write_file
from depthsal.io.writing.provenance import Provenance

CHECKSUMS_NAME = ".depthsal-seals"


@contextmanager
def open_report_writer(report: Report, overwrite: bool) -> Iterator[Callable[[Page], None]]:
    """Lock the directory of `report`, and yield a function that writes a page to it.

    Unless `overwrite` is true, a user-modified report file raises, both on entry and on writing.
    """

    def write(page: Page) -> None:
        _validate_unmodified(report, overwrite)
        report.write(page)
        checksums = {path.name: hash_file(path) for path in _list_report_files(report)}
        write_file(json.dumps(checksums), report.directory / CHECKSUMS_NAME)

    report.claim()
    with lock_output(report.directory):
        _validate_unmodified(report, overwrite)
        yield write


def _list_report_files(report: Report) -> list[Path]:
    names = Manifest.model_validate_json((report.directory / MANIFEST_NAME).read_bytes()).files
    return [report.page, *(report.directory / name for name in names)]


def _validate_unmodified(report: Report, overwrite: bool) -> None:
    if overwrite or not (report.directory / CHECKSUMS_NAME).exists():
        return
    checksums = (report.directory / CHECKSUMS_NAME).read_bytes()
    policy = OverwritePolicy(
        provenance_reader=lambda path: Provenance("", intact=hash_file(path).encode() in checksums)
    )
    policy.validate_outputs(dict.fromkeys(_list_report_files(report)))
