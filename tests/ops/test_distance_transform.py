import numpy as np
import pytest
from scipy import ndimage

from depthsal.ops.distance_transform import (
    MAX_DISTANCE,
    compute_squared_distances,
    find_nearest_pixels,
)


@pytest.mark.parametrize("shape", [(1, 9), (9, 1), (40, 50), (400, 230)])
@pytest.mark.parametrize("point_count", [1, 3, 200])
def test_squared_distances_and_nearest_pixels_match_scipy(shape, point_count):
    mask = np.zeros(shape, bool)
    mask[*np.random.default_rng(point_count).integers(shape, size=(point_count, 2)).T] = True
    distances, indices = ndimage.distance_transform_edt(~mask, return_indices=True)
    expected = np.rint(distances.clip(0, MAX_DISTANCE) ** 2)
    for query in (distances < 21, ~mask):
        np.testing.assert_array_equal(
            compute_squared_distances(mask, query)[query], expected[query]
        )
    pixels = np.nonzero(distances < 5)
    np.testing.assert_array_equal(find_nearest_pixels(mask, pixels, 4), indices[:, *pixels])
