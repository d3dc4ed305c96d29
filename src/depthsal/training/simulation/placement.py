"""Copy-paste augmentation that stands an object on a horizontal surface of an RGB-D background."""

import cv2
import numpy as np
from numpy.random import Generator

from depthsal.arrays import Float32Array, UInt8Array
from depthsal.training.simulation.composites import TrainingSample, blend_images
from depthsal.training.simulation.noise import make_grid
from depthsal.training.simulation.scene_depth import sample_surface_offset

CAMOUFLAGE_PROBABILITY = 0.15
"""The probability that an object takes the background's texture, so that only depth reveals it."""


def paste_on_background(
    rng: Generator, background: TrainingSample, source: TrainingSample, camouflage: bool
) -> TrainingSample:
    """Return `background` with `source`'s object pasted in as the only salient object."""
    size = len(background.mask)
    rows, columns = (np.flatnonzero((source.mask > 0.5).any(axis)) for axis in (1, 0))
    if not len(rows):
        return background
    extent = max(np.ptp(rows), np.ptp(columns)) + 1
    scale = min(1.3, size * np.exp(rng.uniform(np.log(0.3), np.log(0.85))) / extent)
    row, column = _sample_contact_point(rng, background, height=scale * np.ptp(rows))
    if rows[-1] == size - 1:  # truncated by the source's border, so align it with this border
        row = size
    centre = (columns[0] + columns[-1]) / 2
    affine = np.array([[scale, 0, column - scale * centre], [0, scale, row - scale * rows[-1]]])

    def warp(image: np.ndarray, border: int = cv2.BORDER_REPLICATE) -> np.ndarray:
        smooth = cv2.GaussianBlur(image, (0, 0), 0.35 / scale) if scale < 0.7 else image
        return cv2.warpAffine(smooth, affine, (size, size), borderMode=border)

    alpha = warp(source.mask, cv2.BORDER_CONSTANT)
    mask = alpha > 0.5
    if not mask.any():
        return background
    if camouflage and rng.random() < CAMOUFLAGE_PROBABILITY:
        object_rgb = np.roll(background.rgb[:, ::-1], rng.integers(size // 4, size // 2), axis=0)
    else:
        object_rgb = _match_lighting(rng, warp(source.rgb), background.rgb)
    rgb = blend_images(_add_shadow(rng, background.rgb, alpha), object_rgb, alpha)
    if background.normalized_depth is None:
        return TrainingSample(rgb, alpha)

    if source.normalized_depth is None:
        offset = sample_surface_offset(rng, mask) * rng.uniform(0.2, 0.8)
    else:
        warped = warp(source.normalized_depth)
        offset = (warped - np.median(warped[mask])).clip(-0.2, 0.2) * rng.uniform(0.3, 1)
    contact_depth = background.normalized_depth[min(row, size - 1), column]
    background_depth = background.normalized_depth
    base = max(contact_depth, np.quantile(background_depth[mask], 0.9)) + 0.25 * rng.random() ** 3
    depth = np.where(mask, np.maximum(base + offset, background_depth + 0.005), background_depth)
    return TrainingSample(rgb, alpha, normalized_depth=depth.astype(np.float32))


def _sample_contact_point(
    rng: Generator, background: TrainingSample, height: float
) -> tuple[int, int]:
    """Sample a (row, column) with `height` pixels above it, preferring horizontal surfaces."""
    size = len(background.mask)
    y, x = make_grid((size, size))
    weights = (y * size > min(0.9 * height, 0.9 * size)) * np.exp(-(((x - 0.5) / 0.22) ** 2))
    if background.normalized_depth is not None:
        # The slope is steady and positive on horizontal surfaces.
        slope = np.gradient(background.normalized_depth, axis=0) * size
        is_horizontal = (slope > 0.3) & (slope < 3)
        horizontal = cv2.blur(is_horizontal.astype(np.float32), (size // 16 + 1,) * 2)
        weights = weights * (horizontal**4 + 1e-3)
    cumulative = weights.cumsum(dtype=np.float64)
    return divmod(int(cumulative.searchsorted(rng.random() * cumulative[-1])), size)


def _match_lighting(rng: Generator, rgb: UInt8Array, background: UInt8Array) -> UInt8Array:
    """Move the brightness and colour cast of `rgb` partway to those of `background`."""
    source_mean, target_mean = (np.array(cv2.mean(image)[:3]) + 20 for image in (rgb, background))
    gains = (target_mean / source_mean) ** rng.uniform(0.2, 0.9)
    return np.asarray(cv2.transform(rgb, np.diag(gains)))


def _add_shadow(rng: Generator, rgb: UInt8Array, alpha: Float32Array) -> UInt8Array:
    size = len(alpha)
    shift = np.array([[1, 0, rng.normal(0, 0.02) * size], [0, 1, rng.uniform(0, 0.03) * size]])
    shadow = cv2.blur(cv2.warpAffine(alpha, shift, (size, size)), (int(rng.integers(3, 16)),) * 2)
    opacity = np.asarray(shadow * rng.uniform(0, 0.6), np.float32)
    return blend_images(rgb, np.zeros_like(rgb), opacity)
