"""Input files for running `predict` with the toy model, and readers of its outputs."""

from pathlib import Path

import file_builders
import numpy as np
from PIL import Image
from result_builders import read_pixels

NEAR_ROI = np.s_[28:44, 40:60]
"""The region of the depth map's object. The RGB image's red square is elsewhere."""


def save_array(name, array, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if name.endswith(".npy"):
        np.save(name, array)
    else:
        Image.fromarray(array).save(name, **options)


def make_depth(roi=NEAR_ROI):
    values = np.full((48, 64), 3000, np.uint16)
    values[roi] = 800
    return values


def save_pair(image_path="a.jpg", depth_path="d.png"):
    save_array(image_path, file_builders.make_rgb(), quality=98)
    save_array(depth_path, make_depth())


def make_aligned_rgb(roi=NEAR_ROI):
    """Return the RGB image with a dark green object at `roi`, as in the depth map."""
    rgb = file_builders.make_rgb()
    rgb[roi] = (0, 30, 0)
    return rgb


def save_aligned_pair(image_path, depth_path):
    """Save an aligned pair. Depth without a depth-like name is used only if it is aligned."""
    save_array(image_path, make_aligned_rgb(), quality=98)
    save_array(depth_path, make_depth())


def matches_roi(path, roi):
    expected = np.zeros((48, 64), bool)
    expected[roi] = True
    return ((read_pixels(path) > 127) != expected).sum() < 10


def read_files(directory="."):
    paths = (path for path in Path(directory).rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}
