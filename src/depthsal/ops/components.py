"""Connected-component labelling, like `scipy.ndimage.label` followed by `find_objects`."""

from typing import NamedTuple

import numpy as np

from depthsal.arrays import Mask, Roi


class Components(NamedTuple):
    """The connected components of a mask."""

    labels: np.ndarray
    """(H, W): 0 for the background, and labels from 1 in raster order."""
    rois: dict[int, Roi]
    """The bounding ROI of each label."""


def label_components(
    mask: Mask, min_area_fraction: float = 0, *, diagonal: bool = True
) -> Components:
    """Label the components of `mask` (H, W) with at least `min_area_fraction` of the largest area.

    `diagonal` selects 8-connectivity instead of 4-connectivity. The algorithm merges horizontal
    runs that touch in consecutive rows, so its cost is proportional to the contour length.

    >>> label_components(np.array([[True, False, True, True]])).labels.tolist()
    [[1, 0, 2, 2]]
    """
    height, stride = len(mask), mask.shape[1] + 1
    padded = np.zeros(height * stride + 1, bool)
    flat = padded[1:]
    flat.reshape(height, stride)[:, :-1] = mask  # a padding column separates the rows' runs
    changes = np.flatnonzero(flat != padded[:-1])
    starts, stops = changes[::2], changes[1::2]

    # The runs in the next row that touch a run have the indices [first_run, end_run).
    first_run = np.searchsorted(stops, starts + stride - diagonal, "right")
    end_run = np.searchsorted(starts, stops + stride + diagonal, "left")
    counts = end_run - first_run
    upper_runs = np.repeat(np.arange(len(starts)), counts)
    lower_runs = np.arange(len(upper_runs)) + np.repeat(end_run - counts.cumsum(), counts)
    roots = _find_roots(len(starts), upper_runs, lower_runs)

    areas = np.bincount(roots, stops - starts)
    retained = (areas > 0) & (areas >= min_area_fraction * areas.max(initial=0))
    run_labels = (retained.cumsum() * retained)[roots]
    segments = np.zeros(len(changes) + 1, np.min_scalar_type(int(retained.sum())))
    segments[1::2] = run_labels
    labels = segments.repeat(np.diff(changes, prepend=0, append=flat.size)).reshape(height, stride)

    rows, bounds_shape = starts // stride, (2, retained.sum() + 1)
    lower, upper = np.full(bounds_shape, flat.size), np.zeros(bounds_shape, np.intp)
    for axis, (begin, end) in enumerate([(rows, rows + 1), (starts % stride, stops % stride)]):
        np.minimum.at(lower[axis], run_labels, begin)
        np.maximum.at(upper[axis], run_labels, end)
    boxes = enumerate(np.concatenate([lower, upper]).T.tolist()[1:], start=1)
    rois = {label: np.s_[top:bottom, left:right] for label, (top, left, bottom, right) in boxes}
    return Components(labels[:, :-1], rois)


def _find_roots(node_count: int, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Union-find: return each node's lowest connected node, for edges `sources`-`targets`."""
    roots = np.arange(node_count)
    while (roots[sources] != roots[targets]).any():
        endpoints = roots[sources], roots[targets]
        np.minimum.at(roots, np.maximum(*endpoints), np.minimum(*endpoints))
        while (roots != roots[roots]).any():
            roots = roots[roots]
    return roots
