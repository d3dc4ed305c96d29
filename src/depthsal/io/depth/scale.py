"""Validation of a depth scale: whether it yields distances that a camera can have measured."""

import numpy as np

from depthsal.errors import DepthsalError, UsageError, format_option
from depthsal.ops.depth_normalization import remove_far_plane
from depthsal.ops.pixels import subsample
from depthsal.scene import Depth

_MIN_MEDIAN_METRES = 0.02
_MAX_MEDIAN_METRES = 250
_UNIT_NAMES = {1: "metres", 1000: "millimetres", 10_000: "tenths of a millimetre"}


class ImplausibleDistanceError(DepthsalError):
    """With the specified depth scale, the scene is nearer or farther than a camera can measure."""


def validate_depth_scale(depth: Depth, scale: float, *, is_colormapped: bool) -> None:
    """Raise `DepthsalError` if `scale` (units per metre) puts `depth` outside 0.02-250 m.

    The median depth is tested. Colormapped depth has no unit, so it is always rejected.
    """
    option = format_option("depth_scale", float(scale))
    if is_colormapped or (depth.eight_bit and scale > 255):
        raise DepthsalError(
            f"{option} requires metric depth, but the depth map is 8-bit or colormapped and has "
            "no unit; omit the option, or pass the sensor's 16-bit or float file"
        )
    sample = subsample(depth.values)
    ordered = remove_far_plane(np.sort(sample[sample > 0]))
    if not ordered.size:
        return
    median = float(ordered[ordered.size // 2])
    # No camera reports integer metres, unless it is limited to 8 bits.
    is_integer_metres = scale <= 1 and ordered[-1] > 255 and (ordered == np.rint(ordered)).all()
    if _MIN_MEDIAN_METRES <= median / scale <= _MAX_MEDIAN_METRES and not is_integer_metres:
        return
    problem = f"{option} would put the scene {median / scale:.3g} m away"
    if scale < 1:
        raise UsageError(f"{problem}. {format_inverse_scale_hint(scale)}")
    for candidate, unit in _UNIT_NAMES.items():
        if 0.05 <= median / candidate <= _MAX_MEDIAN_METRES and candidate != scale:
            hint = f"If the values are {unit}, pass {format_option('depth_scale', candidate)}"
            raise ImplausibleDistanceError(f"{problem}. {hint}")
    raise ImplausibleDistanceError(f"{problem}; the scale is in depth units per metre")


def format_inverse_scale_hint(scale: float) -> str:
    """Return a hint for a user who passed metres or millimetres per unit as the `scale`."""
    return (
        f"The scale is in units per metre. If {scale:g} is metres per unit (RealSense), pass "
        f"{1 / scale:.7g}; if it is millimetres per unit (BOP), pass {1000 / scale:.7g}"
    )
