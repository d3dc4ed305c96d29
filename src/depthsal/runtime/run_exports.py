"""The ONNX exports of run directories, which are named by the digests of their checkpoints."""

from functools import lru_cache
from importlib.metadata import version
from pathlib import Path

from depthsal.errors import DepthsalError, UsageError, require_extra
from depthsal.io.cache_directory import CACHE_VARIABLE, get_cache_directory
from depthsal.io.digests import hash_file, make_key
from depthsal.io.sources import prefix_errors

CHECKPOINT_FILENAME = "checkpoint.safetensors"
BEST_FILENAME = "best.safetensors"
EXPORT_DIRECTORY_PREFIX = ".export-"


def find_run_export(run_directory: Path) -> Path:
    """Return the export of `run_directory`, which is only read. A cache miss needs PyTorch."""
    from filelock import FileLock  # slow to import

    if not (run_directory / CHECKPOINT_FILENAME).is_file():
        raise UsageError(f"{run_directory} is not a run directory: it has no {CHECKPOINT_FILENAME}")
    for path in get_stored_export_directory(run_directory).glob("[!.]*.onnx"):
        return path
    while not (path := _get_export_path(run_directory)).is_file():
        with prefix_errors(f"exporting the run {run_directory}"), require_extra("train"):
            from depthsal.training.exporting import Checkpoint, export_checkpoint

        try:
            path.parents[1].mkdir(0o700, parents=True, exist_ok=True)  # the run may be private
            # One lock for all runs, because PyTorch's exporter is not thread-safe. It is reentrant,
            # because the base model of an instance head may be another run.
            with FileLock(path.parents[1] / ".lock", is_singleton=True):
                checkpoint = Checkpoint.read_best(run_directory)
                # A run that is training may have replaced the files that `path` is named after.
                if path == _get_export_path(run_directory):
                    if not path.is_file():
                        export_checkpoint(checkpoint, path)
                    break
        except OSError as error:
            raise DepthsalError(
                f"cannot export {run_directory} to the cache: {error}. Set {CACHE_VARIABLE} to a "
                "writable directory, or pass the file from `depthsal export`"
            ) from error
    return path


def get_stored_export_directory(run_directory: Path) -> Path:
    """Return the directory in which `training.train` stores the current checkpoints' export."""
    return run_directory / f"{EXPORT_DIRECTORY_PREFIX}{make_key(_hash_run(run_directory))}"


def _get_export_path(run_directory: Path) -> Path:
    """Return the cache path for the current checkpoints. Its stem is the name of the run."""
    key = make_key(version("depthsal"), _hash_run(run_directory))
    return get_cache_directory() / "exports" / key / f"{run_directory.resolve().name}.onnx"


def _hash_run(run_directory: Path) -> list[str]:
    paths = (run_directory / name for name in (CHECKPOINT_FILENAME, BEST_FILENAME))
    statuses = {path.absolute(): path.stat() for path in paths if path.is_file()}
    return [_hash_checkpoint(p, s.st_ino, s.st_ctime_ns, s.st_size) for p, s in statuses.items()]


@lru_cache(maxsize=64)
def _hash_checkpoint(path: Path, *_file_status: int) -> str:
    """Hash `path` once per `_file_status`: `predict` looks up its model on every call."""
    return hash_file(path)
