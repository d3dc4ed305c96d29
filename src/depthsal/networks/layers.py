"""Layers and tensor operations that several networks use."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional


class Conv3x3(nn.Conv2d):
    def __init__(self, in_channels: int, out_channels: int, stride: int = 1) -> None:
        super().__init__(in_channels, out_channels, 3, stride, padding=1)


class ConvBNReLU(nn.Sequential):
    def __init__(
        self, in_channels: int, channels: int, kernel: int = 3, stride: int = 1, dilation: int = 1
    ) -> None:
        padding = dilation * (kernel // 2)
        conv = nn.Conv2d(in_channels, channels, kernel, stride, padding, dilation, bias=False)
        super().__init__(conv, nn.BatchNorm2d(channels), nn.ReLU())


class StageList(nn.ModuleList):
    """Stages that run in sequence. `forward` returns the output of each."""

    def forward(self, x: Tensor) -> list[Tensor]:
        return [x := stage(x) for stage in self]


class SmallEncoder(StageList):
    """A small CNN with one feature level per entry of `channels`, at strides 2, 4, 8, and so on."""

    def __init__(self, in_channels: int, channels: Sequence[int]) -> None:
        super().__init__([ConvBNReLU(in_channels, channels[0], stride=2)])
        for c_in, c_out in pairwise(channels):
            self.append(nn.Sequential(ConvBNReLU(c_in, c_out, stride=2), ConvBNReLU(c_out, c_out)))


def init_to_zero(layer: nn.Conv2d) -> nn.Conv2d:
    """Zero the parameters of `layer` and return it, so that a residual branch starts as a no-op."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def resize_like(x: Tensor, reference: Tensor) -> Tensor:
    """Resize `x` bilinearly to the height and width of `reference`."""
    return resize_to(x, reference.shape[-2:])


def resize_to(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Resize `x` (B, C, h, w) bilinearly to `shape`, which is (height, width)."""
    source, target = x.shape[-2:], tuple(shape)
    is_static = all(type(size) is int for size in (*source, *target))
    if is_static and target == source:
        return x
    if is_static and target == (2 * source[0], 2 * source[1]):
        # With a scale factor, ONNX Runtime keeps its faster blocked channel layout.
        return functional.interpolate(x, scale_factor=2, mode="bilinear")
    return functional.interpolate(x, size=target, mode="bilinear")


def scale_channels(channels: int, width: float) -> int:
    """Multiply `channels` by `width`. The minimum is 16, because fewer are no faster with SIMD."""
    return max(16, round(channels * width))
