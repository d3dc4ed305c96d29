"""End-to-end expectations of the bundled default model, which also test its weights."""

import subprocess
import sys
from itertools import pairwise

import file_builders as builders
import numpy as np
import pytest
from PIL import Image
from result_builders import compute_iou
from scipy.ndimage import distance_transform_edt

import depthsal
from depthsal.io.demo import DEMO_DEPTH, DEMO_IMAGE

pytestmark = pytest.mark.integration

HOLE = np.s_[28:42, 42:58]


def make_square_mask():
    mask = np.zeros((48, 64), bool)
    mask[builders.SQUARE_ROI] = True
    return mask


@pytest.fixture(scope="module")
def motorcycle():
    """The demo image and its depth in millimetres."""
    return [np.asarray(Image.open(path)) for path in (DEMO_IMAGE, DEMO_DEPTH)]


@pytest.fixture(scope="module")
def baseline():
    return depthsal.predict(builders.make_rgb(), builders.make_depth_mm())


def test_predict_finds_square(baseline):
    assert baseline.found
    assert baseline.depth_used
    assert compute_iou(baseline.mask, make_square_mask()) > 0.85


def test_command_finds_square_offline_without_pytorch(tmp_path):
    (tmp_path / "a.png").write_bytes(builders.encode_image(builders.make_rgb()))
    (tmp_path / "d.png").write_bytes(builders.encode_image(builders.make_depth_mm()))
    program = (
        "import socket, sys; socket.socket = None; sys.modules['torch'] = None;"
        "from depthsal.cli.main import main; main()"
    )
    arguments = ["predict", "a.png", "--depth", "d.png", "-o", "out.png"]
    subprocess.run([sys.executable, "-c", program, *arguments], cwd=tmp_path, check=True)
    assert (
        compute_iou(np.asarray(Image.open(tmp_path / "out.png")) > 127, make_square_mask()) > 0.85
    )


def test_map_is_invariant_to_depth_unit(baseline):
    for depth in (
        builders.encode_image(builders.make_depth_mm() * 10),
        builders.encode_npy(builders.make_depth_mm() / 1000),
    ):
        other = depthsal.predict(builders.make_rgb(), depth)
        assert np.abs(other.saliency - baseline.saliency).max() <= 2 / 255


def test_map_is_invariant_to_specified_polarity():
    bright = depthsal.predict(builders.make_rgb(), builders.make_depth_uint8(), near="bright")
    dark = depthsal.predict(builders.make_rgb(), 255 - builders.make_depth_uint8(), near="dark")
    assert np.abs(bright.saliency - dark.saliency).max() <= 1 / 255


@pytest.mark.parametrize("marker", [0, 65535, np.nan, np.inf])
@pytest.mark.parametrize("step", [1, 2], ids=["same size", "half size"])
def test_depth_hole_is_not_segmented(marker, step):
    depth = builders.make_depth_mm() if isinstance(marker, int) else builders.make_depth_mm() / 1000
    depth[HOLE] = marker
    mask = depthsal.predict(builders.make_rgb(), depth[::step, ::step]).mask
    assert not mask[HOLE].any()
    assert compute_iou(mask, make_square_mask()) > 0.85


def test_mask_is_invariant_to_depth_encoding(motorcycle):
    image, millimetres = motorcycle
    metres = np.where(millimetres > 0, millimetres / 1000, np.nan).astype(np.float32)
    # An 8-bit image has no invalid value for holes, so its writer fills them from their neighbours.
    filled = millimetres[
        *distance_transform_edt(millimetres == 0, return_distances=False, return_indices=True)
    ]
    grey = np.rint(255 * ((filled - filled.min()) / np.ptp(filled))).astype(np.uint8)
    encodings = {
        "metres with NaN": builders.encode_npy(metres),
        "65535 for holes": builders.encode_image(
            np.where(millimetres > 0, millimetres, np.uint16(65535))
        ),
        "disparity": builders.encode_npy(192.03 / metres),
        "near dark": builders.encode_image(grey),
        "near bright": builders.encode_image(255 - grey),
        "jet": builders.encode_image(
            builders.apply_colormap(millimetres / millimetres.max(), "jet")
        ),
    }
    expected = depthsal.predict(image, builders.encode_image(millimetres)).mask
    ious = {k: compute_iou(depthsal.predict(image, v).mask, expected) for k, v in encodings.items()}
    assert min(ious.values()) >= 0.97, ious


@pytest.mark.parametrize("colour", [(200, 200, 200), (180, 160, 130), (40, 60, 90)])
@pytest.mark.parametrize("depth_noise", [0, 3])
def test_blank_wall_has_no_object(colour, depth_noise):
    rng = np.random.default_rng(0)
    wall = np.rint(rng.normal(colour, 2, (240, 320, 3))).astype(np.uint8)
    result = depthsal.predict(wall, rng.normal(2000, depth_noise, (240, 320)).astype(np.uint16))
    assert not result.found
    assert result.objects == []


@pytest.mark.parametrize("model", ["accurate", "fast"])
def test_misaligned_depth_is_used_only_for_measurement(motorcycle, model):
    image, millimetres = motorcycle
    result = depthsal.predict(image, millimetres[:, ::-1], model=model, depth_scale=1000)
    rgb_only, box = depthsal.predict(image, model=model), (100, 50, 700, 480)
    np.testing.assert_array_equal(result.saliency, rgb_only.saliency)
    np.testing.assert_array_equal(result.matte, rgb_only.matte)
    np.testing.assert_array_equal(result.select(box=box).matte, rgb_only.select(box=box).matte)
    assert "The object was segmented from RGB only." in result.notes
    assert result.objects[0].unit == "metres"
    assert len(depthsal.predict(image, millimetres, model=model, near="dark").notes) == 0


@pytest.mark.parametrize("model", ["accurate", "fast"])
def test_depth_reveals_camouflaged_object(model):
    noise = np.random.default_rng(0).integers(60, 200, (240, 320, 3), np.uint8)
    y, x = np.mgrid[:240, :320]
    disc = np.hypot(y - 120, x - 170) < 60
    result = depthsal.predict(noise, np.where(disc, 900, 3000 - 3 * y).astype("u2"), model=model)
    assert result.scene.depth.other_view
    assert compute_iou(result.saliency > 0.5, disc) > 0.85


def test_static_scene_has_no_temporal_flicker(motorcycle):
    rng = np.random.default_rng(0)
    image, millimetres = (array[::2, ::2] for array in motorcycle)
    masks = []
    for _ in range(20):
        depth = np.rint(millimetres * rng.normal(1, 0.003, millimetres.shape)).astype(np.uint16)
        for top, left in rng.integers(0, millimetres.shape, (30, 2)):
            depth[top : top + 8, left : left + 8] = 0
        frame = np.clip(rng.normal(image, 2), 0, 255).astype(np.uint8)
        masks.append(depthsal.predict(frame, depth).mask)
    assert min(compute_iou(*neighbours) for neighbours in pairwise(masks)) > 0.95
