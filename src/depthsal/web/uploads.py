"""Classify the files that are dropped on the page, by the pairing rules for a directory."""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory

from fastapi import UploadFile

from depthsal.errors import DepthsalError
from depthsal.io.depth.formats.decode import decode_depth
from depthsal.io.discovery.file_types import is_supported_image
from depthsal.io.discovery.sidecars import REASON_UNPAIRED_DEPTH, pair_sidecars
from depthsal.io.pairing.filenames import Modality, count_modality_words, parse_sample_key
from depthsal.io.pairing.matching import find_candidates
from depthsal.io.sources import describe_error

_MAX_NAME_CHARACTERS = 60
"""The maximum length of a temporary file name; at 4 bytes per character it fits any file system."""


def detect_modalities(uploads: Sequence[UploadFile]) -> list[Modality | None]:
    """Return "photo", "depth", "mask" or None for each of `uploads`; raise if one is no image."""
    with _copy_to_temporary_files(uploads) as paths:
        for upload, path in zip(uploads, paths, strict=True):
            _validate_image_file(path, upload.filename or "")
        listing = pair_sidecars(paths)
        modalities: dict[Path, Modality] = {
            pair.image: "depth" if _is_colormapped_depth(pair.image) else "photo"
            for pair in listing.pairs
        }
    for path, reason in listing.skipped.items():
        if reason == REASON_UNPAIRED_DEPTH:
            modalities[path] = "depth"
        elif count_modality_words(path.stem, "mask"):
            modalities[path] = "mask"
    modalities.update((pair.depth, "depth") for pair in listing.pairs if pair.depth)
    return [modalities.get(path) for path in paths]


def is_named_after(depth_name: str, image_name: str) -> bool:
    """Return whether `depth_name` pairs with `image_name`. Generic names pair with none.

    >>> is_named_after("ball_depth.jpg", "ball.jpg"), is_named_after("depth.png", "photo.jpg")
    (True, False)
    """
    path, image_stem = Path(PurePath(depth_name).name), PurePath(image_name).stem
    has_sample_keys = parse_sample_key(path.stem) and parse_sample_key(image_stem)
    return bool(has_sample_keys and find_candidates([image_stem], [path], "depth"))


def _validate_image_file(path: Path, upload_name: str) -> None:
    try:
        if not is_supported_image(path):
            decode_depth(path.read_bytes())
    except DepthsalError as error:
        cause = describe_error(error.__cause__ or error)
        raise DepthsalError(f"“{upload_name}” was rejected: {cause}") from error


def _is_colormapped_depth(path: Path) -> bool:
    """Return whether both the name and the colours of `path` indicate a colormapped depth map."""
    with suppress(DepthsalError):
        return bool(count_modality_words(path.stem, "depth") and decode_depth(path).colormap)
    return False


@contextmanager
def _copy_to_temporary_files(uploads: Sequence[UploadFile]) -> Iterator[list[Path]]:
    """Yield copies of `uploads`. Their names keep the words, but cannot be a path or a device."""
    with TemporaryDirectory() as directory:
        paths = []
        for index, upload in enumerate(uploads):
            name = re.sub(r"[^\w.-]", "_", upload.filename or "")[-_MAX_NAME_CHARACTERS:]
            path = Path(directory, str(index), f"_{name}")
            path.parent.mkdir()
            with path.open("wb") as file:
                shutil.copyfileobj(upload.file, file)
            paths.append(path)
        yield paths
