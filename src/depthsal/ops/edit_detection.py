"""Detection of the regions in which an image differs from its original by more than a blur."""

import numpy as np
from PIL import Image, ImageFilter

from depthsal.arrays import Float32Array, Mask, UInt8Array
from depthsal.ops.filters import apply_box_filter
from depthsal.ops.resize import resize_nearest

_WORKING_LONG_EDGE = 512
"""Images are compared at about this size in pixels, which averages out compression artifacts."""
_BLUR_RADII = (1, 2, 4, 8, 16, 32)
_COLOUR_TOLERANCE_UINT8 = 30
_EDGE_TOLERANCE_UINT8 = 10
_MIN_CLUSTER_PIXELS = 12
"""The number of changed pixels per 9×9 window that indicates an edit, not a blur artifact."""
_HIGHLIGHT_EXPONENT = 4
"""The exponent applied to intensities before blurring, to spread highlights as a lens does."""


def detect_edited_pixels(
    visible: UInt8Array, original: UInt8Array, depth: Float32Array | None = None
) -> Mask:
    """Return a coarse mask of where no blur of `original` explains `visible` (RGB, any sizes).

    A blur of any radius yields a colour between those of the other radii, and never sharpens an
    edge. Paint, stickers, text and pixelation violate one of these rules. With `depth` (h, w),
    blur at a depth that is otherwise in focus counts as an edit too.
    """
    factor = max(1, round(max(visible.shape[:2]) / _WORKING_LONG_EDGE))
    size = max(1, visible.shape[1] // factor), max(1, visible.shape[0] // factor)
    image, reference = (
        Image.fromarray(rgb).resize(size, Image.Resampling.BOX) for rgb in (visible, original)
    )
    lower, upper = _compute_blur_bounds(reference)
    smoothed = _to_int16(image.filter(ImageFilter.GaussianBlur(_BLUR_RADII[0])))
    colour_error = np.maximum(lower - smoothed, smoothed - upper).max(axis=2)
    detail, reference_detail = _to_int16(_compute_detail(image)), _compute_detail(reference)
    added_detail = detail - _to_int16(reference_detail.filter(ImageFilter.MaxFilter(5)))
    edited = _find_clusters(added_detail > _EDGE_TOLERANCE_UINT8)
    edited |= colour_error > _COLOUR_TOLERANCE_UINT8
    if depth is not None:
        edited |= _find_clusters(_find_in_focus_blur(detail, _to_int16(reference_detail), depth))
    return edited


def _find_in_focus_blur(detail: np.ndarray, reference: np.ndarray, depth: Float32Array) -> Mask:
    """Return where `detail` is far below `reference`, unlike most other pixels at that `depth`."""
    depth = resize_nearest(depth, reference.shape)
    edges = (reference > _EDGE_TOLERANCE_UINT8) & ~np.isnan(depth)
    sharp, blurred = edges & (detail > 0.7 * reference), edges & (detail < 0.2 * reference)
    if not sharp.any():
        return sharp
    bins = np.searchsorted(np.percentile(depth[edges], np.arange(5, 100, 5)), depth)
    sharp_counts, edge_counts = (np.bincount(bins[mask], minlength=20) for mask in (sharp, edges))
    return blurred & (sharp_counts / (1 + edge_counts) > 0.5)[bins]


def _find_clusters(mask: Mask) -> Mask:
    return apply_box_filter(mask.astype(np.float64), 9) >= _MIN_CLUSTER_PIXELS


def _compute_blur_bounds(image: Image.Image) -> tuple[np.ndarray, np.ndarray]:
    """Return the lowest and highest intensity, (h, w, 3) each, that a blur of `image` can yield."""
    ramp, exponents = np.linspace(0, 1, 256), (_HIGHLIGHT_EXPONENT, 1 / _HIGHLIGHT_EXPONENT)
    lut, inverse_lut = ((255 * ramp**exponent).round().tolist() * 3 for exponent in exponents)
    blurs = [ImageFilter.GaussianBlur(radius) for radius in _BLUR_RADII]
    blurred = [_to_int16(image.filter(blur)) for blur in blurs]
    highlights = image.point(lut).filter(ImageFilter.MaxFilter(3))
    blurred_highlights = [_to_int16(highlights.filter(blur).point(inverse_lut)) for blur in blurs]
    return np.min(blurred, axis=0), np.max(blurred + blurred_highlights, axis=0)


def _compute_detail(image: Image.Image) -> Image.Image:
    """Return the absolute difference of `image` from its 3×3 mean, as the maximum over channels."""
    difference = _to_int16(image) - _to_int16(image.filter(ImageFilter.BoxBlur(1)))
    return Image.fromarray(np.abs(difference).max(axis=2).astype(np.uint8))


def _to_int16(image: Image.Image) -> np.ndarray:
    return np.asarray(image).astype(np.int16)
