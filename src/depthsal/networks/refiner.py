"""`refiner`: a matting network that predicts alpha from an image patch and a coarse mask.

The mask yields local means of the foreground and the background. The network compares each pixel
with both: first in the feature space of a pretrained encoder, to locate the boundary, and then in
colour space, to estimate the partial coverage of thin structures such as hair.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from depthsal.networks.contract import Outputs
from depthsal.networks.encoder import build_encoder
from depthsal.networks.layers import (
    Conv3x3,
    ConvBNReLU,
    SmallEncoder,
    init_to_zero,
    resize_like,
    scale_channels,
)

COLOUR_NOISE_VARIANCE = 0.03
"""A squared distance between normalised colours below this value is treated as noise."""


def compute_local_means(values: Tensor, mask: Tensor, radius: float) -> tuple[Tensor, Tensor]:
    """Return the local means of `values` (B, C, h, w) over the foreground and the background.

    `mask` (B, 1, h, w) is the foreground probability. Weights decay beyond `radius` pixels but
    never reach 0, so a class that is absent nearby is estimated from more distant pixels.
    """
    kernel_y, kernel_x = (
        (1 + ((axis[:, None] - axis) / radius) ** 2) ** -2
        for axis in (torch.arange(size, device=values.device) for size in values.shape[2:])
    )
    weights = [probability.square().square() + 1e-6 for probability in (mask, 1 - mask)]
    sums = [kernel_y @ torch.cat([values * weight, weight], 1) @ kernel_x for weight in weights]
    foreground, background = (total[:, :-1] / total[:, -1:] for total in sums)
    return foreground, background


def fit_colour_line(foreground: Tensor, background: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return slope, offset and squared length of the line from `background` (0) to `foreground`."""
    contrast = (foreground - background).square().sum(1, keepdim=True) + COLOUR_NOISE_VARIANCE
    slope = (foreground - background) / contrast
    return slope, 0.5 - (slope * (foreground + background) / 2).sum(1, keepdim=True), contrast


class SimilarityStage(nn.Module):
    """A decoder stage that compares each pixel with the local foreground and background means."""

    def __init__(self, in_channels: int, rgb_channels: int, guide_channels: int, out: int) -> None:
        super().__init__()
        self.above = nn.Conv2d(in_channels, out, 1)  # projects the coarser stage
        # The RGB skip projection.
        self.colour = nn.Sequential(nn.Conv2d(rgb_channels, out, 1), nn.BatchNorm2d(out))
        self.join = ConvBNReLU(2 * out + guide_channels, out, 1)  # fuses the concatenated inputs
        self.mix = nn.Sequential(ConvBNReLU(out, out), ConvBNReLU(out, out))  # the residual block

    def forward(self, x: Tensor, skip: Tensor, guide: Tensor, coarse: Tensor) -> Tensor:
        skip = self.colour(skip)
        mask = functional.avg_pool2d(coarse, coarse.shape[2] // skip.shape[2])
        foreground, background = compute_local_means(skip, mask.to(skip.dtype), radius=3)
        similarity = ((skip - background).abs() - (skip - foreground).abs()).to(skip.dtype)
        x = resize_like(self.above(x), skip) + self.join(torch.cat([skip, similarity, guide], 1))
        return x + self.mix(x)


class Refiner(nn.Module):
    """Takes `rgb` and `depth` as `Fast` does, and the mask `coarse` (B, 1, H, W) in [0, 1].

    `depth` is encoded as "nearness": normalized inverse depth and a presence flag (B, 2, H, W).
    `width` is the channel multiplier of the layers outside `backbone`.

    H and W must be multiples of 16. `backbone` should have no global pooling, such as
    squeeze-and-excitation, or the predictions for neighbouring tiles would be inconsistent.
    """

    def __init__(self, backbone: str, width: float, pretrained: bool) -> None:
        super().__init__()
        self.encoder = build_encoder(backbone, pretrained)
        del self.encoder[4]
        rgb_channels = self.encoder.channels
        guide_channels = [scale_channels(c, width) for c in (16, 16, 32, 32)]
        last, fine, *channels = (scale_channels(c, width) for c in (16, 32, 32, 64, 96))
        self.guide = SmallEncoder(3, guide_channels)  # the encoder of the mask and depth
        # Projects the `guide` features, which are added to the RGB features.
        self.inject = init_to_zero(nn.Conv2d(guide_channels[2], rgb_channels[2], 1))
        in_channels = [*channels[1:], rgb_channels[3]]
        stages = zip(in_channels, rgb_channels[1:4], guide_channels[1:], channels, strict=True)
        # The decoder stages, coarsest first.
        self.steps = nn.ModuleList(SimilarityStage(*stage) for stage in reversed(list(stages)))
        self.side = init_to_zero(Conv3x3(channels[0], 1))  # the side-output head
        self.above = nn.Conv2d(channels[0] + 7, fine, 1)  # projects stride-4 features and colours
        self.skip = nn.Conv2d(rgb_channels[0], fine, 1)  # the stride-2 skip projection
        self.pixels = nn.Conv2d(7, fine, 4, 2, 1)  # the stem for the full-resolution inputs
        convolutions = ConvBNReLU(fine, fine), ConvBNReLU(fine, last)
        # The stride-2 decoder stage.
        self.detail = nn.Sequential(nn.BatchNorm2d(fine), nn.ReLU(), *convolutions)
        self.head = init_to_zero(Conv3x3(last, 8))

    def forward(self, rgb: Tensor, depth: Tensor, coarse: Tensor) -> Outputs:
        guide_levels = self.guide(torch.cat([2 * coarse - 1, depth], 1))
        x, rgb_levels = rgb, []
        for index, stage in enumerate(self.encoder):
            rgb_levels.append(x := stage(x + self.inject(guide_levels[2]) if index == 3 else x))
        mask = functional.avg_pool2d(coarse, 4)
        for stage, *skips in zip(self.steps, rgb_levels[:0:-1], guide_levels[:0:-1], strict=True):
            x = stage(x, *skips, mask)
        side_output = _to_logit(mask) + self.side(x)

        with torch.autocast(rgb.device.type, enabled=False):
            colour_logits, colours = _estimate_colour_alpha(rgb, side_output.detach().sigmoid())
        pixels = torch.cat([rgb, colour_logits, 2 * coarse - 1, depth], 1)
        # Two convolutions, because an odd channel count disables ONNX Runtime's blocked layout.
        w_x, w_colours = (self.above.weight[:, : x.shape[1]], self.above.weight[:, x.shape[1] :])
        x = functional.conv2d(x, w_x, self.above.bias) + functional.conv2d(colours, w_colours)
        x = resize_like(x, rgb_levels[0])
        x = self.detail(x + self.skip(rgb_levels[0]) + self.pixels(pixels))
        offset, gain = functional.pixel_shuffle(self.head(x).to(torch.float32), 2).split(1, 1)
        return Outputs(resize_like(side_output, rgb) + offset + gain * colour_logits, [side_output])


def _estimate_colour_alpha(rgb: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Return alpha logits from projecting `rgb` onto the local background-foreground colour line.

    `mask` has stride 4, as does the second result: both mean colours and their log distance.
    """
    foreground, background = compute_local_means(functional.avg_pool2d(rgb, 4), mask, radius=1.5)
    slope, offset, contrast = fit_colour_line(foreground, background)
    alpha = (resize_like(slope, rgb) * rgb).sum(1, keepdim=True) + resize_like(offset, rgb)
    return _to_logit(alpha) / 2, torch.cat([foreground, background, contrast.log() / 2], 1)


def _to_logit(probability: Tensor) -> Tensor:
    probability = probability.clamp(0.02, 0.98)
    return (probability / (1 - probability)).log()
