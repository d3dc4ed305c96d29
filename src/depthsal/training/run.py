"""The run directory: starting a training run in it, or resuming the run that it contains."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import tomli_w
import torch
from filelock import FileLock, Timeout
from torch import nn

from depthsal.errors import DepthsalError, UsageError
from depthsal.evaluation.protocols import resolve_name_list
from depthsal.io.writing.atomic import TEMPORARY_PREFIX, write_file
from depthsal.networks.variants import EXTRA_LAYER_OPTIONS
from depthsal.runtime.metadata import InputSpec
from depthsal.runtime.run_exports import CHECKPOINT_FILENAME
from depthsal.training.checkpoint import (
    CHECKPOINT_FORMAT,
    Checkpoint,
    CustomNetworkInfo,
    RunInfo,
    get_provenance,
)
from depthsal.training.data import (
    AnyDataset,
    describe_dataset,
    hash_dataset_files,
    open_background_dataset,
    open_dataset,
)
from depthsal.training.recipe import RUNTIME_KEYS, DataEntry, Recipe
from depthsal.training.samples.sampling import compute_sampling_weights

RECIPE_FILENAME = "recipe.toml"
LOCK_FILENAME = ".lock"
SAMPLE_KEYS = "name", "photo", "depth", "mask"
"""The keys under which `files.json` stores the fields of a sample, in order."""
PATH_KEYS = {"init", "teacher", "data"}
"""Recipe keys that contain paths. The files may move, so resuming compares their contents."""


class CustomNetwork(NamedTuple):
    """A caller's own network, for a recipe whose `model` is `CUSTOM_MODEL`."""

    network: nn.Module
    inputs: InputSpec


def open_data_entry(entry: DataEntry, name: str | None = None, labels: bool = False) -> AnyDataset:
    """Open the dataset of a recipe's `entry`. See `open_dataset` for `name` and `labels`."""
    dataset = (open_background_dataset if entry.scenery else partial(open_dataset, labels=labels))(
        Path(entry.folder),
        names=resolve_name_list(entry.names) if entry.names else None,
        polarity=entry.near,
        name=name,
        sampling_weight=entry.share,
    )
    return replace(dataset, source=entry.source)


@contextmanager
def lock_run_directory(directory: Path) -> Iterator[None]:
    """Lock `directory` against other runs. The OS releases the lock if this process dies."""
    if directory.is_file():
        raise UsageError(f"{directory} is a file; specify a new or empty directory for the run")
    is_new, lock = not directory.exists(), FileLock(directory / LOCK_FILENAME)
    try:
        lock.acquire(blocking=False)
    except Timeout as error:
        raise UsageError(f"another run is training in {directory}; wait, or stop it") from error
    try:
        yield
    finally:
        lock.release()
        if not (directory / CHECKPOINT_FILENAME).exists():  # clean up after a rejected run
            with suppress(OSError):
                (directory / LOCK_FILENAME).unlink(missing_ok=True)
                if is_new:
                    directory.rmdir()


def start_run(
    directory: Path, recipe: Recipe, datasets: Sequence[AnyDataset], custom: CustomNetwork | None
) -> tuple[RunInfo, nn.Module]:
    """Return the metadata and initial network of a new run in `directory`, without writing."""
    if (directory / CHECKPOINT_FILENAME).exists():
        option = "resume=True" if custom else "--resume"
        raise UsageError(f"{directory} contains a run; add {option}, or specify another directory")
    if any(directory.glob("[!.]*")):
        raise UsageError(f"{directory} is not empty; specify a new or empty directory for the run")
    info = RunInfo(
        recipe=recipe,
        data=[describe_dataset(dataset) for dataset in datasets],
        near=[dataset.polarity for dataset in datasets],
        shares=compute_sampling_weights(datasets),
        digests={"data": _hash_datasets(datasets)},
    )
    if custom:
        info.custom = CustomNetworkInfo(
            class_name=type(custom.network).__name__, inputs=custom.inputs
        )
        info.inherit_provenance(*get_provenance(custom.network))
        return info, custom.network
    torch.manual_seed(recipe.seed)
    if recipe.init is None:
        if recipe.encoder_only:
            raise UsageError("encoder_only requires --init, which specifies the encoder's weights")
        return info, recipe.variant.build(recipe.pretrained)

    init = Checkpoint.find(recipe.init)
    info.inherit_provenance(init.info.all_datasets, init.info.licence)
    info.digests["init"] = init.digest
    return info, (_build_from_encoder if recipe.encoder_only else _build_from_weights)(init, recipe)


def _build_from_encoder(init: Checkpoint, recipe: Recipe) -> nn.Module:
    network = recipe.variant.build(pretrained=False)
    try:
        weights = init.build_network().get_submodule("encoder").state_dict()
        network.get_submodule("encoder").load_state_dict(weights)
    except RuntimeError as error:
        target, source = (f"{r.model} ({r.variant.backbone})" for r in (recipe, init.info.recipe))
        raise UsageError(f"the encoder of {source} is incompatible with {target}") from error
    return network


def _build_from_weights(init: Checkpoint, recipe: Recipe) -> nn.Module:
    target, source = (
        f"{r.model} ({r.variant.backbone}, width {r.variant.width:g})"
        for r in (recipe, init.info.recipe)
    )
    if target != source:
        raise UsageError(f"--init has weights for {source}, but the recipe trains {target}")
    for key in EXTRA_LAYER_OPTIONS:
        if getattr(init.info.recipe, key) and not getattr(recipe, key):
            raise UsageError(f"--init has weights with {key} = true; the recipe must set that too")
    weights = init.build_network().state_dict()
    network = recipe.variant.build(pretrained=False)
    # If the recipe adds `subpixel`, its layers start at zero and the head is repeated per subpixel.
    initial = network.state_dict()
    network.load_state_dict(initial | {k: v.expand_as(initial[k]) for k, v in weights.items()})
    return network


def resume_run(
    checkpoint: Checkpoint,
    recipe: Recipe,
    datasets: Sequence[AnyDataset],
    custom: CustomNetwork | None,
) -> tuple[RunInfo, nn.Module]:
    """Return the metadata and network of a resumed run. The arguments must match `checkpoint`."""
    stored = checkpoint.info
    if "precision" not in recipe.model_fields_set:  # its default depends on the device
        recipe = recipe.model_copy(update={"precision": stored.recipe.precision})
    if custom and stored.custom and custom.inputs != stored.custom.inputs:
        raise UsageError(f"cannot resume with different preprocessing: it was {stored.input_spec}")
    mutable_keys = RUNTIME_KEYS | PATH_KEYS
    if stored.update <= min(recipe.schedule_start_step, stored.recipe.schedule_start_step):
        mutable_keys.add("updates")
    if (recipe.teacher is None) != (stored.recipe.teacher is None):
        mutable_keys.remove("teacher")
    if changes := stored.recipe.describe_changes(recipe, mutable_keys):
        raise UsageError(
            f"cannot resume with different settings: {'; '.join(changes)}. "
            "Omit the recipe argument to use the run's stored recipe"
        )
    _require_same_datasets(stored, datasets)
    if recipe.init and "data" in stored.digests:  # runs without digests did not record --init
        _require_same_init(stored, recipe.init)
    recipe = recipe.model_copy(update={"init": recipe.init or stored.recipe.init})
    network = checkpoint.build_network(custom.network if custom else None)
    return stored.model_copy(update={"recipe": recipe}), network


def write_run_records(directory: Path, recipe: Recipe, datasets: Sequence[AnyDataset]) -> None:
    """Write the complete `recipe`, which reproduces the run, and the file lists of `datasets`."""
    for path in directory.glob(f"{TEMPORARY_PREFIX}*"):  # left by a process killed while saving
        path.unlink()
    entries = []
    for dataset in datasets:
        samples = [dict(zip(SAMPLE_KEYS, vars(s).values(), strict=False)) for s in dataset.samples]
        entries.append({"name": dataset.name, "near": dataset.polarity, "samples": samples})
    manifest = {"format": CHECKPOINT_FORMAT, "sets": entries}
    settings = recipe.model_dump(exclude_none=True, exclude={"minutes"})
    write_file(tomli_w.dumps(settings), directory / RECIPE_FILENAME)
    write_file(json.dumps(manifest, default=str, indent=1), directory / "files.json")


def _require_same_datasets(stored: RunInfo, datasets: Sequence[AnyDataset]) -> None:
    actual = [(describe_dataset(dataset).fingerprints, dataset.polarity) for dataset in datasets]
    expected = list(zip(stored.data, stored.near, strict=True))
    if actual != [(dataset.fingerprints, polarity) for dataset, polarity in expected]:
        summary = ", ".join(
            f"{dataset.name} ({dataset.pictures} images{f', near={polarity}' if polarity else ''})"
            for dataset, polarity in expected
        )
        raise UsageError(f"cannot resume with different data: the run started with {summary}")
    if stored.shares and stored.shares != compute_sampling_weights(datasets):
        weights = zip(stored.data, stored.shares, strict=True)
        summary = ", ".join(f"{dataset.name} {weight:.3g}" for dataset, weight in weights)
        raise UsageError(f"cannot resume with different sampling weights: they were {summary}")
    if "data" in stored.digests and stored.digests["data"] != _hash_datasets(datasets):
        raise UsageError("cannot resume with different data: the contents of some files changed")


def _require_same_init(stored: RunInfo, init: str) -> None:
    """Raise `UsageError` if `init` has other weights. The original path need no longer exist."""
    if stored.recipe.init is None:
        raise UsageError("cannot resume with --init: the run started without it")
    if init == stored.recipe.init:
        return
    with suppress(DepthsalError):
        if Checkpoint.find(init).digest == stored.digests["init"]:
            return
    raise UsageError(f"cannot resume with a different --init: it was {stored.recipe.init}")


def _hash_datasets(datasets: Sequence[AnyDataset]) -> str:
    return hashlib.sha256("".join(map(hash_dataset_files, datasets)).encode()).hexdigest()
