"""Decoding follows the specification of each file format."""

import io
import os
import sys
from threading import Thread

import file_builders as builders
import numpy as np
import pytest
from file_builders import encode_image, encode_npy, encode_npz, write_exr
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, PngImagePlugin

from depthsal.errors import DepthsalError, UsageError
from depthsal.io import sources
from depthsal.io.backgrounds import read_background
from depthsal.io.scene_reader import read_depth, read_scene

RGB, DEPTH_MM = builders.make_room()


@pytest.mark.parametrize("corner", [(12, 10), (-5, -3)])
def test_read_depth_positions_exr_data_window(tmp_path, corner):
    (x, y), crop = corner, DEPTH_MM[:20, :30] / np.float32(1000)
    windows = {"dataWindow": [corner, (x + 29, y + 19)], "displayWindow": [(0, 0), (63, 47)]}
    header = {name: tuple(np.int32(corners)) for name, corners in windows.items()}
    expected = np.full((58, 74), np.nan, np.float32)
    expected[10 + y : 30 + y, 10 + x : 40 + x] = crop
    assert_array_equal(
        read_depth(write_exr(tmp_path, {"Z": crop}, **header)).values, expected[10:, 10:]
    )


def encode_png_with_chunk(pixels, name, data):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(name, data)
    return encode_image(pixels, pnginfo=chunks)


def encode_cicp_avif(pixels, primaries, transfer):
    content = encode_image(pixels, "AVIF", quality=100, subsampling="4:4:4", speed=10)
    offset = content.index(b"colrnclx") + 8
    return content[:offset] + bytes([0, primaries, 0, transfer]) + content[offset + 4 :]


def encode_cicp_png(pixels, primaries, transfer):
    return encode_png_with_chunk(pixels, b"cICP", bytes([primaries, transfer, 0, 1]))


def encode_cicp_heic(pixels, primaries, transfer):
    heif, stream = pytest.importorskip("pillow_heif"), io.BytesIO()
    codes = {"color_primaries": primaries, "transfer_characteristics": transfer}
    heif.from_pillow(Image.fromarray(pixels)).save(stream, quality=-1, chroma=444, **codes)
    return stream.getvalue()


@pytest.mark.parametrize("encoder", [encode_cicp_avif, encode_cicp_png, encode_cicp_heic])
@pytest.mark.parametrize(
    ("codes", "stored", "expected"),
    [
        ((12, 13), (204, 119, 68), (217, 114, 56)),  # by the matrices of CSS Color 4
        ((9, 16), (148, 148, 148), (255, 255, 255)),  # BT.2408: white at 58%,
        ((9, 16), (97, 97, 97), (101, 101, 101)),  # and 26 cd/m² at 38%
        ((9, 18), (97, 97, 97), (101, 101, 101)),
        ((1, 13), (204, 119, 68), (204, 119, 68)),
    ],
)
def test_read_scene_converts_cicp_colour_spaces_to_srgb(encoder, codes, stored, expected):
    scene = read_scene(encoder(np.full((64, 64, 3), stored, np.uint8), *codes))
    assert_allclose(scene.rgb[32, 32], expected, atol=3)


def test_read_scene_applies_png_gamma():
    intensities = np.uint8([[0, 13, 55, 255]])
    linear, standard_gamma = (
        encode_png_with_chunk(intensities, b"gAMA", gamma.to_bytes(4)) for gamma in (100_000, 45455)
    )
    assert read_scene(linear).rgb[0, :, 0].tolist() == [0, 64, 128, 255]
    assert_array_equal(read_scene(standard_gamma).rgb[..., 0], intensities)


def test_read_scene_rotates_dpi_with_orientation():
    assert read_scene(encode_image(RGB, "JPEG", dpi=(300, 150))).dpi == (300, 150)
    assert read_scene(encode_image(RGB, "JPEG", 6, dpi=(300, 150))).dpi == (150, 300)
    assert read_scene(encode_image(RGB, "TIFF")).dpi is None


RAMP = np.arange(256).reshape(16, 16)


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (RAMP * 1.02, RAMP * 1.02),
        (RAMP / 255 * 1.3, RAMP * 1.3),
        ((RAMP + 1).astype(np.int32), RAMP + 1),
        (np.rint(RAMP / 255 * 1023).astype(np.uint16), RAMP),
        (np.rint(RAMP / 255 * 4095).astype(np.uint16), RAMP),
    ],
    ids=["255 × 1.02", "1 × 1.3", "one 256", "10 bits", "12 bits"],
)
def test_read_scene_infers_array_value_range(array, expected):
    assert_allclose(read_scene(array).rgb[..., 0], expected.clip(0, 255), atol=0.51)


def test_read_scene_rejects_ambiguous_array_range():
    with pytest.raises(DepthsalError, match="its range is 0 to 4"):
        read_scene(RAMP / 255 * 4)


def test_read_scene_accepts_large_compressed_xmp():
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", "<a/>" * 400_000, zip=True)
    assert_array_equal(read_scene(encode_image(RGB, pnginfo=text)).rgb, RGB)


@pytest.mark.parametrize("progressive", [False, True])
def test_read_scene_repairs_jpeg_end_marker_but_rejects_truncation(progressive):
    complete = encode_image(RGB, "JPEG", progressive=progressive)
    for missing_bytes in (1, 2):
        assert_array_equal(read_scene(complete[:-missing_bytes]).rgb, read_scene(complete).rgb)
    with pytest.raises(DepthsalError, match="truncated"):
        read_scene(complete[:-300])


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="there are no named pipes here")
def test_read_scene_accepts_stdin_and_fifo(tmp_path, monkeypatch):
    os.mkfifo(tmp_path / "pipe")
    Thread(
        target=(tmp_path / "pipe").write_bytes, args=[encode_image(DEPTH_MM)], daemon=True
    ).start()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(encode_image(RGB))))
    scene = read_scene("-", tmp_path / "pipe")
    assert_array_equal(scene.rgb, RGB)
    assert_array_equal(scene.depth.values, DEPTH_MM)


@pytest.mark.parametrize(
    "white", [(1.0, 1.0, 1.0), [255, 255, 255], (255,) * 4, np.ones(4), np.full(3, 255, np.uint8)]
)
def test_read_background_accepts_colour_sequences(white):
    assert read_background(white).rgb.tolist() == [[[255, 255, 255]]]


def test_read_background_keeps_small_integers_and_rejects_invalid_colours():
    assert read_background((1, 1, 1)).rgb.tolist() == [[[1, 1, 1]]]
    for invalid in ((255, 0, 0, 128), ("a", "b", "c"), (np.nan, 0, 0), []):
        with pytest.raises(UsageError, match=r"three integers in \[0, 255\]"):
            read_background(invalid)


@pytest.mark.parametrize("reader", [read_scene, read_depth])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\x89HDF\r\n\x1a\n" + bytes(99), "HDF5.*h5py"),
        (b"MATLAB 5.0 MAT-file" + bytes(99), "MATLAB.*npy"),
        (b"1.5,1.6,nan,1.7,1.8\n" * 9, "CSV.*npy"),
        (b"x;y;z\r\n" + b"1;2;3\r\n" * 9, "CSV.*npy"),
        (b"\0\0\0\x18ftypisom\0\0\0\0isommp41" + bytes(99), "video.*ffmpeg"),
        (b"\x1aE\xdf\xa3" + bytes(99), "video.*ffmpeg"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unsupported_format_error_includes_hint(reader, content, message):
    with pytest.raises(DepthsalError, match=message):
        reader(content)


@pytest.mark.parametrize(
    "content", [encode_npy(DEPTH_MM), encode_npz(depth=DEPTH_MM)], ids=["npy", "npz"]
)
def test_read_scene_rejects_array_file_as_image(content):
    with pytest.raises(DepthsalError, match="only as depth="):
        read_scene(content)


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP", "TIFF"])
def test_read_scene_reads_first_animation_frame_with_note(format):
    frames = encode_image(
        builders.make_rgb(), format, save_all=True, append_images=[Image.new("RGB", (64, 48))]
    )
    scene = read_scene(frames)
    assert "only the first" in scene.notes[0]
    assert np.abs(scene.rgb.astype(int) - builders.make_rgb()).mean() < 6
    assert read_scene(encode_image(builders.make_rgb(), format)).notes == ()


def test_read_depth_limits_decoded_bytes(monkeypatch):
    monkeypatch.setattr(sources, "MAX_PIXELS", DEPTH_MM.size)
    assert read_depth(encode_npz(depth=DEPTH_MM.astype(float))).values.shape == DEPTH_MM.shape
    with pytest.raises(DepthsalError, match="decodes to"):
        read_depth(encode_npz(depth=np.zeros((*DEPTH_MM.shape, 4))))
