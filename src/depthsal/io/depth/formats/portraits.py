"""Depth maps embedded in portrait photos: Apple HEIC and JPEG, Google GDepth and Dynamic Depth."""

import base64
import binascii
import re
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
from PIL import Image, JpegImagePlugin, MpoImagePlugin

from depthsal.arrays import Float32Array
from depthsal.errors import DepthsalError
from depthsal.io.depth.formats.xmp import Xmp, extract_packets, parse_number
from depthsal.io.depth.stored import StoredDepth
from depthsal.io.images import decode_pixels, open_image
from depthsal.io.jpeg import find_jpeg_end
from depthsal.io.sources import validate_image_size

_APPLE_PIXELS = "ns.apple.com/pixeldatainfo/"
_APPLE_DEPTH = "ns.apple.com/depthData/"
_GDEPTH = "ns.google.com/photos/1.0/depthmap"
_GIMAGE = "ns.google.com/photos/1.0/image"
_DYNAMIC_DEPTH = "ns.google.com/photos/dd/1.0/"
_CONTAINER_ITEM = "ns.google.com/photos/1.0/container/item"
_NO_DECODER = re.compile(r"(?:compression format[\w ]*|Unsupported codec)(?:: (\w+))?")
"""Matches libheif's error for a missing decoder, and captures the codec's name."""


class UnsupportedCodecError(DepthsalError):
    """The embedded depth map is valid, but no decoder for its codec is available."""


@dataclass(frozen=True)
class Portrait:
    """The auxiliary images of a portrait photo, in the orientation of its stored pixels."""

    depth: StoredDepth | None
    original: Image.Image | None = None
    """The original image, before the phone blurred its background."""


def find_portrait(image: Image.Image, stream: BinaryIO) -> Portrait | None:
    """Return the portrait data in `stream`, from which `image` was opened, or None."""
    if image.format == "HEIC":
        return _read_heic(image)
    if not isinstance(image, JpegImagePlugin.JpegImageFile):
        return None
    packets = extract_packets(segment for _, segment in image.applist)
    for namespace, read in ((_DYNAMIC_DEPTH, _read_dynamic_depth), (_GDEPTH, _read_gdepth)):
        # Malformed XMP is common, and is an error only if it describes depth.
        has_namespace = any(namespace.encode() in packet for packet in packets)
        if has_namespace and (portrait := read(Xmp(packets), stream)):
            return portrait
    return _read_apple_jpeg(stream) if image.format == "MPO" else None


def _read_heic(image: Image.Image) -> Portrait | None:
    if not image.info.get("depth_images"):
        return None
    stored = image.info["depth_images"][0]
    validate_image_size(*stored.size)
    metadata = stored.info.get("metadata") or {}
    try:
        normalized = _read_normalized(stored.to_pillow())
    except RuntimeError as error:
        if match := _NO_DECODER.search(str(error)):
            codec = f"as {match[1]}" if match[1] else "in a format"
            raise UnsupportedCodecError(
                f"its depth is coded {codec}, which pillow-heif cannot decode"
            ) from error
        raise
    representation = metadata.get("representation_type")
    if representation is None:
        return Portrait(StoredDepth(normalized, "decoded", "HEIC depth image"))
    if representation == 2:  # uniform Z
        return Portrait(_wrap_distance(normalized, "HEIC depth image"))
    low, high = metadata.get("d_min") or 0, metadata.get("d_max") or 0
    is_scaled = representation == 1 and low < high  # uniform disparity
    values = low + normalized * np.float32(high - low) if is_scaled else normalized
    return Portrait(_wrap_disparity(values, "HEIC depth image"))


def _read_apple_jpeg(stream: BinaryIO) -> Portrait | None:
    """Find the depth among the secondary images of an MPO `stream`; skip mattes and gain maps."""
    frames = Image.open(stream, formats=["JPEG"])
    assert isinstance(frames, MpoImagePlugin.MpoImageFile)
    for index in range(1, frames.n_frames):
        try:
            frames.seek(index)
        except (ValueError, SyntaxError, IndexError, OSError) as error:
            # Editors often drop the secondary images but keep their index.
            stream.seek(0)
            data = stream.read()
            if not (find_jpeg_end(data) or len(data)) <= frames.offset < len(data):
                return None
            raise DepthsalError(f"its embedded image {index + 1} is damaged") from error
        packet = frames.info.pop("xmp", b"")
        if _APPLE_PIXELS.encode() not in packet:
            continue
        xmp = Xmp([packet])
        info = xmp.merge_records(_APPLE_PIXELS)
        image_type = info.get("AuxiliaryImageType")
        is_matte = "matte" in info.get("AuxiliaryImageSubType", "")
        if image_type not in ("disparity", "depth") or is_matte:
            continue
        low, high = parse_number(info, "FloatMinValue", 0), parse_number(info, "FloatMaxValue", 1)
        values = low + _read_normalized(frames) * np.float32(high - low)
        is_metric = xmp.merge_records(_APPLE_DEPTH).get("Accuracy") == "absolute"
        if image_type == "disparity" and not is_metric:
            return Portrait(_wrap_disparity(values, "iPhone JPEG portrait"))
        distance = _invert_values(values) if image_type == "disparity" else values
        return Portrait(_wrap_distance(distance, "iPhone JPEG portrait", is_metric=is_metric))
    return None


def _read_gdepth(xmp: Xmp, stream: BinaryIO) -> Portrait | None:
    properties = xmp.merge_records(_GDEPTH)
    if "Data" not in properties:  # editors keep the description and drop the data
        return None
    image = _open_base64_image(properties["Data"])
    depth = _decode_android_depth(image, properties, "Android GDepth")
    original = xmp.merge_records(_GIMAGE).get("Data")
    return Portrait(depth, _open_base64_image(original) if original else None)


def _read_dynamic_depth(xmp: Xmp, stream: BinaryIO) -> Portrait | None:
    maps = xmp.get_records(_DYNAMIC_DEPTH + "depthmap")
    if not maps:
        return None
    # Older Pixel phones list the items by `DataURI`, and newer ones by `Semantic`.
    directory = xmp.get_records(_DYNAMIC_DEPTH + "item") or xmp.get_records(_CONTAINER_ITEM)
    items = _read_appended_items(directory, stream)
    if items is None:
        return None
    depth = None
    if properties := next((m for m in maps if m.get("ItemSemantic", "Depth") == "Depth"), None):
        data = items.get(properties.get("DepthURI", "")) or items.get("Depth")
        if data is None:
            raise DepthsalError("its directory does not list the depth map")
        depth = _decode_android_depth(open_image(data), properties, "Android Dynamic Depth")
    original = items.get("android/original_image") or items.get("Original")
    return Portrait(depth, open_image(original) if original else None)


def _read_appended_items(
    directory: list[dict[str, str]], stream: BinaryIO
) -> dict[str, bytes] | None:
    """Return the files after the primary JPEG by name, or None if an editor has dropped them.

    The container's `directory` lists only lengths, not offsets.
    """
    lengths = [int(parse_number(item, "Length", 0)) for item in directory[1:]]
    stream.seek(0)
    data = stream.read()
    start = find_jpeg_end(data) or len(data)
    if start == len(data):
        return None
    start += int(parse_number(directory[0], "Padding", 0)) if directory else 0
    if start + sum(lengths) > len(data):
        raise DepthsalError("the file ends before the items that its directory lists")
    if not data.startswith((b"\xff\xd8", b"\x89PNG"), start):  # unlisted data precedes the items
        start = len(data) - sum(lengths)
    items = {}
    for item, length in zip(directory[1:], lengths, strict=True):
        items[item.get("DataURI") or item.get("Semantic", "")] = data[start : start + length]
        start += length
    return items


def _decode_android_depth(image: Image.Image, properties: dict[str, str], name: str) -> StoredDepth:
    near, far = parse_number(properties, "Near"), parse_number(properties, "Far")
    normalized = _read_normalized(image)
    encoding, units = properties.get("Format"), properties.get("Units", "").lower()
    if encoding == "RangeLinear":
        values = near + normalized * np.float32(far - near)
    elif encoding == "RangeInverse" and min(near, far) > 1e-12:
        values = _invert_values((1 - normalized) / np.float32(near) + normalized / np.float32(far))
    elif encoding == "RangeInverse":  # Near = 0 yields no distances, but the order is valid
        return _wrap_distance(normalized, name)
    else:
        raise DepthsalError(f"its depth has the unknown format {encoding!r}")
    # Pixel phones declare "Diopters" for maps in which larger is farther, so it implies no unit.
    if units == "mm":
        values = values / np.float32(1000)
    return _wrap_distance(values, name, is_metric=units in ("m", "mm", "meters"))


def _open_base64_image(text: str) -> Image.Image:
    try:
        return open_image(base64.b64decode(text + "=="))
    except (binascii.Error, ValueError) as error:
        raise DepthsalError("an image in its XMP metadata is damaged") from error


def _read_normalized(image: Image.Image) -> Float32Array:
    """Return the first channel of `image` in [0, 1]. Zero is a valid value, not a hole."""
    pixels = np.atleast_3d(decode_pixels(image))[..., 0]
    return pixels.astype(np.float32) / np.float32(255 if pixels.dtype == np.uint8 else 65535)


def _invert_values(values: Float32Array) -> Float32Array:
    return np.divide(1, values, out=np.full_like(values, np.nan), where=values > 1e-20)


def _wrap_disparity(values: Float32Array, name: str) -> StoredDepth:
    return StoredDepth(values, "decoded", name, "disparity")


def _wrap_distance(values: Float32Array, name: str, *, is_metric: bool = False) -> StoredDepth:
    return StoredDepth(values, "decoded", name, "distance", 1.0 if is_metric else None)
