"""Procedural textures for objects, tables, floors and walls."""

from collections.abc import Callable
from string import ascii_letters

import cv2
import numpy as np
from numpy.random import Generator

from depthsal.arrays import UInt8Array
from depthsal.training.simulation.noise import sample_noise

TILE_SIZE = 96  # the width and height of a primitive's texture tiles, in pixels
PLANE_TEXTURE_SIZE = 256  # the width and height of a table, floor or wall texture, in pixels

type ImageSampler = Callable[[], UInt8Array]
"""Returns a new random RGB image on each call."""


def sample_colour(rng: Generator) -> np.ndarray:
    """Return an RGB colour, often nearly white or black like household objects."""
    mode = rng.random()
    if mode < 0.33:
        grey = rng.uniform(190, 255) if mode < 0.22 else rng.uniform(10, 120)
        return (grey + rng.normal(0, 7, 3)).clip(0, 255)
    colour = rng.random(3) ** rng.uniform(0.5, 2.5)
    return colour / colour.max() * rng.uniform(90, 255)


def fill_tile(colour: np.ndarray) -> UInt8Array:
    return np.full((TILE_SIZE, TILE_SIZE, 3), colour, np.uint8)


def render_packaging(
    rng: Generator, sample_image: ImageSampler, colours: list[np.ndarray]
) -> UInt8Array:
    """Return a texture of stripes, image patches and text on the background `colours[0]`."""
    tile = fill_tile(colours[0])

    def pick_colour() -> list[float]:
        return colours[rng.integers(1, len(colours))].tolist()

    if rng.random() < 0.2:
        tile = _crop_randomly(rng, sample_image(), (TILE_SIZE, TILE_SIZE))
    for _ in range(rng.integers(3)):
        top = rng.integers(-10, TILE_SIZE)
        band = np.s_[max(top, 0) : max(top + rng.integers(4, 45), 0)]
        (tile if rng.random() < 0.75 else tile.swapaxes(0, 1))[band] = pick_colour()
    for _ in range(rng.integers(3)):
        height, width = rng.integers(20, 90, 2).tolist()
        top, left = rng.integers(TILE_SIZE - height), rng.integers(TILE_SIZE - width)
        y, x = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
        mask = x * x + y * y < rng.choice([1, 3])
        use_image = rng.random() < 0.8
        patch = _crop_randomly(rng, sample_image(), (height, width)) if use_image else pick_colour()
        region = tile[top : top + height, left : left + width]
        region[:] = np.where(mask[..., None], patch, region)
    for _ in range(rng.integers(6)):
        word = "".join(ascii_letters[i] for i in rng.integers(52, size=rng.integers(3, 12)))
        scale = rng.uniform(0.45, 1.05) ** 2
        corner = int(rng.integers(30)), int(rng.integers(12, TILE_SIZE))
        font, weight = int(rng.integers(5)), 1 + int(scale * rng.uniform(0, 4))
        cv2.putText(tile, word, corner, font, scale, pick_colour(), weight, cv2.LINE_AA)
    return np.ascontiguousarray(np.rot90(tile, rng.choice([0, 0, 1])))


def render_plane_texture(rng: Generator, sample_background: ImageSampler) -> UInt8Array:
    """Return a texture of wood, a flat colour, carpet, chequered cloth or a background image."""
    shape, mode = (PLANE_TEXTURE_SIZE, PLANE_TEXTURE_SIZE), rng.random()
    if mode < 0.2:
        return _crop_randomly(rng, sample_background(), shape)
    colour = sample_colour(rng)
    colour += (colour.mean() - colour) * rng.random()
    if mode < 0.6:
        colour = rng.uniform(70, 250) * (1 - rng.uniform(0.05, 0.6) * np.array([0, 0.55, 1]))
        grain = rng.standard_normal((rng.integers(30, 200), rng.integers(3, 16)), dtype=np.float32)
        planks = rng.standard_normal((rng.integers(1, 14), 1), dtype=np.float32)
        pattern = np.asarray(cv2.resize(grain, shape, interpolation=cv2.INTER_CUBIC), np.float32)
        pattern += cv2.resize(planks, shape, interpolation=cv2.INTER_NEAREST) * rng.random()
        pattern -= 4 * (sample_noise(rng, shape, 40) > rng.uniform(2, 4))  # knots
    elif mode < 0.9:
        pattern = sample_noise(rng, shape, round(np.exp(rng.uniform(1, 5.5))))
    else:
        stripes = np.arange(PLANE_TEXTURE_SIZE) // rng.integers(3, 30) % 2 * np.float32(3)
        pattern = stripes[:, None] - stripes * rng.integers(2)
    shades = 1 + 0.2 * rng.random() ** 2 * pattern
    return (shades[..., None] * colour.astype(np.float32)).clip(0, 255).astype(np.uint8)


def _crop_randomly(rng: Generator, image: UInt8Array, shape: tuple[int, int]) -> UInt8Array:
    height, width = (rng.integers(size // 3, size) for size in image.shape[:2])
    top, left = rng.integers(image.shape[0] - height), rng.integers(image.shape[1] - width)
    return np.asarray(cv2.resize(image[top : top + height, left : left + width], shape[::-1]))
