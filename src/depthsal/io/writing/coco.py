"""COCO instance files with run-length encoded masks, which are written one image at a time."""

import json
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from depthsal.arrays import Mask, Roi, Shape
from depthsal.io.writing.provenance import Origin, format_provenance_tag

CACHE_KEY_FIELD = "cache_key"
"""The field of an image by which a later run recognizes its annotations as up to date."""
_CATEGORY = {"id": 1, "name": "object", "supercategory": "object"}
_HEADER = {"info": {"description": "depthsal"}, "licenses": [], "categories": [_CATEGORY]}
_RLE_SHIFTS = np.arange(0, 35, 5)
"""The position of each 5-bit group of a run length. Seven groups cover every image size."""
_TRAILING_NUMBER = re.compile(r"(?<![0-9.])[0-9]{1,15}$")
"""An integer at the end of a stem that a JSON parser can represent exactly."""


class CocoRecord(NamedTuple):
    """An entry of `images` and its `annotations`. The ids are assigned when it is written."""

    image: dict[str, Any]
    annotations: list[dict[str, Any]]


def describe_mask(roi: Roi, mask: Mask, shape: Shape) -> dict[str, Any]:
    """Return the annotation of `mask`, which fills its bounding `roi` in an image of `shape`."""
    ys, xs = roi
    return {
        "category_id": _CATEGORY["id"],
        "bbox": [xs.start, ys.start, xs.stop - xs.start, ys.stop - ys.start],
        "area": int(np.count_nonzero(mask)),
        "iscrowd": 0,
        "segmentation": {"size": list(shape), "counts": encode_rle(roi, mask, shape)},
    }


def encode_rle(roi: Roi, mask: Mask, shape: Shape) -> str:
    """Return COCO's compressed run lengths of an image of `shape` that has `mask` in `roi`.

    >>> encode_rle(np.s_[1:3, 1:2], np.ones((2, 1), bool), (4, 3))
    '525'
    """
    (height, width), (ys, xs) = shape, roi
    changes = np.diff(mask.T, prepend=False, append=False)
    columns, rows = np.divmod(np.flatnonzero(changes), changes.shape[1])
    # A run that continues in the next column ends and starts at the same offset.
    offsets, repeats = np.unique(
        (columns + xs.start) * height + rows + ys.start, return_counts=True
    )
    offsets = offsets[(repeats == 1) & (offsets < height * width)]
    lengths = np.diff(offsets, prepend=0, append=height * width)
    lengths[3:] -= lengths[1:-2].copy()
    # Each value is stored in signed groups of 5 bits. The sixth bit means that another one follows.
    remainders = lengths[:, None] >> _RLE_SHIFTS
    has_next = (remainders < -16) | (remainders > 15)
    is_stored = np.column_stack([np.ones(len(lengths), bool), has_next[:, :-1]])
    characters = (remainders & 31) + 32 * has_next + ord("0")
    return characters[is_stored].astype(np.uint8).tobytes().decode()


def assign_image_ids(file_names: Sequence[str]) -> list[int]:
    """Return the number that ends each stem, as in COCO, if all differ; else positions from 1.

    >>> assign_image_ids(["000139.jpg", "val_000285.jpg"]), assign_image_ids(["7.jpg", "a.jpg"])
    ([139, 285], [1, 2])
    """
    matches = (_TRAILING_NUMBER.search(PurePosixPath(name).stem) for name in file_names)
    numbers = [int(match[0]) for match in matches if match]
    return numbers if len(set(numbers)) == len(file_names) else [*range(1, len(file_names) + 1)]


def build_coco_document(record: CocoRecord) -> dict[str, Any]:
    """Return the content of a file whose only image is `record`."""
    image, annotations = _add_ids(
        record, assign_image_ids([record.image["file_name"]])[0], count(1)
    )
    return _HEADER | {"images": [image], "annotations": annotations}


@contextmanager
def open_coco_writer(
    path: Path, key: str, origin: Origin
) -> Iterator[Callable[[int, CocoRecord], None]]:
    """Yield a function that appends an image's id and record to `path`, one entry per line."""
    header = {"origin": str(origin), "stamp": format_provenance_tag(key)} | _HEADER
    annotation_ids = count(1)
    with path.open("wb") as file, tempfile.TemporaryFile(dir=path.parent) as images_file:
        file.write(f'{json.dumps(header).removesuffix("}")},\n"annotations": ['.encode())
        annotations_start = file.tell()

        def write_record(image_id: int, record: CocoRecord) -> None:
            image, annotations = _add_ids(record, image_id, annotation_ids)
            _append_entry(images_file, image, 0)
            for annotation in annotations:
                _append_entry(file, annotation, annotations_start)

        yield write_record
        file.write(b'\n],\n"images": [')
        images_file.seek(0)
        shutil.copyfileobj(images_file, file)
        file.write(b"\n]}\n")


def index_coco_file(path: Path) -> dict[str, tuple[str, list[int]]]:
    """Map each file name in `path`, from `open_coco_writer`, to its cache key and line offsets."""
    index, offsets_by_id, offset = {}, defaultdict(list), 0
    with path.open("rb") as file:
        for line in file:
            entry = _parse_entry(line) if line.startswith(b'{"id"') else {}
            if "image_id" in entry:
                offsets_by_id[entry["image_id"]].append(offset)
            elif key := entry.get(CACHE_KEY_FIELD):
                index[entry["file_name"]] = key, [offset, *offsets_by_id.pop(entry["id"], ())]
            offset += len(line)
    return index


def read_coco_record(path: Path, offsets: Sequence[int]) -> CocoRecord:
    """Read the image and its annotations at `offsets`, which are from `index_coco_file`."""
    entries = []
    with path.open("rb") as file:
        for offset in offsets:
            file.seek(offset)
            entry = _parse_entry(file.readline())
            entries.append({name: entry[name] for name in entry if name not in ("id", "image_id")})
    return CocoRecord(entries[0], entries[1:])


def _add_ids(record: CocoRecord, image_id: int, annotation_ids: Iterator[int]) -> CocoRecord:
    return CocoRecord(
        {"id": image_id} | record.image,
        [{"id": next(annotation_ids), "image_id": image_id} | a for a in record.annotations],
    )


def _append_entry(file: BinaryIO, entry: dict[str, Any], array_start: int) -> None:
    file.write(f"{',' * (file.tell() > array_start)}\n{json.dumps(entry)}".encode())


def _parse_entry(line: bytes) -> dict[str, Any]:
    return json.loads(line.rstrip(b",\n"))
