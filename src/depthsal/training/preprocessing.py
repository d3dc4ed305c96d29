"""The predictor's preprocessing, for a network that runs in PyTorch."""

import os
from functools import cache
from typing import Any, Literal, Self

import torch
from pydantic import Field
from torch import Tensor

from depthsal.errors import UsageError
from depthsal.io.options import ReadOptions
from depthsal.io.sources import ImageSource
from depthsal.networks.exposure import IMAGENET_MEAN, IMAGENET_STD
from depthsal.networks.variants import VARIANTS
from depthsal.predictor import Predictor, load_scene
from depthsal.runtime.metadata import Encoding, InputSpec
from depthsal.runtime.preprocessing import prepare_inputs
from depthsal.runtime.weights import FAST_MODEL
from depthsal.scene import Scene
from depthsal.training.checkpoint import Checkpoint, list_bundled_checkpoints
from depthsal.training.recipe import Fraction, Positive
from depthsal.training.samples.stream import make_input_spec


class Preprocessing(InputSpec):
    """Converts an image and its depth map to a network's inputs. An exported model records it.

    `resize` is "square", or "longer-side", which only downsamples to `size` pixels. `encoding` is
    "nearness" (2 channels), "raw" (1) or "hha" (3). `mean` and `std` normalize RGB in [0, 1].

    >>> rgb, depth = Preprocessing.of("icnet")("photo.jpg", "depth.png")
    >>> rgb.shape, depth.shape
    (torch.Size([1, 3, 288, 288]), torch.Size([1, 3, 288, 288]))
    >>> Preprocessing(size=128, encoding="raw")("photo.jpg", "depth.png")[1].shape
    torch.Size([1, 1, 128, 128])
    """

    size: int = Field(224, ge=32)
    encoding: Encoding = "nearness"
    resize: Literal["square", "longer-side"] = "square"
    mean: tuple[Fraction, Fraction, Fraction] = IMAGENET_MEAN
    std: tuple[Positive, Positive, Positive] = IMAGENET_STD
    balance: bool = True

    @classmethod
    def of(cls, model: str | os.PathLike[str]) -> Self:
        """Return the preprocessing of `model`: a name, run directory or `.safetensors` file."""
        untrained = isinstance(model, str) and model in VARIANTS.keys() - list_bundled_checkpoints()
        if untrained:
            return cls(**make_input_spec(VARIANTS[str(model)]).model_dump())
        return cls(**Checkpoint.find(model).info.input_spec.model_dump())

    def __call__(
        self, photo: ImageSource | Scene, depth: ImageSource | None = None, **options: Any
    ) -> tuple[Tensor, Tensor]:
        """Return `rgb` (1, 3, h, w) and `depth` (1, C, h, w), which is zeros if there is no depth.

        The arguments are those of a `Predictor` call, limited to the options for reading inputs.
        """
        scene = load_scene(photo, depth, ReadOptions(**options), threads=None)
        scene = _get_polarity_predictor().resolve_polarity(scene)
        rgb, encoded_depth, _ = prepare_inputs(scene, self)
        return torch.from_numpy(rgb)[None], torch.from_numpy(encoded_depth)[None]


def require_preprocessing(value: object) -> None:
    if not isinstance(value, InputSpec):
        raise UsageError(f"expected a Preprocessing such as Preprocessing.of(MODEL), got {value!r}")


@cache
def _get_polarity_predictor() -> Predictor:
    return Predictor(FAST_MODEL)
