"""Video frames with squares on a textured wall. The toy model segments the red or nearest ones."""

import numpy as np

from depthsal.ops.resize import resize

SHAPE = (96, 128)
RED = (220, 30, 30)
PINK = (250, 100, 200)
BLUE = (30, 30, 220)


def make_wall(seed=0, shape=SHAPE):
    """Return a smooth random texture of greens and blues."""
    noise = np.random.default_rng(seed).uniform(0, 1, (3, shape[0] // 6, shape[1] // 6))
    texture = np.dstack([resize(channel.astype(np.float32), shape) for channel in noise])
    return (texture * (50, 200, 255) + (0, 50, 0)).astype(np.uint8)


def make_frame(*squares, background=None):
    """Draw `squares` in order on the image `background`. Each is (left, top, colour[, size])."""
    rgb = (make_wall() if background is None else background).copy()
    for left, top, colour, *sizes in squares:
        size = sizes[0] if sizes else 24
        rgb[max(top, 0) : max(top + size, 0), max(left, 0) : max(left + size, 0)] = colour
    return rgb


def make_depth_frame(*squares):
    """Return the millimetres of `squares`, each (left, top, distance), before a slanted wall."""
    depth = np.repeat(np.linspace(3300, 3000, SHAPE[0])[:, None], SHAPE[1], axis=1)
    for left, top, distance in squares:
        depth[top : top + 24, left : left + 24] = distance
    return depth.astype(np.uint16)
