"""Validation of output paths before a run, which protects inputs, datasets and users' files."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from depthsal.batch.overwrite import OverwritePolicy
from depthsal.errors import UsageError, format_list
from depthsal.io.discovery.file_types import get_file_identity, is_output_file
from depthsal.io.pairing.filenames import fold_name
from depthsal.io.pairing.layouts import (
    find_sibling_directories,
    get_name_prefix,
    infer_modality,
    prefer_unprefixed,
)
from depthsal.io.pairing.matching import list_files
from depthsal.io.writing.provenance import read_provenance

_SAMPLE_FILE_COUNT = 20
"""The number of files that are inspected to decide whether a directory contains inputs."""


def validate_replaceable(output_paths: Sequence[Path], hint: str) -> None:
    """Apply the overwrite policy for a command without `--overwrite`. Errors end with `hint`."""
    _validate_file_types(output_paths)
    OverwritePolicy(hint=hint).validate_outputs(dict.fromkeys(output_paths))


def validate_no_user_files(output_paths: Sequence[Path], overwrite: bool) -> None:
    """Raise `UsageError` if `output_paths` has existing files and none was written by depthsal.

    Among earlier outputs, such a file is one that the user edited, and only its own job fails.
    """
    if not any(map(read_provenance, output_paths)):
        OverwritePolicy(overwrite).validate_outputs(dict.fromkeys(output_paths))


def validate_distinct_outputs(input_output_paths: Iterable[tuple[Path, Path]]) -> None:
    """Raise `UsageError` if two inputs have output paths that collide on any file system."""
    inputs_by_output: dict[str, Path] = {}
    for source, output in input_output_paths:
        if (other := inputs_by_output.setdefault(fold_name(str(output)), source)) != source:
            hint = (
                "rename one. If one is the other's depth, end its name in _depth"
                if other.parent == source.parent
                else "pass their directories as the inputs, which then get a subdirectory each"
            )
            raise UsageError(f"{other} and {source} would both be written to {output}; {hint}")


def validate_output_paths(
    output_paths: Sequence[Path], input_files: Iterable[object], input_directories: Sequence[Path]
) -> None:
    """Reject `output_paths` in `input_files`, `input_directories` or a dataset, and non-files."""
    if overwritten := _find_same_files(output_paths, input_files):
        raise UsageError(f"the output would overwrite the input {format_list(overwritten)}")
    parents = sorted({path.parent for path in output_paths})
    if clashes := _find_same_files(parents, input_directories):
        raise UsageError(f"{clashes[0]} contains the inputs; use a separate output directory")
    for directory in sorted({path for parent in parents for path in (parent, *parent.parents[:1])}):
        for alias in {directory, directory.resolve()}:
            # The output of a single image may be written next to that image.
            is_allowed = not input_directories and infer_modality(alias) == "photo"
            if not is_allowed and (conflict := _explain_dataset_conflict(alias)):
                hint = "with another name" if directory in parents else "outside it"
                raise UsageError(f"{directory} {conflict}; use an output directory {hint}")
    _validate_file_types(output_paths)


def _validate_file_types(output_paths: Sequence[Path]) -> None:
    """Raise `UsageError` if one of `output_paths` is not a regular file or has a file as parent."""
    for directory in {path.parent for path in output_paths}:
        ancestor = next(path for path in (directory, *directory.parents) if os.path.lexists(path))
        if not os.path.isdir(ancestor):  # noqa: PTH112
            raise UsageError(f"cannot write outputs into {ancestor}, which is a file")
    if invalid := [path for path in output_paths if path.exists() and not path.is_file()]:
        raise UsageError(f"output path exists and is not a regular file: {format_list(invalid)}")


def _explain_dataset_conflict(directory: Path) -> str:
    """Return how writing outputs into `directory` would corrupt a dataset's layout, or ""."""
    modality, siblings = infer_modality(directory), find_sibling_directories(directory)
    if modality is None or "photo" not in siblings or (modality == "photo" and len(siblings) == 1):
        return ""
    others = [path for path in siblings.get(modality, []) if path.name != directory.absolute().name]
    matches = prefer_unprefixed([directory, *others])
    files = list_files(directory)[:_SAMPLE_FILE_COUNT] if directory.is_dir() else []
    if 2 * sum(map(is_output_file, files)) < len(files):
        return f"contains the inputs of a dataset, its {modality} files"
    if directory in matches and len(matches) > 1 and not files:
        return f"would be a second directory of {modality} files next to {matches[1]}"
    if modality == "depth" and not others and not get_name_prefix(directory):
        return f"would be detected as the depth of {siblings['photo'][0]}"
    return ""


def _find_same_files(paths: Iterable[Path], others: Iterable[object]) -> list[Path]:
    """Return those `paths` that refer to the same file as one of `others`, e.g. through a link."""
    identities = {path: identity for path in paths if (identity := get_file_identity(path))}
    other_paths = (other for other in others if isinstance(other, str | Path))
    other_identities = set(map(get_file_identity, other_paths)) if identities else set()
    return [path for path, identity in identities.items() if identity in other_identities]
