import math

import pytest
import torch
from toy_datasets import make_tiny_recipe

from depthsal import UsageError
from depthsal.networks.contract import Outputs
from depthsal.training.losses import (
    compute_cross_entropy,
    compute_saliency_losses,
    compute_token_loss,
    contrast_loss,
    cpfp_loss,
    downsample_mask,
    edge_loss,
    icnet_loss,
    iou_loss,
)


def make_map(*rows):
    return torch.tensor(rows, dtype=torch.float32)[None, None]


MASK = make_map([1, 1], [0, 0])
ENHANCED = make_map([0.7, 0.9], [0.1, 0.3])


@pytest.mark.parametrize("enhanced", [ENHANCED, 1 - ENHANCED])
def test_contrast_loss_known_value(enhanced):
    assert contrast_loss(enhanced, MASK).item() == pytest.approx(1.42987, abs=1e-5)


def test_contrast_loss_of_mask_is_zero():
    assert contrast_loss(MASK, MASK).item() == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize("value", [0.0, 1.0])
def test_contrast_loss_of_single_class_mask_is_zero(value):
    enhanced = ENHANCED.clone().requires_grad_()
    loss = contrast_loss(enhanced, torch.full_like(MASK, value))
    loss.backward()
    assert loss.item() == 0
    assert (enhanced.grad == 0).all()


@pytest.mark.parametrize("enhanced", [make_map([0.5, 0.5], [0.5, 0.5]), make_map([0, 1], [1, 0])])
def test_contrast_loss_is_finite_at_singularities(enhanced):
    enhanced = enhanced.clone().requires_grad_()
    loss = contrast_loss(enhanced, MASK)
    loss.backward()
    assert loss.isfinite() and enhanced.grad.isfinite().all()


def test_cross_entropy_known_values():
    mask, logits = make_map([1, 0], [0, 0]), torch.zeros(1, 1, 2, 2)
    assert compute_cross_entropy(logits, mask).item() == pytest.approx(math.log(2))
    weights = (0.75 + 3 * 0.25) / 4
    assert compute_cross_entropy(logits, mask, True).item() == pytest.approx(weights * math.log(2))


def test_edge_loss_weights_thin_line_and_ignores_uniform_region():
    mask, logits = torch.zeros(2, 1, 1, 32, 32)
    assert edge_loss(logits, mask + 1).item() == pytest.approx(0, abs=1e-6)
    mask[..., 10] = 1  # in a 3×3 window the line differs by 2/3, and each neighbour by 1/3
    assert edge_loss(logits, mask).item() == pytest.approx(math.log(2) * (4 / 3) / 32)


def test_iou_loss_of_half_overlap():
    assert iou_loss(make_map([50, -50], [-50, -50]), MASK).item() == pytest.approx(0.5, abs=2e-3)


def test_downsample_mask_averages_by_area():
    mask = make_map([1, 1, 1, 0], [1, 0, 0, 0])
    assert downsample_mask(mask, torch.zeros(1, 1, 1, 2)).flatten().tolist() == [1, 0]


def test_saliency_losses_are_weighted_and_skip_contrast_without_depth():
    zeros = torch.zeros(2, 1, 2, 2)
    outputs = Outputs(zeros, [zeros] * 5, [ENHANCED.expand_as(zeros)] * 3)
    recipe = make_tiny_recipe(
        model="icnet-lite", side_weights=(1, 2, 0, 0, 0), contrast_weight=0.1, iou_weight=0
    )
    terms = compute_saliency_losses(
        outputs, MASK.expand_as(zeros), torch.tensor([True, False]), recipe
    )
    expected = {"map": math.log(2), "sides": 3 * math.log(2), "contrast": 0.1 * 3 * 1.42987 / 2}
    assert {name: term.item() for name, term in terms.items()} == pytest.approx(expected, abs=1e-5)


def test_paper_losses_known_values():
    zero_logits = torch.zeros_like(MASK)
    icnet_outputs = Outputs(zero_logits, sides=[zero_logits] * 5)
    assert icnet_loss(icnet_outputs, MASK).item() == pytest.approx(6 * math.log(2))
    assert icnet_loss(icnet_outputs, MASK, [0, 0, 0, 0.5, 1]).item() == pytest.approx(
        2.5 * math.log(2)
    )
    assert icnet_loss(Outputs(zero_logits), MASK, [1] * 5).item() == pytest.approx(math.log(2))
    cpfp_outputs = Outputs(zero_logits, enhanced=[ENHANCED] * 5)
    assert cpfp_loss(cpfp_outputs, MASK).item() == pytest.approx(
        math.log(2) + 5 * 1.42987, abs=1e-4
    )
    assert cpfp_loss(cpfp_outputs, MASK, 0.2).item() == pytest.approx(
        math.log(2) + 1.42987, abs=1e-4
    )
    assert cpfp_loss(Outputs(zero_logits), MASK).item() == pytest.approx(math.log(2))


@pytest.mark.parametrize("loss", [icnet_loss, cpfp_loss, contrast_loss, iou_loss, edge_loss])
def test_losses_accept_bool_mask_and_reject_wrong_shape_or_range(loss):
    mask, values = torch.cat([MASK, 1 - MASK]), torch.cat([ENHANCED, ENHANCED])
    prediction = Outputs(values, [values], [values]) if loss in (icnet_loss, cpfp_loss) else values
    assert torch.equal(loss(prediction, mask.bool()), loss(prediction, mask))
    for invalid_mask, message in [(mask[:, 0], r"\(B, 1, H, W\)"), (255 * mask.byte(), "by 255")]:
        with pytest.raises(UsageError, match=message):
            loss(prediction, invalid_mask)


def test_paper_losses_reject_other_networks_outputs():
    with pytest.raises(UsageError, match="cpfp_loss"):
        icnet_loss(Outputs(ENHANCED, enhanced=[ENHANCED]), MASK)
    with pytest.raises(UsageError, match="icnet_loss"):
        cpfp_loss(Outputs(ENHANCED, sides=[ENHANCED]), MASK)


def test_token_loss_ignores_magnitude_and_target_mean():
    """Minus their mean (5, 1), the two tokens are (1, 0) and (-1, 0)."""
    tokens = torch.tensor([[6.0, 4], [1, 1]]).view(1, 2, 1, 2)
    predicted = torch.tensor([[3.0, 0], [0, 2]]).view(1, 2, 1, 2)  # cosines of 1 and 0
    assert compute_token_loss(predicted, tokens).item() == pytest.approx(0.5)
