"""The commands `depthsal train` and `depthsal export`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from depthsal.cli.options import PolarityOption
from depthsal.errors import UsageError, require_extra

if TYPE_CHECKING:
    from depthsal.training.recipe import Recipe


def train(
    out: Annotated[Path, Option("--out", "-o", help="The run directory.")],
    recipe: Annotated[
        str | None,
        Argument(help="A bundled recipe or a TOML file. With --init, the default is fine-tuning."),
    ] = None,
    data: Annotated[
        list[Path] | None,
        Option(metavar="DIRECTORY...", help="The training sets.", show_default="the recipe's"),
    ] = None,
    more_data: Annotated[list[Path] | None, Argument(hidden=True, metavar="")] = None,
    val: Annotated[
        Path | None, Option(help="A validation set. The best-scoring weights are saved too.")
    ] = None,
    init: Annotated[
        str | None, Option(help="Initial weights: a bundled model, a run or a .safetensors file.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Resume the run in --out.")] = False,
    overrides: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Override a recipe key. Repeatable."),
    ] = None,
    minutes: Annotated[float | None, Option(help="Save a checkpoint and stop after this.")] = None,
    threads: Annotated[
        int | None,
        Option(
            min=1,
            metavar="N",
            help="CPU cores to use, including the data loader's workers.",
            show_default="all",
        ),
    ] = None,
    names: Annotated[
        list[str] | None,
        Option(metavar="[DATASET=]FILE", help="Train only on the names in this list. Repeatable."),
    ] = None,
    val_names: Annotated[
        str | None, Option(metavar="FILE", help="Validate only on the names in this list.")
    ] = None,
    near: PolarityOption = None,
) -> None:
    """Train or fine-tune a model on images with masks. Requires the `train` extra.

    Depth is simulated for a dataset that has none.
    """
    from depthsal.cli.datasets import resolve_dataset_options
    from depthsal.evaluation.protocols import resolve_name_list

    with require_extra("train"):
        from depthsal.training import loop
        from depthsal.training.data import open_dataset
        from depthsal.training.recipe import list_bundled_recipes
        from depthsal.training.run import open_data_entry
        from depthsal.training.samples.sampling import compute_sampling_weights

    directories = [*(data or []), *(more_data or [])]
    if data and recipe and Path(recipe).is_dir() and recipe not in list_bundled_recipes():
        # In `--data A B`, B was parsed as the recipe.
        directories, recipe = [*data, Path(recipe), *(more_data or [])], None
    flags = {"minutes": minutes, "threads": threads}
    overrides = [*(overrides or []), *(f"{k}={v}" for k, v in flags.items() if v is not None)]
    config = _resolve_recipe(recipe, init, overrides, out if resume else None)

    entries = [config.find_data_entry(directory) for directory in directories]
    if not directories:
        entries = list(config.data)
        directories = [Path(entry.folder) for entry in entries]
    if not directories:
        raise UsageError("specify the datasets with --data, or as [[data]] tables in the recipe")

    specs = resolve_dataset_options(directories, names or [], near or [], val)
    val_names_file = resolve_name_list(val_names) if val_names else None
    labels = config.variant.base is not None
    validation = None
    if val:
        validation = open_dataset(val, "test", val_names_file, specs.pop().polarity, labels=labels)
    datasets, resolved_entries = [], []
    for entry, spec in zip(entries, specs, strict=True):
        names_file = spec.names_file or (resolve_name_list(entry.names) if entry.names else None)
        paths = {"folder": _to_absolute(spec.directory), "names": _to_absolute(names_file)}
        resolved_entry = entry.model_copy(update=paths | {"near": spec.polarity or entry.near})
        resolved_entries.append(resolved_entry)
        datasets.append(open_data_entry(resolved_entry, spec.name, labels))
    weights = compute_sampling_weights(datasets)
    for dataset, entry, fraction in zip(datasets, entries, weights, strict=True):
        size = f"{len(dataset.samples)} {'background images' if entry.scenery else 'images'}"
        depth = f"near is {dataset.polarity}" if dataset.polarity else "depth is simulated"
        typer.echo(f"{dataset.name}: {size}, {depth}, {fraction:.0%} of the samples", err=True)

    config = config.model_copy(update={"data": tuple(resolved_entries)})
    info = loop.train(config, datasets, out, validation=validation, resume=resume)
    if info.update < config.updates:
        typer.echo(f"Stopped at step {info.update}. Add --resume to the same command to continue.")
    else:
        typer.echo(f"Done. Pass --model {out}, or run: depthsal export {out} -o model.onnx")


def _resolve_recipe(
    name: str | None, init: str | None, overrides: list[str], resumed_run: Path | None
) -> Recipe:
    """Load the recipe `name`, that of `resumed_run`, or a fine-tuning one, with absolute paths."""
    with require_extra("train"):
        from depthsal.networks.variants import VARIANTS
        from depthsal.training.checkpoint import Checkpoint
        from depthsal.training.recipe import load_recipe
        from depthsal.training.run import RECIPE_FILENAME

    if name is None and init is None and resumed_run is None:
        raise UsageError("specify a recipe, such as `fast`, or initial weights with --init")
    stored = Checkpoint.read(resumed_run).info.recipe if resumed_run else None
    is_head = not (name or resumed_run) and init and Checkpoint.find(init).info.recipe.variant.base
    fine_tuning = "fine-tune-instances" if is_head else "fine-tune"
    recipe = load_recipe(
        name or (str(resumed_run / RECIPE_FILENAME) if resumed_run else fine_tuning),
        [*([] if name else ["minutes="]), *overrides, *([f"init={init}"] if init else [])],
        lambda weights: stored or Checkpoint.find(weights).info.recipe,
    )
    if recipe.is_custom:
        raise UsageError(
            "a custom network is trained, resumed and fine-tuned in Python, because a run does not "
            "contain its code: pass it to depthsal.training.train"
        )
    models = recipe.model_dump(include={"init", "teacher", "base"}, exclude_none=True)
    paths = {key: _to_absolute(Path(text)) for key, text in models.items() if text not in VARIANTS}
    return recipe.model_copy(update=paths)


def _to_absolute(path: Path | None) -> str | None:
    return os.path.abspath(path) if path else None  # noqa: PTH100 - resolve() follows symlinks


def export(
    run: Annotated[Path, Argument(help="A checkpoint, or a run directory for its best weights.")],
    out: Annotated[Path, Option("--out", "-o", help="The ONNX file to write.")],
    weights: Annotated[
        Literal["float32", "float16", "int8"], Option(help="The data type of the stored weights.")
    ] = "float32",
    licence: Annotated[
        str | None, Option(help="The licence to record.", show_default="the initial weights'")
    ] = None,
    tensors: Annotated[
        bool, Option("--tensors", help="Also write a .safetensors file, for `train --init`.")
    ] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace existing files.")] = False,
) -> None:
    """Export a trained model to ONNX, and verify it against PyTorch. Requires the `train` extra."""
    with require_extra("train"):
        from depthsal.training.checkpoint import BEST_FILENAME, CHECKPOINT_FILENAME, Checkpoint
        from depthsal.training.exporting import export_checkpoint, validate_export_path

    validate_export_path(out, overwrite)
    path = out.with_suffix(".safetensors")
    if tensors and path.exists() and not overwrite:
        raise UsageError(f"{path} exists; pass another name, or add --overwrite")
    is_reserved_name = path.name in (CHECKPOINT_FILENAME, BEST_FILENAME)
    if tensors and (is_reserved_name or path.resolve() == run.resolve()):
        raise UsageError(f"{path} would replace a checkpoint; pass another name")
    checkpoint = Checkpoint.read_best(run)
    difference = export_checkpoint(checkpoint, out, weights, licence)
    if tensors:
        checkpoint.info.licence = licence or checkpoint.info.licence
        checkpoint.strip_for_distribution().write(path)
    info = checkpoint.info
    typer.echo(
        f"Wrote {out}: {info.recipe.model} after {info.update} of {info.recipe.updates} steps, "
        f"{out.stat().st_size / 1e6:.1f} MB. It differs from PyTorch by at most "
        f"{difference.max_error:.1e}, and by {difference.mean_error:.1e} on average."
    )
