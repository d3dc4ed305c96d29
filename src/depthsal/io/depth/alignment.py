"""Aligning a depth map with its RGB image: orientation, aspect ratio and transparency."""

from collections.abc import Iterable
from dataclasses import replace
from statistics import median

import numpy as np
from PIL import Image

from depthsal.arrays import Mask, UInt8Array
from depthsal.errors import DepthsalError, format_option
from depthsal.io.depth.consistency import MIN_EDGE_CORRELATION, compute_edge_correlation
from depthsal.ops.pixels import apply_orientation
from depthsal.scene import Depth, Scene

_ASPECT_MISMATCH_TOLERANCE = 1.03
"""Aspect ratios that differ by at most this factor count as equal."""
_MAX_ASPECT_MISMATCH = 1.4
"""Aspect ratios that differ by more than this factor cannot show the same field of view."""
_MISALIGNED_NOTE = (
    "The depth seems not to be aligned with the image, so distances may be wrong. It may belong "
    "to another image, or come from a camera that is not registered to the colour camera."
)


def orient_depth(depth: Depth, rgb: UInt8Array, orientation: int) -> Depth:
    """Apply the image's EXIF `orientation` to `depth`, unless it matches the upright `rgb`."""
    if orientation == 1:
        return depth
    should_rotate = needs_orientation(depth.values, rgb, orientation)
    outcome = "was rotated with it" if should_rotate else "seems to be upright already"
    note = f"The image has EXIF orientation {orientation}; the depth {outcome}."
    values = apply_orientation(depth.values, orientation) if should_rotate else depth.values
    return replace(depth, values=values, notes=(*depth.notes, note))


def needs_orientation(values: np.ndarray, rgb: UInt8Array, orientation: int) -> bool:
    """Return whether `values` (h, w) needs the EXIF `orientation` to match the upright `rgb`.

    Aspect ratios decide a 90° rotation. Edges decide 180° rotations, flips and square images.
    """
    rotated = apply_orientation(values, orientation)
    mismatch, rotated_mismatch = (_compute_aspect_mismatch(v, rgb) for v in (values, rotated))
    if mismatch != rotated_mismatch:
        return rotated_mismatch < mismatch
    score, rotated_score = (compute_edge_correlation(v, rgb) or 0 for v in (values, rotated))
    return rotated_score + 0.03 >= score


def validate_aspect_ratio(depth: Depth, rgb: UInt8Array, depth_name: str, rgb_name: str) -> Depth:
    """Reject `depth` if its aspect ratio is far from that of `rgb`, and note a small difference.

    A square map is always accepted, because networks and datasets stretch images to squares.
    """
    mismatch = _compute_aspect_mismatch(depth.values, rgb)
    if mismatch <= _ASPECT_MISMATCH_TOLERANCE:
        return depth
    depth_size, rgb_size = (f"{a.shape[1]}×{a.shape[0]}" for a in (depth.values, rgb))
    if mismatch > _MAX_ASPECT_MISMATCH and len(set(depth.values.shape)) > 1:
        raise DepthsalError(
            f"{depth_name} is {depth_size} and {rgb_name} is {rgb_size}: their aspect ratios "
            "differ too much to show the same view. Is one rotated, cropped or from another pair? "
            f"Depth from a separate camera needs {format_option('depth_intrinsics')}"
        )
    note = (
        f"The depth ({depth_size}) has another aspect ratio than the image ({rgb_size}). "
        "It was stretched to fit, which is wrong if it shows a different view."
    )
    return replace(depth, notes=(*depth.notes, note))


def mask_transparent_depth(depth: Depth, transparent: Mask) -> Depth:
    """Return `depth` with holes wherever it overlaps `transparent`, a mask of any resolution."""
    image = Image.fromarray(transparent * np.uint8(255))
    holes = np.asarray(image.resize(depth.values.shape[::-1], Image.Resampling.BOX)) > 0
    return replace(depth, values=np.where(holes, np.float32(np.nan), depth.values))


def is_recording_aligned(scenes: Iterable[Scene]) -> bool:
    """Return whether the frames `scenes` have aligned depth; True if none can be evaluated.

    The median decides, as motion blur or a time offset lowers the correlation of single frames.
    """
    scores = (compute_edge_correlation(s.depth.values, s.rgb) for s in scenes if s.depth)
    valid_scores = [score for score in scores if score is not None]
    return not valid_scores or median(valid_scores) >= MIN_EDGE_CORRELATION


def mark_alignment(scene: Scene, aligned: bool) -> Scene:
    """Return `scene` with its alignment flag and note replaced according to `aligned`."""
    if scene.depth is None:
        return scene
    notes = [n for n in scene.notes if n != _MISALIGNED_NOTE] + [_MISALIGNED_NOTE] * (not aligned)
    return replace(scene, depth=replace(scene.depth, other_view=not aligned), notes=tuple(notes))


def _compute_aspect_mismatch(values: np.ndarray, rgb: UInt8Array) -> float:
    """Return the factor (>= 1) between two aspect ratios; 1 if rounding to pixels explains it."""
    (rows, columns), (height, width) = values.shape, rgb.shape[:2]
    smaller, larger = sorted((columns * height, rows * width))
    return 1.0 if larger - smaller <= max(rows, columns, height, width) else larger / smaller
