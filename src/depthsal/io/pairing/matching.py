"""Listing a directory, and matching its files to images by name, never by order."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable
from pathlib import Path
from typing import NamedTuple

from depthsal.errors import DepthsalError
from depthsal.io.pairing.filenames import (
    Modality,
    count_modality_words,
    fold_name,
    list_key_prefixes,
    parse_sample_key,
    parse_timestamp,
    split_stem,
    strip_modality_suffix,
)
from depthsal.io.recordings.timeline import compute_time_tolerance, pair_by_time
from depthsal.io.suffixes import DEPTH_SUFFIXES

type _Candidates = dict[str, list[Path]]


class Matches(NamedTuple):
    """The result of matching a directory's files to image names."""

    paired_files: dict[str, Path]
    missing_names: list[str]
    unmatched_files: list[Path]


def list_directory(directory: Path) -> tuple[list[Path], list[Path]]:
    """Return the sorted non-hidden subdirectories of `directory`, and its other entries."""
    try:
        with os.scandir(directory) as scan:
            entries = sorted((e.name, _is_directory(e)) for e in scan if not e.name.startswith("."))
    except OSError as error:
        raise DepthsalError(f"{directory}: {error.strerror}") from error
    return (
        [directory / name for name, is_directory in entries if is_directory],
        [directory / name for name, is_directory in entries if not is_directory],
    )


def list_files(directory: Path, suffixes: frozenset[str] = DEPTH_SUFFIXES) -> list[Path]:
    """Return the sorted non-hidden files of `directory` with one of `suffixes`, ignoring case."""
    return [path for path in list_directory(directory)[1] if path.suffix.lower() in suffixes]


def get_file_error(path: Path) -> str:
    """Return an error message if the directory entry `path` is not a regular file, or else ""."""
    if path.is_file():
        return ""
    if path.exists():
        return f"{path}: it is a pipe or a device, not a file"
    return f"{path}: it is a broken symbolic link"


def list_files_by_stem(
    directory: Path, suffixes: frozenset[str] = DEPTH_SUFFIXES
) -> dict[str, Path]:
    """Return the result of `list_files` by stem. Raise `DepthsalError` for a duplicate stem."""
    files: dict[str, Path] = {}
    for path in list_files(directory, suffixes):
        if path.exists() and (error := get_file_error(path)):
            raise DepthsalError(error)  # opening a pipe would block indefinitely
        if (other := files.setdefault(path.stem, path)) != path:
            raise DepthsalError(f"{other} and {path.name} have the same name; remove or rename one")
    return files


def match_directory(
    names: Collection[str],
    directory: Path,
    modality: Modality,
    suffixes: frozenset[str] = DEPTH_SUFFIXES,
) -> Matches:
    """Apply `match_files` to the image `names` and the files of `directory`."""
    files = list_files_by_stem(directory, suffixes)
    matches = match_files(names, files, modality)
    missing_names = [name for name in names if name not in matches]
    return Matches(matches, missing_names, sorted({*files.values()} - {*matches.values()}))


def match_files(
    names: Iterable[str], files: dict[str, Path], modality: Modality
) -> dict[str, Path]:
    """Return the file that `find_candidates` gives for each of `names`. A tie is an error."""
    matches = {}
    for name, (path, *ties) in find_candidates(names, files.values(), modality).items():
        if ties:
            raise DepthsalError(f"both {path} and {ties[0].name} could be the {modality} of {name}")
        matches[name] = path
    return matches


def find_candidates(names: Iterable[str], files: Iterable[Path], modality: Modality) -> _Candidates:
    """Return the best-matching `files` for each of the image `names` that has any.

    All pairing uses this rule. It tries, in order: the exact stem; the stem without a suffix for
    `modality`; the sample key; the sample key with a suffix that a tool appended; and, for depth,
    the nearest timestamp. Each stage sees only what the earlier ones left unmatched, and only the
    last can assign one file to two names.

    >>> files = [Path("depth1.png"), Path("img2-dpt.png")]
    >>> [paths[0].name for paths in find_candidates(["img1", "img2"], files, "depth").values()]
    ['depth1.png', 'img2-dpt.png']
    """
    names, files = list(dict.fromkeys(names)), list(files)
    candidates: _Candidates = {}
    unused = files

    def normalize_stem(stem: str) -> str:
        return fold_name(strip_modality_suffix(strip_modality_suffix(stem, modality), "photo"))

    stages: list[Callable[[list[str]], _Candidates]] = [
        lambda pending: _match_by_key(pending, unused, str),
        lambda pending: _match_by_key(pending, unused, normalize_stem),
        lambda pending: _match_by_key(pending, unused, parse_sample_key),
        lambda pending: _match_by_prefix({*pending}, unused, names, files, modality),
    ]
    if modality == "depth":
        stages.append(lambda pending: _match_by_timestamp({*pending}, {*unused}, names, files))
    for stage in stages:
        if len(candidates) == len(names) or not unused:
            break
        matches = stage([name for name in names if name not in candidates])
        matched = {path for paths in matches.values() for path in paths}
        unused = [path for path in unused if path not in matched]
        candidates |= matches
    return {name: candidates[name] for name in names if name in candidates}


def _is_directory(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a symbolic link loop
        return False


def _match_by_key(
    names: list[str], files: list[Path], to_key: Callable[[str], Hashable]
) -> _Candidates:
    files_by_key = defaultdict(list)
    for path in files:
        files_by_key[to_key(path.stem)].append(path)
    keys = {name: to_key(name) for name in names}
    counts = Counter(keys.values())
    # Names that share a key are ambiguous, so they get no file.
    return {n: files_by_key[k] for n, k in keys.items() if counts[k] == 1 and k in files_by_key}


def _match_by_prefix(
    pending: set[str], unused: list[Path], names: list[str], files: list[Path], modality: Modality
) -> _Candidates:
    """Assign each `unused` file to the longest of `names` that is its prefix, if `pending`.

    The suffix must indicate `modality`, or be common to half the `files`: `cat_big` is not `cat`.
    """
    if modality == "photo":  # the names in a name list are complete
        return {}
    names_by_key = defaultdict(list)
    for name in names:
        names_by_key[parse_sample_key(name)].append(name)
    if len(names) > 1:
        names_by_key.pop((), None)  # the empty key of `color.jpg` is a prefix of every key
    keys = {path: parse_sample_key(path.stem) for path in files}
    suffix_counts = Counter(key[len(p) :] for key in keys.values() for p in list_key_prefixes(key))
    scored: dict[str, list[tuple[bool, Path]]] = defaultdict(list)
    for path in unused:
        key = keys[path]
        prefix = next((p for p in (key, *list_key_prefixes(key)) if p in names_by_key), key)
        if prefix == key or len(names_by_key[prefix]) > 1 or names_by_key[prefix][0] not in pending:
            continue
        name = names_by_key[prefix][0]
        has_word = count_modality_words(path.stem, modality) > count_modality_words(name, modality)
        starts_with_name = split_stem(path.stem)[: len(split_stem(name))] == split_stem(name)
        is_common_suffix = 2 * suffix_counts[key[len(prefix) :]] >= len(files)
        if has_word or (prefix and starts_with_name and is_common_suffix):
            scored[name].append((has_word, path))
    # A file whose suffix names the modality outranks one whose suffix is merely common.
    return {name: [p for s, p in scores if s == max(scores)[0]] for name, scores in scored.items()}


def _match_by_timestamp(
    pending: set[str], unused: set[Path], names: list[str], files: list[Path]
) -> _Candidates:
    images = sorted((t, name) for name in names if (t := parse_timestamp(name)) is not None)
    depths = sorted((t, p) for p in files if (t := parse_timestamp(p.stem)) is not None)
    tolerance = compute_time_tolerance((time for time, _ in images), (time for time, _ in depths))
    pairs = pair_by_time(images, (depth for depth in depths if depth[1] in unused), tolerance)
    return {name: [path] for _, name, path in pairs if path and name in pending}
