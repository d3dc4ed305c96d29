"""One `Task` per type of network: its samples, losses, validation, export and recipe keys."""

import base64
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

from depthsal.arrays import Float32Array
from depthsal.evaluation import ObjectScores, s_measure, score_objects
from depthsal.io.demo import read_demo_scene
from depthsal.io.labels import to_foreground_mask
from depthsal.networks.layers import resize_like
from depthsal.ops.labels import find_label_rois
from depthsal.ops.pixels import dequantise, quantise
from depthsal.ops.resize import resize, resize_nearest
from depthsal.predictor import Predictor
from depthsal.runtime.metadata import INSTANCE_HEAD_KEY, METADATA_KEY, InputSpec, ModelInfo
from depthsal.runtime.preprocessing import prepare_inputs
from depthsal.runtime.prompt_decoder import Prompt, compute_decoder_inputs, compute_head_inputs
from depthsal.runtime.session import Session
from depthsal.runtime.weights import DEFAULT_MODEL, find_model
from depthsal.scene import Scene
from depthsal.segmentation.instances import add_all_instances, detect_instances
from depthsal.segmentation.matting.refiner import Refiner
from depthsal.segmentation.prompts import DECODER_MARGIN_FRACTION
from depthsal.segmentation.roi import crop_scene, expand_roi, normalize_roi
from depthsal.segmentation.saliency import segment_saliency
from depthsal.training import losses, onnx_export
from depthsal.training.checkpoint import RunInfo, deduplicate_datasets
from depthsal.training.data import AnyDataset, InstanceDataset, MaskDataset
from depthsal.training.onnx_export import Batch, Comparison, OnnxWriter
from depthsal.training.recipe import Recipe
from depthsal.training.samples.instances import InstanceStream, open_base_model
from depthsal.training.samples.prompts import PromptStream
from depthsal.training.samples.refiner import RefinerStream
from depthsal.training.samples.stream import SaliencyStream, SampleStream, make_input_spec

MIN_IMAGES_FOR_ZOOM = 1000
"""The minimum training set size for "zoom": smaller sets overfit to object scale and position."""

type Forward = Callable[..., Any]
"""Runs the network on NumPy batches, and returns its PyTorch outputs."""


class Task(ABC):
    """The parts of training that depend on the type of network that `recipe` trains."""

    recipe_keys: ClassVar[set[str]]
    """The task-specific recipe keys that apply. A key that no task lists applies to all."""
    stream_class: ClassVar[type[SampleStream]]
    metric_name = "S-measure"
    has_additive_loss = False
    """Whether the loss of a batch is the mean of its samples' losses, so that batches can merge."""

    def __init__(self, recipe: Recipe, input_spec: InputSpec | None = None) -> None:
        self.recipe, self.input_spec = recipe, input_spec or make_input_spec(recipe.variant)

    @property
    def ignored_keys(self) -> set[str]:
        return {key for task in TASKS.values() for key in task.recipe_keys} - self.recipe_keys

    def create_stream(self, datasets: Sequence[AnyDataset]) -> SampleStream:
        return self.stream_class(datasets, self.recipe)

    def prepare_batch(self, network: nn.Module, batch: Any) -> Any:
        return batch

    def to_outputs(self, result: Any, batch: Any) -> Any:
        """Convert the `result` of the network on `batch` to the argument of `compute_losses`."""
        return result

    @abstractmethod
    def compute_losses(self, outputs: Any, batch: Any) -> dict[str, Tensor]:
        """Return the weighted loss terms by name. Their sum is the loss."""

    def get_preview(self, outputs: Any, batch: Any) -> tuple[Tensor, Tensor]:
        """Return the ground truth and the logits (B, 1, H, W) that TensorBoard displays."""
        return batch.mask, outputs.logits.detach()

    @torch.no_grad()
    def validate(self, network: nn.Module, dataset: MaskDataset) -> float:
        """Score `network` on `dataset`. Depth is never simulated, as that would leak the masks."""
        device = next(network.parameters()).device
        with _use_eval_mode(network):
            return self.compute_score(
                lambda *inputs: network(*(torch.from_numpy(x).to(device) for x in inputs)), dataset
            )

    @abstractmethod
    def compute_score(self, forward: Forward, dataset: Any) -> float:
        """Return the metric `metric_name` of `forward` on `dataset`. Higher is better."""

    @abstractmethod
    def export(
        self, network: nn.Module, run: RunInfo, writer: OnnxWriter, licence: str | None
    ) -> Comparison:
        """Write the `network` of `run` with `writer`. A `licence` overrides that of the weights."""


class SaliencyTask(Task):
    """Salient object detection, validated by the S-measure."""

    recipe_keys: ClassVar = {"iou_weight", "edge_weight", "contrast_weight", "balanced", "teacher"}
    recipe_keys |= {"useless_depth", "inverted_depth", "occluders", "receding", "jutting"}
    recipe_keys |= {"lattices", "supports", "patterns", "holes", "depth_variation", "stereo_faults"}
    recipe_keys |= {"augment", "dark", "empty", "early_size", "sizes", "crops", "thumbnails"}
    stream_class = SaliencyStream
    has_additive_loss = True

    def create_stream(self, datasets: Sequence[AnyDataset]) -> SampleStream:
        return SaliencyStream(datasets, self.recipe, self.input_spec)

    def to_outputs(self, result: Any, batch: Any) -> Any:
        """Accept bare logits, and logits at another resolution, as the export does."""
        outputs = onnx_export.to_outputs(result)
        if outputs.logits.shape == batch.mask.shape:
            return outputs
        return outputs._replace(logits=resize_like(outputs.logits, batch.mask))

    def compute_losses(self, outputs: Any, batch: Any) -> dict[str, Tensor]:
        return losses.compute_saliency_losses(outputs, batch.mask, batch.has_depth, self.recipe)

    def compute_score(self, forward: Forward, dataset: MaskDataset) -> float:
        def predict(scene: Scene) -> Float32Array:
            rgb, depth, _ = prepare_inputs(scene, self.input_spec)
            return _predict_probability(forward, rgb[None], depth[None])[0, 0]

        return _compute_mean_s_measure(predict, dataset)

    def export(
        self, network: nn.Module, run: RunInfo, writer: OnnxWriter, licence: str | None
    ) -> Comparison:
        spec = self.input_spec
        info = _make_info(network, run, spec, licence or run.licence)
        if spec.encoding == "nearness" and self.recipe.no_depth > 0:
            info.abilities.append("photo-alone")
        # Non-uniform resampling would distort the geometry that HHA encodes.
        image_count = sum(dataset.pictures for dataset in run.data)
        if spec.encoding != "hha" and image_count >= MIN_IMAGES_FOR_ZOOM:
            info.abilities.append("zoom")
        if (
            self.recipe.sizes and not run.custom
        ):  # the sizes that a custom network accepts are unknown
            info.size_multiple = self.recipe.variant.size_multiple
        return writer.write_saliency_network(network, info)


class RefinerTask(Task):
    """Alpha matting, validated by the S-measure of the first coarse model's refined maps."""

    recipe_keys: ClassVar = {"alpha_weight", "harm_weight", "strands", "mistakes", "neighbours"}
    recipe_keys |= {"own_maps", "coarse_models", "early_size", "gaps", "textures"}
    stream_class = RefinerStream
    has_additive_loss = True

    @torch.no_grad()
    def prepare_batch(self, network: nn.Module, batch: Any) -> Any:
        """Replace the coarse masks of `self_conditioned` samples with a half-size prediction.

        At inference, each pass after the first starts from one, so it learns to correct them.
        """
        if len(selected := batch.self_conditioned.nonzero()[:, 0]):  # on the host
            selected = selected.to(batch.coarse.device, non_blocking=True)
            downsampled = (functional.avg_pool2d(x[selected], 2) for x in batch.inputs)
            with _use_eval_mode(network):
                alpha = network(*downsampled).logits.sigmoid()
            batch.coarse.index_copy_(0, selected, resize_like(alpha, batch.coarse))
        return batch

    def compute_losses(self, outputs: Any, batch: Any) -> dict[str, Tensor]:
        return losses.compute_matting_losses(outputs, batch.mask, batch.weight, self.recipe)

    def compute_score(self, forward: Forward, dataset: MaskDataset) -> float:
        predictor = Predictor(next(iter(self.recipe.coarse_models), DEFAULT_MODEL))
        refiner = Refiner(lambda *inputs: _predict_probability(forward, *inputs), self.input_spec)

        def predict(scene: Scene) -> Float32Array:
            return dequantise(refiner(scene, quantise(predictor(scene).maps["saliency"])))

        return _compute_mean_s_measure(predict, dataset)

    def export(
        self, network: nn.Module, run: RunInfo, writer: OnnxWriter, licence: str | None
    ) -> Comparison:
        spec = self.input_spec
        info = _make_info(network, run, spec, licence or run.licence)
        batch = onnx_export.make_demo_batch(spec.model_copy(update={"resize": "square"}))
        batch["coarse"] = np.stack([coarse := batch["depth"][0, :1], coarse[..., ::-1]])
        return writer.write_module(onnx_export.RefinerWrapper(network), batch, info)


class InstanceHeadTask(Task):
    """Instance segmentation on a base model's features, validated by the F1 of all objects."""

    recipe_keys: ClassVar = {"base", "rendered", "replays"}
    recipe_keys |= {"useless_depth", "holes", "depth_variation", "dark", "crops"}
    stream_class = InstanceStream
    metric_name = "F1"

    def compute_losses(self, outputs: Tensor, batch: Any) -> dict[str, Tensor]:
        return losses.compute_instance_losses(outputs, batch.labels)

    def get_preview(self, outputs: Tensor, batch: Any) -> tuple[Tensor, Tensor]:
        """Return the union of the instances, and the objectness logits."""
        return (batch.labels > 0).float(), resize_like(outputs[:, :1].detach(), batch.rgb)

    def compute_score(self, forward: Forward, dataset: InstanceDataset) -> float:
        base, total = open_base_model(self.recipe), ObjectScores()
        for scene, labels in map(dataset.read_instances, range(len(dataset.samples))):
            inputs = compute_head_inputs(base, scene, self.input_spec.size)
            saliency, outputs = inputs["saliency"][0, 0], forward(*inputs.values())[0]
            instances = detect_instances(outputs.cpu().numpy(), saliency)
            predicted = add_all_instances(segment_saliency(saliency, 0.5), instances).labels
            assert predicted is not None
            total += score_objects(resize_nearest(predicted, labels.shape), labels)
        return total.as_dict()["f1"]

    def export(
        self, network: nn.Module, run: RunInfo, writer: OnnxWriter, licence: str | None
    ) -> Comparison:
        """Write a copy of the base model, with the head's ONNX model embedded in its metadata."""
        head, base = network, open_base_model(self.recipe)
        batch = _make_base_batch(compute_head_inputs, base, self.input_spec.size)
        expected = onnx_export.run_module(head, batch).numpy()
        graph = writer.convert_module(head, batch, ["instances"], {})
        encoded = base64.b64encode(graph.SerializeToString()).decode()
        datasets = deduplicate_datasets([*base.info.training_data, *run.all_datasets])
        changes: dict[str, Any] = {"training_data": datasets}
        changes["licence"] = licence or base.info.licence
        changes["instance_head_size"] = self.input_spec.size
        metadata = base.info.model_copy(update=changes).model_dump_json()
        model = onnx.load(find_model(str(self.recipe.variant.base)))
        onnx.helper.set_model_props(model, {METADATA_KEY: metadata, INSTANCE_HEAD_KEY: encoded})
        # The outputs are logits and distances, which change by a few units across a mask's edge.
        return writer.write_model(model, lambda s: [(s.run_instance_head(**batch) - expected) / 4])


class PromptDecoderTask(Task):
    """Promptable segmentation, validated by the mean IoU from each ground truth bounding box."""

    recipe_keys = InstanceHeadTask.recipe_keys | {"coarse_models"}
    stream_class = PromptStream
    metric_name = "IoU"

    def compute_losses(self, outputs: Any, batch: Any) -> dict[str, Tensor]:
        return losses.compute_prompt_losses(outputs, batch.mask, batch.valid)

    def compute_score(self, forward: Forward, dataset: InstanceDataset) -> float:
        base, size, ious = open_base_model(self.recipe), self.input_spec.size, []
        for scene, labels in map(dataset.read_instances, range(len(dataset.samples))):
            for label, bbox in find_label_rois(labels * to_foreground_mask(labels)).items():
                roi = expand_roi(bbox, labels.shape, DECODER_MARGIN_FRACTION)
                prompts = Prompt(box=normalize_roi(bbox, roi)).to_channels(size)[None]
                inputs = compute_decoder_inputs(base, crop_scene(scene, roi), size).values()
                logits, expected = forward(*inputs, prompts).logits[0, 0], labels[roi] == label
                predicted = resize(logits.cpu().numpy(), expected.shape) > 0
                ious.append((predicted & expected).sum() / (predicted | expected).sum())
        return float(np.mean(ious))

    def export(
        self, network: nn.Module, run: RunInfo, writer: OnnxWriter, licence: str | None
    ) -> Comparison:
        """Write the decoder as a separate file, because every model uses the same one."""
        decoder, base = network, open_base_model(self.recipe)
        batch = _make_base_batch(compute_decoder_inputs, base, self.input_spec.size)
        box_prompt = Prompt(box=np.array([[0.1, 0.9]] * 2))
        prompts = box_prompt, Prompt(np.full(2, 0.5), mask=batch["saliency"][0, 0])
        batch["prompts"] = np.stack(
            [prompt.to_channels(self.input_spec.size) for prompt in prompts]
        )
        info = _make_info(decoder, run, self.input_spec, licence or base.info.licence)
        return writer.write_module(onnx_export.PromptDecoderWrapper(decoder), batch, info)


TASKS: dict[str, type[Task]] = {
    "saliency": SaliencyTask,
    "refiner": RefinerTask,
    "instance_head": InstanceHeadTask,
    "prompt_decoder": PromptDecoderTask,
}


def get_task(recipe: Recipe, input_spec: InputSpec | None = None) -> Task:
    """Return the task of `recipe`. Only a custom network needs `input_spec`."""
    return TASKS[recipe.variant.task](recipe, input_spec)


@contextmanager
def _use_eval_mode(network: nn.Module) -> Iterator[None]:
    """Restore each layer's own mode afterwards, which keeps frozen batch norms frozen."""
    modes = {layer: layer.training for layer in network.modules()}
    network.eval()
    try:
        yield
    finally:
        for layer, is_training in modes.items():
            layer.training = is_training


def _make_info(network: nn.Module, run: RunInfo, spec: InputSpec, licence: str | None) -> ModelInfo:
    return onnx_export.make_model_info(network, run.network_name, spec, run.all_datasets, licence)


def _predict_probability(forward: Forward, *inputs: Float32Array) -> Float32Array:
    return onnx_export.to_outputs(forward(*inputs)).logits.float().sigmoid().cpu().numpy()


def _compute_mean_s_measure(predict: Callable[[Scene], np.ndarray], dataset: MaskDataset) -> float:
    pairs = map(dataset.read, range(len(dataset.samples)))
    scores = [s_measure(resize(predict(s), mask.shape).clip(0, 1), mask) for s, mask in pairs]
    return float(np.mean(scores))


def _make_base_batch(compute_inputs: Callable[..., Batch], base: Session, size: int) -> Batch:
    """Return `compute_inputs` of the model `base` for the demo scene, with and without depth."""
    scene = read_demo_scene()
    rgbd, rgb_only = (compute_inputs(base, s, size) for s in (scene, replace(scene, depth=None)))
    return {name: np.concatenate([rgbd[name], rgb_only[name]]) for name in rgbd}
