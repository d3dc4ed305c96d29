import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from depthsal.ops import filters

VALUES = np.random.default_rng(0).random((23, 31))
BINOMIAL = np.array([1, 2, 1]) / 4


def test_linear_filters_match_scipy():
    kernel = np.outer(BINOMIAL, BINOMIAL)
    replicated, zero_padded = (
        ndimage.convolve(VALUES, kernel, mode=m) for m in ("nearest", "constant")
    )
    assert_allclose(filters.blur_binomial(VALUES), replicated)
    assert_allclose(filters.apply_separable_filter(VALUES, BINOMIAL), zero_padded)
    sums = ndimage.convolve(VALUES, np.ones((5, 5)), mode="constant")
    assert_allclose(filters.apply_box_filter(VALUES, 5), sums)


@pytest.mark.parametrize("radius", [1, 3])
def test_dilations_match_scipy(radius):
    mask, distances = VALUES > 0.98, np.hypot(*(np.indices([2 * radius + 1] * 2) - radius))
    square, disc = (ndimage.binary_dilation(mask, distances <= r) for r in (np.inf, radius))
    assert_array_equal(filters.dilate_square(mask, radius), square)
    assert_array_equal(filters.dilate_disc(mask, radius), disc)


@pytest.mark.parametrize("shape", [(1, 1), (1, 6), (5, 1), (2, 2), (3, 8)])
def test_filters_match_scipy_on_small_and_thin_images(shape):
    values = VALUES[: shape[0], : shape[1]]
    expected = values
    for _ in range(2):
        expected = ndimage.convolve(expected, np.outer(BINOMIAL, BINOMIAL), mode="nearest")
    assert_allclose(filters.blur_binomial(np.stack([values, -values]), 2), [expected, -expected])
    for radius in (0, 2, 9):
        dilated = ndimage.maximum_filter(values > 0.8, 2 * radius + 1)
        assert_array_equal(filters.dilate_square(values > 0.8, radius), dilated)


@pytest.mark.parametrize("radius", [0.1, 0.6, 1.08, 2.25, 5.3, 9])
def test_disc_filter_equals_convolution_with_disc(radius):
    margin = int(radius + 0.75)
    impulse = np.pad(np.ones((1, 1), np.float32), 2 * margin)
    (kernel,) = filters.apply_disc_filter(impulse[None], radius)
    distances = np.hypot(*(np.indices(kernel.shape) - margin))
    assert (kernel[distances <= radius - 1] == 1).all() and not kernel[distances > radius + 1].any()
    assert kernel.sum() == pytest.approx(np.pi * (radius + 0.25) ** 2, rel=0.01, abs=0.5)
    expected = ndimage.convolve(VALUES, kernel)[margin : 23 - margin, margin : 31 - margin]
    (actual,) = filters.apply_disc_filter(VALUES[None].astype(np.float32), radius)
    assert_allclose(actual, expected, 1e-5)
