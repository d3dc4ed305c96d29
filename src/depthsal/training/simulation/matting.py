"""Compositing of image patches with exact alpha, and simulation of the camera pipeline."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from depthsal.arrays import Float32Array, UInt8Array
from depthsal.training.simulation.noise import sample_log_uniform, sample_noise
from depthsal.training.simulation.strands import (
    Strands,
    render_cables,
    render_strands,
    sample_flyaway_style,
    sample_strand_style,
)

HAIR_COLOURS = np.array(
    [[14, 12, 12], [40, 28, 22], [85, 55, 35], [150, 75, 35], [195, 160, 110], [200, 195, 190]],
    np.float32,
)


def blur_gaussian(image: np.ndarray, sigma: float) -> Float32Array:
    """Blur the square `image` by `sigma` pixels, on a downsampled copy if `sigma` is large."""
    size, factor = len(image), int(sigma / 1.5)
    if factor < 2:
        return np.asarray(cv2.GaussianBlur(image, (0, 0), sigma), np.float32)
    small = cv2.resize(image, (max(2, size // factor),) * 2, interpolation=cv2.INTER_AREA)
    return np.asarray(cv2.resize(cv2.GaussianBlur(small, (0, 0), 1.4), (size, size)), np.float32)


class Layer(NamedTuple):
    """A square RGBA image with premultiplied alpha."""

    premultiplied_rgb: Float32Array  # (S, S, 3) RGB, premultiplied by `alpha`
    alpha: Float32Array

    def composite_over(self, background: Float32Array) -> Float32Array:
        return self.premultiplied_rgb + (1 - self.alpha[..., None]) * background

    def merge_over(self, other: Layer) -> Layer:
        alpha = self.alpha + (1 - self.alpha) * other.alpha
        return Layer(self.composite_over(other.premultiplied_rgb), alpha)

    def merge_atop(self, other: Layer) -> Layer:
        """Return this layer painted on `other`, within `other`'s alpha (Porter-Duff atop)."""
        outside = self.multiply(1 - other.alpha).premultiplied_rgb
        return Layer(self.composite_over(other.premultiplied_rgb) - outside, other.alpha)

    def multiply(self, opacity: Float32Array | float) -> Layer:
        rgb = self.premultiplied_rgb * np.asarray(opacity, np.float32)[..., None]
        return Layer(rgb, self.alpha * opacity)

    def blur(self, sigma: float) -> Layer:
        return Layer(blur_gaussian(self.premultiplied_rgb, sigma), blur_gaussian(self.alpha, sigma))

    @property
    def mean_colour(self) -> Float32Array:
        total = np.array(cv2.sumElems(self.premultiplied_rgb)[:3], np.float32)
        return total / (self.alpha.sum() + 1e-3)


def render_object(rng: Generator, colours: Float32Array, mask: Float32Array, hairy: bool) -> Layer:
    """Return a layer of `colours` (S, S, 3) within `mask`, randomly shaded and defocused."""
    if rng.random() < 0.5 and not hairy:  # shading or rim lighting at grazing angles
        boundary = 1 - blur_gaussian(mask, sample_log_uniform(rng, 1, 8))
        lighting = rng.normal(-0.2, 0.5) + 0.4 * sample_noise(rng, mask.shape, 3)
        colours = colours * np.exp(boundary * lighting)[..., None]
    layer = Layer(colours * mask[..., None], mask)
    if hairy:
        layer = _add_strands(rng, layer)
    if rng.random() < 0.6:
        layer = layer.blur(sample_log_uniform(rng, 0.35, 1.2 if rng.random() < 0.7 else 4))
    return layer


def _add_strands(rng: Generator, layer: Layer) -> Layer:
    style, mask = sample_strand_style(rng), layer.alpha
    is_hair = style.per_lock > 1
    if rng.random() < 0.6:
        base_colour = rng.choice(HAIR_COLOURS) if is_hair else rng.uniform(10, 220, 3)
        tint = (base_colour * rng.uniform(0.8, 1.2, 3)).astype(np.float32)
        colour = tint * np.exp(rng.uniform(0, 0.5) * sample_noise(rng, mask.shape, 5))[..., None]
        difference = colour * mask[..., None] - layer.premultiplied_rgb
        tinted_rgb = layer.premultiplied_rgb + rng.uniform(0.5, 1) * difference
        layer = Layer(tinted_rgb, mask)
    else:
        diffused = layer.blur(14)
        weight = diffused.alpha[..., None] + 1e-4
        colour = (diffused.premultiplied_rgb + 1e-4 * layer.mean_colour) / weight
    if is_hair and rng.random() < 0.5:  # fine hair has no hard edge beneath it
        layer = layer.blur(sample_log_uniform(rng, 1, 6))
    contrast = sample_log_uniform(rng, 0.25, 2)
    clumps = _colourise_strands(render_strands(rng, mask, style), colour, contrast)
    if is_hair and rng.random() < 0.6:  # subpixel hairs add up to a gradual alpha falloff
        density = 2 * blur_gaussian(mask, sample_log_uniform(rng, 4, 16)) + rng.uniform(0.2, 0.7)
        clumps = clumps.multiply((density + 0.15 * sample_noise(rng, mask.shape, 12)).clip(0, 1))
    layer = clumps.merge_over(layer)
    if is_hair and rng.random() < 0.7:
        strands = render_strands(rng, mask, sample_flyaway_style(rng, style))
        flyaways = _colourise_strands(strands, colour * sample_log_uniform(rng, 0.8, 1.6), contrast)
        layer = flyaways.multiply(rng.uniform(0.4, 1)).merge_over(layer)
    return layer


def _colourise_strands(strands: Strands, colour: np.ndarray, contrast: float) -> Layer:
    rgb = np.minimum(colour * np.exp(contrast * (strands.shade - 0.5))[..., None], 255)
    return Layer((rgb * strands.alpha[..., None]).astype(np.float32), strands.alpha)


def add_print_pattern(rng: Generator, colours: Float32Array, ink: np.ndarray) -> Float32Array:
    """Return `colours` (S, S, 3) with a fabric print of lines or spots, coloured like `ink`."""
    shape = colours.shape[:2]
    noise = sample_noise(rng, shape, round(sample_log_uniform(rng, 5, 30)))
    field = rng.uniform(0.1, 0.4) - np.abs(noise) if rng.random() < 0.5 else noise - rng.random()
    coverage = (0.5 + sample_log_uniform(rng, 2, 10) * field).clip(0, 1)
    coverage *= (2 + 6 * sample_noise(rng, shape, 3)).clip(0, 1)
    ink = (ink * rng.uniform(0.7, 1.3) + rng.normal(0, 30, 3)).clip(0, 255).astype(np.float32)
    return colours + coverage[..., None] * (ink - colours)


def add_floor_texture(rng: Generator, background: Float32Array) -> Float32Array:
    """Add a carpet's speckles, or the joints of tiles or planks, to `background` (S, S, 3)."""
    size = len(background)
    floor = blur_gaussian(background, 20) if rng.random() < 0.7 else background
    contrast = sample_log_uniform(rng, 6, 60) * (1 + rng.normal(0, 0.15, 3)).astype(np.float32)
    noise = sample_noise(rng, (size, size), round(size / sample_log_uniform(rng, 1.2, 9)))
    if rng.random() < 0.55:
        speckles = np.tanh(2 * (noise - rng.uniform(0, 1.5))) if rng.random() < 0.5 else noise
        return floor + speckles[..., None] * contrast * np.float32(rng.choice([-1, 1]))
    y, x = np.indices((size, size), np.float32)
    angle = rng.normal(0, 0.15) if rng.random() < 0.5 else rng.uniform(0, np.pi)
    period, half_width = sample_log_uniform(rng, 14, 160), sample_log_uniform(rng, 0.6, 3)
    joint_colour = floor.mean((0, 1)) * sample_log_uniform(rng, 0.1, 1.8)
    for direction in (angle, angle + np.pi / 2)[: rng.integers(1, 3)]:
        position = y * np.sin(direction) + x * np.cos(direction) + rng.uniform(0, period)
        coverage = (half_width - np.abs(position % period - period / 2)).clip(0, 1)
        floor = floor + coverage[..., None] * (joint_colour - floor)
    return (floor + noise[..., None] * contrast / 8).astype(np.float32)


def render_background(rng: Generator, rgb: Float32Array, layer: Layer) -> Float32Array:
    """Add clutter, defocus and the shadow of the foreground `layer` to `rgb` (S, S, 3)."""
    shape, mean = rgb.shape[:2], np.array(cv2.mean(rgb)[:3], np.float32)
    if (mode := rng.random()) < 0.3:  # grass, twigs, wires and railings in the background
        root_mask = (sample_noise(rng, shape, 3) > 0).astype(np.float32)
        if mode < 0.08:
            lines = render_strands(rng, root_mask, sample_strand_style(rng))
        else:
            lines = render_cables(rng, len(rgb))
        colour = layer.mean_colour if rng.random() < 0.5 else mean * sample_log_uniform(rng, 0.3, 2)
        rgb = _colourise_strands(lines, colour, 1).composite_over(rgb)
    if rng.random() < 0.5:
        rgb = blur_gaussian(rgb, sample_log_uniform(rng, 0.6, 12))
    if rng.random() < 0.2:  # low contrast between foreground and background
        rgb = rgb + rng.uniform(0.3, 0.9) * (layer.mean_colour - mean)
    if rng.random() < 0.2:
        shadow = blur_gaussian(layer.alpha, sample_log_uniform(rng, 1.5, 12))
        shadow = np.roll(shadow, rng.integers(-6, 7, 2).tolist(), (0, 1))
        rgb = rgb * (1 - rng.uniform(0.2, 0.8) * shadow)[..., None]
    return rgb.clip(0, 255)


def simulate_camera(rng: Generator, radiance: Float32Array) -> UInt8Array:
    """Apply random exposure, noise, sharpening and JPEG compression to `radiance` (S, S, 3)."""
    saturation = rng.uniform(0.5, 1.3) if rng.random() < 0.93 else 0.0
    mixing = (saturation * np.eye(3) + (1 - saturation) / 3) * rng.uniform(0.88, 1.12, (3, 1))
    out = cv2.transform(radiance, mixing * sample_log_uniform(rng, 0.7, 1.5))
    if rng.random() < 0.6:
        noise = rng.standard_normal(out.shape[:2], dtype=np.float32)[..., None]
        out = out + sample_log_uniform(rng, 0.5, 5) * noise
    if rng.random() < 0.15:  # low light, with chroma noise
        noise = rng.standard_normal((*(round(len(out) / rng.uniform(1, 2)),) * 2, 3), np.float32)
        gain, noise_std = rng.uniform(0.4, 1), sample_log_uniform(rng, 2, 9)
        out = gain * out + noise_std * cv2.resize(noise, out.shape[:2])
    if rng.random() < 0.25:
        out = out + rng.uniform(0.2, 1) * (out - blur_gaussian(out, rng.uniform(0.6, 2)))
    rgb = out.clip(0, 255).round().astype(np.uint8)
    if rng.random() < 0.5:
        _, jpeg = cv2.imencode(".jpg", rgb, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(65, 98))])
        return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR), np.uint8)
    return rgb
