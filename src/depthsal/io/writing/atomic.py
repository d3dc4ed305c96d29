"""Atomic writes, so that no reader sees a partial file, and locks that exclude concurrent runs."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from depthsal.errors import UsageError
from depthsal.io.digests import make_key

TEMPORARY_PREFIX = ".partial-"
_LOCK_NAME = ".depthsal-lock"
_LOCK_TIMEOUT_SECONDS = 0.1
"""Exceeds the time for which another run holds a lock only to probe it."""


@contextmanager
def replace_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `target` if the block exits without an exception.

    The path is hidden, so that directory listings skip it. It has the suffix of `target`, for
    libraries that select the format by the file name.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    stem = f"{TEMPORARY_PREFIX}{make_key(target.name)}-{os.urandom(8).hex()}"
    temporary = target.with_name(stem + target.suffix)
    try:
        yield temporary
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def write_file(content: str | bytes | memoryview, path: Path) -> None:
    """Write `content` to `path` atomically. Text is encoded as UTF-8."""
    data = content.encode(errors="replace") if isinstance(content, str) else content
    with replace_atomically(path) as temporary:
        temporary.write_bytes(data)


@contextmanager
def lock_output(
    directory: Path, name: str = "", subdirectories: Iterable[Path] = ()
) -> Iterator[None]:
    """Lock `directory`, or only the output `name` in it, so that single-image runs can share it.

    The operating system releases the lock if the process dies. The next run then removes its
    temporary files from `directory` and `subdirectories`. Directories that were created for the
    lock file are removed if they stay empty.
    """
    from filelock import FileLock, Timeout  # slow to import

    lock_path = directory / (f"{_LOCK_NAME}-{make_key(name)}" if name else _LOCK_NAME)
    new_directories = [path for path in (directory, *directory.parents) if not path.exists()]
    lock = FileLock(lock_path)
    try:
        try:
            if name and _is_locked(directory / _LOCK_NAME):
                raise Timeout(_LOCK_NAME)
            lock.acquire(_LOCK_TIMEOUT_SECONDS)
            for output_directory in {directory, *subdirectories}:
                _remove_abandoned_files(output_directory.resolve(), lock_path.resolve(), name)
        except Timeout:
            raise UsageError(
                f"another run is writing to {directory / name}; wait for it, or use another output"
            ) from None
        except OSError:
            pass  # The file system has no locks, or is read-only and its outputs may be up to date.
        yield
    finally:
        if lock.is_locked:
            with suppress(OSError):  # on Windows, `release` removes the file
                lock_path.unlink()
            lock.release()
        for path in new_directories:
            with suppress(OSError):
                path.rmdir()


def _is_locked(lock_path: Path) -> bool:
    """Return whether a running process holds `lock_path`. A killed one's lock file is removed."""
    from filelock import FileLock, Timeout

    try:
        if lock_path.exists():
            with FileLock(lock_path, timeout=_LOCK_TIMEOUT_SECONDS), suppress(OSError):
                lock_path.unlink()
    except Timeout:
        return True
    return False


def _remove_abandoned_files(directory: Path, own_lock_path: Path, output_name: str) -> None:
    """Remove the temporary files in `directory` that no running process is writing.

    While another run has a lock there or in a parent, those are only the files of `output_name`.
    """
    # A run locks before it writes, so the lock of each listed file's writer is already held.
    if not (paths := list(directory.glob(f"{TEMPORARY_PREFIX}*"))):
        return
    parents = directory, *directory.parents
    lock_paths = {path for parent in parents for path in parent.glob(f"{_LOCK_NAME}*")}
    has_other_run = any(map(_is_locked, lock_paths - {own_lock_path}))
    for path in paths:
        if has_other_run and make_key(output_name) not in path.name:
            continue
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
