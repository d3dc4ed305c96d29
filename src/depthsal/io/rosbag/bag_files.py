"""Discovery of the files that make up a bag."""

import re
from pathlib import Path

from depthsal.errors import DepthsalError, format_list
from depthsal.io.suffixes import BAG_SUFFIXES

ROS2_METADATA_NAME = "metadata.yaml"
_NAME_AND_SPLIT_INDEX = re.compile(r"(.*?)(?:_(\d+))?")
_START_TIME = re.compile(r"\d{4}(-\d\d){5}$")
"""`rosbag record --split` puts each file's start time in its name."""


def is_bag(path: Path) -> bool:
    """Return whether `path` is a bag file or a directory that contains one."""
    return _is_bag_file(path) or (path.is_dir() and any(map(_is_bag_file, path.glob("[!.]*"))))


def list_bag_files(path: Path) -> list[Path]:
    """Return the files of the bag at `path` in order. A directory of several bags is an error."""
    if not path.is_dir():
        return [path]
    splits = {file: _parse_split_name(file) for file in path.glob("[!.]*") if _is_bag_file(file)}
    if len({name for name, _ in splits.values()}) > 1 and not (path / ROS2_METADATA_NAME).exists():
        names = format_list(sorted(file.name for file in splits))
        raise DepthsalError(f"{path} contains several bags ({names}); pass one of them")
    return sorted(splits, key=lambda file: (splits[file][1], file))


def _is_bag_file(path: Path) -> bool:
    return path.name.lower().endswith(BAG_SUFFIXES) and not path.is_dir()


def _parse_split_name(path: Path) -> tuple[str, int]:
    """Return the name of the bag that `path` belongs to, and the file's index within it."""
    suffix = next(suffix for suffix in BAG_SUFFIXES if path.name.lower().endswith(suffix))
    match = _NAME_AND_SPLIT_INDEX.fullmatch(path.name[: -len(suffix)])
    assert match
    return (_START_TIME.sub("", match[1]), int(match[2])) if match[2] else (path.name, 0)
