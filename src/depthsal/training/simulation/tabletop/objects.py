"""Household objects built from solids: cartons, cans, bottles, bowls, mugs, balls and tools."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from depthsal.arrays import Float32Array, UInt8Array
from depthsal.training.simulation.tabletop import textures
from depthsal.training.simulation.tabletop.solids import Billboard, Box, Lathe, Solid
from depthsal.training.simulation.tabletop.textures import TILE_SIZE, fill_tile, sample_colour

type CutoutSampler = Callable[[], tuple[UInt8Array, Float32Array]]
"""Returns the RGB and alpha of a new photographed object, cropped to its bounding box."""


def make_rotation(axis: int, angle: float) -> np.ndarray:
    """Return the 3×3 matrix that rotates by `angle` radians about `axis` (0, 1, 2 for x, y, z)."""
    return np.asarray(cv2.Rodrigues(np.eye(3)[axis] * angle)[0])


class Primitive(NamedTuple):
    """A solid, its three textures, and its pose: a point p maps to `rotation @ p + offset`."""

    solid: Solid
    tiles: list[UInt8Array]
    rotation: np.ndarray = np.eye(3)
    offset: np.ndarray = np.zeros(3)

    @property
    def hull(self) -> np.ndarray:
        return self.solid.hull @ self.rotation.T + self.offset


@dataclass(frozen=True)
class Object3D:
    parts: list[Primitive]
    is_stackable: bool = False  # other objects can be placed on it or in it
    faces_camera: bool = False

    @property
    def hull(self) -> np.ndarray:
        return np.concatenate([part.hull for part in self.parts])

    def rotate(self, matrix: np.ndarray) -> Object3D:
        """Rotate by the 3×3 `matrix`, then centre on the origin with the base at z = 0."""
        parts = [
            p._replace(rotation=matrix @ p.rotation, offset=matrix @ p.offset) for p in self.parts
        ]
        hull = replace(self, parts=parts).hull
        x, y, _ = (hull.min(0) + hull.max(0)) / 2
        return replace(self, parts=parts).translate(-np.array([x, y, hull[:, 2].min()]))

    def translate(self, offset: np.ndarray) -> Object3D:
        return replace(self, parts=[p._replace(offset=p.offset + offset) for p in self.parts])


class ObjectFactory:
    """Samples random objects, each in a pose in which it rests on a table."""

    def __init__(
        self, rng: Generator, sample_image: textures.ImageSampler, sample_cutout: CutoutSampler
    ) -> None:
        self.rng, self.sample_image, self.sample_cutout = rng, sample_image, sample_cutout
        # The class distribution varies by scene, so that similar objects are often adjacent.
        self._probabilities = rng.dirichlet([1.9, 0.9, 0.35, 0.4, 0.4, 0.25, 0.3, 0.9])

    def sample_object(self) -> Object3D:
        builders = [self.make_carton, self.make_can, self.make_bottle, self.make_bowl]
        builders += [self.make_mug, self.make_ball, self.make_tool, self.make_cutout]
        return builders[self.rng.choice(len(builders), p=self._probabilities)]()

    def make_carton(self) -> Object3D:
        rng = self.rng
        longest = rng.uniform(0.07, 0.3)
        extents = longest * np.array([rng.uniform(0.35, 0.95), rng.uniform(0.12, 0.6), 1])
        order = [[0, 1, 2], [2, 1, 0], [0, 2, 1]][rng.choice(3, p=[0.42, 0.2, 0.38])]
        box = Primitive(Box(extents[order]), self._sample_tiles(0.88))
        return Object3D([box], is_stackable=True)

    def make_can(self) -> Object3D:
        rng = self.rng
        radius, height = rng.uniform(0.022, 0.055), rng.uniform(0.05, 0.24)
        if is_wide := rng.random() < 0.25:
            radius, height = rng.uniform(0.05, 0.11), rng.uniform(0.03, 0.12)
        top_radius = radius * (1 if rng.random() < 0.75 else rng.uniform(0.75, 1.25))
        tiles = self._sample_tiles(0.8)
        if rng.random() < 0.6:  # a lid of another colour
            tiles[1] = fill_tile(lid_colour := sample_colour(rng))
            tiles[0][: rng.integers(1, 16)] = lid_colour
        profile = np.array([[0, 0], [radius, 0], [top_radius, height], [0, height]])
        obj = Object3D([Primitive(Lathe(profile), tiles)], is_stackable=True)
        return self._tip_over(obj, 0 if is_wide else 0.15)

    def make_bottle(self) -> Object3D:
        rng = self.rng
        radius, height = rng.uniform(0.025, 0.055), rng.uniform(0.1, 0.28)
        neck, shoulder = rng.uniform(0.25, 0.7), rng.uniform(0.5, 0.75)
        radii = [0, rng.uniform(0.8, 1), 1, rng.uniform(0.85, 1), neck, neck, 0]
        heights = [0, 0, 0.2, shoulder, shoulder + rng.uniform(0.05, 0.2), 1, 1]
        tiles, body_rgb, cap_rgb = self._sample_tiles(0.85), sample_colour(rng), sample_colour(rng)
        if rng.random() < 0.6:
            tiles[0][: round(TILE_SIZE * (1 - shoulder))] = body_rgb
            tiles[0][-rng.integers(1, 20) :] = body_rgb
        tiles[0][: rng.integers(4, 14)] = tiles[1][:] = cap_rgb
        solid = Lathe(np.c_[radii, heights] * (radius, height), min(1, rng.uniform(0.5, 1.5)))
        return self._tip_over(Object3D([Primitive(solid, tiles)]), 0.2)

    def make_bowl(self) -> Object3D:
        rng = self.rng
        radius = rng.uniform(0.05, 0.11)
        height, r_base = radius * rng.uniform(0.2, 1), rng.uniform(0.3, 0.7)
        rise = np.array([0, 0.15, 0.4, 0.7, 1])
        wall = np.c_[r_base + (1 - r_base) * rise ** rng.uniform(0.45, 1), 0.05 + 0.95 * rise]
        profile = np.r_[[[0, 0.05]], wall, [[1.06, 1]]] * (radius, height)
        obj = Object3D([Primitive(Lathe(profile), self._sample_vessel_tiles())])
        inverted = replace(obj.rotate(make_rotation(0, np.pi)), is_stackable=True)
        return inverted if rng.random() < 0.15 else obj

    def make_mug(self) -> Object3D:
        rng = self.rng
        radius, height = rng.uniform(0.03, 0.05), rng.uniform(0.06, 0.13)
        base_radius = min(1, rng.uniform(0.6, 1.3))
        profile = np.array([[0, 0.05], [base_radius, 0.05], [1, 1], [0.9, 1]]) * (radius, height)
        tiles = self._sample_vessel_tiles()
        parts = [Primitive(Lathe(profile), tiles)]
        if rng.random() < 0.65:
            handle, bar, colour = radius * rng.uniform(0.6, 0.9), radius / 4, [tiles[0][:2, :2]] * 3
            bars = [
                ((handle, bar, bar), (radius * 0.9 + handle / 2, 0, z * height))
                for z in (0.2, 0.75)
            ]
            bars += [((bar, bar, 0.6 * height), (radius * 0.9 + handle, 0, 0.22 * height))]
            parts += [Primitive(Box(np.array(s)), colour, offset=np.array(t)) for s, t in bars]
        return self._tip_over(Object3D(parts), 0.08)

    def make_ball(self) -> Object3D:
        """Return a ball, a fruit or a soft package."""
        rng = self.rng
        angles, radius = np.linspace(0, np.pi, 9), rng.uniform(0.025, 0.07)
        elongated = rng.random() < 0.5
        profile = np.c_[np.sin(angles).clip(0) ** (0.5 if elongated else 1), 1 - np.cos(angles)]
        profile *= radius, radius * (rng.uniform(1, 2.2) if elongated else 1)
        solid = Lathe(profile, rng.uniform(0.35, 1) if elongated else 1)
        obj = Object3D([Primitive(solid, self._sample_tiles(0.5))])
        return self._tip_over(obj, 0.8 * elongated)

    def make_tool(self) -> Object3D:
        """Return a handle with up to two crosswise heads, like a drill, a hammer or a torch."""
        rng = self.rng
        length, colours = rng.uniform(0.08, 0.18), [sample_colour(rng), sample_colour(rng)]
        parts = []
        for position in (None, 1, 0)[: rng.integers(1, 4)]:
            width = rng.uniform(0.015, 0.05)
            part_length = length if position is None else rng.uniform(0.05, 0.16)
            rod = Lathe(np.array([[0, 0], [0.6, 0], [0.5, 1], [0, 1]]) * (width, part_length))
            solid = rod if rng.random() < 0.6 else Box(np.array([width, width, part_length]))
            tile = fill_tile(colours[rng.integers(2)])
            tile[: rng.integers(TILE_SIZE // 2)] = colours[rng.integers(2)]
            part = Primitive(solid, [tile] * 3)
            if position is not None:
                shift = np.array([-part_length * rng.uniform(0.15, 0.6), 0, position * length])
                part = part._replace(rotation=make_rotation(1, np.pi / 2), offset=shift)
            parts.append(part)
        return self._tip_over(Object3D(parts).rotate(np.eye(3)), 0.6 if len(parts) > 1 else 1)

    def make_cutout(self) -> Object3D:
        rgb, alpha = self.sample_cutout()
        height, width = np.divide(alpha.shape, max(alpha.shape)) * self.rng.uniform(0.08, 0.27)
        extents = np.array([width, min(width, height) * self.rng.uniform(0.3, 0.8), height])
        return Object3D([Primitive(Billboard(alpha, extents), [rgb] * 3)], faces_camera=True)

    def _tip_over(self, obj: Object3D, probability: float) -> Object3D:
        if self.rng.random() >= probability:
            return obj
        return replace(obj.rotate(make_rotation(0, np.pi / 2)), is_stackable=False)

    def _sample_tiles(self, print_probability: float) -> list[UInt8Array]:
        rng = self.rng
        colours = [sample_colour(rng) for _ in range(4)]
        if rng.random() >= print_probability:
            return [fill_tile(colours[0]) for _ in range(3)]
        palettes = [colours if rng.random() < 0.8 else colours[::-1] for _ in range(3)]
        return [textures.render_packaging(rng, self.sample_image, palette) for palette in palettes]

    def _sample_vessel_tiles(self) -> list[UInt8Array]:
        outside = self._sample_tiles(0.3)[0]
        inside = fill_tile(outside[0, 0] if self.rng.random() < 0.7 else sample_colour(self.rng))
        return [outside, inside, inside]
