"""The stream of training samples for saliency networks."""

import numpy as np
import pytest
from PIL import Image
from toy_datasets import make_tiny_recipe, write_toy_dataset

from depthsal.errors import DepthsalError
from depthsal.ops.hha_encoding import encode_depth_as_hha
from depthsal.runtime.preprocessing import prepare_image
from depthsal.training.data import open_dataset
from depthsal.training.samples.sampling import compute_shape_complexity
from depthsal.training.samples.stream import SaliencyStream, make_input_spec

INFORMATIVE_DEPTH = {"no_depth": 0, "useless_depth": 0, "empty": 0}


def make_samples(directory, count, **overrides):
    stream = SaliencyStream([open_dataset(directory)], make_tiny_recipe(**overrides))
    return [stream.make_sample(index) for index in range(count)]


def measure_contrast(channel, sample):
    """Return the mean of `channel` over the foreground of `sample` minus that over the rest."""
    foreground = sample.mask[0] > 0.5
    return channel[foreground].mean() - channel[~foreground].mean()


@pytest.mark.parametrize("polarity", ["bright", "dark", None])
def test_open_dataset_infers_polarity_from_masks(tmp_path, polarity):
    assert open_dataset(write_toy_dataset(tmp_path, depth=polarity)).polarity == polarity


def test_samples_are_independent_of_polarity(tmp_path):
    bright_samples, dark_samples = (
        make_samples(write_toy_dataset(tmp_path / polarity, depth=polarity), 6)
        for polarity in ("bright", "dark")
    )
    for bright, dark in zip(bright_samples, dark_samples, strict=True):
        np.testing.assert_allclose(bright.depth, dark.depth, atol=1e-4)


def test_random_warp_keeps_rgb_depth_and_mask_aligned(tmp_path):
    for sample in make_samples(write_toy_dataset(tmp_path), 24, **INFORMATIVE_DEPTH):
        mask, nearest = sample.mask[0] > 0.5, sample.depth[0] > 0.96
        assert (mask & nearest).sum() / (mask | nearest).sum() > 0.7
        assert measure_contrast(sample.rgb.mean(0), sample) > 0


def test_five_orientations_rotate_hha_of_upright_depth(tmp_path):
    directory = write_toy_dataset(tmp_path, count=1, depth="dark")
    settings = {"model": "icnet", "augment": "five", "no_depth": 0}
    spec = make_input_spec(make_tiny_recipe(**settings).variant)
    scene, _ = open_dataset(directory).read(0)
    upright = prepare_image(encode_depth_as_hha(scene.depth), spec, (64, 64))
    expected = [upright[..., ::-1], *(np.rot90(upright, k, (1, 2)) for k in range(4))]
    samples = make_samples(directory, 5, **settings)
    assert {sample.depth.tobytes() for sample in samples} == {hha.tobytes() for hha in expected}
    assert all(measure_contrast(sample.rgb.mean(0), sample) > 1 for sample in samples)


@pytest.mark.parametrize(("shape", "expected"), [((48, 64), (48, 64)), ((600, 800), (300, 400))])
def test_cpfp_samples_only_downsample_and_preserve_aspect_ratio(tmp_path, shape, expected):
    directory = write_toy_dataset(tmp_path, count=1, shape=shape)
    (sample,) = make_samples(directory, 1, model="cpfp", size=None, augment="flip", batch=1)
    assert sample.rgb.shape[1:] == sample.depth.shape[1:] == sample.mask.shape[1:] == expected


def test_each_epoch_contains_every_image_once_in_new_order(tmp_path):
    samples = make_samples(write_toy_dataset(tmp_path, 6), 12, augment="none")
    images = [sample.rgb.tobytes() for sample in samples]
    assert len(set(images[:6])) == 6
    assert set(images[:6]) == set(images[6:]) and images[:6] != images[6:]


@pytest.mark.parametrize("augment", ["random", "flip"])
def test_simulated_depth_usually_but_not_always_has_object_nearer(tmp_path, augment):
    directory = write_toy_dataset(tmp_path, depth=None)
    samples = make_samples(directory, 80, augment=augment, **INFORMATIVE_DEPTH)
    contrasts = np.array([measure_contrast(s.depth[0], s) for s in samples if (s.mask > 0.5).any()])
    assert all(s.has_depth and s.depth.min() >= 0 and s.depth.max() <= 1 for s in samples)
    assert np.median(contrasts) > 0.15
    assert (contrasts < 0.1).any()


def test_empty_samples_mostly_show_real_background(tmp_path):
    """Only two images have a large background, and a uniform background has no stripes."""
    directory = write_toy_dataset(tmp_path, count=6, depth=None)
    stripes = np.tile(np.repeat(np.uint8([20, 230]), 4), (48, 8))
    for index in range(6):
        Image.fromarray(stripes).save(directory / "RGB" / f"{index}.png")
        mask = np.zeros((48, 64), np.uint8)
        mask[np.s_[3:-3, 3:-3] if index > 1 else np.s_[:8, :8]] = 255
        Image.fromarray(mask).save(directory / "GT" / f"{index}.png")
    samples = make_samples(directory, 60, empty=1)
    assert not any(sample.mask.any() for sample in samples)
    assert 36 <= sum(sample.rgb.std(axis=2).mean() > 0.6 for sample in samples) < 60


def test_shape_complexity_known_values():
    mask = np.zeros((40, 40), bool)
    assert compute_shape_complexity(mask) == 0
    mask[10:20, 10:20] = True
    stretched = mask.repeat(3, 1)
    assert compute_shape_complexity(mask) == compute_shape_complexity(stretched) == pytest.approx(4)
    mask[12:18, 12:18] = False  # a perimeter of 40 + 24 around an area of 64
    assert compute_shape_complexity(mask) == pytest.approx(8)


def test_intricate_oversamples_complex_masks(tmp_path):
    directory = write_toy_dataset(tmp_path, count=5, depth=None)
    stripes = np.tile(np.repeat(np.uint8([0, 255]), 8), (48, 4))
    Image.fromarray(stripes).save(directory / "GT" / "0.png")

    def count_striped_samples(probability):
        samples = make_samples(directory, 60, augment="none", intricate=probability)
        return sum(sample.mask.mean() == 0.5 for sample in samples)

    assert count_striped_samples(0) == 12
    assert 30 <= count_striped_samples(1) <= 50  # 60 × (1 − 0.8⁵) = 40


def test_dropped_depth_is_all_zeros(tmp_path):
    samples = make_samples(write_toy_dataset(tmp_path), 60, no_depth=0.5)
    assert 20 <= sum(not sample.has_depth for sample in samples) <= 40
    assert all(sample.depth.any() == sample.has_depth for sample in samples)


@pytest.mark.parametrize("fill", [0, 255])
def test_single_class_masks_yield_finite_samples(tmp_path, fill):
    directory = write_toy_dataset(tmp_path, count=2, depth=None)
    Image.new("L", (64, 48), fill).save(directory / "GT" / "0.png")
    probabilities = {"inverted_depth": 0.2, "occluders": 0.5, "receding": 0.5}
    probabilities |= {"jutting": 0.5, "lattices": 0.3, "intricate": 0.3}
    probabilities |= {"supports": 0.5, "patterns": 0.3, "holes": 0.5, "dark": 0.2}
    for sample in make_samples(directory, 60, composites=0.6, empty=0.1, **probabilities):
        assert all(np.isfinite(array).all() for array in sample[:3])


def test_mask_with_different_aspect_ratio_raises(tmp_path):
    directory = write_toy_dataset(tmp_path, count=1, depth=None)
    Image.new("L", (48, 64)).save(directory / "GT" / "0.png")
    with pytest.raises(DepthsalError, match=r"0\.png is 48×64"):
        make_samples(directory, 1)
