"""`refiner-lite`: a matting network at a quarter of the cost, for video and large images.

It has no pretrained encoder and locates the boundary from colours alone. It corrects errors of a
few pixels in the coarse mask, and follows the mask otherwise.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from depthsal.networks.contract import Outputs
from depthsal.networks.layers import ConvBNReLU, init_to_zero, scale_channels
from depthsal.networks.refiner import compute_local_means, fit_colour_line


class RefinerLite(nn.Module):
    """Takes the inputs of `Refiner` and ignores `backbone`. Exports accept any multiples of 16.

    `depth` is encoded as "nearness": normalized inverse depth and a presence flag (B, 2, H, W).
    `width` is the channel multiplier.
    """

    def __init__(self, backbone: str, width: float, pretrained: bool) -> None:
        super().__init__()
        channels = [scale_channels(c, width) for c in (16, 32, 32, 64)]
        fine_channels = channels[0]
        stem = nn.Conv2d(7, fine_channels, 4, 2, 1, bias=False)
        # The input stem.
        self.pixels = nn.Sequential(stem, nn.BatchNorm2d(fine_channels), nn.ReLU())
        self.down = nn.ModuleList(  # the encoder stages
            nn.Sequential(ConvBNReLU(c_in, c, stride=2), *(ConvBNReLU(c, c) for _ in range(level)))
            for level, (c_in, c) in enumerate(pairwise(channels))
        )
        self.up = nn.ModuleList(  # the decoder stages
            ConvBNReLU(c_in, c_out, kernel=1 if c_in == channels[3] else 3)
            for c_in, c_out in pairwise([*channels[::-1], fine_channels])
        )
        self.sides = nn.Conv2d(fine_channels, 1, 1)  # the side-output head
        self.head = init_to_zero(nn.Conv2d(fine_channels, 8, 1))

    def forward(self, rgb: Tensor, depth: Tensor, coarse: Tensor) -> Outputs:
        with torch.autocast(rgb.device.type, enabled=False):
            downsampled = _rescale(rgb, 1 / 4), _rescale(coarse, 1 / 4)
            slope, offset, _ = fit_colour_line(*compute_local_means(*downsampled, radius=1.5))
            alpha = (_rescale(slope, 4) * rgb).sum(1, keepdim=True) + _rescale(offset, 4)
            colour_logits, coarse_logits = (4 * alpha - 2).clamp(-3, 3), 4 * coarse - 2
        levels = [self.pixels(torch.cat([rgb, colour_logits, coarse_logits, depth], 1))]
        for stage in self.down:
            levels.append(stage(levels[-1]))
        x = self.up[0](levels.pop())
        for stage in self.up[1:]:
            previous, x = x, stage(_rescale(x, 2) + levels.pop())
        offset, gain = functional.pixel_shuffle(self.head(x).to(torch.float32), 2).split(1, 1)
        logits = 2 * coarse_logits + 2 * offset + gain * colour_logits
        return Outputs(logits, [self.sides(previous)])


def _rescale(x: Tensor, factor: float) -> Tensor:
    return functional.interpolate(x, scale_factor=factor, mode="bilinear")
