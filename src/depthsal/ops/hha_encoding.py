"""The HHA encoding of depth: horizontal disparity, height above ground, and angle to gravity.

The encoding is from Gupta, Girshick, Arbeláez and Malik, ECCV 2014.
"""

import math
from collections.abc import Iterable
from itertools import chain

import numpy as np

from depthsal.arrays import Float32Array, Float64Array, UInt8Array
from depthsal.ops.depth_normalization import normalize_depth
from depthsal.ops.filters import apply_box_filter
from depthsal.ops.lens import unproject_pixels
from depthsal.scene import Depth, Intrinsics

_NYU_CAMERA = Intrinsics(
    518.85790117450188, 519.46961112127485, 284.58244941119034, 207.73616633400465
)
"""The 640×480 NYU Depth v2 colour camera after its standard crop. ICNet uses it for all images."""
_CENTIMETRES_PER_UINT8 = 1.25
_DISPARITY_SCALE = 31_000
_UPPER_TRIANGLE = ((0, 0), (0, 1), (0, 2), (1, 1), (1, 2), (2, 2))
"""The indices of the distinct entries of a symmetric 3×3 matrix."""
_STRIP_PIXEL_COUNT = 2**19
"""Fitting normals takes 300 bytes per pixel, so larger images are processed in strips of rows."""
_MAX_GRAVITY_NORMALS = 2**20
"""Gravity is estimated from at most about this many evenly spaced normals."""


def encode_hha(centimetres: Float64Array, camera: Intrinsics) -> UInt8Array:
    """Encode the depth map `centimetres` (H, W), in which 0 is a hole, as uint8 HHA (H, W, 3)."""
    height, width = centimetres.shape
    strip_height = max(_STRIP_PIXEL_COUNT // width, 32)
    strips = [range(top, min(top + strip_height, height)) for top in range(0, height, strip_height)]
    step = math.ceil(math.sqrt(height * width / _MAX_GRAVITY_NORMALS))
    coarse_normals = [
        _estimate_normals(centimetres, camera, rows, 21)[
            :, -rows.start % step :: step, ::step
        ].copy()
        for rows in strips
    ]
    gravity = _estimate_gravity(np.concatenate(coarse_normals, axis=1))

    def compute_elevation(rows: range) -> Float64Array:
        along_gravity = np.einsum("i,ihw->hw", gravity, _compute_rays(camera, rows, width))
        return -along_gravity * centimetres[rows.start : rows.stop]

    lowest = min(compute_elevation(rows).min() for rows in strips)
    floor = lowest if lowest <= -90 else -130  # no floor in view: assume a camera height of 1.3 m
    encoded = np.empty((height, width, 3), np.uint8)
    for rows in strips:
        cosine = np.einsum("i,ihw->hw", gravity, _estimate_normals(centimetres, camera, rows, 7))
        channels = [
            _DISPARITY_SCALE / np.maximum(centimetres[rows.start : rows.stop], 100),
            compute_elevation(rows) - floor,
            np.degrees(np.arccos(np.clip(np.nan_to_num(cosine, nan=-1), -1, 1))) + 38,
        ]
        encoded[rows.start : rows.stop] = np.clip(np.floor(np.stack(channels, -1) + 0.5), 0, 255)
    return encoded


def _compute_rays(camera: Intrinsics, rows: range, width: int) -> Float64Array:
    rays = np.ones((3, len(rows), width))
    rays[0], rays[1] = unproject_pixels(np.arange(width), np.array(rows)[:, None], camera)
    return np.nan_to_num(rays, copy=False) if camera.distortion else rays


def _estimate_normals(
    centimetres: Float64Array, camera: Intrinsics, rows: range, window: int
) -> Float64Array:
    """Return the normals (3, len(`rows`), W) of planes fitted in `window` × `window` pixels."""
    top, bottom = max(rows.start - window // 2, 0), min(rows.stop + window // 2, len(centimetres))
    distances = centimetres[top:bottom]
    valid = distances > 0
    rays = _compute_rays(camera, range(top, bottom), distances.shape[1]) * valid
    inverse = np.divide(1, distances, out=np.zeros(distances.shape), where=valid)
    moments = chain((rays[i] * rays[j] for i, j in _UPPER_TRIANGLE), rays * inverse)
    return _fit_planes(moments, rays, window)[:, rows.start - top : rows.stop - top]


def _fit_planes(moments: Iterable[Float64Array], rays: Float64Array, window: int) -> Float64Array:
    """Return unit normals (3, H, W) from a least-squares fit to inverse depth; NaN if undefined."""
    xx, xy, xz, yy, yz, zz, bx, by, bz = (apply_box_filter(moment, window) for moment in moments)
    axy, axz, ayz = xz * yz - xy * zz, xy * yz - xz * yy, xy * xz - xx * yz
    normals = np.stack(  # the adjugate of the moment matrix, times b
        [
            (yy * zz - yz * yz) * bx + axy * by + axz * bz,
            axy * bx + (xx * zz - xz * xz) * by + ayz * bz,
            axz * bx + ayz * by + (xx * yy - xy * xy) * bz,
        ]
    )
    length = np.sqrt(np.einsum("ihw,ihw->hw", normals, normals))
    # Cumulative sums leave rounding errors in windows with too few pixels to define a plane.
    length[(zz < 2.5) | (length == 0)] = np.nan
    along_ray = np.einsum("ihw,ihw->hw", normals, rays)
    flip = np.where(along_ray == 0, normals[2], along_ray) < 0
    return normals / np.where(flip, -length, length)


def _estimate_gravity(normals: Float64Array) -> Float64Array:
    """Return the unit vector (3,) most parallel to floor `normals` and orthogonal to wall ones."""
    flat = np.nan_to_num(normals.reshape(3, -1))  # a zero vector contributes to neither set
    products = np.stack([flat[i] * flat[j] for i, j in _UPPER_TRIANGLE])
    gravity = np.array([0.0, 1.0, 0.0])
    for tolerance in np.radians([45] * 5 + [15] * 5):
        alignment = np.abs(np.einsum("i,in->n", gravity, flat))  # BLAS would start threads
        sign = (alignment < np.sin(tolerance)).astype(float) - (alignment > np.cos(tolerance))
        scatter = np.einsum("in,n->i", products, sign)[[[0, 1, 2], [1, 3, 4], [2, 4, 5]]]
        values, vectors = np.linalg.eigh(scatter)
        if values[1] - values[0] > 1e-9 * np.abs(values).max():
            gravity = vectors[:, 0] if vectors[:, 0] @ gravity >= 0 else -vectors[:, 0]
    return gravity


def encode_depth_as_hha(depth: Depth, camera: Intrinsics | None = None) -> UInt8Array:
    """Encode `depth`, whose polarity must be known, as HHA at its own resolution.

    Without a unit, this follows ICNet's interpretation of the benchmarks: intensity k is 1.25·k cm,
    larger is farther and 0 is a hole. Other values are first scaled to 8-bit intensities.
    """
    values = depth.values.astype(np.float64)
    if depth.units_per_metre is not None:
        centimetres = values * 100 / depth.units_per_metre
    elif depth.eight_bit:
        # With the polarity "dark", larger values are already farther.
        centimetres = _CENTIMETRES_PER_UINT8 * (values if depth.near == "dark" else 255 - values)
    else:
        normalized = normalize_depth(depth, depth.values.shape)
        intensities = 128 if normalized is None else 255 - 254 * normalized.astype(np.float64)
        centimetres = np.where(np.isnan(values), 0, _CENTIMETRES_PER_UINT8 * intensities)
    return encode_hha(np.nan_to_num(centimetres, copy=False), camera or _NYU_CAMERA)


def encode_nominal_hha(normalized_depth: Float32Array) -> UInt8Array:
    """Encode `normalized_depth` (h, w) as a room from 1.2 m to 4 m, with the scaled NYU camera.

    The disparity channel is then linear in `normalized_depth`, and never saturates.
    """
    height, width = normalized_depth.shape
    disparity = 255 * (0.3 + 0.7 * normalized_depth.astype(np.float64))
    return encode_hha(_DISPARITY_SCALE / disparity, _NYU_CAMERA.scaled(width / 640, height / 480))
