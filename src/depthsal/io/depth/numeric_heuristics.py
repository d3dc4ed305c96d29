"""Heuristics for integer and float depth maps: hole markers, and sensor or stereo origin.

In this module, `positive` is a sorted sample of the map's positive values. The polarity "bright"
means that larger values are nearer (disparity), and "dark" that they are farther (distance).
"""

import numpy as np

from depthsal.arrays import Float32Array
from depthsal.io.depth.polarity import infer_ground_polarity
from depthsal.ops.depth_normalization import remove_far_plane
from depthsal.ops.pixels import subsample
from depthsal.scene import Depth

_UINT16_MAX = 65535


def interpret_numeric_values(raw: np.ndarray, *, has_unit: bool = False) -> Depth:
    """Convert the integers or floats `raw` (h, w) to float32, with NaN for the hole markers.

    The polarity is set only if they resemble a sensor's distances or a stereo matcher's output.
    `has_unit` indicates that they are distances, so that values <= 0 are always holes.
    """
    with np.errstate(over="ignore"):
        values = raw.astype(np.float32, order="C")
    is_float = raw.dtype.kind == "f"
    if is_float:
        np.copyto(values, np.nan, where=np.isinf(values))
    positive = _sample_positive_values(values)
    if is_float:
        positive = remove_far_plane(positive)
    stereo_marker = None if is_float else _find_no_match_marker(positive)
    is_stretched = not (stereo_marker or has_unit) and _is_stretched_to_uint16(positive)
    if not is_stretched and (is_float or raw.max() >= (stereo_marker or _UINT16_MAX)):
        for marker in (_UINT16_MAX, np.float32(_UINT16_MAX / 1000) if is_float else stereo_marker):
            if marker:
                np.copyto(values, np.nan, where=values == marker)
                positive = positive[positive != marker]
    is_signed = raw.dtype.kind != "u" and _has_negative_range(values)
    is_sensor = not (is_signed or is_stretched) and _has_sensor_quantisation(positive)
    if is_sensor or has_unit or (not is_signed and _is_zero_isolated(positive)):
        if raw.dtype.kind != "u" or raw.min() == 0:
            np.copyto(values, np.nan, where=values <= 0)
        is_sensor = is_sensor or _is_registered_metric_depth(values, positive)
    if stereo_marker or (raw.dtype.kind == "i" and not is_signed and raw.min() == -16):
        return Depth(values, "bright", near_reason="its holes have a stereo matcher's marker")
    if is_sensor:
        return Depth(values, "dark", near_reason="the values look like a sensor's distances")
    return Depth(values)


def _find_no_match_marker(positive: Float32Array) -> int | None:
    """Return OpenCV's invalid disparity (such as -16, in 1/16 pixels) wrapped to uint16, if any."""
    if not len(positive) or not 60_000 < positive[-1] < _UINT16_MAX or positive[-1] % 16:
        return None
    others = positive[positive < positive[-1]]
    return int(positive[-1]) if len(others) and others[-1] < 16_384 else None


def _sample_positive_values(values: Float32Array) -> Float32Array:
    sample = subsample(values)
    positive = sample[sample > 0]
    return np.sort(positive if len(positive) >= 100 else values[values > 0])


def _is_stretched_to_uint16(positive: Float32Array) -> bool:
    """Return whether `positive` spans 0-65535, as a network's output does and a sensor's not."""
    unsaturated = positive[positive < _UINT16_MAX]
    if not len(unsaturated) or positive[-1] > _UINT16_MAX:
        return False
    percentile_99 = unsaturated[len(unsaturated) * 99 // 100]
    return bool(unsaturated[-1] > 0.95 * _UINT16_MAX and percentile_99 > 0.5 * _UINT16_MAX)


def _has_sensor_quantisation(positive: Float32Array) -> bool:
    """Return whether `positive` contains a sensor's integer counts, possibly converted to metres.

    Range and holes cannot distinguish metres from disparity, but the quantisation step can: those
    of sensors (1, 1/4, 1/5, 1/8 or 1/10 mm) are all multiples of 1/40 mm.
    """
    if not len(positive):
        return False
    if _are_integers(positive):
        # A sensor has a minimum range, whereas a network's inverse depth extends to 0.
        low, median = positive[[len(positive) // 50, len(positive) // 2]]
        return bool(positive[-1] > 255 and low > 0.04 * median)
    in_range = positive[positive < 20].astype(np.float64)  # beyond 20 m, float32 is too coarse
    if 2 * len(in_range) < len(positive) or positive[len(positive) // 2] < 0.05:
        return False
    # Stereo matchers output multiples of 1/16 pixel, which would pass the first test too.
    return _are_integers(in_range * 40_000, tolerance=0.1) and not _are_integers(positive * 16)


def _is_registered_metric_depth(values: Float32Array, positive: Float32Array) -> bool:
    """Return whether `values` are a sensor's metres, no longer quantised after registration.

    Disparity can have the same range and holes, so the bottom rows must also have smaller values.
    """
    has_holes = np.isnan(subsample(values)).any()
    if len(np.unique(positive)) < 100 or _are_integers(positive * 16) or not has_holes:
        return False
    median = positive[len(positive) // 2]
    return bool(0.1 < median < 10) and infer_ground_polarity(values) == "dark"


def _are_integers(values: np.ndarray, tolerance: float = 0) -> bool:
    return bool(np.abs(values - np.rint(values)).max() <= tolerance)


def _is_zero_isolated(positive: Float32Array) -> bool:
    """Return whether a gap separates 0 from `positive`, so that 0 is a hole and not a value."""
    if not len(positive):
        return True
    is_binary = positive[0] == positive[-1] and positive[0] in (1, 255)
    return not is_binary and bool(positive[0] > 0.05 * positive[len(positive) // 2])


def _has_negative_range(values: Float32Array) -> bool:
    """Return whether `values` has several negative values. A single one, like -1, marks holes."""
    negative = values[values < 0]
    return bool(len(negative) and negative.min() < negative.max())


def _has_sun_rgbd_bits(raw: np.ndarray) -> bool:
    """Return whether bits 1 and 2 of `raw` are 0: SUN RGB-D rotates millimetres left by 3 bits."""
    sample = subsample(raw)
    if np.any(sample & 6):
        return False
    distinct = np.unique(sample)
    fits_uint16 = distinct[0] >= 0 and distinct[-1] <= _UINT16_MAX
    return bool(len(distinct) >= 50 and fits_uint16 and np.any(distinct & 8))


def undo_sun_rgbd_rotation(raw: np.ndarray) -> tuple[np.ndarray, bool, tuple[str, ...]]:
    """Return `raw` without SUN RGB-D's bit rotation, whether it was changed, and any notes.

    It is changed only if that affects the values' order, as multiples of 8 may have other causes.
    """
    if raw.dtype.kind not in "ui" or not _has_sun_rgbd_bits(raw):
        return raw, False, ()
    counts = raw.astype(np.uint16)
    if np.any(counts & 1):
        note = "SUN RGB-D's bit rotation was undone, and the values are now millimetres."
        return counts >> 3 | counts << 13, True, (note,)
    return raw, False, ("All values are multiples of 8. For SUN RGB-D, the depth scale is 8000.",)
