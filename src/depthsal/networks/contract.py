"""The inputs and outputs of every network. Submodule attribute names are checkpoint keys."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from torch import Tensor, nn

from depthsal.errors import UsageError


class Outputs(NamedTuple):
    """The result of `network(rgb, depth)`, where `Preprocessing` produces the inputs."""

    logits: Tensor
    """The logits (B, 1, H, W), at the input resolution."""
    sides: Sequence[Tensor] = ()
    """The deeply supervised side outputs: logits (B, 1, h, w), coarsest first, if any."""
    enhanced: Sequence[Tensor] = ()
    """Contrast-enhanced depth maps (B, 1, h, w) in [0, 1], finest first, if any."""
    tokens: Tensor | None = None
    """The last patch tokens (B, C, h, w) of `accurate`, or a student's prediction of them."""


@runtime_checkable
class Foldable(Protocol):
    """A network that can be simplified in place for export at a fixed `input_size`."""

    def fold_for_export(self, input_size: int) -> None: ...


@runtime_checkable
class HasFeatures(Protocol):
    """A network that also returns the features (B, C, h, w) that an instance head reads."""

    def forward_with_features(self, rgb: Tensor, depth: Tensor) -> tuple[Outputs, Tensor]: ...


def validate_inputs(rgb: Tensor, depth: Tensor, encoding: str, channels: int, stride: int) -> None:
    """Raise `UsageError` unless `depth` has `channels` and `stride` divides height and width."""
    if not (isinstance(rgb, Tensor) and isinstance(depth, Tensor)):
        raise UsageError("rgb and depth must be tensors; if there is no depth map, pass zeros")
    is_rgb_batch = rgb.ndim == 4 and rgb.shape[1] == 3
    if not is_rgb_batch or depth.shape != (rgb.shape[0], channels, *rgb.shape[2:]):
        raise UsageError(
            f"expected rgb (B, 3, H, W) and depth encoded as {encoding} (B, {channels}, H, W), "
            f"got {tuple(rgb.shape)} and {tuple(depth.shape)}"
        )
    if any(size < 32 or size % stride for size in rgb.shape[2:]):
        constraint = "at least 32" + f" and multiples of {stride}" * (stride > 1)
        raise UsageError(f"height and width must be {constraint}, got {tuple(rgb.shape[2:])}")


def count_inference_parameters(network: nn.Module) -> int:
    """Count the parameters of `network`, excluding the auxiliary heads used only in training."""
    heads = ("sides.", "token_head.")
    return sum(p.numel() for name, p in network.named_parameters() if not name.startswith(heads))
