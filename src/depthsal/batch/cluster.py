"""Execution of jobs on a Dask cluster whose machines share a file system."""

import logging
import os
import socket
import tempfile
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import batched, islice
from pathlib import Path

from distributed import Client, Future, KilledWorker

from depthsal.batch import runner
from depthsal.batch.cache_keys import compute_program_key
from depthsal.batch.planning import Job
from depthsal.batch.runner import JobOutcome, JobOutcomes, RunContext
from depthsal.errors import DepthsalError, UsageError
from depthsal.options import OPTIONS, Settings
from depthsal.runtime.weights import list_bundled_models

CONNECT_TIMEOUT_SECONDS = 30
"""The timeout for connecting to the scheduler, and again for its first worker."""
_MAX_JOBS_PER_TASK = 16
"""The batch size limit. Dask's overhead per task is about a fast model's time per image."""


def run_on_cluster(jobs: Sequence[Job], settings: Settings, address: str) -> JobOutcomes:
    """Like `run_jobs`, on the scheduler at `address`, with one job at a time per worker thread."""
    program_key = compute_program_key(settings.model, settings.refiner)
    context = RunContext(_to_absolute_settings(settings), program_key, thread_count=1)
    # Only the workers need to have `settings.device`.
    runner.validate_run(replace(context, settings=replace(context.settings, device="cpu")), jobs[0])
    return _connect_and_run(jobs, context, address)


def _connect_and_run(jobs: Sequence[Job], context: RunContext, address: str) -> JobOutcomes:
    output_directory = next(iter(jobs[0].output_paths.values())).parent.absolute()
    with _connect_client(address) as client:
        output_directory.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=output_directory, prefix=".cluster-") as marker:
            try:
                jobs_per_thread = len(jobs) // max(1, sum(client.nthreads().values()))
                batch_size = min(max(1, jobs_per_thread // 4), _MAX_JOBS_PER_TASK)
                yield from _run_batches(client, jobs, batch_size, context, Path(marker.name))
            except DepthsalError:
                raise
            except Exception as error:  # Dask's exceptions have no common base class
                raise DepthsalError(
                    f"the cluster at {address} failed: {str(error).strip()}\nIts scheduler and "
                    "workers must be running, with depthsal installed. A rerun skips completed jobs"
                ) from error


def _run_batches(
    client: Client, jobs: Sequence[Job], batch_size: int, context: RunContext, marker: Path
) -> JobOutcomes:
    """Run `jobs` as tasks of `batch_size`. A batch that kills its workers is retried job by job."""

    def submit_batch(batch: Sequence[Job]) -> tuple[Sequence[Job], Future]:
        task = partial(process_on_worker, [*map(_to_absolute_job, batch)], context, marker)
        return batch, client.submit(task, pure=False)

    submissions = map(submit_batch, batched(jobs, batch_size, strict=False))
    pending = deque(islice(submissions, runner.MAX_PENDING_TASKS))
    while pending:
        batch, future = pending.popleft()
        try:
            yield from future.result()
        except KilledWorker:  # Dask has already retried the task on several workers
            if len(batch) > 1:
                yield from _run_batches(client, batch, 1, context, marker)
            else:
                path, cause = batch[0].pair.image, "every worker that processed it died"
                yield JobOutcome(path, error=f"{path}: {cause}; they may need more memory")
        pending.extend(islice(submissions, 1))


def process_on_worker(jobs: Sequence[Job], context: RunContext, marker: Path) -> list[JobOutcome]:
    """Process `jobs` if this worker sees the file `marker` and matches `context.program_key`."""
    _validate_worker(context.settings.model, context.settings.refiner, context.program_key, marker)
    return [runner.process_job(job, context) for job in jobs]


@lru_cache
def _validate_worker(model: str, refiner: str | None, program_key: str, marker: Path) -> None:
    worker = f"a worker on {socket.gethostname()}"
    # Otherwise the worker would create the directory on its local disk and report success.
    if not marker.exists():
        raise DepthsalError(
            f"{worker} does not share {marker.parent}; mount the directories at the same paths"
        )
    if compute_program_key(model, refiner) != program_key:
        raise DepthsalError(f"{worker} has a different depthsal version or different weights")


def _connect_client(address: str) -> Client:
    # The client would log tracebacks for a lost scheduler, which the futures report anyway.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except ValueError as error:
        raise UsageError(f"'{address}' is not an address such as tcp://HOST:8786") from error
    except (OSError, TypeError, RuntimeError) as error:
        raise DepthsalError(f"cannot connect to a Dask scheduler at {address}: {error}") from error
    try:
        client.wait_for_workers(1, timeout=CONNECT_TIMEOUT_SECONDS)
    except TimeoutError as error:
        client.close()
        raise DepthsalError(f"the cluster has no workers; run `dask worker {address}`") from error
    return client


def _to_absolute_job(job: Job) -> Job:
    """Return `job` with absolute paths, because a worker has its own working directory."""
    pair = job.pair
    depth, mask = pair.depth and pair.depth.absolute(), pair.mask and pair.mask.absolute()
    pair = replace(pair, image=pair.image.absolute(), depth=depth, mask=mask)
    output_paths = {output_type: path.absolute() for output_type, path in job.output_paths.items()}
    return replace(job, pair=pair, output_paths=output_paths)


def _to_absolute_settings(settings: Settings) -> Settings:
    values = {name: settings.get_value(name) for name in OPTIONS}
    for name, value in values.items():
        is_bundled = name == "model" and value in list_bundled_models()
        exists = os.path.exists if name == "model" else os.path.isfile  # a run is a directory
        if (
            OPTIONS[name].may_be_file
            and isinstance(value, str)
            and exists(value)
            and not is_bundled
        ):
            values[name] = str(Path(value).absolute())
    return Settings.from_values(values | {"edit_order": settings.edit_order})
