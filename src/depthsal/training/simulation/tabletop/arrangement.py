"""Placement of objects on a table: apart, adjacent, stacked or leaning."""

import cv2
import numpy as np
from numpy.random import Generator

from depthsal.training.simulation.tabletop.objects import Object3D, ObjectFactory, make_rotation

CELL_METRES = 0.008  # the cell size of the top-down height and shadow grids
GRID_SIZE = 256  # the width and height of the top-down height and shadow grids, in cells
MAX_STACK_METRES = 0.25  # the greatest height at which an object is stacked
CLEARANCE_METRES = 0.002  # keeps a vessel's bottom from being coplanar with the table


def compute_footprint(points: np.ndarray) -> np.ndarray:
    """Return the top-down convex hull of (N, 3) `points`, in grid cells from the origin."""
    return np.asarray(cv2.convexHull(np.round(points[:, :2] / CELL_METRES).astype(np.int32)))[:, 0]


def arrange_objects(
    rng: Generator, factory: ObjectFactory, count: int, elevation: float
) -> list[Object3D]:
    """Place `count` objects around the origin, for a camera at -y pitched down by `elevation`."""
    heights = np.zeros((GRID_SIZE, GRID_SIZE), np.float32)
    p_adjacent, p_stacked = rng.uniform(0, 1.3), rng.uniform(-0.1, 0.6)
    spread = rng.uniform(0.05, 0.09) * np.sqrt(count)
    placed: list[tuple[Object3D, np.ndarray, float]] = []
    for _ in range(count):
        obj = factory.sample_object()
        xy, yaw = rng.normal(0, spread, 2) * (1, 0.7), rng.uniform(0, 6.3)
        stackable = [entry for entry in placed if entry[0].is_stackable]
        is_stacked = bool(stackable) and rng.random() < p_stacked
        if is_stacked or (placed and rng.random() < p_adjacent):
            candidates = stackable if is_stacked else placed
            _, xy, neighbour_yaw = candidates[rng.integers(len(candidates))]
            xy = xy + rng.normal(0, 0.02, 2)
            if rng.random() < 0.4:
                yaw = neighbour_yaw + rng.normal(0, 0.05) + np.pi / 2 * (rng.random() < 0.2)
        if obj.faces_camera:
            yaw, lean = rng.normal(0, 0.3), -elevation * rng.uniform(0.5, 1)
        else:
            lean = rng.uniform(-0.7, 0.7) if placed and rng.random() < 0.2 * p_adjacent else 0
        obj = obj.rotate(make_rotation(2, yaw) @ make_rotation(0, lean))
        hull = obj.hull
        outline = compute_footprint(hull)
        points = np.concatenate([outline * scale for scale in (0.9, 0.6, 0.3, 0)])
        base = float(_get_max_heights(heights, points, xy[None])[0]) if is_stacked else 0
        if not is_stacked or base > MAX_STACK_METRES:  # slide to the first free position
            angle = rng.uniform(0, 2 * np.pi)
            direction = np.array([np.cos(angle), np.sin(angle)])
            path = xy + np.arange(70)[:, None] * CELL_METRES * direction
            xy, base = path[_get_max_heights(heights, points, path).argmin()], 0
        corners = outline + np.round(xy / CELL_METRES).astype(np.int32) + GRID_SIZE // 2
        cv2.fillConvexPoly(heights, corners, (base + float(hull[:, 2].max()),))
        placed.append((obj.translate(np.r_[xy, base + CLEARANCE_METRES]), xy, yaw))
    return [obj for obj, _, _ in placed]


def _get_max_heights(heights: np.ndarray, probes: np.ndarray, positions: np.ndarray) -> np.ndarray:
    cells = positions[:, None] / CELL_METRES + probes + GRID_SIZE // 2
    cells = cells.round().astype(int).clip(0, GRID_SIZE - 1)
    return heights[cells[..., 1], cells[..., 0]].max(1)
