"""Instance segmentation scores of predicted label maps against ground-truth label maps."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from depthsal.errors import DepthsalError, UsageError
from depthsal.io.labels import IGNORE_LABEL, read_labels, to_foreground_mask
from depthsal.ops.resize import resize_nearest

MATCH_IOU_THRESHOLD = 0.7
"""The IoU above which a predicted object matches a ground-truth object."""
_MAX_TYPICAL_LABEL = 32  # a file with larger labels may be a saliency map passed by mistake


@dataclass(frozen=True)
class ObjectScores:
    """Counts of `true`, `found` (predicted) and `matched` objects. `+` accumulates images."""

    true: int = 0  # the number of ground-truth objects
    found: int = 0  # the number of predicted objects
    matched: int = 0  # the number of true positives
    total_iou: float = 0
    """The sum of each ground-truth object's best IoU with a prediction."""

    def __add__(self, other: ObjectScores) -> ObjectScores:
        return ObjectScores(*(value + vars(other)[name] for name, value in vars(self).items()))

    def as_dict(self) -> dict[str, float]:
        """Return the counts, and f1, precision, recall and mean_iou (1 for a denominator of 0)."""

        def divide(numerator: float, denominator: int) -> float:
            return numerator / denominator if denominator else 1.0

        return {
            "f1": divide(2 * self.matched, self.true + self.found),
            "precision": divide(self.matched, self.found),
            "recall": divide(self.matched, self.true),
            "mean_iou": divide(self.total_iou, self.true),
            "true": self.true,
            "found": self.found,
            "matched": self.matched,
        }


def score_objects(labels: np.ndarray, truth: np.ndarray) -> ObjectScores:
    """Match the instances in `labels` (H, W) to those in `truth` by IoU; 0 is the background.

    Pixels where `truth` is 255 are ignored, as is a predicted object that lies mostly on them.

    >>> scores = score_objects(np.array([[5, 5, 5, 5, 0]]), np.array([[1, 1, 1, 2, 2]]))
    >>> scores.matched, scores.as_dict()["recall"]
    (1, 0.5)
    """
    if labels.shape != truth.shape:
        raise UsageError(f"labels has shape {labels.shape}, but truth has shape {truth.shape}")
    # In the message, "score" is the function that computes the saliency metrics.
    if any(x.dtype.kind not in "bui" for x in (labels, truth)):
        raise UsageError(
            "labels and truth must be integer arrays; for a saliency map, use evaluation.score"
        )
    ids, rows = np.unique(labels, return_inverse=True)
    true_ids, columns = np.unique(truth, return_inverse=True)
    pairs = rows.ravel() * len(true_ids) + columns.ravel()
    overlaps = np.bincount(pairs, minlength=ids.size * true_ids.size).reshape(ids.size, -1)
    counts = overlaps[:, true_ids != IGNORE_LABEL]  # intersection areas: predicted × true
    iou = counts / np.maximum(counts.sum(1, keepdims=True) + counts.sum(0) - counts, 1)
    is_scored = (ids > 0) & (2 * counts.sum(1) >= overlaps.sum(1))
    best_ious = iou[is_scored][:, true_ids[true_ids != IGNORE_LABEL] > 0].max(0, initial=0)
    match_count = int((best_ious > MATCH_IOU_THRESHOLD).sum())
    return ObjectScores(len(best_ious), int(is_scored.sum()), match_count, float(best_ious.sum()))


def score_label_files(prediction_file: Path, truth_file: Path) -> ObjectScores:
    """Score the labels in `prediction_file`, resized to those in `truth_file` if necessary."""
    labels, truth = read_labels(prediction_file), read_labels(truth_file)
    for path, values in ((prediction_file, labels), (truth_file, truth)):
        # Labels are piecewise constant, whereas a saliency map changes from pixel to pixel.
        foreground = to_foreground_mask(values[:, 1:])
        changes = np.count_nonzero(foreground & (values[:, 1:] != values[:, :-1]))
        max_label = values[values != IGNORE_LABEL].max(initial=0)
        if max_label > _MAX_TYPICAL_LABEL and changes > np.count_nonzero(foreground) / 5:
            raise DepthsalError(f"{path} looks like a saliency map, not an instance label map")
    return score_objects(resize_nearest(labels, truth.shape), truth)
