"""The optimisers of a recipe, with the papers' learning rate multipliers."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import SGD, AdamW, Optimizer

from depthsal.training.recipe import Recipe

MOMENTUM = 0.9
BASE_RATE_SUBMODULES = ("combinations", "enhancers", "depth_encoder")
"""Submodules that belong to neither the pretrained encoder nor the decoder."""
MIN_MUON_DIMENSION = 24
"""A matrix with fewer rows or columns is an input or output layer, which AdamW updates."""


def build_optimiser(network: nn.Module, recipe: Recipe) -> Optimizer:
    """Group the parameters of `network` by learning rate `multiplier`. Only matrices decay.

    As in ICNet's released code, `decoder_rate` and `bias_rate` do not apply to instance norms.
    """
    groups: dict[tuple[float, float], list[nn.Parameter]] = defaultdict(list)
    for name, parameter in network.named_parameters():
        if not parameter.requires_grad:
            continue
        submodule = name.partition(".")[0]
        is_norm = isinstance(network.get_submodule(name.rpartition(".")[0]), nn.InstanceNorm2d)
        multiplier = 1 if is_norm or submodule in BASE_RATE_SUBMODULES else recipe.decoder_rate
        if submodule == "encoder":
            multiplier = recipe.encoder_rate
        if name.endswith(".bias") and not is_norm:
            multiplier *= recipe.bias_rate
        groups[multiplier, recipe.weight_decay if parameter.ndim > 1 else 0].append(parameter)
    param_groups = [
        {"params": parameters, "multiplier": multiplier, "weight_decay": decay}
        for (multiplier, decay), parameters in groups.items()
    ]
    if recipe.optimiser == "sgd":
        return SGD(param_groups, recipe.rate, momentum=MOMENTUM)
    optimiser_class = Muon if recipe.optimiser == "muon" else AdamW
    return optimiser_class(param_groups, recipe.rate, betas=(MOMENTUM, 0.99), foreach=True)


def set_learning_rate(optimiser: Optimizer, learning_rate: float) -> None:
    for group in optimiser.param_groups:
        group["lr"] = learning_rate * group["multiplier"]


def clip_gradients(network: nn.Module, max_norm: float) -> None:
    """Clip each submodule separately, as the contrast loss would dominate a global norm."""
    groups: dict[str, list[nn.Parameter]] = defaultdict(list)
    for name, parameter in network.named_parameters():
        if parameter.grad is not None:
            groups[name.partition(".")[0]].append(parameter)
    for parameters in groups.values():
        nn.utils.clip_grad_norm_(parameters, max_norm)


def orthogonalise(matrix: Tensor) -> Tensor:
    """Return `matrix` with its singular values close to 1, after five Newton-Schulz iterations."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    x = (matrix / (matrix.norm() + 1e-12)).bfloat16()
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


class Muon(AdamW):
    """Muon (Jordan et al., 2024) for convolutions and matrices, with AdamW for other parameters.

    `torch.optim.Muon` rejects convolutions, and would be a second optimiser to checkpoint. The
    updates are scaled to the magnitude of AdamW's, so that both use the same learning rate.
    """

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None or weight.ndim < 2:
                    continue
                if min(len(weight), weight[0].numel()) < MIN_MUON_DIMENSION:
                    continue
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                self.state[weight].setdefault("step", torch.zeros(()))  # AdamW's loading needs it
                momentum.lerp_(weight.grad, 1 - MOMENTUM)
                update = orthogonalise(weight.grad.lerp(momentum, MOMENTUM).flatten(1))
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                step_size = group["lr"] * 0.2 * max(update.shape) ** 0.5
                weight.sub_(update.reshape(weight.shape), alpha=step_size)
                weight.grad = None
        super().step()
