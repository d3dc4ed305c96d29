"""Listing a dataset's samples (image, depth file and mask), and reading lists of their names."""

import re
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath

from depthsal.errors import DepthsalError, format_list
from depthsal.io.pairing.filenames import Modality, parse_sample_key
from depthsal.io.pairing.layouts import SplitName, find_layout
from depthsal.io.pairing.matching import list_files_by_stem, match_directory, match_files
from depthsal.io.sources import open_file, read_text
from depthsal.io.suffixes import DEPTH_SUFFIXES, IMAGE_SUFFIXES

LABELS_DIRECTORY = "labels"
_FIELD_SEPARATOR = re.compile(r"[,;\t]|(?<=\.jpg|\.png|\.bmp|jpeg) |\s#.*", re.IGNORECASE)
"""A space separates fields only after a file suffix, because names may contain spaces."""


@dataclass(frozen=True)
class Sample:
    """The files of one sample of a dataset."""

    name: str
    image: Path
    depth: Path | None
    mask: Path


def find_samples(
    root: Path, names: Path | None = None, split: SplitName | None = None, *, labels: bool = False
) -> list[Sample]:
    """Return the samples of the dataset at `root`, sorted by name, without opening any image.

    `names` is a name list that selects a subset. With `labels`, each `mask` is an instance label
    map. An unpaired file is an error, so that no run silently uses fewer samples than expected.
    """
    layout = find_layout(root, split)
    if layout and labels:
        layout = replace(layout, mask_directory=layout.image_directory.parent / LABELS_DIRECTORY)
        if not (layout.mask_directory and layout.mask_directory.is_dir()):
            raise DepthsalError(f"{root} has no directory {LABELS_DIRECTORY} of instance labels")
    if layout is None or layout.mask_directory is None:
        raise DepthsalError(
            f"{root} is not a dataset: it needs a directory of images (RGB, Image, ...) "
            "and one of masks (GT, Mask, ...), and may have one of depth maps (depth)"
        )
    images = list_images(layout.image_directory, names)
    masks = match_all_images(images, layout.mask_directory, "mask", allow_extra=names is not None)
    depths = match_all_images(images, layout.depth_directory, "depth")
    return [Sample(name, images[name], depths.get(name), masks[name]) for name in sorted(images)]


def match_all_images(
    images: dict[str, Path], directory: Path | None, modality: Modality, *, allow_extra: bool = True
) -> dict[str, Path]:
    """Return the file in `directory` for each of `images`, or nothing if `directory` is None."""
    if directory is None:
        return {}
    paired_files, missing_names, unmatched_files = match_directory(images, directory, modality)
    if missing_names:
        listing = format_list(images[name].name for name in missing_names)
        raise DepthsalError(f"{directory} has no {modality} file for {listing}")
    if unmatched_files and not allow_extra:
        listing = format_list(path.name for path in unmatched_files)
        raise DepthsalError(f"{directory} has {modality} files without an image: {listing}")
    return paired_files


def list_images(directory: Path, list_path: Path | None) -> dict[str, Path]:
    """Return the images of `directory` by stem: all, or every name listed in `list_path`."""
    if not (files := list_files_by_stem(directory, IMAGE_SUFFIXES)):
        raise DepthsalError(f"{directory} contains no images")
    if list_path is None:
        return files
    names = read_names(list_path)
    matches = match_files(names, files, "photo")
    if missing := [name for name in names if name not in matches]:
        raise DepthsalError(f"{list_path} lists names that have no file: {format_list(missing)}")
    return {path.stem: path for path in matches.values()}


def read_names(path: Path) -> list[str]:
    """Return the distinct names in the file at `path`, which has one per line, in order.

    A name may have a directory and a suffix, and be followed by the paths of its paired files.
    """
    names = []
    with open_file(path) as stream:
        for line_number, line in enumerate(read_text(stream).splitlines(), start=1):
            stems = [stem for stem in map(_parse_stem, _FIELD_SEPARATOR.split(line)) if stem]
            if not stems or line.lstrip().startswith("#"):
                continue
            if len({parse_sample_key(stem) for stem in stems}) > 1:
                raise DepthsalError(f"line {line_number} has several names; put one on each line")
            names.append(stems[0])
        if not names:
            raise DepthsalError("it lists no names")
    return list(dict.fromkeys(names))


def _parse_stem(field: str) -> str:
    path = PureWindowsPath(field.strip().strip("\"'“”").strip())  # accepts both path separators
    return path.stem if path.suffix.lower() in DEPTH_SUFFIXES else path.name
