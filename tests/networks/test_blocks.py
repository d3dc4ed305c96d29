"""The papers' modules, compared with NumPy transcriptions of their equations."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import zoom
from scipy.special import expit

from depthsal import UsageError
from depthsal.networks import (
    CPFP,
    ContrastEnhancedNet,
    DepthWeightedCombination,
    FluidPyramid,
    ICNet,
    InformationConversion,
    compute_correlations,
    enhance_features,
)
from depthsal.networks.variants import VARIANTS


def compute_reference_correlation(a, b, radius):
    batch, _, height, width = a.shape
    window_size = 2 * radius + 1
    correlation = np.zeros((batch, window_size * window_size, height, width))
    shifts = range(-radius, radius + 1)
    for dy, dx, y, x in product(shifts, shifts, range(height), range(width)):
        if 0 <= y + dy < height and 0 <= x + dx < width:
            channel = window_size * (dy + radius) + dx + radius
            correlation[:, channel, y, x] = (a[:, :, y, x] * b[:, :, y + dy, x + dx]).mean(1)
    return correlation


@pytest.mark.parametrize("radius", [1, 2, 15])
def test_correlations_match_reference_loop(radius):
    torch.manual_seed(0)
    features = torch.randn(2, 2, 7, 4, 5, dtype=torch.float64)
    (a_with_b, b_with_a), (a, b) = compute_correlations(*features, radius), features.numpy()
    np.testing.assert_allclose(a_with_b.numpy(), compute_reference_correlation(a, b, radius))
    np.testing.assert_allclose(b_with_a.numpy(), compute_reference_correlation(b, a, radius))


def to_array(tensor):
    return tensor.detach().double().numpy()


def randomize_parameters(module):
    """Return `module` in float64, with biases and norm parameters that differ from 0 and 1."""
    torch.manual_seed(0)
    for parameter in module.parameters():
        if parameter.ndim == 1:
            torch.nn.init.normal_(parameter, std=0.5)
    return module.double()


def convolve(x, layer, size=3, stride=1):
    """Convolve `x` (C, H, W) with the weights of `layer`. Only a 1×1 kernel is unpadded."""
    padding = (0, 0), *[(int(size > 1),) * 2] * 2
    windows = sliding_window_view(np.pad(x, padding), (size, size), (1, 2))[:, ::stride, ::stride]
    weight, bias = to_array(layer.weight), to_array(layer.bias)
    return np.einsum("chwij,ocij->ohw", windows, weight) + bias[:, None, None]


def convolve_and_normalize(x, unit):
    x = convolve(x, unit[0])
    x = (x - x.mean((1, 2), keepdims=True)) / np.sqrt(x.var((1, 2), keepdims=True) + 1e-5)
    return x * to_array(unit[1].weight)[:, None, None] + to_array(unit[1].bias)[:, None, None]


def relu(x):
    return np.maximum(x, 0)


def upsample(x, shape):
    factors = 1, *np.divide(shape, x.shape[1:])
    return zoom(x, factors, order=1, mode="nearest", grid_mode=True)


@pytest.mark.parametrize("weighting", [True, False])
def test_depth_weighted_combination_matches_equation(weighting):
    module = randomize_parameters(DepthWeightedCombination(4, weighting))
    rgb, depth = torch.rand(2, 2, 4, 5, 6, dtype=torch.float64)
    for r, d, actual in zip(*map(to_array, (rgb, depth, module(rgb, depth))), strict=True):
        gate = expit(convolve_and_normalize(d, module.gate)) if weighting else 0
        np.testing.assert_allclose(actual, np.concatenate([r + r * gate, d]))


@pytest.mark.parametrize(("correlation", "concatenation"), [(1, 1), (1, 0), (0, 1)])
def test_information_conversion_matches_equation(correlation, concatenation):
    module = randomize_parameters(InformationConversion(4, 2, correlation, concatenation))
    rgb, depth = torch.rand(2, 1, 4, 5, 6, dtype=torch.float64)
    r, d, branches = to_array(rgb), to_array(depth), []
    if correlation:
        volumes = [compute_reference_correlation(a, b, 2)[0] for a, b in ((r, d), (d, r))]
        branches += [convolve_and_normalize(np.concatenate(volumes), module.correlation)]
    if concatenation:
        branches += [convolve_and_normalize(np.concatenate([d[0], r[0]]), module.concatenation)]
    expected = relu(np.concatenate(branches))
    np.testing.assert_allclose(to_array(module(rgb, depth))[0], expected)
    assert module.out_channels == len(expected)


@pytest.mark.parametrize("level", [1, 3])
def test_contrast_enhanced_net_matches_layer_list(level):
    module = randomize_parameters(ContrastEnhancedNet(level, channels=4))
    depth = torch.rand(1, 1, 27, 34, dtype=torch.float64)
    layers = (layer for layer in module if isinstance(layer, torch.nn.Conv2d))
    x = to_array(depth)[0]
    for _ in range(level):
        x = relu(convolve(x, next(layers), size=4, stride=2))
        x = relu(convolve(x, next(layers)))
    expected = expit(convolve(relu(convolve(x, next(layers))), next(layers)))
    np.testing.assert_allclose(to_array(module(depth))[0], expected)


@pytest.mark.parametrize("fluid", [True, False])
def test_fluid_pyramid_matches_summation_rule(fluid):
    channels, shapes = [3, 4, 5, 6, 7], [(19, 25), (9, 12), (4, 6), (2, 3), (1, 1)]
    module = randomize_parameters(FluidPyramid(channels, width=0.05, fluid=fluid))
    levels = [torch.randn(1, c, *s).double() for c, s in zip(channels, shapes, strict=True)]
    # The nodes of the first tier whose lateral edge has no output convolution: A_1, A_2 and A_4.
    short_edges = {(0, 0, 0), (0, 1, 1), (0, 3, 3)}

    def apply_edge(tier, target, source):
        edge, x = module.tiers[tier][target][source - target], nodes[source]
        x = convolve(x, edge.point, size=1) + convolve(x, edge.spread)
        x = x if (tier, target, source) in short_edges else convolve(relu(x), edge.out[1])
        return upsample(x, nodes[target].shape[1:])

    nodes = [to_array(level)[0] for level in levels]
    nodes[0] = convolve(nodes[0], module.first, stride=2)[:, :9, :12]
    for tier, count in enumerate([4, 3, 2]):
        sources = [range(j, count + 1 if fluid else j + 2) for j in range(count)]
        nodes = [sum(apply_edge(tier, j, k) for k in sources[j]) for j in range(count)]
    x = relu(upsample(convolve(nodes[0] + nodes[1], module.before), (38, 50)))
    expected = convolve(convolve(x, module.after[1]), module.after[2], size=1)
    np.testing.assert_allclose(to_array(module(levels, (38, 50)))[0], expected)


def test_enhance_features_is_residual():
    enhanced = enhance_features(torch.tensor([2.0, 2.0, -4.0]), torch.tensor([0.0, 1.0, 0.25]))
    assert enhanced.tolist() == [2, 4, -5]


def test_default_modules_are_those_of_full_size_networks():
    with torch.device("meta"):
        icnet, cpfp = ICNet(pretrained=False), CPFP(pretrained=False)
        pairs = [
            (icnet.conversion, InformationConversion(512)),
            (icnet.combinations[0], DepthWeightedCombination(64)),
            (cpfp.enhancers[4], ContrastEnhancedNet(5)),
            (cpfp.fusion, FluidPyramid()),
        ]
    for actual, expected in pairs:
        assert (type(actual), repr(actual)) == (type(expected), repr(expected))


@pytest.mark.parametrize(
    ("module_class", "arguments", "message"),
    [
        (InformationConversion, (8, 1, False, False), "correlation=True or concatenation=True"),
        (ContrastEnhancedNet, (0,), "level must be at least 1"),
        (FluidPyramid, ([8] * 4,), "each of 5 levels"),
    ],
)
def test_modules_reject_invalid_arguments(module_class, arguments, message):
    with pytest.raises(UsageError, match=message):
        module_class(*arguments)


def test_icnet_output_is_independent_of_batch_in_training():
    torch.manual_seed(0)
    variant = replace(VARIANTS["icnet"], width=0.05, options={"dropout": 0, "reach": 1})
    network = variant.build(pretrained=False).train()
    rgb, depth = torch.randn(2, 2, 3, 64, 64)
    batched, single = network(rgb, depth).logits, network(rgb[:1], depth[:1]).logits
    torch.testing.assert_close(batched[:1], single, atol=1e-3, rtol=0)


def test_fold_for_export_preserves_accurate_outputs():
    torch.manual_seed(0)
    network = VARIANTS["accurate"].build(pretrained=False).eval()
    for name, parameter in network.named_parameters():
        if name.endswith(("up.weight", "gamma")):
            torch.nn.init.normal_(parameter, std=0.3)
    rgb, depth = torch.randn(1, 3, 56, 56), torch.rand(1, 2, 56, 56)
    with torch.no_grad():
        expected = network(rgb, depth).logits
        network.fold_for_export(56)
        torch.testing.assert_close(network(rgb, depth).logits, expected)
    assert not any("frozen" in name for name in network.state_dict())
