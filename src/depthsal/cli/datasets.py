"""The options `--names` and `--near`, which take one value per dataset."""

import os
from pathlib import Path
from typing import NamedTuple

from depthsal.errors import UsageError
from depthsal.evaluation.protocols import resolve_name_list
from depthsal.scene import Polarity

_POLARITIES: dict[str, Polarity | None] = {"auto": None, "bright": "bright", "dark": "dark"}
_SPLIT_DIRECTORY_NAMES = ("train", "trainset", "test", "testset")


class DatasetSpec(NamedTuple):
    """One dataset, with the values of `--names` and `--near` that apply to it."""

    directory: Path
    name: str
    names_file: Path | None
    polarity: Polarity | None


def resolve_dataset_options(
    directories: list[Path], names: list[str], near: list[str], validation: Path | None = None
) -> list[DatasetSpec]:
    """Return a spec for each of `directories`, then for `validation`, which ignores `names`."""
    dataset_names = [_get_dataset_name(directory) for directory in directories]
    names_values = _assign_values("--names", names, dataset_names)
    names_files = {name: resolve_name_list(value) for name, value in names_values.items()}
    if validation:
        directories = [*directories, validation]
        dataset_names.append(_get_dataset_name(validation))
    near_values = _assign_values("--near", near, dataset_names)
    if unknown := set(near_values.values()) - set(_POLARITIES):
        expected = f"auto, bright or dark, alone or after {dataset_names[0]}="
        raise UsageError(f"--near expects {expected}, got {min(unknown)}")
    return [
        DatasetSpec(path, name, names_files.get(name), _POLARITIES[near_values.get(name, "auto")])
        for name, path in zip(dataset_names, directories, strict=True)
    ]


def _get_dataset_name(directory: Path) -> str:
    """Return the name of `directory`, or its parent's for a split: `NLPR/testset` gives NLPR."""
    path = Path(os.path.abspath(directory))  # noqa: PTH100 - resolve() would follow symlinks
    return path.parent.name if path.name.lower() in _SPLIT_DIRECTORY_NAMES else path.name


def _assign_values(flag: str, values: list[str], dataset_names: list[str]) -> dict[str, str]:
    """Map each dataset name to its `DATASET=VALUE` in `values`, or else to the bare `VALUE`."""
    assigned: dict[str | None, str] = {}
    for value in values:
        name = next((name for name in dataset_names if value.startswith(f"{name}=")), None)
        if name in assigned:
            raise UsageError(f"{flag} is specified twice; pass DATASET=VALUE once per dataset")
        assigned[name] = value.removeprefix(f"{name}=") if name else value
    resolved = {name: assigned.get(name, assigned.get(None)) for name in dataset_names}
    return {name: value for name, value in resolved.items() if value is not None}
