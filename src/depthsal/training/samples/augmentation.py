"""Geometric and photometric augmentations that preserve the ground truth."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from depthsal.arrays import Float32Array, Mask, Roi, Shape, UInt8Array
from depthsal.training.samples.sampling import sample_bernoulli

SOURCE_SCALE = 1.25
"""The size of a warp's source image relative to its output, which keeps zoomed crops sharp."""
TRUNCATION_PROBABILITIES = [[0.1, 0.45], [0.15, 0.15]]
"""The probability that a crop truncates its object at the [[top, bottom], [left, right]]."""
MAX_TRUNCATED_FRACTIONS = [[0.12, 0.5], [0.15, 0.15]]
"""The largest fraction of the object's height or width that a crop removes on each side."""
MIN_CROP_PIXELS = 128
"""The minimum height and width of an object crop. A smaller one would lack detail."""


def apply_orientation(array: Float32Array, orientation: int) -> Float32Array:
    """Apply ICNet's `orientation` 0-4 to `array` (C, H, W): none, mirror, 90°, 180° or 270°."""
    rotated = np.rot90(array, max(0, orientation - 1), axes=(1, 2))
    return np.ascontiguousarray(array[..., ::-1] if orientation == 1 else rotated)


def resize_by_area(image: np.ndarray, shape: Shape) -> UInt8Array:
    return np.asarray(cv2.resize(image, shape[::-1], interpolation=cv2.INTER_AREA), np.uint8)


@dataclass(frozen=True)
class AffineWarp:
    """A crop, rotation and mirror to a `size` × `size` output, for an image, its depth and mask."""

    size: int
    matrix: np.ndarray

    @classmethod
    def sample(cls, rng: Generator, size: int, keep_detail: bool = False) -> AffineWarp:
        """Sample a random warp. With `keep_detail`, for later upsampling, it never zooms out."""
        zoom = rng.uniform(1, 1.2, 2)
        zoom *= 1 if keep_detail or rng.random() < 0.8 else rng.uniform(0.5, 1.1)
        shift = rng.uniform(-0.5, 0.5, 2) * np.abs(zoom - 1) * size
        angle = rng.normal(0, 0.15) if rng.random() < 0.25 else 0.0
        rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        linear = rotation * zoom * (int(rng.choice([-1, 1])), 1)
        centre = np.full(2, (size - 1) / 2)
        return cls(size, np.column_stack([linear, centre + shift - linear @ centre]))

    def __call__(self, image: np.ndarray) -> np.ndarray:
        # Downsampling by area first prevents aliasing in the warp.
        return self._warp(image, cv2.INTER_AREA, cv2.INTER_LINEAR)

    def warp_labels(self, labels: UInt8Array) -> UInt8Array:
        return self._warp(labels, cv2.INTER_NEAREST_EXACT, cv2.INTER_NEAREST)

    def _warp(self, image: np.ndarray, resize_mode: int, warp_mode: int) -> np.ndarray:
        source_size, shape = round(self.size * SOURCE_SCALE), (self.size, self.size)
        source = cv2.resize(image, (source_size, source_size), interpolation=resize_mode)
        scale = self.size / source_size
        matrix = self.matrix @ [[scale, 0, (scale - 1) / 2], [0, scale, (scale - 1) / 2], [0, 0, 1]]
        return cv2.warpAffine(source, matrix, shape, None, warp_mode, cv2.BORDER_REPLICATE)


def sample_object_roi(rng: Generator, mask: Mask) -> Roi:
    """Sample a region around the non-empty `mask`, which it may truncate as a portrait does."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    bounds = np.array([[top, top + height], [left, left + width]])
    margins = rng.uniform(0.03, 0.3, (2, 2)) * (width + height) / 2
    truncations = rng.uniform(0.02, MAX_TRUNCATED_FRACTIONS) * np.diff(bounds)
    margins = np.where(rng.random((2, 2)) < TRUNCATION_PROBABILITIES, -truncations, margins)
    sizes = np.diff(bounds) + margins.sum(1, keepdims=True)
    margins += (min(MIN_CROP_PIXELS, *mask.shape) - sizes).clip(min=0) / 2
    (top, bottom), (left, right) = (bounds + margins * (-1, 1)).clip(min=0).astype(int)
    return np.s_[top : bottom + 1, left : right + 1]


def underexpose(rng: Generator, rgb: UInt8Array) -> UInt8Array:
    """Return `rgb` as if captured in low light: dark, noisy, and clipped at black.

    The result is upsampled, because downsampling a real image averages its sensor noise.
    """
    scale = rng.uniform(1, 2.6)
    image = cv2.resize(rgb, None, fx=scale, fy=scale)
    gain = np.exp(rng.uniform(np.log(0.012), np.log(0.15))) * rng.uniform(0.85, 1.15, 3)
    noise = rng.standard_normal(image.shape, dtype=np.float32) * rng.uniform(1, 8)
    return (image * gain.astype(np.float32) + noise + rng.random()).clip(0, 255).astype(np.uint8)


def jitter_image(
    rng: Generator, rgb: UInt8Array, obscure: bool, thumbnail_probability: float
) -> UInt8Array:
    """Jitter the colour and sharpness of `rgb`. `obscure` degrades it until depth is necessary."""
    image: np.ndarray = rgb
    if sample_bernoulli(rng, thumbnail_probability):
        size = round(rng.uniform(0.35, 0.85) * 224)
        options = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(50, 96))]
        _, jpeg = cv2.imencode(".jpg", resize_by_area(image, (size, size)), options)
        image = cv2.resize(np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR)), rgb.shape[1::-1])

    saturation = rng.uniform(0.6, 1.4) if rng.random() < 0.95 else 0.0
    colour_matrix = saturation * np.eye(3) + (1 - saturation) / 3
    image = cv2.transform(image, colour_matrix * rng.uniform(0.92, 1.08, (3, 1)))

    contrast, gamma = rng.uniform(0.75, 1.25), np.exp(rng.normal(0, 0.2))
    curve = (np.linspace(0, 1, 256) ** gamma - 0.5) * contrast + 0.5 + rng.normal(0, 0.05)
    if obscure:
        curve = curve**2 * rng.uniform(0.1, 0.5) + rng.uniform(0, 0.1)
        image = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.3, 3))
    image = cv2.LUT(image, (curve.clip(0, 1) * 255).round().astype(np.uint8))
    if obscure or rng.random() < 0.1:
        image = image + rng.uniform(1, 7) * rng.standard_normal(image.shape, dtype=np.float32)
    return image.clip(0, 255).astype(np.uint8)
