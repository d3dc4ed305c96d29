"""Ray-cast depth maps of solids with known dimensions, in metres."""

import numpy as np
from result_builders import make_result

from depthsal import Depth, Intrinsics

SHAPE = (240, 320)
CAMERA = Intrinsics(420, 400, 162.5, 118)
ROWS, COLUMNS = np.indices(SHAPE)
RAYS = np.dstack([(COLUMNS - CAMERA.cx) / CAMERA.fx, (ROWS - CAMERA.cy) / CAMERA.fy, ROWS * 0 + 1])


def render_sphere(centre, radius):
    """Return the depth of a sphere, which is infinite where a ray misses it."""
    a, half_b = (RAYS**2).sum(axis=2), RAYS @ centre
    discriminant = half_b**2 - a * (np.dot(centre, centre) - radius**2)
    return np.where(discriminant > 0, (half_b - np.sqrt(discriminant.clip(min=0))) / a, np.inf)


def render_box(centre, size, axes):
    """Return the depth of a box. The rows of `axes` are the directions of its edges."""
    with np.errstate(divide="ignore"):
        hits = [(axes @ centre + sign * np.divide(size, 2)) / (RAYS @ axes.T) for sign in (-1, 1)]
    entering, leaving = np.minimum(*hits).max(axis=2), np.maximum(*hits).min(axis=2)
    return np.where(entering < leaving, entering, np.inf)


def make_metric_result(distances, saliency=None, rgb=None, wall=2.5, camera=CAMERA):
    """Return the result for solids at `distances` before a `wall`. By default they are salient."""
    saliency = np.isfinite(distances) if saliency is None else saliency
    depth = Depth(np.rint(1000 * np.minimum(distances, wall)).astype(np.float32), "dark", 1000)
    rgb = np.zeros((*SHAPE, 3)) if rgb is None else rgb
    return make_result(rgb, saliency, depth, intrinsics=camera)
