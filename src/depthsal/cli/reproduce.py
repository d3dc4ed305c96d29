"""The command `depthsal reproduce`."""

import math
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

from depthsal.cli.options import DeviceOption, PolarityOption, StrictCommand
from depthsal.errors import DepthsalError, UsageError, require_extra
from depthsal.runtime.session import find_providers

if TYPE_CHECKING:
    from depthsal.experiments.study.split import Split
    from depthsal.training.recipe import Recipe


class MultiValueCommand(StrictCommand):
    """Parses `--test A B` as `--test A --test B`, so that no test set becomes training data."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        expanded: list[str] = []
        flag = ""
        for argument in args:
            if argument.startswith("-"):
                flag = argument.partition("=")[0]
            elif flag in ("--data", "--test", "--only") and expanded[-1] != flag:
                expanded.append(flag)
            expanded.append(argument)
        return super().parse_args(ctx, expanded)


def reproduce(
    paper: Annotated[Literal["icnet", "cpfp"], Argument(help="The paper to reproduce.")],
    data: Annotated[
        list[Path],
        Option(metavar="DIRECTORY...", help="The paper's datasets; with --lite, any datasets."),
    ],
    out: Annotated[Path, Option("--out", "-o", metavar="STUDY", help="The study's directory.")],
    test: Annotated[
        list[Path] | None, Option(metavar="DIRECTORY...", help="Additional test sets, with depth.")
    ] = None,
    lite: Annotated[bool, Option("--lite", help="Train the lite networks.")] = False,
    samples: Annotated[
        int | None,
        Option(min=1, help="Training samples per run.", show_default="the paper's; --lite: 8000"),
    ] = None,
    seeds: Annotated[int, Option(min=1, help="Random seeds for the full model.")] = 3,
    ablation_seeds: Annotated[int, Option(min=1, help="Random seeds for each ablation.")] = 1,
    only: Annotated[
        list[str] | None, Option(metavar="RUN...", help="Only these runs, such as full or no-cor.")
    ] = None,
    overrides: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Override a key of every recipe. Repeatable."),
    ] = None,
    near: PolarityOption = None,
    partial: Annotated[bool, Option("--partial", help="Accept incomplete datasets.")] = False,
    check: Annotated[
        bool, Option("--check", help="Only check the datasets and estimate the training time.")
    ] = False,
    device: DeviceOption = "cpu",
) -> None:
    """Train a paper's model and its ablations, score them, and test the paper's claims.

    Requires the `train` and `report` extras. The same command resumes an interrupted study.
    --device applies to scoring only.
    """
    with require_extra("train,report"):
        from depthsal.evaluation.report.files import Report
        from depthsal.experiments.study.checks import validate_datasets
        from depthsal.experiments.study.papers import PAPERS, plan_runs
        from depthsal.experiments.study.report import StudyReport
        from depthsal.experiments.study.runner import Study
        from depthsal.training.loop import estimate_training_seconds
    from depthsal.cli.terminal import print_table, show_progress

    find_providers(device)
    recipe = _resolve_recipe(paper, lite, samples, overrides or [], out)
    runs = plan_runs(PAPERS[paper], recipe, seeds, ablation_seeds, only or [])
    split = _split_datasets(data, test or [], near or [], lite)
    if split.warnings and not (lite or partial):
        raise DepthsalError(f"{' '.join(split.warnings)} Add --partial to continue anyway")
    study, report = Study(out, paper, recipe, split), Report.from_target(out / "report")
    if check or not study.is_initialized:
        print_table(validate_datasets(split, show_progress))

    pending = [run for run in runs if not study.is_scored(run)]
    typer.echo(f"\n{len(pending)} of {len(runs)} runs pending: {', '.join(pending) or 'none'}.")
    if remaining_runs := sum(map(study.get_remaining_fraction, pending)):
        seconds = estimate_training_seconds(recipe, split.training)
        per_run, total = (timedelta(seconds=round(seconds * n)) for n in (1, remaining_runs))
        typer.echo(f"On this machine, training takes about {per_run} per run, {total} in total.")
    if check:
        return

    study.spec.write(study.spec_path)  # this claims the directory
    report.claim()
    for run in pending:
        typer.echo(f"\nRun {run}")
        if not study.execute_run(run, runs[run], device, show_progress):
            typer.echo("The time limit `minutes` was reached. Run the same command to resume.")
            return
        if run != pending[-1]:
            report.write(StudyReport(out).build_page())
    results = StudyReport(out)
    report.write(results.build_page())
    comparison = results.build_published_tables()[1]
    for table in (results.build_scores_table(), comparison, results.build_effects_table()):
        if table.rows:
            typer.echo()
            print_table(table)
    typer.echo("\n".join(["", *results.collect_notes(), f"Wrote {report.page}"]))


def _resolve_recipe(
    paper: str, lite: bool, sample_count: int | None, overrides: list[str], study_directory: Path
) -> Recipe:
    """Return the recipe stored in `study_directory`, or else the bundled one, with `overrides`."""
    from depthsal.experiments.study.records import STUDY_FILE, StudySpec
    from depthsal.training.recipe import apply_overrides, load_recipe

    model_name, spec_path = f"{paper}-lite" if lite else paper, study_directory / STUDY_FILE
    stored = StudySpec.read(spec_path).recipe if spec_path.is_file() else None
    if stored and stored.model == model_name:
        recipe = apply_overrides(stored, overrides)
    else:
        recipe = load_recipe(f"{paper}-study" if lite else paper, overrides)
    if recipe.model != model_name:
        raise UsageError("a study's model cannot be overridden; to select runs, use --only")
    if sample_count is None:
        return recipe
    step_count = math.ceil(sample_count / (recipe.batch * recipe.accumulate))
    return recipe.model_copy(update={"updates": step_count})


def _split_datasets(data: list[Path], test: list[Path], near: list[str], lite: bool) -> Split:
    from depthsal.cli.datasets import resolve_dataset_options
    from depthsal.experiments.study.split import find_dataset_directories, split_datasets

    data = [path for root in data for path in find_dataset_directories(root)]
    test = [path for root in test for path in find_dataset_directories(root)]
    specs = resolve_dataset_options([*data, *test], [], near)
    sources = [(spec.directory, spec.name, spec.polarity) for spec in specs]
    return split_datasets(sources[: len(data)], sources[len(data) :], lite=lite)
