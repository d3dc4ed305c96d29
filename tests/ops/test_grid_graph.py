"""Geodesic distances against Dijkstra's algorithm, and minimum cuts against exhaustive search."""

from itertools import product

import numpy as np
import pytest
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra

from depthsal.ops.grid_graph import (
    compute_geodesic_distances,
    compute_taxicab_distances,
    solve_min_cut,
)


def sample_edge_costs(rng, height, width):
    shapes = (height - 1, width), (height, width - 1)
    return tuple(rng.uniform(0.05, 1, shape).astype(np.float32) for shape in shapes)


def test_geodesic_distances_match_dijkstra():
    costs, nodes = sample_edge_costs(np.random.default_rng(0), 9, 11), np.arange(99).reshape(9, 11)
    endpoints = np.append(nodes[:-1], nodes[:, :-1]), np.append(nodes[1:], nodes[:, 1:])
    graph = coo_array((np.append(*costs), endpoints), (99, 99))
    expected = dijkstra(graph, directed=False, indices=[3, 70], min_only=True)
    actual = compute_geodesic_distances(np.isin(nodes, [3, 70]), costs, iterations=12)
    np.testing.assert_allclose(actual.ravel(), expected, atol=1e-4)


def test_taxicab_distances_match_scipy():
    seeds = np.random.default_rng(0).random((30, 40)) < 0.01
    expected = ndimage.distance_transform_cdt(~seeds, "taxicab")
    assert np.array_equal(compute_taxicab_distances(seeds), expected)


@pytest.mark.parametrize("seed", range(5))
def test_min_cut_matches_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    costs, unary = sample_edge_costs(rng, 3, 4), rng.normal(0, 1, (3, 4)).astype(np.float32)
    masks = np.reshape(list(product([False, True], repeat=12)), (-1, 3, 4))
    objective = (masks * unary).sum((1, 2))
    for axis, cost in enumerate(costs, start=1):
        objective -= (np.diff(masks, axis=axis) * cost).sum((1, 2))
    assert np.array_equal(solve_min_cut(unary, costs), masks[objective.argmax()])
