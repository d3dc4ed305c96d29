"""Bilinear interpolation against SciPy, and the push-pull fill that uses it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from depthsal.ops.bilinear import BilinearSampler, interpolate_grid
from depthsal.ops.inpaint import fill_push_pull

SHAPES = [(1, 1), (1, 7), (6, 1), (9, 14)]


@pytest.mark.parametrize("shape", SHAPES)
def test_interpolation_matches_scipy_inside_and_beyond_border(shape):
    rng = np.random.default_rng(0)
    image = rng.random((2, *shape), np.float32)
    rows, columns = np.sort(rng.uniform(-2, 10, 300)), rng.uniform(-2, 15, 200)
    grid = np.meshgrid(rows, columns, indexing="ij")
    nearest, linear = (
        [ndimage.map_coordinates(channel, grid, order=order, mode="nearest") for channel in image]
        for order in (0, 1)
    )
    sampler = BilinearSampler(rows[:, None], columns, shape)
    assert_allclose(interpolate_grid(image, rows, columns), linear, atol=1e-6)
    assert_allclose(sampler(image), linear, atol=1e-6)
    assert_array_equal(sampler.sample_nearest(image[0]), nearest[0])


@pytest.mark.parametrize("shape", [*SHAPES, (33, 50)])
def test_fill_push_pull_preserves_valid_pixels_and_their_range(shape):
    rng = np.random.default_rng(0)
    image, valid = rng.uniform(2, 3, (2, *shape)), rng.random(shape) < 0.1
    valid[-1, -1] = True
    filled = fill_push_pull(np.where(valid, image, 99).astype("f"), valid.astype("f"))
    assert_allclose(filled[:, valid], image[:, valid], 1e-6)
    assert 2 <= filled.min() <= filled.max() <= 3
