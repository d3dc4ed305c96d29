"""Conversion of images of any colour mode and dtype to a `Scene` with 8-bit RGB."""

import io
from typing import Any

import numpy as np
from PIL import Image

from depthsal.arrays import UInt8Array
from depthsal.errors import DepthsalError
from depthsal.io.exif import read_capture_time, read_dpi
from depthsal.io.images import CICP_KEY, decode_pixels
from depthsal.io.sources import validate_image_size
from depthsal.ops.colour_spaces import convert_cicp_to_srgb, convert_gamma_to_srgb
from depthsal.ops.pixels import apply_orientation, to_uint8
from depthsal.ops.transparency import fill_transparent_pixels
from depthsal.scene import Scene


def convert_image_to_scene(image: Image.Image, orientation: int) -> Scene:
    """Return `image`, with the EXIF `orientation` applied, as a scene without depth."""
    format, info = f"{image.format or 'PIL image'}, {image.mode}", image.info
    profile = info.get("icc_profile") or b""
    colour_space = profile[16:20]
    dpi, capture_time = read_dpi(image), read_capture_time(image)
    if image.mode == "CMYK" and colour_space == b"CMYK":
        image = _convert_profile_to_srgb(image, profile)
    rgb, alpha = _split_alpha(apply_orientation(decode_pixels(image), orientation))
    # The profile of a greyscale or CMYK file does not describe the converted RGB pixels.
    rgb_profile = profile if colour_space == b"RGB " else None
    if not profile:
        rgb = _apply_colour_tags(rgb, info)
    dpi = (dpi[1], dpi[0]) if dpi and orientation >= 5 else dpi
    return Scene(
        rgb, alpha=alpha, icc_profile=rgb_profile, dpi=dpi, taken=capture_time, format=format
    )


def convert_array_to_scene(array: np.ndarray) -> Scene:
    """Copy a greyscale, RGB or RGBA `array` into a scene without depth."""
    validate_image_array(array)
    rgb, alpha = _split_alpha(np.array(array, order="C"))
    return Scene(rgb, alpha=alpha, format=f"array, {array.dtype.name}")


def validate_image_array(array: np.ndarray) -> None:
    """Raise `DepthsalError` unless `array` is greyscale, RGB or RGBA, within the size limit."""
    channels_last = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3, 4))
    if not channels_last or array.dtype.kind not in "buif":
        raise DepthsalError(
            "an array must be numeric and have the shape (height, width) or "
            f"(height, width, 1, 3 or 4), got {array.dtype} {array.shape}"
        )
    validate_image_size(array.shape[1], array.shape[0])


def _split_alpha(pixels: np.ndarray) -> tuple[UInt8Array, UInt8Array | None]:
    pixels = np.atleast_3d(to_uint8(pixels))
    if pixels.shape[2] == 1:
        return np.repeat(pixels, 3, axis=2), None
    if pixels.shape[2] == 3:
        return pixels, None
    rgb, alpha = np.ascontiguousarray(pixels[..., :3]), np.ascontiguousarray(pixels[..., 3])
    return (rgb, None) if alpha.min() == 255 else (fill_transparent_pixels(rgb, alpha), alpha)


def _apply_colour_tags(rgb: UInt8Array, info: dict[Any, Any]) -> UInt8Array:
    """Apply the CICP or gamma tag in `info`, because outputs without a profile are sRGB."""
    if CICP_KEY in info:
        return convert_cicp_to_srgb(rgb, *info[CICP_KEY])
    gamma = 0 if "srgb" in info else info.get("gamma", 0)
    return convert_gamma_to_srgb(rgb, gamma) if gamma > 0.1 and abs(gamma - 1 / 2.2) > 0.01 else rgb


def _convert_profile_to_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    from PIL import ImageCms

    source, target = io.BytesIO(profile), ImageCms.createProfile("sRGB")
    try:
        return ImageCms.profileToProfile(image, source, target, outputMode="RGB") or image
    except ImageCms.PyCMSError:  # with a damaged profile, Pillow's default conversion applies
        return image
