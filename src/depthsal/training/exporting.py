"""The entry points for exporting a checkpoint, or any saliency network, as an ONNX model."""

import os
from collections.abc import Iterable
from copy import deepcopy
from pathlib import Path
from typing import get_args

import torch
from torch import Tensor, nn
from torch.autograd.graph import Node
from torch.utils.data import Dataset

from depthsal.errors import UsageError, format_option, validate_choice
from depthsal.networks.contract import Outputs
from depthsal.runtime.metadata import InputSpec, TrainingSet
from depthsal.training import onnx_export
from depthsal.training.checkpoint import Checkpoint, deduplicate_datasets, get_provenance
from depthsal.training.compression import WeightType
from depthsal.training.dataset import SaliencyDataset
from depthsal.training.preprocessing import require_preprocessing
from depthsal.training.tasks import get_task


def export(
    network: nn.Module,
    path: str | os.PathLike[str],
    preprocessing: InputSpec,
    *,
    trained_on: Iterable[SaliencyDataset] = (),
    weights: WeightType = "float32",
    licence: str | None = None,
    overwrite: bool = False,
) -> None:
    """Write a network as an ONNX model that `Predictor`, `benchmark` and `serve` accept.

    Args:
        network: Its `forward(rgb, depth)` returns logits (B, 1, h, w), or `Outputs`. It is not
            modified.
        path: The `.onnx` file to write. Its stem is the model's name.
        preprocessing: The preprocessing that the network was trained with.
        trained_on: The training datasets, so that `benchmark` can flag scores on their images.
        weights: The storage type of the weights: "float32", "float16" or "int8".
        licence: The licence to record in the file. A model from `load` keeps its own by default.
        overwrite: Replace the file if it exists.

    Raises:
        DepthsalError: The ONNX model's outputs differ from PyTorch's. No file is written.
    """
    path = Path(path)
    validate_export_path(path, overwrite)
    validate_choice("weights", weights, get_args(WeightType))
    require_preprocessing(preprocessing)
    datasets = [trained_on] if isinstance(trained_on, Dataset) else list(trained_on)
    dataset_infos = [_describe_training_dataset(dataset, preprocessing) for dataset in datasets]
    network = deepcopy(network).cpu().float().eval()
    validate_outputs(network, preprocessing)
    inherited_datasets, inherited_licence = get_provenance(network)
    training_data = deduplicate_datasets([*inherited_datasets, *dataset_infos])
    licence = licence or inherited_licence
    info = onnx_export.make_model_info(network, path.stem, preprocessing, training_data, licence)
    onnx_export.OnnxWriter(path, weights).write_saliency_network(network, info)


def export_run(
    run_directory: str | os.PathLike[str],
    path: str | os.PathLike[str],
    *,
    network: nn.Module | None = None,
    weights: WeightType = "float32",
    licence: str | None = None,
    overwrite: bool = False,
) -> None:
    """Write the best weights of `run_directory` as an ONNX model, as `depthsal export` does.

    A run of `train` needs `network`, an instance of its class, which is not modified. The run
    supplies the preprocessing and the training datasets. The other arguments are those of `export`.
    """
    validate_export_path(Path(path), overwrite)
    validate_choice("weights", weights, get_args(WeightType))
    if isinstance(network, nn.Module):
        network = deepcopy(network).cpu().float()
    elif network is not None:
        raise UsageError(f"network must be an instance of nn.Module, got {network!r}")
    checkpoint = Checkpoint.read_best(Path(run_directory))
    export_checkpoint(checkpoint, Path(path), weights, licence, network)


def export_checkpoint(
    checkpoint: Checkpoint,
    path: Path,
    weights: WeightType = "float32",
    licence: str | None = None,
    network: nn.Module | None = None,
) -> onnx_export.Comparison:
    """Write `checkpoint` to `path` as an ONNX model, unless its outputs differ from PyTorch's."""
    run, writer = checkpoint.info, onnx_export.OnnxWriter(path, weights)
    task = get_task(run.recipe, run.input_spec)
    return task.export(checkpoint.build_network(network), run, writer, licence)


def validate_export_path(path: Path, overwrite: bool) -> None:
    """Raise `UsageError` if `path` is not an `.onnx` file, or exists and `overwrite` is false."""
    if path.suffix.lower() != ".onnx":
        raise UsageError(f"the output must be an .onnx file, got {path}")
    if path.exists() and not overwrite:
        raise UsageError(f"{path} exists; pass another path, or {format_option('overwrite', True)}")


def _describe_training_dataset(dataset: object, spec: InputSpec) -> TrainingSet:
    if not isinstance(dataset, SaliencyDataset):
        raise UsageError(
            f"trained_on expects SaliencyDataset objects, got a {type(dataset).__name__}; "
            "for a subset, construct one with names="
        )
    if keys := [k for k, v in dataset.preprocessing if k != "size" and v != getattr(spec, k)]:
        raise UsageError(f"preprocessing.{keys[0]} differs from that of the dataset in trained_on")
    return dataset.describe()


@torch.enable_grad()
def validate_outputs(network: nn.Module, spec: InputSpec) -> Outputs:
    """Return the outputs of `network` on the demo scene, which must be logits (B, 1, h, w).

    Probabilities are rejected, because a second sigmoid would make every pixel salient.
    """
    device = next(network.parameters(), torch.empty(0)).device
    batch = onnx_export.make_demo_batch(spec)
    inputs = (torch.tensor(x[:1], device=device, requires_grad=True) for x in batch.values())
    outputs = onnx_export.to_outputs(network(*inputs))
    logits = outputs.logits
    if not isinstance(logits, Tensor) or logits.ndim != 4 or logits.shape[1] != 1:
        actual = tuple(logits.shape) if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
        raise UsageError(f"the network must return logits (B, 1, h, w) or Outputs, got {actual}")
    if logits.min() >= 0 and logits.max() <= 1 and _has_final_sigmoid(logits.grad_fn):
        raise UsageError("the network must return logits; remove its final sigmoid or softmax")
    return outputs


def _has_final_sigmoid(output_node: Node | None) -> bool:
    """Return whether a sigmoid or softmax follows the last linear layer before `output_node`."""
    stack, visited = [output_node], set()
    while stack:
        if (node := stack.pop()) is None or node in visited:
            continue
        visited.add(node)
        if node.name().startswith(("Sigmoid", "Softmax")):
            return True
        if not node.name().startswith(("Convolution", "Addmm", "Mm", "Bmm")):
            stack += [input_node for input_node, _ in node.next_functions]
    return False
