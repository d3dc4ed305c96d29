"""The instance head: per-pixel instance embeddings from a saliency model's frozen features."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from depthsal.networks.exposure import AutoExposure
from depthsal.networks.layers import ConvBNReLU, SmallEncoder, resize_like
from depthsal.segmentation.embedding import LOGIT_FALLOFF, MAX_LOGIT

EMBEDDING_DIM = 14
"""The number of embedding channels. The first two are offsets from the pixel's (y, x) position."""
PIXELS_PER_EMBEDDING_UNIT = 8
ATTENTION_HEAD_COUNT = 4


def compute_surface_cues(depth: Tensor) -> Tensor:
    """Return the gradient direction (x, y), log magnitude and Laplacian of `depth` (B, 2, H, W).

    A step of a few millimetres between two boxes is barely visible in normalized depth itself.
    """
    padded = functional.pad(depth[:, :1], (1, 1, 1, 1), mode="replicate") * depth.shape[3]
    left, right = padded[..., 1:-1, :-2], padded[..., 1:-1, 2:]
    up, down = padded[..., :-2, 1:-1], padded[..., 2:, 1:-1]
    dx, dy = right - left, down - up
    magnitude = (dx * dx + dy * dy).sqrt() + 0.5
    laplacian = left + right + up + down - 4 * padded[..., 1:-1, 1:-1]
    cues = dx / magnitude, dy / magnitude, magnitude.log() / 2, laplacian / (laplacian.abs() + 3)
    return torch.cat(cues, 1)


class LocalAttention(nn.Module):
    """A transformer layer with a per-head distance penalty (`bias`) on attention, as in ALiBi."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.qkv = nn.Sequential(nn.LayerNorm(channels), nn.Linear(channels, 3 * channels))
        self.out = nn.Linear(channels, channels)
        self.mlp = nn.Sequential(
            nn.LayerNorm(channels),
            nn.Linear(channels, 2 * channels),
            nn.ReLU(),
            nn.Linear(2 * channels, channels),
        )

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(2, (3, ATTENTION_HEAD_COUNT, -1)).permute(2, 0, 3, 1, 4)
        weights = ((q * q.shape[3] ** -0.5) @ k.mT + bias.to(q.dtype)).softmax(3)
        x = x + self.out((weights @ v).transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class AttentionUNet(nn.Module):
    """A small U-Net whose bottleneck applies attention `layers` to a base model's features.

    `channels` are those at strides 2, 4 and 8, and of the tokens. `blocks` is the number of
    convolutions at stride 4, and `extra_channels` the number of additional input channels.
    `depth` is encoded as "nearness": normalized inverse depth and a presence flag (B, 2, H, W).
    """

    def __init__(
        self,
        base_channels: int,
        channels: Sequence[int],
        layers: int,
        blocks: int,
        extra_channels: int = 0,
    ) -> None:
        super().__init__()
        _, fine, middle, embed_dim = channels
        self.exposure = AutoExposure(denoise=False)
        self.stream = SmallEncoder(10 + extra_channels, channels[:3])  # the U-Net encoder
        self.down = ConvBNReLU(middle, middle, stride=2)  # downsamples to stride 16
        projection = nn.Conv2d(base_channels + middle + 2, embed_dim, 1)
        self.reduce = nn.Sequential(projection, nn.BatchNorm2d(embed_dim))  # the token projection
        self.attention = nn.ModuleList(LocalAttention(embed_dim) for _ in range(layers))
        self.norm = nn.LayerNorm(embed_dim)
        self.to_middle = nn.Conv2d(embed_dim, middle, 1)  # the projection to the stride-8 stage
        dilations = (1, 2, 1)[: blocks + 1]
        # The residual convolutions at stride 8.
        self.middle = nn.ModuleList(ConvBNReLU(middle, middle, dilation=d) for d in dilations)
        self.to_fine = nn.Conv2d(middle, fine, 1)  # the projection to the stride-4 decoder stage
        # The residual convolutions at stride 4.
        self.fine = nn.ModuleList(ConvBNReLU(fine, fine) for _ in range(blocks))

    def extract_features(
        self,
        rgb: Tensor,
        depth: Tensor,
        saliency: Tensor,
        features: Tensor,
        extra_inputs: Sequence[Tensor] = (),
        guidance: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Return the stride-2 encoder and stride-4 decoder features. `guidance` has stride 4."""
        inputs = [self.exposure(rgb), depth, compute_surface_cues(depth), saliency, *extra_inputs]
        finest = self.stream[0](torch.cat(inputs, 1))
        fine = self.stream[1](finest)
        fine = fine if guidance is None else fine + guidance
        middle = self.stream[2](fine)
        grid = _make_coordinate_grid(features)
        position = (grid / features.shape[3] * 4 - 2).expand(features.shape[0], -1, -1, -1)
        x = torch.cat([features, resize_like(self.down(middle), features), position], 1)
        x, points = self.reduce(x), grid.flatten(2)
        distances = (points[..., None] - points[..., None, :]).square().sum(1).sqrt()
        bias = -distances * torch.tensor([1, 0.5, 0.2, 0], device=x.device)[:, None, None]
        tokens = x.flatten(2).mT
        for layer in self.attention:
            tokens = layer(tokens, bias)
        x = self.norm(tokens).mT.unflatten(2, x.shape[2:])
        stages = (self.to_middle, middle, self.middle), (self.to_fine, fine, self.fine)
        for projection, skip, convolutions in stages:
            x = skip + resize_like(projection(x), skip)
            for convolution in convolutions:
                x = x + convolution(x)
        return finest, x


class InstanceHead(AttentionUNet):
    def __init__(self, base_channels: int, channels: list[int], layers: int, blocks: int) -> None:
        super().__init__(base_channels, channels, layers, blocks)
        self.out = nn.Conv2d(channels[1], EMBEDDING_DIM + 3, 1)
        self.out.weight.data *= 0.1

    def forward(self, rgb: Tensor, depth: Tensor, saliency: Tensor, features: Tensor) -> Tensor:
        """Return (B, 17, H/4, W/4): objectness and mask quality logits, log scale, embedding."""
        _, x = self.extract_features(rgb, depth, saliency, features)
        with torch.autocast(x.device.type, enabled=False):  # bf16 is too coarse for coordinates
            x = self.out(x.float())
        position = _make_coordinate_grid(x) / PIXELS_PER_EMBEDDING_UNIT
        return x + functional.pad(position, (0, 0, 0, 0, 3, EMBEDDING_DIM - 2))


def compute_mask_logits(queries: Tensor, pixels: Tensor) -> Tensor:
    """Return mask logits (B, Q, N) from head outputs at `queries` (B, Q, C), `pixels` (B, N, C)."""
    q, k = queries[..., 3:], pixels[..., 3:]
    squared_norms = q.square().sum(2, keepdim=True) + k.square().sum(2)[:, None]
    distances = torch.baddbmm(squared_norms, q, k.mT, alpha=-2).clamp(min=1e-3).sqrt()
    return MAX_LOGIT - LOGIT_FALLOFF * (-queries[..., 2:3]).exp() * distances


def _make_coordinate_grid(x: Tensor) -> Tensor:
    """Return the (y, x) coordinates (1, 2, h, w) of the pixels of `x`."""
    axes = [torch.arange(size, dtype=torch.float32, device=x.device) for size in x.shape[2:]]
    return torch.stack(torch.meshgrid(axes, indexing="ij"))[None]
