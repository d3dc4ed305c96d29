"""A content-addressed disk cache of decoded and encoded images, shared by workers and runs."""

import shutil
import zlib
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version

import numpy as np
from safetensors.numpy import load, save

from depthsal.io.cache_directory import get_cache_directory
from depthsal.io.depth.formats.arrays import find_realsense_snapshot
from depthsal.io.depth.interpretation import is_disparity_directory
from depthsal.io.digests import hash_file, make_key
from depthsal.io.writing.atomic import write_file
from depthsal.training.data import AnyDataset, list_sample_files

CACHE_FORMAT = 1
"""Increment this when the layout of an entry, or the decoding or encoding of an image, changes."""
CHECKSUM_BYTES = 4
MIN_FREE_BYTES = 2 * 10**9
"""The disk space that the cache leaves free, for the checkpoints of a full-size network."""

type Arrays = dict[str, np.ndarray]


class SampleCache:
    """Stores one file per entry: a CRC-32, then the arrays as safetensors."""

    def __init__(self, enabled: bool) -> None:
        self._directory = get_cache_directory() / "samples" if enabled else None
        self._version = version("depthsal"), CACHE_FORMAT

    def get_arrays(
        self, dataset: AnyDataset, index: int, parameters: object, compute: Callable[[], Arrays]
    ) -> Arrays:
        """Return the result of `compute`, which is called only if no intact entry exists.

        That result must depend only on image `index` of `dataset`, and on the JSON `parameters`.
        """
        if self._directory is None:
            return compute()
        path = self._directory / make_key(self._version, _identify(dataset, index), parameters)
        with suppress(OSError):
            content = path.read_bytes()
            payload = content[CHECKSUM_BYTES:]
            if payload and content.startswith(_compute_checksum(payload)):
                return load(payload)
        arrays = compute()
        payload = save({name: np.asarray(array, order="C") for name, array in arrays.items()})
        with suppress(OSError):  # a full or read-only disk must not stop training
            self._directory.mkdir(0o700, parents=True, exist_ok=True)  # the images may be private
            if shutil.disk_usage(self._directory).free > MIN_FREE_BYTES:
                write_file(_compute_checksum(payload) + payload, path)
        return arrays


def _identify(dataset: AnyDataset, index: int) -> list[object]:
    """Return everything that determines `dataset.read(index)`."""
    sample = dataset.samples[index]
    paths, identity = list_sample_files(sample), [type(dataset).__name__, dataset.polarity]
    if not (depth := sample.depth):
        return [*identity, *map(hash_file, paths)]
    # Names can mark a file as disparity, and a RealSense snapshot's values are in sidecar files.
    paths += find_realsense_snapshot(depth) or ()
    is_disparity = is_disparity_directory(depth.absolute().parent.name)
    return [*identity, depth.name, is_disparity, *map(hash_file, paths)]


def _compute_checksum(payload: bytes) -> bytes:
    return zlib.crc32(payload).to_bytes(CHECKSUM_BYTES)
