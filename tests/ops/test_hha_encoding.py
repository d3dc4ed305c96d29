import io

import numpy as np
import pytest
from PIL import Image

import depthsal
from depthsal.ops.hha_encoding import encode_depth_as_hha, encode_hha, encode_nominal_hha
from depthsal.scene import Depth, Intrinsics

CAMERA = Intrinsics(100, 100, 79.5, 59.5)


@pytest.mark.parametrize("index", [1, 2, 3])
def test_hha_reproduces_icnet_reference_images(reference_data, index):
    directory = reference_data / "hha-reference"
    encoded = depthsal.hha(directory / "depth" / f"RGBD_data_{index}.png")
    jpeg = io.BytesIO()
    Image.fromarray(encoded).save(jpeg, "JPEG", quality=75, subsampling=2)
    reference = np.asarray(Image.open(next(directory.glob(f"hha/RGBD_data_{index}.*"))))
    assert (np.asarray(Image.open(jpeg)) == reference).all(axis=-1).mean() >= 0.99


def render_room(pitch):
    """Return depth and height in cm for a floor 150 below and a wall 400 ahead, at `pitch` down."""
    y = (np.arange(120)[:, None] - CAMERA.cy) / CAMERA.fy * np.ones(160)
    down, ahead = y * np.cos(pitch) + np.sin(pitch), np.cos(pitch) - y * np.sin(pitch)
    distance = np.minimum(400 / ahead, 150 / np.maximum(down, 1e-9))
    return distance, 150 - down * distance


@pytest.mark.parametrize("degrees", [0, 20])
def test_hha_matches_analytic_room(degrees):
    distance, height = render_room(np.radians(degrees))
    encoded = encode_hha(distance, CAMERA).astype(float)
    np.testing.assert_allclose(encoded[..., 0], np.minimum(31000 / distance, 255), atol=0.501)
    np.testing.assert_allclose(encoded[..., 1], np.minimum(height, 255), atol=3)
    assert encoded[115, 80, 2] == pytest.approx(38, abs=1)  # floor
    assert encoded[10, 80, 2] == pytest.approx(128, abs=1)  # wall


def test_public_hha_accepts_depth_scale_and_intrinsics():
    distance, height = render_room(0)
    encoded = depthsal.hha(distance / 100, depth_scale=1, intrinsics=(100, 100, 79.5, 59.5))
    np.testing.assert_allclose(encoded[..., 1], np.minimum(height, 255), atol=3)


def test_hha_of_flat_wall_uses_default_gravity_and_camera_height():
    encoded = encode_hha(np.full((120, 160), 100.0), CAMERA)
    assert (encoded[..., 2] == 128).all()
    np.testing.assert_allclose(encoded[:, 0, 1], 130 - (np.arange(120) - 59.5), atol=0.501)


def test_hha_encodes_holes_as_nearest_without_normal():
    distance, _ = render_room(0)
    distance[20:50, 30:70] = 0
    assert encode_hha(distance, CAMERA)[35, 50, [0, 2]].tolist() == [255, 218]
    assert (encode_hha(np.zeros((8, 8)), CAMERA) == [255, 130, 218]).all()


def test_hha_is_invariant_to_unit_and_polarity():
    intensities = np.round(render_room(0.3)[0] / 2).astype(np.float32)
    expected = encode_hha(1.25 * intensities.astype(float), CAMERA)
    for depth in [
        Depth(intensities, "dark", eight_bit=True),
        Depth(255 - intensities, "bright", eight_bit=True),
        Depth(intensities * 12.5, "dark", units_per_metre=1000),
    ]:
        np.testing.assert_array_equal(encode_depth_as_hha(depth, CAMERA), expected)


def test_nominal_hha_disparity_is_linear_in_normalized_depth():
    normalized = np.linspace(0, 1, 64, dtype=np.float32)[:, None] * np.ones(64, np.float32)
    np.testing.assert_allclose(
        encode_nominal_hha(normalized)[..., 0], 76.5 + 178.5 * normalized, atol=0.501
    )
