"""Lattices: thin, open structures such as railings, wheels and plants, which datasets lack."""

import cv2
import numpy as np
from numpy.random import Generator

from depthsal.arrays import Float32Array, Shape, UInt8Array
from depthsal.training.simulation.composites import BackgroundSampler, TrainingSample, blend_images
from depthsal.training.simulation.noise import sample_noise

CANVAS_SIZE = 512
"""The size in pixels of the square canvas on which lattices are rasterized."""


def add_lattice(
    rng: Generator,
    sample: TrainingSample,
    source: TrainingSample,
    sample_background: BackgroundSampler,
) -> TrainingSample:
    """Return a lattice alone, `sample`'s object cut into a lattice, or a lattice behind it.

    A lattice behind the object is not salient, so synthetic appearance does not predict the label.
    """
    shape, mode = sample.mask.shape, rng.random()
    if mode < 0.25:
        lattice = render_lattice(rng, shape, rng.uniform(1, 1.6), thickness=rng.uniform(1.5, 3))
        coverage = np.maximum(lattice, _sample_solid_region(rng, sample.mask))
        rgb, alpha = sample.rgb, sample.mask * coverage
    else:
        rgb = _sample_texture(rng, source)
        alpha = render_lattice(rng, shape, rng.uniform(0.5, 1.1), thickness=1)
    if mode < 0.8:
        return TrainingSample(blend_images(sample_background(), rgb, alpha), alpha)
    alpha *= 1 - sample.mask
    return TrainingSample(blend_images(sample.rgb, rgb, alpha), sample.mask, alpha > 0.5)


def add_pattern(rng: Generator, sample: TrainingSample) -> TrainingSample:
    """Draw lines or patches on `sample`'s object, leaving its mask unchanged.

    The pattern often has the background's colour, so that patterns are not learned as holes.
    """
    shape = sample.mask.shape
    if rng.random() < 0.6:
        pattern = render_lattice(rng, shape, rng.uniform(0.8, 1.6), thickness=rng.uniform(1, 3))
        pattern = pattern if rng.random() < 0.6 else 1 - pattern
    else:
        pattern = (8 * sample_noise(rng, shape, rng.integers(8, 30)) - rng.uniform(0, 6)).clip(0, 1)
    background = cv2.mean(sample.rgb, (sample.mask < 0.5).astype(np.uint8))[:3]
    colours = np.array(
        [background, background, rng.uniform(0, 255, 3), [rng.choice([15, 240])] * 3]
    )
    grey = cv2.cvtColor(sample.rgb, cv2.COLOR_RGB2GRAY).astype(np.float32)
    shading = rng.uniform(0.2, 0.7) * (grey - cv2.blur(grey, (31, 31)))
    pattern_rgb = (shading[..., None] + rng.choice(colours)).clip(0, 255).astype(np.uint8)
    interior = cv2.erode(sample.mask, np.ones((rng.integers(3, 10),) * 2, np.uint8))
    return sample._replace(rgb=blend_images(sample.rgb, pattern_rgb, pattern * interior))


def render_lattice(rng: Generator, shape: Shape, scale: float, thickness: float) -> Float32Array:
    """Return the (H, W) pixel coverage of one or two thin structures in a random pose."""
    canvas = np.zeros((CANVAS_SIZE, CANVAS_SIZE), np.uint8)
    for index in rng.choice(len(POLYLINE_SAMPLERS), rng.integers(1, 3)):
        angle = rng.normal(0, 0.25)
        pose = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        pose *= scale * rng.uniform(0.3, 0.48, (2, 1))
        centre = 0.5 + rng.normal(0, 0.08, 2)
        line_width = thickness * np.exp(rng.uniform(1.7, 3.1))
        for points, weight in POLYLINE_SAMPLERS[index](rng):
            line = (CANVAS_SIZE * (centre + points @ pose)).astype(np.int32)
            widths = np.broadcast_to(line_width * weight, len(line)).clip(min=3)
            for start, end, width in zip(line, line[1:], widths, strict=False):
                cv2.line(canvas, start.tolist(), end.tolist(), (255,), round(width))
    return (cv2.resize(canvas, shape[::-1], interpolation=cv2.INTER_AREA) / 255).astype(np.float32)


type Polylines = list[tuple[np.ndarray, np.ndarray | float]]
"""Pairs of (N, 2) points in about [-1, 1] and relative line widths."""


def _sample_truss(rng: Generator) -> Polylines:
    """Return a grid of bars, like a gate, a chair or a truss."""
    xs, ys = (np.linspace(-1, rng.uniform(0.5, 1), rng.integers(2, n)) for n in (8, 5))
    joints = np.stack(np.meshgrid(xs, ys), -1) + rng.normal(0, 0.03, (len(ys), len(xs), 2))
    bars = [*joints[: rng.integers(len(ys) - 1, len(ys) + 1)], *joints.transpose(1, 0, 2)]
    if rng.random() < 0.5:
        bars += [joints.diagonal(offset).T for offset in range(1 - len(ys), len(xs))]
    return [(bar, rng.uniform(0.6, 1.3)) for bar in bars]


def _sample_wheel(rng: Generator) -> Polylines:
    """Return a ring, an arc or a spiral, with or without spokes."""
    angles = rng.uniform(0, 7) + np.linspace(0, rng.uniform(3, 13), 48)
    radii = np.linspace(1, rng.choice([1, rng.uniform(0.1, 0.6)]), 48)
    rim = radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    spokes = [np.stack([0 * end, end]) for end in rim[rng.integers(48, size=rng.integers(7))]]
    return [(rim, rng.uniform(1, 2)), *((spoke, 0.6) for spoke in spokes)]


def _sample_plant(rng: Generator) -> Polylines:
    """Return curved stems and leaves, each branching from an earlier one."""
    polylines: Polylines = []
    branch_points, t = [np.array([0.0, 1.0])], np.linspace(0, 1, 12)
    leaf_width = rng.uniform(0, 4)
    for _ in range(rng.integers(4, 14)):
        heading = rng.normal(0, 0.9 if polylines else 0.2) + rng.normal(0, 0.7) * t
        steps = np.column_stack([np.sin(heading), -np.cos(heading)]) * rng.uniform(0.05, 0.11)
        stem = branch_points[rng.integers(len(branch_points))] + steps.cumsum(0) - steps[0]
        branch_points += [stem[4], stem[7]]
        polylines.append((stem, 0.7 + rng.uniform(0.3, 1) * leaf_width * np.sin(np.pi * t)))
    return polylines


POLYLINE_SAMPLERS = (_sample_truss, _sample_wheel, _sample_plant)


def _sample_solid_region(rng: Generator, mask: Float32Array) -> Float32Array:
    """Return the region of `mask` that a lattice leaves opaque: its boundary and some patches."""
    size = 1 + 2 * round(max(mask.shape) * rng.uniform(0.01, 0.04))
    outline = 1 - cv2.erode(mask, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (size, size)))
    patches = sample_noise(rng, mask.shape, 4) > 0.0625 + rng.uniform(0, 1.5)
    return np.maximum(outline, patches)


def _sample_texture(rng: Generator, source: TrainingSample) -> UInt8Array:
    """Return a texture from `source`'s object, blended with a flat colour by a random weight."""
    object_pixels = np.argwhere(source.mask >= source.mask.max())
    row, column = object_pixels[rng.integers(len(object_pixels))]
    top, left = max(0, row - 24), max(0, column - 24)
    crop = cv2.resize(source.rgb[top : row + 24, left : column + 24], source.mask.shape[::-1])
    detail = rng.uniform(0, 0.5) * (source.rgb - cv2.blur(source.rgb, (9, 9)).astype(np.float32))
    colour_weight = rng.random()
    texture = colour_weight * source.rgb[row, column] + (1 - colour_weight) * crop + detail
    return texture.clip(0, 255).astype(np.uint8)
