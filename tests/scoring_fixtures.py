"""Small datasets and directories of saliency maps for the evaluation and benchmark tests."""

import numpy as np
from PIL import Image

SHAPE = (24, 32)


def make_square_mask(shift=0):
    """Return a mask with an 8x8 object, moved right by `shift` pixels."""
    mask = np.zeros(SHAPE, bool)
    mask[8:16, 4 + shift : 12 + shift] = True
    return mask


def save_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels * np.uint8(255) if pixels.dtype == bool else pixels).save(path)
    return path


def write_maps(directory, shifts):
    """Write a map for each name in `shifts`, whose MAE is `compute_shift_mae(shift)`."""
    for name, shift in shifts.items():
        save_image(directory / f"{name}.png", make_square_mask(shift))
    return directory


def compute_shift_mae(shift):
    return 2 * 8 * shift / (24 * 32)


def write_dataset(directory, names):
    """Write distinct RGB images, each with `make_square_mask()` as mask and bright depth."""
    rng = np.random.default_rng(0)
    for name in names:
        rgb = rng.integers(0, 80, (*SHAPE, 3), np.uint8)
        rgb[make_square_mask(2)] += 170
        save_image(directory / "RGB" / f"{name}.png", rgb)
        save_image(
            directory / "depth" / f"{name}.png", make_square_mask() * np.uint8(150) + np.uint8(50)
        )
        save_image(directory / "GT" / f"{name}.png", make_square_mask())
    return directory
