"""A truncated `scipy.ndimage.distance_transform_edt`, for the weighted F-measure."""

from itertools import product

import numpy as np

from depthsal.arrays import Mask

MAX_DISTANCE = 160
"""Distances are clipped to this many pixels, so that their squares fit in uint16."""


def compute_squared_distances(mask: Mask, query: Mask) -> np.ndarray:
    """Return each pixel's squared Euclidean distance to the non-empty `mask`, as uint16 (H, W).

    Distances are exact up to the largest one within `query`, and clipped to `MAX_DISTANCE`.
    """
    columns = np.arange(mask.shape[1], dtype=np.int32)
    occupied_rows = np.flatnonzero(mask.any(axis=1))
    top, bottom = occupied_rows[0], occupied_rows[-1] + 1
    rows = mask[top:bottom]
    left = np.maximum.accumulate(np.where(rows, columns, -MAX_DISTANCE), axis=1)
    right = np.where(rows, columns, len(columns) + MAX_DISTANCE)[:, ::-1]
    right = np.minimum.accumulate(right, axis=1)[:, ::-1]
    dx = np.minimum(np.minimum(columns - left, right - columns), MAX_DISTANCE).astype(np.uint16)
    dx_squared = np.square(dx, out=dx)

    result = np.full(mask.shape, MAX_DISTANCE**2, np.uint16)
    result[top:bottom] = dx_squared
    query_weights = query.astype(np.uint16)
    for dy in range(1, MAX_DISTANCE):
        if dy % 8 == 0 and dy**2 >= (result * query_weights).max():
            break
        candidates = dx_squared + np.uint16(dy**2)
        below, above = result[top + dy : bottom + dy], result[: max(bottom - dy, 0)][-len(rows) :]
        np.minimum(below, candidates[: len(below)], out=below)
        np.minimum(above, candidates[len(rows) - len(above) :], out=above)
    return result


def find_nearest_pixels(
    mask: Mask, query: tuple[np.ndarray, ...], radius: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and columns of the `mask` pixels nearest to `query` (rows, columns).

    They must be within `radius` pixels on both axes. Ties go to the leftmost, then the topmost
    pixel, as in the MATLAB toolbox.
    """
    offsets = product(range(-radius, radius + 1), repeat=2)
    dx, dy = np.array(sorted(offsets, key=lambda offset: offset[0] ** 2 + offset[1] ** 2)).T
    padded = np.pad(mask, radius)
    stride = padded.shape[1]
    centres = (query[0] + radius) * stride + query[1] + radius
    nearest = padded.take(centres[:, None] + (dy * stride + dx)).argmax(axis=1)
    return query[0] + dy[nearest], query[1] + dx[nearest]
