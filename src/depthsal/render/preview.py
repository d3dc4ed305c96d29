"""An image and its depth map side by side, for visual inspection of how they were read."""

import numpy as np
from PIL import Image

from depthsal.arrays import Float32Array, Shape, UInt8Array
from depthsal.ops.colormaps import load_colormaps
from depthsal.ops.depth_normalization import normalize_depth
from depthsal.ops.pixels import quantise
from depthsal.ops.resize import fit_size, resize, resize_bicubic
from depthsal.ops.transparency import flatten_alpha
from depthsal.scene import Depth, Scene

_PANEL_LONG_EDGE = 640
_HOLE_COLOUR = (0, 200, 255)
"""Cyan, which is far from every colour of the inferno colormap."""


def draw_preview(scene: Scene | None, depth: Depth | None) -> Image.Image:
    """Return a row of panels: `scene.rgb`, `depth` (nearer is lighter, holes cyan), their blend.

    Either argument may be None. Each panel's long edge is 640 pixels.
    """
    panels = []
    if scene:
        shape = fit_size(scene.rgb.shape, _PANEL_LONG_EDGE, upsample=True)
        panels.append(resize_bicubic(flatten_alpha(scene.rgb, scene.alpha), shape))
    if depth:
        shape = shape if scene else fit_size(depth.values.shape, _PANEL_LONG_EDGE, upsample=True)
        panels.append(_draw_depth_panel(depth, shape))
    if scene and depth:
        panels.append(panels[0] // 2 + panels[1] // 2)
    return Image.fromarray(np.hstack(panels))


def colourise_depth(normalized_depth: Float32Array) -> UInt8Array:
    """Map `normalized_depth` (h, w) in [0, 1] to RGB (h, w, 3) with the inferno colormap."""
    return load_colormaps()["inferno"].astype(np.uint8)[quantise(normalized_depth)]


def _draw_depth_panel(depth: Depth, shape: Shape) -> UInt8Array:
    normalized = normalize_depth(depth, shape)
    rgb = colourise_depth(np.full(shape, 0.5, np.float32) if normalized is None else normalized)
    rgb[resize(np.isnan(depth.values).astype(np.float32), shape) > 0.5] = _HOLE_COLOUR
    return rgb
