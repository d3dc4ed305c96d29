"""Numeric formats that Pillow does not read: NPY, NPZ, EXR, some TIFFs, RealSense snapshots."""

import csv
import math
import re
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import IO, Any, BinaryIO

import numpy as np

from depthsal.errors import DepthsalError, format_list
from depthsal.io.sources import validate_decoded_size, validate_image_size

NPY_MAGIC = b"\x93NUMPY"
_AUXILIARY_NAME = re.compile(
    r"mask(?!ed)|valid|conf|uncert|sigma|std|variance|error|weight|normal(?!i[sz])|position|vector"
    r"|velocity|albedo|combined|label|intrinsic|scale(?!d)|(?<![a-z])m(in|ax)(?![a-z])"
    r"|^(rgb|colou?r|image)s?$"
)
"""Matches the names of auxiliary arrays that are stored with depth, such as `depth_mask`."""


def read_npy(stream: IO[bytes]) -> np.ndarray:
    """Read a `.npy` `stream`, after validating that it is numeric and within the size limit."""
    npy = np.lib.format
    is_v1 = npy.read_magic(stream) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if is_v1 else npy.read_array_header_2_0)(stream)
    if dtype.kind not in "buif":
        raise DepthsalError(f"its dtype {dtype} is not a real number type; pickles are not loaded")
    _validate_shape(shape, dtype.itemsize)
    stream.seek(0)
    return npy.read_array(stream, allow_pickle=False)


def read_npz(stream: BinaryIO) -> tuple[np.ndarray, str]:
    """Return the only array in an `.npz` `stream`, or the one named as depth, and its name."""
    with zipfile.ZipFile(stream) as archive:
        names = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
        if not names:
            raise DepthsalError("it is an archive without NumPy arrays; save the depth as .npy")
        name = _choose_depth_name(names, "arrays")
        with archive.open(f"{name}.npy") as member:
            return read_npy(member), name


def read_exr(stream: BinaryIO) -> tuple[np.ndarray, str]:
    """Return the depth channel (h, w) of an EXR `stream` and its name, or RGB (h, w, 3) and ""."""
    import OpenEXR

    value_count = 0
    for part in OpenEXR.File(stream, header_only=True).parts:
        for window in ("displayWindow", "dataWindow"):
            lower, upper = (corner.tolist() for corner in part.header[window])
            width, height = (end - start + 1 for start, end in zip(lower, upper, strict=True))
            validate_image_size(width, height)
        value_count += width * height * len(part.header["channels"])
    validate_decoded_size(4 * value_count)
    stream.seek(0)
    file = OpenEXR.File(stream, separate_channels=True)
    parts = {name: part for part in file.parts for name in part.channels}
    if not parts:
        raise DepthsalError("the file is damaged or truncated")
    if parts.keys() - {"A"} == {"R", "G", "B"}:
        return np.stack([_read_exr_channel(parts[name], name) for name in "RGB"], axis=2), ""
    name = _choose_depth_name(parts.keys() - {"A"} or parts.keys(), "channels")
    return _read_exr_channel(parts[name], name), name


def _read_exr_channel(part: Any, channel: str) -> np.ndarray:
    """Return `channel` of the EXR `part` in its display window; NaN outside its data window."""
    pixels = part.channels[channel].pixels
    data, display = (np.array(part.header[f"{w}Window"], np.int64) for w in ("data", "display"))
    if (data == display).all():
        return pixels
    width, height = display[1] - display[0] + 1
    result = np.full((height, width), np.nan, np.float32)
    overlap = np.array([np.maximum(data[0], display[0]), np.minimum(data[1], display[1]) + 1])
    if (overlap[1] > overlap[0]).all():
        source, target = (np.transpose(overlap - window[0])[::-1] for window in (data, display))
        result[*(slice(*span) for span in target)] = pixels[*(slice(*span) for span in source)]
    return result


def read_tiff(stream: BinaryIO) -> tuple[np.ndarray, int]:
    """Return the pixels and the orientation tag of the first page of a TIFF `stream`."""
    import tifffile

    stream.seek(0)
    with tifffile.TiffFile(stream) as file:
        page = file.pages.first
        _validate_shape(page.shape, page.dtype.itemsize if page.dtype else 1)
        return page.asarray(), int(page.tags.valueof("Orientation", 1))


def find_realsense_snapshot(path: Path) -> tuple[Path, Path] | None:
    """Return the `.raw` and `_metadata.csv` that the RealSense Viewer saved with `path`, if any."""
    raw, metadata = path.with_suffix(".raw"), path.with_name(f"{path.stem}_metadata.csv")
    return (raw, metadata) if raw.is_file() and metadata.is_file() else None


def read_realsense_snapshot(raw: Path, metadata: Path) -> np.ndarray:
    """Read the RealSense snapshot `raw` as uint16 (h, w), at the size that `metadata` specifies."""
    rows = csv.reader(metadata.read_text(encoding="utf-8-sig").splitlines())
    fields = {row[0].strip(): row[1].strip() for row in rows if len(row) > 1}
    lengths = [fields.get(f"Resolution {axis}", "") for axis in "xy"]
    if not all(length.isdecimal() for length in lengths):
        raise DepthsalError(f"{metadata.name} does not specify 'Resolution x' and 'Resolution y'")
    width, height = map(int, lengths)
    validate_image_size(width, height)
    if (size := raw.stat().st_size) != 2 * width * height:
        raise DepthsalError(
            f"{raw.name} has {size} bytes, but 16-bit depth of the {width}×{height} pixels that "
            f"{metadata.name} specifies has {2 * width * height}"
        )
    return np.fromfile(raw, "<u2").reshape(height, width)


def squeeze_to_image(array: np.ndarray) -> np.ndarray:
    """Return `array` as (h, w) or (h, w, 3 or 4), without singleton batch and channel axes."""
    if array.dtype.kind not in "buif":
        raise DepthsalError(f"its dtype {array.dtype} is not a real number type")
    _validate_shape(array.shape, array.itemsize)
    while array.ndim > 2 and 1 in array.shape and (array.ndim > 3 or array.shape[2] not in (3, 4)):
        array = array.squeeze(-1 if array.shape[-1] == 1 else array.shape.index(1))
    if array.ndim == 3 and array.shape[0] in (3, 4) and array.shape[2] > 4:
        return np.moveaxis(array, 0, 2)
    if array.ndim != 2 and array.shape[2:] not in ((3,), (4,)):
        raise DepthsalError(f"its shape is {array.shape}; expected one (height, width) map")
    return array


def _validate_shape(shape: tuple[int, ...], item_bytes: int) -> None:
    lengths = sorted(shape, reverse=True)
    if len(lengths) < 2 or math.prod(lengths[2:]) > 4:
        raise DepthsalError(f"its shape is {shape}; expected one (height, width) map")
    validate_image_size(*(lengths[:2] if all(lengths) else (0, 0)))
    validate_decoded_size(math.prod(shape) * item_bytes)


def _choose_depth_name(names: Collection[str], item_type: str) -> str:
    candidates = [name for name in names if not _AUXILIARY_NAME.search(_strip_layer_name(name))]
    listing = f"{item_type} ({format_list(sorted(names))})"
    if not candidates:
        raise DepthsalError(f"none of its {listing} is named as depth")
    tiers = (  # the first non-empty one is used
        [name for name in candidates if name.lower() in ("depth", "z")],
        [name for name in candidates if "depth" in _strip_layer_name(name)],
        # X, Y and Z together are a vector.
        [name for name in candidates if name.endswith(".Z") and f"{name[:-1]}X" not in names],
        [name for name in candidates if "disp" in name.lower()],
        candidates if len(candidates) == 1 else [],
    )
    matches = sorted(next(filter(None, tiers), []))
    # Blender repeats a pass in the channels R, G, B and A of a layer.
    if len(matches) > 1 and len({name.rpartition(".")[0] or name for name in matches}) == 1:
        matches = [name for name in matches if name.endswith((".Z", ".R"))][-1:]
    if len(matches) != 1:
        raise DepthsalError(f"it is unclear which of its {listing} is the depth; name it 'depth'")
    return matches[0]


def _strip_layer_name(name: str) -> str:
    """Return `pass.channel` for the `name` `Layer.Pass.Channel`, whose layer is arbitrary."""
    return ".".join(name.lower().split(".")[-2:])
