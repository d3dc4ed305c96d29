import io
import pickle
import sys

import numpy as np
import pytest
import tifffile
from file_builders import (
    SQUARE_ROI,
    encode_image,
    encode_npy,
    encode_npz,
    encode_png16,
    make_depth_mm,
    make_depth_uint8,
    make_rgb,
    write_exr,
)
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from depthsal.errors import DepthsalError, UsageError
from depthsal.io.depth.formats.decode import is_depth_file
from depthsal.io.scene_reader import read_depth
from depthsal.ops.depth_normalization import normalize_depth

HOLE_ROI = np.s_[36:42, 44:54]


def insert_hole(array, marker):
    array = array.copy()
    array[HOLE_ROI] = marker
    return array


MM = insert_hole(make_depth_mm(), 0)
EXPECTED = insert_hole(MM.astype(np.float32), np.nan)
METRES = EXPECTED / 1000
SLOPE = (np.add.outer(np.arange(48) * 11, np.arange(64) * 3) + 500).astype(np.uint16)


def encode_tiff(array, **options):
    stream = io.BytesIO()
    tifffile.imwrite(stream, array, **options)
    return stream.getvalue()


MILLIMETRE_SOURCES = {
    "png": encode_image(MM),
    "png with 65535": encode_image(insert_hole(MM, 65535)),
    "png with alpha": encode_png16(np.dstack([MM, np.full_like(MM, 65535)])),
    "png with three channels": encode_png16(np.dstack([MM] * 3)),
    "png with four channels": encode_png16(np.dstack([MM] * 3 + [np.full_like(MM, 65535)])),
    "pgm": b"P5\n64 48\n65535\n" + MM.astype(">u2").tobytes(),
    "pgm with maxval 4095": b"P5\n# camera\n64 48\n4095\n" + MM.astype(">u2").tobytes(),
    "pgm as text": b"P2\n64 48\n3000\n" + " ".join(map(str, MM.ravel())).encode(),
    "tiff big-endian": encode_tiff(MM, byteorder=">"),
    "tiff big-endian, compressed": encode_tiff(MM, byteorder=">", compression="zlib"),
    "tiff int16 big-endian, compressed": encode_tiff(
        MM.astype("i2"), byteorder=">", compression="zlib"
    ),
    "tiff int32 big-endian, compressed": encode_tiff(
        MM.astype("i4"), byteorder=">", compression="zlib"
    ),
    "tiff lzw": encode_image(MM, "TIFF", compression="tiff_lzw"),
    "tiff with three channels": encode_tiff(np.dstack([MM] * 3), photometric="rgb"),
    "npy big-endian": encode_npy(MM.astype(">u2")),
    "npy int with -1": encode_npy(insert_hole(MM.astype(np.int32), -1)),
    "npy float with 65535": encode_npy(insert_hole(MM.astype(np.float32), 65535)),
    "npy with extra axes": encode_npy(MM[None, :, :, None]),
    "npy channels first": encode_npy(np.stack([MM] * 3)),
    "npy fortran": encode_npy(np.asfortranarray(MM)),
    "npz": encode_npz(arr_0=MM),
    "npz of several": encode_npz(rgb=make_rgb(), depth=MM, depth_confidence=MM * 0),
    "image": Image.fromarray(MM),
    "masked array": np.ma.masked_equal(insert_hole(MM, 7), 7),
}
METRE_SOURCES = {
    "nan": METRES,
    "zero": insert_hole(METRES, 0),
    "infinity": insert_hole(METRES, np.inf),
    "minus infinity": insert_hole(METRES, -np.inf),
    "65.535": insert_hole(METRES, 65.535),
    "tiff32": encode_tiff(METRES),
    "tiff32 big-endian": encode_tiff(METRES, byteorder=">"),
    "tiff32 big-endian, compressed": encode_tiff(METRES, byteorder=">", compression="zlib"),
    "tiff64": encode_tiff(METRES.astype(np.float64)),
    "pfm little-endian": b"Pf\n64 48\n-1.0\n" + METRES[::-1].astype("<f4").tobytes(),
    "pfm big-endian": b"Pf\n64 48\n1.0\n" + METRES[::-1].astype(">f4").tobytes(),
}


@pytest.mark.parametrize("case", MILLIMETRE_SOURCES)
def test_read_depth_preserves_millimetres_and_holes(case):
    depth = read_depth(MILLIMETRE_SOURCES[case])
    assert_array_equal(depth.values, EXPECTED, strict=True)
    assert (depth.near, depth.eight_bit, depth.units_per_metre) == ("dark", False, None)


@pytest.mark.parametrize("case", METRE_SOURCES)
def test_read_depth_preserves_metres_and_holes(case):
    depth = read_depth(METRE_SOURCES[case])
    assert_array_equal(depth.values, METRES, strict=True)
    assert depth.near == "dark"


def test_read_depth_decodes_float16_tiff():
    assert_allclose(read_depth(encode_tiff(METRES.astype(np.float16))).values, METRES, rtol=1e-3)


@pytest.mark.parametrize("source", [MM, MM * 10, METRES, make_depth_mm() * 10])
def test_normalized_depth_is_invariant_to_unit_and_holes(source):
    expected = np.zeros((48, 64))
    expected[SQUARE_ROI] = 1
    assert_allclose(normalize_depth(read_depth(source), (48, 64)), expected, atol=1e-6)


@pytest.mark.parametrize("name", ["Z", "Y", "depth", "ViewLayer.Depth.Z"])
def test_read_depth_selects_exr_depth_channel(tmp_path, name):
    colours = {} if name == "Y" else {c: np.ones_like(METRES) for c in "RGB"}
    depth = read_depth(write_exr(tmp_path, colours | {name: METRES}))
    assert_array_equal(depth.values, METRES)
    assert depth.near == "dark"


def test_read_depth_detects_disparity_only_by_name_or_format(tmp_path):
    disparity = insert_hole(37.3 / METRES, np.inf)
    for name, near in [
        ("a_disp.npy", "bright"),
        ("Disparity0.npy", "bright"),
        ("display.npy", None),
    ]:
        (tmp_path / name).write_bytes(encode_npy(disparity))
        assert read_depth(tmp_path / name).near == near
    assert read_depth(encode_npz(disparity=disparity)).near == "bright"
    assert read_depth(encode_image(disparity, "PPM")).near == "bright"
    assert read_depth(1 / METRES).near is None


@pytest.mark.parametrize(
    "relative",
    [
        np.rint(np.linspace(0, 65535, 48 * 64)).astype(np.uint16),
        np.linspace(-5, 14, 48 * 64, dtype=np.float32).clip(0),
        np.linspace(-1, 1, 48 * 64, dtype=np.float32),
        np.repeat(np.float32([0, 1]), 24 * 64),
        np.arange(48 * 64) % 256,
    ],
    ids=["stretched 16-bit", "sky at zero", "signed", "binary", "bytes as int64"],
)
def test_relative_depth_has_no_holes_or_polarity(relative):
    depth = read_depth(relative.reshape(48, 64))
    assert_array_equal(depth.values.ravel(), relative)
    assert depth.near is None


def test_read_depth_undoes_sun_rgbd_rotation_but_keeps_multiples_of_8():
    expected = SLOPE + np.uint16(7300)  # some lie beyond 8191
    assert_array_equal(read_depth(expected << 3 | expected >> 13).values, expected)
    assert_array_equal(read_depth(SLOPE * 8).values, SLOPE * 8)
    assert "8000" in read_depth(SLOPE * 8).notes[0]


def test_read_depth_decodes_little_endian_nyu_dump_with_holes():
    depth = read_depth(b"P5 64 48 65535\n" + insert_hole(SLOPE, 2047).astype("<u2").tobytes())
    assert_array_equal(depth.values, insert_hole(SLOPE.astype(np.float32), np.nan))
    assert "order" in depth.notes[0]


def test_read_depth_uses_raw_file_of_realsense_snapshot(tmp_path):
    (tmp_path / "s_Depth.png").write_bytes(encode_image(make_rgb()))
    MM.astype("<u2").tofile(tmp_path / "s_Depth.raw")
    with pytest.raises(DepthsalError, match=r"s_Depth_metadata\.csv"):
        read_depth(tmp_path / "s_Depth.raw")
    metadata = tmp_path / "s_Depth_metadata.csv"
    metadata.write_text("Frame Info: \nType,Depth\nResolution x,64\nResolution y,48\n\n")
    for name in ("s_Depth.png", "s_Depth.raw"):
        assert_array_equal(read_depth(tmp_path / name).values, EXPECTED)
    metadata.write_text("Resolution x,640\nResolution y,480\n")
    with pytest.raises(DepthsalError, match="6144 bytes"):
        read_depth(tmp_path / "s_Depth.raw")


@pytest.mark.parametrize(
    ("mode", "file_format"),
    [("L", "PNG"), ("LA", "PNG"), ("P", "PNG"), ("RGB", "BMP"), ("RGBA", "PNG")],
)
def test_read_depth_preserves_grey_intensities_including_zero(mode, file_format):
    grey = insert_hole(make_depth_uint8(), 0)
    depth = read_depth(encode_image(Image.fromarray(grey).convert(mode), file_format))
    assert_array_equal(depth.values, grey)
    assert (depth.near, depth.eight_bit) == (None, True)


def test_explicit_polarity_undoes_inversion():
    bright = read_depth(make_depth_uint8(), near="bright")
    dark = read_depth(255 - make_depth_uint8(), near="dark")
    assert_allclose(normalize_depth(bright, (24, 32)), normalize_depth(dark, (24, 32)), atol=1e-6)


def test_explicit_options_override_heuristics():
    assert read_depth(MM, near="bright").near == "bright"
    assert read_depth(MM, near="auto").near == "dark"
    scaled = read_depth(make_depth_uint8(), depth_scale=25)
    assert (scaled.near, scaled.units_per_metre) == ("dark", 25)
    conflicting = read_depth(MM, near="bright", depth_scale=1000)
    assert conflicting.units_per_metre is None
    assert "not used" in conflicting.notes[0]


@pytest.mark.parametrize(
    "options",
    [
        {"near": "white"},
        {"depth_scale": 0},
        {"depth_scale": float("nan")},
        {"depth_scale": "1000"},
        {"no_depth": "no"},
    ],
)
def test_read_depth_rejects_invalid_options(options):
    with pytest.raises(UsageError):
        read_depth(MM, **options)


HUGE_TIFF = (
    encode_tiff(MM).replace(b"\0\1\4\0\1\0\0\0\x40\0", b"\0\1\4\0\1\0\0\0\xc8\x32")
).replace(b"\1\1\4\0\1\0\0\0\x30\0", b"\1\1\4\0\1\0\0\0\xc8\x32")
INVALID_FILES = {
    "empty": (b"", "is empty"),
    "web page": (b"<html>Not found</html>", "not an image"),
    "truncated png": (encode_image(SLOPE)[:-60], "truncated"),
    "truncated npy": (encode_npy(MM)[:900], "truncated"),
    "truncated npz": (encode_npz(a=SLOPE)[:-30], "truncated"),
    "truncated tiff": (encode_tiff(METRES.astype(np.float64))[:900], "truncated"),
    "truncated exr": (b"v/1\x01\x02\0\0\0chan", "truncated"),
    "rgb image": (encode_image(make_rgb()[..., [1, 0, 2]]), "no known colour map"),
    "confidence": (encode_image(make_depth_uint8() % 3), "confidence"),
    "several arrays": (encode_npz(a=MM, b=MM), "arrays .a, b."),
    "video": (encode_npy(np.stack([MM] * 9)), r"\(9, 48, 64\)"),
    "vector": (encode_npy(MM.ravel()), r"\(3072,\)"),
    "no pixels": (encode_npy(MM[:0]), "no pixels"),
    "complex": (encode_npy(MM * 1j), "not a real number type"),
    "huge tiff": (HUGE_TIFF, "150 megapixels"),
    "huge png": (encode_png16(np.zeros((1, 1, 3)), size=(13000, 12000)), "150 megapixels"),
    "gigapixel png": (encode_png16(np.zeros((1, 1, 3)), size=(90000, 90000)), "150 megapixels"),
    "huge npy": (
        encode_npy(MM).replace(b"(48, 64), }      ", b"(48000, 64000), }"),
        "150 megapixels",
    ),
}


@pytest.mark.filterwarnings("error::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("case", INVALID_FILES)
def test_read_depth_error_names_file_and_cause(tmp_path, case):
    content, message = INVALID_FILES[case]
    (tmp_path / "bad.png").write_bytes(content)
    with pytest.raises(DepthsalError, match=rf"bad\.png: .*{message}"):
        read_depth(tmp_path / "bad.png")


def test_read_depth_never_unpickles(tmp_path):
    class TouchOnUnpickle:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    objects = np.array([[TouchOnUnpickle()]])
    for content in (
        encode_npy(objects),
        encode_npz(depth=objects),
        pickle.dumps(TouchOnUnpickle()),
    ):
        with pytest.raises(DepthsalError):
            read_depth(content)
    assert not (tmp_path / "ran").exists()


def test_heic_error_names_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(DepthsalError, match=r"pip install '\.\[heic\]'"):
        read_depth(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")


def test_is_depth_file_classifies_by_header(tmp_path):
    files = {
        "a.png": encode_image(MM),
        "b.tif": encode_tiff(METRES.astype(float)),
        "c.png": encode_image(make_rgb()),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    assert [is_depth_file(tmp_path / name) for name in files] == [True, True, False]
