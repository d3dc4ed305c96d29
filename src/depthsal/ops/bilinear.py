"""Bilinear interpolation on a grid or at scattered points, with replicated borders.

Coordinates are in pixels, and the centre of the first pixel is 0.
"""

import numpy as np

from depthsal.arrays import Float32Array, Shape

_STRIP_VALUE_COUNT = 2**16
"""Output values per strip of rows. Larger temporaries would each allocate new memory pages."""


def interpolate_grid(image: Float32Array, rows: np.ndarray, columns: np.ndarray) -> Float32Array:
    """Sample `image` (..., h, w) at n ascending `rows` × m `columns`. Return (..., n, m)."""
    (top, dy), (left, dx) = map(_split_coordinates, (rows, columns), image.shape[-2:], strict=True)
    source = np.asarray(image[..., int(top[0]) : int(top[-1]) + 2, :], np.float32)
    top, left = (top - top[0]).astype(np.intp), left.astype(np.intp)
    along_x = _blend(source.take(left, -1), source.take(left + 1, -1, mode="clip"), dx)
    result = np.empty((*image.shape[:-2], len(rows), len(columns)), np.float32)
    height = max(1, _STRIP_VALUE_COUNT * len(rows) // result.size)
    for strip in (slice(start, start + height) for start in range(0, len(rows), height)):
        upper, lower = along_x.take(top[strip], -2), along_x.take(top[strip] + 1, -2, mode="clip")
        _blend(upper, lower, dy[strip, None], result[..., strip, :])
    return result


class BilinearSampler:
    """Samples images of `shape` at fixed `rows` and `columns`, which broadcast (`cv2.remap`)."""

    def __init__(self, rows: np.ndarray, columns: np.ndarray, shape: Shape) -> None:
        top, self._dy = _split_coordinates(rows, shape[0])
        left, self._dx = _split_coordinates(columns, shape[1])
        self._width = shape[1]
        self._top_left = top.astype(np.intp) * self._width + left.astype(np.intp)

    def __call__(self, image: Float32Array) -> Float32Array:
        """Return the interpolated values of `image` (..., h, w) at the coordinates."""
        flat = image.reshape(*image.shape[:-2], -1)
        # A neighbour beyond the border has weight 0, so its value does not matter.
        offsets = 0, 1, self._width, self._width + 1  # top left, top right, then the bottom two
        a, b, c, d = (flat.take(self._top_left + offset, -1, mode="clip") for offset in offsets)
        return _blend(_blend(a, b, self._dx), _blend(c, d, self._dx), self._dy)

    def sample_nearest(self, labels: np.ndarray) -> np.ndarray:
        """Return the nearest-neighbour values of `labels` (h, w) at the coordinates."""
        return labels.take(self._top_left + (self._dy > 0.5) * self._width + (self._dx > 0.5))


def _split_coordinates(coordinates: np.ndarray, length: int) -> tuple[np.ndarray, Float32Array]:
    """Clip `coordinates` to an axis of `length` pixels. Return integer and fractional parts."""
    coordinates = coordinates.clip(0, length - 1)
    integer = np.floor(coordinates)
    return integer, np.asarray(coordinates - integer, np.float32)


def _blend(
    start: Float32Array, end: Float32Array, weight: Float32Array, out: Float32Array | None = None
) -> Float32Array:
    """Return `start` + `weight` × (`end` − `start`). This overwrites `end`."""
    end -= start
    end *= weight
    return np.add(start, end, out=end if out is None else out)
