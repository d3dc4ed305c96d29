"""A depth map as a decoder returns it, before any heuristic is applied to its values."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from depthsal.arrays import Mask


@dataclass(frozen=True, eq=False)
class StoredDepth:
    """The stored values and the file's metadata: the input of `interpret_depth`."""

    values: np.ndarray
    """(h, w), before `orientation` is applied."""
    encoding: Literal["numeric", "intensity", "decoded"]
    """
    - "numeric": integers or floats as stored in the file, which may mark holes in any way.
    - "intensity": 8-bit grey intensities or colormap indices, with NaN for hole-coloured pixels.
    - "decoded": floats computed by the container's formula, in which only NaN is a hole.
    """
    format: str
    """The user-facing description of the storage format."""
    quantity: Literal["distance", "disparity"] | None = None
    """The physical quantity that the file's metadata declares."""
    units_per_metre: float | None = None
    orientation: int = 1
    """The EXIF orientation that is still to be applied."""
    file_name: str = ""
    """The file's name without its directory and suffix."""
    directory_name: str = ""
    """The name of the file's parent directory."""
    channel: str = ""
    """The name of the EXR channel or NPZ array that contained the values."""
    container: Literal["exr", "pfm"] | None = None
    """The file format, if its conventions suggest a polarity."""
    colormap: str | None = None
    """The key in `load_colormaps()` of the colormap that the image was rendered with."""
    transparent: Mask | None = None
    """(h, w): the pixels whose alpha is 0."""
    is_unregistered: bool = False
    """Whether the format implies the depth camera's view, not registered to the colour camera."""
    notes: tuple[str, ...] = ()
    """The assumptions that the decoder made."""
