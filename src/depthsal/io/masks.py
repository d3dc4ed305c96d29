"""Reading greyscale, palette, colour and RGBA masks: ground truth, user masks and scribbles."""

from pathlib import Path

import numpy as np
from PIL import Image

from depthsal.arrays import Float32Array, Mask, Shape, UInt8Array
from depthsal.errors import DepthsalError, format_list
from depthsal.io.depth.alignment import needs_orientation
from depthsal.io.images import decode_pixels, open_image, read_orientation
from depthsal.io.rgb_conversion import convert_image_to_scene, validate_image_array
from depthsal.io.sources import ImageSource, get_source_name, open_source
from depthsal.ops.pixels import (
    apply_orientation,
    dequantise,
    is_binary,
    is_grey,
    subsample,
    to_uint8,
)
from depthsal.ops.resize import fit_size, resize_uint8

_CLASS_INDEX_LIMIT = 32
"""Intensities below this, and at most this many distinct ones, may be class indices."""
_MIN_CHROMA = 16
"""A palette entry whose uint8 channels differ by less than this is grey."""
_USER_MASK_LONG_EDGE = 448
_MAX_SCRIBBLE_FRACTION = 0.9
"""A scribble image with more foreground than this was drawn black on white."""


def read_mask(
    source: ImageSource,
    rgb_source: Path | bytes | None = None,
    *,
    reject_photos: bool = False,
    description: str = "mask",
) -> Mask:
    """Read a bool (H, W) mask: intensities above 128, non-zero class indices, or a cut-out's alpha.

    See `orient_mask` for `rgb_source`. `reject_photos` rejects a `source` that looks like a natural
    image. `description` names a `source` without a path in error messages.
    """
    with open_source(source, description) as opened:
        if isinstance(opened, np.ndarray):
            validate_image_array(opened)
            pixels, orientation, palette_mask = opened, 1, None
        else:
            image = opened if isinstance(opened, Image.Image) else open_image(opened)
            orientation, pixels = read_orientation(image), decode_pixels(image)
            palette_mask = _decode_palette_mask(image)
        pixels_uint8 = np.atleast_3d(to_uint8(pixels))
        if reject_photos and _is_natural_image(pixels_uint8):
            raise DepthsalError("it is a photo, not a mask; paint the object white on black")
        if palette_mask is not None:
            return orient_mask(palette_mask, orientation, rgb_source)
        intensity = _to_intensity(pixels_uint8)
        is_probability = pixels.dtype.kind == "f" and pixels.max() <= 1
        mask = intensity > 128 if is_probability else _threshold_intensity(intensity)
    return orient_mask(mask, orientation, rgb_source)


def orient_mask(mask: np.ndarray, orientation: int, rgb_source: Path | bytes | None) -> np.ndarray:
    """Apply to `mask` (h, w) its EXIF `orientation`.

    An untagged `mask` that matches the unrotated `rgb_source` gets that image's orientation.
    """
    if orientation == 1 and rgb_source is not None:
        with open_source(rgb_source, "image") as stream:
            assert not isinstance(stream, Image.Image | np.ndarray)
            image = open_image(stream)
            if (orientation := read_orientation(image)) != 1:
                rgb = convert_image_to_scene(image, orientation).rgb
                orientation = orientation if needs_orientation(mask, rgb, orientation) else 1
    return apply_orientation(mask, orientation)


def extract_cutout_alpha(pixels: UInt8Array) -> UInt8Array | None:
    """Return the alpha of `pixels` (H, W, C), unless it is opaque or the RGB is a binary mask."""
    if pixels.shape[2] < 4 or pixels[..., 3].min() >= 128:
        return None
    sample = subsample(pixels, 20_000)
    opaque = sample[sample[:, 3] == 255][None, :, :3]
    if opaque.size and is_grey(opaque) and is_binary(opaque[..., 1]):
        return None
    return pixels[..., 3]


def _decode_palette_mask(image: Image.Image) -> Mask | None:
    """Return the foreground of an `image` with a colour palette, or None for any other image.

    The background is index 0, unless a PNG optimizer has moved black to another index.
    """
    if image.mode != "P" or image.has_transparency_data:
        return None
    indices, palette = np.asarray(image), np.zeros((256, 3), np.uint8)
    colours = image.getpalette() or []
    palette.flat[: len(colours)] = colours
    used_indices = np.flatnonzero(image.histogram())
    if np.ptp(palette[used_indices], axis=1).max() < _MIN_CHROMA:
        return None
    return indices != next((index for index in used_indices if not palette[index].any()), 0)


def _is_natural_image(pixels: UInt8Array) -> bool:
    """Return whether `pixels` (H, W, C) have many colours or midtones, and are not a cut-out."""
    if extract_cutout_alpha(pixels) is not None:
        return False
    sample = subsample(pixels)[:, :3]
    midtones = sample[np.abs(sample.max(axis=1) - 127.5) < 110, 0]
    is_continuous_tone = len(midtones) > 0.5 * len(sample) and len(np.unique(midtones)) > 64
    return is_continuous_tone or len(np.unique(sample // 16, axis=0)) > 100


def _to_intensity(pixels: UInt8Array) -> UInt8Array:
    if pixels.shape[2] == 1:
        return pixels[..., 0]
    if (alpha := extract_cutout_alpha(pixels)) is not None:
        return alpha
    intensity = np.maximum(np.maximum(pixels[..., 0], pixels[..., 1]), pixels[..., 2])
    if intensity.max() > 64 and not is_grey(pixels[..., :3]):
        # Annotation tools draw objects on black in colours as dark as (128, 0, 0).
        intensity = np.where(intensity > 64, np.uint8(255), np.uint8(0))
    return np.minimum(intensity, pixels[..., 3]) if pixels.shape[2] == 4 else intensity


def _threshold_intensity(intensity: UInt8Array) -> Mask:
    counts = np.array(Image.fromarray(intensity).histogram())
    values = np.flatnonzero(counts)
    white_count, class_index_count = counts[129:].sum(), counts[1:_CLASS_INDEX_LIMIT].sum()
    if not white_count and len(values) <= _CLASS_INDEX_LIMIT and (counts[0] or values[-1] == 1):
        return intensity > 0
    # In a mask of class indices, 255 may be the ignored boundary, as in PASCAL VOC.
    if not white_count or (len(values) <= 8 and counts[0] and class_index_count > white_count):
        raise DepthsalError(
            f"it is ambiguous which of its values ({format_list(values, 8)}) are the foreground; "
            "save the foreground as 255 and the background as 0"
        )
    return intensity > 128


def read_user_mask(source: ImageSource, image_shape: Shape) -> Float32Array:
    """Read the mask of an image of `image_shape` as a saliency map (h, w) in [0, 1]."""
    name = get_source_name(source, "mask")
    mask = _read_matching_mask(source, "mask", image_shape)
    if not mask.any():
        raise DepthsalError(f"{name} marks nothing; paint the object white on black")
    map_size = fit_size(mask.shape, _USER_MASK_LONG_EDGE)
    return dequantise(resize_uint8(mask * np.uint8(255), map_size))


def read_scribbles(
    keep: ImageSource | None, remove: ImageSource | None, image_shape: Shape
) -> tuple[Mask, Mask]:
    """Read the `keep` and `remove` masks at their own sizes. One that is None is empty."""
    masks, names = [], []
    for action, source in (("keep", keep), ("remove", remove)):
        description, mask = f"scribble image to {action}", np.zeros((1, 1), bool)
        if source is not None:
            names.append(get_source_name(source, description))
            mask = _read_matching_mask(source, description, image_shape)
            if np.count_nonzero(mask) > _MAX_SCRIBBLE_FRACTION * mask.size:
                raise DepthsalError(f"{names[-1]} is nearly all white; paint white on black")
        masks.append(mask)
    if not any(mask.any() for mask in masks):
        raise DepthsalError(f"there is no scribble in {' or '.join(names)}; paint white on black")
    return masks[0], masks[1]


def _read_matching_mask(source: ImageSource, description: str, image_shape: Shape) -> Mask:
    mask = read_mask(source, reject_photos=True, description=description)
    (rows, columns), (height, width) = mask.shape, image_shape
    if abs(width * rows / (height * columns) - 1) > 0.02 + 1 / min(rows, columns):
        raise DepthsalError(
            f"{get_source_name(source, description)} is {columns}×{rows}, "
            f"which does not fit the {width}×{height} image"
        )
    return mask
