"""Ray-castable primitives, each in its own frame: in metres, with z up from its base."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import cv2
import numpy as np

from depthsal.arrays import Float32Array


class RayHits(NamedTuple):
    """The first intersections of N rays with a solid."""

    distance: np.ndarray  # (N,), in units of the ray's direction vector; infinite for a miss
    normal: np.ndarray  # (3, N), of any length and either sign
    tile_index: np.ndarray  # (N,), which of the solid's three textures is hit
    uv: np.ndarray  # (2, N) texture coordinates in [0, 1]: column, row


class Solid(Protocol):
    @property
    def hull(self) -> np.ndarray:
        """(M, 3) points whose convex hull contains the solid."""

    def cast_rays(self, origin: np.ndarray, rays: np.ndarray) -> RayHits:
        """Intersect the rays from `origin` (3,) in the directions `rays` (3, N) with the solid."""


_UNIT_BOX_CORNERS = np.array([[x, y, z] for x in (-0.5, 0.5) for y in (-0.5, 0.5) for z in (0, 1)])
_CIRCUMSCRIBED_DECAGON = np.exp(2j * np.pi * np.arange(10) / 10) * 1.05


@dataclass(frozen=True)
class Box:
    """A cuboid whose three textures cover the faces normal to x, y and z."""

    extents: np.ndarray

    @property
    def hull(self) -> np.ndarray:
        return _UNIT_BOX_CORNERS * self.extents

    def cast_rays(self, origin: np.ndarray, rays: np.ndarray) -> RayHits:
        start = (origin / self.extents + (0.5, 0.5, 0))[:, None]
        steps = rays / self.extents[:, None]
        low, high = -start / steps, (1 - start) / steps
        entries = np.minimum(low, high)
        face, distance = entries.argmax(0), entries.max(0)
        x, y, z = start + distance * steps
        uv = np.stack([np.where(face == 0, y, x), 1 - np.where(face == 2, y, z)])
        distance[distance > np.maximum(low, high).min(0)] = np.inf
        return RayHits(distance, np.eye(3)[:, face], face, uv)


@dataclass(frozen=True)
class Lathe:
    """A surface of revolution about z, whose three textures cover its outside, caps and inside."""

    profile: np.ndarray  # (K, 2) polyline of radii and heights
    y_scale: float = 1  # other values make the cross-section an ellipse

    @property
    def hull(self) -> np.ndarray:
        rings = self.profile[:, :1] * _CIRCUMSCRIBED_DECAGON
        heights = np.broadcast_to(self.profile[:, 1:], rings.shape)
        return np.stack([rings.real, rings.imag * self.y_scale, heights], -1).reshape(-1, 3)

    def cast_rays(self, origin: np.ndarray, rays: np.ndarray) -> RayHits:
        scale = np.array([1, self.y_scale, 1])
        (ox, oy, oz), (dx, dy, dz) = origin / scale, rays / scale[:, None]
        d_dot_d, o_dot_d, o_dot_o = dx * dx + dy * dy, ox * dx + oy * dy, ox * ox + oy * oy
        distance, segment = np.full(len(dx), np.inf), np.zeros(len(dx), int)
        deltas = np.diff(self.profile, axis=0)
        for index, ((r0, z0), (dr, rise)) in enumerate(zip(self.profile, deltas, strict=False)):
            if rise == 0:
                t = (z0 - oz) / dz
                fraction = (np.sqrt(o_dot_o + t * (2 * o_dot_d + t * d_dot_d)) - r0) / dr
                candidates = [(t, fraction)]
            else:  # a cone, whose radius along the ray is radius + slope · t
                radius, slope = r0 + (oz - z0) * dr / rise, dz * (dr / rise)
                a, b = d_dot_d - slope * slope, o_dot_d - radius * slope
                root = np.sqrt(b * b - a * (o_dot_o - radius * radius))
                roots = (-b - root) / a, (root - b) / a
                candidates = [(t, (oz - z0 + t * dz) / rise) for t in roots]
            for t, fraction in candidates:
                is_closer = (np.abs(fraction - 0.5) <= 0.5) & (t < distance)
                distance[is_closer], segment[is_closer] = t[is_closer], index
        x, y, z = ox + distance * dx, oy + distance * dy, oz + distance * dz
        (dr, rise), radius = deltas[segment].T, np.hypot(x, y) + 1e-9
        normal = np.stack([rise * x / radius, rise * y / radius / self.y_scale, -dr])
        is_inside = normal[0] * dx + normal[1] * dy > dr * dz
        tile_index = np.where(rise == 0, 1, np.where(is_inside, 2, 0))
        max_radius, height = self.profile.max(0)
        cap_uv = np.stack([x, y]) / (2 * max_radius) + 0.5
        wall_uv = np.stack([np.abs(np.arctan2(y, x)) / np.pi, 1 - z / height])
        return RayHits(distance, normal, tile_index, np.where(tile_index == 1, cap_uv, wall_uv))


@dataclass(frozen=True)
class Billboard:
    """The `alpha` of a photographed object in the plane y = 0, inflated toward the camera."""

    alpha: Float32Array
    extents: np.ndarray

    @property
    def hull(self) -> np.ndarray:
        return _UNIT_BOX_CORNERS * self.extents

    def cast_rays(self, origin: np.ndarray, rays: np.ndarray) -> RayHits:
        distance = -origin[1] / rays[1]
        x, _, z = (origin[:, None] + distance * rays) / self.extents[:, None]
        uv = np.stack([x + 0.5, 1 - z])
        mask = np.pad(self.alpha > 0.5, 1).astype(np.uint8)
        edge_distance = cv2.distanceTransform(mask, cv2.DIST_L2, 3)
        columns, rows = (
            (coordinate * (count - 2) + 1).clip(0, count - 1).astype(int)
            for coordinate, count in zip(uv, edge_distance.shape[::-1], strict=True)
        )
        fraction = edge_distance[rows, columns] / max(edge_distance.max(), 1)
        bulge = np.sqrt(fraction * (2 - fraction)) * self.extents[1] / 2
        distance = np.where(fraction > 0, distance - bulge / np.abs(rays[1]), np.inf)
        return RayHits(distance, rays, np.zeros(len(x), int), uv)
