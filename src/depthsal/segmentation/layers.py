"""The alpha matte of a selection, as a stack of layers to which each edit appends its own.

A layer changes only its own pixels, so an edit leaves the matte of other objects as it was. The
stack is painted at the image's size for the outputs, and at preview size for the next edit.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from depthsal.arrays import Mask, Roi, Shape, UInt8Array
from depthsal.ops.filters import blur_binomial
from depthsal.ops.labels import find_bounding_roi
from depthsal.ops.resize import fit_size, resize_uint8
from depthsal.runtime.model import Model
from depthsal.scene import Scene
from depthsal.segmentation.matting.alpha import estimate_alpha
from depthsal.segmentation.matting.constraints import upsample_to_alpha
from depthsal.segmentation.matting.refiner import Refiner
from depthsal.segmentation.roi import get_roi_shape, resample_roi, scale_roi
from depthsal.segmentation.structures import Segmentation

PREVIEW_SIZE = 1280
"""The maximum long edge of a preview, in pixels."""


@dataclass(frozen=True, eq=False)
class Matting:
    """The arguments of `estimate_alpha` that all layers of one image share."""

    scene: Scene
    model: Model
    refiner: Refiner | None

    @property
    def shape(self) -> Shape:
        return self.scene.rgb.shape[:2]

    def estimate_alpha(self, segmentation: Segmentation) -> UInt8Array:
        """Return the alpha matte (H, W) of `segmentation`."""
        return estimate_alpha(self.scene, segmentation, self.model, self.refiner)


class Layer(Protocol):
    def paint(self, alpha: UInt8Array, is_preview: bool) -> None:
        """Modify `alpha` in place. It has the preview's size if `is_preview`, else the image's."""


@dataclass(frozen=True, eq=False)
class BaseLayer:
    """The matte of the unedited `segmentation`."""

    matting: Matting
    segmentation: Segmentation

    @cached_property
    def alpha(self) -> UInt8Array:
        return self.matting.estimate_alpha(self.segmentation)

    @cached_property
    def _preview(self) -> UInt8Array:
        return resize_uint8(self.alpha, fit_size(self.matting.shape, PREVIEW_SIZE))

    def paint(self, alpha: UInt8Array, is_preview: bool) -> None:
        alpha[:] = self._preview if is_preview else self.alpha


@dataclass(frozen=True, eq=False)
class ObjectLayer:
    """Adds the matte of `segmentation`. The preview omits matting, which takes seconds."""

    matting: Matting
    segmentation: Segmentation

    @cached_property
    def _cropped_alpha(self) -> tuple[Roi, UInt8Array]:
        alpha = self.matting.estimate_alpha(self.segmentation)
        roi = find_bounding_roi(alpha)
        return roi, alpha[roi].copy()

    def paint(self, alpha: UInt8Array, is_preview: bool) -> None:
        if is_preview:
            probability = self.segmentation.probability
            roi = scale_roi(find_bounding_roi(probability > 0.4, 2), probability.shape, alpha.shape)
            crop = resample_roi(probability, roi, alpha.shape, get_roi_shape(roi))
            coverage = upsample_to_alpha(crop, crop.shape)
        else:
            roi, coverage = self._cropped_alpha
        paint_coverage(alpha[roi], coverage)


@dataclass(frozen=True, eq=False)
class BoundaryLayer:
    """Mattes the boundary of `segmentation` within `band` (h, w), where a neighbour was removed."""

    matting: Matting
    segmentation: Segmentation
    band: Mask

    @cached_property
    def _patch(self) -> PatchLayer:
        shape = self.matting.shape
        alpha = self.matting.estimate_alpha(replace(self.segmentation, is_from_crops=True))
        coverage = np.minimum(255 - alpha, upsample_mask(self.band, shape))
        roi = find_bounding_roi(coverage)
        return PatchLayer(False, coverage[roi].copy(), roi, shape)

    def paint(self, alpha: UInt8Array, is_preview: bool) -> None:
        if not is_preview and self.matting.refiner:
            self._patch.paint(alpha, is_preview)


@dataclass(frozen=True, eq=False)
class PatchLayer:
    """Adds or removes `coverage`, which has any resolution, within `roi` of a grid of `shape`."""

    is_added: bool
    coverage: UInt8Array
    roi: Roi
    shape: Shape

    @classmethod
    def from_mask(cls, is_added: bool, mask: Mask) -> PatchLayer:
        """Create a layer from a `mask` (h, w) of the whole image, and smooth its boundary."""
        coverage = upsample_mask(mask, fit_size(mask.shape, PREVIEW_SIZE, upsample=True))
        roi = find_bounding_roi(coverage, 1)
        return cls(is_added, coverage[roi].copy(), roi, coverage.shape)

    def paint(self, alpha: UInt8Array, is_preview: bool) -> None:
        if self.coverage.size:
            roi = scale_roi(self.roi, self.shape, alpha.shape)
            paint_coverage(alpha[roi], self.coverage, self.is_added)


class Matte:
    """An immutable stack of `layers`, bottom first, for an image of `shape`."""

    def __init__(self, shape: Shape, layers: tuple[Layer, ...] = ()) -> None:
        self._shape, self._layers = shape, layers
        self._checkpoint: tuple[int, UInt8Array | None] = 0, None
        """A number of layers, and the preview in which those are already painted."""

    def add_layers(self, *layers: Layer) -> Matte:
        """Return the matte with `layers` on top."""
        matte = Matte(self._shape, (*self._layers, *layers))
        matte._checkpoint = self._checkpoint
        return matte

    def render(self) -> UInt8Array:
        """Return the alpha (H, W)."""
        match self._layers:
            case [BaseLayer() as base]:
                return base.alpha
        alpha = np.zeros(self._shape, np.uint8)
        for layer in self._layers:
            layer.paint(alpha, is_preview=False)
        return alpha

    def render_preview(self) -> UInt8Array:
        """Return the alpha with a long edge of at most `PREVIEW_SIZE`. Do not modify it."""
        painted_count, alpha = self._checkpoint
        if alpha is None:
            alpha = np.zeros(fit_size(self._shape, PREVIEW_SIZE), np.uint8)
        if painted_count < len(self._layers):
            alpha = alpha.copy()
            for layer in self._layers[painted_count:]:
                layer.paint(alpha, is_preview=True)
            self._checkpoint = len(self._layers), alpha
        return alpha


def paint_coverage(alpha: UInt8Array, coverage: UInt8Array, is_added: bool = True) -> None:
    """Add `coverage`, which has any resolution, to `alpha` in place, or remove it."""
    if is_added:
        np.maximum(alpha, resize_uint8(coverage, alpha.shape), out=alpha)
    else:
        np.minimum(alpha, resize_uint8(255 - coverage, alpha.shape), out=alpha)


def upsample_mask(mask: Mask, shape: Shape) -> UInt8Array:
    """Return `mask` (h, w) as an antialiased alpha of `shape`, without losing thin lines."""
    return upsample_to_alpha(smooth_mask(mask), shape)


def smooth_mask(mask: Mask) -> np.ndarray:
    """Return `mask` as a blurred float32 map in which thin lines stay above 0.5."""
    values = mask.astype(np.float32)
    return 0.35 * values + 0.65 * blur_binomial(values)
