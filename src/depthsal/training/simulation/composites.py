"""Copy-paste composites in which depth determines saliency, occluders, and empty backgrounds."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from depthsal.arrays import Float32Array, Mask, UInt8Array
from depthsal.training.simulation.noise import make_grid, sample_noise, sample_plane


class TrainingSample(NamedTuple):
    rgb: UInt8Array
    mask: Float32Array  # salient coverage of each pixel, in [0, 1]
    distractor: Mask | None = None  # an object that is not salient because it is distant
    occluder: Mask | None = None  # an object that is closest but not salient
    normalized_depth: Float32Array | None = None  # measured normalized inverse depth


type BackgroundSampler = Callable[[], UInt8Array]
"""Returns a new random image without a salient object on each call."""


def compose_samples(
    rng: Generator,
    sample: TrainingSample,
    source: TrainingSample,
    sample_background: BackgroundSampler,
) -> TrainingSample:
    """Paste `source`'s object behind, over or next to `sample`'s, or alone (small, camouflaged).

    About half of the pasted objects are salient, so that the seam does not predict the label.
    """
    mode = rng.random()
    if mode < 0.3:
        rgb, alpha = _warp_randomly(rng, source, scale=rng.uniform(0.45, 0.9), max_shift=0.35)
        alpha *= 1 - sample.mask
        return TrainingSample(blend_images(sample.rgb, rgb, alpha), sample.mask, alpha > 0.5)
    if mode < 0.55:
        rgb, alpha = _warp_randomly(rng, source, scale=rng.uniform(0.7, 1.1), max_shift=0.25)
        distractor = sample.mask * (1 - alpha) > 0.5
        return TrainingSample(blend_images(sample.rgb, rgb, alpha), alpha, distractor)
    if mode < 0.65:
        rgb, alpha = _warp_randomly(rng, source, scale=rng.uniform(0.6, 1), max_shift=0.3)
        return TrainingSample(blend_images(sample.rgb, rgb, alpha), np.maximum(alpha, sample.mask))
    background = sample_background()
    if mode < 0.8:
        rgb, alpha = _warp_randomly(rng, source, scale=rng.uniform(0.25, 0.6), max_shift=0.3)
        return TrainingSample(blend_images(background, rgb, alpha), alpha)
    rotate = rng.random() < 0.6
    object_rgb = np.rot90(background, int(rng.integers(1, 4))) if rotate else sample_background()
    if rng.random() >= 0.7:
        source = TrainingSample(source.rgb, _sample_quadrilateral(rng, source.mask.shape))
    _, alpha = _warp_randomly(rng, source, scale=rng.uniform(0.35, 1.1), max_shift=0.2)
    return TrainingSample(blend_images(background, object_rgb, alpha), alpha)


def add_occluder(
    rng: Generator, sample: TrainingSample, sample_background: BackgroundSampler
) -> TrainingSample:
    """Paste a pole or bush in front of `sample`, unless it covers 15% or more of the object.

    Without occluders, every region with a sharp depth boundary would be salient.
    """
    shape = sample.mask.shape
    y, x = make_grid(shape)
    if rng.random() < 0.25:
        y, x = x, y
    edge_noise = sample_noise(rng, shape, rng.integers(3, 24))
    if rng.random() < 0.7:
        centre = rng.uniform(0, 1) + rng.normal(0, 0.15) * (y - 0.5)
        half_width = np.exp(rng.uniform(-4.2, -2)) * (1 + rng.uniform(0, 0.35) * edge_noise)
        centre_noise = rng.uniform(0, 0.03) * sample_noise(rng, shape, 4)
        occluder = np.abs(x - centre - centre_noise) < half_width
    else:
        distance = np.hypot(x - rng.choice([0, 1, rng.random()]), y - rng.choice([0, 1, 1]))
        occluder = distance < rng.uniform(0.15, 0.45) + rng.uniform(0.02, 0.08) * edge_noise
    alpha = np.asarray(cv2.blur(occluder.astype(np.float32), (2, 2)), np.float32)
    if (alpha * sample.mask).sum() >= 0.15 * sample.mask.sum():
        return sample
    rgb = blend_images(sample.rgb, sample_background()[::-1], alpha)
    return TrainingSample(rgb, sample.mask * (1 - alpha), sample.distractor, alpha > 0.5)


def crop_background(rng: Generator, sample: TrainingSample, upsample: bool) -> UInt8Array | None:
    """Return the largest of 30 random crops that miss `sample`'s object, or None if none does.

    The crop is upsampled to the sample's size if `upsample` is true, and mirror-padded otherwise.
    """
    shape = sample.mask.shape
    for fraction in np.linspace(0.7, 0.25, 30):
        rows, columns = (round(length * fraction * rng.uniform(0.75, 1.3)) for length in shape)
        top, left = rng.integers(shape[0] - rows + 1), rng.integers(shape[1] - columns + 1)
        roi = np.s_[top : top + rows, left : left + columns]
        if not sample.mask[roi].any():
            crop = sample.rgb[roi]
            if upsample:
                rgb = cv2.resize(crop, shape[::-1], interpolation=cv2.INTER_CUBIC)
            else:
                padding = [top, shape[0] - top - rows], [left, shape[1] - left - columns], [0, 0]
                rgb = np.pad(crop, np.array(padding), "symmetric")
            return np.asarray(rgb, np.uint8)
    return None


def render_uniform_background(rng: Generator, shape: tuple[int, int]) -> UInt8Array:
    """Return a uniform-colour image of `shape` with uneven lighting and sensor noise."""
    strength = rng.uniform(0, 1) ** 2
    lighting = strength * (sample_plane(rng, shape, 40) + 5 * sample_noise(rng, shape, 4))
    colour = rng.uniform(0, 255) + rng.normal(0, rng.uniform(0, 40), 3)
    rgb = colour + lighting[..., None] + rng.normal(0, rng.uniform(0, 5), (*shape, 3))
    return rgb.clip(0, 255).astype(np.uint8)


def _sample_quadrilateral(rng: Generator, shape: tuple[int, ...]) -> Float32Array:
    """Return the alpha of a random quadrilateral, sometimes on a post like a sign."""
    corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * rng.uniform(0.12, 0.36, 2)
    corners = (0.5 + corners + rng.normal(0, 0.025, (4, 2))) * shape[::-1]
    canvas = np.zeros(shape, np.uint8)
    cv2.fillConvexPoly(canvas, corners.astype(np.int32), (255,), cv2.LINE_AA)
    if rng.random() < 0.3:
        centre, half_width = shape[1] // 2, rng.integers(2, 8)
        canvas[shape[0] // 2 :, centre - half_width : centre + half_width] = 255
    return (canvas / 255).astype(np.float32)


def _warp_randomly(
    rng: Generator, source: TrainingSample, scale: float, max_shift: float
) -> tuple[UInt8Array, Float32Array]:
    rows, columns = source.mask.shape
    affine = cv2.getRotationMatrix2D((columns / 2, rows / 2), rng.normal(0, 5), scale)
    affine[:, 2] += rng.uniform(-max_shift, max_shift, 2) * (columns, rows / 2)
    rgb = cv2.warpAffine(source.rgb, affine, (columns, rows), borderMode=cv2.BORDER_REPLICATE)
    alpha = cv2.warpAffine(source.mask, affine, (columns, rows))
    return np.asarray(rgb, np.uint8), np.asarray(alpha, np.float32)


def blend_images(background: UInt8Array, foreground: UInt8Array, alpha: Float32Array) -> UInt8Array:
    blended = cv2.blendLinear(np.ascontiguousarray(foreground), background, alpha, 1 - alpha)
    return np.asarray(blended, np.uint8)
