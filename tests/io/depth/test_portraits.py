import io
from contextlib import suppress

import numpy as np
import pytest
from file_builders import (
    encode_dynamic_depth_jpeg,
    encode_gdepth_jpeg,
    encode_heic_with_jpeg_depth,
    encode_image,
    encode_iphone_jpeg,
    encode_pixel_portrait,
    make_depth_mm,
    make_depth_uint8,
    make_rgb,
    make_room,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from depthsal.errors import DepthsalError
from depthsal.io.depth.formats.xmp import Xmp, extract_packets
from depthsal.io.scene_reader import read_depth, read_scene

DEPTH_UINT8 = make_depth_uint8()
LINEAR = 1 + DEPTH_UINT8 / 50
RANGE_SAMPLES = np.uint8([[0, 51, 255]]).repeat(2, axis=0)


@pytest.mark.parametrize("encode", [encode_gdepth_jpeg, encode_dynamic_depth_jpeg])
@pytest.mark.parametrize(
    ("encoding", "expected"), [("RangeLinear", [2, 3.6, 10]), ("RangeInverse", [2, 20 / 8.4, 10])]
)
def test_android_range_encodings_decode_to_distances(encode, encoding, expected):
    depth = read_depth(encode(RANGE_SAMPLES, Format=encoding, Near=2, Far=10))
    assert_allclose(depth.values[0], expected, rtol=1e-6)
    assert (depth.near, depth.units_per_metre) == ("dark", None)


@pytest.mark.parametrize("elements", [False, True])
@pytest.mark.parametrize("padding", [0, 7])
@pytest.mark.parametrize("trailer", [b"", b"a vendor's trailer"])
def test_dynamic_depth_is_located_among_appended_items(elements, padding, trailer):
    content = (
        encode_dynamic_depth_jpeg(DEPTH_UINT8, elements, padding=padding, Units="Meters") + trailer
    )
    depth = read_scene(content).depth
    assert_allclose(depth.values, LINEAR, rtol=1e-6)
    assert depth.units_per_metre == 1


def test_declared_unit_overrides_depth_scale():
    in_metres = read_depth(encode_dynamic_depth_jpeg(DEPTH_UINT8, Units="Meters"), depth_scale=1000)
    assert_allclose(in_metres.values, LINEAR, rtol=1e-6)
    assert in_metres.units_per_metre == 1
    assert_allclose(
        read_depth(encode_gdepth_jpeg(DEPTH_UINT8, Units="mm")).values, LINEAR / 1000, rtol=1e-6
    )


def test_iphone_jpeg_skips_matte_and_reads_accuracy():
    relative = read_scene(encode_iphone_jpeg(DEPTH_UINT8)).depth
    assert_allclose(relative.values, 0.5 + DEPTH_UINT8 / 100, atol=0.03)
    assert (relative.near, relative.units_per_metre) == ("bright", None)
    absolute = read_scene(encode_iphone_jpeg(DEPTH_UINT8, accuracy="absolute")).depth
    assert_allclose(absolute.values, 1 / relative.values)
    assert (absolute.near, absolute.units_per_metre) == ("dark", 1)


def extract_primary_jpeg(content):
    return content[: content.index(b"\xff\xd9\xff\xd8") + 2]


def reencode_with_stale_index(content):
    """Encode a larger image with the MPF segment of `content`, whose offsets are then invalid."""
    index = Image.open(io.BytesIO(content)).info["mp"]
    segment = b"\xff\xe2" + (len(index) + 6).to_bytes(2) + b"MPF\0" + index
    return encode_image(make_room()[0], "JPEG", extra=segment)


@pytest.mark.parametrize(
    "content",
    [
        encode_iphone_jpeg(None),
        extract_primary_jpeg(encode_iphone_jpeg(DEPTH_UINT8)),
        reencode_with_stale_index(encode_iphone_jpeg(DEPTH_UINT8)),
        extract_primary_jpeg(encode_dynamic_depth_jpeg(DEPTH_UINT8)),
        encode_dynamic_depth_jpeg(DEPTH_UINT8, ItemSemantic="Segmentation"),
        encode_image(
            make_rgb(),
            "JPEG",
            xmp=Image.open(io.BytesIO(encode_gdepth_jpeg(DEPTH_UINT8))).info["xmp"],
        ),
        encode_image(make_rgb(), "JPEG", xmp=b"<unrelated and broken"),
    ],
    ids=[
        "matte only",
        "images stripped",
        "re-encoded",
        "items stripped",
        "segmentation",
        "data stripped",
        "other XMP",
    ],
)
def test_portrait_without_depth_data_has_no_depth(content):
    assert read_scene(content).depth is None


@pytest.mark.parametrize(
    "encode", [encode_gdepth_jpeg, encode_dynamic_depth_jpeg, encode_iphone_jpeg]
)
def test_embedded_depth_follows_exif_orientation(encode):
    stored, rotated = (
        read_scene(encode(DEPTH_UINT8)),
        read_scene(encode(DEPTH_UINT8, orientation=6)),
    )
    assert_array_equal(rotated.rgb, np.rot90(stored.rgb, -1))
    assert_array_equal(rotated.depth.values, np.rot90(stored.depth.values, -1))
    assert_array_equal(read_depth(encode(DEPTH_UINT8, orientation=6)).values, rotated.depth.values)


def test_diopter_units_give_dark_polarity_and_no_unit():
    depth = read_depth(encode_dynamic_depth_jpeg(DEPTH_UINT8, Units="Diopters"))
    assert_allclose(depth.values, LINEAR, rtol=1e-6)
    assert (depth.near, depth.units_per_metre) == ("dark", None)


@pytest.mark.parametrize("units", [{"Units": "Diopters"}, {}], ids=["dioptres", "unstated"])
def test_depth_scale_is_rejected_for_unitless_portrait(units):
    with pytest.raises(DepthsalError, match=r"depth_scale=1 requires metric.*no unit of length"):
        read_scene(encode_dynamic_depth_jpeg(DEPTH_UINT8, **units), depth_scale=1)


def test_heic_with_unsupported_depth_codec_returns_rgb_and_note():
    rgb, millimetres = make_room()
    content = encode_heic_with_jpeg_depth(rgb, (millimetres // 20).astype(np.uint8))
    scene = read_scene(content)
    assert np.abs(scene.rgb - rgb.astype(float)).mean() < 8
    assert scene.depth is None
    assert "coded as JPEG" in scene.notes[0]
    with pytest.raises(DepthsalError, match="coded as JPEG"):
        read_depth(content)


def test_pixel_8_portrait_has_depth_and_full_resolution():
    scene = read_scene(encode_pixel_portrait(make_rgb(), DEPTH_UINT8, make_rgb()[::2, ::2]))
    assert_allclose(scene.depth.values, LINEAR, rtol=1e-6)
    assert (scene.rgb.shape, scene.notes) == ((48, 64, 3), ())


def test_container_metadata_overrides_file_name(tmp_path):
    (tmp_path / "disparity.jpg").write_bytes(encode_gdepth_jpeg(DEPTH_UINT8))
    assert read_depth(tmp_path / "disparity.jpg").near == "dark"


def test_depth_file_overrides_embedded_depth():
    scene = read_scene(encode_gdepth_jpeg(DEPTH_UINT8), make_depth_mm())
    assert_array_equal(scene.depth.values, make_depth_mm())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (encode_gdepth_jpeg(DEPTH_UINT8, Near="close"), "no usable Near"),
        (encode_gdepth_jpeg(DEPTH_UINT8, Format="Log"), "unknown format 'Log'"),
        (encode_dynamic_depth_jpeg(DEPTH_UINT8)[:-200], "ends before"),
        (encode_dynamic_depth_jpeg(DEPTH_UINT8, DepthURI="elsewhere"), "does not list"),
        (encode_iphone_jpeg(DEPTH_UINT8)[:-200], "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_corrupt_embedded_depth_error_suggests_no_depth(content, message):
    with pytest.raises(DepthsalError, match=f"{message}.*no_depth=True"):
        read_scene(content)
    assert read_scene(content, no_depth=True).rgb.shape == (48, 64, 3)


def test_corrupt_header_of_embedded_image_is_reported():
    content = bytearray(encode_iphone_jpeg(DEPTH_UINT8))
    content[content.rindex(b"\xff\xc0\x00\x0b") + 3] = 60  # the frame header's length
    with pytest.raises(DepthsalError, match="embedded image 3 is damaged"):
        read_scene(bytes(content))


def test_xmp_entities_are_never_expanded():
    text = '<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>'
    for encoding in ("utf-8", "utf-16", "utf-16-le"):
        with pytest.raises(DepthsalError):
            Xmp([text.encode(encoding)])


@st.composite
def corrupt_bytes(draw, content):
    data = bytearray(content)
    rng = draw(st.randoms(use_true_random=True))  # Hypothesis's integers favour the first bytes
    for _ in range(rng.randint(1, 4)):
        index = rng.randrange(len(data))
        data[index : index + rng.choice([1, 1, 1, 9])] = [rng.choice(b'\0\xff09-<"e')]
    return bytes(data[: rng.randrange(len(data))] if rng.random() < 0.2 else data)


@pytest.mark.filterwarnings("ignore::UserWarning", "error::RuntimeWarning")
@pytest.mark.parametrize(
    "encode", [encode_gdepth_jpeg, encode_dynamic_depth_jpeg, encode_iphone_jpeg]
)
@settings(max_examples=150)
@given(data=st.data())
def test_corrupt_portrait_returns_scene_or_raises_depthsal_error(encode, data):
    try:
        scene = read_scene(data.draw(corrupt_bytes(encode(DEPTH_UINT8))))
    except DepthsalError as error:
        # These causes would indicate a bug in the parsers, with a message useless to the user.
        assert not isinstance(error.__cause__, LookupError | TypeError | AssertionError | Warning)
    else:
        assert scene.depth is None or not np.isinf(scene.depth.values).any()


SEGMENTS = [
    segment for _, segment in Image.open(io.BytesIO(encode_gdepth_jpeg(DEPTH_UINT8))).applist
]


@given(st.tuples(*(st.just(segment) | corrupt_bytes(segment) for segment in SEGMENTS)))
def test_xmp_parser_raises_only_depthsal_error(segments):
    with suppress(DepthsalError):
        properties = Xmp(extract_packets(segments)).merge_records("depthmap")
        assert all(isinstance(value, str) for value in properties.values())
