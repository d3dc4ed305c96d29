"""Classifying the files of one directory, and pairing its images with sidecar depth files."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import batched, chain
from pathlib import Path
from typing import Literal

from depthsal.io.discovery import file_types
from depthsal.io.discovery.depth_candidates import (
    REASON_GREYSCALE,
    REASON_MISALIGNED,
    find_rejection_reason,
    format_rejection_note,
)
from depthsal.io.discovery.pairs import DiscoveredInputs, InputPair
from depthsal.io.pairing.filenames import (
    Modality,
    count_modality_words,
    fold_name,
    list_key_prefixes,
    parse_sample_key,
    parse_timestamp,
)
from depthsal.io.pairing.matching import find_candidates, get_file_error
from depthsal.io.recordings.timeline import MAX_TIME_OFFSET_SECONDS
from depthsal.parallel import map_in_threads

type _FileClass = Literal["rgb", "high-bit", "named depth", "grey", "mask", "other", "output"]
"""A "grey" file is named like a colour image, and only its content shows whether it is depth."""

REASON_UNPAIRED_DEPTH = "depth without an image"
_SKIP_REASONS = {
    "mask": "masks",
    "other": "normals, labels or confidence",
    "output": "earlier results",
}


def pair_sidecars(
    files: list[Path], requested: set[Path] | None = None, *, keep_unpaired: bool = False
) -> DiscoveredInputs:
    """Pair the images among one directory's `files` with the depth files among them.

    With `requested`, only the files related to those are opened and reported. `keep_unpaired`
    treats an unpaired 16-bit greyscale file as an image.
    """
    groups = _group_files(files)
    if requested is not None:
        groups = _select_related_groups(groups, requested)
    # Batch the groups, because dispatching a task costs more than classifying most of them.
    batches = map_in_threads(
        lambda b: [*map(_classify_files, b)], batched(groups, 16, strict=False)
    )
    classes = {path: c for group in chain.from_iterable(batches) for path, c in group.items()}
    by_class: dict[_FileClass, list[Path]] = defaultdict(list)
    for path in sorted(classes):
        by_class[classes[path]].append(path)
    skipped = {path: _SKIP_REASONS[c] for path, c in classes.items() if c in _SKIP_REASONS}

    images, high_bit_files = by_class["rgb"], set(by_class["high-bit"])
    depth_files = by_class["high-bit"] + by_class["named depth"]
    pairs = {image: InputPair(image) for image in images}
    rejections: dict[Path, str] = {}
    for candidates in (depth_files, by_class["grey"]):
        proposals = list(pair_images(images, candidates, high_bit_files).values())
        rejections |= _find_rejections(proposals)
        for proposal in proposals:
            pair = pairs[proposal.image]
            if pair.depth or pair.error or not (proposal.depth or proposal.error):
                continue
            reason = rejections.get(proposal.depth) if proposal.depth else ""
            if reason == REASON_MISALIGNED and proposal.depth in high_bit_files:
                proposal = replace(proposal, is_misaligned=True)  # it may still be registered
            elif reason:
                proposal = InputPair(proposal.image, notes=(format_rejection_note(reason),))
            pairs[proposal.image] = proposal
    used = {pair.depth for pair in pairs.values()}

    image_stems = {fold_name(image.stem) for image in images}
    for path in (path for path in by_class["grey"] + depth_files if path not in used):
        reason = rejections.get(path, REASON_GREYSCALE if classes[path] == "grey" else "")
        shares_stem, is_array = fold_name(path.stem) in image_stems, file_types.is_array_file(path)
        is_unpaired = path in high_bit_files and not (shares_stem or reason or is_array)
        if is_unpaired and not count_modality_words(path.stem, "depth"):
            is_image = keep_unpaired or file_types.is_high_bit_depth_photo(path)
            reason = REASON_GREYSCALE if is_image else ""
        if reason == REASON_GREYSCALE and not is_array:
            # Its output must not overwrite that of the colour image with the same stem.
            pairs[path] = InputPair(path, name=path.name if shares_stem else "")
        else:
            skipped[path] = f"not depth: {reason}" if reason else REASON_UNPAIRED_DEPTH
    for group in groups:
        if not used.isdisjoint(group):
            unpaired = [path for path in group if skipped.get(path) == REASON_UNPAIRED_DEPTH]
            skipped |= dict.fromkeys(unpaired, "depth of an image that has a better file")
    sorted_pairs = [
        replace(pair, found_by_name=bool(pair.depth), error=pair.error or get_file_error(image))
        for image, pair in sorted(pairs.items())
    ]
    return DiscoveredInputs(sorted_pairs, skipped)


def pair_images(
    images: list[Path], depth_files: list[Path], high_bit_files: Collection[Path] | None = None
) -> dict[Path, InputPair]:
    """Pair `images` with `depth_files`, preferring arrays, then 16-bit files, then 8-bit files.

    `high_bit_files` have more than 8 bits. If it is None, a file is opened only to break a tie.
    """
    arrays = {path for path in depth_files if file_types.is_array_file(path)}
    high_bit = {path for path in depth_files if high_bit_files is None or path in high_bit_files}
    stems = [image.stem for image in images]
    candidates: dict[str, list[Path]] = {}
    for files in (arrays, high_bit - arrays, set(depth_files) - high_bit):
        candidates = find_candidates(stems, sorted(files), "depth") | candidates
    pairs = {}
    for image in images:
        paths = candidates.get(image.stem, [])
        if len(paths) > 1:
            paths = [path for path in paths if file_types.is_high_bit_depth(path)] or paths
            paths = [path for path in paths if count_modality_words(path.stem, "depth")] or paths
        if len(paths) > 1:
            error = f"{image}: both {paths[0]} and {paths[1].name} could be its depth; remove one"
            pairs[image] = InputPair(image, error=error)
        elif paths:
            pairs[image] = InputPair(image, paths[0], error=get_file_error(paths[0]))
        else:
            pairs[image] = InputPair(image)
    return pairs


def _group_files(files: list[Path]) -> list[list[Path]]:
    """Group `files` by the shortest sample key that prefixes theirs: `cat`, `cat-dpt`."""
    keys = {path: parse_sample_key(path.stem) for path in files}
    if len(files) <= 2 and not all(keys.values()):
        return [files]  # `color.jpg` has an empty key; its directory identifies the sample
    sample_keys = set(keys.values()) - {()}
    groups = defaultdict(list)
    for path, key in keys.items():
        prefix = next((p for p in reversed(list_key_prefixes(key)) if p in sample_keys), key)
        groups[prefix].append(path)
    return list(groups.values())


def _select_related_groups(groups: list[list[Path]], requested: set[Path]) -> list[list[Path]]:
    def to_time_bins(paths: Iterable[Path]) -> set[int]:
        return {
            int(t / MAX_TIME_OFFSET_SECONDS) for path in paths if (t := parse_timestamp(path.stem))
        }

    bins = {time_bin + offset for time_bin in to_time_bins(requested) for offset in (-1, 0, 1)}
    return [g for g in groups if not requested.isdisjoint(g) or (bins and bins & to_time_bins(g))]


def _classify_files(group: list[Path]) -> dict[Path, _FileClass]:
    classes: dict[Path, _FileClass] = {}
    if len(group) > 1 and len(outputs := [*filter(file_types.is_output_file, group)]) < len(group):
        classes |= dict.fromkeys(outputs, "output")
    remaining = [path for path in group if path not in classes]
    modalities: tuple[Modality, ...] = ("depth", "mask", "other")
    # A word that all files have is part of the sample's name, as in `depth_test_rgb.jpg`.
    baseline = {m: min(count_modality_words(p.stem, m) for p in remaining) for m in modalities}

    def is_named_as(path: Path, modality: Modality) -> bool:
        return count_modality_words(path.stem, modality) > baseline[modality]

    has_depth = any(is_named_as(path, "depth") for path in remaining)
    for path in remaining:
        if is_named_as(path, "mask") and file_types.is_greyscale(path):
            classes[path] = "mask"
        elif is_named_as(path, "other") and (has_depth or file_types.is_greyscale(path)):
            classes[path] = "other"
        elif file_types.is_array_file(path) or file_types.is_high_bit_depth(path):
            classes[path] = "high-bit"
        elif is_named_as(path, "depth") or (baseline["depth"] and file_types.is_greyscale(path)):
            classes[path] = "named depth"
    images = [path for path in remaining if path not in classes]
    greyscale = [*filter(file_types.is_greyscale, images)] if len(images) > 1 else []
    if len(greyscale) < len(images):
        classes |= dict.fromkeys(greyscale, "grey")
    return {path: classes.get(path, "rgb") for path in group}


def _find_rejections(proposals: list[InputPair]) -> dict[Path, str]:
    """Apply `find_rejection_reason` to the depth files of `proposals` not named as depth."""
    images = {pair.depth: pair.image for pair in proposals if pair.depth and not pair.error}
    ambiguous = [
        path
        for path, image in images.items()
        if count_modality_words(path.stem, "depth") <= count_modality_words(image.stem, "depth")
    ]
    reasons = map_in_threads(lambda path: find_rejection_reason(images[path], path), ambiguous)
    return dict(zip(ambiguous, reasons, strict=True))
