"""A thread-pool map, and the number of CPU cores available to it."""

import math
import os
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from pathlib import Path
from typing import Protocol

_PROCESS_CGROUP_FILE = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_BUFFERED_ITEMS_PER_THREAD = 16
"""The items pending per thread: few enough to bound memory, enough to outlast one slow item."""


class ProgressReporter(Protocol):
    """Yields `items` unchanged while displaying `title` and the count completed out of `total`."""

    def __call__[Item](
        self, items: Iterable[Item], title: str, total: int, /
    ) -> Iterable[Item]: ...


def map_in_threads[Item, Value](
    function: Callable[[Item], Value],
    items: Iterable[Item],
    jobs: int | None = None,
    buffersize: int = 0,
) -> Generator[Value]:
    """Yield `function(item)` for each of `items` in order, on `jobs` threads (default: all cores).

    Decoding, filters and inference release the GIL. Threads inherit the caller's context variables.
    At most `buffersize` items are pending, or by default `_BUFFERED_ITEMS_PER_THREAD` per thread.
    """
    context, jobs = copy_context(), jobs or count_available_cores()
    buffersize = buffersize or _BUFFERED_ITEMS_PER_THREAD * jobs
    with ThreadPoolExecutor(jobs) as pool:
        yield from pool.map(lambda x: context.copy().run(function, x), items, buffersize=buffersize)


def count_available_cores() -> int:
    """Return the number of cores that this process's CPU affinity and cgroup quotas allow."""
    return min([os.process_cpu_count() or 1, *map(math.ceil, _read_cpu_quotas())])


def _read_cpu_quotas() -> Iterator[float]:
    """Yield the CPU quota, in cores, of each Linux cgroup that contains this process and sets one.

    A container may see its own cgroup as the root, so every ancestor directory is read too.
    """
    for line in _read_text_or_empty(_PROCESS_CGROUP_FILE).splitlines():
        _, controllers, cgroup = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        # cgroup v2 lists no controller, and stores the quota and the period in one file.
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        cgroup_path = Path(cgroup.lstrip("/"))
        for directory in (cgroup_path, *cgroup_path.parents):
            paths = (_CGROUP_ROOT / controllers / directory / name for name in names)
            match [field for path in paths for field in _read_text_or_empty(path).split()]:
                case [quota, period] if quota.isdecimal():  # "max" and -1 mean no limit
                    yield int(quota) / int(period)


def _read_text_or_empty(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
