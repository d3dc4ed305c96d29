"""`read_scene` decodes images in every encoding, and aligns a depth file with them."""

import io

import file_builders as builders
import numpy as np
import pytest
from file_builders import encode_image
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageCms, ImageOps

from depthsal.errors import DepthsalError, UsageError
from depthsal.io.scene_reader import read_scene
from depthsal.scene import Intrinsics

RGB, DEPTH_MM = builders.make_rgb(), builders.make_depth_mm()
IMAGE = Image.fromarray(RGB)
GREY = np.asarray(IMAGE.convert("L"))
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()

ENCODED_IMAGES = {
    "jpeg": encode_image(RGB, "JPEG"),
    "cmyk": encode_image(IMAGE.convert("CMYK"), "JPEG"),
    "palette": encode_image(IMAGE.quantize(4)),
    "opaque rgba": encode_image(IMAGE.convert("RGBA")),
    "16-bit": builders.encode_png16(RGB.astype(np.uint16) * 257),
    "webp": encode_image(RGB, "WEBP", lossless=True),
    "avif": encode_image(RGB, "AVIF", quality=100, subsampling="4:4:4", speed=10),
    "tiff": encode_image(RGB, "TIFF"),
    "damaged exif": encode_image(RGB, exif=b"Exif\0\0nonsense"),
    "image": IMAGE,
    "floats to 1": RGB / 255,
    "floats to 255": RGB.astype(np.float32),
    "uint16": RGB.astype(np.uint16) * 257,
    "reversed view": RGB[..., ::-1].copy()[..., ::-1],
}


@pytest.mark.parametrize("encoding", ENCODED_IMAGES)
def test_read_scene_decodes_every_encoding_to_same_rgb(encoding):
    scene = read_scene(ENCODED_IMAGES[encoding])
    assert (scene.rgb.dtype, scene.alpha, scene.depth, scene.notes) == (np.uint8, None, None, ())
    assert np.abs(scene.rgb.astype(int) - RGB).mean() < 1


@pytest.mark.parametrize(
    "source", [encode_image(GREY), encode_image(GREY * np.uint16(257)), GREY[..., None]]
)
def test_read_scene_does_not_clip_greyscale(source):
    assert_array_equal(read_scene(source).rgb, np.dstack([GREY] * 3))


def test_read_scene_keeps_alpha():
    alpha = np.where(DEPTH_MM == 800, 255, 0).astype(np.uint8)
    palette = IMAGE.quantize(2)
    colour_keyed = encode_image(palette, transparency=palette.getpixel((0, 0)))
    for source in (encode_image(np.dstack([RGB, alpha])), np.dstack([RGB, alpha]), colour_keyed):
        scene = read_scene(source)
        assert_array_equal(scene.alpha, alpha)
        assert_array_equal(scene.rgb[builders.SQUARE_ROI], RGB[builders.SQUARE_ROI])


def test_read_scene_keeps_only_rgb_icc_profile():
    assert read_scene(encode_image(RGB, "JPEG", icc_profile=SRGB)).icc_profile == SRGB
    for mode, colour_space in (("L", b"GRAY"), ("CMYK", b"CMYK")):
        profile = SRGB[:16] + colour_space + SRGB[20:]
        assert (
            read_scene(encode_image(IMAGE.convert(mode), "JPEG", icc_profile=profile)).icc_profile
            is None
        )


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("depth_storage", ["as stored", "upright", "tagged"])
def test_read_scene_orients_depth_like_image(orientation, depth_storage):
    image_file, tagged_depth = (
        encode_image(RGB, orientation=orientation),
        encode_image(DEPTH_MM, orientation=orientation),
    )
    rgb, depth_mm = (
        np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(f))))
        for f in (image_file, tagged_depth)
    )
    scene = read_scene(
        image_file,
        {"as stored": DEPTH_MM, "upright": depth_mm, "tagged": tagged_depth}[depth_storage],
    )
    assert_array_equal(scene.rgb, rgb)
    assert_array_equal(scene.depth.values, depth_mm)


@pytest.mark.parametrize("encoding", ["JPEG", "TIFF", "WEBP", "AVIF"])
def test_read_scene_applies_orientation_once(encoding):
    scene = read_scene(
        encode_image(RGB, encoding, orientation=6), DEPTH_MM if encoding != "TIFF" else None
    )
    assert np.abs(scene.rgb.astype(int) - np.rot90(RGB, -1)).mean() < 6


def test_read_scene_keeps_depth_resolution():
    scene = read_scene(RGB, DEPTH_MM[::2, ::2])
    assert (scene.depth.values.shape, scene.notes) == ((24, 32), ())
    assert read_scene(RGB[:17, :33], DEPTH_MM[:9, :16]).notes == ()
    assert read_scene(RGB[:1, :1], DEPTH_MM[:1, :1]).rgb.shape == (1, 1, 3)


def test_read_scene_notes_or_rejects_aspect_ratio_mismatch(tmp_path):
    assert "aspect ratio" in read_scene(RGB, DEPTH_MM[:40]).notes[0]
    (tmp_path / "rotated.png").write_bytes(encode_image(DEPTH_MM.T.copy()))
    with pytest.raises(DepthsalError, match=r"rotated\.png is 48×64 and the image is 64×48"):
        read_scene(RGB, tmp_path / "rotated.png")


def test_read_scene_stretches_square_depth_with_note():
    rgb, depth_mm = builders.make_room()
    scene = read_scene(rgb[:120], np.asarray(Image.fromarray(depth_mm[:120]).resize((64, 64))))
    assert scene.depth.values.shape == (64, 64)
    assert ["stretched" in note for note in scene.notes] == [True]


def test_read_scene_notes_ignored_depth_options():
    notes = read_scene(RGB, no_depth=True, near="dark", depth_scale=1000).notes
    assert notes == tuple(
        f"{name}= has no effect without depth." for name in ("near", "depth_scale")
    )


def test_read_scene_copies_input_arrays():
    rgb, depth = RGB.copy(), np.where(DEPTH_MM == 800, 0, 3).astype(np.float32)
    before = depth.copy()
    scene = read_scene(rgb, depth)
    assert_array_equal(depth, before)
    assert not np.shares_memory(scene.rgb, rgb)
    assert not np.shares_memory(scene.depth.values, depth)


def test_read_scene_accepts_unicode_path_and_wrong_suffix(tmp_path):
    path = tmp_path / "写真 é" / "猫.JPG"
    path.parent.mkdir()
    path.write_bytes(encode_image(RGB))
    assert_array_equal(read_scene(str(path)).rgb, RGB)


def test_read_scene_scales_intrinsics_to_image(tmp_path):
    path = tmp_path / "camera.json"
    path.write_text('{"width": 32, "height": 24, "fx": 30, "fy": 31, "ppx": 15.5, "ppy": 11.5}')
    scene = read_scene(RGB, DEPTH_MM, intrinsics=path)
    assert (scene.intrinsics, scene.notes) == (Intrinsics(60, 62, 31.5, 23.5), ())
    with pytest.raises(DepthsalError, match="another size"):
        read_scene(RGB, intrinsics="525,525,319.5,239.5")
    with pytest.raises(DepthsalError, match="32×24"):
        read_scene(RGB[:, :48], intrinsics=path)


def test_read_scene_clips_float_overshoot():
    assert_allclose(read_scene(np.float32([[-0.01, 0.2, 1.02]])).rgb[0, :, 0], [0, 51, 255])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("absent.jpg", r"absent\.jpg: there is no such file"),
        (encode_image(RGB, "JPEG")[:-200], "truncated"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not an image"),
        (np.moveaxis(RGB, 2, 0), r"\(3, 48, 64\)"),
        (RGB / 50 - 2, "its range is"),
        (RGB * np.nan, "its range is"),
        (RGB[:0], "no pixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_read_scene_reports_invalid_image(source, message):
    with pytest.raises(DepthsalError, match=message):
        read_scene(source)


def test_read_scene_rejects_unsupported_source_type():
    with pytest.raises(UsageError, match="not list"):
        read_scene([[0, 0]])
