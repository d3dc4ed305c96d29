"""Reading a cut-out's replacement background, which is a colour or an image."""

from collections.abc import Sequence
from numbers import Integral, Real
from pathlib import Path

import numpy as np
from PIL import ImageColor

from depthsal.errors import UsageError
from depthsal.io.scene_reader import read_scene
from depthsal.io.sources import ImageSource
from depthsal.scene import Scene

Background = ImageSource | Sequence[float] | Scene
"""A CSS colour string, an RGB triple, or an image."""


def read_background(background: Background) -> Scene:
    """Read `background` as a scene. A colour becomes a 1×1 image."""
    if isinstance(background, Scene):
        return background
    if isinstance(background, np.ndarray) and background.ndim == 1:
        background = background.tolist()
    if isinstance(background, Sequence) and not isinstance(background, str | bytes):
        return _parse_rgb_triple(background)
    if not isinstance(background, str) or Path(background).is_file():
        return read_scene(background, no_depth=True)
    return parse_background_colour(background)


def _parse_rgb_triple(values: Sequence[float]) -> Scene:
    """Convert `values` to a 1×1 scene. Floats that are all in [0, 1] are scaled by 255."""
    if len(values) in (3, 4) and all(isinstance(value, Real) for value in values):
        normalized = max(values[:3]) <= 1 and any(not isinstance(v, Integral) for v in values[:3])
        colour = np.array(values[:3], float) * (255 if normalized else 1)
        if ((colour >= 0) & (colour <= 255)).all() and tuple(values[3:]) in ((), (1,), (255,)):
            return Scene(np.rint(colour).astype(np.uint8).reshape(1, 1, 3))
    raise UsageError(
        f"the background {values} must be an image or an opaque colour: three integers in "
        "[0, 255], three floats in [0, 1], or a string such as 'white' or '#00b140'"
    )


def parse_background_colour(text: str) -> Scene:
    """Convert an opaque CSS colour to a 1×1 scene. `text` is never treated as a path."""
    try:
        colour = ImageColor.getrgb(text)
    except ValueError:
        raise UsageError(
            f"the background {text} is neither a file nor a colour such as white or #00b140"
        ) from None
    if max(colour) > 255 or colour[3:] not in ((), (255,)):
        raise UsageError(f"the background {text} must be opaque, with channels in [0, 255]")
    return Scene(np.array([[colour[:3]]], np.uint8))
