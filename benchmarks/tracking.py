"""Compare tracking with per-frame prediction: region similarity J, and its abrupt changes."""

from pathlib import Path

import numpy as np

from depthsal import Predictor, Tracker
from depthsal.evaluation.report.formats import Column, Table
from depthsal.evaluation.report.tables import make_number_cell
from depthsal.io.masks import read_mask
from depthsal.io.pairing.samples import find_samples

JUMP_THRESHOLD = 0.1
"""A larger change of J between consecutive frames counts as a jump."""


def compute_frame_ious(model: Predictor | Tracker, clip_directory: Path, no_refine: bool):
    """Return J for each frame in `clip_directory`: the IoU of its mask with the ground truth."""
    ious = []
    for sample in find_samples(clip_directory):
        mask, ground_truth = model(sample.image, no_refine=no_refine).mask, read_mask(sample.mask)
        ious.append((mask & ground_truth).sum() / (mask | ground_truth).sum())
    return ious


def build_tracking_table(data_directory: Path, predictor: Predictor) -> Table:
    clips = sorted(path for path in (data_directory / "davis-dev").iterdir() if path.is_dir())
    rows = []
    for title, no_refine in [("Refined, the default", False), ("Not refined", True)]:
        runs = (
            [compute_frame_ious(predictor, clip, no_refine) for clip in clips],
            [compute_frame_ious(Tracker(predictor), clip, no_refine) for clip in clips],
        )
        means = [np.concatenate(run).mean() for run in runs]
        jumps = [sum((np.abs(np.diff(j)) > JUMP_THRESHOLD).sum() for j in run) for run in runs]
        rows.append(
            [title, *map(make_number_cell, means), *(make_number_cell(n, ".0f") for n in jumps)]
        )
    headings = ["Mask", "J, single frames", "J, tracked", "Jumps, single frames", "Jumps, tracked"]
    return Table("tracking", "", "`fast` on davis-dev.", [*map(Column, headings)], rows)
