"""The prompt decoder: segments the object of a point, box or mask prompt in a crop around it.

It reads a saliency model's frozen features and instance embeddings. Both already group pixels into
objects, so it learns only how a prompt selects among them, and not the appearance of objects.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from depthsal.networks.contract import Outputs
from depthsal.networks.instances import AttentionUNet, compute_mask_logits
from depthsal.networks.layers import Conv3x3, ConvBNReLU, init_to_zero, resize_like

KEY_STRIDE = 4
"""The spacing, in pixels of the embedding map, at which instances are compared with prompts."""
INVERSE_TEMPERATURES = 8, 24
"""Softmax scales of token similarity: one matches the same category, one the same instance."""


def compute_instance_cues(instances: Tensor, prompts: Tensor) -> Tensor:
    """Return 8 channels that compare each pixel's instance mask with `prompts` (B, 3, h, w).

    They are its precision and its recall against the box and the mask, its logit at the point, its
    objectness, its quality and its log area. `instances` is the instance head's output.
    """
    prompts = prompts.clamp(min=0)
    keys, regions = (
        x[..., KEY_STRIDE // 2 :: KEY_STRIDE, KEY_STRIDE // 2 :: KEY_STRIDE].flatten(2).mT
        for x in (instances, prompts[:, 1:])
    )
    pixels, point = instances.flatten(2).mT, prompts[:, :1].flatten(2)
    masks = compute_mask_logits(pixels, keys).sigmoid()
    sums = masks @ functional.pad(regions, (0, 1), value=1)
    precision = (sums[..., :2] + 0.1 * prompts[:, 1:].flatten(2).mT) / (sums[..., 2:] + 0.1)
    recall = sums[..., :2] / (regions.sum(1, keepdim=True) + 1)
    point_logits = compute_mask_logits((50 * point).softmax(2) @ pixels, pixels).mT
    point_cue = (point_logits / 6).tanh() * (point.amax(2, keepdim=True) > 0)
    cues = [2 * precision - 1, recall.sqrt(), point_cue, (pixels[..., :2] / 3).tanh()]
    cues.append((sums[..., 2:] / keys.shape[1] + 1e-3).log() / 3)
    return torch.cat(cues, 2).mT.unflatten(2, instances.shape[2:])


def compute_token_cues(features: Tensor, prompts: Tensor) -> Tensor:
    """Return `prompts` at the resolution of `features`, and their means over similar tokens."""
    prompts = resize_like(functional.avg_pool2d(prompts, 2), features).flatten(2)
    tokens = features.flatten(2)
    tokens = functional.normalize(tokens - tokens.mean(2, keepdim=True), dim=1)
    cosines = (tokens.mT @ tokens).float() - 2 * torch.eye(tokens.shape[2], device=tokens.device)
    propagated = [prompts @ (scale * cosines).softmax(1) for scale in INVERSE_TEMPERATURES]
    return torch.cat([prompts, *propagated], 1).unflatten(2, features.shape[2:])


class PromptDecoder(AttentionUNet):
    def __init__(self, base_channels: int, channels: list[int], layers: int, blocks: int) -> None:
        super().__init__(base_channels + 9, channels, layers, blocks, extra_channels=3)
        self.guide = ConvBNReLU(8, channels[1])  # encodes the instance cues
        self.to_finest = nn.Conv2d(channels[1], channels[0], 1)  # the projection to stride 2
        self.detail = ConvBNReLU(channels[0], channels[0])  # the stride-2 decoder stage
        # The sub-pixel head: 2×2 offsets and gains.
        self.out = init_to_zero(Conv3x3(channels[0], 8))
        self.side = init_to_zero(Conv3x3(channels[1], 1))  # the side-output head

    def forward(
        self,
        rgb: Tensor,
        depth: Tensor,
        saliency: Tensor,
        features: Tensor,
        instances: Tensor,
        prompts: Tensor,
    ) -> Outputs:
        """Take the instance head's inputs and output, and rasterised `prompts` (B, 3, H, W)."""
        with torch.autocast(rgb.device.type, enabled=False):  # bf16 is too coarse for coordinates
            resized_prompts = resize_like(prompts, instances)
            instance_cues = compute_instance_cues(instances, resized_prompts)
        features = torch.cat([features, compute_token_cues(features, resized_prompts)], 1)
        guidance = self.guide(instance_cues)
        finest, x = self.extract_features(rgb, depth, saliency, features, [prompts], guidance)
        side_output = self.side(x).float()
        detail = self.detail(finest + resize_like(self.to_finest(x), finest))
        offset, gain = functional.pixel_shuffle(self.out(detail).float(), 2).split(1, 1)
        # If the prompted object is the salient one, the base model has the more precise boundary.
        base_logits = saliency.clamp(0.003, 0.997).logit()
        return Outputs(resize_like(side_output, rgb) + offset + gain * base_logits, [side_output])
