"""CPFP: Zhao, Cao, Fan, Cheng, Li and Zhang, "Contrast Prior and Fluid Pyramid Integration for
RGBD Salient Object Detection", CVPR 2019.

The contrast-enhanced nets and the feature-enhanced module follow the paper. It specifies no layer
sizes for the pyramid, so those are taken from the authors' network.
"""

from collections.abc import Sequence
from typing import Literal, get_args

import torch
from torch import Tensor, nn

from depthsal.errors import UsageError, validate_choice
from depthsal.networks.contract import Outputs, validate_inputs
from depthsal.networks.encoder import VGG_CHANNELS
from depthsal.networks.layers import Conv3x3, resize_like, resize_to, scale_channels
from depthsal.networks.multiscale import build_multiscale_encoder
from depthsal.networks.variants import VGG

Modulation = Literal["contrast", "depth", "none"]
Fusion = Literal["fluid", "pyramid", "multiscale", "top"]
type EdgeChannels = tuple[int, int | None]
TIER_CHANNELS: tuple[tuple[tuple[EdgeChannels, EdgeChannels], ...], ...] = (
    (
        ((128, None), (256, 128)),
        ((128, None), (256, 128)),
        ((256, 128), (256, 128)),
        ((256, None), (256, 256)),
    ),
    (((256, 256), (256, 256)),) * 3,
    (((64, 64), (64, 64)),) * 2,
)
"""Per tier and node, finest first: hidden and output channels of the lateral and coarser edges."""
FUSION_INIT_GAIN = 0.5
"""The gain of He initialisation in the fusion, whose sums would increase the activation scale."""


class ContrastEnhancedNet(nn.Sequential):
    """CPFP's contrast-enhanced net (CEN): section 3.1, figure 3.

    It maps depth (B, 1, H, W) to enhanced depth (B, 1, H // 2^`level`, W // 2^`level`) in [0, 1],
    through `level` strided blocks of `channels`. Its loss, equations 1 to 4, is
    `depthsal.training.contrast_loss`.

    >>> ContrastEnhancedNet(level=3)(torch.rand(1, 1, 300, 400)).shape
    torch.Size([1, 1, 37, 50])
    """

    def __init__(self, level: int, channels: int = 32) -> None:
        super().__init__()
        if level < 1:
            raise UsageError(f"level must be at least 1, got {level}")
        for in_channels in [1] + [channels] * (level - 1):
            self.extend([nn.Conv2d(in_channels, channels, 4, 2, 1), nn.ReLU()])
            self.extend([Conv3x3(channels, channels), nn.ReLU()])
        self.extend([Conv3x3(channels, channels), nn.ReLU(), Conv3x3(channels, 1), nn.Sigmoid()])
        _init_he(self, gain=1.0)


def enhance_features(features: Tensor, enhanced_depth: Tensor, scale: float = 1.0) -> Tensor:
    """Apply CPFP's feature-enhanced module (FEM): section 3.1, equation 5, figure 3.

    Return `scale` · (F + F ⊙ E), for `features` F (B, C, h, w) and `enhanced_depth` E (B, 1, h, w).
    """
    return features * (scale + scale * enhanced_depth)


class PyramidEdge(nn.Module):
    """Transforms one input of a node: parallel 1×1 and 3×3 convolutions, then an optional 3×3."""

    def __init__(self, in_channels: int, hidden: int, output: int | None) -> None:
        super().__init__()
        self.point = nn.Conv2d(in_channels, hidden, 1)  # the pointwise branch
        self.spread = Conv3x3(in_channels, hidden)  # the 3×3 branch
        self.out = nn.Sequential(nn.ReLU(), Conv3x3(hidden, output)) if output else nn.Identity()
        self.out_channels = output or hidden

    def forward(self, x: Tensor) -> Tensor:
        return self.out(self.point(x) + self.spread(x))


class PyramidNode(nn.ModuleList):
    """Sums the outputs of its edges, at the resolution of the first."""

    def forward(self, inputs: list[Tensor]) -> Tensor:
        total, *coarser = (edge(x) for edge, x in zip(self, inputs, strict=False))
        for summand in coarser:
            total = total + resize_like(summand, total)
        return total


class FluidPyramid(nn.Module):
    """CPFP's fluid pyramid integration, with the output head: section 3.2, figure 3.

    Each tier has one node fewer than the tier below. A node sums the node below it and all coarser
    ones, or only the next if not `fluid` (the plain pyramid of figure 5). `channels` are those of
    the five input levels, and `width` scales the pyramid's own.

    >>> levels = [torch.rand(1, 8, size, size) for size in (32, 16, 8, 4, 2)]
    >>> FluidPyramid([8] * 5, width=0.1)(levels, (64, 64)).shape
    torch.Size([1, 1, 64, 64])
    """

    def __init__(
        self, channels: Sequence[int] = VGG_CHANNELS, width: float = 1, fluid: bool = True
    ) -> None:
        super().__init__()
        if len(channels) != 5:
            raise UsageError(f"channels must have a value for each of 5 levels, got {channels}")
        # Downsamples the finest level to the resolution of the next.
        self.first = Conv3x3(channels[0], scale_channels(128, width), stride=2)
        channels = [self.first.out_channels, *channels[1:]]
        self.tiers = nn.ModuleList()  # the pyramid layers, each a list of nodes
        for tier in TIER_CHANNELS:
            nodes, node_channels = nn.ModuleList(), []
            for index, (lateral, coarser) in enumerate(tier):
                inputs = channels[index:] if fluid else channels[index : index + 2]
                edges = [
                    PyramidEdge(c, scale_channels(hid, width), out and scale_channels(out, width))
                    for c, (hid, out) in zip(inputs, [lateral] + [coarser] * 4, strict=False)
                ]
                nodes.append(PyramidNode(edges))
                node_channels.append(edges[0].out_channels)
            self.tiers.append(nodes)
            channels = node_channels
        dim = channels[0]
        self.before = Conv3x3(dim, dim)  # before and after the final upsampling
        self.after = nn.Sequential(nn.ReLU(), Conv3x3(dim, dim), nn.Conv2d(dim, 1, 1))
        _init_he(self, gain=FUSION_INIT_GAIN)

    def forward(self, levels: Sequence[Tensor], shape: Sequence[int]) -> Tensor:
        """Map five `levels` (B, C, h, w), at strides 2 to 32, to logits (B, 1, *`shape`)."""
        height, width = levels[1].shape[-2:]
        nodes = [self.first(levels[0])[..., :height, :width], *levels[1:]]
        for tier in self.tiers:
            nodes = [node(nodes[index:]) for index, node in enumerate(tier.children())]
        return self.after(resize_to(self.before(nodes[0] + nodes[1]), shape))


class ConcatFusion(nn.Module):
    """The paper's baselines: a 1×1 convolution over the top `level_count` levels, upsampled."""

    def __init__(self, channels: list[int], level_count: int) -> None:
        super().__init__()
        self.level_count = level_count
        self.head = nn.Conv2d(sum(channels[-level_count:]), 1, 1)
        _init_he(self, gain=FUSION_INIT_GAIN)

    def forward(self, levels: Sequence[Tensor], shape: Sequence[int]) -> Tensor:
        levels = levels[-self.level_count :]
        features = torch.cat([resize_like(x, levels[0]) for x in levels], 1)
        return resize_to(self.head(features), shape)


class CPFP(nn.Module):
    """One encoder whose levels are modulated by enhanced depth, and fused by a pyramid.

    The defaults are the paper's network (figure 3), with ImageNet's VGG-16. `backbone` is any timm
    model with `features_only`. `width` scales the channels outside the encoder, and a 1×1
    convolution projects any encoder level that has more.
    `modulation` ("contrast", "depth" or "none") and `fusion` ("fluid", "pyramid", "multiscale" or
    "top") select the paper's ablations.

    The FEM multiplies features by 1 to 2, which a backbone with batch norms was not trained for.
    `centred` divides by the mean of that range, a constant that the next layer could absorb.
    """

    def __init__(
        self,
        backbone: str = VGG,
        width: float = 1,
        pretrained: bool = True,
        *,
        centred: bool = False,
        modulation: Modulation = "contrast",
        fusion: Fusion = "fluid",
    ) -> None:
        super().__init__()
        validate_choice("modulation", modulation, get_args(Modulation))
        validate_choice("fusion", fusion, get_args(Fusion))
        self.modulation = modulation
        self.scale = 1 / 1.5 if centred else 1.0
        self.encoder = build_multiscale_encoder(backbone, pretrained)
        self.enhancers = nn.ModuleList(  # one CEN per encoder level
            ContrastEnhancedNet(level, scale_channels(32, width))
            for level in range(1, 6)
            if modulation == "contrast"
        )
        max_channels = (scale_channels(c, width) for c in VGG_CHANNELS)
        channels = list(map(min, self.encoder.channels, max_channels, strict=True))
        self.adapters = nn.ModuleList(
            nn.Identity() if c_in == c_out else nn.Conv2d(c_in, c_out, 1)
            for c_in, c_out in zip(self.encoder.channels, channels, strict=True)
        )
        self.fusion = (
            FluidPyramid(channels, width, fluid=fusion == "fluid")
            if fusion in ("fluid", "pyramid")
            else ConcatFusion(channels, 5 if fusion == "multiscale" else 1)
        )

    def forward(self, rgb: Tensor, depth: Tensor) -> Outputs:
        """Map `rgb` (B, 3, H, W) and `depth` (B, 1, H, W; 1 is near) to `logits` and `enhanced`."""
        validate_inputs(rgb, depth, "nearness", channels=1, stride=1)
        enhanced_depths = [enhancer(depth) for enhancer in self.enhancers]

        def modulate(index: int, features: Tensor) -> Tensor:
            if self.modulation == "none":
                return features
            weights = enhanced_depths[index] if enhanced_depths else depth
            return enhance_features(features, resize_like(weights, features), self.scale)

        levels = zip(self.adapters, self.encoder(rgb, modulate), strict=True)
        logits = self.fusion([adapter(features) for adapter, features in levels], rgb.shape[2:])
        return Outputs(logits, enhanced=enhanced_depths)


def _init_he(module: nn.Module, gain: float) -> None:
    """Apply He initialisation, which preserves the activation scale without normalisation."""
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d) and layer.bias is not None:
            nn.init.normal_(layer.weight, std=gain * (2 / layer.weight[0].numel()) ** 0.5)
            nn.init.zeros_(layer.bias)
