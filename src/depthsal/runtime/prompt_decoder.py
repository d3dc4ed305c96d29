"""The prompt decoder, which predicts one object's mask from a crop and a point, box or mask."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from depthsal.arrays import Float32Array
from depthsal.ops.resize import resize
from depthsal.runtime.metadata import FEATURES_OUTPUT
from depthsal.runtime.preprocessing import prepare_inputs
from depthsal.runtime.session import ModelFile, Session
from depthsal.scene import Scene

_POINT_DECAY_FRACTION = 1 / 14
"""The distance at which the point channel decays to 1/e, as a fraction of the crop size."""


class Prompt(NamedTuple):
    """The decoder's prompt. Coordinates are normalized to the crop and ordered (y, x)."""

    point: np.ndarray | None = None
    box: np.ndarray | None = None
    """(2, 2): the start and stop along each axis."""
    mask: Float32Array | None = None
    """A coarse probability map at any resolution."""

    def to_channels(self, size: int) -> Float32Array:
        """Encode as (3, size, size). Box and mask are in [−1, 1], and an absent prompt is 0."""
        channels = np.zeros((3, size, size), np.float32)
        centres = (np.arange(size, dtype=np.float32) + 0.5) / size
        if self.point is not None:
            dy, dx = centres - self.point[:, None].astype(np.float32)
            channels[0] = np.exp(-np.hypot(dy[:, None], dx) / _POINT_DECAY_FRACTION)
        if self.box is not None:
            signed_distance = np.minimum(centres - self.box[:, :1], self.box[:, 1:] - centres)
            coverage_y, coverage_x = (signed_distance * size + 0.5).clip(0, 1)
            channels[1] = 2 * coverage_y[:, None] * coverage_x - 1
        if self.mask is not None:
            channels[2] = 2 * resize(self.mask, (size, size)) - 1
        return channels


class PromptDecoder(ModelFile):
    """An exported decoder, with the `base` model on whose features and instances it was trained."""

    def __init__(self, path: Path, base: ModelFile) -> None:
        super().__init__(path, base.threads, base.device)
        self._base = base

    def __call__(self, crop: Scene, prompt: Prompt) -> Float32Array:
        """Return the prompted object's probability map, on a square grid that covers `crop`."""
        size = self.info.inputs.size
        inputs = compute_decoder_inputs(self._base.session, crop, size)
        return self.session.run(**inputs, prompts=prompt.to_channels(size)[None])["mask"][0, 0]


def compute_head_inputs(base: Session, scene: Scene, size: int) -> dict[str, Float32Array]:
    """Run `base` on `scene` at the input `size`. Return the instance head's inputs, in order."""
    rgb, depth, _ = prepare_inputs(scene, base.info.inputs.with_size(size))
    inputs = {"rgb": rgb[None], "depth": depth[None]}
    outputs = base.run(**inputs)
    return inputs | {name: outputs[name] for name in ("saliency", FEATURES_OUTPUT)}


def compute_decoder_inputs(base: Session, scene: Scene, size: int) -> dict[str, Float32Array]:
    """Run `base` and its head on `scene`. Return the decoder's inputs that precede `prompts`."""
    inputs = compute_head_inputs(base, scene, size)
    return inputs | {"instances": base.run_instance_head(**inputs)}
