"""Decoding of image messages as ROS publishes them, with cv_bridge's OpenCV calls as reference."""

import struct
from itertools import groupby

import bag_builders as bags
import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from depthsal import DepthsalError
from depthsal.io.rosbag.images import decode_image_message

RGB, _, DEPTH_MM = bags.render_views(0)
NOISE = np.random.default_rng(0).integers(0, 256, (12, 16, 2), np.uint8)


def decode_raw(*content, **options):
    return decode_image_message(bags.build_message(*bags.make_image(*content, **options)))


def decode_compressed(content, format):
    return decode_image_message(bags.build_message(*bags.make_compressed_image(content, format)))


def encode_png(pixels):
    return cv2.imencode(".png", pixels)[1].tobytes()


def encode_rvl(depth):
    """Encode `depth` one value at a time, as in Wilson's paper."""
    values, previous = [], 0
    runs = [list(run) for _, run in groupby(depth.ravel().tolist(), bool)]
    runs = [[]] * bool(runs[0][0]) + runs + [[]]
    for zeros, nonzeros in zip(runs[::2], runs[1::2], strict=False):
        values += len(zeros), len(nonzeros)
        for value in nonzeros:
            values.append(
                2 * (value - previous) if value >= previous else 2 * (previous - value) - 1
            )
            previous = value
    nibbles = ""
    for value in values:
        while value > 7:
            nibbles, value = nibbles + f"{value & 7 | 8:x}", value >> 3
        nibbles += str(value)
    words = [
        int(nibbles[offset : offset + 8].ljust(8, "0"), 16) for offset in range(0, len(nibbles), 8)
    ]
    return struct.pack(f"<{2 + len(words)}I", *depth.shape[::-1], *words)


@pytest.mark.parametrize("padding", [0, 6])
@pytest.mark.parametrize(
    ("encoding", "pixels"),
    [
        ("rgb8", RGB),
        ("bgr8", RGB[..., ::-1]),
        ("8UC3", RGB[..., ::-1]),
        ("rgba8", np.dstack([RGB, 0 * RGB[..., 0]])),
        ("bgra8", cv2.cvtColor(RGB, cv2.COLOR_RGB2BGRA)),
        ("bgr16", (RGB[..., ::-1].astype("u2") << 8).astype(">u2")),
    ],
)
def test_decode_raw_colour_channel_orders(encoding, pixels, padding):
    np.testing.assert_array_equal(decode_raw(pixels, encoding, padding=padding), RGB, strict=True)


@pytest.mark.parametrize(
    ("encoding", "pixels", "conversion"),
    [
        ("yuv422", NOISE, cv2.COLOR_YUV2RGB_UYVY),
        ("yuv422_yuy2", NOISE, cv2.COLOR_YUV2RGB_YUY2),
        ("YUYV", NOISE, cv2.COLOR_YUV2RGB_YUY2),
        ("bayer_rggb8", NOISE[..., 0], cv2.COLOR_BayerBG2RGB),
        ("bayer_bggr8", NOISE[..., 0], cv2.COLOR_BayerRG2RGB),
        ("bayer_gbrg8", NOISE[..., 0], cv2.COLOR_BayerGR2RGB),
        ("bayer_grbg8", NOISE[..., 0], cv2.COLOR_BayerGB2RGB),
    ],
)
def test_decode_yuv_and_bayer_match_opencv(encoding, pixels, conversion):
    expected = cv2.cvtColor(pixels.copy(), conversion).astype(int)
    np.testing.assert_allclose(
        decode_raw(pixels, encoding)[1:-1, 1:-1], expected[1:-1, 1:-1], atol=1
    )


@pytest.mark.parametrize(
    ("encoding", "dtype"), [("16UC1", "<u2"), ("mono16", ">u2"), ("32FC1", "<f4"), ("32FC1", ">f4")]
)
def test_decode_raw_depth_preserves_values(encoding, dtype):
    np.testing.assert_array_equal(decode_raw(DEPTH_MM.astype(dtype), encoding, padding=4), DEPTH_MM)


@pytest.mark.parametrize(
    ("format", "pixels"),
    [
        ("png", RGB[..., ::-1]),
        ("rgb8; png compressed bgr8", RGB[..., ::-1]),
        ("bgra8; png compressed bgra8", cv2.cvtColor(RGB, cv2.COLOR_RGB2BGRA)),
        ("rgb8; png compressed rgb8", RGB),
    ],
)
def test_decode_compressed_colour_follows_format_order(format, pixels):
    np.testing.assert_array_equal(decode_compressed(encode_png(pixels), format), RGB)


def test_decode_jpeg_colour():
    actual = decode_compressed(
        cv2.imencode(".jpg", RGB[..., ::-1])[1], "rgb8; jpeg compressed bgr8"
    )
    assert np.abs(actual.astype(int) - RGB).mean() < 4


@pytest.mark.parametrize(
    ("format", "content"),
    [
        ("16UC1; compressedDepth", bytes(12) + encode_png(DEPTH_MM)),
        ("16UC1; compressedDepth png", bytes(12) + encode_png(DEPTH_MM)),
        ("16UC1; compressedDepth rvl", bytes(12) + encode_rvl(DEPTH_MM)),
        ("16UC1; png compressed ", encode_png(DEPTH_MM)),
    ],
    ids=range(4),
)
def test_decode_compressed_integer_depth(format, content):
    np.testing.assert_array_equal(decode_compressed(content, format), DEPTH_MM, strict=True)


@pytest.mark.parametrize(("codec", "encode"), [("png", encode_png), ("rvl", encode_rvl)])
def test_decode_compressed_float_depth_inverts_quantisation(codec, encode):
    metres = np.array([[0.5, 1.234, 9, np.nan]])
    factor = 100 * 101  # with the publisher's defaults: a quantisation of 100, and 10 m at most
    offset = 1 - factor / 10
    codes = np.nan_to_num(factor / metres + offset).astype(np.uint16)
    content = struct.pack("<iff", 0, factor, offset) + encode(codes)
    actual = decode_compressed(content, f"32FC1; compressedDepth {codec}")
    np.testing.assert_allclose(actual, metres, rtol=1e-3)


@given(
    arrays(np.uint16, (5, 7), elements=st.sampled_from([0, 0, 1, 65535]) | st.integers(0, 65535))
)
def test_decode_rvl_is_lossless(depth):
    np.testing.assert_array_equal(
        decode_compressed(bytes(12) + encode_rvl(depth), "16UC1; compressedDepth rvl"), depth
    )


def test_decode_rejects_unknown_encoding():
    with pytest.raises(DepthsalError, match="'nv24' is not supported"):
        decode_raw(RGB, "nv24")


@pytest.mark.parametrize(("encoding", "pixels"), [("rgb8", RGB), ("bgr8", RGB[..., ::-1])])
def test_decode_tiff_follows_encoding_order(encoding, pixels):
    content = cv2.imencode(".tiff", pixels)[1]
    np.testing.assert_array_equal(decode_compressed(content, f"{encoding}; tiff compressed "), RGB)


@pytest.mark.parametrize(("step", "trailer_length"), [(486, 2048), (0, 0), (160, 0)])
def test_decode_raw_uses_valid_step(step, trailer_length):
    message_type, fields = bags.make_image(RGB, "rgb8", padding=6)
    fields |= {"step": step, "data": np.pad(fields["data"], (0, trailer_length))}
    actual = decode_image_message(bags.build_message(message_type, fields))
    np.testing.assert_array_equal(actual, RGB)
