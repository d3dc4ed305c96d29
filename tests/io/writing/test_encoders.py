import gc
import json
import sys

import numpy as np
import pytest
from PIL import Image, ImageCms

from depthsal import DepthsalError
from depthsal.io.digests import make_key
from depthsal.io.writing.atomic import write_file
from depthsal.io.writing.encoders import encode_image, encode_json, save_image
from depthsal.io.writing.provenance import Origin, Provenance, read_provenance

KEY = make_key("test")
PIXELS = np.random.default_rng(0).integers(1, 256, (12, 16, 4), np.uint8)


@pytest.mark.parametrize("suffix", [".png", ".JPG", ".webp", ".tif"])
def test_save_image_keeps_icc_profile_and_checksum_detects_edit(tmp_path, suffix):
    path, image = tmp_path / f"a{suffix}", Image.fromarray(PIXELS[..., :3])
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    image.info = {"icc_profile": profile}
    save_image(image, path, KEY)
    with Image.open(path) as saved:
        assert saved.info["icc_profile"] == profile
        saved.verify()  # checks a PNG's CRCs
    content = bytearray(path.read_bytes())
    assert read_provenance(path) == Provenance(KEY, intact=True)
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    assert read_provenance(path) == Provenance(KEY, intact=False)


@pytest.mark.parametrize("suffix", [".png", ".webp", ".tiff"])
def test_save_image_is_lossless_for_alpha_formats(tmp_path, suffix):
    save_image(Image.fromarray(PIXELS), tmp_path / f"a{suffix}", KEY)
    with Image.open(tmp_path / f"a{suffix}") as saved:
        assert (np.asarray(saved) == PIXELS).all()


def test_encode_json_stays_valid_with_provenance(tmp_path):
    write_file(encode_json({"objects": []}, KEY), tmp_path / "a.json")
    assert json.loads((tmp_path / "a.json").read_text())["objects"] == []
    assert read_provenance(tmp_path / "a.json") == Provenance(KEY, intact=True)


def test_read_provenance_returns_none_for_other_files(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    (tmp_path / "empty").touch()
    assert [read_provenance(tmp_path / name) for name in ("a.png", "empty", "absent", ".")] == [
        None
    ] * 4


def test_save_image_rejects_size_over_format_limit(tmp_path):
    with pytest.raises(DepthsalError, match="use PNG"):
        save_image(Image.new("L", (17000, 1)), tmp_path / "a.webp", KEY)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".webp", ".tiff"])
def test_origin_round_trips_whatever_bytes_follow(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    for index in range(40):
        origin = Origin("enhanced-depth", "0" * 12, make_key(index)[:12])
        write_file(encode_image(Image.new("L", (4, 4)), suffix[1:], KEY, origin), path)
        assert read_provenance(path) == Provenance(KEY, True, origin)


@pytest.mark.parametrize("suffix", [".png", ".webp", ".tiff"])
def test_save_image_keeps_transparent_pixels_black(tmp_path, suffix):
    cutout = np.where(PIXELS[..., 3:] > 128, PIXELS, 0)
    save_image(Image.fromarray(cutout), tmp_path / f"a{suffix}", KEY)
    with Image.open(tmp_path / f"a{suffix}") as saved:
        assert (np.asarray(saved) == cutout).all()


@pytest.mark.parametrize("key", [None, KEY])
@pytest.mark.parametrize("format", ["png", "jpg", "webp", "tiff"])
def test_encoded_image_in_reference_cycle_is_collected_without_error(monkeypatch, format, key):
    """Collecting a `BytesIO` together with a view of it raises an unraisable `BufferError`."""
    errors = []
    gc.collect()
    monkeypatch.setattr(sys, "unraisablehook", lambda event: errors.append(event.exc_type))
    cycle = [encode_image(Image.fromarray(PIXELS[..., :3]), format, key)]
    cycle.append(cycle)
    del cycle
    gc.collect()
    assert errors == []
