import numpy as np
import pytest
from file_builders import make_depth_mm
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from depthsal.io.depth.polarity import infer_dataset_polarity, infer_polarity
from depthsal.scene import Depth

DISTANCE = make_depth_mm().astype(np.float32)
SQUARE = DISTANCE == 800
EMPTY_MASK = np.zeros((5, 7), bool)


def infer_near(values, mask):
    return infer_polarity(Depth(values), mask).near


@pytest.mark.parametrize("mask", [SQUARE, SQUARE[::2, ::4], SQUARE.repeat(9, 0).repeat(7, 1)])
def test_infer_polarity_puts_object_in_front_of_surroundings(mask):
    assert (infer_near(DISTANCE, mask), infer_near(1 / DISTANCE, mask)) == ("dark", "bright")


def test_infer_polarity_predicts_second_mask_only_for_weak_evidence():
    ceiling = np.linspace(2000, 3000, 48, dtype=np.float32)[:, None].repeat(64, axis=1)
    ceiling[SQUARE] = 800
    assert infer_near(ceiling, EMPTY_MASK) == "bright"
    assert infer_polarity(Depth(ceiling), EMPTY_MASK, lambda: SQUARE).near == "dark"
    assert infer_polarity(Depth(ceiling), SQUARE, pytest.fail).near == "dark"


def test_infer_polarity_averages_both_masks_for_weak_evidence():
    values = np.tile(np.linspace(0, 1, 64, dtype=np.float32), (48, 1))  # both cues are 0
    patch = np.zeros_like(SQUARE)
    patch[2:8, 28:36] = True
    values[SQUARE] += 0.2
    values[patch] -= 0.05
    assert infer_near(values, patch) == "dark"
    for first, second in [(SQUARE, patch), (patch, SQUARE)]:
        assert infer_polarity(Depth(values), first, second.copy).near == "bright"


def test_object_cue_outweighs_ground_cue():
    values = np.linspace(2000, 3000, 48, dtype=np.float32)[:, None].repeat(64, axis=1)
    values[SQUARE] = 800
    resolved = infer_polarity(Depth(values), SQUARE)
    assert resolved.near == "dark"
    assert "object" in resolved.near_reason


@pytest.mark.parametrize("mask", [EMPTY_MASK, ~EMPTY_MASK, EMPTY_MASK[:0]])
def test_infer_polarity_uses_ground_cue_without_object(mask):
    ground = np.linspace(9, 1, 48, dtype=np.float32)[:, None].repeat(64, axis=1)
    resolved = infer_polarity(Depth(ground), mask)
    assert resolved.near == "dark"
    assert "bottom" in resolved.near_reason


def test_infer_polarity_ignores_holes_and_outliers():
    values = DISTANCE.copy()
    values[12:20, 14:30] = np.nan
    values[25, 15:25] = 1e9
    assert infer_near(values, SQUARE) == "dark"


@pytest.mark.parametrize("value", [5, np.nan])
def test_infer_polarity_resolves_constant_map(value):
    assert infer_near(np.full((4, 4), value, np.float32), EMPTY_MASK) is not None


SHAPES = array_shapes(min_dims=2, max_dims=2, max_side=12)


@given(arrays(np.uint8, SHAPES), arrays(bool, SHAPES), st.booleans())
def test_inversion_reverses_polarity_even_on_tie(grey, mask, symmetric):
    values = np.vstack([grey, grey[::-1]] if symmetric else [grey]).astype(np.float32)
    if values.min() < values.max():
        assert infer_near(values, mask) != infer_near(255 - values, mask)


def test_dataset_polarity_follows_majority():
    dark, bright = (Depth(DISTANCE), SQUARE), (Depth(1 / DISTANCE), SQUARE)
    uninformative = [(Depth(DISTANCE * 0), SQUARE), (Depth(DISTANCE), EMPTY_MASK)]
    assert infer_dataset_polarity(iter([dark, dark, bright, *uninformative])) == "dark"
    assert infer_dataset_polarity(iter([dark, bright, bright, *uninformative])) == "bright"
