"""Plausible depth for an image and its mask: background surfaces, clutter and salient objects."""

import cv2
import numpy as np
from numpy.random import Generator

from depthsal.arrays import Float32Array, Mask, Shape, UInt8Array
from depthsal.training.simulation.noise import cluster_pixels, make_grid, sample_noise, sample_plane


def sample_background_depth(rng: Generator, shape: Shape) -> Float32Array:
    """Return the depth of a tilted wall, usually with a floor or table, and perhaps side walls."""
    y, x = make_grid(shape)
    depth = rng.uniform(0.05, 0.3) + sample_plane(rng, shape, 0.12)
    if rng.random() < 0.7:
        horizon = rng.uniform(-0.4, 0.8)
        floor_depth = (y - horizon + rng.normal(0, 0.1) * (x - 0.5)) / (1 - horizon)
        depth = np.maximum(depth, floor_depth * rng.uniform(0.4, 1))
    if rng.random() < 0.25:  # a table or ledge, whose far edge is a depth discontinuity
        edge_offset = y - rng.uniform(0.35, 0.9) + rng.normal(0, 0.12) * (x - 0.5)
        table_depth = np.median(depth) + rng.uniform(0.1, 0.5) + rng.uniform(0.1, 1) * edge_offset
        depth = np.where(edge_offset > 0, np.maximum(depth, table_depth), depth)
    for inset in (x, 1 - x, y):  # the distance from the left, right and top border
        if rng.random() < 0.1:
            depth = np.maximum(depth, rng.uniform(0.4, 0.9) * (1 - inset / rng.uniform(0.2, 0.6)))
    return depth + rng.uniform(0, 0.05) * sample_noise(rng, shape, rng.integers(3, 8))


def simulate_scene_depth(
    rng: Generator,
    rgb: UInt8Array,
    salient: Mask,
    distractor: Mask | None = None,
    occluder: Mask | None = None,
    *,
    separated: bool = False,
    receding: bool = False,
    jutting: bool = False,
    supported: bool = False,
) -> Float32Array:
    """Return artifact-free (H, W) depth for `rgb`, in which the `salient` mask stands out.

    `distractor` marks an object that is too distant to be salient, and `occluder` one in front.
    `separated` separates the salient objects widely from the background, for samples that RGB alone
    cannot resolve. `receding` extends them along the optical axis, like a row of people. `jutting`
    adds a discontinuity inside them, as at an outstretched arm. `supported` stands them on a
    pedestal, branch or table at their own depth.
    """
    shape = salient.shape
    background = sample_background_depth(rng, shape)
    region_count = int(rng.integers(4, 15))
    labels = cluster_pixels(rng, rgb, region_count)
    offsets = rng.normal(0, rng.uniform(0, 0.05), region_count).astype(np.float32)[labels]

    depth = background.copy()
    clutter_std = rng.uniform(0.02, 0.2)
    for label in np.flatnonzero(rng.random(region_count) < rng.uniform(0.1, 0.8)):
        region = (labels == label) & ~salient
        if not region.any():
            continue
        if rng.random() < 0.5:  # an upright object; otherwise a bump or a recess
            base = _get_contact_depth(background, region) * rng.uniform(0.5, 1)
            surface = base + rng.normal(0, clutter_std) + sample_plane(rng, shape, 0.1)
            depth = np.where(region, np.maximum(surface, background - 0.1), depth)
        else:
            depth += region * np.float32(rng.normal(0, clutter_std))

    distractor_depth = 0.0
    if distractor is not None and distractor.any():
        distractor_depth = float(background[distractor].mean()) + rng.uniform(0.03, 0.2)
        depth = np.where(
            distractor, distractor_depth + sample_surface_offset(rng, distractor) / 2, depth
        )

    offset = 0.5 * rng.random() ** 2  # below 0.06 a third of the time
    for component in _split_components(salient):
        base = _get_contact_depth(background, component) + offset * rng.uniform(0.75, 1.25)
        if separated:
            base = max(base + 0.08, distractor_depth + rng.uniform(0.25, 0.5))
        object_depth = base + sample_surface_offset(rng, component) + offsets
        if receding:
            slope = sample_plane(rng, shape, 0.6) + 0.1 * sample_noise(rng, shape, 4) + 2 * offsets
            object_depth += slope - slope[component].mean() + rng.uniform(0, 0.3)
        if jutting:
            object_depth = _add_protrusion(rng, object_depth, background, component, labels)
        depth = np.where(component, np.maximum(object_depth, background + 0.01), depth)

    if supported and salient.any():
        depth = _add_support(rng, depth, salient, labels)
    if salient.any() and rng.random() < 0.3:  # clutter at least as close as the object
        base = float(depth[salient].mean())
        for label in rng.choice(region_count, rng.integers(1, 3)):
            region = (labels == label) & ~salient
            if region.mean() < 0.25:
                surface = base + rng.uniform(-0.1, 0.25) + sample_plane(rng, shape, 0.15)
                depth = np.where(region, surface, depth)
    if occluder is not None and occluder.any():
        base = float(np.quantile(depth[salient | occluder], 0.9)) + rng.uniform(0, 0.4)
        depth = np.where(
            occluder, np.maximum(base + sample_surface_offset(rng, occluder), depth), depth
        )
    return depth.astype(np.float32)


def _add_protrusion(
    rng: Generator, surface: Float32Array, background: Float32Array, mask: Mask, labels: UInt8Array
) -> Float32Array:
    """Move part of `mask` toward the camera. The remainder may merge into `background`."""
    if rng.random() < 0.5:  # follow the image's edges
        priority = rng.random(int(labels.max()) + 1).astype(np.float32)[labels]
    else:
        priority = sample_plane(rng, mask.shape, 1) + 0.15 * sample_noise(rng, mask.shape, 5)
    protrusion = priority >= np.quantile(priority[mask], rng.uniform(0.45, 0.9))
    remainder = background + (surface - background) * min(1, rng.uniform(0, 1.5))
    return np.where(protrusion, surface + rng.uniform(0.15, 0.6), remainder)


def _add_support(
    rng: Generator, depth: Float32Array, salient: Mask, labels: UInt8Array
) -> Float32Array:
    """Move the region below `salient` to the object's depth, with an equally sharp boundary."""
    shape = salient.shape
    y, x = make_grid(shape)
    rows, columns = (np.flatnonzero(salient.any(axis)) for axis in (1, 0))
    bottom, left, right = y[rows[-1], 0], x[0, columns[0]], x[0, columns[-1]]
    top = bottom - rng.uniform(0.03, 0.3) * (bottom - y[rows[0], 0])
    half_width = (right - left) / 2 * np.exp(rng.uniform(-0.3, 1.2))
    pedestal = (y > top) & (np.abs(x - (left + right) / 2) < half_width)
    if rng.random() < 0.7:  # follow the image's edges
        overlap = np.bincount(labels[pedestal & ~salient], minlength=labels.max() + 1)
        pedestal = (overlap > 0.4 * np.bincount(labels[~salient], minlength=len(overlap)))[labels]
    contact_mask = salient & (y >= top)
    front_edge = bottom + rng.uniform(0, 0.15)
    surface = depth[contact_mask].mean() + rng.uniform(0, 1) * (np.minimum(y, front_edge) - bottom)
    surface = surface + sample_plane(rng, shape, 0.08)
    return np.where(pedestal & ~salient, np.maximum(depth, surface), depth)


def _get_contact_depth(background: Float32Array, mask: Mask) -> float:
    """Return the mean of `background` under the lowest row of `mask`."""
    row = np.flatnonzero(mask.any(axis=1))[-1]
    return float(background[row, mask[row]].mean())


def _split_components(mask: Mask) -> list[Mask]:
    """Return the three largest connected components of `mask`, and the remainder as one mask."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    largest = 1 + np.argsort(-stats[1:, cv2.CC_STAT_AREA])[:3]
    components = [labels == label for label in largest]
    remainder = mask & ~np.isin(labels, largest)
    return [*components, remainder] if remainder.any() else components


def sample_surface_offset(rng: Generator, mask: Mask) -> Float32Array:
    """Return a depth offset of a bulge, a tilt and bumps, with zero mean over `mask`."""
    distance = cv2.distanceTransform(np.pad(mask, 1).astype(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    surface = rng.uniform(0, 0.15) * np.sqrt(distance / distance.max())
    surface += sample_plane(rng, mask.shape, rng.uniform(0.05, 0.35))
    surface += rng.uniform(0, 0.05) * sample_noise(rng, mask.shape, rng.integers(4, 14))
    return surface - surface[mask].mean()
