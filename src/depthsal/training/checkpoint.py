"""The checkpoint: one safetensors file that describes a run and can resume it, without pickle.

Tensors are named `network.<name>` and `optimiser.<parameter name>.<state key>`, and the file's
metadata contains a `RunInfo` as JSON.
"""

import hashlib
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn
from torch.optim import Optimizer

from depthsal.errors import DepthsalError, UsageError
from depthsal.io.writing.atomic import replace_atomically
from depthsal.runtime.metadata import METADATA_KEY, InputSpec, TrainingSet
from depthsal.runtime.run_exports import BEST_FILENAME, CHECKPOINT_FILENAME
from depthsal.runtime.session import Session
from depthsal.runtime.weights import WEIGHTS_DIRECTORY
from depthsal.scene import Polarity
from depthsal.training.recipe import Recipe
from depthsal.training.samples.stream import make_input_spec

CHECKPOINT_FORMAT = 1


def deduplicate_datasets(datasets: Iterable[TrainingSet]) -> list[TrainingSet]:
    return list({dataset.fingerprints: dataset for dataset in datasets}.values())


class CustomNetworkInfo(BaseModel):
    """What a checkpoint records about a network that is not in `VARIANTS`."""

    class_name: str
    """It is compared with the class of the network that a caller passes, and never imported."""
    inputs: InputSpec


class RunInfo(BaseModel):
    """The metadata of a training run. The field names are stored in checkpoints."""

    format: int = CHECKPOINT_FORMAT
    recipe: Recipe
    update: int = 0
    """The number of completed optimiser steps."""
    data: list[TrainingSet]
    near: list[Polarity | None] = []
    """The depth polarity of each dataset in `data`."""
    shares: list[float] = []
    """The sampling weight of each dataset in `data`."""
    digests: dict[str, str] = {}
    """Content hashes of the `data`, the `init` weights and the `teacher`, where known."""
    validated: bool = False
    """Whether the latest invocation of `train` saved its best weights in `BEST_FILENAME`."""
    earlier_data: list[TrainingSet] = []
    """The datasets that the initial weights and the teacher were trained on."""
    trained_only: bool = False
    """Whether the file omits the frozen tensors, which are the pretrained backbone's."""
    scaler: dict[str, Any] = {}
    """The state of the fp16 gradient scaler."""
    licence: str | None = None
    """The licence of the weights, or of the weights that they were initialised from."""
    custom: CustomNetworkInfo | None = None

    @property
    def network_name(self) -> str:
        return self.custom.class_name if self.custom else self.recipe.model

    @property
    def input_spec(self) -> InputSpec:
        return self.custom.inputs if self.custom else make_input_spec(self.recipe.variant)

    @property
    def all_datasets(self) -> list[TrainingSet]:
        """Every dataset that has influenced the weights, without duplicates."""
        return deduplicate_datasets(self.earlier_data + self.data)

    def inherit_provenance(self, datasets: Iterable[TrainingSet], licence: str | None) -> None:
        recorded = {dataset.fingerprints for dataset in self.all_datasets}
        self.earlier_data += [d for d in datasets if d.fingerprints not in recorded]
        self.licence = self.licence or licence


@dataclass(frozen=True)
class Checkpoint:
    info: RunInfo
    tensors: dict[str, Tensor]

    @classmethod
    def capture(
        cls, info: RunInfo, network: nn.Module, optimiser: Optimizer | None = None
    ) -> Checkpoint:
        tensors = {f"network.{name}": tensor for name, tensor in network.state_dict().items()}
        for name, parameter in network.named_parameters():
            for key, tensor in optimiser.state.get(parameter, {}).items() if optimiser else ():
                tensors[f"optimiser.{name}.{key}"] = tensor
        return cls(info, tensors)

    @classmethod
    def find(cls, model: str | os.PathLike[str]) -> Checkpoint:
        """Read `model`: a bundled name, a checkpoint file, or a run directory's best weights."""
        bundled = list_bundled_checkpoints()
        path = bundled.get(model, Path(model)) if isinstance(model, str) else Path(model)
        if not path.exists():
            raise UsageError(
                f"'{model}' is not a run directory, a file, or a model with a bundled checkpoint: "
                + ", ".join(bundled)
            )
        checkpoint = cls.read_best(path)
        if not checkpoint.info.licence and (onnx_path := path.with_suffix(".onnx")).is_file():
            with suppress(DepthsalError):  # `export --tensors` wrote both files
                checkpoint.info.licence = Session(onnx_path).info.licence
        return checkpoint

    @classmethod
    def read_best(cls, path: Path) -> Checkpoint:
        """Read `path` like `read`, but return the best-scoring weights of a validated run."""
        latest = cls.read(path)
        has_best = path.is_dir() and latest.info.validated and (path / BEST_FILENAME).exists()
        return cls.read(path / BEST_FILENAME) if has_best else latest

    @classmethod
    def read(cls, path: Path) -> Checkpoint:
        """Read the checkpoint file `path`, or the latest checkpoint if it is a run directory."""
        if path.is_dir():
            path = path / CHECKPOINT_FILENAME
        if not path.is_file():
            raise DepthsalError(f"there is no checkpoint at {path}")
        if path.suffix.lower() == ".onnx":
            raise DepthsalError(f"{path} is an exported model; pass its run or .safetensors file")
        try:
            with safe_open(path, "pt") as file:
                metadata = json.loads((file.metadata() or {})[METADATA_KEY])
                if metadata["format"] > CHECKPOINT_FORMAT:
                    raise DepthsalError(f"{path} was written by a newer depthsal; please upgrade")
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            return cls(RunInfo.model_validate(metadata), tensors)
        except (SafetensorError, KeyError, ValueError) as error:
            raise DepthsalError(f"{path} is truncated, or is not a depthsal checkpoint") from error

    def write(self, path: Path) -> None:
        """Replace `path` atomically, after the new contents have been synced to disk."""
        content = _serialize(self.tensors, {METADATA_KEY: self.info.model_dump_json()})
        with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())

    @property
    def weights(self) -> dict[str, Tensor]:
        return self._get_tensors("network.")

    @property
    def digest(self) -> str:
        """The SHA-256 hash of the network's weights."""
        return hashlib.sha256(_serialize(self.weights)).hexdigest()

    def build_network(self, network: nn.Module | None = None) -> nn.Module:
        """Load the weights into `network`, or into a new one unless the run's network is custom.

        The backbone is downloaded only if the file omits it.
        """
        if custom := self.info.custom:
            _require_custom_network(network, custom.class_name)
        if network is None:
            network = self.info.recipe.variant.build(pretrained=self.info.trained_only)
        frozen = _get_frozen_parameters(network) if self.info.trained_only else {}
        try:
            network.load_state_dict(_get_token_head_state(network) | frozen | self.weights)
        except RuntimeError as error:
            raise DepthsalError(f"the checkpoint does not match its network: {error}") from error
        return network

    def strip_for_distribution(self) -> Checkpoint:
        """Return only what `--init` needs, with the weight matrices in float16.

        The frozen pretrained backbone is omitted, as is a token head, which is quickly relearned.
        """
        network = self.build_network()
        frozen = _get_frozen_parameters(network) if self.info.recipe.pretrained else {}
        omitted = frozen | _get_token_head_state(network)
        tensors = {
            f"network.{name}": tensor.half() if tensor.ndim > 1 else tensor
            for name, tensor in self.weights.items()
            if name not in omitted
        }
        changes = {"trained_only": bool(frozen), "recipe": self.info.recipe.strip_directories()}
        return Checkpoint(self.info.model_copy(update=changes), tensors)

    def restore_optimiser(self, optimiser: Optimizer, network: nn.Module) -> None:
        names = {parameter: name for name, parameter in network.named_parameters()}
        parameters = (p for group in optimiser.param_groups for p in group["params"])
        states = (self._get_tensors(f"optimiser.{names[parameter]}.") for parameter in parameters)
        state_by_index = {index: state for index, state in enumerate(states) if state}
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state_by_index})

    def _get_tensors(self, prefix: str) -> dict[str, Tensor]:
        return {k.removeprefix(prefix): v for k, v in self.tensors.items() if k.startswith(prefix)}


def list_bundled_checkpoints() -> dict[str, Path]:
    return {path.stem: path for path in sorted(WEIGHTS_DIRECTORY.rglob("*.safetensors"))}


def load(model: str | os.PathLike[str], network: nn.Module | None = None) -> nn.Module:
    """Return a trained network, on the CPU and in evaluation mode.

    `model` is a bundled name, a run directory (its best weights) or a `.safetensors` file. The
    network's `training_data` and `licence` describe its provenance, and `export` records both.
    For a run of `training.train`, pass a new instance as `network`, which receives the weights.
    """
    checkpoint = Checkpoint.find(model)
    network, info = checkpoint.build_network(network).cpu().eval(), checkpoint.info
    vars(network).update(training_data=info.all_datasets, licence=info.licence)
    return network


def get_provenance(network: nn.Module) -> tuple[list[TrainingSet], str | None]:
    """Return the datasets and licence that `load` recorded in `network` or in its submodules."""
    attributes = [vars(module) for module in network.modules()]
    datasets = deduplicate_datasets(d for a in attributes for d in a.get("training_data", ()))
    return datasets, next(filter(None, (a.get("licence") for a in attributes)), None)


def _require_custom_network(network: nn.Module | None, class_name: str) -> None:
    if network is None:
        raise UsageError(
            f"this run trained the custom network {class_name}, whose code is not in the "
            "checkpoint. In Python, pass an instance as `network` to depthsal.training.export_run, "
            "to depthsal.networks.load, or to depthsal.training.train with resume=True, which "
            "exports the run for --model when it returns"
        )
    if (actual := type(network).__name__) != class_name:
        raise UsageError(
            f"network must be an instance of {class_name}, as in the run, got {actual}"
        )


def _serialize(tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    """Copy `tensors` first, because safetensors rejects tied weights, which share memory."""
    layout = torch.contiguous_format
    copies = {k: v.to("cpu", copy=True, memory_format=layout) for k, v in tensors.items()}
    return save(copies, metadata)


def _get_token_head_state(network: nn.Module) -> dict[str, Tensor]:
    return {k: v for k, v in network.state_dict().items() if k.startswith("token_head.")}


def _get_frozen_parameters(network: nn.Module) -> dict[str, Tensor]:
    return {name: p for name, p in network.named_parameters() if not p.requires_grad}
