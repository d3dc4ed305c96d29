import numpy as np
import pytest
from PIL import Image

from depthsal.ops.depth_normalization import balance_depth, normalize_depth
from depthsal.ops.inpaint import fill_holes
from depthsal.ops.resize import resize
from depthsal.scene import Depth


def make_square_depth(shape=(48, 64)):
    values = np.full(shape, 3000, np.float32)
    values[shape[0] // 4 : -shape[0] // 4, shape[1] // 4 : -shape[1] // 4] = 800
    return values


def test_normalize_depth_scales_between_percentiles():
    ramp = np.arange(101, dtype=np.float32)[None]
    normalized = normalize_depth(Depth(ramp, "bright"), (1, 101))[0]
    assert normalized[[0, 1, 50, 99, 100]].tolist() == pytest.approx([0, 0, 0.5, 1, 1])


@pytest.mark.parametrize("shape", [(20, 20), (48, 64), (100, 30)])
def test_normalize_depth_is_invariant_to_unit_and_polarity(shape):
    values = np.random.default_rng(0).integers(500, 4000, (48, 64)).astype(np.float32)
    expected = normalize_depth(Depth(values, "dark"), shape)
    for depth in [Depth(values / 1000, "dark"), Depth(5000 - values, "bright")]:
        np.testing.assert_allclose(normalize_depth(depth, shape), expected, atol=1e-5)


@pytest.mark.parametrize("shape", [(24, 32), (48, 64), (96, 128)])
def test_normalize_depth_ignores_holes_and_outliers(shape):
    clean, corrupted = make_square_depth(), make_square_depth()
    corrupted[2:7, 3:9] = corrupted[20:26, 28:34] = np.nan
    corrupted[45, 61] = 60_000
    np.testing.assert_array_equal(
        *(normalize_depth(Depth(v, "dark"), shape) for v in (clean, corrupted))
    )


def test_normalize_depth_preserves_sparse_map_when_downsampling():
    sparse = np.full((480, 640), np.nan, np.float32)
    sparse[::10, ::10] = make_square_depth((480, 640))[::10, ::10]  # nearest sampling misses these
    actual = normalize_depth(Depth(sparse, "dark"), (48, 64))
    assert ((actual > 0.5) == (make_square_depth() == 800)).mean() > 0.95


def test_normalize_depth_preserves_tiny_object_on_flat_background():
    values = np.full((48, 64), 3000, np.float32)
    values[20:23, 30:33] = 800
    np.testing.assert_array_equal(normalize_depth(Depth(values, "dark"), (48, 64)), values == 800)


@pytest.mark.parametrize("value", [np.nan, 1234])
def test_normalize_depth_returns_none_for_constant_or_empty_map(value):
    assert normalize_depth(Depth(np.full((9, 9), value, np.float32), "dark"), (32, 32)) is None


def test_balance_depth_maps_distance_and_disparity_to_same_result():
    metres = np.random.default_rng(0).uniform(1, 4, (64, 64)).astype(np.float32)
    maps = [
        normalize_depth(d, (64, 64)) for d in (Depth(metres, "dark"), Depth(40 / metres, "bright"))
    ]
    assert np.abs(maps[0] - maps[1]).max() > 0.3
    first, second = map(balance_depth, maps)
    np.testing.assert_allclose(first, second, atol=2e-3)
    assert (first.min(), first.mean(), first.max()) == pytest.approx((0, 0.45, 1), abs=0.02)


def test_balance_depth_does_not_amplify_noise_on_flat_wall():
    noisy = make_square_depth() + np.random.default_rng(0).normal(0, 3, (48, 64)).astype(np.float32)
    normalized = balance_depth(normalize_depth(Depth(noisy, "dark"), (48, 64)))
    assert (
        normalized[make_square_depth() == 3000].max() < 0.1
        and normalized[make_square_depth() == 800].min() > 0.99
    )


def test_fill_holes_uses_nearest_value_across_empty_rows_and_columns():
    values = np.full((21, 40), np.nan, np.float32)
    values[10, 4], values[10, 34] = 1, 2
    filled = fill_holes(values)
    assert (filled[:, :18] == 1).all() and (filled[:, 22:] == 2).all()


@pytest.mark.parametrize("source_shape", [(1, 1), (1, 5), (7, 5), (32, 32)])
@pytest.mark.parametrize("shape", [(32, 33), (48, 64), (301, 77)])
def test_resize_upsampling_matches_pillow_and_preserves_range(source_shape, shape):
    values = (3 * np.random.default_rng(0).random(source_shape, np.float32) - 1).clip(0, 1)
    expected = Image.fromarray(values).resize(shape[::-1], Image.Resampling.BILINEAR)
    actual = resize(values, shape)
    np.testing.assert_allclose(actual, np.asarray(expected), atol=1e-6, strict=True)
    assert actual.flags.c_contiguous
    assert 0 <= actual.min() <= actual.max() <= 1
