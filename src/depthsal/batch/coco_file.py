"""The COCO file that all images of a `depthsal predict` run share."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from depthsal.batch.cache_keys import compute_run_origin, get_relative_name
from depthsal.batch.output_paths import validate_output_paths
from depthsal.batch.overwrite import OverwritePolicy
from depthsal.batch.planning import Job, list_input_files
from depthsal.batch.runner import JobOutcomes, translate_write_errors
from depthsal.errors import DepthsalError, UsageError, format_option
from depthsal.io.digests import make_key
from depthsal.io.discovery.pairs import DiscoveredInputs
from depthsal.io.writing import coco
from depthsal.io.writing.provenance import fill_file_checksum, read_provenance
from depthsal.options import Settings
from depthsal.outputs import OutputType

_FILE_KEY = make_key("a COCO file")
"""The cache key of the whole file. It never causes a hit, because each image has its own key."""


def validate_single_image_path(path: Path) -> None:
    """Raise `UsageError` if `path`, the COCO output of one image, is the file of a whole run."""
    if (provenance := read_provenance(path)) and provenance.key == _FILE_KEY:
        raise UsageError(
            f"cannot overwrite {path} with one image: it is the COCO file of a directory or several"
            f" images; use another output path, or pass {format_option('overwrite', True)}"
        )


class CocoFile:
    """Validates the shared path of `jobs`, and keeps the records there that are up to date."""

    def __init__(
        self,
        jobs: Sequence[Job],
        sources: Sequence[Path],
        inputs: DiscoveredInputs,
        settings: Settings,
    ) -> None:
        self._path = path = jobs[0].output_paths[OutputType.COCO]
        self._file_names = [get_relative_name(job.pair) for job in jobs]
        self._origin = compute_run_origin(sources, inputs.pairs, OutputType.COCO, path)._replace(
            unprompted_key=_FILE_KEY, prompt_scope=max(job.prompt_scope for job in jobs)
        )
        is_directory = jobs[0].destination_type == "directory"
        self._policy = OverwritePolicy(settings.overwrite, is_directory, source_type="input")
        validate_output_paths([path], list_input_files(inputs, settings), [])
        self._policy.validate_outputs({path: self._origin})
        is_reusable = not settings.overwrite and read_provenance(path)
        self._index = coco.index_coco_file(path) if is_reusable else {}
        self.jobs = [
            replace(job, stored_coco_key=self._index[name][0]) if name in self._index else job
            for job, name in zip(jobs, self._file_names, strict=True)
        ]
        """The jobs, each with the cache key of its existing record."""

    def collect_records(self, outcomes: JobOutcomes) -> JobOutcomes:
        """Yield `outcomes`, and replace the file after the last one, unless all have failed."""
        path, origin, record_count = self._path, self._origin, 0
        images = zip(coco.assign_image_ids(self._file_names), self._file_names, strict=True)
        with (
            closing(outcomes),
            translate_write_errors(path),
            self._policy.replace_file(path, origin) as temporary_path,
        ):
            with coco.open_coco_writer(temporary_path, _FILE_KEY, origin) as write_record:
                for outcome, (image_id, name) in zip(outcomes, images, strict=True):
                    if not outcome.error:
                        write_record(image_id, outcome.coco_record or self._read_record(name))
                        record_count += 1
                    yield outcome
            if not record_count:
                raise DepthsalError(f"every image failed, so {path} was not written")
            fill_file_checksum(temporary_path)

    def _read_record(self, file_name: str) -> coco.CocoRecord:
        try:
            return coco.read_coco_record(self._path, self._index[file_name][1])
        except ValueError as error:
            raise DepthsalError(f"{self._path} was modified during the run") from error
