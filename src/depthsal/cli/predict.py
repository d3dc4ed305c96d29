"""The command `depthsal predict`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from depthsal.batch.coco_file import CocoFile, validate_single_image_path
from depthsal.batch.planning import Destination, plan_jobs
from depthsal.batch.runner import run_jobs
from depthsal.cli.options import DepthOption, JobsOption, OutOption, inject_settings
from depthsal.cli.summary import print_note, report_run
from depthsal.errors import UsageError, require_extra
from depthsal.io.discovery.search import find_inputs
from depthsal.options import OPTIONS, Settings
from depthsal.outputs import OutputType, choose_default_output


@inject_settings(*OPTIONS)
def predict(
    sources: Annotated[
        list[Path],
        Argument(
            metavar="INPUT...", help="Images, directories, datasets, or - for standard input."
        ),
    ],
    out: OutOption,
    settings: Settings,
    depth: DepthOption = None,
    mask: Annotated[
        Path | None, Option(metavar="FILE", help="A coarse mask to refine, or a directory of them.")
    ] = None,
    output: Annotated[
        list[OutputType] | None,
        Option(
            help="The output type. Repeat it for a subdirectory of each.",
            show_default="map; cutout with --background, --crop or --size",
        ),
    ] = None,
    contact_sheet: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Show the results, least confident first, in this .html file or image.",
        ),
    ] = None,
    recursive: Annotated[
        bool, Option("--recursive", help="Include subdirectories, and mirror them in the output.")
    ] = False,
    jobs: JobsOption = None,
    scheduler: Annotated[
        str | None,
        Option(metavar="ADDRESS", help="Run on this Dask cluster, over a shared file system."),
    ] = None,
) -> None:
    """Segment the salient objects in images, and write masks, cut-outs or 3D measurements.

    Results that are up to date are skipped. A failed input is reported, and the run continues.
    """
    if scheduler is not None and jobs is not None:
        raise UsageError("--jobs is for this machine; on a cluster, use `dask worker --nthreads`")
    output_types = list(dict.fromkeys(output or [choose_default_output(settings)]))
    use_depth = not settings.reading.no_depth
    inputs = find_inputs(
        sources, depth, use_depth=use_depth, recursive=recursive, output_path=Path(out), mask=mask
    )
    is_single_output = len(output_types) == 1 and (
        inputs.is_single_image or OutputType.COCO in output_types
    )
    destination = Destination.parse(out, is_single_output=is_single_output)
    planned_jobs = plan_jobs(inputs, destination, output_types, settings)
    is_stream = destination.type == "stream"
    if is_stream and output_types[0].get_suffix() != ".json" and sys.stdout.isatty():
        raise UsageError("standard output is a terminal; redirect it to write binary output")
    coco_file = sheet = None
    if planned_jobs[0].shares_coco:
        coco_file = CocoFile(planned_jobs, sources, inputs, settings)
        planned_jobs = coco_file.jobs
    elif OutputType.COCO in output_types and not (is_stream or settings.overwrite):
        validate_single_image_path(planned_jobs[0].output_paths[OutputType.COCO])
    if contact_sheet:
        from depthsal.batch.contact_sheet import ContactSheet

        sheet = ContactSheet(contact_sheet, planned_jobs, inputs, settings, jobs)
    if scheduler is None:
        outcomes = run_jobs(planned_jobs, settings, jobs)
    elif is_stream or inputs.pairs[0].pipe_contents:
        raise UsageError("--scheduler requires shared files, so it cannot be used with pipes")
    else:
        with require_extra("cluster"):
            from depthsal.batch.cluster import run_on_cluster
        outcomes = run_on_cluster(planned_jobs, settings, scheduler)
    if recursive and not any(source.is_dir() for source in sources):
        print_note("--recursive has no effect without a directory.")
    if settings.overwrite and is_stream:
        print_note("--overwrite has no effect on standard output.")
    output_paths = [[*job.own_paths.values()] for job in planned_jobs]
    if coco_file:
        outcomes = coco_file.collect_records(outcomes)
    if sheet:
        outcomes = sheet.collect_results(outcomes)
        if sheet.tile_count < len(planned_jobs):
            count = f"{sheet.tile_count} of {len(planned_jobs)}"
            print_note(f"{contact_sheet} shows {count} results; an .html file shows all.")
        for paths in output_paths:  # beside the results, the sheet is not a stale file
            paths += sheet.find_path_beside(paths)
    report_run(inputs, outcomes, destination, output_paths)
