import numpy as np
import pytest
from pycocotools import mask as coco_mask

from depthsal.io.writing.coco import assign_image_ids, describe_mask
from depthsal.ops.labels import find_bounding_roi


def assert_matches_pycocotools(mask):
    roi = find_bounding_roi(mask)
    annotation = describe_mask(roi, mask[roi], mask.shape)
    expected = coco_mask.encode(np.asfortranarray(mask, np.uint8))
    assert annotation["segmentation"] == expected | {"counts": expected["counts"].decode()}
    assert annotation["bbox"] == coco_mask.toBbox(expected).tolist()
    assert annotation["area"] == coco_mask.area(expected)


def test_describe_mask_matches_pycocotools_on_random_masks():
    rng = np.random.default_rng(0)
    for _ in range(500):
        mask = rng.random(rng.integers(1, 60, 2)) < rng.choice([0.002, 0.1, 0.5, 0.98, 1])
        mask.flat[rng.integers(mask.size)] = True
        assert_matches_pycocotools(mask)


@pytest.mark.parametrize("roi", [np.s_[:, :], np.s_[-1:, -1:], np.s_[:1, :1], np.s_[:, 900:4000]])
def test_describe_mask_matches_pycocotools_on_long_runs(roi):
    mask = np.zeros((4000, 5000), bool)
    mask[roi] = True
    assert_matches_pycocotools(mask)


@pytest.mark.parametrize(
    ("file_names", "expected"),
    [
        (["000000000139.jpg", "000000000285.jpg"], [139, 285]),
        (["COCO_val2014_000000000042.jpg", "a/desk_1_0.png"], [42, 0]),
        (["a/5.jpg", "b/5.jpg"], [1, 2]),
        (["1305031102.175304.png", "1305031102.211214.png"], [1, 2]),
        (["1403636579763555584.png"], [1]),
    ],
)
def test_assign_image_ids_uses_only_distinct_integers(file_names, expected):
    assert assign_image_ids(file_names) == expected
