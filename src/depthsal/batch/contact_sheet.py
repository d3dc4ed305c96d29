"""The contact sheet of a `depthsal predict` run, which is built from its output files."""

from collections.abc import Sequence
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from PIL import ImageOps

from depthsal.batch.cache_keys import get_relative_name
from depthsal.batch.output_paths import validate_output_paths
from depthsal.batch.overwrite import OverwritePolicy
from depthsal.batch.planning import Job, list_input_files
from depthsal.batch.runner import JobOutcome, JobOutcomes, translate_write_errors
from depthsal.errors import DepthsalError, UsageError, format_option
from depthsal.io.digests import make_key
from depthsal.io.discovery.pairs import DiscoveredInputs
from depthsal.io.images import open_image
from depthsal.io.pairing.filenames import fold_name
from depthsal.io.scene_reader import read_scene
from depthsal.io.sources import open_file
from depthsal.io.writing.encoders import encode_image, parse_image_format
from depthsal.io.writing.provenance import (
    fill_file_checksum,
    format_provenance_tag,
    read_provenance,
)
from depthsal.options import Settings
from depthsal.outputs import OutputType
from depthsal.parallel import map_in_threads
from depthsal.predictor import NOTHING_FOUND_NOTE
from depthsal.render.contact_sheet import Tile, draw_sheet, iter_sheet_html, render_thumbnails
from depthsal.render.cutout import render_opaque_image
from depthsal.segmentation.saliency import REVIEW_THRESHOLD

MAX_IMAGE_TILES = 200
"""The number of results on a sheet that is an image, which is then about 10,000 pixels high."""
_SHOWN_TYPES = ("cutout", "overlay", "blur", "matte", "mask", "map", "labels", "enhanced-depth")
"""The image outputs, of which a sheet shows the first that the run has."""
_CACHE_KEY = make_key("a contact sheet")


class _Entry(NamedTuple):
    rank: float
    status: str
    job: Job
    has_output: bool = True


class ContactSheet:
    """Validates `path`, and writes the sheet of `jobs` there on `worker_count` threads."""

    def __init__(
        self,
        path: Path,
        jobs: Sequence[Job],
        inputs: DiscoveredInputs,
        settings: Settings,
        worker_count: int | None,
    ) -> None:
        self._path = path = path.resolve() if ".." in path.parts else path
        self._jobs, self._settings, self._worker_count = jobs, settings, worker_count
        self._format = parse_image_format(path.suffix)
        self._policy = OverwritePolicy(settings.overwrite)
        option = format_option("contact_sheet")
        if not self._format and path.suffix.lower() != ".html":
            raise UsageError(f"{option} must end in .html, .jpg, .png, .webp or .tiff, got {path}")
        shown_types = [OutputType(name) for name in _SHOWN_TYPES if name in jobs[0].output_paths]
        if not shown_types or jobs[0].destination_type == "stream":
            raise UsageError(
                f"{option} shows image files; pass {format_option('output', 'overlay')} "
                "and an output directory"
            )
        self._output_type = shown_types[0]
        output_paths = (output for job in jobs for output in job.output_paths.values())
        namesakes = (p for p in output_paths if fold_name(p.name) == fold_name(path.name))
        if any(output.parent.resolve() == path.parent.resolve() for output in namesakes):
            raise UsageError(f"{option} {path} is also the path of a result; use another name")
        input_directories = inputs.directories if self._format else []  # it would be an input
        validate_output_paths([path], list_input_files(inputs, settings), input_directories)
        self._policy.validate_outputs({path: None})
        self.tile_count = min(len(jobs), MAX_IMAGE_TILES) if self._format else len(jobs)

    def collect_results(self, outcomes: JobOutcomes) -> JobOutcomes:
        """Yield `outcomes`, and write the sheet after the last one."""
        entries = []
        with closing(outcomes):
            for job, outcome in zip(self._jobs, outcomes, strict=True):
                entries.append(self._rank_outcome(job, outcome))
                yield outcome
        self._write_sheet(sorted(entries, key=lambda entry: entry.rank))

    def find_path_beside(self, output_paths: Sequence[Path]) -> list[Path]:
        """Return the sheet's path for each of `output_paths` that is in the same directory."""
        directory = self._path.parent.absolute()
        return [
            p.with_name(self._path.name) for p in output_paths if p.parent.absolute() == directory
        ]

    def _rank_outcome(self, job: Job, outcome: JobOutcome) -> _Entry:
        if outcome.error:
            return _Entry(-1, "failed", job, has_output=False)
        if outcome.skipped_cutout_path or (
            NOTHING_FOUND_NOTE in outcome.notes and not outcome.is_kept
        ):
            return _Entry(0, "nothing found", job, has_output=not outcome.skipped_cutout_path)
        provenance = read_provenance(job.output_paths[self._output_type])
        confidence = provenance.origin.confidence if provenance and provenance.origin else None
        if confidence is None:  # a kept output of an earlier release
            return _Entry(0, "confidence unknown", job)
        return _Entry(confidence, f"confidence {confidence:.3f}", job)

    def _write_sheet(self, entries: Sequence[_Entry]) -> None:
        path, count = self._path, self.tile_count
        shown = f"{count} of {len(entries)}" if count < len(entries) else count
        title = f"{shown} result{'s' * (count > 1)} ({self._output_type}), least confident first"
        tiles = map_in_threads(self._render_tile, islice(entries, count), self._worker_count)
        replacement = self._policy.replace_file(path)
        with closing(tiles), translate_write_errors(path), replacement as temporary_path:
            if self._format:
                sheet = draw_sheet(title, tiles, count)
                temporary_path.write_bytes(encode_image(sheet, self._format, _CACHE_KEY))
                return
            with temporary_path.open("w", encoding="utf-8", errors="backslashreplace") as file:
                file.writelines(iter_sheet_html(title, tiles, format_provenance_tag(_CACHE_KEY)))
            fill_file_checksum(temporary_path)

    def _render_tile(self, entry: _Entry) -> Tile:
        pair, source, output = entry.job.pair, None, None
        with suppress(DepthsalError):  # the run has reported an unreadable input
            use_original = self._settings.reading.use_original
            scene = read_scene(
                pair.get_source(pair.image), no_depth=True, use_original=use_original
            )
            source = render_opaque_image(scene)
        if entry.has_output:
            with open_file(entry.job.output_paths[self._output_type]) as stream:
                output = open_image(stream)
                output.load()
            if self._output_type is OutputType.LABELS:
                output = ImageOps.autocontrast(output)
        thumbnails = render_thumbnails([source, output])
        return Tile(
            get_relative_name(pair), entry.status, entry.rank < REVIEW_THRESHOLD, thumbnails
        )
