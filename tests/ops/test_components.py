import numpy as np
import pytest
from scipy import ndimage

from depthsal.ops.components import label_components


@pytest.mark.parametrize("diagonal", [True, False])
@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), (7, 5), (120, 90)])
@pytest.mark.parametrize("density", [0, 0.2, 0.42, 0.6, 1])
def test_label_components_matches_scipy(shape, density, diagonal):
    mask = np.random.default_rng(0).random(shape) < density
    expected, _ = ndimage.label(mask, np.ones((3, 3)) if diagonal else None)
    labels, rois = label_components(mask, diagonal=diagonal)
    np.testing.assert_array_equal(labels, expected)
    assert rois == dict(enumerate(ndimage.find_objects(expected), start=1))


def test_label_components_drops_small_components():
    mask = np.array([[1, 0, 1, 1, 1, 1, 0, 1, 1]], bool)
    labels, rois = label_components(mask, min_area_fraction=0.5)
    assert labels.tolist() == [[0, 0, 1, 1, 1, 1, 0, 2, 2]]
    assert rois == {1: np.s_[0:1, 2:6], 2: np.s_[0:1, 7:9]}
