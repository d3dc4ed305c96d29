"""Parallel scoring of a directory of predictions against a directory of ground truth."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from depthsal.errors import DepthsalError, UsageError, format_list
from depthsal.evaluation.maps import find_maps, read_map, resize_map
from depthsal.evaluation.objects import ObjectScores, score_label_files
from depthsal.evaluation.scores import Accumulator, Scores, score
from depthsal.io.labels import has_instance_labels, validate_background
from depthsal.io.masks import read_mask
from depthsal.io.pairing.layouts import infer_modality
from depthsal.io.pairing.samples import LABELS_DIRECTORY, list_images
from depthsal.ops.pixels import subsample
from depthsal.parallel import map_in_threads

_SWAP_CHECK_PAIR_COUNT = 4


@dataclass(frozen=True)
class ScoredMap:
    """The scores of one saliency map file, with the conditions that a report must mention."""

    scores: Scores
    resized: bool
    empty_mask: bool


@dataclass
class Evaluation:
    """The scores of a directory of saliency maps against a directory of masks."""

    total: Accumulator = field(default_factory=Accumulator)
    per_image: dict[str, dict[str, float]] = field(default_factory=dict)
    resized: list[str] = field(default_factory=list)
    empty_masks: list[str] = field(default_factory=list)
    unused_maps: int = 0


def score_files(map_file: Path, mask_file: Path, rgb_file: Path | None = None) -> ScoredMap:
    """Score `map_file`, resized to its mask if necessary. Both take `rgb_file`'s orientation."""
    grey, mask = read_map(map_file, rgb_file), read_mask(mask_file, rgb_file)
    resized = grey.shape != mask.shape
    scores = score(resize_map(grey, mask.shape) if resized else grey, mask)
    return ScoredMap(scores, resized, not mask.any())


def evaluate_maps(
    maps: Path, masks: Path, *, names: Path | None = None, jobs: int | None = None
) -> Evaluation:
    """Score every mask in `masks`, or those listed in `names`, against its namesake in `maps`."""
    mask_files = list_images(masks, names)
    try:
        map_files, unused_count = find_maps(maps, mask_files)
    except DepthsalError as error:
        if infer_modality(maps) == "mask" != infer_modality(masks):
            hint = "If the directories are swapped, pass the maps first"
            raise DepthsalError(f"{error}. {hint}") from None
        raise

    pairs = [(map_files[name], path) for name, path in mask_files.items()]
    _validate_argument_order(maps, masks, pairs)
    evaluation = Evaluation(unused_maps=unused_count)
    results = map_in_threads(lambda pair: score_files(*pair), pairs, jobs)
    for name, scored in zip(mask_files, results, strict=True):
        evaluation.total.add(scored.scores)
        evaluation.per_image[name] = scored.scores.as_dict()
        if scored.resized:
            evaluation.resized.append(name)
        if scored.empty_mask:
            evaluation.empty_masks.append(name)
    return evaluation


def evaluate_objects(
    labels: Path, ground_truth: Path, *, names: Path | None = None, jobs: int | None = None
) -> dict[str, ObjectScores]:
    """Score each label file in `ground_truth`, or those in `names`, against its prediction."""
    true_files = list_images(ground_truth, names)
    files, _ = find_maps(labels, true_files)
    scores = map_in_threads(lambda n: score_label_files(files[n], true_files[n]), true_files, jobs)
    results = dict(zip(true_files, scores, strict=True))
    if not any(result.true for result in results.values()):
        raise DepthsalError(f"{ground_truth} labels no object: 0 is background, and 255 is unknown")
    validate_background(true_files.values(), ground_truth)
    return results


def is_instance_ground_truth(predictions: Path, ground_truth: Path) -> bool:
    """Return whether a directory is named `labels` and `ground_truth` has instance labels."""
    names = {directory.resolve().name.casefold() for directory in (predictions, ground_truth)}
    if LABELS_DIRECTORY not in names:
        return False
    files = list(list_images(ground_truth, None).values())
    return has_instance_labels(files[:: math.ceil(len(files) / 20)])


def _validate_argument_order(maps: Path, masks: Path, pairs: list[tuple[Path, Path]]) -> None:
    """Raise `UsageError` if `masks` is much softer than `maps`: masks are soft only at edges."""
    if infer_modality(masks) == "mask":
        return
    subset = pairs[:: math.ceil(len(pairs) / _SWAP_CHECK_PAIR_COUNT)]
    try:
        map_grey, mask_grey = (fmean(_measure_grey_fraction(p[i]) for p in subset) for i in (0, 1))
    except DepthsalError:  # scoring reports an unreadable file, and colour masks are valid
        return
    if mask_grey > max(4 * map_grey, 0.002 if infer_modality(maps) == "mask" else 0.02):
        raise UsageError(
            f"the directories seem swapped: {masks} has soft values like saliency maps, and {maps} "
            "does not. Pass the maps first, or name a directory of soft ground-truth masks GT"
        )


def _measure_grey_fraction(path: Path) -> float:
    grey = subsample(read_map(path), 50_000)
    return float(((grey > 16) & (grey < 0.94 * grey.max())).mean())


def format_scoring_notes(resized: list[str], empty_masks: list[str]) -> list[str]:
    """Return notes on the names of `resized` maps and of `empty_masks`."""
    categories = {
        "Maps resized to their masks": resized,
        "Empty masks, on which every F-measure but boundary F is 0": empty_masks,
    }
    return [
        f"{k}: {len(names)} ({format_list(names)})." for k, names in categories.items() if names
    ]
