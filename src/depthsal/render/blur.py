"""Synthetic depth of field (portrait mode): a lens blur of the background, driven by depth."""

from dataclasses import replace

import numpy as np
from PIL import Image

from depthsal.arrays import Float32Array, Mask, Shape, UInt8Array
from depthsal.ops.colour_spaces import convert_linear_to_srgb, downsample_to_linear
from depthsal.ops.depth_normalization import normalize_depth
from depthsal.ops.filters import apply_box_filter, apply_disc_filter, blur_binomial, dilate_square
from depthsal.ops.inpaint import fill_push_pull
from depthsal.ops.labels import find_bounding_roi
from depthsal.ops.pixels import dequantise, to_pil_image
from depthsal.ops.resize import fit_size, resize, resize_uint8, sample_bilinear
from depthsal.render.cutout import render_cutout, render_opaque_image
from depthsal.scene import Depth, Scene

_WORKING_LONG_EDGE = 1024
"""The blur is computed at this size in pixels, or less if it is strong, which bounds its cost."""
_MAX_RADIUS_FRACTION = 0.014
"""The radius of the largest blur disc at strength 1, as a fraction of the image's long edge."""
_DEFOCUS_LEVELS = (0.12, 0.25, 0.4, 0.58, 0.78, 1.0)
"""The disc radii that are computed, as fractions of the largest. Others are interpolated."""
_MIN_ISOLATION_DEFOCUS = _DEFOCUS_LEVELS[3]
_FEATHER_PIXELS = 6
"""The distance, in mask pixels, over which the blur of an isolated region fades out."""
_MARGIN_PIXELS = 3
"""Within this distance of the object, at the working size, background colours are contaminated."""
_STRIP_HEIGHT = 48
"""A strip of this many rows fits in the CPU cache, and needs few of the defocus levels."""
_HIGHLIGHT_GAIN = 8
"""The assumed true intensity of a small clipped highlight, as a multiple of white."""


def blur_background(
    scene: Scene, alpha: UInt8Array, strength: float, isolated: Mask | None = None
) -> Image.Image:
    """Blur `scene` behind `alpha` (H, W) with discs that grow with the depth difference.

    `strength` scales the discs. Without depth, the background is blurred uniformly. The mask
    `isolated` (h, w) is blurred even at the object's distance, as deselected neighbours must be.
    """
    image = render_opaque_image(scene)
    shape = fit_size(alpha.shape, round(_WORKING_LONG_EDGE / max(strength, 1) ** 0.5))
    small_alpha = resize_uint8(alpha, shape)
    background = ~dilate_square(small_alpha > 0, _MARGIN_PIXELS)
    if strength == 0 or not small_alpha.any() or not background.any():
        return image
    max_radius = max(2.0, _MAX_RADIUS_FRACTION * max(shape)) * strength
    defocus = _compute_defocus(scene.depth, small_alpha)
    if isolated is not None:
        defocus = np.maximum(defocus, _MIN_ISOLATION_DEFOCUS * _feather_mask(isolated, shape))
    linear = downsample_to_linear(image, shape)
    roi = find_bounding_roi(~background, 2 * _MARGIN_PIXELS)
    linear[:, *roi] = fill_push_pull(linear[:, *roi], background[roi].astype(np.float32))
    peaks, gain = _estimate_highlight_gain(linear)
    gain = gain * background[peaks] * np.minimum(defocus[peaks] * strength, 1) ** 2
    linear[:, peaks[0], peaks[1]] *= 1 + gain
    channels = map(Image.fromarray, _apply_lens_blur(linear, defocus, max_radius))
    blurred = Image.merge("RGB", [*channels]).resize(image.size, Image.Resampling.BILINEAR)
    # The estimated foreground colours remove the sharp background that showed through hair.
    cutout = render_cutout(scene if scene.alpha is None else Scene(np.asarray(image)), alpha)
    blurred.paste(cutout, mask=cutout)
    if defocus.min() >= _DEFOCUS_LEVELS[0]:
        return blurred
    # In-focus regions come from the original image, because the working size lacks their detail.
    opacity = defocus * np.float32(1.5 / _DEFOCUS_LEVELS[0]) - 0.5
    image.paste(blurred, mask=to_pil_image(opacity, alpha.shape))
    return image


def _feather_mask(mask: Mask, shape: Shape) -> Float32Array:
    """Return a map of `shape` that is 1 on `mask` (h, w), and fades to 0 around it."""
    dilated = dilate_square(mask, _FEATHER_PIXELS).astype(np.float32)
    return resize(blur_binomial(dilated, _FEATHER_PIXELS // 2), shape)


def _estimate_highlight_gain(linear: Float32Array) -> tuple[tuple[np.ndarray, ...], Float32Array]:
    """Return the (rows, columns) of clipped pixels in `linear`, and their relative lost intensity.

    Lamps and specular highlights are small. A larger white area may be paper, and gets no gain.
    """
    clipped = ((linear.max(0) - 0.8) / 0.15).clip(0, 1)
    pixels = np.divmod(np.flatnonzero(clipped > 0), clipped.shape[1])
    window = 2 * round(1.5 * _MAX_RADIUS_FRACTION * max(clipped.shape)) + 5
    factor = window // 7 or 1
    coarse = np.asarray(Image.fromarray(clipped).reduce(factor), np.float64)
    coarse_window = round(window / factor) | 1
    fractions = apply_box_filter(coarse, coarse_window).astype(np.float32) / coarse_window**2
    density = sample_bilinear(fractions[None], pixels[0], pixels[1], clipped.shape)[0]
    return pixels, (_HIGHLIGHT_GAIN - 1) * clipped[pixels] * np.maximum(1 - density / 0.12, 0) ** 2


def _compute_defocus(depth: Depth | None, alpha: UInt8Array) -> Float32Array:
    """Return the background's relative blur radius at each pixel of `alpha`, from 0 to 1."""
    shape = fit_size(alpha.shape, 320)
    disparity = None if depth is None else normalize_depth(_to_disparity(depth), shape)
    if disparity is None:
        return np.ones(alpha.shape, np.float32)
    # Depth edges rarely match the image's, and the object's depth would leave a sharp halo.
    coverage = blur_binomial(dequantise(resize_uint8(alpha, shape)), 4)
    background = coverage < 0.01
    if not background.any():
        return np.ones(alpha.shape, np.float32)
    # The entire object is sharp, so the ground is too, over the object's depth range.
    far, near = _compute_percentiles(disparity[coverage >= 0.9 * coverage.max()], 10, 90)
    offset = np.maximum(np.maximum(far - disparity, disparity - near), 0)
    max_offset = max(0.15, *_compute_percentiles(offset[background], 90))
    relative_offset = np.minimum(offset / max_offset, 1)
    (defocus,) = fill_push_pull(relative_offset[None], background.astype(np.float32))
    return resize(blur_binomial(defocus), alpha.shape)


def _compute_percentiles(values: Float32Array, *percents: int) -> list[float]:
    ordered = np.sort(values)
    return [float(ordered[len(ordered) * percent // 100]) for percent in percents]


def _to_disparity(depth: Depth) -> Depth:
    """Invert distances, as defocus is linear in disparity. 8-bit maps have no known scale."""
    is_disparity = depth.near == "bright"  # larger values are nearer
    if is_disparity or depth.eight_bit or not np.fmin.reduce(depth.values, None) > 0:
        return depth
    return replace(depth, values=np.reciprocal(depth.values), near="bright")


def _apply_lens_blur(linear: Float32Array, defocus: Float32Array, max_radius: float) -> UInt8Array:
    """Average `linear` (3, h, w) over discs of radius `defocus` × `max_radius`. Return sRGB."""
    margin, (height, width) = int(max_radius) + 1, defocus.shape
    levels = -1e6, *_DEFOCUS_LEVELS, 1e6  # the sentinels extend the first and the last level
    padded = np.zeros((4, height + 2 * margin, width + 2 * margin), np.float32)
    interior = padded[:, margin:-margin, margin:-margin]
    interior[:3], interior[3] = linear, np.maximum(defocus, 1e-6)
    result = np.empty(linear.shape, np.uint8)
    for top in range(0, height, _STRIP_HEIGHT):
        strip = defocus[top : top + _STRIP_HEIGHT]
        total, minima, maxima = np.zeros((3, *strip.shape), np.float32), strip.min(0), strip.max(0)
        for lower, level, upper in zip(levels[:-2], levels[1:-1], levels[2:], strict=True):
            columns = np.flatnonzero((maxima > lower) & (minima < upper))
            if not columns.size:
                continue
            left, right, radius = columns[0], columns[-1] + 1, int(level * max_radius + 0.75)
            tile = padded[:, top + margin - radius :, left + margin - radius :]
            tile = tile[:, : len(strip) + 2 * radius, : right - left + 2 * radius]
            sums = apply_disc_filter(_apply_defocus_weights(tile, level), level * max_radius)
            span = strip[:, left:right]
            weight = np.minimum((span - lower) / (level - lower), (upper - span) / (upper - level))
            total[..., left:right] += sums[:3] * (weight.clip(0, 1) / sums[3])
        result[:, top : top + _STRIP_HEIGHT] = convert_linear_to_srgb(total)
    return result


def _apply_defocus_weights(tile: Float32Array, level: float) -> Float32Array:
    """Map (RGB, defocus) to (RGB × weight, weight), so pixels sharper than `level` do not bleed."""
    weight = (tile[3] * np.float32(1 / level)).clip(0.2, 1)
    weight *= weight * weight * (tile[3] > 0)
    weighted = tile * weight
    weighted[3] = weight
    return weighted
