"""Planning of a run's output paths, which are validated before anything is written."""

import os
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from depthsal.batch.cache_keys import get_relative_name
from depthsal.batch.output_paths import (
    validate_distinct_outputs,
    validate_no_user_files,
    validate_output_paths,
)
from depthsal.errors import DepthsalError, UsageError, format_option
from depthsal.io.discovery.pairs import STANDARD_STREAM, DiscoveredInputs, InputPair
from depthsal.io.suffixes import BAG_SUFFIXES, DEPTH_SUFFIXES, VIDEO_SUFFIXES
from depthsal.io.writing.atomic import lock_output
from depthsal.io.writing.encoders import FORMAT_ALIASES, parse_image_format
from depthsal.io.writing.provenance import PromptScope
from depthsal.options import OPTIONS, SCRIBBLE_OPTIONS, Settings
from depthsal.outputs import OutputType, validate_format
from depthsal.runtime.weights import find_model

type DestinationType = Literal["file", "directory", "stream"]

COCO_FILE_NAME = "coco.json"
"""The name, in an output directory, of the COCO file that several images or frames share."""
_FILE_SUFFIXES = {*DEPTH_SUFFIXES, *VIDEO_SUFFIXES, *BAG_SUFFIXES, ".json", ".jsonl", ".ply"}
"""The suffixes with which an output is not taken for a new directory."""


@dataclass(frozen=True)
class Destination:
    """The parsed value of `--out`."""

    path: Path
    type: DestinationType

    @classmethod
    def parse(cls, text: str, *, is_single_output: bool) -> Destination:
        """Parse `text`: `-` is standard output, and a trailing slash or no suffix a directory."""
        path = Path(text)
        if text in ("-", "/dev/stdout"):
            return cls(STANDARD_STREAM, "stream")
        if ".." in path.parts:  # `new/../input.png` aliases the input as soon as `new` is created
            path = path.resolve()
        if text.endswith(("/", os.sep)) or os.path.isdir(path) or not path.suffix:  # noqa: PTH112
            return cls(path, "directory")
        if is_single_output:
            return cls(path, "file")
        if path.suffix.lower() in _FILE_SUFFIXES:
            raise UsageError(f"with several results, the output must be a directory, got {path}")
        return cls(path, "directory")

    def get_paths(
        self, name: str, output_types: Sequence[OutputType], settings: Settings, shares_coco: bool
    ) -> dict[OutputType, Path]:
        """Return the output paths for the input `name`. Several types get a subdirectory each.

        With `shares_coco`, all inputs have the same COCO file.
        """
        paths = {}
        for output_type in output_types:
            directory = self.path / output_type if len(output_types) > 1 else self.path
            path = directory / (name + output_type.get_suffix(settings.image_format))
            if shares_coco and output_type is OutputType.COCO:
                path = self.path / COCO_FILE_NAME
            paths[output_type] = self.path if self.type == "file" else path
        return paths

    def lock(
        self, output_name: str = "", output_directories: Iterable[Path] = ()
    ) -> AbstractContextManager[None]:
        """Lock the destination against other runs; in a directory, only `output_name` if set.

        The temporary files of killed runs are removed from it and from `output_directories`.
        """
        if self.type == "stream":
            return nullcontext()
        if self.type == "file":
            return lock_output(self.path.parent, self.path.name)
        return lock_output(self.path, output_name, output_directories)


@dataclass(frozen=True)
class Job:
    """One input image and the path of each of its outputs."""

    pair: InputPair
    output_paths: dict[OutputType, Path]
    """For a stream, the path only determines the file format."""
    destination_type: DestinationType = "file"
    prompt_scope: PromptScope = PromptScope.NONE
    shares_coco: bool = False
    """Whether the job returns a record for the run's COCO file, and does not write that file."""
    stored_coco_key: str = ""
    """The cache key of the image's existing record in that file."""

    @property
    def own_paths(self) -> dict[OutputType, Path]:
        """The `output_paths` that the job writes itself."""
        shared_type = OutputType.COCO if self.shares_coco else None
        return {key: path for key, path in self.output_paths.items() if key is not shared_type}


def plan_jobs(
    inputs: DiscoveredInputs,
    destination: Destination,
    output_types: Sequence[OutputType],
    settings: Settings,
) -> list[Job]:
    """Return a job for each of `inputs`. Raise if one would overwrite an input or a user's file."""
    validate_background_option(output_types, settings)
    _validate_scribble_options(inputs, settings)
    shares_coco = OutputType.COCO in output_types and not inputs.is_single_image
    jobs = [
        Job(
            pair,
            destination.get_paths(pair.result_name, output_types, settings, shares_coco),
            destination.type,
            _get_prompt_scope(pair, inputs, settings),
            shares_coco,
        )
        for pair in inputs.pairs
    ]
    for output_type, path in jobs[0].output_paths.items():
        _validate_suffix(output_type, path, settings)
    if destination.type == "stream":
        is_streamable = inputs.is_single_image or output_types[0] is OutputType.OBJECTS
        if len(output_types) > 1 or not is_streamable:
            raise UsageError(
                "standard output accepts one image or lines of objects; specify an output directory"
            )
        return jobs
    valid_jobs = [job for job in jobs if not job.pair.error]
    outputs = [(job.pair.image, path) for job in valid_jobs for path in job.own_paths.values()]
    validate_distinct_outputs(outputs)
    if shares_coco:  # the images of a COCO file are identified by name
        validate_distinct_outputs((p.image, Path(get_relative_name(p))) for p in inputs.pairs)
    output_paths = [path for _, path in outputs]
    validate_output_paths(output_paths, list_input_files(inputs, settings), inputs.directories)
    validate_no_user_files(output_paths, settings.overwrite)
    return jobs


def list_input_files(inputs: DiscoveredInputs, settings: Settings) -> list[object]:
    """Return every value that may be the path of an input, which no output may replace."""
    files = [path for pair in inputs.pairs for path in (pair.image, pair.depth, pair.mask)]
    return [*files, *inputs.skipped, *list_option_files(settings)]


def list_option_files(settings: Settings) -> list[object]:
    """Return the model's path and every value in `settings` that may be the path of an input."""
    values = [settings.get_value(name) for name, spec in OPTIONS.items() if spec.may_be_file]
    return [*values, find_model(settings.model)]


def validate_background_option(output_types: Sequence[OutputType], settings: Settings) -> None:
    """Raise `UsageError` if `settings.background` is set and `output_types` has no cut-out."""
    if settings.background is not None and OutputType.CUTOUT not in output_types:
        raise UsageError(
            f"{format_option('background')} requires {format_option('output', 'cutout')}"
        )


def _get_prompt_scope(pair: InputPair, inputs: DiscoveredInputs, settings: Settings) -> PromptScope:
    if not (pair.mask or settings.has_edits):
        return PromptScope.NONE
    if inputs.is_single_image:
        return PromptScope.IMAGE
    if pair.mask:
        return PromptScope.MASKS
    return PromptScope.DIRECTORY if inputs.directories else PromptScope.FILES


def _validate_scribble_options(inputs: DiscoveredInputs, settings: Settings) -> None:
    """Require one input image, and regular scribble files: they are read again for hashing."""
    for name in SCRIBBLE_OPTIONS:
        if path := settings.get_value(name):
            if len(inputs.pairs) > 1:
                raise UsageError(f"{format_option(name)} edits one image, so pass only that image")
            if not os.path.isfile(path):  # noqa: PTH113
                raise DepthsalError(f"{path}: no such file for {format_option(name)}")


def _validate_suffix(output_type: OutputType, path: Path, settings: Settings) -> None:
    """Raise if the suffix of `path` cannot store `output_type` or contradicts `settings.format`."""
    allowed_suffixes = [output_type.get_suffix(name) for name in FORMAT_ALIASES]
    if path.suffix.lower() not in allowed_suffixes:
        suffixes = ", ".join(dict.fromkeys(allowed_suffixes))
        raise UsageError(f"{path}: the output '{output_type}' needs a name that ends in {suffixes}")
    if file_format := parse_image_format(path.suffix):
        if settings.format and file_format != settings.image_format:
            raise UsageError(f"{path} contradicts {format_option('format', settings.format)}")
        validate_format(output_type, file_format, settings.background is not None)
