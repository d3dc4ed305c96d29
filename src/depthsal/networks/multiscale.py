"""Five feature levels from any timm backbone that supports `features_only`."""

import inspect
from math import ceil
from typing import Any

import timm
import torch
from timm.models import FeatureListNet
from torch import Tensor, nn

from depthsal.errors import UsageError
from depthsal.networks.encoder import (
    STRIDES,
    Encoder,
    Modulator,
    build_encoder,
    build_input_adapter,
    keep_features,
    load_backbone,
    split_stages,
)
from depthsal.networks.layers import Conv3x3, resize_to

STEM_CHANNELS = 32
DYNAMIC_SIZE_OPTIONS = {"strict_img_size": False, "dynamic_img_size": True, "dynamic_img_pad": True}
"""The constructor options with which timm's transformers accept any input size."""


class FeatureEncoder(Encoder):
    """Adapts `backbone`, a timm model with `features_only`, to five levels at `STRIDES`.

    `indices` selects the backbone's output for each of the last four or five levels. With four, a
    new convolutional `stem` computes the first level.
    """

    backbone: Any
    input_adapter: nn.Module
    stem: nn.Module

    def __init__(
        self, input_adapter: nn.Module, backbone: Any, indices: list[int], pretrained: bool
    ) -> None:
        channels = [backbone.feature_info.channels()[index] for index in indices]
        submodules = {"input_adapter": input_adapter, "backbone": backbone}
        if len(indices) < len(STRIDES):
            channels.insert(0, STEM_CHANNELS)
            submodules["stem"] = _build_stem()
        super().__init__(submodules, channels, pretrained)
        self.indices = indices
        self.is_channels_last = getattr(backbone, "output_fmt", None) == "NHWC"
        has_repeats = len(set(indices)) < len(indices)
        self.is_sequential = isinstance(backbone, FeatureListNet) and not has_repeats

    def forward(self, image: Tensor, modulate: Modulator = keep_features) -> list[Tensor]:
        # Many backbones require multiples of their last stride.
        height, width = ((size + 31) // 32 * 32 for size in image.shape[2:])
        image = resize_to(image, (height, width))
        levels = [modulate(0, self.stem(image))] if len(self.indices) < len(STRIDES) else []

        def append_level(output: Tensor) -> Tensor:
            features = output.permute(0, 3, 1, 2) if self.is_channels_last else output
            levels.append(features := modulate(len(levels), features))
            return features.permute(0, 2, 3, 1) if self.is_channels_last else features

        x = self.input_adapter(image)
        if self.is_sequential:  # each stage reads the modulated output of the previous one
            for name, layer in self.backbone.items():
                x = layer(x)
                if name in self.backbone.return_layers:
                    x = append_level(x) if isinstance(x, Tensor) else [append_level(x[0]), *x[1:]]
        else:
            outputs = self.backbone(x)
            for index in self.indices:
                append_level(outputs[index])
        shapes = [(height // stride, width // stride) for stride in STRIDES]
        return list(map(resize_to, levels, shapes, strict=True))


def build_multiscale_encoder(
    backbone: str, pretrained: bool = True, *, icnet_style: bool = False
) -> Encoder:
    """Return the encoder of ICNet (section III-A 1, figure 3) and CPFP, for any timm `backbone`.

    `encoder(image)` maps an ImageNet-normalized image (B, 3, H, W) to a list of five levels. Level
    i is (B, `encoder.channels[i]`, h, w), at the nominal stride `encoder.strides[i]`: 2 to 32. With
    `icnet_style`, VGG has instance norms and strides 1 to 16. `encoder(image, modulate)` replaces
    each level by `modulate(i, features)`, which the next stage reads if the backbone is sequential.

    >>> encoder = build_multiscale_encoder("convnext_atto", pretrained=False)
    >>> [tuple(level.shape[1:]) for level in encoder(torch.rand(1, 3, 64, 64))]
    [(32, 32, 32), (40, 16, 16), (80, 8, 8), (160, 4, 4), (320, 2, 2)]
    """
    with torch.device("meta"):
        model = load_backbone(backbone, pretrained=False)
    if isinstance(model, timm.models.VGG) or split_stages(model):
        return build_encoder(backbone, pretrained, icnet_style=icnet_style)
    if not (feature_info := list(getattr(model, "feature_info", []))):
        raise UsageError(f"backbone '{backbone}' does not support timm's features_only")
    selected = _select_outputs(feature_info)
    out_indices = sorted(set(selected))
    parameters = inspect.signature(type(model)).parameters
    options = {key: value for key, value in DYNAMIC_SIZE_OPTIONS.items() if key in parameters}
    return FeatureEncoder(
        build_input_adapter(model, accepts_any_size=bool(options)),
        load_backbone(backbone, pretrained, features_only=True, out_indices=out_indices, **options),
        [out_indices.index(index) for index in selected],
        pretrained,
    )


def _select_outputs(feature_info: list[dict[str, Any]]) -> list[int]:
    """Return the index of the last output at each of `STRIDES`, or else four evenly spaced ones."""
    last_index = {info["reduction"]: i for i, info in enumerate(feature_info) if info["module"]}
    if last_index.keys() >= set(STRIDES[1:]):
        return [last_index[stride] for stride in STRIDES if stride in last_index]
    return [ceil(len(feature_info) * quarter / 4) - 1 for quarter in range(1, 5)]


def _build_stem() -> nn.Sequential:
    stem = nn.Sequential()
    for in_channels, stride in ((3, 2), (STEM_CHANNELS, 1)):
        convolution = Conv3x3(in_channels, STEM_CHANNELS, stride)
        stem.extend([convolution, nn.GroupNorm(1, STEM_CHANNELS), nn.ReLU()])
    return stem
