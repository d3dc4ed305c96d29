"""The command `depthsal benchmark`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from depthsal.cli.options import JobsOption, inject_settings
from depthsal.cli.summary import print_note
from depthsal.errors import UsageError, format_option, require_extra
from depthsal.io.calibration.intrinsics import read_intrinsics
from depthsal.io.options import ReadOptions
from depthsal.options import READING_OPTIONS, Settings
from depthsal.predictor import Predictor
from depthsal.runtime.run_exports import CHECKPOINT_FILENAME
from depthsal.runtime.weights import DEFAULT_MODEL, list_bundled_models

if TYPE_CHECKING:
    from depthsal.experiments.methods import Method

_COMMON_OPTIONS = {name: spec for name, spec in READING_OPTIONS.items() if name != "near"}
"""The reading options that apply to every dataset. `--near` takes a value per dataset."""


@inject_settings(*_COMMON_OPTIONS, "overwrite")
def benchmark(
    directories: Annotated[
        list[Path],
        Argument(metavar="DATASET...", help="Directories with RGB/, GT/ and optionally depth/."),
    ],
    out: Annotated[
        Path,
        Option("--out", "-o", "--output", metavar="REPORT", help="A directory, or an .html file."),
    ],
    settings: Settings,
    models: Annotated[
        list[str] | None,
        Option(
            "--model",
            metavar="[NAME=]MODEL",
            help="A bundled model, an ONNX file, a run, or a directory with a file or run per "
            "seed. NAME labels its row. Repeatable.",
            show_default=f"{DEFAULT_MODEL}, unless --maps is specified",
        ),
    ] = None,
    maps: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=DIRECTORY",
            help="Another method's saliency maps, in one subdirectory per dataset. Repeatable.",
        ),
    ] = None,
    names: Annotated[
        list[str] | None,
        Option(
            metavar="[DATASET=]FILE",
            help="Score only the names in this file or bundled list, such as nlpr-test-300. "
            "It applies to all datasets, or to DATASET. Repeatable.",
        ),
    ] = None,
    near: Annotated[
        list[str] | None,
        Option(
            metavar="[DATASET=]auto|bright|dark",
            help="The depth polarity of all datasets or of DATASET: bright if larger values are "
            "nearer. Repeatable.",
        ),
    ] = None,
    depth_gain: Annotated[
        bool, Option("--depth-gain", help="Also score each model without depth, and compare.")
    ] = False,
    gallery: Annotated[bool, Option(help="Include the datasets' images in the report.")] = True,
    cache: Annotated[
        Path | None,
        Option(metavar="DIRECTORY", help="The cache of maps and scores.", show_default="in REPORT"),
    ] = None,
    jobs: JobsOption = None,
) -> None:
    """Compare models and precomputed saliency maps on datasets, and write an HTML report.

    Requires the `report` extra. An interrupted run resumes from the cache.
    """
    with require_extra("report"):
        from depthsal.evaluation.report.files import Report
        from depthsal.evaluation.report.page import Page
    from depthsal.cli.datasets import resolve_dataset_options
    from depthsal.cli.terminal import print_table, show_progress
    from depthsal.evaluation.report.tables import build_metrics_table, collect_report_notes
    from depthsal.evaluation.results import BenchmarkDataset
    from depthsal.experiments.benchmark import Benchmark
    from depthsal.experiments.report_writer import open_report_writer
    from depthsal.io.pairing.samples import find_samples

    report, read_options = Report.from_target(out), settings.reading
    is_maps_only = maps and not models
    if depth_gain and (read_options.no_depth or is_maps_only):
        raise UsageError("--depth-gain requires a --model, and cannot be used with --no-depth")
    if read_options.intrinsics is not None:
        read_intrinsics(read_options.intrinsics)
    models = models or ([] if maps else [DEFAULT_MODEL])
    methods = _create_methods(models, maps or [], depth_gain, read_options)
    datasets = []
    for spec in resolve_dataset_options(directories, names or [], near or []):
        samples = find_samples(spec.directory, spec.names_file, "test")
        datasets.append(BenchmarkDataset(spec.name, samples, spec.polarity))
    explicit_options = [
        name for name, spec in _COMMON_OPTIONS.items() if settings.get_value(name) != spec.default
    ]
    no_depth = read_options.no_depth or not any(dataset.has_depth for dataset in datasets)
    for name in (*explicit_options, *["near"] * bool(near)):
        if is_maps_only:
            print_note(f"{format_option(name)} has no effect without a --model.")
        elif no_depth and name in ("near", "depth_scale", "intrinsics"):
            print_note(f"{format_option(name)} has no effect without depth.")
    comparison = Benchmark(datasets, methods, cache or report.directory / "cache")
    with open_report_writer(report, settings.overwrite) as write_report:
        results = comparison.run(jobs=jobs, progress=show_progress)
        write_report(Page.from_benchmark(results, gallery=gallery))
    print_table(build_metrics_table(results))
    for note in collect_report_notes(results):
        typer.echo(note, err=True)
    typer.echo(f"\nWrote {report.page}")


def _create_methods(
    models: list[str], maps: list[str], depth_gain: bool, options: ReadOptions
) -> list[Method]:
    from depthsal.experiments.methods import MapDirectory, ModelMethod

    methods: list[Method] = []
    named_models = [_parse_model_option(text) for text in models]
    default_names = [Path(model).name.removesuffix(".onnx") for _, model in named_models]
    names = [
        name or default for (name, _), default in zip(named_models, default_names, strict=True)
    ]
    for (explicit_name, model), name in zip(named_models, names, strict=True):
        unique_name = name if explicit_name or names.count(name) == 1 else model
        predictor, *others = [Predictor(seed, threads=1) for seed in _list_seed_models(model)]
        method = ModelMethod(unique_name, predictor, not options.no_depth, options, others)
        methods += [method, method.to_rgb_only()] if depth_gain else [method]
    return methods + [MapDirectory(*_parse_maps_option(text)) for text in maps]


def _list_seed_models(model: str) -> Sequence[str | Path]:
    """Return the runs in the directory `model`, or else its ONNX files, or else `model` itself."""
    directory = Path(model)
    if model in list_bundled_models() or (directory / CHECKPOINT_FILENAME).exists():
        return [model]
    runs = sorted(path.parent for path in directory.glob(f"*/{CHECKPOINT_FILENAME}"))
    return runs or sorted(directory.glob("[!.]*.onnx")) or [model]


def _parse_model_option(text: str) -> tuple[str, str]:
    """Return the name and model in `[NAME=]MODEL`. The name is "" if `text` is an existing path."""
    splits = [("", text), *_list_splits(text)]
    bundled = list_bundled_models()
    existing = (split for split in splits if split[1] in bundled or Path(split[1]).exists())
    return next(existing, splits[0])


def _parse_maps_option(text: str) -> tuple[str, Path]:
    """Split `text` at the first `=` that precedes an existing directory, or else at the first."""
    if not (splits := [(name, Path(value)) for name, value in _list_splits(text)]):
        raise UsageError(f"--maps expects NAME=DIRECTORY, got {text}")
    return next((split for split in splits if split[1].is_dir()), splits[0])


def _list_splits(text: str) -> list[tuple[str, str]]:
    """Return each way to read `text` as `NAME=PATH`, since both may contain `=`."""
    indices = [index for index in range(1, len(text) - 1) if text[index] == "="]
    # The shell does not expand a ~ after =.
    return [(text[:i], os.path.expanduser(text[i + 1 :])) for i in indices]  # noqa: PTH111
