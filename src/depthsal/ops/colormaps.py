"""Colormap detection and inversion: from a false-colour depth image to its indices 0-255.

`colormaps.json` stores each lookup table as 256 RGB triples in hexadecimal, taken from Matplotlib:
viridis, inferno, magma and plasma by Nathaniel Smith and Stéfan van der Walt, with Eric Firing
for viridis (CC0); turbo by Anton Mikhailov, copyright Google (Apache-2.0); Spectral from
ColorBrewer by Cynthia Brewer (Apache-2.0); jet and hot from Matplotlib itself (BSD-style).
"""

import json
from functools import cache
from pathlib import Path

import numpy as np

from depthsal.arrays import Float32Array, UInt8Array
from depthsal.ops.pixels import subsample

REALSENSE = "RealSense jet"
HUE = "hue"

_BLUE, _CYAN, _YELLOW, _RED = (0, 0, 255), (0, 255, 255), (255, 255, 0), (255, 0, 0)
_LINEAR_COLORMAPS = {
    "OpenCV jet": {0: (0, 0, 128), 1: _BLUE, 3: _CYAN, 5: _YELLOW, 7: _RED, 8: (128, 0, 0)},
    REALSENSE: {0: _BLUE, 2: _CYAN, 4: _YELLOW, 6: _RED, 8: (50, 0, 0)},
    HUE: dict(enumerate([_RED, _YELLOW, (0, 255, 0), _CYAN, _BLUE, (255, 0, 255), (255, 0, 6)])),
}
"""Piecewise linear colormaps, each as {position: colour}."""
_HOLE_COLOURS = np.array([(0, 0, 0), (255, 255, 255)], np.float32)
"""Writers render holes in black or white, if their colormap does not contain that colour."""
_MAX_MEAN_ERROR = 12
"""The largest mean RGB distance from a colormap that lossy compression explains."""
_MAX_MEAN_ERROR_WITH_HOLES = 24
"""The largest mean RGB distance from a colormap if half of the pixels match it closely. It is
higher because JPEG distorts the colours around every hole."""


@cache
def load_colormaps() -> dict[str, Float32Array]:
    """Return each colormap by name, as float32 (256, 3) in 0-255."""
    stored = json.loads(Path(__file__).with_suffix(".json").read_bytes())
    luts: dict[str, np.ndarray] = {
        name: np.frombuffer(bytes.fromhex(digits), np.uint8).reshape(256, 3)
        for name, digits in stored.items()
    }
    for name, stops in _LINEAR_COLORMAPS.items():
        positions, channels = np.linspace(0, max(stops), 256), np.transpose(list(stops.values()))
        luts[name] = np.stack([np.interp(positions, list(stops), c) for c in channels], axis=1)
    return {name: lut.astype(np.float32) for name, lut in luts.items()}


def detect_colormap(rgb: UInt8Array) -> str | None:
    """Return the name of the colormap that `rgb` (H, W, 3) was rendered with, or None."""
    colours = subsample(rgb, 3000).astype(np.float32)
    # Black and white may be holes under any colormap, so they are no evidence.
    colours = colours[_match_palette(colours, _HOLE_COLOURS)[1] > 24]
    if not len(colours):
        return None
    errors = {name: _match_palette(colours, lut)[1] for name, lut in load_colormaps().items()}
    best = min(errors, key=lambda name: errors[name].mean())
    max_error = _MAX_MEAN_ERROR_WITH_HOLES if np.median(errors[best]) <= 10 else _MAX_MEAN_ERROR
    return best if errors[best].mean() <= max_error else None


def invert_colormap(rgb: UInt8Array, name: str) -> Float32Array:
    """Return each `rgb` pixel's index in the colormap `name`: (H, W) in 0-255, NaN for holes."""
    lut = load_colormaps()[name]
    palette = np.concatenate([lut, _HOLE_COLOURS[_match_palette(_HOLE_COLOURS, lut)[1] > 24]])
    codes = rgb[..., 0].astype(np.uint32) << 16 | rgb[..., 1].astype(np.uint32) << 8 | rgb[..., 2]
    # Each distinct colour is matched once, so that the time is linear in the pixel count.
    is_present = np.zeros(1 << 24, bool)
    is_present[codes] = True
    distinct = np.flatnonzero(is_present)
    index_by_code = np.zeros(1 << 24, np.float32)
    for batch in np.array_split(distinct, len(distinct) // 4096 + 1):
        colours = np.stack([batch >> 16, batch >> 8 & 255, batch & 255], axis=1).astype(np.float32)
        index = _match_palette(colours, palette)[0]
        index_by_code[batch] = np.where(index < 256, index, np.nan)
    return index_by_code[codes]


def _match_palette(colours: Float32Array, palette: Float32Array) -> tuple[np.ndarray, Float32Array]:
    """Return the index of the nearest `palette` entry and its distance, for `colours` (n, 3)."""
    # `@` would start BLAS threads, which cost far more than this product when the cores are busy.
    scores = np.einsum("nc,ck->nk", colours, np.ascontiguousarray(-2 * palette.T))
    scores += (palette**2).sum(axis=1)
    index = scores.argmin(axis=1)
    return index, np.linalg.norm(colours - palette[index], axis=1)
