"""The pixel histogram from which MAE, S-measure, E-measure and F-measure are computed.

Scores follow Deng-Ping Fan's MATLAB toolbox, which reads a saliency map as 8-bit grey and min-max
normalizes it to [0, 1].
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from depthsal.arrays import Float64Array, Mask, UInt8Array
from depthsal.errors import DepthsalError

BIN_COUNT = 256
THRESHOLDS = np.arange(BIN_COUNT) / (BIN_COUNT - 1)
EPS = float(np.finfo(np.float64).eps)


def to_uint8_map(prediction: ArrayLike) -> UInt8Array:
    """Quantize `prediction` (uint8, bool, or float in [0, 1]) as an 8-bit file stores it."""
    values = np.asarray(prediction)
    if values.dtype == np.uint8:
        return values
    if values.dtype.kind not in "fb":
        raise DepthsalError(f"a map must be uint8, or float in [0, 1], got {values.dtype}")
    # A resized sigmoid may overshoot slightly; logits, 0..255 floats and NaN are rejected.
    grey = np.rint(values * np.float32(255))
    if not ((grey >= 0) & (grey <= 255)).all():
        value_range = f"{values.min():g} to {values.max():g}"
        raise DepthsalError(f"a float map must lie in [0, 1], got values from {value_range}")
    return grey.astype(np.uint8)


def validate_pair(prediction: ArrayLike, mask: ArrayLike) -> tuple[UInt8Array, Mask]:
    """Validate `prediction` and `mask`, and return them as uint8 (H, W) and bool (H, W)."""
    grey, target = to_uint8_map(prediction), np.asarray(mask)
    if target.dtype != np.bool_:
        raise DepthsalError(f"mask must be bool, got {target.dtype}; threshold it first")
    if grey.ndim != 2 or grey.shape != target.shape or not grey.size:
        raise DepthsalError(
            f"prediction and mask must have one (H, W) shape, got {grey.shape} and {target.shape}"
        )
    return grey, target


def normalize_bins(grey: UInt8Array) -> Float64Array:
    """Return the 256 bin values after min-max normalization of `grey`, unless it is constant."""
    low, high = THRESHOLDS[grey.min()], THRESHOLDS[grey.max()]
    return THRESHOLDS if low == high else (THRESHOLDS - low) / (high - low)


@dataclass(frozen=True, eq=False)
class Histogram:
    """Pixel counts of a saliency map by S-measure quadrant, ground-truth class and intensity."""

    blocks: Float64Array  # (4, 2, 256) counts by quadrant, class (background, foreground) and bin
    bin_values: Float64Array  # (256,) normalized value of each bin, ascending

    @classmethod
    def from_map(cls, prediction: ArrayLike, mask: ArrayLike) -> Histogram:
        """Count the pixels of `prediction` (H, W) against the bool `mask`."""
        grey, target = validate_pair(prediction, mask)
        bins = target * np.uint16(BIN_COUNT) + grey
        row, column = _compute_centroid(target)
        blocks = [
            np.bincount(block.ravel(), minlength=2 * BIN_COUNT)
            for half in (bins[:row], bins[row:])
            for block in (half[:, :column], half[:, column:])
        ]
        return cls(np.array(blocks, np.float64).reshape(4, 2, BIN_COUNT), normalize_bins(grey))

    @property
    def class_counts(self) -> Float64Array:
        """The (2, 256) counts of background and foreground pixels."""
        return self.blocks.sum(axis=0)

    @property
    def mean(self) -> float:
        """The mean of the normalized map."""
        counts = self.blocks.sum(axis=(0, 1))
        return float(counts @ self.bin_values / counts.sum())

    @property
    def mae(self) -> float:
        """The mean absolute error of the normalized map."""
        background, foreground = self.class_counts
        total_error = background @ self.bin_values + foreground @ (1 - self.bin_values)
        return float(total_error / self.blocks.sum())


def _compute_centroid(mask: Mask) -> tuple[int, int]:
    """Return the 1-based (row, column) centroid of `mask`, rounding halves up as MATLAB does."""

    def compute_coordinate(counts: NDArray[np.int32]) -> int:
        area = int(counts.sum())
        moment = int(counts @ np.arange(1, len(counts) + 1))
        return (2 * moment + area) // (2 * area) if area else 0

    row, column = (compute_coordinate(mask.sum(axis, np.int32)) for axis in (1, 0))
    return row, column
