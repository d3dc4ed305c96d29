"""A content-addressed cache of predicted saliency maps and of their scores."""

import zipfile
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import numpy as np
from PIL import Image

from depthsal.arrays import UInt8Array
from depthsal.evaluation import Curves, Scores
from depthsal.evaluation.directories import ScoredMap, score_files
from depthsal.io.digests import hash_file, make_key
from depthsal.io.writing.atomic import replace_atomically

CACHE_FORMAT = 1
"""Increment this when an entry's layout or a metric's definition changes."""


class BenchmarkCache:
    """Stores one file per entry, so that threads and interrupted runs cannot corrupt others."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory / f"v{CACHE_FORMAT}"
        self._version = version("depthsal")

    def get_map_file(self, key: str, predict: Callable[[], UInt8Array]) -> Path:
        """Return the file of the map with the output cache `key`, calling `predict` on a miss."""
        path = self._get_entry_path("maps", key, ".png")
        if not path.exists():
            with replace_atomically(path) as temporary:
                Image.fromarray(predict()).save(temporary, compress_level=1)
        return path

    def score_map(self, map_file: Path, mask_file: Path, rgb_file: Path) -> ScoredMap:
        """Return the scores of `map_file` against `mask_file`, computing them on a miss."""
        key = make_key(self._version, *map(hash_file, (map_file, mask_file, rgb_file)))
        path = self._get_entry_path("scores", key, ".npz")
        try:
            return _load_scores(path)
        except FileNotFoundError, EOFError, ValueError, KeyError, zipfile.BadZipFile:
            scored = score_files(map_file, mask_file, rgb_file)
        with replace_atomically(path) as temporary:
            np.savez(
                temporary,
                metrics=list(scored.scores.scalars),
                values=list(scored.scores.scalars.values()),
                curves=scored.scores.curves,
                flags=[scored.resized, scored.empty_mask],
            )
        return scored

    def _get_entry_path(self, category: str, key: str, suffix: str) -> Path:
        return self._directory / category / f"{key}{suffix}"


def _load_scores(path: Path) -> ScoredMap:
    with path.open("rb") as file, np.load(file) as entry:
        scalars = dict(zip(entry["metrics"].tolist(), entry["values"].tolist(), strict=True))
        return ScoredMap(Scores(scalars, Curves(*entry["curves"])), *entry["flags"].tolist())
