import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage
from scoring_fixtures import SHAPE, compute_shift_mae, make_square_mask

from depthsal.errors import DepthsalError
from depthsal.evaluation import (
    Accumulator,
    boundary_f_measure,
    curves,
    e_measure,
    f_measure,
    mae,
    s_measure,
    score,
    weighted_f_measure,
)

MAP_MASK_PAIRS = array_shapes(min_dims=2, max_dims=2, max_side=20).flatmap(
    lambda shape: st.tuples(arrays(np.uint8, shape), arrays(bool, shape))
)


def normalize_min_max(grey):
    values = grey / 255
    return (values - values.min()) / np.ptp(values) if np.ptp(values) else values


def test_mae_and_f_measure_of_shifted_mask():
    assert mae(make_square_mask(2), make_square_mask()) == pytest.approx(compute_shift_mae(2))
    assert f_measure(make_square_mask(2), make_square_mask()).max == pytest.approx(0.75)


def test_s_and_e_measure_of_perfect_prediction():
    assert s_measure(make_square_mask(), make_square_mask()) == pytest.approx(1)
    assert e_measure(make_square_mask(), make_square_mask()).max == pytest.approx(768 / 767)


def test_score_of_empty_prediction_and_empty_mask():
    scores = score(np.zeros(SHAPE), np.zeros(SHAPE, bool)).as_dict()
    assert (scores["mae"], scores["s_measure"], scores["max_f"]) == (0, 1, 0)


def test_mae_normalizes_map_unless_constant():
    assert mae(0.2 + 0.1 * make_square_mask(), make_square_mask()) == 0
    assert mae(np.full(SHAPE, 0.2), np.zeros(SHAPE, bool)) == pytest.approx(0.2)


@given(MAP_MASK_PAIRS)
def test_score_values_are_finite_and_in_range(pair):
    pixel_count = pair[0].size
    for key, value in score(*pair).as_dict().items():
        upper_bound = pixel_count / max(pixel_count - 1, 1) if key.endswith("_e") else 1
        assert -1e-12 <= value <= upper_bound + 1e-12, key


@given(MAP_MASK_PAIRS)
def test_score_of_float_map_equals_uint8(pair):
    grey, mask = pair
    assert score((grey / 255).astype(np.float32), mask).as_dict() == score(grey, mask).as_dict()


@given(MAP_MASK_PAIRS)
def test_curves_match_explicit_thresholding(pair):
    grey, mask = pair
    selected = normalize_min_max(grey) >= (np.arange(256) / 255)[:, None, None]
    true_positives = (selected & mask).sum(axis=(1, 2))
    actual = curves(grey, mask)
    np.testing.assert_allclose(actual.precision * selected.sum(axis=(1, 2)), true_positives)
    np.testing.assert_allclose(actual.recall * mask.sum(), true_positives)


@pytest.mark.parametrize("seed", range(12))
def test_weighted_f_measure_matches_full_image_definition(seed):
    """Sparse maps and irregular masks, for which cropping to a ROI could change the result."""
    rng = np.random.default_rng(seed)
    mask, grey = np.zeros((40, 50), bool), np.zeros((40, 50), np.uint8)
    upper_bound, left = rng.integers(0, 30, 2)
    mask[upper_bound : upper_bound + 10, left : left + 15] = rng.random((10, 15)) < 0.5
    grey[mask] = rng.integers(0, 256, mask.sum())
    grey[tuple(rng.integers(0, 40, (2, seed % 4)))] = 200

    error = np.abs(normalize_min_max(grey) - mask)
    distance, nearest = ndimage.distance_transform_edt(~mask, return_indices=True)
    kernel = np.exp(-(np.mgrid[-3:4, -3:4] ** 2).sum(axis=0) / 50)
    blurred = ndimage.convolve(error[tuple(nearest)], kernel / kernel.sum(), mode="constant")
    fn = np.minimum(error, blurred)[mask].sum()
    fp = (error * (2 - 0.5 ** (distance / 5)))[~mask].sum()
    tp = mask.sum() - fn
    assert weighted_f_measure(grey, mask) == pytest.approx(2 * tp / (2 * tp + fp + fn))


class TestBoundaryFMeasure:
    def test_tolerance_is_three_pixels(self):
        left = np.arange(32) < np.full((24, 1), 10)
        assert boundary_f_measure(np.arange(32) < np.full((24, 1), 13), left) == pytest.approx(1)
        assert boundary_f_measure(np.arange(32) < np.full((24, 1), 14), left) == 0

    def test_tolerance_is_euclidean(self):
        dots = np.zeros((3, *SHAPE), bool)
        dots[0, 5, 5] = dots[1, 7, 7] = dots[2, 8, 7] = True
        assert boundary_f_measure(dots[1], dots[0]) == pytest.approx(1)
        assert boundary_f_measure(dots[2], dots[0]) == 0

    def test_false_positive_object_halves_precision(self):
        expected = 1.3 * 0.5 / (0.3 * 0.5 + 1)
        assert boundary_f_measure(
            make_square_mask() | make_square_mask(16), make_square_mask()
        ) == pytest.approx(expected)

    def test_masks_without_boundary_score_by_equality(self):
        empty = np.zeros(SHAPE, bool)
        cases = [(empty, empty), (~empty, ~empty), (~empty, empty), (empty, make_square_mask())]
        assert [boundary_f_measure(*case) for case in cases] == [1, 1, 0, 0]


@pytest.mark.parametrize(
    ("prediction", "mask", "message"),
    [
        (make_square_mask() * 255.0, make_square_mask(), "must lie in"),
        (np.full(SHAPE, np.nan), make_square_mask(), "must lie in"),
        (make_square_mask() * 255, make_square_mask(), "int64"),
        (make_square_mask(), make_square_mask() * 1.0, "must be bool"),
        (make_square_mask().T, make_square_mask(), "shape"),
        (np.zeros((0, 3)), np.zeros((0, 3), bool), "shape"),
    ],
)
def test_score_rejects_invalid_arrays(prediction, mask, message):
    with pytest.raises(DepthsalError, match=message):
        score(prediction, mask)


class TestAccumulator:
    def test_max_f_is_maximum_of_averaged_curve(self):
        """Each map is perfect at some threshold, but the two thresholds differ."""
        mask = np.array([[False, False, True, True]])
        accumulator = Accumulator()
        accumulator.update(np.array([[0, 50, 60, 255]], np.uint8), mask)
        accumulator.update(np.array([[0, 150, 160, 255]], np.uint8), mask)
        half_recall = 1.3 * 0.5 / (0.3 + 0.5)
        assert accumulator.compute()["max_f"] == pytest.approx((1 + half_recall) / 2)

    @pytest.mark.parametrize("shape", [(2, *SHAPE), (2, 1, *SHAPE)])
    def test_update_accepts_batches(self, shape):
        accumulator = Accumulator(weighted_f=False)
        accumulator.update(
            np.reshape([make_square_mask(1), make_square_mask(3)], shape),
            np.reshape([make_square_mask()] * 2, shape),
        )
        assert accumulator.images == 2
        assert accumulator.compute()["mae"] == pytest.approx(compute_shift_mae(2))
        assert "weighted_f" not in accumulator.compute()

    def test_update_rejects_two_channels(self):
        with pytest.raises(DepthsalError, match="batch"):
            Accumulator().update(np.zeros((1, 2, 4, 4)), np.zeros((1, 2, 4, 4), bool))

    def test_memory_is_constant_and_reset_clears_scores(self):
        accumulator, sizes = Accumulator(), set()
        for _ in range(20):
            accumulator.update(make_square_mask(1), make_square_mask())
            sizes.add(len(pickle.dumps(accumulator)))
        assert len(sizes) == 1
        accumulator.reset()
        with pytest.raises(DepthsalError, match="no image"):
            accumulator.compute()


def test_evaluation_imports_no_optional_dependency():
    code = (
        "import sys, depthsal.evaluation.directories, depthsal.evaluation.report.tables\n"
        "assert not {'torch', 'matplotlib', 'jinja2'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
