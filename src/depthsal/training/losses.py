"""Loss functions. Unless stated otherwise, each is a float32 mean over the batch."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from depthsal.errors import UsageError
from depthsal.io.labels import IGNORE_LABEL
from depthsal.networks.contract import Outputs
from depthsal.networks.instances import compute_mask_logits
from depthsal.networks.layers import resize_like
from depthsal.training.recipe import Recipe

IMAGE_AXES = (1, 2, 3)
QUERY_COUNT = 24
"""The number of instance queries per image, which are assigned to its instances in round-robin."""
MIN_INSTANCE_AREA = 1.5
"""The minimum area of a queried instance, in pixels of the instance head's output."""


def _to_target(mask: Tensor, prediction: Tensor) -> Tensor:
    """Return `mask` in float32. A wrong shape would broadcast, and a wrong range go unnoticed.

    The range check waits for the device, so only the public losses call this.
    """
    if not isinstance(prediction, Tensor):
        raise UsageError("this loss expects a single tensor, such as `outputs.logits`")
    if mask.shape != prediction.shape or mask.ndim != 4:
        shapes = f"{tuple(prediction.shape)} and {tuple(mask.shape)}"
        raise UsageError(f"the prediction and the mask must both be (B, 1, H, W), got {shapes}")
    if mask.max() > 1.001:
        raise UsageError("the mask must be in [0, 1]; divide it by 255")
    return mask.float()


def _get_logits(outputs: Outputs) -> Tensor:
    if not isinstance(outputs, Outputs):
        raise UsageError("this loss expects the network's complete `Outputs`")
    return outputs.logits


def downsample_mask(mask: Tensor, reference: Tensor) -> Tensor:
    """Average `mask` by area to the resolution of `reference`, and threshold it at 0.5."""
    size = reference.shape[2], reference.shape[3]
    return (functional.adaptive_avg_pool2d(mask, size) > 0.5).float()


def compute_cross_entropy(logits: Tensor, mask: Tensor, balanced: bool = False) -> Tensor:
    """`balanced` weights each class by the other's fraction of the image, as CPFP's authors do."""
    weight = None
    if balanced:
        foreground_fraction = mask.mean(IMAGE_AXES, keepdim=True)
        weight = mask * (1 - foreground_fraction) + (1 - mask) * foreground_fraction
    return functional.binary_cross_entropy_with_logits(logits.float(), mask, weight)


def edge_loss(logits: Tensor, mask: Tensor) -> Tensor:
    """Return the cross-entropy of `logits`, weighted by how far `mask` is from its local mean.

    Thin structures, gaps and corners have the highest weight, then edges; interiors have none.
    """
    return _compute_edge_loss(logits, _to_target(mask, logits))


def _compute_edge_loss(logits: Tensor, mask: Tensor) -> Tensor:
    radius = max(mask.shape[2:]) // 32
    local_mean = mask
    for kernel, padding in [((1, 2 * radius + 1), (0, radius)), ((2 * radius + 1, 1), (radius, 0))]:
        local_mean = functional.avg_pool2d(local_mean, kernel, 1, padding, count_include_pad=False)
    weight = (mask - local_mean).abs()
    return functional.binary_cross_entropy_with_logits(logits.float(), mask, weight)


def iou_loss(logits: Tensor, mask: Tensor) -> Tensor:
    """Return 1 minus the soft IoU of `logits` and `mask`, which is independent of object size."""
    return _compute_iou_loss(logits, _to_target(mask, logits))


def _compute_iou_loss(logits: Tensor, mask: Tensor) -> Tensor:
    saliency = logits.float().sigmoid()
    intersection = (saliency * mask).mean(IMAGE_AXES)
    union = (saliency + mask).mean(IMAGE_AXES) - intersection
    return (1 - (intersection + 1e-3) / (union + 1e-3)).mean()


def contrast_loss(enhanced: Tensor, mask: Tensor) -> Tensor:
    """Return CPFP's contrast loss per image, (B,), for `enhanced` and a binary `mask` of its size.

    With m and v the mean and variance over the foreground f and the background b, it is
    −5·log(1 − 4·v_f) − 5·log(1 − 4·v_b) − log((m_f − m_b)²), and 0 for a mask of one class.
    """
    return _compute_contrast_loss(enhanced, _to_target(mask, enhanced))


def _compute_contrast_loss(enhanced: Tensor, mask: Tensor) -> Tensor:
    values = enhanced.float().flatten(1)
    classes = torch.stack([mask, 1 - mask]).flatten(2)
    counts = classes.sum(2)
    means = (classes * values).sum(2) / counts.clamp(min=1)
    variances = (classes * (values - means[..., None]) ** 2).sum(2) / counts.clamp(min=1)
    variance_term = -(1 - 4 * variances).clamp(min=1e-6).log().sum(0)
    distance_term = -((means[0] - means[1]) ** 2 + 1e-6).log()
    return (5 * variance_term + distance_term) * (counts > 0).all(0)


def compute_token_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """Return 1 minus the cosine similarity of tokens (B, C, h, w), at the `predicted` resolution.

    The `target` tokens are centred first, because their mean would dominate the similarity.
    """
    centred = resize_like(target.float() - target.float().mean((0, 2, 3), keepdim=True), predicted)
    return 1 - functional.cosine_similarity(predicted.float(), centred).mean()


def icnet_loss(outputs: Outputs, mask: Tensor, side_weights: Sequence[float] = ()) -> Tensor:
    """Return ICNet's loss: the sum of six cross-entropies, each at its output's resolution.

    `mask` is (B, 1, H, W). `side_weights` are for SS1 to SS5, and all 1 by default.
    """
    mask = _to_target(mask, logits := _get_logits(outputs))
    if outputs.enhanced and not outputs.sides:
        raise UsageError("these are CPFP's outputs, whose loss is cpfp_loss")
    if side_weights and outputs.sides and len(side_weights) != len(outputs.sides):
        raise UsageError(f"side_weights must have {len(outputs.sides)} values")
    return compute_cross_entropy(logits, mask) + _compute_side_loss(outputs, mask, side_weights)


def cpfp_loss(outputs: Outputs, mask: Tensor, contrast_weight: float = 1) -> Tensor:
    """Return CPFP's loss: the cross-entropy, plus the contrast loss of each enhanced depth map."""
    mask = _to_target(mask, logits := _get_logits(outputs))
    if outputs.sides and not outputs.enhanced:
        raise UsageError("these are ICNet's outputs, whose loss is icnet_loss")
    contrast = _compute_total_contrast_loss(outputs, mask).mean()
    return compute_cross_entropy(logits, mask) + contrast_weight * contrast


def _compute_side_loss(
    outputs: Outputs, mask: Tensor, weights: Sequence[float] | None, balanced: bool = False
) -> Tensor:
    losses = [compute_cross_entropy(x, downsample_mask(mask, x), balanced) for x in outputs.sides]
    if weights and losses:
        losses = [weight * loss for weight, loss in zip(weights, losses, strict=True)]
    return sum(losses, mask.new_zeros(()))


def _compute_total_contrast_loss(outputs: Outputs, mask: Tensor) -> Tensor:
    """Return the contrast loss per image, (B,), summed over `outputs.enhanced`."""
    losses = (_compute_contrast_loss(x, downsample_mask(mask, x)) for x in outputs.enhanced)
    return sum(losses, mask.new_zeros(len(mask)))


def compute_saliency_losses(
    outputs: Outputs, mask: Tensor, has_depth: Tensor, recipe: Recipe
) -> dict[str, Tensor]:
    """Return the loss terms of a saliency network, weighted as `recipe` specifies."""
    terms = {"map": compute_cross_entropy(outputs.logits, mask, recipe.balanced)}
    if recipe.iou_weight:
        terms["iou"] = recipe.iou_weight * _compute_iou_loss(outputs.logits, mask)
    if recipe.edge_weight:
        terms["edges"] = recipe.edge_weight * _compute_edge_loss(outputs.logits, mask)
    if outputs.sides:
        terms["sides"] = _compute_side_loss(outputs, mask, recipe.side_weights, recipe.balanced)
    if outputs.enhanced and recipe.contrast_weight:
        has_depth = has_depth.to(mask.device, non_blocking=True)
        contrast = _compute_total_contrast_loss(outputs, mask) * has_depth
        terms["contrast"] = recipe.contrast_weight * contrast.mean()
    return terms


def compute_matting_losses(
    outputs: Outputs, alpha: Tensor, weight: Tensor, recipe: Recipe
) -> dict[str, Tensor]:
    """Return the loss terms of a refiner, for the ground truth `alpha` and per-pixel `weight`.

    Cross-entropy alone leaves residual alpha in uncertain regions. The L1 term pushes it to 0 or 1,
    and the L1 term on gradients keeps hair strands separate.
    """
    logits, (side_output,) = outputs.logits.float(), outputs.sides
    error = logits.sigmoid() - alpha
    dy_error = (error.diff(dim=2).abs() * weight[:, :, 1:]).mean()
    dx_error = (error.diff(dim=3).abs() * weight[..., 1:]).mean()
    side_alpha = functional.adaptive_avg_pool2d(alpha, side_output.shape[2])
    side_weight = functional.adaptive_avg_pool2d(weight, side_output.shape[2])
    bce = functional.binary_cross_entropy_with_logits
    return {
        "map": bce(logits, alpha, weight),
        "alpha": recipe.alpha_weight * (error.abs() * weight).mean(),
        "gradients": recipe.alpha_weight * (dy_error + dx_error) / 2,
        "sides": (recipe.side_weights or [1])[0]
        * bce(side_output.float(), side_alpha, side_weight),
    }


def compute_prompt_losses(outputs: Outputs, mask: Tensor, valid: Tensor) -> dict[str, Tensor]:
    """Return the loss terms of the prompt decoder, over the pixels where `valid` is 1."""
    (side_output,), bce = outputs.sides, functional.binary_cross_entropy_with_logits
    logits = outputs.logits * valid + 12 * (1 - valid) * (2 * mask - 1)
    side_mask, side_valid = (resize_like(x, side_output) for x in (mask, valid))
    return {
        "map": compute_cross_entropy(logits, mask),
        "iou": _compute_iou_loss(logits, mask),
        "sides": bce(side_output, side_mask, side_valid) / 2,
    }


def compute_coverage(labels: Tensor, outputs: Tensor) -> tuple[Tensor, Tensor]:
    """Return each instance's coverage (B, K, N) of the N pixels of `outputs`, from `labels`.

    `labels` is (B, 1, H, W), on the host. The second result, (B, 1, N), is the labelled fraction of
    each pixel.
    """
    factor = labels.shape[2] // outputs.shape[2]
    instance_count = max(int((labels * (labels != IGNORE_LABEL)).max()), 1)
    labels = labels.to(outputs.device, non_blocking=True)
    blocks = functional.pixel_unshuffle(labels, factor).flatten(2).long()
    is_ignored = blocks == IGNORE_LABEL
    blocks = blocks * ~is_ignored
    coverage = outputs.new_zeros(len(blocks), instance_count + 1, blocks.shape[2])
    valid = (~is_ignored).float().mean(1, keepdim=True)
    coverage.scatter_add_(1, blocks, outputs.new_full(blocks.shape, 1 / blocks.shape[1]))
    return coverage[:, 1:] / valid.clamp(min=1e-3), valid


def compute_instance_losses(outputs: Tensor, labels: Tensor) -> dict[str, Tensor]:
    """Return the instance head's loss terms: any pixel of an instance must predict its mask."""
    coverage, valid = compute_coverage(labels, outputs)
    present = coverage.sum(2) >= MIN_INSTANCE_AREA
    counts = present.sum(1, keepdim=True)
    ranks = torch.arange(QUERY_COUNT, device=outputs.device) % counts.clamp(min=1)
    order = (present + torch.rand_like(present, dtype=torch.float) / 2).argsort(1, descending=True)
    target = coverage.take_along_dim(order.gather(1, ranks)[..., None], 1)  # (B, Q, N)
    cdf = (target**3 + 1e-12).cumsum(2)
    query_indices = torch.searchsorted(cdf, torch.rand_like(cdf[..., :1]) * cdf[..., -1:])

    pixels = outputs.flatten(2).mT
    queries = pixels.take_along_dim(query_indices.clamp(max=pixels.shape[1] - 1), 1)
    logits = compute_mask_logits(queries, pixels)

    bce = functional.binary_cross_entropy_with_logits
    masks, area = logits.sigmoid() * valid, (target * valid).sum(2).clamp(min=1)
    overlap = (masks * target).sum(2)
    soft_iou = overlap / (masks.square().sum(2) + (target.square() * valid).sum(2) - overlap + 1e-3)
    errors = (bce(logits, target, reduction="none") * valid).sum(2) / (area + 8)
    with torch.no_grad():
        predicted = (logits > 0) * valid
        intersection = (predicted * (target > 0.5)).sum(2)
        union = ((target > 0.5) * valid).sum(2) + predicted.sum(2) - intersection
        iou = intersection / union.clamp(min=1)
    # An image with many instances has a higher weight than an image with one.
    weight = counts.clamp(max=9).sqrt() / (2 * QUERY_COUNT * len(counts))
    # In the objectness loss, each instance adds a constant weight to the per-pixel weights.
    pixel_weight = 1 + (coverage * (20 / coverage.sum(2, keepdim=True).clamp(min=5))).sum(1)
    objectness = bce(pixels[..., 0], coverage.sum(1).clamp(max=1), valid[:, 0] * pixel_weight)
    return {
        "iou": (weight * (1 - soft_iou)).sum(),
        "masks": (weight * errors.log1p()).sum() / 2,
        "quality": (weight * bce(queries[..., 1], iou, reduction="none")).sum() / 4,
        "objectness": objectness,
    }
