"""Encoding images, JSON and point clouds, with provenance metadata if a cache `key` is passed."""

import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin

from depthsal.arrays import Float32Array, UInt8Array
from depthsal.errors import DepthsalError
from depthsal.io.exif import add_dpi_tags, to_tiff_tags
from depthsal.io.sources import prefix_errors
from depthsal.io.writing.atomic import write_file
from depthsal.io.writing.png import write_png
from depthsal.io.writing.provenance import PNG_KEYWORD, Origin, fill_checksum, format_provenance_tag

IMAGE_FORMATS = {"png": "PNG", "jpg": "JPEG", "webp": "WEBP", "tiff": "TIFF"}
"""Pillow's name of each output format, by canonical suffix."""
FORMAT_ALIASES = {name: name for name in IMAGE_FORMATS} | {"jpeg": "jpg", "tif": "tiff"}

_METADATA_KEYS = ("icc_profile", "dpi", "exif")
_MAX_EDGE_PIXELS = {"JPEG": 65500, "WEBP": 16383}
_COMPRESSION_OPTIONS: dict[str, dict[str, Any]] = {
    # Chroma subsampling would bleed colour across the object's edge.
    "JPEG": {"quality": 92, "subsampling": "4:4:4"},
    # Without `exact`, the encoder assigns transparent pixels whatever colours compress best.
    "WEBP": {"lossless": True, "quality": 20, "method": 1, "exact": True},
    "TIFF": {"compression": "tiff_adobe_deflate"},
}
type PointCloud = tuple[Float32Array, UInt8Array]
"""Points (N, 3) and their RGB colours (N, 3)."""

_HEADER = """ply
format binary_little_endian 1.0
{comments}element vertex {vertex_count}
property float x
property float y
property float z
property uchar red
property uchar green
property uchar blue
property int object
end_header
"""
_VERTEX_DTYPE = np.dtype([("point", "<f4", 3), ("colour", "u1", 3), ("object", "<i4")])


def parse_image_format(name: str) -> str | None:
    """Return the key of `IMAGE_FORMATS` for a format `name` or suffix, or None if there is none.

    >>> parse_image_format(".JPEG"), parse_image_format("tif"), parse_image_format("gif")
    ('jpg', 'tiff', None)
    """
    return FORMAT_ALIASES.get(name.lower().removeprefix("."))


def save_image(image: Image.Image, path: Path, key: str) -> None:
    """Encode `image` in the format of the suffix of `path`, and write it atomically."""
    with prefix_errors(str(path)):
        content = encode_image(image, FORMAT_ALIASES[path.suffix[1:].lower()], key)
    write_file(content, path)


def encode_image(
    image: Image.Image, format: str, key: str | None = None, origin: Origin | None = None
) -> memoryview:
    """Encode `image` in `format`, with the `icc_profile`, `dpi` and `exif` of its `info`."""
    name = IMAGE_FORMATS[format]
    if max(image.size) > _MAX_EDGE_PIXELS.get(name, max(image.size)):
        raise DepthsalError(f"{name} allows {_MAX_EDGE_PIXELS[name]} pixels per edge; use PNG")
    options: dict[str, Any] = {k: image.info[k] for k in _METADATA_KEYS if k in image.info}
    if name == "TIFF" and "exif" in options:
        options["tiffinfo"] = to_tiff_tags(options.pop("exif"))
    if name == "WEBP" and "dpi" in options:
        options["exif"] = add_dpi_tags(options.get("exif", b""), options["dpi"])
    options |= _build_provenance_options(key, origin)[name] if key else {}
    stream = io.BytesIO()
    if name == "PNG":
        write_png(image, stream, **options)
    else:
        image.save(stream, name, **options, **_COMPRESSION_OPTIONS[name])
    # A view of `stream` itself causes a BufferError if the garbage collector closes `stream` first.
    content = memoryview(bytearray(stream.getvalue()))
    return fill_checksum(content) if key else content


def encode_json(
    data: dict[str, Any], key: str | None = None, origin: Origin | None = None
) -> memoryview:
    """Encode `data` as a JSON object, whose last entries are any provenance metadata."""
    provenance = {"origin": origin and str(origin), "stamp": key and format_provenance_tag(key)}
    data = data | {name: text for name, text in provenance.items() if text}
    content = memoryview(bytearray(f"{json.dumps(data, indent=2, allow_nan=False)}\n".encode()))
    return fill_checksum(content) if key else content


def encode_point_clouds(
    clouds: Sequence[PointCloud], key: str | None = None, origin: Origin | None = None
) -> memoryview:
    """Encode `clouds` in the camera's frame as PLY, with any provenance metadata as comments."""
    axes = "metres; x right, y down, z away from the camera"
    comments = [axes, origin, key and format_provenance_tag(key)]
    content = memoryview(encode_ply(clouds, [str(comment) for comment in comments if comment]))
    return fill_checksum(content) if key else content


def _build_provenance_options(key: str, origin: Origin | None) -> dict[str, dict[str, Any]]:
    """Return, for each format, the options of `Image.save` that embed `key` and `origin`."""
    tag = format_provenance_tag(key)
    png_info = PngImagePlugin.PngInfo()
    png_info.add_text(PNG_KEYWORD, tag)
    if origin:
        png_info.add_text("Source", str(origin))
        tag = f"{origin} {tag}"
    xmp = (
        '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description '
        f'xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmp:CreatorTool="{tag}"/></rdf:RDF>'
    )
    return {
        "PNG": {"pnginfo": png_info},
        "JPEG": {"comment": tag},
        "WEBP": {"xmp": xmp.encode()},
        "TIFF": {"software": tag},
    }


def encode_ply(clouds: Sequence[PointCloud], comments: Sequence[str]) -> bytearray:
    """Encode all `clouds` as one file. A vertex's `object` is the 1-based index of its cloud."""
    vertex_count = sum(len(points) for points, _ in clouds)
    comment_lines = "".join(f"comment {comment}\n" for comment in comments)
    content = bytearray(_HEADER.format(comments=comment_lines, vertex_count=vertex_count).encode())
    for label, (points, colours) in enumerate(clouds, start=1):
        vertices = np.empty(len(points), _VERTEX_DTYPE)
        vertices["point"], vertices["colour"], vertices["object"] = points, colours, label
        content += vertices.tobytes()
    return content
