"""Ray casting of a tabletop scene into a square image at the network's input size."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from depthsal.arrays import Float32Array, UInt8Array
from depthsal.ops.resize import compute_nearest_indices
from depthsal.training.simulation.noise import sample_noise
from depthsal.training.simulation.tabletop import arrangement, textures
from depthsal.training.simulation.tabletop.arrangement import CELL_METRES, GRID_SIZE
from depthsal.training.simulation.tabletop.objects import (
    Object3D,
    ObjectFactory,
    Primitive,
    make_rotation,
)
from depthsal.training.simulation.tabletop.textures import TILE_SIZE, ImageSampler


class Rendering(NamedTuple):
    rgb: Float32Array  # (S, S, 3) intensities, which may exceed 255
    depth_metres: Float32Array  # along the optical axis; infinite where no surface is hit
    labels: UInt8Array
    table_mask: np.ndarray  # where the table or an object is visible


@dataclass(frozen=True)
class Camera:
    position: np.ndarray
    axes: np.ndarray  # the right, down and forward directions, as columns
    x: np.ndarray  # the normalized image coordinate x / z of each column
    y: np.ndarray  # y / z of each row

    @classmethod
    def sample(cls, rng: Generator, size: int, elevation: float, target: np.ndarray) -> Camera:
        axes = make_rotation(0, -np.pi / 2 - elevation) @ make_rotation(2, rng.normal(0, 0.08))
        distance, half_fov = rng.uniform(0.55, 1.25), rng.uniform(0.45, 0.68)
        if rng.random() < 0.3:  # a crop
            half_fov *= rng.uniform(0.45, 0.9)
        aspect = rng.choice([4 / 3, 16 / 9, 1, 3 / 4], p=[0.65, 0.13, 0.15, 0.07])
        # Sensor depth is downsampled by nearest neighbour, which spaces the rays unevenly.
        width = int(rng.choice([size, 640, 640, 848]))
        counts = width, max(size, round(width / aspect))
        x, y = ((2 * compute_nearest_indices(size, n) + 1) / n - 1 for n in counts)
        return cls(target - distance * axes[:, 2], axes, x * half_fov, y * half_fov / aspect)

    @cached_property
    def rays(self) -> Float32Array:
        """The (3, S, S) ray directions in the world frame."""
        right, down, forward = self.axes.T[:, :, None, None]
        return (right * self.x + down * self.y[:, None] + forward).astype(np.float32)

    def project_roi(self, points: np.ndarray) -> tuple[slice, slice]:
        """Return the rows and columns that (N, 3) `points` span; empty if any is within 0.15 m."""
        x, y, z = ((points - self.position) @ self.axes).T
        if z.min() < 0.15:
            return np.s_[0:0, 0:0]
        rows, columns = (
            slice(*grid.searchsorted([values.min(), values.max()]))
            for grid, values in ((self.y, y / z), (self.x, x / z))
        )
        return rows, columns


def render_tabletop(
    rng: Generator, factory: ObjectFactory, sample_background: ImageSampler, size: int
) -> Rendering:
    """Render a random table with objects, and sometimes a floor and a wall, at `size` pixels."""
    elevation = rng.triangular(0.1, 0.7, 1.5)
    objects = arrangement.arrange_objects(
        rng, factory, round(rng.triangular(0.6, 5, 17)), elevation
    )
    centre = np.mean([obj.hull.mean(0) for obj in objects], axis=0)
    camera = Camera.sample(rng, size, elevation, centre + rng.normal(0, 0.07, 3) * (1, 1, 0))
    light = np.r_[rng.normal(0, 0.6, 2) - (0, 0.2), 1]
    light /= np.linalg.norm(light)
    canvas = _render_planes(rng, camera, objects, light, sample_background)
    ambient = rng.uniform(0.45, 0.9)
    with np.errstate(all="ignore"):  # rays that miss
        for label, obj in enumerate(objects, 1):
            gloss = 160 * rng.random() ** 4
            for part in obj.parts:
                _render_solid(canvas, camera, part, label, light, ambient, gloss)
    # Ambient occlusion darkens creases and gaps.
    depth = np.minimum(canvas.depth_metres, 3)
    occlusion = (depth - cv2.blur(depth, (7, 7))).clip(0, 0.02) * rng.uniform(0, 14)
    shade = 1 - occlusion + rng.uniform(0, 0.1) * sample_noise(rng, (size, size), 3)
    table_mask = canvas.table_mask | (canvas.labels > 0)
    return canvas._replace(rgb=canvas.rgb * shade[..., None], table_mask=table_mask)


def _render_planes(
    rng: Generator,
    camera: Camera,
    objects: list[Object3D],
    light: np.ndarray,
    sample_background: ImageSampler,
) -> Rendering:
    shape = camera.rays.shape[1:]
    rgb, depth = np.zeros((*shape, 3), np.float32), np.full(shape, np.inf, np.float32)
    yaw = rng.normal(0, 0.15) if rng.random() < 0.6 else rng.uniform(-0.8, 0.8)
    rotation = make_rotation(2, yaw)
    origin = (camera.position @ rotation).astype(np.float32)
    rays = np.tensordot(rotation.T.astype(np.float32), camera.rays, 1)
    hull = np.concatenate([obj.hull for obj in objects]) @ rotation
    margins = np.exp(rng.uniform([[-2.0], [-2.8]], 0.2, (2, 3))) + 4 * (rng.random() < 0.15)
    low, high = hull.min(0) - margins[0], hull.max(0) + margins[1]

    def draw_plane(axis: int, offset: float, bounded: bool = False) -> np.ndarray:
        distance = np.float32(offset - origin[axis]) / (rays[axis] + np.float32(1e-9))
        u, v = (origin[a] + distance * rays[a] for a in range(3) if a != axis)
        visible = (distance > 0) & (distance < np.minimum(depth, 6))
        if bounded and rng.random() < 0.12:  # a round table
            visible &= np.hypot(u, v) < np.hypot(*hull.T[:2]).max() + margins[0, 0]
        elif bounded:
            visible &= (u > low[0]) & (u < high[0]) & (v > low[1]) & (v < high[1])
        scale = np.float32(textures.PLANE_TEXTURE_SIZE / rng.uniform(0.7, 2))
        u, v = (np.array((u, v) if rng.random() < 0.5 else (v, u)) * scale).clip(-3e3, 3e3)
        texture = textures.render_plane_texture(rng, sample_background)
        warped = cv2.remap(texture, u, v, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT)
        np.copyto(rgb, warped, where=visible[..., None])
        np.copyto(depth, distance, where=visible)
        return visible

    if rng.random() < 0.45:
        draw_plane(2, -rng.uniform(0.03, 0.9))
    if rng.random() < 0.25:
        draw_plane(1, high[1] + rng.uniform(0, 1) ** 3)
    table_mask = draw_plane(2, 0, bounded=True)
    table_depth = np.where(table_mask, depth, 0)
    points = camera.position[:2, None, None].astype(np.float32) + table_depth * camera.rays[:2]
    x, y = points / CELL_METRES + GRID_SIZE // 2
    shadow = cv2.remap(_render_shadow_map(rng, objects, light), x, y, cv2.INTER_LINEAR)
    rgb *= (1 - shadow * table_mask)[..., None]
    return Rendering(rgb, depth, np.zeros(shape, np.uint8), table_mask)


def _render_shadow_map(rng: Generator, objects: list[Object3D], light: np.ndarray) -> Float32Array:
    """Return the top-down fraction of light lost to cast shadows and contact shadows."""
    total = np.zeros((GRID_SIZE, GRID_SIZE), np.float32)
    for direction in (light, np.array([0, 0, 1])):
        layer = np.zeros_like(total)
        for obj in objects:
            hull = obj.hull * (0.7 if obj.faces_camera else 1)
            hull += (obj.hull.mean(0) - hull.mean(0)) * (1, 1, 0)
            outline = arrangement.compute_footprint(hull - hull[:, 2:] * direction / direction[2])
            cv2.fillConvexPoly(layer, outline + GRID_SIZE // 2, (rng.uniform(0.8, 1),))
        total += cv2.blur(layer, (int(rng.integers(2, 10)),) * 2) * rng.uniform(0, 0.38)
    return total


def _render_solid(
    canvas: Rendering,
    camera: Camera,
    part: Primitive,
    label: int,
    light: np.ndarray,
    ambient: float,
    gloss: float,
) -> None:
    roi = camera.project_roi(part.hull)
    depth = canvas.depth_metres[roi]
    if not depth.size:
        return
    rays = part.rotation.T @ camera.rays[:, *roi].reshape(3, -1)
    hits = part.solid.cast_rays((camera.position - part.offset) @ part.rotation, rays)
    visible = (hits.distance < depth.ravel()) & (hits.distance > 0)
    if not visible.any():
        return
    rays, normal, light = rays[:, visible], hits.normal[:, visible], light @ part.rotation
    normal /= -np.sign((normal * rays).sum(0)) * np.linalg.norm(normal, axis=0) + 1e-9
    halfway = light[:, None] - rays
    specular = ((normal * halfway).sum(0) / np.linalg.norm(halfway, axis=0)).clip(0, 1) ** 40
    shade = ambient + (1.1 - ambient) * (light @ normal).clip(0)
    size = min(TILE_SIZE, max(depth.shape))
    tiles = np.stack(
        [cv2.resize(t, (size, size), interpolation=cv2.INTER_AREA) for t in part.tiles]
    )
    columns, rows = (hits.uv[:, visible] * size).astype(int).clip(0, size - 1)
    albedo = tiles[hits.tile_index[visible], rows, columns]
    colours = albedo * shade[:, None] + gloss * specular[:, None]
    mask = visible.reshape(depth.shape)
    canvas.rgb[roi][mask], depth[mask] = colours, hits.distance[visible]
    canvas.labels[roi][mask] = label
