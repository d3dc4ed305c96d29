"""Geodesic distances and minimum cuts on a 4-connected pixel grid with weighted edges."""

import numpy as np

from depthsal.arrays import Float32Array, Mask

type EdgeCosts = tuple[Float32Array, Float32Array]
"""The costs of the vertical edges (h - 1, w) and of the horizontal edges (h, w - 1)."""


def compute_edge_costs(features: Float32Array) -> EdgeCosts:
    """Return the Euclidean distances between adjacent pixels of `features` (C, h, w)."""
    along_y, along_x = (np.sqrt(np.square(np.diff(features, axis=axis)).sum(0)) for axis in (1, 2))
    return along_y, along_x


def compute_geodesic_distances(seeds: Mask, costs: EdgeCosts, iterations: int = 4) -> Float32Array:
    """Return each pixel's least path cost to `seeds` (h, w), in up to 2 × `iterations` segments.

    >>> costs = np.zeros((0, 4), np.float32), np.float32([[1, 5, 2]])
    >>> compute_geodesic_distances(np.array([[False, True, False, False]]), costs).tolist()
    [[1.0, 0.0, 5.0, 7.0]]
    """
    distances = np.where(seeds, np.float32(0), np.float32(np.inf))
    cumulative_costs = [np.insert(cost, 0, 0, axis).cumsum(axis) for axis, cost in enumerate(costs)]
    for _ in range(iterations):
        for axis, cumulative in enumerate(cumulative_costs):
            forwards = np.minimum.accumulate(distances - cumulative, axis) + cumulative
            backwards = np.minimum.accumulate(np.flip(distances + cumulative, axis), axis)
            distances = np.minimum(forwards, np.flip(backwards, axis) - cumulative)
    return distances


def compute_taxicab_distances(seeds: Mask) -> Float32Array:
    """Return each pixel's L1 distance to `seeds` (h, w), like SciPy's `distance_transform_cdt`."""
    ones = np.ones(seeds.shape, np.float32)
    return compute_geodesic_distances(seeds, (ones[1:], ones[:, 1:]), 1)


def solve_min_cut(unary: Float32Array, costs: EdgeCosts, iterations: int = 160) -> Mask:
    """Return the mask that maximises its sum of `unary` (h, w) minus the `costs` of its boundary.

    This is the primal-dual method of Chambolle and Pock (2011), on the convex relaxation. An
    infinite `unary` value is a hard constraint. `costs` should be at most about 1.
    """
    height, width = unary.shape
    # On the flattened image, each operation is one contiguous loop.
    capacities = costs[0].ravel(), np.pad(costs[1], ((0, 0), (0, 1))).ravel()[:-1]
    # For each axis: the neighbour's index offset, the bounds on the flow, and the initial flow.
    edges = [(step, -c, c, 0 * c) for step, c in zip((width, 1), capacities, strict=True)]
    unary = unary.ravel()
    primal = extrapolated = (unary > 0).astype(np.float32)
    for _ in range(iterations):
        updated = unary.copy()
        for step, min_flow, max_flow, flow in edges:
            flow += (extrapolated[step:] - extrapolated[:-step]) * np.float32(1 / 8)
            np.minimum(np.maximum(flow, min_flow, out=flow), max_flow, out=flow)
            updated[:-step] += flow
            updated[step:] -= flow
        updated += primal
        updated.clip(0, 1, out=updated)
        primal, extrapolated = updated, 2 * updated - primal
    return primal.reshape(height, width) > 0.5
