"""Label images, in which 0 is the background and each positive integer is a region."""

import numpy as np

from depthsal.arrays import Mask, Roi, Shape
from depthsal.ops.filters import blur_binomial
from depthsal.ops.resize import fit_size, resize_nearest, sample_grid


def expand_labels(
    labels: np.ndarray, mask: Mask | None = None, steps: int | None = None
) -> np.ndarray:
    """Dilate `labels` (H, W) into the background pixels of `mask`, with 4-connectivity.

    The dilation runs for `steps` iterations, or by default until nothing changes.

    >>> expand_labels(np.array([[1, 0, 0, 0, 0, 2]])).tolist()
    [[1, 1, 1, 2, 2, 2]]
    """
    height, width = labels.shape
    stride = width + 1  # a padding column separates the rows
    padded, free = np.zeros((height + 2, stride), labels.dtype), np.zeros((height, stride), bool)
    padded[1:-1, :-1] = labels
    free[:, :-1] = labels == 0 if mask is None else mask & (labels == 0)
    flat, unassigned = padded.ravel(), free.ravel()
    centre, left, right = (flat[stride + dx :][: unassigned.size] for dx in (0, -1, 1))
    for _ in range(labels.size if steps is None else steps):
        candidates = np.maximum(np.maximum(left, right), flat[: unassigned.size])
        np.maximum(candidates, flat[2 * stride :], out=candidates)
        candidates *= unassigned
        if not candidates.any():
            break
        centre += candidates
        unassigned &= candidates == 0
    return padded[1:-1, :-1]


def find_label_rois(labels: np.ndarray, margin: int = 0) -> dict[int, Roi]:
    """Return each label's bounding ROI plus `margin` pixels, like SciPy's `find_objects`."""
    masks = ((label, labels == label) for label in range(1, int(labels.max()) + 1))
    return {label: find_bounding_roi(mask, margin) for label, mask in masks if mask.any()}


def find_bounding_roi(image: np.ndarray, margin: int = 0) -> Roi:
    """Return the bounding ROI of the non-zero pixels of `image` (H, W), plus `margin` pixels.

    >>> find_bounding_roi(np.array([[False, True, True, False]]))
    (slice(0, 1, None), slice(1, 3, None))
    >>> find_bounding_roi(np.array([[0, 0, 0, 0], [0, 0, 7, 0]]), 1)
    (slice(0, 2, None), slice(1, 4, None))
    """
    rows = np.flatnonzero(image.max(1))
    if not rows.size:
        return np.s_[0:0, 0:0]
    columns = np.flatnonzero(image[rows[0] : rows[-1] + 1].max(0))
    row_slice, column_slice = (
        slice(max(int(indices[0]) - margin, 0), min(int(indices[-1]) + 1 + margin, length))
        for indices, length in zip((rows, columns), image.shape, strict=True)
    )
    return row_slice, column_slice


def upsample_labels(labels: np.ndarray, shape: Shape) -> np.ndarray:
    """Upsample `labels` (h, w) to `shape`, with smooth boundaries instead of staircase artifacts.

    The result has no background: pixels far from every region get the label 1.
    """
    working_shape = fit_size(shape, 2048)
    result, max_scores = np.ones(working_shape, labels.dtype), np.zeros(working_shape, np.float32)
    for label, source_roi in find_label_rois(labels, margin=3).items():
        rows, columns = (
            np.arange(span.start * target // source, -(-span.stop * target // source))
            for span, source, target in zip(source_roi, labels.shape, working_shape, strict=True)
        )
        roi = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        blurred = np.zeros(labels.shape, np.float32)
        blurred[source_roi] = blur_binomial((labels[source_roi] == label).astype(np.float32))
        scores = sample_grid(blurred, rows, columns, working_shape)
        np.copyto(result[roi], label, where=scores > max_scores[roi])
        np.maximum(max_scores[roi], scores, out=max_scores[roi])
    return result if working_shape == shape else resize_nearest(result, shape)
