"""Simulation of a structured-light, stereo or time-of-flight depth sensor."""

import cv2
import numpy as np
from numpy.random import Generator

from depthsal.arrays import Float32Array, UInt8Array
from depthsal.training.simulation.noise import make_grid, sample_noise


def simulate_depth_sensor(
    rng: Generator, depth_metres: Float32Array, labels: UInt8Array
) -> Float32Array:
    """Return `depth_metres` with noise, jagged edges, slight misregistration and NaN holes."""
    shape = depth_metres.shape
    disparity: Float32Array = np.reciprocal(depth_metres)
    if rng.random() < 0.4:  # foreground fattening
        disparity = np.maximum(disparity, np.roll(disparity, rng.choice([-1, 1]), rng.integers(2)))
    jitter, offset = rng.uniform(0.1, 0.7), rng.uniform(0, 1.5)
    y, x = (
        position * (length - 1)
        + jitter * sample_noise(rng, shape, rng.integers(40, 130))
        + offset * (rng.normal(0, 0.7) + 0.5 * sample_noise(rng, shape, 3))
        for position, length in zip(make_grid(shape), shape, strict=True)
    )
    warped = cv2.remap(disparity, x, y, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
    disparity = np.asarray(warped, np.float32)
    holes = _sample_holes(rng, disparity, labels)
    smooth = cv2.GaussianBlur(disparity, (0, 0), rng.uniform(0.4, 1.3))
    # Most sensors smooth creases and preserve discontinuities.
    is_edge = np.abs(smooth - disparity) > (0.01 if rng.random() < 0.75 else 1)
    disparity = np.where(is_edge, disparity, smooth)
    for grid_size, max_amplitude in ((rng.integers(15, 60), 0.005), (rng.integers(80, 200), 0.002)):
        disparity += max_amplitude * rng.random() ** 2 * sample_noise(rng, shape, grid_size)
    if rng.random() < 0.6:
        step = rng.uniform(0.001, 0.004)
        disparity = np.round(disparity / step) * np.float32(step)
    measured = np.round(1000 / disparity.clip(0.05)) / 1000
    return np.where(holes, np.nan, measured).astype(np.float32)


def _sample_holes(rng: Generator, disparity: Float32Array, labels: UInt8Array) -> np.ndarray:
    """Return the invalid pixels: projector shadows, steep surfaces, dark or specular objects."""
    shape = disparity.shape
    if rng.random() < 0.15:
        return np.zeros(shape, bool)
    sign = rng.choice([-1, 1])
    shifted = (disparity * rng.uniform(3, 16))[:, ::sign] - np.arange(shape[1], dtype=np.float32)
    holes = (np.maximum.accumulate(shifted[:, ::-1], 1)[:, ::-1] > shifted + 0.3)[:, ::sign]
    noise = sample_noise(rng, shape, rng.integers(20, 70))
    gradient = cv2.morphologyEx(disparity, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8))
    holes |= (gradient > rng.uniform(0.03, 0.15)) & (noise > rng.uniform(-1, 1.5))
    thresholds = np.where(rng.random(256) < 0.1, rng.uniform(-1, 1.5, 256), 2.8)
    thresholds[0] = 3
    holes |= noise > thresholds[labels]
    if rng.random() < 0.5:
        y, x = make_grid(shape)
        margins = rng.uniform(0, 0.08, 3)
        holes |= (x < margins[0]) | (x > 1 - margins[1]) | (y < margins[2])
    return holes
