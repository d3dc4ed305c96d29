"""Simulated inputs of the refiner: a coarse mask of a patch's object, and depth at its boundary."""

import cv2
import numpy as np
from numpy.random import Generator

from depthsal.arrays import Float32Array, UInt8Array
from depthsal.training.simulation.matting import blur_gaussian
from depthsal.training.simulation.noise import (
    make_grid,
    sample_log_uniform,
    sample_noise,
    sample_plane,
)


def simulate_coarse_mask(rng: Generator, alpha: Float32Array, error: float) -> Float32Array:
    """Return `alpha` as a low-resolution prediction, with boundaries about `error` pixels off."""
    shape = alpha.shape
    grid_size = int(np.clip(len(alpha) / (error * rng.uniform(3, 12)), 3, 16))
    y, x = (
        position * (length - 1)
        + rng.uniform(0.1, 0.8) * error * sample_noise(rng, shape, grid_size)
        for position, length in zip(make_grid(shape), shape, strict=True)
    )
    warped = cv2.remap(alpha, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    if rng.random() < 0.35:  # gaps are filled with full confidence, or thin parts are lost
        size = 1 + 2 * round(error * rng.uniform(0.5, 1.5))
        operation = cv2.MORPH_CLOSE if rng.random() < 0.65 else cv2.MORPH_OPEN
        warped = cv2.morphologyEx(warped, operation, np.ones((size, size), np.uint8))
    smooth = blur_gaussian(warped, error * rng.uniform(0.5, 1.2))
    if rng.random() < 0.3:  # much larger errors in some regions
        weight = (sample_noise(rng, shape, 5) - rng.uniform(0.3, 1.2)).clip(0, 1)
        smooth = smooth + weight * (blur_gaussian(alpha, rng.uniform(6, 14)) - smooth)
    bias = rng.normal(0.1, 0.5) + rng.uniform(0, 0.7) * sample_noise(rng, shape, grid_size)
    logits = np.log((smooth.clip(0, 1) + 1e-3) / (1.001 - smooth.clip(0, 1))) + bias
    probability = 0.5 + 0.5 * np.tanh(logits * sample_log_uniform(rng, 0.5, 2.5))
    if rng.random() < 0.06:  # a binary mask, as a user supplies
        return (probability > 0.5).astype(np.float32)
    return blur_gaussian(probability.astype(np.float32), rng.uniform(0.6, 1 + error / 4))


def close_alpha_gaps(rng: Generator, alpha: Float32Array, max_gap: float) -> Float32Array:
    """Make strands opaque and close gaps of up to `max_gap` pixels, as a saliency model does."""
    opaque = np.minimum(blur_gaussian(alpha, 1) * sample_log_uniform(rng, 1, 2.5), 1)
    closed = cv2.morphologyEx(opaque, cv2.MORPH_CLOSE, np.ones((round(max_gap) | 1,) * 2, np.uint8))
    return np.asarray(closed, np.float32)


def add_mask_errors(
    rng: Generator, coarse: Float32Array, alpha: Float32Array, rgb: UInt8Array
) -> Float32Array:
    """Move `coarse` toward the wrong label in a few uniform-colour regions of `rgb`."""
    colours = blur_gaussian(rgb.astype(np.float32), rng.uniform(0.6, 2))
    rows, columns = np.indices(alpha.shape, np.float32)
    for row, column in rng.integers(len(alpha), size=(rng.integers(1, 4), 2)):
        label = alpha[row, column].round()
        colour_error = cv2.transform(np.square(colours - colours[row, column]), np.ones((1, 3)))
        radius, tolerance = sample_log_uniform(rng, 6, 30), sample_log_uniform(rng, 15, 70)
        spatial_error = ((rows - row) ** 2 + (columns - column) ** 2) / radius**2
        region = np.exp(-np.square(colour_error / tolerance**2 + spatial_error))
        weight = blur_gaussian(region * (np.abs(alpha - label) < 0.05), rng.uniform(1, 2.5))
        coarse = coarse + rng.uniform(0.2, 0.9) * weight * (1 - label - coarse)
    return coarse


def simulate_boundary_depth(rng: Generator, alpha: Float32Array, rgb: UInt8Array) -> Float32Array:
    """Return depth with a discontinuity near the boundary of `alpha`, among unrelated ones."""
    shape = alpha.shape
    mask = simulate_coarse_mask(rng, alpha, sample_log_uniform(rng, 0.8, 8))
    if rng.random() < 0.5:  # a sensor's edge is sharp even when it is misaligned
        mask = (mask + 0.15 * sample_noise(rng, shape, 40) > 0.4).astype(np.float32)
    step = (rng.normal(0.7, 0.6) + 0.5 * sample_noise(rng, shape, 3)).clip(min=0)
    depth = sample_log_uniform(rng, 0.03, 0.5) * step * mask
    depth = depth + rng.uniform(0.1, 0.6) + sample_plane(rng, shape, 0.15)
    grey = blur_gaussian(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), 3)
    for region in (sample_noise(rng, shape, 3) > 0.5, grey > np.median(grey[::4, ::4])):
        if rng.random() < 0.4:
            depth = depth + rng.normal(0, 0.12) * region
    return blur_gaussian(depth.clip(0, 1).astype(np.float32), sample_log_uniform(rng, 0.4, 3))
