"""Random 2-D fields and superpixels, the building blocks of simulated depth and its artifacts."""

import cv2
import numpy as np
from numpy.random import Generator

from depthsal.arrays import Float32Array, Shape, UInt8Array


def make_grid(shape: Shape) -> tuple[Float32Array, Float32Array]:
    """Return y (H, 1) and x (1, W) coordinates in [0, 1], which broadcast to `shape`."""
    y, x = (np.linspace(0, 1, length, dtype=np.float32) for length in shape)
    return y[:, None], x[None, :]


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def sample_noise(rng: Generator, shape: Shape, grid_size: int | np.integer) -> Float32Array:
    """Return Gaussian noise on a `grid_size` square grid, upsampled to `shape` (std about 1)."""
    coarse = rng.standard_normal((grid_size, grid_size), dtype=np.float32)
    return np.asarray(cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC), np.float32)


def sample_plane(rng: Generator, shape: Shape, slope_std: float) -> Float32Array:
    """Return a plane through 0 at the image centre, whose two slopes are N(0, `slope_std`)."""
    y, x = make_grid(shape)
    return rng.normal(0, slope_std) * (y - 0.5) + rng.normal(0, slope_std) * (x - 0.5)


def cluster_pixels(rng: Generator, rgb: UInt8Array, cluster_count: int) -> UInt8Array:
    """Return (H, W) labels from k-means on Lab colour and position, which follow `rgb`'s edges."""
    small = cv2.resize(rgb, (112, 112), interpolation=cv2.INTER_AREA)
    lab = cv2.cvtColor(small, cv2.COLOR_RGB2LAB)
    spatial_weight = rng.uniform(80, 260)
    position = np.stack(np.broadcast_arrays(*make_grid((112, 112))), axis=-1) * spatial_weight
    colour = cv2.GaussianBlur(lab, (0, 0), rng.uniform(0.6, 2)) * np.array([0.7, 2, 2], np.float32)
    points = np.concatenate([colour, position], axis=-1, dtype=np.float32).reshape(-1, 5)

    def assign_clusters(features: Float32Array) -> np.ndarray:
        return ((centres**2).sum(1) - 2 * features @ centres.T).argmin(1)

    sample = points[rng.integers(len(points), size=600)]
    centres = sample[:cluster_count]
    for _ in range(3):
        one_hot = np.eye(cluster_count, dtype=np.float32)[assign_clusters(sample)]
        centres = one_hot.T @ sample / np.maximum(one_hot.sum(0), 1)[:, None]
    labels = cv2.medianBlur(assign_clusters(points).astype(np.uint8).reshape(112, 112), 5)
    labels = cv2.resize(labels, rgb.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return np.asarray(cv2.medianBlur(labels, 3), np.uint8)
