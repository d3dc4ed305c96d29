"""Regions of interest (ROIs), which are pairs of slices: cropping, and coordinate conversions."""

from dataclasses import replace

import numpy as np

from depthsal.arrays import Float32Array, Roi, Shape
from depthsal.ops.resize import sample_grid
from depthsal.ops.transparency import flatten_alpha
from depthsal.scene import Scene


def crop_scene(scene: Scene, roi: Roi, min_size: int | None = None) -> Scene:
    """Crop the visible image, the depth and the intrinsics of `scene` to `roi`.

    With `min_size`, the image is subsampled as far as its long edge stays at least that long.
    """
    depth, intrinsics = scene.depth, scene.intrinsics
    if depth:
        depth_roi = scale_roi(roi, scene.rgb.shape[:2], depth.values.shape)
        depth = replace(depth, values=depth.values[depth_roi])
    intrinsics = intrinsics and intrinsics.cropped(roi[1].start, roi[0].start)
    shape = get_roi_shape(roi)
    if min_size and (step := min(max(shape) // min_size, *shape)) > 1:
        rows, columns = (slice(span.start + step // 2, span.stop, step) for span in roi)
        roi, intrinsics = (rows, columns), intrinsics and intrinsics.scaled(1 / step, 1 / step)
    return Scene(flatten_alpha(scene.rgb, scene.alpha)[roi], depth, intrinsics)


def scale_roi(roi: Roi, shape: Shape, target_shape: Shape) -> Roi:
    """Convert `roi` from a grid of `shape` to one of `target_shape`. The result is never empty."""
    bounds = _to_bounds(roi) * np.divide(target_shape, shape)[:, None]
    starts = np.minimum(bounds[:, 0].round(), np.subtract(target_shape, 1))
    stops = np.maximum(bounds[:, 1].round(), starts + 1)
    return _to_roi(np.stack([starts, stops], 1), target_shape)


def expand_roi(roi: Roi, shape: Shape, fraction: float, min_margin: float = 1) -> Roi:
    """Pad `roi` by `fraction` of its mean size, at least by `min_margin` pixels, within `shape`."""
    margin = max(fraction * np.diff(_to_bounds(roi)).mean(), min_margin)
    return _to_roi(np.add(_to_bounds(roi), (-margin, margin)).round(), shape)


def to_relative_roi(roi: Roi, outer: Roi) -> Roi:
    """Return `roi` relative to the top left corner of `outer`."""
    return _to_roi(_to_bounds(roi) - _to_bounds(outer)[:, :1], get_roi_shape(outer))


def normalize_roi(roi: Roi, outer: Roi) -> np.ndarray:
    """Return the (2, 2) start and stop of `roi` along y and x, normalized to `outer`."""
    return np.asarray((_to_bounds(roi) - _to_bounds(outer)[:, :1]) / np.diff(_to_bounds(outer)))


def get_roi_shape(roi: Roi) -> Shape:
    """Return the (height, width) of `roi`."""
    return roi[0].stop - roi[0].start, roi[1].stop - roi[1].start


def resample_roi(values: Float32Array, roi: Roi, image_shape: Shape, shape: Shape) -> Float32Array:
    """Resample to `shape` the `roi` of `values`, a map that covers an image of `image_shape`."""
    rows, columns = (
        span.start - 0.5 + (np.arange(count) + 0.5) * (span.stop - span.start) / count
        for span, count in zip(roi, shape, strict=True)
    )
    return sample_grid(values, rows, columns, image_shape)


def _to_bounds(roi: Roi) -> np.ndarray:
    return np.array([(span.start, span.stop) for span in roi])


def _to_roi(bounds: np.ndarray, shape: Shape) -> Roi:
    (top, bottom), (left, right) = bounds.clip(0, np.array(shape)[:, None]).astype(int).tolist()
    return np.s_[top:bottom, left:right]
