"""Synthetic RGB-D scenes, and encoders for the file formats that store them."""

import base64
import io
import struct
import zlib

import matplotlib
import numpy as np
import OpenEXR
from PIL import Image

SQUARE_ROI = np.s_[10:30, 12:32]
"""The foreground square. It is off-centre, so that every rotation and flip moves it."""

_DEPTH_RANGE_PROPERTIES = {"Format": "RangeLinear", "Near": 1, "Far": 6.1}
_DEPTH_MAP_PROPERTIES = _DEPTH_RANGE_PROPERTIES | {"DepthURI": "android/depthmap"}


def make_rgb():
    """Return a 64×48 RGB image of a red square in front of a blue wall."""
    rgb = np.full((48, 64, 3), (60, 110, 190), np.uint8)
    rgb[SQUARE_ROI] = (220, 40, 30)
    return rgb


def make_depth_mm():
    """Return uint16 depth for `make_rgb`: 800 mm on the square and 3000 mm on the wall."""
    depth = np.full((48, 64), 3000, np.uint16)
    depth[SQUARE_ROI] = 800
    return depth


def make_depth_uint8():
    """Return 8-bit depth for `make_rgb`, with larger values nearer and a sloping wall."""
    depth = np.repeat(np.linspace(20, 160, 48).astype(np.uint8)[:, None], 64, axis=1)
    depth[SQUARE_ROI] = 240
    return depth


def make_room(seed=0):
    """Return a 192×144 RGB image of textured discs on a floor, and its depth in millimetres."""
    rng = np.random.default_rng(seed)
    rows, columns = np.indices((144, 192))
    depth = 4000.0 - 16 * rows + 2 * columns
    rgb = np.full((144, 192, 3), (150.0, 130, 110))
    for _ in range(7):
        y, x, radius = rng.uniform((25, 20, 12), (125, 172, 28))
        disc = np.hypot(rows - y, columns - x) < radius
        depth[disc] = (rng.uniform(900, 1500) + 3 * columns)[disc]
        rgb[disc] = rng.uniform((30, rng.choice([30, 190]), 30), (220, 220, 220))
    rgb += rng.normal(0, 6, (144, 192, 1))
    return rgb.clip(0, 255).astype(np.uint8), depth.astype(np.uint16)


def rescale_to_uint8(values, max_value=255):
    """Map the range of `values` linearly to uint8 intensities in [20, `max_value`]."""
    return np.interp(values, (values.min(), values.max()), (20, max_value)).round().astype(np.uint8)


def apply_colormap(values, colormap_name):
    """Return `values` (h, w) as uint8 RGB through a Matplotlib colormap."""
    return matplotlib.colormaps[colormap_name](values, bytes=True)[..., :3]


def encode_image(pixels, format="PNG", orientation=None, **options):
    """Encode an array or a PIL image, with an optional EXIF `orientation`."""
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    if format in ("JPEG", "MPO"):
        options = {"quality": 98, "subsampling": 0} | options
    stream = io.BytesIO()
    image.save(stream, format, **options)
    return stream.getvalue()


def encode_npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def encode_npz(**arrays):
    stream = io.BytesIO()
    np.savez_compressed(stream, **arrays)
    return stream.getvalue()


def write_exr(directory, channels, **header):
    """Write `channels` to `a.exr` in `directory`, and return the file's path."""
    path = directory / "a.exr"
    OpenEXR.File(header, channels).write(str(path))
    return path


def encode_png16(channels, size=None):
    """Encode a 16-bit PNG of 2 to 4 channels, which Pillow cannot write.

    `size` overrides the (width, height) in the header.
    """
    height, width, channel_count = channels.shape
    colour_type = [4, 2, 6][channel_count - 2]
    header = struct.pack(">IIBBBBB", *(size or (width, height)), 16, colour_type, 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in channels)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks
    )


def build_xmp_packet(body, **namespaces):
    declarations = " ".join(f'xmlns:{prefix}="{uri}"' for prefix, uri in namespaces.items())
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/">'
        f'<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" {declarations}>'
        f"{body}</rdf:RDF></x:xmpmeta>"
    ).encode()


def build_xmp_node(tag, prefix, properties, elements=False):
    """Serialize `properties` as attributes of `tag`, or as its child `elements`."""
    if elements:
        children = "".join(f"<{prefix}:{k}>{v}</{prefix}:{k}>" for k, v in properties.items())
        return f"<{tag}>{children}</{tag}>"
    attributes = " ".join(f'{prefix}:{k}="{v}"' for k, v in properties.items())
    return f"<{tag} {attributes}/>"


def insert_extended_xmp(jpeg, packet):
    """Insert `packet` into `jpeg` as extended XMP segments of 200 bytes, in reverse order."""
    segments = b""
    for offset in reversed(range(0, len(packet), 200)):
        data = b"http://ns.adobe.com/xmp/extension/\0" + b"A" * 32
        data += struct.pack(">II", len(packet), offset) + packet[offset : offset + 200]
        segments += b"\xff\xe1" + struct.pack(">H", len(data) + 2) + data
    return jpeg[:2] + segments + jpeg[2:]


def encode_gdepth_jpeg(depth, sharp=None, orientation=None, visible=None, **properties):
    """Encode a GDepth portrait of the `visible` image, with an optional `sharp` original."""
    namespaces = {
        "GDepth": "http://ns.google.com/photos/1.0/depthmap/",
        "GImage": "http://ns.google.com/photos/1.0/image/",
    }
    extended_body = "".join(
        build_xmp_node(
            "rdf:Description", prefix, {"Data": base64.b64encode(encode_image(pixels)).decode()}
        )
        for prefix, pixels in (("GDepth", depth), ("GImage", sharp))
        if pixels is not None
    )
    body = build_xmp_node("rdf:Description", "GDepth", _DEPTH_RANGE_PROPERTIES | properties)
    rgb = make_rgb() if visible is None else visible
    jpeg = encode_image(rgb, "JPEG", orientation, xmp=build_xmp_packet(body, **namespaces))
    return insert_extended_xmp(jpeg, build_xmp_packet(extended_body, **namespaces))


def encode_dynamic_depth_jpeg(depth, elements=False, orientation=None, padding=0, **properties):
    """Append `depth` between two other files, so that only the item lengths can locate it."""
    items = {
        "android/gainmap": encode_image(np.zeros((6, 8), np.uint8), "JPEG"),
        "android/depthmap": encode_image(depth),
        "android/confidencemap": encode_image(np.full_like(depth, 255)),
    }
    directory = [{"Length": 0, "Padding": padding, "DataURI": "primary_image"}]
    directory += [{"Length": len(data), "DataURI": uri} for uri, data in items.items()]
    properties = _DEPTH_MAP_PROPERTIES | properties
    body = "".join(build_xmp_node("rdf:li", "Item", item, elements) for item in directory)
    body += build_xmp_node("rdf:Description", "DepthMap", properties, elements)
    root = "http://ns.google.com/photos/dd/1.0/"
    packet = build_xmp_packet(body, Item=f"{root}item/", DepthMap=f"{root}depthmap/")
    jpeg = insert_extended_xmp(encode_image(make_rgb(), "JPEG", orientation), packet)
    return jpeg + bytes(padding) + b"".join(items.values())


def encode_pixel_portrait(visible, depth, sharp, **properties):
    """Encode a Pixel 8 portrait: one container directory, with items identified by `Semantic`."""
    items = {
        "GainMap": encode_image(depth[::4, ::4], "JPEG"),
        "Original": encode_image(sharp, "JPEG"),
        "Depth": encode_image(depth),
    }
    directory = [{"Length": 0, "Semantic": "Primary"}]
    directory += [{"Length": len(data), "Semantic": name} for name, data in items.items()]
    properties = _DEPTH_MAP_PROPERTIES | properties
    body = "".join(build_xmp_node("rdf:li", "Item", item) for item in directory)
    body += build_xmp_node("rdf:Description", "DepthMap", properties, elements=True)
    root = "http://ns.google.com/photos/"
    packet = build_xmp_packet(
        body, Item=f"{root}1.0/container/item/", DepthMap=f"{root}dd/1.0/depthmap/"
    )
    return encode_image(visible, "JPEG", xmp=packet) + b"".join(items.values())


def encode_iphone_jpeg(disparity, orientation=None, accuracy="relative"):
    """Encode an iPhone MPO: a portrait matte that is tagged as depth, then any `disparity`."""

    def build_frame(pixels, **properties):
        body = build_xmp_node("rdf:Description", "apdi", properties, elements=True)
        body += build_xmp_node(
            "rdf:Description", "depthData", {"Accuracy": accuracy}, elements=True
        )
        image = Image.fromarray(pixels)
        image.encoderinfo = {
            "exif": b"",
            "xmp": build_xmp_packet(
                body,
                apdi="http://ns.apple.com/pixeldatainfo/1.0/",
                depthData="http://ns.apple.com/depthData/1.0/",
            ),
        }
        return image

    matte = np.zeros((24, 32), np.uint8)
    frames = [
        build_frame(matte, AuxiliaryImageType="depth", AuxiliaryImageSubType="portraiteffectsmatte")
    ]
    if disparity is not None:
        value_range = {"FloatMinValue": 0.5, "FloatMaxValue": 3.05}
        frames.append(build_frame(disparity, AuxiliaryImageType="disparity", **value_range))
    return encode_image(make_rgb(), "MPO", orientation, save_all=True, append_images=frames)


def encode_heic_with_jpeg_depth(rgb, depth):
    """Encode a HEIC whose auxiliary depth image is an item of type `jpeg` (ISO/IEC 23008-12)."""
    import pillow_heif

    def pack_box(box_type, *payloads):
        return (8 + sum(map(len, payloads))).to_bytes(4) + box_type + b"".join(payloads)

    def pack_u16(*values):
        return struct.pack(f">{len(values)}H", *values)

    def pack_u32(*values):
        return struct.pack(f">{len(values)}I", *values)

    def copy_box(box_type):
        start = base_file.index(box_type) - 4
        return base_file[start : start + int.from_bytes(base_file[start : start + 4])]

    stream = io.BytesIO()
    pillow_heif.from_pillow(Image.fromarray(rgb)).save(stream)
    base_file = stream.getvalue()
    hevc, jpeg = copy_box(b"mdat")[8:], encode_image(depth, "JPEG")
    prefix = copy_box(b"ftyp") + pack_box(b"mdat", hevc, jpeg)
    jpeg_offset = len(prefix) - len(jpeg)
    extents = [(1, jpeg_offset - len(hevc), len(hevc)), (2, jpeg_offset, len(jpeg))]
    locations = [pack_u16(item_id, 0, 1) + pack_u32(*extent) for item_id, *extent in extents]
    item_infos = [
        pack_box(b"infe", pack_u32(2 << 24), pack_u16(item_id, 0), item_type, b"\0")
        for item_id, item_type in [(1, b"hvc1"), (2, b"jpeg")]
    ]
    properties = pack_box(
        b"ipco",
        copy_box(b"hvcC"),
        pack_box(b"ispe", pack_u32(0, *rgb.shape[1::-1])),
        pack_box(b"ispe", pack_u32(0, *depth.shape[::-1])),
        pack_box(b"auxC", pack_u32(0), b"urn:mpeg:hevc:2015:auxid:2\0"),
    )
    associations = pack_box(
        b"ipma", pack_u32(0, 2), pack_u16(1), b"\x02\x81\x02", pack_u16(2), b"\x02\x03\x84"
    )
    return prefix + pack_box(
        b"meta",
        pack_u32(0),
        copy_box(b"hdlr"),
        pack_box(b"pitm", pack_u32(0), pack_u16(1)),
        pack_box(b"iloc", pack_u32(0), b"\x44\0", pack_u16(2), *locations),
        pack_box(b"iinf", pack_u32(0), pack_u16(2), *item_infos),
        pack_box(b"iref", pack_u32(0), pack_box(b"auxl", pack_u16(2, 1, 1))),
        pack_box(b"iprp", properties, associations),
    )
