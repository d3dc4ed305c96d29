from collections import Counter

import pytest

from depthsal.errors import UsageError
from depthsal.training.data import BackgroundDataset, MaskDataset
from depthsal.training.samples.sampling import Sampler, compute_sampling_weights


def make_dataset(image_count, weight=None):
    return MaskDataset("objects", [None] * image_count, None, weight)


def make_background_dataset(image_count, weight):
    return BackgroundDataset("backgrounds", [None] * image_count, None, weight)


@pytest.mark.parametrize(
    ("datasets", "expected"),
    [
        ([make_dataset(30), make_dataset(10)], [0.75, 0.25]),
        ([make_dataset(30), make_dataset(10), make_dataset(1, 0.6)], [0.3, 0.1, 0.6]),
        ([make_dataset(30, 0.3), make_background_dataset(5, 0.1)], [0.75, 0.25]),
    ],
)
def test_sampling_weights_known_values(datasets, expected):
    assert compute_sampling_weights(datasets) == pytest.approx(expected)


def test_sampling_weights_reject_unsatisfiable_datasets():
    with pytest.raises(UsageError, match="leaving 0 for objects"):
        compute_sampling_weights([make_dataset(3, 1), make_dataset(3)])
    with pytest.raises(UsageError, match="add a dataset with masks"):
        compute_sampling_weights([make_background_dataset(3, 1)])


def test_sampler_follows_weights_and_is_uniform_within_dataset():
    datasets = [make_dataset(70, 0.7), make_dataset(8, 0.2), make_background_dataset(4, 0.1)]
    sampler = Sampler(datasets, seed=0)
    images = [sampler.get_image(index)[0] for index in range(2000)]
    counts = Counter(images)
    assert len(counts) == 82
    counts_by_dataset = {(image.dataset_index, count) for image, count in counts.items()}
    assert counts_by_dataset == {(0, 20), (1, 50), (2, 50)}
    assert {image.dataset_index for image in images[:50]} == {0, 1, 2}
