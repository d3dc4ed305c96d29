"""Exposure correction as a network layer, so that exported models include it."""

import torch
from torch import Tensor, nn
from torch.nn import functional

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
TARGET_HIGHLIGHT = 0.6
"""An image whose highlight intensity, in [0, 1], is below this value is brightened up to it."""
MAX_GAIN = 40


def _sum_3x3(x: Tensor) -> Tensor:
    x = functional.pad(x, (1, 1, 1, 1))
    x = x[..., :-2, :] + x[..., 1:-1, :] + x[..., 2:, :]
    return x[..., :-2] + x[..., 1:-1] + x[..., 2:]


class AutoExposure(nn.Module):
    """Brighten the underexposed images of an ImageNet-normalised batch (B, 3, H, W).

    The highlight intensity is the mean plus two standard deviations. `denoise` adds smoothing that
    grows with the gain, for a frozen encoder that cannot learn to ignore the amplified noise.
    """

    def __init__(self, denoise: bool) -> None:
        super().__init__()
        self.denoise = denoise
        self.mean = nn.Buffer(torch.tensor(IMAGENET_MEAN)[:, None, None], persistent=False)
        self.std = nn.Buffer(torch.tensor(IMAGENET_STD)[:, None, None], persistent=False)

    def forward(self, rgb: Tensor) -> Tensor:
        intensity = rgb[..., 2::4, 2::4] * self.std + self.mean
        mean = intensity.mean((1, 2, 3), keepdim=True)
        highlight = mean + 2 * (intensity - mean).square().mean((1, 2, 3), keepdim=True).sqrt()
        gain = TARGET_HIGHLIGHT / highlight.clamp(TARGET_HIGHLIGHT / MAX_GAIN, TARGET_HIGHLIGHT)
        if self.denoise:
            # ONNX Runtime's average pooling is several times slower than this box filter.
            smoothed = _sum_3x3(rgb) / _sum_3x3(torch.ones_like(rgb[:1, :1]))
            rgb = rgb + ((gain - 4) / 12).clamp(0, 1) * (smoothed - rgb)
        return rgb * gain + (gain - 1) * (self.mean / self.std)
