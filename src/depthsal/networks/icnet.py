"""ICNet: Li, Liu and Ling, "Information Conversion Network for RGB-D Based Salient Object
Detection", IEEE TIP 2020.

The paper mentions no normalisation. The authors' network applies instance normalisation after each
convolution, and so does this one.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from depthsal.errors import UsageError
from depthsal.networks.contract import Outputs, validate_inputs
from depthsal.networks.encoder import VGG_CHANNELS, Encoder, StagedEncoder
from depthsal.networks.layers import Conv3x3, resize_like, resize_to, scale_channels
from depthsal.networks.multiscale import build_multiscale_encoder
from depthsal.networks.variants import VGG

DECODER_CHANNELS = ((512, 512, 512), (512, 512, 256), (256, 256, 128), (128, 64), (64,))
"""The output channels of the convolutions of each decoder level, from level 5 to level 1."""


class ConvNormAct(nn.Sequential):
    """ICNet's building block: a 3×3 convolution, an instance norm and the activation `act`.

    It maps (B, `in_channels`, H, W) to (B, `channels`, H, W). The paper omits the norm.
    """

    def __init__(self, in_channels: int, channels: int, act: type[nn.Module] = nn.ReLU) -> None:
        conv = Conv3x3(in_channels, channels)
        super().__init__(conv, nn.InstanceNorm2d(channels, affine=True), act())


def compute_correlations(a: Tensor, b: Tensor, radius: int) -> tuple[Tensor, Tensor]:
    """Return FlowNet's correlation of `a` with `b` and of `b` with `a`, from one matrix product.

    This is the correlation of ICNet's ICM (section III-B). `a` and `b` are (B, C, H, W). With
    n = 2·radius + 1, each result is (B, n², H, W). Channel n·(dy + radius) + (dx + radius) is the
    mean over channels of a[y, x]·b[y + dy, x + dx], and 0 where that is out of bounds.
    """
    _, channels, height, width = a.shape
    products = a.flatten(2).transpose(1, 2) @ b.flatten(2) / channels  # (B, pixel of a, pixel of b)

    shifts = torch.arange(-radius, radius + 1, device=a.device)
    y = torch.arange(height, device=a.device).view(1, 1, -1, 1)
    x = torch.arange(width, device=a.device).view(1, 1, 1, -1)
    to_y, to_x = y + shifts.view(-1, 1, 1, 1), x + shifts.view(1, -1, 1, 1)
    in_bounds = (to_y >= 0) & (to_y < height) & (to_x >= 0) & (to_x < width)
    area = height * width
    index = torch.where(in_bounds, (y * width + x) * area + to_y * width + to_x, area * area)

    def gather_shifts(matrix: Tensor) -> Tensor:
        padded = functional.pad(matrix.flatten(1), (0, 1))
        return padded.index_select(1, index.flatten()).unflatten(1, (-1, height, width))

    return gather_shifts(products), gather_shifts(products.transpose(1, 2))


class DepthWeightedCombination(nn.Module):
    """ICNet's cross-modal depth-weighted combination (CDC): section III-C, equation 2, figure 3.

    It returns `[R + R ⊙ G, D]` for the RGB features R and the depth features D, where the gate is
    `G = sigmoid(norm(conv(D)))`. `weighting=False` returns `[R, D]`, the ablation w/o DW.

    >>> DepthWeightedCombination(8)(torch.rand(1, 8, 6, 6), torch.rand(1, 8, 6, 6)).shape
    torch.Size([1, 16, 6, 6])
    """

    def __init__(self, channels: int, weighting: bool = True) -> None:
        super().__init__()
        self.gate = ConvNormAct(channels, channels, nn.Sigmoid) if weighting else None

    def forward(self, rgb: Tensor, depth: Tensor) -> Tensor:
        """Map `rgb` and `depth`, each (B, `channels`, H, W), to (B, 2·`channels`, H, W)."""
        if self.gate is not None:
            rgb = rgb + rgb * self.gate(depth)
        return torch.cat([rgb, depth], 1)


class InformationConversion(nn.Module):
    """ICNet's information conversion module (ICM): section III-B, equation 1, figure 3.

    It fuses the top RGB features R and depth features D into `[cor, con]`, where
    `cor = ConvNormAct([corr(R, D), corr(D, R)])` and `con = ConvNormAct([D, R])`. `radius` is the
    correlation's maximum displacement. `correlation=False` and `concatenation=False` each omit one
    branch: the ablations w/o COR and w/o CON.

    >>> InformationConversion(8, radius=2)(torch.rand(1, 8, 6, 6), torch.rand(1, 8, 6, 6)).shape
    torch.Size([1, 16, 6, 6])
    """

    def __init__(
        self, channels: int, radius: int = 15, correlation: bool = True, concatenation: bool = True
    ) -> None:
        super().__init__()
        if not (correlation or concatenation):
            raise UsageError("the ICM requires correlation=True or concatenation=True")
        self.radius = radius
        self.correlation = ConvNormAct(2 * (2 * radius + 1) ** 2, channels) if correlation else None
        self.concatenation = ConvNormAct(2 * channels, channels) if concatenation else None
        self.out_channels = channels * (correlation + concatenation)
        """The output's channel count: `channels` per branch."""

    def forward(self, rgb: Tensor, depth: Tensor) -> Tensor:
        """Map `rgb` and `depth`, each (B, `channels`, H, W), to (B, `out_channels`, H, W)."""
        branches = []
        if self.correlation is not None:
            cost_volume = torch.cat(compute_correlations(rgb, depth, self.radius), 1)
            branches.append(self.correlation(cost_volume))
        if self.concatenation is not None:
            branches.append(self.concatenation(torch.cat([depth, rgb], 1)))
        return torch.cat(branches, 1)


class ICNet(nn.Module):
    """A Siamese encoder for the RGB image and its HHA, five CDC blocks, the ICM and a decoder.

    This is figure 3 of the paper. The decoder and its deep supervision are section III-D and
    equation 3.

    The defaults are the paper's network, with ImageNet's VGG-16. `width` scales the channels
    outside the encoder, and a 1×1 convolution projects each encoder level to them. `reach` is the
    correlation's maximum displacement (15 is a 31×31 window). `backbone` is any timm model with
    `features_only`. `dropout` precedes each transposed convolution. The boolean keyword options
    select, in order, the paper's ablations w/o Depth, SW, COR, CON, CDC, DW and DS.
    """

    def __init__(
        self,
        backbone: str = VGG,
        width: float = 1,
        pretrained: bool = True,
        *,
        reach: int = 15,
        dropout: float = 0.5,
        depth: bool = True,
        shared_weights: bool = True,
        correlation: bool = True,
        concatenation: bool = True,
        combination: bool = True,
        weighting: bool = True,
        deep_supervision: bool = True,
    ) -> None:
        super().__init__()
        self.encoder = build_multiscale_encoder(backbone, pretrained, icnet_style=True)
        self.depth_encoder = (
            None if shared_weights else build_multiscale_encoder(backbone, False, icnet_style=True)
        )
        # Missing depth is all zeros. Instance norms and layer norms would amplify its rounding
        # errors and gradients, so the RGB image replaces it, except in a CNN with batch norms.
        is_vgg = self.encoder.strides[0] == 1
        self.replaces_missing_depth = is_vgg or not isinstance(self.encoder, StagedEncoder)
        channels = [scale_channels(c, width) for c in VGG_CHANNELS]
        self.channels = channels
        """The channel count of each stream at the five levels, finest first."""
        self.adapters = nn.ModuleList(
            _build_adapter(c_in, c_out) if combination or level == 4 else nn.Identity()
            for level, (c_in, c_out) in enumerate(zip(self.encoder.channels, channels, strict=True))
        )
        icm_arguments = channels[-1], reach, correlation, concatenation
        self.conversion = InformationConversion(*icm_arguments) if depth else None
        self.combinations = nn.ModuleList(  # the CDC blocks
            DepthWeightedCombination(c, weighting) for c in channels if depth and combination
        )

        stream_count = 1 if not depth else 2 if combination else 0
        c_out = self.conversion.out_channels if self.conversion else 0
        self.decoder = nn.ModuleList()
        side_channels = [channels[-1]]
        for level, (skip, convs) in enumerate(zip(channels[::-1], DECODER_CHANNELS, strict=True)):
            sizes = [c_out + stream_count * skip, *(scale_channels(c, width) for c in convs)]
            c_out = sizes[-1]
            stage = nn.Sequential(*(ConvNormAct(*pair) for pair in pairwise(sizes)))
            if level < 4:
                stage.extend([nn.Dropout(dropout), nn.ConvTranspose2d(c_out, c_out, 2, 2)])
                side_channels.append(c_out)
            self.decoder.append(stage)
        self.head = Conv3x3(c_out, 2)
        # The side-output heads, for deep supervision.
        self.sides = nn.ModuleList(Conv3x3(c, 2) for c in side_channels if deep_supervision)

        for name, module in self.named_children():
            if name != "encoder" or not pretrained:
                module.apply(_init_xavier)

    def forward(self, rgb: Tensor, depth: Tensor) -> Outputs:
        """Map `rgb` and the HHA `depth`, each (B, 3, H, W), to SS6 (`logits`) and SS1 to SS5.

        H and W must be multiples of the encoder's last stride: 16 for VGG, and 32 for others.
        """
        validate_inputs(rgb, depth, "HHA", channels=3, stride=self.encoder.strides[-1])
        rgb_levels = self._encode_levels(self.encoder, rgb)
        previous, skips = [], [[level] for level in rgb_levels]
        if self.conversion is not None:
            if self.replaces_missing_depth:
                depth = torch.where(depth.abs().amax((1, 2, 3), keepdim=True) > 0, depth, rgb)
            depth_levels = self._encode_levels(self.depth_encoder or self.encoder, depth)
            previous = [self.conversion(rgb_levels[-1], depth_levels[-1])]
            skips = [[] for _ in rgb_levels]
            for level, combine in enumerate(self.combinations):
                skips[level] = [combine(rgb_levels[level], depth_levels[level])]

        supervised = [rgb_levels[-1]]
        for stage, skip in zip(self.decoder, skips[::-1], strict=True):
            # At level 5 this is [MC, DW_5], the reverse of the paper's. Stored weights rely on it.
            previous = [stage(torch.cat(previous + skip, 1))]
            supervised += previous
        side_outputs = [_to_logit(head(x)) for head, x in zip(self.sides, supervised, strict=False)]
        return Outputs(resize_like(_to_logit(self.head(supervised[-1])), rgb), side_outputs)

    def _encode_levels(self, encoder: Encoder, image: Tensor) -> list[Tensor]:
        """Return the projected levels of `image`. Unpadded convolutions make resizing necessary."""
        levels = zip(self.adapters, encoder(image), encoder.strides, strict=True)
        return [
            resize_to(adapter(features), [size // stride for size in image.shape[2:]])
            for adapter, features, stride in levels
        ]


def _build_adapter(in_channels: int, channels: int) -> nn.Module:
    if in_channels == channels:
        return nn.Identity()
    return nn.Sequential(nn.Conv2d(in_channels, channels, 1), nn.GroupNorm(1, channels), nn.ReLU())


def _to_logit(class_scores: Tensor) -> Tensor:
    """Return the logit whose sigmoid equals the softmax of `class_scores` (B, 2, h, w)."""
    return class_scores[:, 1:] - class_scores[:, :1]


def _init_xavier(layer: nn.Module) -> None:
    """Apply Caffe's Xavier initialisation to `layer`: uniform in ±√(3 / fan-in)."""
    if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
        nn.init.kaiming_uniform_(layer.weight, nonlinearity="linear")
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)
