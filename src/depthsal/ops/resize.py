"""Resizing and resampling of images. Every `shape` is (height, width)."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from PIL import Image

from depthsal.arrays import Float32Array, Shape, UInt8Array
from depthsal.ops.bilinear import BilinearSampler, interpolate_grid

_MAX_SERIAL_MULTIPLICATIONS = 2**18
"""The size of a matrix product up to which OpenBLAS uses one thread."""


def fit_size(shape: Sequence[int], long_edge: int, *, upsample: bool = False) -> Shape:
    """Scale `shape` so that its long edge is `long_edge` pixels, upwards only if `upsample`.

    >>> fit_size((480, 640, 3), 320), fit_size((48, 64), 320)
    ((240, 320), (48, 64))
    """
    scale = long_edge / max(shape[:2])
    if not upsample:
        scale = min(1, scale)
    return max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale))


def resize(image: Float32Array, shape: Shape) -> Float32Array:
    """Resize `image` (h, w), without NaN, to `shape` bilinearly; downsampling is antialiased.

    An `image` that already has that shape is returned without a copy.

    >>> resize(np.array([[0, 1]], np.float32), (1, 4)).tolist()
    [[0.0, 0.25, 0.75, 1.0]]
    """
    if image.shape == shape:
        return image
    if shape[0] < image.shape[0] or shape[1] < image.shape[1]:
        return np.array(Image.fromarray(image).resize(shape[::-1], Image.Resampling.BILINEAR))
    return sample_grid(image, np.arange(shape[0]), np.arange(shape[1]), shape)


def upsample_channels(image: Float32Array, shape: Shape) -> Float32Array:
    """Resize a small `image` (..., h, w) by two matrix products: faster than `resize` in a loop."""
    along_y, along_x = map(_build_interpolation_matrix, image.shape[-2:], shape, strict=True)
    return multiply_matrices(along_y, multiply_matrices(image, along_x.T))


def multiply_matrices(left: Float32Array, right: Float32Array) -> Float32Array:
    """Return `left @ right`, in blocks of rows that are too small for BLAS to start threads.

    Its threads would busy-wait after each product, which doubles a video's CPU time.
    """
    step = max(1, _MAX_SERIAL_MULTIPLICATIONS // (right.shape[-2] * right.shape[-1]))
    blocks = [left[..., top : top + step, :] @ right for top in range(0, left.shape[-2], step)]
    return np.concatenate(blocks, axis=-2)


def resize_with_holes(image: Float32Array, shape: Shape) -> Float32Array:
    """Resize `image` (h, w) from its non-NaN pixels. The result is NaN where none contributes."""
    valid = ~np.isnan(image)
    if valid.all():
        return resize(image, shape)
    total = resize(np.where(valid, image, np.float32(0)), shape)
    weight = resize(valid.astype(np.float32), shape)
    return np.divide(total, weight, out=np.full(shape, np.nan, np.float32), where=weight > 1e-3)


def resize_bicubic(image: UInt8Array, shape: Shape) -> UInt8Array:
    """Resize `image`, (H, W) or (H, W, 3), to `shape` for display. It is fast for large images."""
    return np.asarray(Image.fromarray(image).resize(shape[::-1], reducing_gap=3))


def resize_uint8(image: UInt8Array, shape: Shape) -> UInt8Array:
    """Resize `image`, (H, W) or (H, W, 3), bilinearly. It is not copied if it has `shape`."""
    if image.shape[:2] == shape:
        return image
    pil_image = Image.fromarray(image)
    # `reducing_gap` averages integer blocks first, which halves the time.
    return np.asarray(pil_image.resize(shape[::-1], Image.Resampling.BILINEAR, reducing_gap=1.2))


def downsample_nearest(image: Float32Array, shape: Shape) -> Float32Array:
    """Downsample each axis of `image` (h, w) that exceeds `shape`, by nearest neighbour."""
    for axis, (length, max_length) in enumerate(zip(image.shape, shape, strict=True)):
        if length > max_length:
            image = image.take(compute_nearest_indices(max_length, length), axis)
    return image


def resize_nearest(image: np.ndarray, shape: Shape) -> np.ndarray:
    """Resize `image` (h, w, ...) to `shape` by nearest neighbour (`cv2.INTER_NEAREST_EXACT`)."""
    rows, columns = map(compute_nearest_indices, shape, image.shape[:2], strict=True)
    return image.take(rows, axis=0).take(columns, axis=1)


def compute_nearest_indices(target_length: int, source_length: int) -> np.ndarray:
    """Return the (`target_length`,) nearest-neighbour indices into an axis of `source_length`."""
    return (2 * np.arange(target_length) + 1) * source_length // (2 * target_length)


def sample_bilinear(
    image: Float32Array, rows: np.ndarray, columns: np.ndarray, shape: Shape
) -> Float32Array:
    """Return (C, n): `image` (C, h, w) upsampled to `shape`, at n pixels (`rows`, `columns`)."""
    return BilinearSampler(*_map_coordinates(rows, columns, shape, image), image.shape[1:])(image)


def sample_grid(
    image: Float32Array, rows: np.ndarray, columns: np.ndarray, shape: Shape
) -> Float32Array:
    """Return `image` (h, w) upsampled to `shape`, at the ascending `rows` × `columns` only."""
    return interpolate_grid(image, *_map_coordinates(rows, columns, shape, image))


@lru_cache(maxsize=16)
def _build_interpolation_matrix(source_length: int, target_length: int) -> Float32Array:
    return resize(np.eye(source_length, dtype=np.float32), (target_length, source_length))


def _map_coordinates(
    rows: np.ndarray, columns: np.ndarray, shape: Shape, image: Float32Array
) -> tuple[np.ndarray, np.ndarray]:
    """Map `rows` and `columns` of a grid of `shape` to coordinates in `image` (..., h, w)."""
    scale_y, scale_x = image.shape[-2] / shape[0], image.shape[-1] / shape[1]
    return (rows + 0.5) * scale_y - 0.5, (columns + 0.5) * scale_x - 0.5
