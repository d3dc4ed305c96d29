"""ICNet and CPFP on timm backbones other than the papers' VGG-16."""

from functools import partial

import numpy as np
import pytest
import timm
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from toy_datasets import write_toy_dataset

from depthsal import Predictor, UsageError
from depthsal.io.demo import DEMO_DEPTH, DEMO_IMAGE
from depthsal.networks import CPFP, ICNet, build_multiscale_encoder, load
from depthsal.runtime.session import Session
from depthsal.training import Preprocessing, export

CONVNEXT, PVT, SWIN = "convnext_atto", "pvt_v2_b0", "swin_tiny_patch4_window7_224"
BLOCK_COUNTS = {CONVNEXT: (1, 0, 0, 0), PVT: (1, 0, 0, 0), SWIN: (2, 0, 0, 0)}
"""The block count of each stage. Swin needs two blocks, because its second has shifted windows."""


@pytest.fixture
def few_blocks(monkeypatch, backbone):
    """Shorten `backbone`, because the export time grows with its block count."""
    create_model = partial(timm.create_model, depths=BLOCK_COUNTS[backbone])
    monkeypatch.setattr(timm, "create_model", create_model)


def normalize(image, mean=IMAGENET_DEFAULT_MEAN, std=IMAGENET_DEFAULT_STD):
    return (image - torch.tensor(mean)[:, None, None]) / torch.tensor(std)[:, None, None]


def build_with_same_weights(backbone, **options):
    """Return depthsal's encoder and timm's model, both from the same seed."""
    torch.manual_seed(0)
    encoder = build_multiscale_encoder(backbone, pretrained=False).eval()
    torch.manual_seed(0)
    return encoder, timm.create_model(backbone, num_classes=0, **options).eval()


@pytest.mark.integration
@pytest.mark.parametrize("backbone", [CONVNEXT, PVT, SWIN])
@pytest.mark.parametrize("recipe", ["icnet-study", "cpfp-study"])
def test_backbone_trains_and_exports(cli, tmp_path, few_blocks, recipe, backbone):
    run, model = tmp_path / "run", tmp_path / "model.onnx"
    settings = (
        f"backbone={backbone} pretrained=false width=0.03 size=64 updates=1 batch=2 no_depth=0.5"
    )
    options = [argument for setting in settings.split() for argument in ("--set", setting)]
    dataset = write_toy_dataset(tmp_path / "toys")
    status, _, err = cli("train", recipe, "--data", dataset, *options, "-o", run)
    assert status == 0, err
    status, _, err = cli("export", run, "-o", model)
    assert status == 0, err
    with torch.no_grad():
        logits = load(run)(*Preprocessing.of(run)(DEMO_IMAGE, DEMO_DEPTH)).logits
    actual = Predictor(model)(DEMO_IMAGE, DEMO_DEPTH).maps["saliency"]
    assert actual.std() > 1e-3
    np.testing.assert_allclose(actual, logits[0, 0].sigmoid().numpy(), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("backbone", [SWIN, PVT, CONVNEXT])
def test_cpfp_exports_with_variable_input_shape(tmp_path, few_blocks, backbone):
    torch.manual_seed(0)
    network = CPFP(backbone, 0.05, False, modulation="depth", fusion="multiscale").eval()
    preprocessing = Preprocessing(size=150, resize="longer-side", encoding="raw")
    export(network, tmp_path / "model.onnx", preprocessing)
    session = Session(tmp_path / "model.onnx")
    for shape in [(150, 70), (32, 64), (224, 224)]:
        rgb, depth = torch.randn(1, 3, *shape), torch.rand(1, 1, *shape)
        expected = network(rgb, depth).logits.sigmoid().detach().numpy()
        actual = session.run(rgb=rgb.numpy(), depth=depth.numpy())["saliency"]
        np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize(
    "backbone",
    [
        "test_vit",  # one stride, and no sequential stages
        "efficientvit_m0",  # three stages, and a fixed input size
        "efficientformerv2_s0",  # four stages, and a fixed input size
        "botnet26t_256",  # five stages, and a fixed input size
        "inception_v3",  # unpadded convolutions
        "selecsls42",  # stages that return lists
        "tresnet_m",  # a first level that timm cannot return
        "hrnet_w18_small",  # parallel branches
    ],
)
def test_networks_accept_unusual_backbone(backbone):
    with torch.device("meta"):
        outputs = ICNet(backbone, 0.05, False, reach=1)(*torch.zeros(2, 2, 3, 96, 128))
        assert [side.shape[2] for side in outputs.sides] == [3, 6, 12, 24, 48]
        outputs = CPFP(backbone, 0.05, False)(
            torch.zeros(2, 3, 99, 130), torch.zeros(2, 1, 99, 130)
        )
        assert outputs.logits.shape == (2, 1, 99, 130)


@pytest.mark.parametrize(("backbone", "size"), [(PVT, 64), (SWIN, 224), ("test_convnext", 64)])
@torch.no_grad()
def test_encoder_levels_match_timm_features(backbone, size):
    encoder, reference = build_with_same_weights(backbone)
    image, config = torch.rand(1, 3, size, size), reference.pretrained_cfg
    expected = reference.forward_intermediates(
        normalize(image, config["mean"], config["std"]), indices=4, intermediates_only=True
    )
    torch.testing.assert_close(encoder(normalize(image))[1:], expected, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_modulated_level_feeds_next_stage():
    encoder, reference = build_with_same_weights(PVT)
    image, weights = torch.randn(1, 3, 64, 64), torch.rand(1, 32, 16, 16)
    levels = encoder(image, lambda index, features: features * weights if index == 1 else features)
    first = reference.stages[0](reference.patch_embed(image)) * weights
    torch.testing.assert_close(levels[1:3], [first, reference.stages[1](first)])


@torch.no_grad()
def test_normalization_is_converted_unless_checkpoint_lacks_it():
    encoder, reference = build_with_same_weights("tf_mobilenetv3_small_minimal_100.in1k")
    image = torch.rand(1, 3, 64, 64)
    for network in (encoder, reference):
        network.train()  # untrained running statistics would let the activations vanish
    expected = reference.forward_features(2 * image - 1)
    torch.testing.assert_close(encoder(normalize(image))[-1], expected, atol=1e-3, rtol=0)
    encoder.load_state_dict({k: v for k, v in encoder.state_dict().items() if "adapter" not in k})
    torch.testing.assert_close(encoder(image)[-1], reference.forward_features(image))


def test_icnet_gradients_are_bounded_without_depth():
    torch.manual_seed(0)
    network = ICNet(PVT, 0.05, False, reach=1)
    network(torch.randn(1, 3, 64, 64), torch.zeros(1, 3, 64, 64)).logits.mean().backward()
    assert max(p.grad.abs().max() for p in network.encoder.parameters()) < 100


def test_unknown_backbone_error_suggests_name():
    with pytest.raises(UsageError, match="'convnxt_tiny'; did you mean 'convnext_tiny'"):
        ICNet("convnxt_tiny")


def test_backbone_without_features_is_rejected(monkeypatch):
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: torch.nn.Linear(1, 1))
    with pytest.raises(UsageError, match="'resnet18' does not support timm's features_only"):
        CPFP("resnet18")
