"""`fast`: a mobile CNN with a depth stream, for video frame rates on one CPU core."""

import torch
from torch import Tensor, nn

from depthsal.networks.contract import Outputs, validate_inputs
from depthsal.networks.encoder import build_encoder
from depthsal.networks.exposure import AutoExposure
from depthsal.networks.gated import DepthStream, GatedDecoder
from depthsal.networks.layers import ConvBNReLU, init_to_zero, resize_like, scale_channels

TEACHER_DIM = 384
"""The embedding dimension of the teacher, DINOv2-S."""


class TokenHead(nn.Module):
    """Predicts a teacher's tokens from the last two encoder levels, for feature distillation."""

    def __init__(self, fine_channels: int, coarse_channels: int) -> None:
        super().__init__()
        # Projects the stride-16 level; `coarse` projects the stride-32 level.
        self.fine = nn.Sequential(ConvBNReLU(fine_channels, 256, 1), nn.Conv2d(256, TEACHER_DIM, 1))
        self.coarse = nn.Conv2d(coarse_channels, TEACHER_DIM, 1)

    def forward(self, fine: Tensor, coarse: Tensor) -> Tensor:
        return self.fine(fine) + resize_like(self.coarse(coarse), fine)


class Fast(nn.Module):
    """The input height and width must be multiples of 32.

    `depth` is encoded as "nearness": normalized inverse depth and a presence flag (B, 2, H, W).
    `width` is the channel multiplier of the layers outside `backbone`.

    Depth features are added before the last encoder stage, so that they affect which object is
    salient. The decoder ends at stride 4: another level would cost a third of the total time.
    `subpixel` still passes it the stride-2 encoder features, and predicts logits at that stride.
    """

    def __init__(
        self,
        backbone: str,
        width: float,
        pretrained: bool,
        auto_exposure: bool,
        subpixel: bool,
        token_head: bool,
    ) -> None:
        super().__init__()
        self.exposure = AutoExposure(denoise=False) if auto_exposure else nn.Identity()
        self.encoder = build_encoder(backbone, pretrained)
        rgb_channels, dim = self.encoder.channels, scale_channels(128, width)
        depth_channels = [scale_channels(c, width) for c in (16, 16, 32, 48)]
        self.depth = DepthStream(depth_channels)
        # Projects the depth features, which are added to the RGB features.
        self.inject = init_to_zero(nn.Conv2d(depth_channels[3], rgb_channels[3], 1))
        self.reduce = ConvBNReLU(rgb_channels[4], dim, 1)  # the channel reduction
        self.attention = nn.TransformerEncoderLayer(
            dim, 4, 2 * dim, dropout=0, batch_first=True, norm_first=True
        )
        self.top = ConvBNReLU(dim, dim)  # the bottleneck convolution
        channels = [scale_channels(c, width) for c in (32, 48, 64)]
        self.decoder = GatedDecoder(dim, rgb_channels[1:4], depth_channels[1:], channels, subpixel)
        stride2, stride4 = rgb_channels[:2]
        # Projects the stride-2 features into the stride-4 skip connection.
        self.detail = init_to_zero(nn.Conv2d(stride2, stride4, 2, 2)) if subpixel else None
        self.token_head = TokenHead(*rgb_channels[3:]) if token_head else None

    def forward(self, rgb: Tensor, depth: Tensor) -> Outputs:
        return self._forward(rgb, depth)[0]

    def forward_with_features(self, rgb: Tensor, depth: Tensor) -> tuple[Outputs, Tensor]:
        outputs, fused, coarsest = self._forward(rgb, depth)
        return outputs, torch.cat([fused, resize_like(coarsest, fused)], 1)

    def _forward(self, rgb: Tensor, depth: Tensor) -> tuple[Outputs, Tensor, Tensor]:
        validate_inputs(rgb, depth, "nearness", channels=2, stride=32)
        depth_levels, enhanced_depth = self.depth(depth)
        x, rgb_levels = self.exposure(rgb), []
        for index, stage in enumerate(self.encoder):
            if index == 4:
                x = fused = x + self.inject(depth_levels[3])
            rgb_levels.append(x := stage(x))
        if self.detail:
            rgb_levels[1] = rgb_levels[1] + self.detail(rgb_levels[0])
        x = self.reduce(x)
        x = self.attention(x.flatten(2).transpose(1, 2)).transpose(1, 2).unflatten(2, x.shape[2:])
        tokens = self.token_head(*rgb_levels[3:]) if self.token_head and self.training else None
        coarsest = self.top(x)
        outputs = self.decoder(coarsest, rgb_levels[1:4], depth_levels[1:], rgb)
        return outputs._replace(enhanced=[enhanced_depth], tokens=tokens), fused, coarsest
