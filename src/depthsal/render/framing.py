"""Cropping a cut-out to its object, and fitting it into a canvas."""

import numpy as np
from PIL import Image

from depthsal.arrays import UInt8Array
from depthsal.io.sources import prefix_errors, validate_image_size
from depthsal.ops.labels import find_bounding_roi
from depthsal.ops.pixels import quantise

type Box = tuple[int, int, int, int]
"""(left, top, right, bottom). Any area beyond the image is transparent."""

_MIN_TRUNCATION_FRACTION = 0.02
"""An object is truncated by an image border that it covers for this fraction of its long edge."""


def find_object_box(cutout: Image.Image, margin: float) -> Box:
    """Return the object's bounding box in the RGBA `cutout`, padded by `margin` × its long edge.

    Nearly transparent pixels are ignored, so that they cannot move the object off-centre. There is
    no padding where the image border truncates the object.
    """
    alpha = np.asarray(cutout.getchannel("A"))
    rows, columns = find_bounding_roi(alpha > alpha.max() // 10)
    pad = round(margin * max(rows.stop - rows.start, columns.stop - columns.start))
    left, top, right, bottom = (
        0 if is_truncated else pad for is_truncated in _find_truncated_borders(alpha)
    )
    return columns.start - left, rows.start - top, columns.stop + right, rows.stop + bottom


def _find_truncated_borders(alpha: UInt8Array) -> list[bool]:
    """Return whether the left, top, right and bottom borders truncate the object in `alpha`."""
    max_alpha = alpha.max()
    long_edge = max(axis.stop - axis.start for axis in find_bounding_roi(alpha > max_alpha // 10))
    borders = alpha[:, 0], alpha[0], alpha[:, -1], alpha[-1]
    lengths = (np.count_nonzero(border > max_alpha // 2) for border in borders)
    return [bool(length > _MIN_TRUNCATION_FRACTION * long_edge) for length in lengths]


def crop_and_fit(cutout: Image.Image, box: Box, size: tuple[int, int] | None) -> Image.Image:
    """Crop the RGBA `cutout` to `box`; with `size` (width, height), letterbox it to that size.

    A cropped object is centred, unless it is truncated at one end of an axis, and aligned to that.
    """
    box_size = box[2] - box[0], box[3] - box[1]
    if size is None:
        with prefix_errors("the cut-out with its margin"):
            validate_image_size(*box_size)
        return cutout.crop(box)
    corners = np.clip(np.reshape(box, (2, 2)), 0, cutout.size)
    anchor = np.full(2, 0.5)  # the relative position (x, y) at which box and canvas coincide
    if box != (0, 0, *cutout.size):
        is_truncated = _find_truncated_borders(np.asarray(cutout.getchannel("A")))
        anchor += np.subtract(is_truncated[2:], is_truncated[:2], dtype=float) / 2
    scale, origin = min(np.divide(size, box_size)), box[:2] + anchor * box_size
    start, stop = np.rint((corners - origin) * scale + anchor * size).astype(int)
    start = np.minimum(start, np.subtract(size, 1))
    crop = cutout.crop(tuple(corners.ravel().tolist()))
    canvas = Image.new("RGBA", size)
    canvas.paste(_resize_premultiplied(crop, np.maximum(stop - start, 1).tolist()), start.tolist())
    return canvas


def _resize_premultiplied(cutout: Image.Image, size: list[int]) -> Image.Image:
    """Resize `cutout` with premultiplied alpha, so that transparent pixels leave no fringe.

    Pillow does so in 8 bits, where the filter's overshoot is clipped in alpha and not in colour.
    """

    def resample_channel(channel: np.ndarray) -> np.ndarray:
        return np.asarray(Image.fromarray(channel).resize(size, reducing_gap=3))

    *colours, alpha = map(np.asarray, cutout.split())
    weight = alpha / np.float32(255)
    coverage = resample_channel(weight)
    resized_alpha = quantise(coverage)
    scale = np.divide(1 / 255, coverage, out=np.zeros_like(coverage), where=resized_alpha > 0)
    channels = [quantise(resample_channel(colour * weight) * scale) for colour in colours]
    return Image.merge("RGBA", [*map(Image.fromarray, (*channels, resized_alpha))])
