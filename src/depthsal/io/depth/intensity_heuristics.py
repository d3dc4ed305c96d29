"""Heuristics for 8-bit and colormapped depth images: holes, and the polarity of a colormap."""

from dataclasses import replace

import numpy as np

from depthsal.arrays import Float32Array
from depthsal.io.depth.stored import StoredDepth
from depthsal.ops.colormaps import HUE, REALSENSE
from depthsal.ops.components import label_components
from depthsal.ops.pixels import subsample
from depthsal.scene import Depth

_SENSOR_COLORMAPS = ("jet", "OpenCV jet", "turbo", "viridis", HUE)
"""The colormaps usually applied to sensor depth, including the zeros that mark holes. Others
are typical of monocular depth networks, for which zero is the sky."""
_MIN_HOLE_COUNT = 8


def interpret_intensities(stored: StoredDepth, *, has_unit: bool = False) -> Depth:
    """Convert the intensities 0-255 of `stored` to float32 (h, w), with NaN for the holes.

    `has_unit` indicates that the values are distances, so that 0 is always a hole.
    """
    depth = Depth(stored.values.astype(np.float32), eight_bit=True)
    if stored.colormap == REALSENSE:  # larger colormap indices are farther: the polarity "dark"
        depth = replace(depth, near="dark", near_reason="the RealSense Viewer renders near as blue")
    elif stored.colormap is None:
        for value, name in ((0, "Black"), (255, "White")):
            is_zero_distance = has_unit and value == 0
            if is_zero_distance or _is_hole_intensity(stored.values, value):
                depth.values[stored.values == value] = np.nan
                if not is_zero_distance:
                    depth = replace(depth, notes=(*depth.notes, f"{name} was taken to mark holes."))
    elif stored.colormap in _SENSOR_COLORMAPS and _is_first_colour_hole(depth.values):
        depth.values[depth.values <= 2] = np.nan
        note = f"The first colour of {stored.colormap} was taken to mark holes."
        depth = replace(depth, notes=(note,))
    if stored.transparent is not None:
        depth.values[stored.transparent] = np.nan
    return depth


def _is_hole_intensity(grey: np.ndarray, value: int) -> bool:
    """Return whether `value` is isolated in the histogram and, unlike a sky, widely scattered."""
    differences = np.abs(subsample(grey, 20_000).astype(np.int16) - value)
    histogram = np.bincount(differences, minlength=256)
    if histogram[1:9].sum() >= 0.02 * histogram[0] or np.count_nonzero(histogram) < 8:
        return False
    return len(label_components(grey == value, diagonal=False).rois) >= _MIN_HOLE_COUNT


def _is_first_colour_hole(indices: Float32Array) -> bool:
    """Return whether the lowest `indices` are isolated, as zero is by a sensor's minimum range."""
    lowest = indices <= 2
    histogram = np.bincount(indices[indices > 2].astype(np.uint8), minlength=256)
    if histogram[:9].sum() >= 0.1 * lowest.sum() or np.count_nonzero(histogram) < 8:
        return False
    # A single large component is more likely a flat object at the end of the range.
    return bool(lowest.mean() < 0.05) or len(label_components(lowest, diagonal=False).rois) > 1
