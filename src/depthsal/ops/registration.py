"""Depth registration: reprojecting a depth map from the depth camera into the colour camera.

Each depth pixel is back-projected, transformed, and splatted into a z-buffer as the rectangle
that it covers in the colour image: its footprint.
"""

from dataclasses import replace
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from depthsal.arrays import Float32Array, Float64Array, Shape
from depthsal.errors import UsageError
from depthsal.ops.lens import compute_pixel_rays, project_rays
from depthsal.scene import Depth, Intrinsics, validate_depth

_FOOTPRINT_SCALE = 1.4
"""Footprints are enlarged by this factor, because parallax separates a slanted surface's pixels
by baseline × tan(slant) / distance: 0.4 for 5 cm, 76° and half a metre."""
_MAX_FOOTPRINT_RATIO = 4
"""The largest ratio of a footprint's width to that of the narrowest footprint."""
_MAX_BASELINE_METRES = 2
"""A longer translation is assumed to be in millimetres or centimetres, and is rejected."""
_BATCH_PIXEL_COUNT = 2**15
"""A batch of this many pixels fits in the CPU cache."""


class _RigGeometry(NamedTuple):
    """The values that are constant over the frames of a camera pair, for N depth pixels."""

    rays: Float32Array
    """(3, N): each pixel's point at a depth of 1, rotated into the colour camera's frame."""
    half_sizes: Float32Array
    """(2, N): half the height and width of each pixel's footprint."""
    block_shape: Shape
    """The block of pixels that even the smallest footprint covers, at least 1×1."""


def register(
    depth: Depth,
    depth_camera: Intrinsics,
    colour_camera: Intrinsics,
    extrinsics: ArrayLike,
    shape: Shape,
) -> Depth:
    """Return `depth` as the colour camera would have measured it.

    The nearest surface occludes those behind it. Pixels hidden from the depth camera are holes.

    Args:
        depth: Distances along the depth camera's optical axis, with `units_per_metre` set.
        depth_camera: The intrinsics in pixels of `depth`.
        colour_camera: The intrinsics in pixels of the colour image.
        extrinsics: The 4×4 or 3×4 matrix [R | t] that transforms a point from the depth camera's
            frame to the colour camera's, with t in metres.
        shape: The (height, width) of the colour image and of the result.

    Raises:
        UsageError: `depth` has no unit, or `extrinsics` is not a rigid transform.

    >>> wall, camera = Depth(np.full((1, 4), 2.0), units_per_metre=1), Intrinsics(20, 20, 1.5, 0)
    >>> extrinsics = [[1, 0, 0, 0.1], [0, 1, 0, 0], [0, 0, 1, 0]]
    >>> register(wall, camera, camera, extrinsics, (1, 4)).values
    array([[nan,  2.,  2.,  2.]], dtype=float32)
    """
    if not (isinstance(depth, Depth) and depth.units_per_metre):
        raise UsageError("pass depth with its unit, as in Depth(values, units_per_metre=1000)")
    if not (isinstance(depth_camera, Intrinsics) and isinstance(colour_camera, Intrinsics)):
        raise UsageError("pass depth_camera and colour_camera each as a depthsal.Intrinsics")
    if np.shape(shape) not in ((2,), (3,)) or min(shape) < 1:
        raise UsageError(f"shape must be the colour image's (height, width), got {shape}")
    transform, shape = validate_extrinsics(extrinsics), (int(shape[0]), int(shape[1]))
    translation = (transform[:, 3] * depth.units_per_metre).astype(np.float32)
    depth, rotation = validate_depth(depth), tuple(transform[:, :3].flat)
    rays, half_sizes, block_shape = _compute_rig_geometry(
        depth_camera, depth.values.shape, colour_camera, shape, rotation
    )
    # Each entry represents the block of pixels whose bottom right corner is at that position.
    z_buffer = np.full(np.add(shape, block_shape) - 1, np.inf, np.float32)
    distances = depth.values.ravel()
    with np.errstate(all="ignore"):
        for start in range(0, distances.size, _BATCH_PIXEL_COUNT):
            batch = np.s_[start : start + _BATCH_PIXEL_COUNT]
            points, radii = rays[:, batch] * distances[batch], half_sizes[:, batch]
            points += translation[:, None]
            if translation[2] < 0:  # the colour camera is nearer to the scene: larger footprints
                radii = radii * np.minimum(1 - translation[2] / points[2], 2)
            _draw_footprints(z_buffer, block_shape, points, radii, colour_camera)
    values = _apply_min_filter(_apply_min_filter(z_buffer, block_shape[0]).T, block_shape[1]).T
    np.copyto(values, np.nan, where=np.isinf(values))
    return replace(depth, values=values, other_view=False)


def validate_extrinsics(extrinsics: ArrayLike) -> Float64Array:
    """Return `extrinsics` (12 or 16 values, row-major) as (3, 4), if it is a rigid transform."""
    try:
        matrix = np.array(extrinsics, float).reshape(-1, 4)
    except TypeError, ValueError:
        matrix = np.zeros((0, 4))
    if len(matrix) not in (3, 4) or not np.isfinite(matrix).all():
        raise UsageError("the extrinsics must be a 4×4 or 3×4 matrix [R | t] of finite numbers")
    if len(matrix) == 4 and np.abs(matrix[3] - (0, 0, 0, 1)).max() > 1e-6:
        raise UsageError("the extrinsics' last row must be 0 0 0 1; is the matrix transposed?")
    rotation, baseline = matrix[:3, :3], np.linalg.norm(matrix[:3, 3])
    if np.abs(rotation @ rotation.T - np.eye(3)).max() > 0.01 or np.linalg.det(rotation) < 0:
        raise UsageError("the extrinsics' first three columns are not a rotation matrix")
    if baseline > _MAX_BASELINE_METRES:
        raise UsageError(
            f"the extrinsics put the cameras {baseline:.3g} m apart; pass the translation in metres"
        )
    return matrix[:3]


@lru_cache(maxsize=4)
def _compute_rig_geometry(
    depth_camera: Intrinsics,
    depth_shape: Shape,
    colour_camera: Intrinsics,
    colour_shape: Shape,
    rotation: tuple[float, ...],
) -> _RigGeometry:
    def rotate_rays(camera: Intrinsics, shape: Shape) -> Float32Array:
        rays = np.array([*compute_pixel_rays(camera, shape), np.ones(shape, np.float32)])
        return np.tensordot(np.array(rotation, np.float32).reshape(3, 3), rays, 1)

    corners_shape = depth_shape[0] + 1, depth_shape[1] + 1
    x, y, z = rotate_rays(depth_camera.cropped(-0.5, -0.5), corners_shape)
    with np.errstate(all="ignore"):
        z[z <= 0] = np.nan
        corners = np.array(project_rays(x / z, y / z, colour_camera)[::-1])
        top_left = corners[:, :-1, :-1]
        sizes = np.abs(corners[:, 1:, :-1] - top_left) + np.abs(corners[:, :-1, 1:] - top_left)
    sizes = sizes.reshape(2, -1) * np.float32(_FOOTPRINT_SCALE)
    in_bounds = (top_left >= -1) & (top_left <= np.reshape(colour_shape, (2, 1, 1)))
    visible = sizes[:, in_bounds.all(axis=0).ravel() & np.isfinite(sizes).all(axis=0)]
    min_size = visible.min(axis=1, keepdims=True) if visible.size else np.ones((2, 1), np.float32)
    height, width = np.clip(min_size.ravel() - 0.01, 1, colour_shape).astype(int).tolist()
    half_sizes = np.clip(sizes, min_size, _MAX_FOOTPRINT_RATIO * min_size) / 2
    rays = rotate_rays(depth_camera, depth_shape).reshape(3, -1)
    return _RigGeometry(rays, half_sizes, (height, width))


def _draw_footprints(
    z_buffer: Float32Array,
    block_shape: Shape,
    points: Float32Array,
    half_sizes: Float32Array,
    camera: Intrinsics,
) -> None:
    """Tile the footprints of `points` (3, N) with blocks in `z_buffer`, keeping the minimum z."""
    x, y, z = points
    visible, bounds = z > 0, []
    centres = project_rays(x / z, y / z, camera)[::-1]
    axes = zip(centres, half_sizes, z_buffer.shape, block_shape, strict=True)
    for centre, half_size, length, block_size in axes:
        first, last = np.ceil(centre - half_size) + (block_size - 1), np.floor(centre + half_size)
        visible &= (last >= np.maximum(first, 0)) & (first < length)
        bounds.append((first, last, length, block_size))
    indices = np.flatnonzero(visible)
    if not indices.size:
        return
    positions = []
    for first, last, length, block_size in bounds:
        first = np.maximum(first.take(indices), 0).astype(np.intp)
        last = np.minimum(last.take(indices), length - 1).astype(np.intp)
        span = int((last - first).max())
        interior = [np.minimum(first + step, last) for step in range(block_size, span, block_size)]
        positions.append([first, *interior, last] if span else [first])
    z, row_offsets = z.take(indices), [row * z_buffer.shape[1] for row in positions[0]]
    for row_offset, column in product(row_offsets, positions[1]):
        np.minimum.at(z_buffer.ravel(), row_offset + column, z)


def _apply_min_filter(values: Float32Array, size: int) -> Float32Array:
    """Return the minimum of every `size` consecutive rows of `values`."""
    covered = 1
    while covered < size:
        shift = min(covered, size - covered)
        values = np.minimum(values[:-shift], values[shift:])
        covered += shift
    return values
