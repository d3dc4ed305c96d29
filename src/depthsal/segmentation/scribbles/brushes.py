"""The scribbled pixels themselves, from a path or an image, as layers of hard constraints."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from depthsal.arrays import Mask, Roi, Shape, UInt8Array
from depthsal.ops.components import label_components
from depthsal.ops.filters import dilate_square
from depthsal.ops.labels import find_bounding_roi
from depthsal.ops.pixels import quantise
from depthsal.ops.resize import resize_nearest
from depthsal.segmentation.edit_list import Stroke
from depthsal.segmentation.layers import paint_coverage
from depthsal.segmentation.roi import get_roi_shape, scale_roi

_MAX_SCRIBBLES = 24
"""The number of scribbles above which the closest are merged, which bounds the run time."""


@dataclass(frozen=True, eq=False)
class PathBrush:
    """The pixels under `stroke`, on an image of `image_shape`."""

    stroke: Stroke
    image_shape: Shape

    @property
    def is_keep(self) -> bool:
        return self.stroke.action == "keep"

    def rasterize(self, shape: Shape) -> Mask:
        """Return the scribbled pixels on a grid of `shape`."""
        scale = np.divide(shape, self.image_shape)[::-1]
        points = np.floor(np.add(self.stroke.stroke, 0.5) * scale).tolist()
        radius = round(self.stroke.radius * scale.max())
        image = Image.new("1", shape[::-1])
        canvas = ImageDraw.Draw(image)
        canvas.line(points, 1, 2 * radius + 1)
        canvas.point(points, 1)
        for point in points:  # round caps and joins
            canvas.circle(point, radius, 1)
        return np.asarray(image).view(np.uint8) > 0

    def paint(self, alpha: UInt8Array, is_preview: bool) -> None:
        mask = self.rasterize(alpha.shape)
        if (coverage := mask[roi := find_bounding_roi(mask, 1)] * np.uint8(255)).size:
            antialiased = np.asarray(Image.fromarray(coverage).filter(ImageFilter.BoxBlur(0.5)))
            paint_coverage(alpha[roi], np.maximum(coverage, antialiased), self.is_keep)


@dataclass(frozen=True, eq=False)
class MaskBrush:
    """The pixels of `mask`, which covers the image at any resolution."""

    mask: Mask
    is_keep: bool

    def rasterize(self, shape: Shape) -> Mask:
        """Return the scribbled pixels on a grid of `shape`."""
        return resize_max(self.mask, shape)

    def paint(self, alpha: UInt8Array, is_preview: bool) -> None:
        if self.mask.any():
            roi = scale_roi(find_bounding_roi(self.mask, 2), self.mask.shape, alpha.shape)
            paint_coverage(alpha[roi], self._resample(roi, alpha.shape), self.is_keep)

    def _resample(self, roi: Roi, shape: Shape) -> UInt8Array:
        """Resample the mask to `roi` of a grid of `shape`. Covered pixels become 255."""
        image, (rows, columns) = Image.fromarray(self.mask * np.uint8(255)), roi
        scale = np.tile(np.divide(image.size, shape[::-1]), 2)
        box = np.minimum(
            [columns.start, rows.start, columns.stop, rows.stop] * scale, image.size * 2
        )
        resized = image.resize(get_roi_shape(roi)[::-1], Image.Resampling.BILINEAR, tuple(box))
        return np.asarray(resized.point(quantise(np.arange(256) / 64 - 0.5).tolist()))


type Brush = PathBrush | MaskBrush


def split_scribbles(mask: Mask) -> Iterator[Mask]:
    """Yield each scribble in `mask` separately. Scribbles that nearly touch count as one."""
    gap = 2
    while len((merged := label_components(dilate_square(mask, gap))).rois) > _MAX_SCRIBBLES:
        gap *= 2
    return (mask & (merged.labels == label) for label in merged.rois)


def resize_max(mask: Mask, shape: Shape) -> Mask:
    """Resize `mask` to `shape`, by max pooling along any axis that is downsampled."""
    for axis, size in enumerate(shape):
        if mask.shape[axis] > size:
            starts = np.arange(size) * mask.shape[axis] // size
            mask = np.logical_or.reduceat(mask, starts, axis)
    return resize_nearest(mask, shape)
