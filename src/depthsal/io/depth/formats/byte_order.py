"""Detection of 16-bit depth whose bytes were swapped, split over two channels, or truncated.

Depth changes little between adjacent pixels, whereas its low byte wraps around frequently.
"""

from itertools import permutations

import numpy as np

from depthsal.arrays import UInt8Array

_MIN_STEP_COUNT = 30
"""Fewer non-zero differences (steps) between adjacent pixels are insufficient evidence."""


def has_swapped_bytes(values: np.ndarray) -> bool:
    """Return whether the 16-bit integers `values` (h, w) are far smoother after a byte swap."""
    if values.dtype.kind not in "ui" or values.itemsize < 2:
        return False
    step = _compute_median_step(_sample_rows(values, 4))
    if step < 256 or (values.itemsize > 2 and not 0 <= values.min() <= values.max() < 2**16):
        return False
    rows = _sample_rows(values, 32).astype(np.uint16)
    # A constant low byte indicates 8-bit intensities that were shifted left.
    return bool(np.ptp(rows[rows > 0] & 255)) and 16 * _compute_median_step(rows.byteswap()) < step


def join_bytes(pixels: UInt8Array) -> np.ndarray | None:
    """Return the uint16 (h, w) whose two bytes are channels of `pixels`; None for other images."""
    if pixels.ndim == 2:
        return None
    rows = _sample_rows(pixels, 32).astype(np.int16)
    # The indices of the non-constant channels, keyed by content to drop duplicates.
    varying = {rows[..., c].tobytes(): c for c in range(rows.shape[2]) if np.ptp(rows[..., c])}
    if len(varying) != 2:
        return None
    for high, low in permutations(varying.values()):
        carries, low_steps = np.diff(rows[..., high]), np.diff(rows[..., low])
        wrapped = (carries * low_steps)[np.abs(carries) == 1] < -128
        if len(wrapped) >= _MIN_STEP_COUNT / 3 and wrapped.mean() > 0.6:
            return pixels[..., high].astype(np.uint16) << 8 | pixels[..., low]
    return None


def is_low_byte(grey: np.ndarray) -> bool:
    """Return whether `grey` (h, w) resembles a low byte: uniformly distributed, often wrapping."""
    rows = _sample_rows(grey, 64)
    histogram = np.bincount(rows[rows > 0] // 32, minlength=8)
    if histogram.min() < 0.05 * histogram.sum():
        return False
    steps = _compute_steps(rows)
    wraps = np.count_nonzero(steps > 208)  # from nearly 255 to nearly 0, or back
    edges = np.count_nonzero((steps > 104) & (steps <= 152))
    # Where the sensor's quantisation is coarse, adjacent flat regions have random low bytes.
    is_random = len(steps) < 0.7 * rows.size and np.count_nonzero(steps > 128) > 0.07 * len(steps)
    is_frequent = wraps > max(0.002 * rows.size, int(edges))
    return bool(wraps > _MIN_STEP_COUNT and (is_random or is_frequent))


def _sample_rows(pixels: np.ndarray, count: int) -> np.ndarray:
    stride = max(1, len(pixels) // count)
    return pixels[stride // 2 :: stride]


def _compute_steps(rows: np.ndarray) -> np.ndarray:
    """Return the non-zero absolute differences between consecutive non-zero pixels of `rows`."""
    steps = np.abs(np.diff(rows[rows != 0].astype(np.int32)))
    return steps[steps != 0]


def _compute_median_step(rows: np.ndarray) -> int:
    steps = _compute_steps(rows)
    return int(np.sort(steps)[len(steps) // 2]) if len(steps) >= _MIN_STEP_COUNT else 0
