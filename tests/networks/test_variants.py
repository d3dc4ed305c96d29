"""The contract that every entry of `VARIANTS` satisfies."""

import socket
from dataclasses import replace

import pytest
import timm
import torch
from huggingface_hub import constants as hub_constants
from toy_datasets import TINY_BACKBONE

from depthsal.errors import DepthsalError, UsageError
from depthsal.networks.contract import count_inference_parameters
from depthsal.networks.encoder import build_encoder
from depthsal.networks.variants import VARIANTS
from depthsal.runtime.preprocessing import DEPTH_CHANNELS

# Parameter counts from the layer sizes. ICNet's include the five side heads, where it has them.
PAPER_COUNTS = {
    "icnet": 63_284_428,
    "icnet-no-depth": 33_997_708,
    "icnet-no-sw": 78_007_564,
    "icnet-no-cor": 52_067_020,
    "icnet-no-con": 56_205_004,
    "icnet-no-cdc": 46_801_804,
    "icnet-no-dw": 57_787_276,
    "icnet-no-ds": 63_257_922,
    "cpfp": 42_122_054,
    "cpfp-b": 14_715_201,
    "cpfp-b-d": 14_715_201,
    "cpfp-b-c": 15_068_486,
    "cpfp-b-fp": 41_768_769,
    "cpfp-b-c-m": 15_069_446,
    "cpfp-b-c-p": 29_528_710,
    "cpfp-b-d-fp": 41_768_769,
}
RGB_ONLY_VARIANTS = {"icnet-lite-no-depth", "cpfp-lite-b", "cpfp-lite-b-fp"}


def build_on_meta_device(name):
    with torch.device("meta"):
        return VARIANTS[name].build(pretrained=False)


def make_inputs(variant, *shape):
    torch.manual_seed(0)
    return torch.randn(2, 3, *shape), torch.rand(2, DEPTH_CHANNELS[variant.encoding], *shape)


@pytest.mark.parametrize("name", VARIANTS)
def test_variant_parameter_count(name):
    network = build_on_meta_device(name)
    assert count_inference_parameters(network) == VARIANTS[name].parameter_count
    if name in PAPER_COUNTS:
        assert sum(p.numel() for p in network.parameters()) == PAPER_COUNTS[name]


def test_variants_include_all_ablations_with_papers_counts():
    assert PAPER_COUNTS.keys() <= VARIANTS.keys()
    assert (VARIANTS["icnet"].parameter_count, VARIANTS["cpfp"].parameter_count) == (
        63_257_922,
        42_122_054,
    )


@pytest.mark.parametrize(
    "name",
    [n for n, v in VARIANTS.items() if n not in PAPER_COUNTS and v.task == "saliency"],
)
def test_saliency_network_uses_all_parameters_and_depth(name):
    variant = VARIANTS[name]
    if name != "accurate":
        variant = replace(variant, backbone=TINY_BACKBONE)
    network = variant.build(pretrained=False)
    size = 56 if name == "accurate" else 64
    rgb, depth = make_inputs(variant, size, size)
    outputs = network(rgb, depth)
    assert outputs.logits.shape == (2, 1, size, size)
    assert len(outputs.sides) == (0 if name.endswith("no-ds") else variant.side_output_count)

    sum(x.mean() for x in [outputs.logits, *outputs.sides, *outputs.enhanced]).backward()
    assert [n for n, p in network.named_parameters() if p.requires_grad and p.grad is None] == []
    flipped_depth_logits = network(rgb, depth.flip(2)).logits
    assert torch.equal(flipped_depth_logits, outputs.logits) == (name in RGB_ONLY_VARIANTS)


@pytest.mark.parametrize("name", [n for n, v in VARIANTS.items() if v.task == "instance_head"])
def test_instance_head_uses_all_parameters_and_depth(name):
    variant = VARIANTS[name]
    head, (rgb, depth) = variant.build(pretrained=False), make_inputs(variant, 64, 64)
    base = torch.rand(2, 1, 64, 64), torch.randn(2, variant.options["base_channels"], 4, 4)
    outputs = head(rgb, depth, *base)
    assert outputs.shape == (2, 17, 16, 16)
    outputs.square().mean().backward()
    assert [n for n, p in head.named_parameters() if p.grad is None] == []
    assert not torch.equal(head(rgb, depth.flip(2), *base), outputs)


@pytest.mark.parametrize("name", PAPER_COUNTS)
def test_full_size_network_output_shapes(name):
    variant = VARIANTS[name]
    shape = (288, 288) if name.startswith("icnet") else (300, 400)
    outputs = build_on_meta_device(name)(*(x.to("meta") for x in make_inputs(variant, *shape)))
    assert outputs.logits.shape == (2, 1, *shape)
    if name == "icnet":
        assert [side.shape[-1] for side in outputs.sides] == [18, 36, 72, 144, 288]
    if name == "cpfp":
        sizes = [tuple(e.shape[2:]) for e in outputs.enhanced]
        assert sizes == [(150, 200), (75, 100), (37, 50), (18, 25), (9, 12)]


@pytest.mark.parametrize("backbone", ["resnet18", "mobilenetv4_conv_small", "efficientnet_lite0"])
@pytest.mark.parametrize("name", ["icnet-lite", "cpfp-lite"])
def test_lite_networks_accept_other_backbones_and_widths(name, backbone):
    variant = replace(VARIANTS[name], backbone=backbone, width=0.2)
    logits = variant.build(pretrained=False)(*make_inputs(variant, 64, 96)).logits
    assert logits.shape == (2, 1, 64, 96)


def test_icnet_without_depth_does_not_amplify_rounding_errors():
    torch.manual_seed(0)
    network = replace(VARIANTS["icnet"], width=0.03).build(pretrained=False).eval()
    rgb, zero_depth = torch.randn(1, 3, 48, 48), torch.zeros(1, 3, 48, 48)
    for name, parameter in network.named_parameters():
        if name.endswith("bias"):  # as after a few training steps
            parameter.data.normal_(0, 1e-4)
    expected = network(rgb, zero_depth).logits
    for layer in network.encoder.modules():
        if isinstance(layer, torch.nn.Conv2d):  # the norm that follows cancels any bias
            layer.bias.data.normal_(0, 0.5)
    torch.testing.assert_close(network(rgb, zero_depth).logits, expected, atol=0.01, rtol=0)


def test_encoder_stages_match_timm_features():
    torch.manual_seed(0)
    encoder = build_encoder("resnet18", pretrained=False)
    torch.manual_seed(0)
    reference = timm.create_model("resnet18", features_only=True)
    image = torch.randn(2, 3, 64, 64)
    reference.load_state_dict(
        dict(zip(reference.state_dict(), list(encoder.state_dict().values())[1:], strict=True))
    )
    torch.testing.assert_close(encoder(image), reference(image))


@pytest.mark.parametrize("backbone", ["no_such_net", "vit_tiny_patch16_224", "convnext_atto"])
def test_build_encoder_rejects_unsupported_backbone(backbone):
    with pytest.raises(UsageError, match=backbone):
        build_encoder(backbone, pretrained=False)


def test_build_encoder_reports_failed_download(monkeypatch, tmp_path):
    monkeypatch.setattr(hub_constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(hub_constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(DepthsalError, match=f"weights of the backbone '{TINY_BACKBONE}'"):
        build_encoder(TINY_BACKBONE, pretrained=True)


def test_build_encoder_reports_overflowing_hub_timeout(monkeypatch, tmp_path):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(hub_constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(hub_constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(hub_constants, "HF_HUB_ETAG_TIMEOUT", 10**12)
    with socket.create_server(("127.0.0.1", 0)) as hub:
        url_template = f"http://127.0.0.1:{hub.getsockname()[1]}/{{repo_id}}/{{filename}}"
        monkeypatch.setattr(hub_constants, "HUGGINGFACE_CO_URL_TEMPLATE", url_template)
        with pytest.raises(DepthsalError, match="timeout in HF_HUB_ETAG_TIMEOUT"):
            build_encoder(TINY_BACKBONE, pretrained=True)


def test_lite_refiner_uses_all_parameters_at_multiples_of_16():
    variant = VARIANTS["refiner-lite"]
    network = variant.build(pretrained=False)
    outputs = network(*make_inputs(variant, 48, 80), torch.rand(2, 1, 48, 80))
    assert [x.shape[2:] for x in (outputs.logits, *outputs.sides)] == [(48, 80), (12, 20)]
    (outputs.logits.mean() + outputs.sides[0].mean()).backward()
    assert [name for name, p in network.named_parameters() if p.grad is None] == []


def test_untrained_refiner_returns_coarse_mask_and_uses_all_parameters():
    network = VARIANTS["refiner"].build(pretrained=False)
    logits = network(
        *make_inputs(VARIANTS["refiner"], 64, 96), torch.full((2, 1, 64, 96), 0.8)
    ).logits
    torch.testing.assert_close(logits.sigmoid(), torch.full((2, 1, 64, 96), 0.8))
    logits.mean().backward()
    assert [name for name, p in network.named_parameters() if p.grad is None] == []
