"""Measurement of an object in the image and in 3D."""

import math
from collections.abc import Callable
from dataclasses import InitVar, dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from depthsal.arrays import Float32Array, Mask, Roi
from depthsal.errors import DepthsalError, format_option
from depthsal.io.writing.encoders import PointCloud
from depthsal.ops.labels import find_bounding_roi
from depthsal.ops.oriented_box import OrientedBox, Vector3, fit_oriented_box, to_vector3
from depthsal.ops.point_cloud import (
    choose_sampling_grid,
    compute_median,
    compute_point_bounds,
    find_surface_pixels,
    unproject_depth,
)
from depthsal.ops.resize import compute_nearest_indices, resize_nearest
from depthsal.scene import Intrinsics, Scene
from depthsal.segmentation.regions import Detection, round_significant

_MAX_EXTENT_PIXELS = 2**14
"""The pixel count to which an object is subsampled to measure its extent."""
_MAX_ORIENTED_BOX_PIXELS = 500_000
"""The pixel count beyond which an oriented bounding box does not become more accurate."""
_MIN_VALID_FRACTION = 0.05
"""The fraction of an object's pixels that must have depth for its extent to be measured."""
_MIN_SPAN_FRACTION = 0.5
"""The fraction of an object's width and height that its valid depth must span. Lidar scan lines
suffice, whereas one diffuse spot on a specular object does not."""


@dataclass(frozen=True)
class SalientObject:
    """One object of a result. A field is None if it cannot be computed from the scene.

    `mask`, `points` and `turned_box` are computed on first access, so an object keeps its image in
    memory. `dataclasses.asdict` returns only the other fields.
    """

    box: tuple[int, int, int, int]
    """(left, top, right, bottom) in pixels; right and bottom are exclusive, as in Pillow."""
    area: int
    """The area in pixels."""
    score: float
    """The mean saliency."""
    distance: float | None = None
    """The median of the valid depth values, along the optical axis."""
    unit: str | None = None
    """The unit of `distance`: "metres", or "file values" and their polarity."""
    centre: Vector3 | None = None
    """The centre of the visible surface's bounding box, in metres: x right, y down, z forward."""
    extent: Vector3 | None = None
    """The size of that axis-aligned box, in metres."""
    id: int | None = None
    """The track id, if the object comes from a `Tracker`."""
    measured: float = 0.0
    """The fraction of pixels with valid depth. If it is too low, `centre` and `extent` are None."""
    confidence: float = 0.0
    """How likely it is a real and well-segmented object, in [0, 1], whether salient or not."""
    _get_geometry: InitVar[Callable[[str], Any] | None] = None

    def __post_init__(self, _get_geometry: Callable[[str], Any] | None) -> None:
        vars(self)["_get_geometry"] = _get_geometry

    @property
    def mask(self) -> Mask:
        """Bool (H, W): the object's pixels of `Result.mask`."""
        return vars(self)["_get_geometry"]("mask")

    @property
    def points(self) -> Float32Array:
        """Float32 (N, 3): the surface in metres, in the camera's frame, without flying pixels.

        Raises:
            DepthsalError: The depth, its unit or the intrinsics are missing.
        """
        return vars(self)["_get_geometry"]("points")

    @property
    def turned_box(self) -> OrientedBox | None:
        """The oriented bounding box of the visible surface. It is None if `centre` is."""
        return vars(self)["_get_geometry"]("turned_box")


@dataclass
class BoxHistory:
    """The most recently computed oriented box of a track, which all of its frames share."""

    latest: OrientedBox | None = None


class TrackState(NamedTuple):
    """What a track contributes to its object in one frame."""

    confidence: float | None
    """None for a target that the user selected in this frame."""
    boxes: BoxHistory


class _DepthRegion(NamedTuple):
    """A region at the depth map's resolution. Interpolation would create flying pixels."""

    values: Float32Array
    mask: Mask
    """The region's pixels, including those without valid depth."""
    intrinsics: Intrinsics | None
    """The camera in the pixel coordinates of `values`."""
    image_rows: np.ndarray
    image_columns: np.ndarray


def measure_object(detection: Detection, scene: Scene, confidence: float) -> SalientObject:
    """Measure the bounding box of `detection`, and its distance and 3D extent if `scene` allows."""
    (ys, xs), depth = detection.roi, scene.depth
    box = xs.start, ys.start, xs.stop, ys.stop
    obj = SalientObject(box, detection.area, detection.score, id=detection.track_id)
    obj = replace(obj, confidence=round(confidence, 4))
    if depth is None:
        return obj
    region = _to_depth_region(detection.roi, detection.mask, scene)
    valid = region.mask & ~np.isnan(region.values)
    if not valid.any():
        return obj
    distance = _compute_distance(region, scene)
    coverage = round_significant(np.count_nonzero(valid) / np.count_nonzero(region.mask))
    if depth.units_per_metre is None:
        unit = f"file values, larger is {'nearer' if depth.near == 'bright' else 'farther'}"
        return replace(obj, distance=distance, unit=unit, measured=coverage)
    obj = replace(obj, distance=distance, unit="metres", measured=coverage)
    if not region.intrinsics or coverage < _MIN_VALID_FRACTION or not _has_span(valid, region.mask):
        return obj
    region = _subsample_region(region, _MAX_EXTENT_PIXELS)
    points, _ = _unproject_region(region, scene)
    if not len(points):
        return obj
    assert region.intrinsics
    lower, upper = compute_point_bounds(points, region.intrinsics)
    return replace(obj, centre=to_vector3((lower + upper) / 2), extent=to_vector3(upper - lower))


def measure_distance(detection: Detection, scene: Scene) -> float | None:
    """Return only the `distance` of `measure_object`."""
    if scene.depth is None:
        return None
    return _compute_distance(_to_depth_region(detection.roi, detection.mask, scene), scene)


def compute_point_cloud(mask: Mask, scene: Scene) -> PointCloud:
    """Return the (N, 3) surface points of `mask` (H, W) in metres, and their colours."""
    validate_metric_scene(scene)
    roi = find_bounding_roi(mask)
    return _unproject_region(_to_depth_region(roi, mask[roi], scene), scene)


def fit_object_box(detection: Detection, scene: Scene, history: BoxHistory) -> OrientedBox | None:
    """Fit an oriented box to the points of `detection`, if any, and append it to `history`."""
    region = _to_depth_region(detection.roi, detection.mask, scene)
    points, _ = _unproject_region(_subsample_region(region, _MAX_ORIENTED_BOX_PIXELS), scene)
    if not len(points):
        return None
    history.latest = box = fit_oriented_box(points, history.latest)
    return box


def validate_metric_scene(scene: Scene) -> None:
    """Raise `DepthsalError` unless `scene` has depth, its unit and intrinsics."""
    if scene.depth is None:
        raise DepthsalError(
            f"points in metres require a usable depth map; pass {format_option('depth')}, with "
            f"{format_option('depth_scale')} and {format_option('intrinsics')}"
        )
    missing = []
    if not scene.depth.units_per_metre:
        missing.append(f"the depth's unit ({format_option('depth_scale', 1000)} for millimetres)")
    if not scene.intrinsics:
        missing.append(f"the camera's fx, fy, cx and cy ({format_option('intrinsics')})")
    if missing:
        raise DepthsalError(f"for points in metres, pass {' and '.join(missing)}")


def _compute_distance(region: _DepthRegion, scene: Scene) -> float | None:
    """Return the median valid depth of `region`, in metres if the unit is known."""
    assert scene.depth
    if not (valid := region.mask & ~np.isnan(region.values)).any():
        return None
    subsample = choose_sampling_grid(valid)
    median = compute_median(region.values[subsample][valid[subsample]])
    return round_significant(median / (scene.depth.units_per_metre or 1))


def _unproject_region(region: _DepthRegion, scene: Scene) -> PointCloud:
    """Return the (N, 3) surface points of `region` in metres, and their colours."""
    values, mask, intrinsics, image_rows, image_columns = region
    assert intrinsics and scene.depth and scene.depth.units_per_metre
    rows, columns = np.nonzero(find_surface_pixels(values, mask, intrinsics))
    metres = values[rows, columns] / scene.depth.units_per_metre
    points = unproject_depth(columns, rows, metres, intrinsics)
    if intrinsics.distortion:
        has_ray = ~np.isnan(points[:, 0])
        points, rows, columns = points[has_ray], rows[has_ray], columns[has_ray]
    return points, scene.rgb[image_rows[rows], image_columns[columns]]


def _subsample_region(region: _DepthRegion, max_pixels: int) -> _DepthRegion:
    """Resample `region` to about `max_pixels`, on a grid that spans it and so keeps its extent."""
    values, mask, intrinsics, image_rows, image_columns = region
    step = math.ceil(math.sqrt(mask.size / max_pixels))
    if step <= 1 or not mask.any():
        return region
    assert intrinsics
    ys, xs = roi = find_bounding_roi(mask)
    height, width = mask[roi].shape
    shape = math.ceil(height / step), math.ceil(width / step)
    intrinsics = intrinsics.cropped(xs.start, ys.start).scaled(shape[1] / width, shape[0] / height)
    values, mask = resize_nearest(values[roi], shape), resize_nearest(mask[roi], shape)
    rows, columns = map(compute_nearest_indices, shape, (height, width), strict=True)
    return _DepthRegion(values, mask, intrinsics, image_rows[ys][rows], image_columns[xs][columns])


def _has_span(valid: Mask, mask: Mask) -> bool:
    """Return whether `valid` spans `_MIN_SPAN_FRACTION` of the width and the height of `mask`."""
    spans = zip(find_bounding_roi(valid), find_bounding_roi(mask), strict=True)
    return all(a.stop - a.start >= _MIN_SPAN_FRACTION * (b.stop - b.start) for a, b in spans)


def _to_depth_region(image_roi: Roi, mask: Mask, scene: Scene) -> _DepthRegion:
    """Resample the `mask` of `image_roi` to the depth's resolution, with a one-pixel margin."""
    assert scene.depth
    ys, xs = image_roi
    depth, intrinsics, image_shape = scene.depth.values, scene.intrinsics, scene.rgb.shape[:2]
    rows, columns = map(compute_nearest_indices, depth.shape, image_shape, strict=True)
    top, bottom = rows.searchsorted([ys.start, ys.stop]).tolist()
    left, right = columns.searchsorted([xs.start, xs.stop]).tolist()
    if depth.shape != image_shape:
        mask = mask[rows[top:bottom] - ys.start][:, columns[left:right] - xs.start]
    dy, dx = min(top, 1), min(left, 1)
    roi = np.s_[top - dy : bottom + 1, left - dx : right + 1]
    padded_mask = np.zeros(depth[roi].shape, bool)
    padded_mask[dy : dy + bottom - top, dx : dx + right - left] = mask
    if intrinsics:
        intrinsics = intrinsics.scaled(len(columns) / image_shape[1], len(rows) / image_shape[0])
        intrinsics = intrinsics.cropped(left - dx, top - dy)
    return _DepthRegion(depth[roi], padded_mask, intrinsics, rows[roi[0]], columns[roi[1]])
