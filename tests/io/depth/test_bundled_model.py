"""Depth reading together with the bundled model, with default options."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from file_builders import apply_colormap, encode_image, encode_npy
from PIL import Image

from depthsal.io.pairing.samples import find_samples
from depthsal.io.scene_reader import read_scene
from depthsal.predictor import Predictor

pytestmark = pytest.mark.integration

NEAR_IS_BRIGHT = {"colormap_inferno", "iphone_heic", "iphone_mpo", "pfm_disparity", "side_by_side"}


@pytest.fixture(scope="module")
def predictor():
    return Predictor(threads=1)


def test_polarity_is_correct_for_all_17_formats(predictor, reference_data):
    polarities = {}
    for directory in filter(lambda path: path.is_dir(), (reference_data / "sensors").iterdir()):
        scene = read_scene(*sorted(directory.iterdir())[:2])
        polarities[directory.name] = predictor.resolve_polarity(scene).depth.near
    assert len(polarities) == 17
    assert polarities == {key: "bright" if key in NEAR_IS_BRIGHT else "dark" for key in polarities}


def test_polarity_accuracy_on_8_bit_sensor_depth(predictor, reference_data):
    is_correct = []
    for index, sample in enumerate(find_samples(reference_data / "real-dev")):
        scene, expected = read_scene(sample.image, sample.depth), "bright"
        if index % 2:  # all files are near-bright, so a constant answer would otherwise pass
            inverted = replace(scene.depth, values=255 - scene.depth.values)
            scene, expected = replace(scene, depth=inverted), "dark"
        is_correct.append(predictor.resolve_polarity(scene).depth.near == expected)
    assert np.mean(is_correct) >= 0.95


def encode_variants(mm):
    holes = mm == 0
    metres = np.where(holes, np.nan, mm / 1000).astype(np.float32)
    low, high = np.nanmin(metres), np.nanmax(metres)
    grey = np.rint(255 * (metres - low) / (high - low))
    # A greyscale image can mark holes only by transparency.
    grey, alpha = np.nan_to_num(grey).astype(np.uint8), np.where(holes, 0, 255).astype(np.uint8)
    return {
        "metres with NaN": encode_npy(metres),
        "65535 for holes": encode_image(np.where(holes, np.uint16(65535), mm)),
        "disparity": encode_npy(41.7 / metres),
        "near dark": encode_image(np.dstack([grey, alpha])),
        "near bright": encode_image(np.dstack([255 - grey, alpha])),
        "jet": encode_image(apply_colormap(mm / mm.max(), "jet")),
        "half size": encode_image(mm[::2, ::2]),
    }


@cache
def compute_min_iou(predictor, directory):
    """Return the lowest IoU between the original mask and those from re-encoded depth maps."""
    if directory.parent.name == "sensors":
        image, depth = sorted(directory.iterdir())
    else:
        image = min((directory / "RGB").iterdir())
        (depth,) = (directory / "depth").glob(f"{image.stem}[._]*")
    result = predictor(image, depth)
    assert not result.scene.depth.other_view
    expected = result.mask
    assert 0 < expected.mean() < 1
    with Image.open(depth) as depth_image:
        variants = encode_variants(np.asarray(depth_image))
    masks = [predictor(image, content).mask for content in variants.values()]
    return min((mask & expected).sum() / (mask | expected).sum() for mask in masks)


LOW_CONFIDENCE_XFAIL = pytest.mark.xfail(
    reason="this scene has no salient object, and much of its saliency map is close to 0.5",
    raises=AssertionError,
    strict=True,
)


@pytest.mark.parametrize(
    "scene",
    [
        "sensors/tiff16",
        "sensors/png16_mm",
        "nlpr-dev",
        pytest.param("desk-video", marks=LOW_CONFIDENCE_XFAIL),
        "tabletop-dev",
    ],
)
def test_mask_is_invariant_to_depth_encoding(predictor, reference_data, scene):
    assert compute_min_iou(predictor, reference_data / scene) >= 0.97


def test_low_confidence_mask_is_roughly_invariant_to_depth_encoding(predictor, reference_data):
    assert compute_min_iou(predictor, reference_data / "desk-video") >= 0.8
