"""The transform from a video's stored pixels to its displayed pixels. It does not need PyAV."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from PIL import Image

from depthsal.arrays import Shape
from depthsal.io.sources import validate_image_size
from depthsal.ops.pixels import apply_orientation
from depthsal.ops.resize import compute_nearest_indices


class DisplayTransform(NamedTuple):
    """The crop, resampling to square pixels, and rotation that a player applies to a frame."""

    stored_shape: Shape
    """The (height, width) of the decoded frame."""
    crop: tuple[int, ...] = (0, 0, 0, 0)
    """The number of pixels removed at the left, right, top and bottom."""
    pixel_aspect_ratio: Fraction = Fraction(1)
    exif_orientation: int = 1

    @property
    def is_identity(self) -> bool:
        return self == DisplayTransform(self.stored_shape)

    @property
    def unrotated_shape(self) -> Shape:
        """The displayed (height, width) before `exif_orientation` is applied."""
        left, right, top, bottom = self.crop
        width = (self.stored_shape[1] - left - right) * self.pixel_aspect_ratio
        return self.stored_shape[0] - top - bottom, max(1, round(width))

    def is_stored_shape(self, shape: tuple[int, ...]) -> bool:
        """Return whether a map of `shape` covers the stored frame rather than the displayed one."""
        has_stored_aspect, has_displayed_aspect = (
            math.isclose(shape[0] * width, shape[1] * height, rel_tol=0.01)
            for height, width in (self.stored_shape, self.unrotated_shape)
        )
        return shape == self.stored_shape or (has_stored_aspect and not has_displayed_aspect)

    def apply(self, pixels: np.ndarray, *, interpolate: bool = False) -> np.ndarray:
        """Transform `pixels` (h, w, ...), which cover the stored frame at any resolution.

        Resampling is nearest-neighbour, or bicubic with `interpolate`, which requires uint8.

        >>> transform = DisplayTransform((2, 4), (1, 1, 0, 0), Fraction(2))
        >>> transform.apply(np.arange(8).reshape(2, 4)).tolist()
        [[1, 1, 2, 2], [5, 5, 6, 6]]
        """
        height, width = pixels.shape[:2]
        left, right = (round(margin * width / self.stored_shape[1]) for margin in self.crop[:2])
        top, bottom = (round(margin * height / self.stored_shape[0]) for margin in self.crop[2:])
        pixels = pixels[top : height - bottom, left : width - right]
        if self.pixel_aspect_ratio != 1:
            size = max(1, round(pixels.shape[1] * self.pixel_aspect_ratio)), len(pixels)
            validate_image_size(*size)
            if interpolate:  # Pillow premultiplies alpha, so transparent colours do not bleed
                pixels = np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC))
            else:
                pixels = pixels[:, compute_nearest_indices(size[0], pixels.shape[1])]
        return apply_orientation(pixels, self.exif_orientation)
