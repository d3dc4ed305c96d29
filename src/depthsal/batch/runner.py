"""Execution of jobs on all cores, skipping outputs that are up to date."""

import errno
import json
import threading
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import starmap
from pathlib import Path
from typing import Any

from depthsal.batch import cache_keys
from depthsal.batch.overwrite import OverwritePolicy
from depthsal.batch.planning import Job
from depthsal.errors import (
    DepthsalError,
    UsageError,
    convert_input_errors,
    format_flag,
    format_list,
    format_option,
    use_option_formatter,
)
from depthsal.io.backgrounds import read_background
from depthsal.io.calibration.intrinsics import read_intrinsics
from depthsal.io.images import limit_decoder_threads
from depthsal.io.masks import read_mask
from depthsal.io.sources import prefix_errors
from depthsal.io.writing.coco import CACHE_KEY_FIELD, CocoRecord
from depthsal.io.writing.encoders import parse_image_format
from depthsal.io.writing.provenance import Origin, PromptScope, read_provenance
from depthsal.options import Settings
from depthsal.outputs import (
    OutputType,
    apply_edit_options,
    describe_coco_image,
    describe_objects,
    encode_output,
    list_ignored_options,
)
from depthsal.parallel import count_available_cores, map_in_threads
from depthsal.predictor import NOTHING_FOUND_NOTE, Predictor, Result
from depthsal.runtime.model import ENHANCED_DEPTH_OUTPUT

MAX_PENDING_TASKS = 1000
"""The task queue's limit: enough to saturate a cluster without straining its scheduler."""

_LOW_CONFIDENCE_WARNING = "The segmentation has low confidence; review the result."
WARNINGS = (NOTHING_FOUND_NOTE, _LOW_CONFIDENCE_WARNING)
"""Notes on outputs that need review. Their text enters the cache key, so every run repeats them."""

_PREDICTOR_LOCK = threading.Lock()
_FATAL_ERRNOS = {errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.EPERM}


@dataclass(frozen=True)
class RunContext:
    """The picklable state that all jobs of a run share."""

    settings: Settings
    program_key: str
    thread_count: int | None = None


@dataclass(frozen=True)
class JobOutcome:
    """The outcome of a job. Without an error or an output, its files were up to date."""

    input_path: Path
    written_paths: tuple[Path, ...] = ()
    notes: tuple[str, ...] = ()
    error: str = ""
    content: bytes = b""
    """The encoded output, if the destination is standard output."""
    skipped_cutout_path: Path | None = None
    """The path of a cut-out that was skipped because there was no object to crop to."""
    is_kept: bool = False
    """Whether an output with a more specific prompt than the job's was not overwritten."""
    coco_record: CocoRecord | None = None
    """The image's record for the run's COCO file, unless the existing one is up to date."""


type JobOutcomes = Generator[JobOutcome]
"""The outcome of each job, in order. No job starts until the first outcome is requested."""


def run_jobs(jobs: Sequence[Job], settings: Settings, job_limit: int | None = None) -> JobOutcomes:
    """Validate `settings`, then run `jobs` on up to `job_limit` threads that share one model."""
    worker_count = min(job_limit or count_available_cores(), len(jobs))
    program_key = cache_keys.compute_program_key(settings.model, settings.refiner)
    context = RunContext(settings, program_key, max(1, count_available_cores() // worker_count))
    validate_run(context, jobs[0])
    return map_in_threads(
        lambda job: process_job(job, context), jobs, worker_count, MAX_PENDING_TASKS
    )


def validate_run(context: RunContext, job: Job) -> None:
    """Load the model, and raise if `context.settings` would make every job like `job` fail."""
    settings, model_outputs = context.settings, _get_predictor(context).outputs
    if OutputType.ENHANCED_DEPTH in job.output_paths and ENHANCED_DEPTH_OUTPUT not in model_outputs:
        raise UsageError(f"{settings.model} has no enhanced depth; use --model cpfp-lite")
    if settings.background is not None:
        read_background(settings.background)
    if settings.reading.intrinsics is not None:
        read_intrinsics(settings.reading.intrinsics)


def process_job(job: Job, context: RunContext) -> JobOutcome:
    """Write the missing and stale outputs of `job`. Only errors that affect all jobs are raised."""
    with limit_decoder_threads(context.thread_count), use_option_formatter(format_flag):
        try:
            return _update_outputs(job, context)
        except (DepthsalError, OSError, MemoryError) as error:
            return handle_job_error(job.pair.image, job.output_paths.values(), error)


def handle_job_error(source: Path, output_paths: Iterable[Path], error: Exception) -> JobOutcome:
    """Convert `error` to an outcome. Usage errors and an unwritable disk are raised instead."""
    if isinstance(error, UsageError):
        raise error
    if isinstance(error, MemoryError):
        return JobOutcome(source, error=f"{source}: not enough memory; run fewer jobs at a time")
    if not isinstance(error, OSError):
        return JobOutcome(source, error=str(error))
    message = format_write_error(output_paths, error)
    if error.errno in _FATAL_ERRNOS:
        raise DepthsalError(message) from error
    return JobOutcome(source, error=message)


def format_write_error(paths: Iterable[Path], error: OSError) -> str:
    """Return a message that names `paths`, because `error` itself may name no file."""
    return f"cannot write {format_list(paths)}: {error.strerror or error}"


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Re-raise an `OSError` as a `DepthsalError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise DepthsalError(format_write_error([path], error)) from error


def _update_outputs(job: Job, context: RunContext) -> JobOutcome:
    settings, pair, is_stream = context.settings, job.pair, job.destination_type == "stream"
    if pair.error:
        raise DepthsalError(pair.error)
    keys = cache_keys.compute_output_keys(context.program_key, pair, settings, job.output_paths)
    ignore_cache = is_stream or settings.overwrite
    stale_paths, cached_warnings = {}, set()
    for output_type, path in job.output_paths.items():
        if ignore_cache or (warning := _read_cached_warning(job, output_type, keys)) is None:
            stale_paths[output_type] = path
        else:
            cached_warnings.add(warning)
    if not stale_paths:
        notes = tuple(warning for warning in WARNINGS if warning in cached_warnings)
        return JobOutcome(pair.image, notes=notes)
    scope, base_keys = job.prompt_scope, keys
    if scope:
        base_keys = cache_keys.compute_unprompted_keys(context.program_key, pair, settings, keys)
    origins = {
        path: cache_keys.compute_origin(pair, output_type, path)._replace(
            unprompted_key=base_keys[output_type], prompt_scope=scope
        )
        for output_type, path in stale_paths.items()
        if not is_stream and output_type in job.own_paths
    }
    kept_notes: tuple[str, ...] = ()
    if not ignore_cache and origins and all(starmap(_is_edited_variant, origins.items())):
        note = f"The prompted output was kept; {format_option('overwrite', True)} replaces it."
        stale_paths = {key: path for key, path in stale_paths.items() if path not in origins}
        if not stale_paths:
            return JobOutcome(pair.image, notes=(note,), is_kept=True)
        origins, kept_notes = {}, (note,)
    policy = OverwritePolicy(settings.overwrite, job.destination_type == "directory")
    if conflicts := policy.find_conflicts(origins):
        raise DepthsalError(conflicts)
    result, notes = _predict_job(job, context)
    notes += kept_notes
    origins = {path: old._replace(confidence=result.confidence) for path, old in origins.items()}
    if result.doubtful:
        notes += (_LOW_CONFIDENCE_WARNING,)
    warning = next((note for note in WARNINGS if note in notes), "")
    if scope and not result.found:
        if not ignore_cache and (existing := [path for path in origins if path.exists()]):
            raise DepthsalError(
                f"{pair.image}: the prompt matched no object, so {format_list(existing)} was kept"
            )
        origins = {
            path: origin._replace(prompt_scope=PromptScope.NONE) for path, origin in origins.items()
        }
    # A blank cropped cut-out could be published unnoticed among the valid ones.
    is_blank = settings.crop and not result.found
    skipped_path = stale_paths.pop(OutputType.CUTOUT, None) if is_blank else None
    if is_stream and OutputType.OBJECTS in stale_paths:
        line = json.dumps({"photo": str(pair.image)} | describe_objects(result))
        return JobOutcome(pair.image, notes=notes, content=f"{line}\n".encode())
    name, record = cache_keys.get_relative_name(pair), None
    for output_type, path in stale_paths.items():
        key, origin = cache_keys.add_warning(keys[output_type], warning), origins.get(path)
        if output_type not in job.own_paths:
            record = describe_coco_image(result, name, **{CACHE_KEY_FIELD: key})
            continue
        file_settings = replace(settings, format=parse_image_format(path.suffix))
        with convert_input_errors(lambda error: DepthsalError(f"{pair.image}: {error}")):
            content = encode_output(result, output_type, file_settings, key, origin, file_name=name)
        if is_stream:
            return JobOutcome(pair.image, notes=notes, content=bytes(content))
        policy.write_output(content, path, origin)
    written_paths = tuple(stale_paths.values())
    return JobOutcome(
        pair.image, written_paths, notes, skipped_cutout_path=skipped_path, coco_record=record
    )


def _predict_job(job: Job, context: RunContext) -> tuple[Result, tuple[str, ...]]:
    """Return the result of `job` with its prompts applied, and all notes on it."""
    settings, pair, predictor = context.settings, job.pair, _get_predictor(context)
    scene = pair.read(settings.reading)
    with convert_input_errors(lambda error: DepthsalError(f"{pair.image}: {error}")):
        result = predictor.predict_scene(scene, **settings.call_options)
    if pair.mask:
        mask = read_mask(
            pair.get_source(pair.mask), pair.get_source(pair.image), reject_photos=True
        )
        with prefix_errors(str(pair.mask)):
            result = result.select(mask=mask)
    with prefix_errors(str(pair.image)):
        result = apply_edit_options(result, settings)
    option_notes = list_ignored_options(settings, job.output_paths, predictor.info.inputs, result)
    return result, (*result.notes, *option_notes)


def _get_predictor(context: RunContext) -> Predictor:
    settings, thread_count, key = context.settings, context.thread_count, context.program_key
    with _PREDICTOR_LOCK:  # otherwise each thread would load its own copy for its first job
        return _load_predictor(key, threads=thread_count, **settings.predictor_options)


@lru_cache(maxsize=1)
def _load_predictor(_program_key: str, **options: Any) -> Predictor:
    return Predictor(**options)


def _read_cached_warning(
    job: Job, output_type: OutputType, keys: dict[OutputType, str]
) -> str | None:
    """Return the warning stored in an output, or "" for none. Return None if its key is stale."""
    key = keys[output_type]
    warnings = {cache_keys.add_warning(key, warning): warning for warning in ("", *WARNINGS)}
    if output_type not in job.own_paths:
        return warnings.get(job.stored_coco_key)
    provenance = read_provenance(job.output_paths[output_type])
    return warnings.get(provenance.key) if provenance and provenance.intact else None


def _is_edited_variant(path: Path, new: Origin) -> bool:
    """Return whether `path` differs from the output `new` only by a more specific prompt."""
    provenance = read_provenance(path)
    if not (provenance and provenance.intact and (old := provenance.origin)):
        return False
    return old.unprompted_key == new.unprompted_key and old.prompt_scope > new.prompt_scope
