"""Finding the directories that contain a dataset's images, depth maps and masks."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from depthsal.errors import DepthsalError
from depthsal.io.pairing.filenames import MODALITY_WORDS, Modality
from depthsal.io.pairing.matching import list_directory

type SplitName = Literal["train", "test"]

_DATASET_MODALITIES: tuple[Modality, ...] = ("photo", "depth", "mask")
_SPLIT_WORDS: dict[SplitName, set[str]] = {
    "train": {"train", "trainset", "training", "tr"},
    "test": {"test", "testset", "testing", "te"},
}


@dataclass(frozen=True)
class Layout:
    """A dataset's directories of RGB images, depth maps and masks."""

    image_directory: Path
    depth_directory: Path | None
    mask_directory: Path | None


def find_splits(root: Path) -> dict[SplitName | None, dict[Modality, list[Path]]]:
    """Return the directories of each split of `root` that has images. The key None is no split."""
    if not root.is_dir():
        raise DepthsalError(f"{root}: there is no such directory")
    splits: dict[SplitName | None, dict[Modality, list[Path]]] = {}
    for child in list_directory(root)[0]:
        split = _infer_split(child)
        for path in list_directory(child)[0] if split and not infer_modality(child) else [child]:
            if modality := infer_modality(path):
                splits.setdefault(split, {}).setdefault(modality, []).append(path)
    return {split: directories for split, directories in splits.items() if "photo" in directories}


def find_layout(root: Path, split: SplitName | None = None) -> Layout | None:
    """Return the directories of the dataset at `root`, or None if it has no dataset layout.

    `split` selects `trainset/RGB` or `train_images`, for example. It is required if the dataset
    has two splits, and ignored if it has none.
    """
    splits = find_splits(root)
    if not splits:
        return None
    if split in splits or None in splits:
        candidates = splits.get(split) or splits[None]
    elif split is not None:
        raise DepthsalError(f"{root} has no {split} split, only a {next(iter(splits))} split")
    elif len(splits) > 1:
        raise DepthsalError(f"{root} has a train and a test split; pass a directory with only one")
    else:
        (candidates,) = splits.values()
    selected = {}
    for modality, directories in candidates.items():
        best, *others = prefer_unprefixed(directories)
        if others:
            raise DepthsalError(f"both {best} and {others[0]} could contain the {modality} files")
        selected[modality] = best
    return Layout(selected["photo"], selected.get("depth"), selected.get("mask"))


def prefer_unprefixed(directories: list[Path]) -> list[Path]:
    """Return the `directories` without a name prefix (`GT`, not `edge_GT`), or else all of them."""
    return [directory for directory in directories if not get_name_prefix(directory)] or directories


def find_sibling_directories(directory: Path) -> dict[Modality, list[Path]]:
    """Return, by modality, the directories of the split that `directory` is or would be in."""
    directory = _resolve_dot_name(directory)
    parent = directory.parent
    siblings: dict[Modality, list[Path]] = {}
    if infer_modality(directory) and os.access(parent, os.R_OK | os.X_OK) and parent.is_dir():
        for path in list_directory(parent)[0]:
            if (modality := infer_modality(path)) and _infer_split(path) == _infer_split(directory):
                siblings.setdefault(modality, []).append(path)
    return siblings


def find_depth_directory(rgb_directory: Path) -> Path | None:
    """Return `set/depth` for `set/RGB`, `set/depth/hall` for `set/RGB/hall`, or a child `depth`."""
    rgb_directory = _resolve_dot_name(rgb_directory)
    for ancestor in (rgb_directory, *rgb_directory.parents[:2]):
        if infer_modality(ancestor) == "photo":
            siblings = find_sibling_directories(ancestor).get("depth", [])
            matches = [d for d in siblings if get_name_prefix(d) == get_name_prefix(ancestor)]
            matches = matches or [d for d in siblings if not get_name_prefix(d)]
            relative_path = rgb_directory.relative_to(ancestor)
            if len(matches) == 1 and (matches[0] / relative_path).is_dir():
                return matches[0] / relative_path
    children = list_directory(rgb_directory)[0] if os.access(rgb_directory, os.R_OK) else []
    matches = [d for d in children if infer_modality(d) == "depth" and not get_name_prefix(d)]
    return matches[0] if len(matches) == 1 else None


def infer_modality(directory: Path) -> Modality | None:
    """Return the modality that the last word of the name of `directory` indicates."""
    last_word = _split_name(_resolve_dot_name(directory))[-1]
    return next((m for m in _DATASET_MODALITIES if last_word in MODALITY_WORDS[m]), None)


def get_name_prefix(directory: Path) -> list[str]:
    """Return the words before the modality, except split names: `edge` for `test_edge_GT`."""
    split_words = set().union(*_SPLIT_WORDS.values())
    return [word for word in _split_name(directory)[:-1] if word not in split_words]


def _resolve_dot_name(path: Path) -> Path:
    """Make `.` and `..` absolute, so that they have a name. Symbolic links are not resolved."""
    return Path(os.path.abspath(path)) if path.name in ("", "..") else path  # noqa: PTH100


def _split_name(directory: Path) -> list[str]:
    name = re.sub(r"(?<=^disp)_(noc|occ)(_0)?$", "", directory.name.lower())  # KITTI's suffixes
    return re.split(r"[-_ ]", name)


def _infer_split(directory: Path) -> SplitName | None:
    name_words = set(_split_name(directory))
    return next((split for split, words in _SPLIT_WORDS.items() if words & name_words), None)
