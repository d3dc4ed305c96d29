"""A timm CNN split into five stages, so that a network can read or modify their features."""

import difflib
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import timm
import torch
from torch import Tensor, nn

from depthsal.errors import DepthsalError, UsageError
from depthsal.networks.exposure import IMAGENET_MEAN, IMAGENET_STD

VGG_CHANNELS = (64, 128, 256, 512, 512)
STRIDES: tuple[int, ...] = (2, 4, 8, 16, 32)

type Modulator = Callable[[int, Tensor], Tensor]
"""Maps a level's index (0 to 4) and its features (B, C, h, w) to features of the same shape."""


def keep_features(index: int, features: Tensor) -> Tensor:
    return features


def load_backbone(name: str, pretrained: bool, **options: Any) -> Any:
    """Build the timm model `name`, with published weights if `pretrained`, else random ones."""
    if not timm.is_model(name):
        matches = difflib.get_close_matches(name.lower(), timm.list_models(), n=1)
        hint = f"did you mean '{matches[0]}'?" if matches else "see timm.list_models()"
        raise UsageError(f"unknown timm backbone '{name}'; {hint}")
    failure = f"cannot load the pretrained weights of the backbone '{name}'"
    try:
        return timm.create_model(name, pretrained=pretrained, num_classes=0, **options)
    except OverflowError as error:
        raise DepthsalError(
            f"{failure}: the timeout in HF_HUB_ETAG_TIMEOUT or HF_HUB_DOWNLOAD_TIMEOUT is too "
            "large; unset the variable, or set it to a number of seconds such as 60"
        ) from error
    except (OSError, RuntimeError) as error:
        raise DepthsalError(f"{failure}: {error}") from error


class DepthwiseConv2d(nn.Conv2d):
    """A convolution that stays in float32 under CPU autocast, where bf16 backward is far slower."""

    def forward(self, input: Tensor) -> Tensor:
        if not torch.is_autocast_enabled("cpu"):
            return super().forward(input)
        with torch.autocast("cpu", enabled=False):
            return super().forward(input.float()).to(input.dtype)


class InputNormalization(nn.Module):
    """Converts an ImageNet-normalized image to a backbone's own `mean` and `std`."""

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        statistics = torch.tensor([IMAGENET_MEAN, IMAGENET_STD, mean, std])[..., None, None]
        source_mean, source_std, target_mean, target_std = statistics
        self.scale = nn.Buffer(source_std / target_std)
        self.shift = nn.Buffer((source_mean - target_mean) / target_std)

    def forward(self, image: Tensor) -> Tensor:
        return image * self.scale + self.shift

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        # A checkpoint without these buffers was trained without the conversion.
        state_dict.setdefault(f"{prefix}scale", torch.ones_like(self.scale))
        state_dict.setdefault(f"{prefix}shift", torch.zeros_like(self.shift))
        super()._load_from_state_dict(state_dict, prefix, *args)


def build_input_adapter(model: Any, accepts_any_size: bool = False) -> nn.Sequential:
    """Return layers that convert an image to the timm `model`'s normalization and fixed size."""
    config, adapter = model.pretrained_cfg, nn.Sequential()
    if (tuple(config["mean"]), tuple(config["std"])) != (IMAGENET_MEAN, IMAGENET_STD):
        adapter.append(InputNormalization(config["mean"], config["std"]))
    input_size = config["input_size"]  # (3, height, width)
    is_fixed = config.get("fixed_input_size") or config.get("min_input_size") == input_size
    if is_fixed and not accepts_any_size:
        adapter.append(nn.Upsample(tuple(input_size[1:]), mode="bilinear"))
    return adapter


class Encoder(nn.Module):
    """Maps an image to five feature levels with `channels`, at `strides`.

    If `pretrained`, batch norm statistics are frozen. None is then pooled over samples or over the
    two streams of a Siamese encoder, so results do not depend on how a batch is split.
    """

    def __init__(
        self,
        submodules: Mapping[str, nn.Module],
        channels: Sequence[int],
        pretrained: bool,
        strides: Sequence[int] = STRIDES,
    ) -> None:
        super().__init__()
        for name, submodule in submodules.items():
            self.add_module(name, submodule)
        for layer in self.modules():
            # Only the 3×3 kernel at stride 1 has a fast backward pass in bf16.
            is_depthwise = type(layer) is nn.Conv2d and layer.groups > 1
            if is_depthwise and (layer.kernel_size, layer.stride) != ((3, 3), (1, 1)):
                layer.__class__ = DepthwiseConv2d
        self.channels, self.strides = list(channels), strides
        self.pretrained = nn.Buffer(torch.tensor(pretrained))
        super().train(not pretrained)

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and not self.pretrained)


class StagedEncoder(Encoder, nn.ModuleList):
    """An encoder that is a list of its stages, each at half the resolution of the previous one."""

    def forward(self, x: Tensor, modulate: Modulator = keep_features) -> list[Tensor]:
        return [x := modulate(index, stage(x)) for index, stage in enumerate(self)]


def build_encoder(backbone: str, pretrained: bool, *, icnet_style: bool = False) -> StagedEncoder:
    """Split the timm model `backbone` into its five stages.

    The papers split VGG differently. CPFP reads each block after its pooling layer. ICNet
    (`icnet_style`) reads it before, and has an instance norm after each convolution.
    """
    model, strides = load_backbone(backbone, pretrained), STRIDES
    if isinstance(model, timm.models.VGG):
        stages, channels = _split_vgg(model.features, icnet_style), list(VGG_CHANNELS)
        strides = (1, *STRIDES[:-1]) if icnet_style else STRIDES
    elif stages := split_stages(model):
        channels = [level["num_chs"] for level in model.feature_info]
    else:
        raise UsageError(f"backbone '{backbone}' is not a sequence of stages at strides 2 to 32")
    # Layers are named by their index, which is a checkpoint key, so the adapter has its own name.
    named_stages = [[(str(i), layer) for i, layer in enumerate(layers)] for layers in stages]
    named_stages[0].insert(0, ("input_adapter", build_input_adapter(model)))
    submodules = {str(i): nn.Sequential(OrderedDict(s)) for i, s in enumerate(named_stages)}
    return StagedEncoder(submodules, channels, pretrained, strides)


def split_stages(model: nn.Module) -> list[list[nn.Module]]:
    """Return the layers of each stage of the timm `model`, or [] unless they are at `STRIDES`."""
    levels = list(getattr(model, "feature_info", []))
    output_layers = [level["module"] for level in levels]
    stages: list[list[nn.Module]] = [[]]
    for name, layer in _iterate_layers(model, output_layers):
        stages[-1].append(layer)
        if name in output_layers:
            stages.append([])
    is_valid = tuple(level["reduction"] for level in levels) == STRIDES and len(stages) == 6
    return stages[:5] if is_valid else []


def _iterate_layers(
    model: nn.Module, output_layers: list[str], parent_prefix: str = ""
) -> Iterator[tuple[str, nn.Module]]:
    """Yield the named children of `model`, expanding sequences that contain `output_layers`."""
    for name, layer in model.named_children():
        prefix = f"{parent_prefix}{name}."
        if isinstance(layer, nn.Sequential) and any(n.startswith(prefix) for n in output_layers):
            yield from _iterate_layers(layer, output_layers, prefix)
        else:
            yield parent_prefix + name, layer


def _split_vgg(layers: nn.Sequential, icnet_style: bool) -> list[list[nn.Module]]:
    stages: list[list[nn.Module]] = [[]]
    for layer in layers:
        if isinstance(layer, nn.MaxPool2d):
            stages.append([])
            stages[-1 if icnet_style else -2].append(layer)
        else:
            stages[-1].append(layer)
        if icnet_style and isinstance(layer, nn.Conv2d):
            stages[-1].append(nn.InstanceNorm2d(layer.out_channels, affine=True))
    return stages[:5]
