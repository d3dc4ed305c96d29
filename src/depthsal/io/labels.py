"""Reading instance label maps."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from depthsal.arrays import Mask, UInt8Array
from depthsal.errors import DepthsalError
from depthsal.io.images import decode_pixels, open_image, read_orientation
from depthsal.io.masks import orient_mask
from depthsal.io.sources import open_file

IGNORE_LABEL = 255
"""The label of pixels that are excluded from training and evaluation."""
_MAX_RAMP_FRACTION = 0.1
"""The largest fraction of a label map's edges that may have a pixel of an intermediate value."""
_MIN_RAMP_PIXEL_COUNT = 16
_MIN_MASK_FOREGROUND_VALUE = 240


def to_foreground_mask(labels: np.ndarray) -> Mask:
    """Return where `labels` is neither the background nor `IGNORE_LABEL`."""
    return (labels > 0) & (labels != IGNORE_LABEL)


def read_labels(path: Path, image_path: Path | None = None) -> UInt8Array:
    """Read (H, W) labels: 0 for background, `IGNORE_LABEL`, and consecutive instances from 1.

    An instance is one intensity, palette index or colour. See `orient_mask` for `image_path`.
    """
    with open_file(path) as stream:
        image = open_image(stream)
        if image.format == "JPEG":
            raise DepthsalError("JPEG compression alters label values; save them as PNG")
        codes, ignore_code = _decode_codes(image)
        if _is_interpolated(codes):
            raise DepthsalError(
                "it has intermediate values at its edges, so it looks like a saliency map, or like "
                "labels that were resized with interpolation. Resize labels by nearest neighbour"
            )
        instances = np.setdiff1d(codes, [0, ignore_code])
        if len(instances) >= IGNORE_LABEL:
            raise DepthsalError(f"it has {len(instances)} labels; the limit is {IGNORE_LABEL - 1}")
        labels = instances.searchsorted(codes, "right").astype(np.uint8)
        labels[codes == ignore_code] = IGNORE_LABEL
        return orient_mask(labels, read_orientation(image), image_path)


def validate_background(paths: Iterable[Path], directory: Path) -> None:
    """Raise `DepthsalError` if none of `paths`, the label maps in `directory`, has a background."""
    if all(read_labels(path).all() for path in paths):
        raise DepthsalError(
            f"no label map in {directory} has a background, so it would count as an object or be "
            "ignored; the background must be 0, black or transparent"
        )


def has_instance_labels(paths: Iterable[Path]) -> bool:
    """Return whether `paths` are instance label maps, rather than binary or soft masks."""
    instances: set[int] = set()
    for path in paths:
        with open_file(path) as stream:
            image = open_image(stream)
            if image.format == "JPEG":
                return False
            codes, ignore_code = _decode_codes(image)
        min_foreground = _MIN_MASK_FOREGROUND_VALUE * ignore_code // IGNORE_LABEL
        if min_foreground <= codes.max() <= ignore_code and _is_interpolated(codes):
            return False
        padded = np.pad(codes, 1, "edge")
        neighbours = padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]
        values = np.unique(codes[np.logical_and.reduce([codes == item for item in neighbours])])
        is_mask_value = (values == 0) | ((min_foreground <= values) & (values <= ignore_code))
        instances.update(values[~is_mask_value].tolist())
        if np.count_nonzero(~is_mask_value) > 1 and not _is_interpolated(codes):
            return True  # this file is no mask, so the others need not be decoded
    # A single value is a mask's foreground if it is 1, a light grey or a colour.
    return len(instances) > 1 or any(1 < code < 128 or 255 < code < 2**16 for code in instances)


def _decode_codes(image: Image.Image) -> tuple[np.ndarray, int]:
    """Return an int32 code (H, W) for each value or colour, and the code of `IGNORE_LABEL`."""
    pixels = np.asarray(image) if image.mode == "P" else decode_pixels(image)
    codes = pixels.astype(np.int32)
    if codes.ndim == 3:
        visible = pixels[..., 3] > 0 if codes.shape[2] == 4 else True
        red, green, blue = codes.transpose(2, 0, 1)[:3] * visible
        packed_rgb = (red + 1) << 16 | green << 8 | blue
        codes = np.where((red == green) & (red == blue), red, packed_rgb)
    return codes, np.iinfo(np.uint16).max if pixels.dtype == np.uint16 else IGNORE_LABEL


def _is_interpolated(codes: np.ndarray) -> bool:
    """Return whether many pixels of `codes` lie strictly between two opposite neighbours."""
    ramp_count = edge_count = 0
    for rows in (codes, codes.T):
        is_rising, is_falling = rows[1:] > rows[:-1], rows[1:] < rows[:-1]
        for is_step in (is_rising, is_falling):
            ramp_count += int(np.count_nonzero(is_step[1:] & is_step[:-1]))
            edge_count += int(np.count_nonzero(is_step))
    return ramp_count > max(_MAX_RAMP_FRACTION * edge_count, _MIN_RAMP_PIXEL_COUNT)
