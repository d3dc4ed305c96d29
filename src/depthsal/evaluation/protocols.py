"""The standard test sets, their split files, and the scores that papers published on them."""

import csv
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from depthsal.errors import UsageError
from depthsal.io.pairing.samples import read_names

DATA_DIRECTORY = Path(__file__).parent / "data"
SPLITS = {path.stem: path for path in sorted((DATA_DIRECTORY / "splits").glob("*.txt"))}
"""The bundled split files by name, such as `nju2k-test-485`."""

COMPARISON_TABLES = {
    "icnet-table1": "ICNet's paper (Li et al., 2020)",
    "cpfp-table1": "CPFP's paper (Zhao et al., 2019)",
    "recent": "later papers",
}
"""The sources of published method comparisons. Some scores conflict, so they are never merged."""
ABLATION_TABLES = {"icnet-table3": "ICNet's ablation table", "cpfp-table2": "CPFP's ablation table"}
_PAPER_TABLES = ("icnet-table1", "cpfp-table1", *ABLATION_TABLES)

_ALIASES = {
    "NJU2K": ("nju2k", "nju2000", "njud"),
    "NLPR": ("nlpr", "rgbd1000"),
    "STEREO": ("stereo", "stere", "stere1000", "stereo1000", "ssb", "ssb1000"),
    "LFSD": ("lfsd",),
    "DES": ("des", "rgbd135"),
    "SIP": ("sip",),
    "ECSSD": ("ecssd",),
    "DUTS-TE": ("duts", "dutste", "dutstest"),
    "NYU": ("nyu", "nyu2", "nyuv2", "nyud", "nyud2", "nyudv2", "nyudepth", "nyudepthv2"),
}


@dataclass(frozen=True)
class Protocol:
    """A complete test set, and the published tables that report scores on it."""

    dataset: str
    image_count: int
    tables: tuple[str, ...]
    split: str | None = None  # a key of `SPLITS`; if None, matched by directory name and size

    def format_caveat(self, table: str) -> str:
        """Return a note on how the images behind `table` may differ from this test set."""
        if self.split is None:
            return f"{self.dataset} was recognised by its name and its {self.image_count} images."
        if table in _PAPER_TABLES:
            return (
                f"{self.dataset} uses the split {self.split}. The paper sampled as many images "
                "at random and did not release its split, so its test set may differ."
            )
        return f"{self.dataset} uses the split {self.split}."


PROTOCOLS = (
    Protocol("NJU2K", 485, _PAPER_TABLES, "nju2k-test-485"),
    Protocol("NJU2K", 500, ("recent",), "nju2k-test-500"),
    Protocol("NLPR", 300, (*_PAPER_TABLES, "recent"), "nlpr-test-300"),
    Protocol("STEREO", 1000, (*_PAPER_TABLES, "recent")),
    Protocol("LFSD", 100, (*_PAPER_TABLES, "recent")),
    Protocol("DES", 135, (*_PAPER_TABLES, "recent")),
    Protocol("SIP", 929, ("recent",)),
    Protocol("ECSSD", 1000, ("recent",)),
    Protocol("DUTS-TE", 5019, ("recent",)),
)


def normalize_dataset_name(dataset: str) -> str:
    """Return the canonical spelling of `dataset`, so that `NJUD` and `nju2k` compare equal."""
    stem = re.sub(r"[-_ ]", "", dataset.casefold())
    return next((name for name, aliases in _ALIASES.items() if stem in aliases), stem)


def recognise_protocol(dataset: str, names: Collection[str]) -> Protocol | None:
    """Return the protocol whose complete test set is the image `names` of `dataset`, if any."""
    for protocol in PROTOCOLS:
        if len(names) != protocol.image_count:
            continue
        if protocol.split is None:
            if normalize_dataset_name(dataset) == protocol.dataset:
                return protocol
        elif set(names) == set(read_names(SPLITS[protocol.split])):
            return protocol
    return None


def count_training_overlaps(names: Collection[str]) -> dict[str, int]:
    """Return the number of `names` in each bundled training split that contains any."""
    splits = [split for split in SPLITS if "-train-" in split]
    counts = {split: len(set(names) & set(read_names(SPLITS[split]))) for split in splits}
    return {split: count for split, count in counts.items() if count}


def resolve_name_list(file_or_split: str) -> Path:
    """Return `file_or_split` as a path if it is a file, and otherwise the bundled split's file."""
    if (path := Path(file_or_split)).is_file():
        return path
    if file_or_split in SPLITS:
        return SPLITS[file_or_split]
    raise UsageError(f"{file_or_split} is neither a file nor a bundled split: {', '.join(SPLITS)}")


def read_published_scores(table: str) -> dict[str, dict[tuple[str, str], float]]:
    """Return a bundled `table`, such as `icnet-table3`, by method and then (dataset, metric)."""
    scores: dict[str, dict[tuple[str, str], float]] = {}
    with (DATA_DIRECTORY / "published" / f"{table}.csv").open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            key = (normalize_dataset_name(row["dataset"]), row["metric"])
            scores.setdefault(row["method"], {})[key] = float(row["value"])
    return scores
