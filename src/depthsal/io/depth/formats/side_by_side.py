"""Side-by-side images, with RGB in one half and its depth in the other.

No metadata identifies them, so one is split automatically only if the halves are shown to match.
"""

from dataclasses import dataclass, replace

import numpy as np

from depthsal.arrays import Roi, UInt8Array
from depthsal.io.depth import consistency
from depthsal.io.depth.formats.visualisations import decode_visualisation
from depthsal.io.depth.intensity_heuristics import interpret_intensities
from depthsal.io.depth.stored import StoredDepth
from depthsal.ops.colormaps import detect_colormap
from depthsal.ops.depth_normalization import estimate_depth_range
from depthsal.ops.pixels import is_binary, is_grey, subsample

_GAP_WIDTH = 50
"""The number of white columns that Depth Anything puts between the halves."""
_CAPTION_HEIGHT = 60
"""The number of rows of captions that Depth Anything V1 puts above the halves."""


@dataclass(frozen=True)
class SideBySideSplit:
    """The halves of an image of which one half can be decoded as depth."""

    rgb_roi: Roi
    """The ROI of the RGB half."""
    depth: StoredDepth
    certain: bool
    """Whether the split is unambiguous. If False, the input may be a single ordinary image."""


def split_side_by_side(rgb: UInt8Array, *, is_explicit: bool = False) -> SideBySideSplit | None:
    """Split `rgb` (H, W, 3) into an RGB half and a depth half; None if it is a single image.

    If the user specified the layout (`is_explicit`), it suffices that one half decodes as depth.
    """
    width, has_gap = rgb.shape[1], _has_gap(rgb)
    if width < 2 or not (is_explicit or has_gap or _has_seam(rgb)):
        return None
    half_width = (width - _GAP_WIDTH * has_gap) // 2
    rows = slice(_CAPTION_HEIGHT if has_gap and _has_caption(rgb) else 0, None)
    left, right = (rows, slice(half_width)), (rows, slice(-half_width, None))
    fallback = None
    for rgb_roi, depth_roi, name in ((left, right, "right"), (right, left, "left")):
        if (depth := decode_visualisation(rgb[depth_roi])) is None:
            continue
        depth = replace(depth, format=f"{name} half, {depth.format}")
        if matches := _match_halves(depth, rgb[rgb_roi], has_gap):
            return SideBySideSplit(rgb_roi, depth, certain=True)
        if is_explicit or matches is None:
            fallback = fallback or SideBySideSplit(rgb_roi, depth, certain=is_explicit)
    return fallback


def _match_halves(depth: StoredDepth, rgb: UInt8Array, has_gap: bool) -> bool | None:
    """Return whether `depth` belongs to `rgb`; None if it resembles depth but that is uncertain."""
    values = interpret_intensities(depth).values
    interior = np.s_[:, 2:-2] if values.shape[1] > 4 else np.s_[:, :]  # JPEG blurs the seam
    depth_range = estimate_depth_range(values[interior])
    if depth_range is None or depth_range[1] - depth_range[0] < 16 or is_binary(depth.values):
        return False  # a uniform panel, a slide's text, or a mask
    colours = subsample(rgb[interior])
    if colours.mean() > 24 and np.ptp(np.percentile(colours, (2, 98), axis=0), axis=0).max() < 16:
        return False  # the other half is a uniform panel, and not an underexposed image
    correlation = consistency.compute_edge_correlation(values, rgb)
    if depth.colormap:
        if not (has_gap or is_grey(rgb)) and detect_colormap(rgb) == depth.colormap:
            return None
        return correlation is None or correlation >= consistency.MIN_EDGE_CORRELATION or None
    if (is_grey(rgb) and not has_gap) or consistency.is_greyscale_copy(values, rgb):
        return False
    # Like a colormap, Depth Anything's gap is evidence by itself. A smooth grey half is not.
    is_smooth = consistency.compute_roughness(values) <= consistency.MAX_ROUGHNESS
    is_correlated = (correlation or 0) >= consistency.STRICT_MIN_EDGE_CORRELATION
    if (is_smooth and is_correlated) or (has_gap and consistency.is_depth_of(values, rgb)):
        return True
    return None if is_smooth or is_correlated else False


def _has_seam(rgb: UInt8Array) -> bool:
    """Return whether the horizontal gradient of `rgb` is far larger at its centre than nearby."""
    centre, is_odd = divmod(rgb.shape[1], 2)
    if is_odd or centre < 16:
        return False
    columns = rgb[:: max(1, len(rgb) // 100), centre - 6 : centre + 6].astype(np.int16)
    gradients = np.abs(np.diff(columns, axis=1)).mean(axis=(0, 2))
    # A low-resolution image has large gradients everywhere, so the smoother half is the baseline.
    baseline = min(np.median(gradients[:5]), np.median(gradients[6:]), np.median(gradients))
    return bool(gradients[5] > max(4 + 3 * baseline, np.median(gradients) * 2))


def _has_gap(rgb: UInt8Array) -> bool:
    half_width, is_odd = divmod(rgb.shape[1] - _GAP_WIDTH, 2)
    if is_odd or half_width < 16:
        return False
    band = rgb[:: max(1, len(rgb) // 100), half_width - 2 : half_width + _GAP_WIDTH + 2]
    return _is_white(band[:, 4:-4]) and not _is_white(band[:, :2]) and not _is_white(band[:, -2:])


def _has_caption(rgb: UInt8Array) -> bool:
    if len(rgb) < _CAPTION_HEIGHT + 16:
        return False
    has_margins = _is_white(rgb[:8]) and _is_white(rgb[_CAPTION_HEIGHT - 8 : _CAPTION_HEIGHT - 2])
    return has_margins and not _is_white(rgb[_CAPTION_HEIGHT : _CAPTION_HEIGHT + 2])


def _is_white(rgb: UInt8Array) -> bool:
    return bool(rgb.mean() > 245)
