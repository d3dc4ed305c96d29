"""`accurate`: a frozen DINOv2 with low-rank adapters, and depth injected at its middle block."""

from typing import Any

import torch
from timm.layers import LayerScale, resample_abs_pos_embed
from torch import Tensor, nn

from depthsal.networks.contract import Outputs, validate_inputs
from depthsal.networks.encoder import load_backbone
from depthsal.networks.exposure import AutoExposure
from depthsal.networks.gated import DepthStream, GatedDecoder
from depthsal.networks.layers import (
    ConvBNReLU,
    SmallEncoder,
    init_to_zero,
    resize_like,
    scale_channels,
)

FROZEN_BLOCK_COUNT = 6
"""The number of leading blocks without depth or gradients, which halves the cost of training."""
OUTPUT_BLOCK_INDICES = (5, 8, 11)
"""The transformer blocks whose tokens the decoder reads."""
LORA_RANK = 24
DEPTH_TOKEN_SCALE = 0.01
"""Scales the depth tokens, which would soon dominate RGB tokens that vary by only about 0.05."""


class LoRALinear(nn.Module):
    """LoRA: a `frozen` linear layer plus a trainable low-rank update."""

    def __init__(self, frozen: nn.Linear) -> None:
        super().__init__()
        self.frozen = frozen
        self.down = nn.Linear(frozen.in_features, LORA_RANK, bias=False)
        self.up = nn.Linear(LORA_RANK, frozen.out_features, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x: Tensor) -> Tensor:
        return self.frozen(x) + self.up(self.down(x))

    def merge_weights(self) -> nn.Linear:
        self.frozen.weight.data += self.up.weight.data @ self.down.weight.data
        return self.frozen


class TokenUpsampler(nn.Module):
    """Expands each token to 4×4 pixels, since a token encodes where an edge is within its patch."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.cells = nn.Linear(in_channels, 16 * 16)  # projects a token to 4×4×16 values
        self.mix = init_to_zero(nn.Conv2d(16, out_channels, 1))  # the output projection

    def forward(self, tokens: Tensor, reference: Tensor) -> Tensor:
        """Map `tokens` (B, h, w, C) to features at the resolution of `reference`."""
        upsampled = nn.functional.pixel_shuffle(self.cells(tokens).permute(0, 3, 1, 2), 4)
        return self.mix(resize_like(upsampled, reference))


class Accurate(nn.Module):
    """The input height and width must be multiples of the patch size of `backbone`.

    `depth` is encoded as "nearness": normalized inverse depth and a presence flag (B, 2, H, W).
    `width` is the channel multiplier of the layers outside `backbone`.
    """

    def __init__(
        self, backbone: str, width: float, pretrained: bool, auto_exposure: bool, subpixel: bool
    ) -> None:
        super().__init__()
        self.exposure = AutoExposure(denoise=True) if auto_exposure else nn.Identity()
        self.encoder: Any = load_backbone(backbone, pretrained, dynamic_img_size=True)
        self.encoder.requires_grad_(False)
        for block in self.encoder.blocks[FROZEN_BLOCK_COUNT:]:
            attention, mlp = block.attn, block.mlp
            attention.qkv, attention.proj = LoRALinear(attention.qkv), LoRALinear(attention.proj)
            mlp.fc1, mlp.fc2 = LoRALinear(mlp.fc1), LoRALinear(mlp.fc2)

        embed_dim, bottleneck_dim = self.encoder.embed_dim, scale_channels(128, width)
        concat_dim = len(OUTPUT_BLOCK_INDICES) * embed_dim
        cnn_channels = [scale_channels(c, width) for c in (16, 32, 48, 64)]
        self.colour = SmallEncoder(3, cnn_channels[:3])  # the RGB skip-connection encoder
        self.depth = DepthStream(cnn_channels)
        self.inject = nn.Conv2d(cnn_channels[3] + 3, embed_dim, 1)  # projects depth to tokens
        nn.init.zeros_(self.inject.weight)
        self.norms = nn.ModuleList(nn.LayerNorm(embed_dim) for _ in OUTPUT_BLOCK_INDICES)
        projection = ConvBNReLU(concat_dim + cnn_channels[3], bottleneck_dim, 1)
        # The bottleneck convolutions.
        self.top = nn.Sequential(projection, ConvBNReLU(bottleneck_dim, bottleneck_dim))
        channels = [scale_channels(c, width) for c in (16, 32, 64)]
        self.decoder = GatedDecoder(
            bottleneck_dim, cnn_channels[:3], cnn_channels[:3], channels, subpixel
        )
        # Upsamples the tokens into the stride-4 RGB skip connection.
        self.detail = TokenUpsampler(concat_dim, cnn_channels[1]) if subpixel else None

    def forward(self, rgb: Tensor, depth: Tensor) -> Outputs:
        return self.forward_with_features(rgb, depth)[0]

    def forward_with_features(self, rgb: Tensor, depth: Tensor) -> tuple[Outputs, Tensor]:
        patch_size = self.encoder.patch_embed.patch_size
        validate_inputs(rgb, depth, "nearness", channels=2, stride=patch_size[0])
        rgb = self.exposure(rgb)
        depth_levels, enhanced_depth = self.depth(depth)
        patches = self.encoder.patch_embed(rgb)  # (B, h, w, C)
        grid, prefix_count = patches.permute(0, 3, 1, 2), self.encoder.num_prefix_tokens
        depth_top = resize_like(depth_levels[3], grid)  # the coarsest depth features
        cues = (
            depth_top,
            nn.functional.avg_pool2d(depth, patch_size),
            resize_like(enhanced_depth, grid),
        )
        depth_tokens = (DEPTH_TOKEN_SCALE * self.inject(torch.cat(cues, 1))).flatten(2)
        depth_tokens = nn.functional.pad(depth_tokens.transpose(1, 2), (0, 0, prefix_count, 0))

        # Fused attention is 3 times slower on a CPU in bf16. Exports use explicit matrix products.
        use_fused = not (torch.is_autocast_enabled("cpu") or torch.compiler.is_exporting())
        x = self._add_position_embedding(patches)
        block_outputs: list[Tensor] = []
        for index, block in enumerate(self.encoder.blocks):
            block.attn.fused_attn = use_fused
            x = block(x + depth_tokens if index == FROZEN_BLOCK_COUNT else x)
            if index in OUTPUT_BLOCK_INDICES:
                block_outputs.append(self.norms[len(block_outputs)](x[:, prefix_count:]))
        tokens = torch.cat(block_outputs, 2).unflatten(1, grid.shape[2:])
        features = torch.cat([tokens.permute(0, 3, 1, 2), depth_top], 1)
        coarsest, rgb_levels = self.top(features), self.colour(rgb)
        if self.detail:
            rgb_levels[1] = rgb_levels[1] + self.detail(tokens, rgb_levels[1])
        outputs = self.decoder(coarsest, rgb_levels, depth_levels[:3], rgb)
        last_tokens = block_outputs[-1].mT.unflatten(2, grid.shape[2:])
        return outputs._replace(enhanced=[enhanced_depth], tokens=last_tokens), features

    def _add_position_embedding(self, patches: Tensor) -> Tensor:
        """Return the tokens (B, N, C) of `patches` (B, h, w, C), after the prefix tokens."""
        encoder = self.encoder
        if isinstance(patches.shape[1], int):
            return encoder._pos_embed(patches)
        # timm cannot resample to a symbolic size. ONNX Runtime is also far faster at two matrix
        # products than at a bicubic resize of so many channels.
        stored_size, size = encoder.patch_embed.grid_size[0], patches.shape[1]
        identity = torch.eye(stored_size)[None, None]
        weights = nn.functional.interpolate(identity, (size, stored_size), mode="bicubic")[0, 0]
        stored = encoder.pos_embed[0, -(stored_size**2) :].unflatten(0, (stored_size, -1))
        positions = weights @ (weights @ stored.flatten(1)).unflatten(1, (stored_size, -1))
        tokens = encoder._pos_embed(torch.zeros(1, stored_size, stored_size, patches.shape[3]))
        prefix = tokens[:, : encoder.num_prefix_tokens].expand(patches.shape[0], -1, -1)
        return torch.cat([prefix, (patches + positions).flatten(1, 2)], 1)

    def fold_for_export(self, input_size: int) -> None:
        """Merge LoRA and layer scales, and resample the position embedding to `input_size`."""
        encoder = self.encoder
        for parent in list(encoder.modules()):
            for name, child in parent.named_children():
                if isinstance(child, LoRALinear):
                    setattr(parent, name, child.merge_weights())
        for block in encoder.blocks:
            for name, linear in (("ls1", block.attn.proj), ("ls2", block.mlp.fc2)):
                if isinstance(scale := getattr(block, name), LayerScale):
                    linear.weight.data *= scale.gamma.data[:, None]
                    linear.bias.data *= scale.gamma.data
                    setattr(block, name, nn.Identity())
        grid = [input_size // size for size in encoder.patch_embed.patch_size]
        prefix_count = 0 if encoder.no_embed_class else encoder.num_prefix_tokens
        encoder.pos_embed.data = resample_abs_pos_embed(encoder.pos_embed, grid, None, prefix_count)
        encoder.patch_embed.grid_size = tuple(grid)
