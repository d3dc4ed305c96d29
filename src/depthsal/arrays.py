"""Type aliases for arrays, their shapes and their regions."""

import numpy as np
from numpy.typing import NDArray

type Float32Array = NDArray[np.float32]
type Float64Array = NDArray[np.float64]
type UInt8Array = NDArray[np.uint8]
type Mask = NDArray[np.bool_]

type Shape = tuple[int, int]
"""(height, width) in pixels."""
type Roi = tuple[slice, slice]
"""A rectangular region of interest as (rows, columns), so that `image[roi]` is its crop."""
