"""The capture times of a directory's frames, from an index file or from their names."""

import re
from collections.abc import Sequence
from decimal import Decimal
from itertools import pairwise
from pathlib import Path, PurePosixPath

from depthsal.io.pairing.filenames import parse_timestamp_ns
from depthsal.io.sources import prefix_errors

_MIN_NAME_INTERVAL_NS = 2_000_000
"""File names with closer timestamps end in a frame counter, not in a fraction of a second."""
_INDEX_ENTRY = re.compile(r"(?<!\S)(?:(\d+\.\d+)|(\d{19}))[ \t,]+([^\s,]+)")
"""Seconds as in TUM RGB-D, or nanoseconds as in EuRoC, and a path. Other integers are counters."""


def parse_name_timestamps(files: Sequence[Path]) -> list[int] | None:
    """Return the nanoseconds in the name of each of the sorted `files`, if all names have them."""
    stamps = [stamp for path in files if (stamp := parse_timestamp_ns(path.stem)) is not None]
    is_counter = any(later - earlier < _MIN_NAME_INTERVAL_NS for earlier, later in pairwise(stamps))
    return stamps if len(stamps) == len(files) and not is_counter else None


def read_index_timestamps(directory: Path) -> dict[str, int]:
    """Map the names of files in `directory` to nanoseconds, by the index files next to it.

    For a directory `rgb`, those are `associations.txt`, `rgb.csv` and `rgb.txt`.
    """
    directory, stamps = directory.resolve(), {}
    for name in ("associations.txt", f"{directory.name}.csv", f"{directory.name}.txt"):
        if (index_path := directory.parent / name).is_file():
            with prefix_errors(str(index_path)):
                text = re.sub(r"#.*", "", index_path.read_text("utf-8-sig", "replace"))
            for seconds, nanoseconds, file in _INDEX_ENTRY.findall(text):
                if (path := PurePosixPath(file)).parent.name in ("", directory.name):
                    stamps[path.name] = int(nanoseconds or Decimal(seconds).scaleb(9))
    return stamps
