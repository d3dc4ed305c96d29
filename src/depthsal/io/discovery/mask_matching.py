"""Matching the user's coarse masks to the input images."""

import os
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from depthsal.errors import DepthsalError, UsageError, format_list, format_option
from depthsal.io.discovery.pairs import DiscoveredInputs, InputPair, is_pipe, read_pipes
from depthsal.io.pairing.filenames import count_modality_words
from depthsal.io.pairing.matching import find_candidates, get_file_error, list_files
from depthsal.io.suffixes import IMAGE_SUFFIXES


def attach_masks(inputs: DiscoveredInputs, mask: Path) -> DiscoveredInputs:
    """Add `mask` to `inputs`: one image's mask file, or a directory laid out like the outputs."""
    if mask.is_dir():
        return _attach_directory(inputs, mask)
    if not (is_pipe(mask) or os.path.lexists(mask)):
        raise DepthsalError(f"{mask}: there is no such file or directory")
    pair, *others = inputs.pairs
    if others:
        raise UsageError(
            f"with several images, {format_option('mask')} must be a directory, got {mask}"
        )
    if mask in pair.pipe_contents:
        raise UsageError("the mask needs a separate pipe")
    piped = read_pipes(mask)
    error = pair.error or ("" if piped else get_file_error(mask))
    pair = replace(pair, mask=mask, error=error, pipe_contents={**pair.pipe_contents, **piped})
    skipped = {path: reason for path, reason in inputs.skipped.items() if path != mask}
    return replace(inputs, pairs=[pair], skipped=skipped)


def _attach_directory(inputs: DiscoveredInputs, root: Path) -> DiscoveredInputs:
    groups: dict[Path, list[InputPair]] = defaultdict(list)
    for pair in inputs.pairs:
        groups[(root / pair.result_name).parent].append(pair)
    input_paths = {path.resolve() for p in inputs.pairs for path in (p.image, p.depth) if path}
    paired: dict[Path, InputPair] = {}
    all_masks = []
    for directory, pairs in groups.items():
        files = list_files(directory, IMAGE_SUFFIXES) if directory.is_dir() else []
        masks = [path for path in files if path.resolve() not in input_paths]
        matches = find_candidates(_list_image_stems(pairs, directory), masks, "mask")
        paired |= {p.image: _attach_mask(p, matches.get(p.image.stem, []), root) for p in pairs}
        all_masks += masks
    pairs = [paired[pair.image] for pair in inputs.pairs]
    if not any(pair.mask for pair in pairs):
        listing = format_list((pair.image for pair in pairs), 3)
        raise DepthsalError(f"no file in {root} is named like an input image ({listing})")
    used = {pair.mask for pair in pairs}
    skipped = dict.fromkeys(all_masks, "masks without an image") | inputs.skipped
    skipped = {path: reason for path, reason in skipped.items() if path not in used}
    directories = [] if inputs.is_single_image else [path for path in groups if path.is_dir()]
    return replace(
        inputs, pairs=pairs, skipped=skipped, directories=inputs.directories + directories
    )


def _list_image_stems(pairs: list[InputPair], mask_directory: Path) -> list[str]:
    """List the stems of `pairs` and their siblings, so that batching changes no image's mask."""
    stems = [pair.image.stem for pair in pairs]
    for directory in {pair.image.parent.resolve() for pair in pairs} - {mask_directory.resolve()}:
        for path in list_files(directory, IMAGE_SUFFIXES) if os.access(directory, os.R_OK) else []:
            stem = path.stem
            if not (count_modality_words(stem, "depth") or count_modality_words(stem, "mask")):
                stems.append(stem)
    return stems


def _attach_mask(pair: InputPair, candidates: list[Path], root: Path) -> InputPair:
    if not candidates:
        note = f"There is no mask in {root}, so the salient object was segmented."
        return replace(pair, notes=(*pair.notes, note))
    mask, *ties = candidates
    tie_error = ties and f"both {mask} and {ties[0].name} could be the mask of {pair.image}"
    return replace(pair, mask=mask, error=pair.error or tie_error or get_file_error(mask))
