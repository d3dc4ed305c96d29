"""Grouping of the fragments into which an occluder splits an object.

A chord between two surface points of a convex object lies inside it, so no pixel along its image
shows anything behind it. Two regions are one object if that holds for most chords between them,
if those pass behind an occluder, and if the regions have similar colours. The constants were chosen
on rendered tabletop scenes.
"""

from itertools import combinations

import numpy as np

from depthsal.arrays import Float32Array, UInt8Array
from depthsal.ops.resize import resize_nearest
from depthsal.scene import Scene

_CHORD_ENDS = np.random.default_rng(0).random((2, 64))
"""For each chord, the quantile of its end point among the pixels of either region."""
_CHORD_STEPS = np.linspace(0, 1, 32)[:, None]
"""The positions at which a chord is sampled, as fractions of its length."""
_DEPTH_TOLERANCE_FRACTION = 0.005
"""The fraction of its distance within which a pixel is on a chord."""
_MIN_CHORD_FRACTION = 0.75
"""The fraction of chords that must be hidden and pass behind an occluder."""
_MAX_GAP_FRACTION = 2 / 3
"""The fraction of the chords' length that may lie outside both regions."""
_MIN_COLOUR_SIMILARITY = 0.5
"""The minimum Bhattacharyya coefficient of the two regions' colour histograms."""
_BIN_COUNT = 6
_MIN_PIXEL_COUNT = 9
"""The number of pixels with depth that a fragment needs."""


def group_fragments(labels: np.ndarray, scene: Scene) -> np.ndarray:
    """Return for each label of `labels` (h, w) the lowest label of the same object in `scene`.

    Nothing is grouped unless the depth values are distances, in any unit.
    """
    groups, depth = np.arange(int(labels.max()) + 1), scene.depth
    if len(groups) < 3 or not depth or depth.near != "dark" or depth.eight_bit or depth.other_view:
        return groups
    distances, rgb = (resize_nearest(image, labels.shape) for image in (depth.values, scene.rgb))
    inverse_depth = 1 / np.where(distances > 0, distances, np.nan)
    measured_labels = labels * (inverse_depth > 0)
    pixels = {
        label: indices
        for label in groups[1:].tolist()
        if len(indices := np.flatnonzero(measured_labels == label)) >= _MIN_PIXEL_COUNT
    }
    histograms = {label: _compute_histogram(rgb.reshape(-1, 3)[pixels[label]]) for label in pixels}
    for first, second in combinations(pixels, 2):
        is_similar = histograms[first] @ histograms[second] > _MIN_COLOUR_SIMILARITY
        if is_similar and _is_split_solid(pixels[first], pixels[second], labels, inverse_depth):
            lower, upper = sorted(groups[[first, second]])
            groups[groups == upper] = lower
    return groups


def _compute_histogram(colours: UInt8Array) -> np.ndarray:
    """Return the square root of the normalized histogram of `colours` (N, 3)."""
    bins = (colours.astype(np.intp) * _BIN_COUNT // 256) @ _BIN_COUNT ** np.arange(3)
    return np.sqrt(np.bincount(bins, minlength=_BIN_COUNT**3) / len(bins))


def _is_split_solid(
    first: np.ndarray, second: np.ndarray, labels: np.ndarray, inverse_depth: Float32Array
) -> bool:
    """Return whether the flat indices `first` and `second` show one occluded convex solid."""
    starts, ends = (
        np.array(np.divmod(indices[(quantiles * len(indices)).astype(int)], labels.shape[1]))
        for indices, quantiles in zip((first, second), _CHORD_ENDS, strict=True)
    )
    rows, columns = np.rint(starts[:, None] + _CHORD_STEPS * (ends - starts)[:, None]).astype(int)
    observed, chord_labels = inverse_depth[rows, columns], labels[rows, columns]
    is_gap = (chord_labels != chord_labels[0]) & (chord_labels != chord_labels[-1])
    # Along a straight line in space, inverse depth is affine in the image coordinates.
    offsets = observed / (observed[0] + _CHORD_STEPS * (observed[-1] - observed[0])) - 1
    # One sample per chord may be noise.
    is_hidden = (offsets < -_DEPTH_TOLERANCE_FRACTION).sum(axis=0) <= 1
    is_occluded = (is_gap & (offsets > _DEPTH_TOLERANCE_FRACTION)).sum(axis=0) > 1
    chord_fraction = (is_hidden & is_occluded).mean()
    return bool(chord_fraction > _MIN_CHORD_FRACTION and is_gap.mean() < _MAX_GAP_FRACTION)
