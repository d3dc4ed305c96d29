"""The command `depthsal evaluate`."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from depthsal.cli.options import JobsOption, JsonOption


def evaluate(
    maps: Annotated[Path, Argument(help="A directory of saliency maps or instance label maps.")],
    masks: Annotated[Path, Argument(help="A directory of ground truth with the same file stems.")],
    objects: Annotated[
        bool | None,
        Option(
            help="Score instance segmentation instead of saliency. By default, this is done if "
            "either directory is named `labels` and the ground truth contains instance labels."
        ),
    ] = None,
    as_json: JsonOption = False,
    per_image: Annotated[bool, Option("--per-image", help="Print each image's scores.")] = False,
    names: Annotated[
        str | None,
        Option(metavar="FILE", help="Score only the names in this file or bundled list."),
    ] = None,
    jobs: JobsOption = None,
) -> None:
    """Score saliency maps or instance label maps against their ground truth."""
    from depthsal.cli.terminal import print_table
    from depthsal.evaluation import ObjectScores, directories
    from depthsal.evaluation.protocols import resolve_name_list
    from depthsal.evaluation.report import tables

    names_file = None if names is None else resolve_name_list(names)
    if directories.is_instance_ground_truth(maps, masks) if objects is None else objects:
        scores = directories.evaluate_objects(maps, masks, names=names_file, jobs=jobs)
        total, notes = sum(scores.values(), ObjectScores()), []
        summary = {**total.as_dict(), "images": len(scores)}
        details = {name: score.as_dict() for name, score in scores.items()}
        rows = [*(scores.items() if per_image else ()), ("All", total)]
        table = tables.build_objects_table(rows)
    else:
        evaluation = directories.evaluate_maps(maps, masks, names=names_file, jobs=jobs)
        summary = {
            **evaluation.total.compute(),
            "images": evaluation.total.images,
            "resized_maps": len(evaluation.resized),
            "empty_masks": len(evaluation.empty_masks),
            "unused_maps": evaluation.unused_maps,
        }
        details, table = evaluation.per_image, tables.build_summary_table(evaluation)
        notes = directories.format_scoring_notes(evaluation.resized, evaluation.empty_masks)
        if evaluation.unused_maps:
            notes.append(f"Maps that were not scored: {evaluation.unused_maps}.")
        if per_image and not as_json:
            print_table(tables.build_image_scores_table(evaluation))
            typer.echo()
    if as_json:
        extra = {"per_image": details} if per_image else {}
        typer.echo(json.dumps({"method": maps.resolve().name, **summary, **extra}, indent=2))
    else:
        print_table(table)
        typer.echo(f"\n{table.note}")
    for note in notes:
        typer.echo(note, err=True)
