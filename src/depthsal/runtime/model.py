"""The saliency model and the outputs of its forward pass."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

from depthsal.arrays import Float32Array, Mask
from depthsal.errors import UsageError, format_option
from depthsal.io.depth.polarity import resolve_polarity
from depthsal.runtime import weights
from depthsal.runtime.metadata import FEATURES_OUTPUT
from depthsal.runtime.preprocessing import prepare_inputs
from depthsal.runtime.prompt_decoder import PromptDecoder
from depthsal.runtime.session import ModelFile
from depthsal.scene import Depth, Scene

ENHANCED_DEPTH_OUTPUT = "enhanced_depth_1"
"""The name of the finest contrast-enhanced depth map among a model's outputs."""
_LARGE_MODEL_PARAMETERS = 11_000_000
"""The parameter count, three times that of `fast`, from which a model counts as more accurate."""
_CONFIDENT_SALIENCY = 0.9
_MIN_CONFIDENT_AREA_FRACTION = 0.005
"""To accept an RGB-only prediction, this image fraction must exceed `_CONFIDENT_SALIENCY`."""
_RGB_ONLY_NOTE = "The object was segmented from RGB only."


@dataclass(frozen=True, eq=False)
class Prediction:
    """The outputs of one forward pass of a saliency model."""

    scene: Scene
    """The input, with the polarity of its depth resolved."""
    maps: Mapping[str, Float32Array]
    """The network's (h, w) outputs by name."""
    has_usable_depth: bool
    head_inputs: Mapping[str, Float32Array] | None = None
    """The instance head's inputs. Without them, the head needs another forward pass."""
    is_depth_rejected: bool = False
    """Whether the network ran without the depth because it is misaligned."""

    @property
    def measurement_scene(self) -> Scene:
        """The scene for measuring distances, without a depth map that is constant or all holes."""
        return self.scene if self.has_usable_depth else replace(self.scene, depth=None)

    @property
    def guidance_scene(self) -> Scene:
        """The scene for locating edges, which also omits a misaligned depth map."""
        return replace(self.scene, depth=None) if self.is_depth_rejected else self.measurement_scene


class Model(ModelFile):
    """A saliency model, specified by a bundled name or a path, with an optional `input_size`."""

    def __init__(
        self,
        model: str | os.PathLike[str],
        threads: int | None,
        device: str,
        input_size: int | None = None,
    ) -> None:
        path = weights.find_model(model)
        source = str(model) if model in weights.list_bundled_models() else path
        super().__init__(source, threads, device)
        if "saliency" not in self.session.outputs:
            advice = f"if it is a refiner, pass it as {format_option('refiner')}"
            raise UsageError(f"{path} has no saliency output; {advice}")
        if input_size is not None and input_size not in self.info.input_sizes:
            raise UsageError(
                f"{format_option('input_size')} must be {self.info.describe_input_sizes()} for "
                f"{path.stem}, got {input_size!r}"
            )
        self.input_size = input_size and int(input_size)

    @property
    def head_size(self) -> int:
        """The input size at which the forward pass also yields the instance head's inputs."""
        return self.info.instance_head_size or self.info.inputs.size

    @property
    def video_size(self) -> int:
        """The input size for tracking, which needs the instance head on most frames."""
        return self.input_size or self.head_size

    def predict(self, scene: Scene, size: int | None = None) -> Prediction:
        """Run the network on a read or validated `scene`. `size` overrides the input size."""
        scene = self.resolve_polarity(scene)
        spec = self.info.inputs.with_size(size or self.input_size or self.info.inputs.size)
        rgb, depth, has_usable_depth = prepare_inputs(scene, spec)
        if has_usable_depth and scene.aligned is False and "photo-alone" in self.info.abilities:
            # Misaligned depth misleads the network, but the depth of a camouflaged object looks
            # misaligned too. So it is rejected only if RGB alone yields a confident object.
            rgb_only = self._run_network(scene, rgb, 0 * depth, has_usable_depth)
            confident = rgb_only.maps["saliency"] > _CONFIDENT_SALIENCY
            if confident.mean() > _MIN_CONFIDENT_AREA_FRACTION:
                notes = tuple(dict.fromkeys([*scene.notes, _RGB_ONLY_NOTE]))
                return replace(rgb_only, scene=replace(scene, notes=notes), is_depth_rejected=True)
        return self._run_network(scene, rgb, depth, has_usable_depth)

    def run_instance_head(self, prediction: Prediction) -> Float32Array:
        """Return the instance head's output (C, h, w) for `prediction`.

        A model without a head falls back on the bundled model of similar cost.
        """
        model = self
        if not self.session.has_instance_head:
            model = self._default_model if self.is_large else self._fast_model
        inputs = (
            prediction.head_inputs or model.predict(prediction.scene, model.head_size).head_inputs
        )
        assert inputs is not None
        return model.session.run_instance_head(**inputs)[0]

    def resolve_polarity(self, scene: Scene, previous_depth: Depth | None = None) -> Scene:
        """Return `scene` with `depth.near` set. `previous_depth` is that of the previous frame."""
        if scene.depth is None:
            return scene
        # Only the "nearness" encoding has a channel that signals absent depth to the network.
        has_better_rgb_mask = self.is_large and self.info.inputs.encoding == "nearness"
        needs_own_mask = has_better_rgb_mask and not scene.depth.near
        depth = resolve_polarity(
            scene.depth,
            lambda: self._fast_model._predict_rgb_mask(scene),
            partial(self._predict_rgb_mask, scene) if needs_own_mask else None,
            previous_depth,
        )
        return replace(scene, depth=depth)

    @property
    def is_large(self) -> bool:
        """Whether the model is much larger than `fast`, and so was not chosen for its speed."""
        return self.info.parameters >= _LARGE_MODEL_PARAMETERS

    @cached_property
    def is_trained_on_default_data(self) -> bool:
        """Whether all of the model's training sets are also those of the default model.

        Any other model may segment object parts, or classes that the prompt decoder has not seen.
        """
        datasets, default_datasets = (
            {dataset.fingerprints for dataset in model.info.training_data}
            for model in (self, self._default_model)
        )
        return bool(datasets) and datasets <= default_datasets

    @cached_property
    def prompt_decoder(self) -> PromptDecoder:
        return PromptDecoder(weights.PROMPT_DECODER_PATH, self._default_model)

    @cached_property
    def _fast_model(self) -> Model:
        return self._load_bundled_model(weights.FAST_MODEL)

    @cached_property
    def _default_model(self) -> Model:
        return self._load_bundled_model(weights.DEFAULT_MODEL)

    def _load_bundled_model(self, name: str) -> Model:
        is_same_file = self.path == weights.find_model(name)
        return self if is_same_file else Model(name, self.threads, self.device)

    def _run_network(
        self, scene: Scene, rgb: Float32Array, depth: Float32Array, has_usable_depth: bool
    ) -> Prediction:
        inputs = {"rgb": rgb[None], "depth": depth[None]}
        outputs = self.session.run(**inputs)
        maps = {name: batch[0, 0] for name, batch in outputs.items() if name != FEATURES_OUTPUT}
        if not self.session.has_instance_head or rgb.shape[1] != self.head_size:
            return Prediction(scene, maps, has_usable_depth)
        inputs |= {name: outputs[name] for name in ("saliency", FEATURES_OUTPUT)}
        return Prediction(scene, maps, has_usable_depth, inputs)

    def _predict_rgb_mask(self, scene: Scene) -> Mask:
        return self.predict(replace(scene, depth=None), self.head_size).maps["saliency"] > 0.5
