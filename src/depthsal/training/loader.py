"""Loading batches in worker processes, and dividing the CPU cores between those and PyTorch."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cv2
import torch
from numpy.linalg import _umath_linalg
from torch import Tensor
from torch.utils.data import DataLoader, default_collate

from depthsal.errors import DepthsalError
from depthsal.parallel import count_available_cores
from depthsal.training.recipe import Recipe
from depthsal.training.samples.stream import SampleStream

MAX_DEFAULT_WORKERS = 8


def count_workers(recipe: Recipe, device: torch.device) -> int:
    """Return `recipe.workers` if it is set. Otherwise a GPU gets workers on the spare cores.

    A recipe with `replays` gets none, because each worker would fill its own replay buffer.
    """
    if "workers" in recipe.model_fields_set or device.type == "cpu" or recipe.replays > 1:
        return recipe.workers
    return min(_count_cores(recipe) - 1, MAX_DEFAULT_WORKERS)


@contextmanager
def limit_threads(recipe: Recipe, device: torch.device) -> Iterator[None]:
    """Give PyTorch the cores that the workers leave, and OpenCV and BLAS one thread each."""
    torch_count, opencv_count = torch.get_num_threads(), cv2.getNumThreads()
    spare_core_count = max(1, _count_cores(recipe) - count_workers(recipe, device))
    # The current count reflects OMP_NUM_THREADS, which only `recipe.threads` overrides.
    torch.set_num_threads(min(spare_core_count, recipe.threads or torch_count))
    cv2.setNumThreads(1)
    blas_count = set_blas_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(torch_count)
        cv2.setNumThreads(opencv_count)
        set_blas_threads(blas_count)


def set_blas_threads(count: int) -> int:
    """Set the thread count of the OpenBLAS in NumPy's Linux wheels, and return the previous one.

    Its idle threads spin. OPENBLAS_NUM_THREADS would be too late, because NumPy is already loaded.
    """
    library = ctypes.CDLL(_umath_linalg.__file__)
    if not hasattr(library, "scipy_openblas_set_num_threads64_"):
        return count
    previous_count = library.scipy_openblas_get_num_threads64_()
    library.scipy_openblas_set_num_threads64_(count)
    return previous_count


def iterate_batches(
    stream: SampleStream,
    device: torch.device,
    first_step: int = 0,
    process_index: int = 0,
    process_count: int = 1,
) -> Iterator[Any]:
    """Yield one process's shard of each batch from `first_step` on, as a named tuple of tensors.

    Floating-point tensors are on `device`. Flags and labels stay on the host, where reading them
    does not wait for the device.
    """
    recipe, worker_count = stream.recipe, count_workers(stream.recipe, device)
    indices = range(first_step * recipe.samples_per_step, recipe.sample_count)
    loader = DataLoader(
        stream,
        batch_size=recipe.batch // process_count,
        sampler=indices[process_index::process_count],
        num_workers=worker_count,
        collate_fn=_collate_samples,
        pin_memory=device.type == "cuda",
        worker_init_fn=_initialise_worker,
        prefetch_factor=max(2, recipe.accumulate) if worker_count else None,
    )

    def move_tensor(tensor: Tensor) -> Tensor:
        if not tensor.is_floating_point():
            return tensor
        return tensor.to(device, non_blocking=True).to(memory_format=get_memory_format(recipe))

    for batch in loader:
        if isinstance(batch, DepthsalError):
            raise batch
        yield batch._make(map(move_tensor, batch))


def get_memory_format(recipe: Recipe) -> torch.memory_format:
    """Return the faster channels-last, except for a custom network, whose `view` may reject it."""
    return torch.preserve_format if recipe.is_custom else torch.channels_last


def _count_cores(recipe: Recipe) -> int:
    """Return the number of cores for one training process and its workers."""
    local_process_count = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))  # set by torchrun
    return recipe.threads or max(1, count_available_cores() // local_process_count)


def _initialise_worker(_: int) -> None:
    cv2.setNumThreads(1)  # `DataLoader` does the same for PyTorch
    set_blas_threads(1)


def _collate_samples(samples: list[Any]) -> Any:
    errors = [sample for sample in samples if isinstance(sample, DepthsalError)]
    return errors[0] if errors else default_collate(samples)
