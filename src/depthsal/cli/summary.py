"""Report the outcome of every image of a batch run."""

import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import typer

from depthsal.batch.overwrite import describe_stale_files
from depthsal.batch.planning import Destination
from depthsal.batch.runner import WARNINGS, JobOutcome, JobOutcomes
from depthsal.errors import format_list
from depthsal.io.discovery.pairs import DiscoveredInputs
from depthsal.io.discovery.search import iter_media_files
from depthsal.predictor import NOTHING_FOUND_NOTE, NOTHING_TO_CROP_MESSAGE


@dataclass
class _RunTotals:
    """What the summary needs from a run's outcomes, without their encoded content."""

    done_count: int = 0
    failed_count: int = 0
    kept_count: int = 0
    images_by_note: dict[str, list[Path]] = field(default_factory=lambda: defaultdict(list))
    uncropped_images: list[Path] = field(default_factory=list)  # no object to crop to
    current_outputs: set[Path] = field(default_factory=set)
    last_written: Sequence[Path] = ()


def print_note(text: str) -> None:
    typer.echo(f"note: {text}", err=True)


def report_run(
    inputs: DiscoveredInputs,
    outcomes: JobOutcomes,
    destination: Destination,
    output_paths: Sequence[Collection[Path]],
) -> None:
    """Lock `destination`, consume `outcomes` and print a summary. Exit with 1 if any failed.

    `output_paths` has one entry per image. Errors are printed immediately, notes once at the end.
    """
    is_stream = destination.type == "stream"
    output_name = inputs.pairs[0].result_name if inputs.is_single_image else ""
    directories = {path.parent for paths in output_paths for path in paths}
    with destination.lock(output_name, directories), closing(outcomes):
        _report_paired_depth(inputs)
        monitored: Iterable[JobOutcome] = outcomes
        if not inputs.is_single_image and not is_stream and sys.stderr.isatty():
            from depthsal.cli.terminal import show_progress

            monitored = show_progress(outcomes, "Processing", len(inputs.pairs))
        totals = _consume_outcomes(monitored, output_paths)
        if inputs.is_single_image and totals.uncropped_images:
            typer.echo(f"error: {totals.uncropped_images[0]}: {NOTHING_TO_CROP_MESSAGE}", err=True)
            raise typer.Exit(1)
        _report_notes(inputs, totals)
        if not inputs.is_single_image:
            is_directory_run = inputs.directories and not is_stream
            if is_directory_run and (
                note := describe_stale_files(directories, totals.current_outputs)
            ):
                print_note(note)
            ignored_count = report_skipped(inputs.skipped)
            report_skipped(dict.fromkeys(totals.uncropped_images, NOTHING_TO_CROP_MESSAGE))
            counts = _format_counts(inputs, totals, ignored_count)
            has_results = not is_stream and totals.failed_count < len(inputs.pairs)
            location = f" Results are in {destination.path}" if has_results else ""
            typer.echo(f"{counts}.{location}", err=is_stream)
        elif totals.last_written:
            typer.echo(f"Wrote {', '.join(map(str, totals.last_written))}")
        elif not (totals.failed_count or totals.kept_count or is_stream):
            typer.echo(f"{destination.path} is up to date.")
    if totals.failed_count:
        raise typer.Exit(1)


def report_skipped(reason_by_path: dict[Path, str]) -> int:
    """Print the skipped files and directories, grouped by reason, and return the image count."""
    names_by_reason, total_count = defaultdict(list), 0
    for path, reason in sorted(reason_by_path.items()):
        count = sum(1 for _ in iter_media_files(path))
        name = f"{count} image{'s' * (count > 1)} in {path}" if path.is_dir() else str(path)
        names_by_reason[reason].append(name)
        total_count += count
    for reason, names in names_by_reason.items():
        typer.echo(f"skipped ({reason}): {', '.join(names)}", err=True)
    return total_count


def _report_paired_depth(inputs: DiscoveredInputs) -> None:
    if matches := [
        f"{pair.depth.name if pair.depth.parent == pair.image.parent else pair.depth} "
        f"for {pair.image.name}"
        for pair in inputs.pairs
        if pair.depth and pair.found_by_name and not pair.is_misaligned
    ]:
        print_note(f"Depth was found by name: {format_list(matches, 3)}.")


def _consume_outcomes(
    outcomes: Iterable[JobOutcome], output_paths: Sequence[Collection[Path]]
) -> _RunTotals:
    totals = _RunTotals()
    for outcome, paths in zip(outcomes, output_paths, strict=True):
        if outcome.error:  # The progress bar redirects `sys.stderr` to print above itself.
            print(f"error: {outcome.error}", file=sys.stderr)
        else:  # A cluster reports absolute paths.
            unwritten = outcome.skipped_cutout_path and outcome.skipped_cutout_path.absolute()
            totals.current_outputs.update(path for path in paths if path.absolute() != unwritten)
        if outcome.content:
            sys.stdout.buffer.write(outcome.content)
            sys.stdout.buffer.flush()
        totals.failed_count += bool(outcome.error)
        totals.kept_count += outcome.is_kept
        totals.last_written = outcome.written_paths
        if outcome.skipped_cutout_path:
            totals.uncropped_images.append(outcome.input_path)
        elif outcome.written_paths or outcome.content:
            totals.done_count += 1
        for note in outcome.notes:
            totals.images_by_note[note].append(outcome.input_path)
    return totals


def _report_notes(inputs: DiscoveredInputs, totals: _RunTotals) -> None:
    """Print each note once with its images. Warnings come last, and list every path."""
    name_counts = Counter(pair.image.name for pair in inputs.pairs)
    for note, paths in sorted(totals.images_by_note.items(), key=lambda item: item[0] in WARNINGS):
        unique_names = (path if name_counts[path.name] > 1 else path.name for path in paths)
        names = ", ".join(map(str, paths)) if note in WARNINGS else format_list(unique_names)
        if not (note == NOTHING_FOUND_NOTE and totals.uncropped_images):
            print_note(note if inputs.is_single_image else f"{names}: {note}")


def _format_counts(inputs: DiscoveredInputs, totals: _RunTotals, ignored_count: int) -> str:
    """Count the input images by outcome, and then the other files, which have no outputs."""
    done, failed = totals.done_count, totals.failed_count
    image_counts = {"kept": totals.kept_count, "skipped": len(totals.uncropped_images)}
    up_to_date = len(inputs.pairs) - done - failed - sum(image_counts.values())
    depth_files = {pair.depth for pair in inputs.pairs if not pair.is_misaligned}
    file_counts = {
        "used as depth": len(depth_files - {None}),
        "used as masks": len({pair.mask for pair in inputs.pairs} - {None}),
        "not used": ignored_count,
    }
    images, files = (
        [f"{count} {label}" for label, count in counts.items() if count]
        for counts in (image_counts, file_counts)
    )
    summary = ", ".join([f"{done} done", f"{up_to_date} up to date", f"{failed} failed", *images])
    return f"{summary}. Other files: {', '.join(files)}" if files else summary
