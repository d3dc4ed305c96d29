"""Rasterized fur, hair, threads and grass blades with exact alpha."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from depthsal.arrays import Float32Array
from depthsal.ops.pixels import dequantise
from depthsal.training.simulation.noise import sample_log_uniform, sample_noise

SUPERSAMPLING = 3
SHADE_COUNT = 10
POINT_COUNT = 18


class Strands(NamedTuple):
    alpha: Float32Array
    shade: Float32Array  # brightness of the strands in each pixel, about 0.5 on average


class Style(NamedTuple):
    """The parameters of a set of locks (clumps of strands), in pixels and radians."""

    lock_count: int
    per_lock: int  # strands per lock
    length: float
    thickness: float
    lean: float  # angle from the contour's outward normal
    curl: float  # scale of the change of direction along a lock
    spread: float  # standard deviation of a lock's strands about its centre line


def sample_strand_style(rng: Generator) -> Style:
    mode, sign = rng.random(), rng.choice([-1, 1])
    if mode < 0.22:  # fur
        counts = round(sample_log_uniform(rng, 80, 400)), int(rng.integers(2, 11))
        length, lean = sample_log_uniform(rng, 5, 40), rng.normal(0, 0.7)
        return Style(*counts, length, rng.uniform(0.3, 1), lean, rng.uniform(0, 1), length / 8)
    if mode < 0.45:  # curls and ropes of hair, with the background between them
        counts = round(sample_log_uniform(rng, 10, 45)), round(sample_log_uniform(rng, 8, 30))
        length, lean = sample_log_uniform(rng, 40, 180), sign * rng.uniform(0.5, 1.5)
        curl, spread = sample_log_uniform(rng, 0.8, 5), sample_log_uniform(rng, 0.7, 3)
        return Style(*counts, length, rng.uniform(0.5, 1.4), lean, curl, spread)
    if mode < 0.84:  # hair
        counts = round(sample_log_uniform(rng, 12, 70)), round(sample_log_uniform(rng, 6, 45))
        length, lean = sample_log_uniform(rng, 35, 170), sign * (1.55 - abs(rng.normal(0, 0.5)))
        curl, spread = sample_log_uniform(rng, 0.15, 4), sample_log_uniform(rng, 1, 10)
        return Style(*counts, length, rng.uniform(0.3, 1), lean, curl, spread)
    thickness = sample_log_uniform(rng, 1.5, 11)  # threads, stalks and leaves
    lock_count = round(sample_log_uniform(rng, 30, 300) / thickness**0.7)
    length, lean = sample_log_uniform(rng, 25, 130), rng.normal(0, 0.8)
    return Style(lock_count, 1, length, thickness, lean, sample_log_uniform(rng, 0.1, 1.2), 0)


def sample_flyaway_style(rng: Generator, style: Style) -> Style:
    """Return a style of a few single hairs that stray from the locks of `style`."""
    locks, curl = round(sample_log_uniform(rng, 4, 80)), sample_log_uniform(rng, 0.8, 3)
    return Style(locks, 1, style.length, rng.uniform(0.3, 1), 0.8 * style.lean, curl, 0)


def render_strands(rng: Generator, mask: Float32Array, style: Style) -> Strands:
    """Render strands rooted inside the square alpha `mask`, mostly near its contour."""
    size = len(mask)
    roots, normals = _sample_roots(rng, mask, style)
    count = len(roots)
    t = np.linspace(0, 1, POINT_COUNT)
    wave = np.sin(rng.uniform(2, 14, (count, 1)) * t + rng.uniform(0, 7, (count, 1)))
    bend = rng.normal(0, 0.6, (count, 1)) * t + rng.uniform(0, 0.6, (count, 1)) * wave
    jitter = rng.normal(0, rng.uniform(0.05, 0.45), count)
    angles = (normals + style.lean + jitter)[:, None] + style.curl * bend
    steps = style.length / POINT_COUNT * np.exp(rng.normal(0, 0.35, (count, 1)) + 1j * angles)

    # Points are complex numbers. Each strand follows its lock, converging or diverging at the tip.
    def sample_jitter() -> np.ndarray:
        return rng.normal(0, style.spread, (count, style.per_lock, 1, 2)) @ [1, 1j]

    length_scale = rng.uniform(0.6, 1, (count, style.per_lock, 1))
    paths = roots[:, None, None] + length_scale * (steps.cumsum(1) - steps[:, :1])[:, None]
    paths = paths + sample_jitter() * (1 - t)
    paths += sample_log_uniform(rng, 0.3, 2) * sample_jitter() * t**1.5
    shades = rng.normal(0.5, 0.15, (count, 1)) + rng.normal(0, 0.17, (count, style.per_lock))
    return _rasterize(rng, paths.reshape(-1, POINT_COUNT), shades.ravel(), style.thickness, size)


def render_cables(rng: Generator, size: int) -> Strands:
    """Render straight or sagging lines across a `size` square, usually parallel like a railing."""
    count, t = rng.integers(1, 9), np.linspace(-1, 1, POINT_COUNT)
    angles = rng.uniform(0, np.pi) + rng.normal(0, rng.choice([0.02, 0.02, 1]), (count, 1))
    offsets = rng.uniform(-0.5, 0.5, (count, 1)) + rng.normal(0, 0.1) * t**2
    paths = size * (0.5 + 0.5j + np.exp(1j * angles) * (0.75 * t + 1j * offsets))
    return _rasterize(
        rng, paths, rng.normal(0.5, 0.1, count), sample_log_uniform(rng, 0.6, 7), size
    )


def _sample_roots(
    rng: Generator, mask: Float32Array, style: Style
) -> tuple[np.ndarray, np.ndarray]:
    """Return each lock's root as a complex number, and the angle of the outward normal there."""
    size, grid_size = len(mask), 32
    small = cv2.resize(mask, (grid_size, grid_size), interpolation=cv2.INTER_AREA)
    smooth = cv2.GaussianBlur(small, (0, 0), rng.uniform(1.5, 5))
    dy, dx = np.gradient(smooth)
    density = np.exp(rng.uniform(0, 1) * sample_noise(rng, (grid_size, grid_size), 5))
    weights = (small**2 * (1.02 - smooth) * density).ravel().astype(np.float64) + 1e-9
    indices = rng.choice(grid_size**2, style.lock_count, p=weights / weights.sum())
    rows, columns = np.divmod(indices, grid_size) + rng.random((2, len(indices)))
    return (columns + 1j * rows) * size / grid_size, np.arctan2(-dy, -dx).ravel()[indices]


def _rasterize(
    rng: Generator, paths: np.ndarray, shades: np.ndarray, thickness: float, size: int
) -> Strands:
    canvas = np.zeros((size * SUPERSAMPLING,) * 2, np.uint8)
    points = (np.stack([paths.real, paths.imag], -1) * SUPERSAMPLING).astype(np.int32)
    indices = (shades.clip(0.05, 0.99) * SHADE_COUNT).astype(int)
    width = thickness * SUPERSAMPLING
    tapered = thickness > 2 and rng.random() < 0.6
    for index in rng.permutation(SHADE_COUNT):
        selected, grey = points[indices == index], (int((index + 0.5) * 255 / SHADE_COUNT),)
        if tapered:
            for strand in selected:
                tangent = np.gradient(strand, axis=0)
                normal = tangent[:, ::-1] * (1, -1) / (np.hypot(*tangent.T)[:, None] + 1e-6)
                offset = (
                    normal * (0.7 * width * np.sin(np.linspace(0.5, np.pi, POINT_COUNT)))[:, None]
                )
                outline = np.concatenate([strand + offset, (strand - offset)[::-1]])
                cv2.fillPoly(canvas, [outline.astype(np.int32)], grey)
        else:
            cv2.polylines(canvas, list(selected), False, grey, max(1, round(width - 1)))
    alpha, shade_sum = (
        dequantise(np.asarray(cv2.resize(channel, (size, size), interpolation=cv2.INTER_AREA)))
        for channel in (cv2.compare(canvas, np.zeros(1), cv2.CMP_GT), canvas)
    )
    return Strands(alpha, np.divide(shade_sum + 0.005, alpha + 0.01, dtype=np.float32))
