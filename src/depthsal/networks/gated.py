"""The depth stream and the gated decoder of `accurate` and `fast`.

As in ICNet's CDC block, depth features gate the RGB features at each level. As in CPFP, a
contrast-enhanced depth map is learned with the contrast loss. In addition, the decoder's features
gate the depth features, so that it can ignore a depth map that contradicts them.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from depthsal.networks.contract import Outputs
from depthsal.networks.layers import Conv3x3, ConvBNReLU, SmallEncoder, resize_like


class DepthStream(nn.Module):
    """Maps depth and its validity flag (B, 2, H, W) to four feature levels and enhanced depth."""

    def __init__(self, channels: Sequence[int]) -> None:
        super().__init__()
        dim = channels[3]
        self.stream = SmallEncoder(2, channels)  # the depth encoder
        # Dilated convolutions that enlarge the receptive field.
        self.context = nn.Sequential(*(ConvBNReLU(dim, dim, dilation=d) for d in (2, 4)))
        self.down = nn.Conv2d(dim, channels[1], 1)  # the top-down projection
        # The head that predicts the contrast-enhanced depth map.
        self.enhancer = nn.Sequential(nn.ReLU(), Conv3x3(channels[1], 1), nn.Sigmoid())

    def forward(self, depth: Tensor) -> tuple[list[Tensor], Tensor]:
        levels = self.stream(depth)
        levels[3] = levels[3] + self.context(levels[3])
        return levels, self.enhancer(levels[1] + resize_like(self.down(levels[3]), levels[1]))


class GatedFusion(nn.Module):
    """A decoder stage that upsamples `x` and fuses the RGB and depth skip features into it."""

    def __init__(
        self, in_channels: int, rgb_channels: int, depth_channels: int, channels: int, blocks: int
    ) -> None:
        super().__init__()
        self.above = nn.Conv2d(in_channels, channels, 1)  # projects the coarser stage
        self.trust = nn.Conv2d(in_channels, 1, 1)  # the confidence in depth, per pixel
        self.colour = ConvBNReLU(rgb_channels, channels, 1)  # the RGB skip projection
        self.gate = nn.Conv2d(depth_channels, channels, 1)  # gates the RGB features by depth
        self.depth = nn.Conv2d(depth_channels, channels, 1)  # the depth skip projection
        # The residual fusion block.
        self.mix = nn.Sequential(*(ConvBNReLU(channels, channels) for _ in range(blocks)))

    def forward(self, x: Tensor, rgb_skip: Tensor, depth_skip: Tensor) -> Tensor:
        depth_skip = depth_skip * resize_like(self.trust(x).sigmoid(), depth_skip)
        rgb_skip = self.colour(rgb_skip) * (1 + self.gate(depth_skip).sigmoid())
        x = resize_like(self.above(x), rgb_skip)
        return x + self.mix(x + rgb_skip + self.depth(depth_skip))


class GatedDecoder(nn.Module):
    """Decodes the coarsest features through skip connections, which are listed finest first.

    With `subpixel`, each pixel of the finest level predicts 2×2 logits instead of one.
    """

    def __init__(
        self,
        top_channels: int,
        rgb_channels: Sequence[int],
        depth_channels: Sequence[int],
        channels: Sequence[int],
        subpixel: bool,
    ) -> None:
        super().__init__()
        in_channels = [*channels[1:], top_channels]
        blocks = [1] + [2] * (len(channels) - 1)  # the finest level is the most expensive
        stages = zip(in_channels, rgb_channels, depth_channels, channels, blocks, strict=True)
        # The decoder stages, coarsest first; `heads` are their side-output heads.
        self.steps = nn.ModuleList(GatedFusion(*stage) for stage in reversed(list(stages)))
        self.heads = nn.ModuleList(nn.Conv2d(c, 1, 1) for c in reversed(in_channels))
        self.head = Conv3x3(channels[0], 4 if subpixel else 1)
        self.shuffle = nn.PixelShuffle(2) if subpixel else nn.Identity()

    def forward(
        self, x: Tensor, rgb_levels: Sequence[Tensor], depth_levels: Sequence[Tensor], rgb: Tensor
    ) -> Outputs:
        side_outputs = []
        stages = zip(self.steps, self.heads, rgb_levels[::-1], depth_levels[::-1], strict=True)
        for stage, head, *skips in stages:
            side_outputs.append(head(x))
            x = stage(x, *skips)
        # Upsampling the logits in bf16 would cause visible banding.
        return Outputs(resize_like(self.shuffle(self.head(x).to(torch.float32)), rgb), side_outputs)
