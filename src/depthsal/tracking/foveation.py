"""Foveated resampling of a frame, which magnifies the rows and columns of known objects.

The network then segments those objects in more detail and more consistently, and still sees new
ones. It costs no more than a forward pass on the uniformly resized frame.
"""

from dataclasses import dataclass, replace

import numpy as np

from depthsal.arrays import Float32Array, Float64Array, Mask, UInt8Array
from depthsal.ops.resize import sample_grid
from depthsal.ops.transparency import flatten_alpha
from depthsal.scene import Scene

_MARGIN_FRACTION = 0.1
"""The magnified margin around the objects, as a fraction of their mean size."""
_MAX_ZOOM = 4
_SMOOTHING_KERNEL = np.full(9, 1 / 9)
"""The box filter on the zoom, whose discontinuities would look like edges."""


@dataclass(frozen=True)
class FoveatedWarp:
    """A separable warp: the normalized, warped positions of the edges of a grid's pixels."""

    row_edges: Float64Array
    column_edges: Float64Array

    @classmethod
    def from_mask(cls, mask: Mask, min_scale: float) -> FoveatedWarp:
        """Magnify `mask` (h, w). Other rows and columns are scaled by at least `min_scale`."""
        rows, columns = (np.asarray(mask.any(axis)) for axis in (1, 0))
        margin = _MARGIN_FRACTION * np.sqrt(rows.mean() * columns.mean())
        return cls(*(_compute_edges(axis, margin, min_scale) for axis in (rows, columns)))

    def warp_scene(self, scene: Scene) -> Scene:
        """Return the warped image and depth of `scene`, at the grid's resolution."""
        rgb = self.warp_image(flatten_alpha(scene.rgb, scene.alpha))
        if scene.depth is None:
            return Scene(rgb)
        values = scene.depth.values
        rows = _find_source_indices(self.row_edges, values.shape[0])[0]
        columns = _find_source_indices(self.column_edges, values.shape[1])[0]
        return Scene(rgb, replace(scene.depth, values=values[rows].take(columns, axis=1)))

    def warp_image(self, rgb: UInt8Array) -> UInt8Array:
        """Warp `rgb` (H, W, 3) to the grid's resolution, averaging 4 to 16 samples per pixel."""
        height, width = rgb.shape[:2]
        count = min(4, max(2, 2 * height // (3 * len(self.row_edges))))  # samples along each axis
        first_rows, *other_rows = _find_source_indices(self.row_edges, height, count)
        sums = rgb[first_rows].astype(np.uint16)
        for rows in other_rows:
            sums += rgb[rows]
        columns = _find_source_indices(self.column_edges, width, count)
        offsets = (3 * columns[..., None] + np.arange(3)).ravel()
        samples = sums.reshape(len(sums), -1).take(offsets, axis=1).reshape(len(sums), count, -1)
        total = samples.sum(axis=1, dtype=np.uint16, initial=count**2 // 2)
        return (total // count**2).astype(np.uint8).reshape(len(sums), -1, 3)

    def unwarp_labels(self, labels: np.ndarray) -> np.ndarray:
        """Resample the warped `labels` to the unwarped grid."""
        rows, columns = (
            ((edges[1:] + edges[:-1]) / 2 * size).astype(np.intp)
            for edges, size in zip((self.row_edges, self.column_edges), labels.shape, strict=True)
        )
        return labels[rows].take(columns, axis=1)

    def unwarp_map(self, values: Float32Array) -> Float32Array:
        """Resample the warped map `values`, of any resolution, to an unwarped map of its shape."""
        rows, columns = (
            np.interp(_compute_centres(size), np.linspace(0, 1, len(edges)), edges) * size - 0.5
            for edges, size in zip((self.row_edges, self.column_edges), values.shape, strict=True)
        )
        return sample_grid(values, rows, columns, values.shape)


def _compute_edges(occupied: Mask, margin: float, min_scale: float) -> Float64Array:
    """Return the warped pixel edges of one axis, on which objects lie at `occupied`."""
    if not occupied.any():
        return np.linspace(0, 1, len(occupied) + 1)
    radius = int(margin * len(occupied)) + 1
    dilated = np.convolve(occupied, np.ones(2 * radius + 1))[radius:-radius] > 0
    density = np.convolve(dilated, _SMOOTHING_KERNEL, "same")
    excess = density / density.mean() - 1
    zoom = 1 + excess * min(1 - min_scale, (_MAX_ZOOM - 1) / excess.max())
    return np.append(0, zoom.cumsum() / zoom.sum())


def _find_source_indices(edges: Float64Array, size: int, count: int = 1) -> np.ndarray:
    """Return (count, n): `count` indices into an axis of `size` for each of n warped pixels."""
    centres = _compute_centres(count * (len(edges) - 1))
    positions = np.interp(centres, edges, np.linspace(0, size, len(edges)))
    return positions.astype(np.intp).reshape(-1, count).T


def _compute_centres(count: int) -> Float64Array:
    return (np.arange(count) + 0.5) / count
