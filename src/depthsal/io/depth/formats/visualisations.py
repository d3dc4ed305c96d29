"""Decoding depth visualisations: 8-bit grey images, colormapped images and plots."""

import numpy as np
from PIL import Image

from depthsal.arrays import Mask, Roi, UInt8Array
from depthsal.errors import DepthsalError
from depthsal.io.depth.stored import StoredDepth
from depthsal.ops.colormaps import detect_colormap, invert_colormap
from depthsal.ops.pixels import is_grey


def decode_visualisation(pixels: UInt8Array) -> StoredDepth | None:
    """Decode the grey, RGB or RGBA `pixels` to values 0-255; None if no colormap matches."""
    if pixels.ndim == 2:
        return StoredDepth(pixels, "intensity", "8-bit grey")
    rgb, transparent = pixels[..., :3], pixels[..., 3] == 0 if pixels.shape[2] == 4 else None
    if is_grey(rgb):
        grey = np.asarray(Image.fromarray(rgb).convert("L"))
        return StoredDepth(grey, "intensity", "8-bit grey", transparent=transparent)
    if (name := detect_colormap(rgb)) is None:
        return None
    indices, description = invert_colormap(rgb, name), f"{name} colour map"
    return StoredDepth(indices, "intensity", description, colormap=name, transparent=transparent)


def find_plot_roi(pixels: UInt8Array) -> Roi | None:
    """Return the ROI within a figure's axes, or None if `pixels` is no figure with white margins.

    The axes' frame, ticks, labels and a colour bar are excluded.
    """
    if pixels.ndim == 2 or min(pixels.shape[:2]) < 64:
        return None
    if max(_find_content(border).mean() for border in (pixels[[0, -1]], pixels[:, [0, -1]])) > 0.1:
        return None
    content = _find_content(pixels)
    column_runs = _find_dense_runs(content.sum(axis=0))
    row_runs = _find_dense_runs(content[:, column_runs[0]].sum(axis=1)) if column_runs else []
    if not row_runs:
        return None
    rows, columns = row_runs[0], _find_dense_runs(content[row_runs[0]].sum(axis=0))[0]
    axes_mask = content[rows, columns]
    if min(axes_mask.shape) < 32 or axes_mask.size < 0.1 * content.size:
        return None
    # An object on a white background is not rectangular, and a uniform rectangle is not a plot.
    is_rectangle = min(axes_mask[[1, -2]].mean(), axes_mask[:, [1, -2]].mean()) > 0.9
    if not is_rectangle or np.ptp(pixels[rows, columns][4:-4, 4:-4, :3], axis=(0, 1)).max() < 32:
        return None
    for longest, *others in (column_runs, row_runs):
        if others and 2 * (others[0].stop - others[0].start) > longest.stop - longest.start:
            raise DepthsalError("it is a figure of several panels; save the depth alone")
    inset = 1 + len(pixels) // 480  # the line width of the axes' frame
    rows, columns = (slice(span.start + inset, span.stop - inset) for span in (rows, columns))
    return rows, columns


def _find_content(pixels: UInt8Array) -> Mask:
    """Return the mask of `pixels` that are neither white nor transparent."""
    non_white = np.minimum(np.minimum(pixels[..., 0], pixels[..., 1]), pixels[..., 2]) < 240
    return non_white & (pixels[..., 3] > 0) if pixels.shape[2] == 4 else non_white


def _find_dense_runs(counts: np.ndarray) -> list[slice]:
    """Return the runs of `counts` above 40% of their maximum, longest first."""
    changes = np.flatnonzero(np.diff(counts > 0.4 * counts.max(), prepend=False, append=False))
    runs = (slice(start, stop) for start, stop in changes.reshape(-1, 2).tolist())
    return sorted(runs, key=lambda run: run.start - run.stop)
