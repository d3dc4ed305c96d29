"""Training a user's own network with the loop of `depthsal train`."""

import os
import shutil
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path

import torch
from accelerate import PartialState
from torch import nn

from depthsal.errors import DepthsalError, UsageError
from depthsal.runtime.metadata import InputSpec
from depthsal.runtime.run_exports import EXPORT_DIRECTORY_PREFIX, get_stored_export_directory
from depthsal.training import loop
from depthsal.training.data import AnyDataset, MaskDataset, open_dataset
from depthsal.training.dataset import SaliencyDataset
from depthsal.training.exporting import export_run, validate_outputs
from depthsal.training.preprocessing import require_preprocessing
from depthsal.training.recipe import Recipe, load_custom_recipe
from depthsal.training.run import CustomNetwork, open_data_entry

type DatasetSource = SaliencyDataset | str | os.PathLike[str]


def train(
    network: nn.Module | Callable[[], nn.Module],
    recipe: Recipe | str | os.PathLike[str],
    datasets: DatasetSource | Iterable[DatasetSource],
    output_directory: str | os.PathLike[str],
    *,
    preprocessing: InputSpec,
    validation: DatasetSource | None = None,
    resume: bool = False,
) -> nn.Module:
    """Train a custom network as `depthsal train` does, and return it with its latest weights.

    Args:
        network: A module, which is trained in place, or a class or function that builds one, so
            that the recipe's `seed` also determines the initial weights. `forward(rgb, depth)`
            returns logits (B, 1, h, w), or `Outputs` to add side or contrast losses. The recipe's
            `encoder_rate` applies to the submodule `encoder`.
        recipe: A bundled name, a TOML file, or the result of `load_recipe`. `network` and
            `preprocessing` replace its `model`, `backbone`, `width` and `size`.
        datasets: Directories, as for `--data`, or `SaliencyDataset` objects, of which only the
            images and the polarity are used.
        output_directory: The run directory. It also receives an ONNX export of the best weights,
            so that `--model` and `Predictor` accept it without the network's code.
        preprocessing: The input format that the network expects.
        validation: A validation set. The best-scoring weights are saved too.
        resume: Load the run in `output_directory` into `network`, and continue it.
    """
    require_preprocessing(preprocessing)
    recipe = load_custom_recipe(recipe, preprocessing)
    if callable(network) and not isinstance(network, nn.Module):
        torch.manual_seed(recipe.seed)
        network = network()
    if not isinstance(network, nn.Module):
        raise UsageError(f"network must be an nn.Module or build one, got {network!r}")
    if not any(parameter.requires_grad for parameter in network.parameters()):
        raise UsageError("network has no parameter that requires a gradient")
    side_count = len(validate_outputs(network.eval(), preprocessing).sides)
    if side_count and recipe.side_weights and len(recipe.side_weights) != side_count:
        raise UsageError(f"side_weights must have {side_count} values, one per side output")

    is_single = isinstance(datasets, SaliencyDataset | str | os.PathLike)
    if not (sources := [datasets] if is_single else list(datasets)):  # type: ignore[arg-type]
        raise UsageError("datasets is empty; pass a directory or a SaliencyDataset")
    training_sets = [_open_training_set(source, recipe) for source in sources]
    loop.train(
        recipe.model_copy(update={"data": ()}),  # `files.json` lists the actual datasets
        training_sets,
        Path(output_directory),
        validation=None if validation is None else _open_validation_set(validation),
        resume=resume,
        custom=CustomNetwork(network, InputSpec(**preprocessing.model_dump())),
    )
    if PartialState().is_main_process:
        _store_export(network, Path(output_directory))
    return network.eval()


def _store_export(network: nn.Module, run_directory: Path) -> None:
    """Replace the export in `run_directory`. A failure only warns, as the checkpoint is saved."""
    directory = get_stored_export_directory(run_directory)
    path = directory / f"{run_directory.resolve().name}.onnx"
    try:
        if not path.exists():
            for stale in run_directory.glob(f"{EXPORT_DIRECTORY_PREFIX}*/"):
                shutil.rmtree(stale)
            export_run(run_directory, path, network=network)
    except (DepthsalError, OSError, RuntimeError) as error:
        warnings.warn(f"{run_directory} is saved, but was not exported: {error}", stacklevel=3)


def _open_training_set(source: object, recipe: Recipe) -> AnyDataset:
    """Open `source`. A directory inherits the settings of the entry of `recipe` with its name."""
    if isinstance(source, SaliencyDataset):
        return source._dataset
    directory = _to_path(source)
    entry = recipe.find_data_entry(directory)
    return open_data_entry(entry.model_copy(update={"folder": str(directory)}))


def _open_validation_set(source: object) -> MaskDataset:
    if isinstance(source, SaliencyDataset):
        return source._dataset
    return open_dataset(_to_path(source), "test")


def _to_path(source: object) -> Path:
    if not isinstance(source, str | os.PathLike):
        actual = type(source).__name__
        raise UsageError(f"a dataset must be a directory or a SaliencyDataset, got a {actual}")
    return Path(source)
