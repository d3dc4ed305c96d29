"""Low-resolution segmentation of the region under a scribble.

Adding and removing are symmetric: `agreement` is alpha for a scribble that adds, and 1 − alpha for
one that removes. A pixel is editable if its agreement is at most 0.5.
"""

import numpy as np

from depthsal.arrays import Float32Array, Mask, Shape
from depthsal.ops.components import label_components
from depthsal.ops.depth_normalization import normalize_depth
from depthsal.ops.filters import dilate_square
from depthsal.ops.grid_graph import (
    compute_edge_costs,
    compute_geodesic_distances,
    compute_taxicab_distances,
    solve_min_cut,
)
from depthsal.ops.labels import find_bounding_roi
from depthsal.ops.pixels import dequantise
from depthsal.ops.resize import resize_uint8
from depthsal.scene import Scene
from depthsal.segmentation.roi import get_roi_shape

# The graph cut's weights and scales were tuned with simulated scribbles on training images.
_COLOUR_WEIGHT = 0.1
"""The weight of a colour's log odds in the graph cut's unary term."""
_DISTANCE_WEIGHT = 0.3
"""The unary penalty at the maximum distance from the scribble."""
_MAX_LOG_ODDS = 3
_EDGE_SCALE = 2
"""The multiple of the mean gradient at which the pairwise cost of a boundary halves."""
_DEPTH_WEIGHT = 0.5
"""The scale of normalized depth as a feature, relative to brightness in [0, 1]."""

_BIN_COUNT = 12
_BIN_KERNEL = np.exp(-0.5 * np.subtract.outer(*[np.arange(_BIN_COUNT)] * 2) ** 2)
_NOISE_GRADIENT = 0.02
"""The feature difference between neighbouring pixels that a uniform region may have."""
_REGION_DISTANCE = 0.04
"""The geodesic distance, in excess of the noise, within which a path stays in a uniform region."""
_LEAK_DISTANCE = 0.12
"""The geodesic distance within which a path must stay in the region for it to count as enclosed."""
_MIN_OBJECT_FRACTION = 0.8
"""The minimum for both a scribble's fraction on an object and that object's editable part."""


def compute_features(scene: Scene, shape: Shape) -> Float32Array:
    """Return (3 or 4, h, w) features in about [0, 1]: brightness, two of chroma, and any depth."""
    step = max(1, len(scene.rgb) // shape[0] // 3)  # nine samples per output pixel suffice
    rgb = resize_uint8(scene.rgb[step // 2 :: step, step // 2 :: step], shape)
    red, green, blue = dequantise(rgb.transpose(2, 0, 1))
    grey = (red + green + blue) / 3
    channels = [grey, 2 * (red - grey) + 0.5, 2 * (blue - grey) + 0.5]
    depth = normalize_depth(scene.depth, shape) if scene.depth else None
    return np.stack(channels if depth is None else [*channels, _DEPTH_WEIGHT * depth])


def run_graph_cut(
    features: Float32Array, agreement: Float32Array, scribble: Mask, blocked: Mask, radius: float
) -> Mask:
    """Return the editable pixels connected to `scribble`, within `radius` and not `blocked`.

    This follows Boykov and Jolly (2001). The unary term combines colour, distance and `agreement`,
    and the pairwise term favours boundaries on edges of `features`.
    """
    fixed, distance = agreement > 0.5, compute_taxicab_distances(scribble) / np.float32(radius)
    colours = tuple((features[:3] * _BIN_COUNT).astype(int))
    bins = np.ravel_multi_index(colours, (_BIN_COUNT,) * 3, "clip")
    # Densities are over all pixels, so a scribble that barely touches an object selects little.
    weights = np.minimum(distance, 1)
    scribble_density = _estimate_density(bins, scribble, scribble)
    other_density = _estimate_density(bins, weights * ~fixed, weights)
    log_odds = np.log(scribble_density / other_density).clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS)
    colour_term = _COLOUR_WEIGHT * log_odds.astype(np.float32).take(bins)
    unary = colour_term - _DISTANCE_WEIGHT * distance + agreement
    unary[blocked | (distance > 1)] = -np.inf
    unary[scribble | fixed] = np.inf
    gradients = compute_edge_costs(features)
    scale = _EDGE_SCALE * sum(each.sum() for each in gradients) / (2 * scribble.size) + 0.005
    costs_y, costs_x = (0.05 + 1 / (1 + np.square(gradient / scale)) for gradient in gradients)
    region = solve_min_cut(unary, (costs_y, costs_x)) & ~fixed
    components = label_components(region, diagonal=False).labels
    return region & np.isin(components, components[scribble])


def find_uniform_region(
    features: Float32Array, agreement: Float32Array, scribble: Mask
) -> Mask | None:
    """Return the editable, uniform region under most of `scribble`, if edges enclose it."""
    colours, fixed = features[:3], agreement > 0.5
    median_colour = np.median(colours[:, scribble], axis=1)[:, None, None]
    seeds = scribble & ~fixed & (np.square(colours - median_colour).sum(0) < _LEAK_DISTANCE**2)
    if seeds.sum() <= scribble.sum() / 2:
        return None
    gradients = compute_edge_costs(np.concatenate([features, fixed[None]]))
    costs_y, costs_x = (np.maximum(gradient - _NOISE_GRADIENT, 0) for gradient in gradients)
    distances = compute_geodesic_distances(seeds, (costs_y, costs_x))
    region = distances < _REGION_DISTANCE
    leaked = (distances < _LEAK_DISTANCE) & ~dilate_square(region, 2)
    return region if leaked.sum() < 0.05 * region.sum() else None


def find_instance(labels: np.ndarray, agreement: Float32Array, scribble: Mask) -> Mask | None:
    """Return the editable object in `labels` (h, w) through whose middle `scribble` runs."""
    label = np.bincount(labels[scribble]).argmax()
    mask = labels == label
    overlap, editable = mask[scribble].mean(), (agreement[mask] <= 0.5).mean()
    if not label or min(overlap, editable) < _MIN_OBJECT_FRACTION:
        return None
    distances = compute_taxicab_distances(~mask)
    is_long = measure_length(scribble) >= measure_length(mask) / 5
    return mask if is_long and distances[scribble].max() >= distances.max() / 2 else None


def measure_length(mask: Mask) -> int:
    """Return the long edge of the bounding box of `mask`, in pixels."""
    return max(get_roi_shape(find_bounding_roi(mask)))


def _estimate_density(bins: np.ndarray, weights: np.ndarray, normalizer: np.ndarray) -> np.ndarray:
    """Return the smoothed histogram of `bins` with `weights`, over `normalizer.sum()`."""
    counts = np.bincount(bins.ravel(), weights.ravel(), _BIN_COUNT**3).reshape((_BIN_COUNT,) * 3)
    for _ in range(3):
        counts = (counts @ (_BIN_KERNEL / _BIN_KERNEL.sum(1, keepdims=True))).transpose(2, 0, 1)
    return counts.ravel() / max(normalizer.sum(), 1) + 1e-4
