"""Artifacts of depth sensors and stereo matching, and uninformative depth maps."""

import cv2
import numpy as np
from numpy.random import Generator

from depthsal.arrays import Float32Array, UInt8Array
from depthsal.training.simulation.noise import cluster_pixels, make_grid, sample_noise, sample_plane
from depthsal.training.simulation.scene_depth import sample_background_depth, simulate_scene_depth


def degrade_depth(
    rng: Generator, depth: Float32Array, rgb: UInt8Array, severity: float
) -> Float32Array:
    """Apply random artifacts to `depth`. At `severity` 0, its edges stay aligned with `rgb`."""
    shape = depth.shape
    pixel_scale = max(shape) / 224
    out: np.ndarray = (depth - depth.min()) / max(float(np.ptp(depth)), 1e-6)

    if rng.random() < 0.3 * severity:  # stereo matching fails on textureless regions
        region = cluster_pixels(rng, rgb, 16) == rng.integers(16)
        out = np.where(region, cv2.blur(out, (61, 61)) + rng.normal(0, 0.15), out)
    if rng.random() < 0.2 + 0.6 * severity:
        kernel_size = 1 + 2 * round(rng.uniform(0.5, 1 + 4 * severity) * pixel_scale)
        operation = rng.choice([cv2.MORPH_DILATE] * 2 + [cv2.MORPH_OPEN, cv2.MORPH_CLOSE])
        kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (kernel_size, kernel_size))
        out = cv2.morphologyEx(out, int(operation), kernel)
    if rng.random() < 0.8:  # jagged edges, and misregistration with the RGB camera
        grid_size = rng.integers(6, 40)
        y, x = (
            position * (length - 1)
            + pixel_scale
            * severity
            * (rng.normal(0, 2) + rng.uniform(0, 3) * sample_noise(rng, shape, grid_size))
            for position, length in zip(make_grid(shape), shape, strict=True)
        )
        out = cv2.remap(out, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    if rng.random() < 0.5 * severity:
        blobs = sample_noise(rng, shape, rng.integers(6, 24)) > rng.uniform(1.2, 2.2)
        out = out + blobs * (rng.uniform(0.05, 0.4) * sample_noise(rng, shape, 5))
    if rng.random() < 0.3:  # texture leaks into estimated depth
        grey = cv2.blur(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), (3, 3)).astype(np.float32) / 255
        out = out + rng.normal(0, 0.03 + 0.1 * severity) * grey
    out = out + rng.uniform(0, 0.07 * severity) * sample_noise(rng, shape, rng.integers(5, 40))
    if rng.random() < 0.15:
        level_count = int(rng.integers(6, 32))
        out = np.round(out * level_count) / level_count
    if rng.random() < 0.8:
        out = cv2.GaussianBlur(out, (0, 0), pixel_scale * rng.uniform(0.4, 1 + 3.5 * severity**2))
    if rng.random() < 0.4:
        out = out + rng.uniform(0, 0.02) * rng.standard_normal(shape, dtype=np.float32)

    out = (out - out.min()) / max(float(np.ptp(out)), 1e-6)
    if rng.random() < 0.3:  # stored as distance, in which the near range is compressed
        return (-1 / (out + rng.uniform(0.15, 1))).astype(np.float32)
    return (out ** float(np.exp(rng.normal(0, 0.3)))).astype(np.float32)


def augment_measured_depth(rng: Generator, depth: Float32Array, probability: float) -> Float32Array:
    """Apply a random gamma, then a tilt, downsampling and quantization, each with `probability`."""
    out: np.ndarray = depth.clip(min=0) ** float(np.exp(rng.normal(0, 0.25)))
    if rng.random() < probability:
        out = out + sample_plane(rng, depth.shape, 0.15)
    if rng.random() < probability:
        scale = rng.uniform(0.3, 0.8)
        small = cv2.resize(out, None, fx=scale, fy=scale, interpolation=cv2.INTER_NEAREST_EXACT)
        out = cv2.resize(small, depth.shape[::-1])
    if rng.random() < probability:
        level_count = float(np.exp(rng.uniform(3, 5.5)))
        out = np.round(out * level_count) / level_count
    return out.astype(np.float32)


def add_depth_holes(rng: Generator, depth: Float32Array, rgb: UInt8Array) -> Float32Array:
    """Set `depth` to NaN in projector shadows, on some materials, out of range and at borders."""
    shape, span = depth.shape, max(float(np.ptp(depth)), 1e-6)
    shadow_width = max(2, round(rng.uniform(0.01, 0.04) * shape[1]))
    anchor = (0 if rng.random() < 0.5 else shadow_width - 1, 0)
    dilated = cv2.dilate(depth, np.ones((1, shadow_width), np.uint8), anchor=anchor)
    holes = dilated - depth > rng.uniform(0.05, 0.2) * span  # projector shadow
    noise = sample_noise(rng, shape, rng.integers(10, 60))
    if rng.random() < 0.5:  # dark or specular surfaces
        grey = cv2.blur(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), (3, 3))
        darkest, brightest = np.quantile(grey[::4, ::4], [rng.uniform(0, 0.12), 0.99])
        holes |= ((grey < darkest) | (grey > brightest)) & (noise > -0.5)
    if rng.random() < 0.5:
        holes |= noise > rng.uniform(1.2, 2.5)
    if rng.random() < 0.25:  # out of range
        holes |= depth + 0.02 * span * noise < np.quantile(depth[::4, ::4], rng.uniform(0, 0.3))
    if rng.random() < 0.4:
        y, x = make_grid(shape)
        margins = rng.uniform(0, 0.08, 3)
        holes |= (x < margins[0]) | (x > 1 - margins[1]) | (y < margins[2])
    return np.where(holes, np.float32(np.nan), depth)


def sample_uninformative_depth(rng: Generator, rgb: UInt8Array) -> Float32Array:
    """Return depth that omits the object: noise, an empty background, or clutter alone."""
    shape = rgb.shape[0], rgb.shape[1]
    mode = rng.random()
    if mode < 0.45:
        return sample_noise(rng, shape, round(float(np.exp(rng.uniform(1, 3.5)))))
    if mode < 0.7:
        return degrade_depth(rng, sample_background_depth(rng, shape), rgb, rng.random())
    clutter = simulate_scene_depth(rng, rgb, np.zeros(shape, bool))
    return degrade_depth(rng, clutter, rgb, rng.random())
