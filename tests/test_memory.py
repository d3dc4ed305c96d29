"""Peak memory per pixel, from `tracemalloc`. `benchmarks/growth.py` measures entire processes."""

import tracemalloc

import numpy as np
import pytest
from result_builders import draw_disc, make_result

from depthsal import Depth, Intrinsics
from depthsal.evaluation import score, spatial_metrics
from depthsal.ops import hha_encoding, point_cloud
from depthsal.segmentation import regions

SHAPE = (600, 800)
CAMERA = Intrinsics(700, 700, 400, 300)


def measure_bytes_per_pixel(function, *arguments):
    tracemalloc.start()
    try:
        return function(*arguments), tracemalloc.get_traced_memory()[1] / np.prod(SHAPE)
    finally:
        tracemalloc.stop()


def test_hha_in_strips_bounds_memory_and_matches_single_pass(monkeypatch):
    rows, columns = np.indices(SHAPE)
    centimetres = np.minimum(400, 1e5 / np.maximum(rows - 300, 1)) + 9 * np.sin(columns / 30)
    expected = hha_encoding.encode_hha(centimetres, CAMERA).astype(int)
    monkeypatch.setattr(hha_encoding, "_STRIP_PIXEL_COUNT", 2**15)
    monkeypatch.setattr(hha_encoding, "_MAX_GRAVITY_NORMALS", 2**16)
    actual, peak_bytes = measure_bytes_per_pixel(hha_encoding.encode_hha, centimetres, CAMERA)
    assert peak_bytes < 40
    assert np.abs(actual - expected).max() <= 1


def test_score_of_noisy_mask_bounds_memory_and_matches_single_pass(monkeypatch):
    rng = np.random.default_rng(0)
    grey, mask = rng.integers(0, 256, SHAPE, np.uint8), rng.random(SHAPE) < 0.1
    assert measure_bytes_per_pixel(score, grey, mask)[1] < 100
    crop = grey[:60, :80], mask[:60, :80]
    expected = score(*crop).as_dict()
    monkeypatch.setattr(spatial_metrics, "_MAX_QUERY_PIXELS", 100)
    assert score(*crop).as_dict() == expected


def test_object_extent_allocates_no_point_cloud(monkeypatch):
    # The object is a plane that fills the image, which would otherwise count as a wall.
    monkeypatch.setattr("depthsal.predictor.remove_background_planes", lambda objects, _: objects)
    saliency = np.ones(SHAPE, np.float32)
    depth = Depth(np.full(SHAPE, 1400, np.float32), "dark", 1000)
    result = make_result(np.zeros((*SHAPE, 3)), saliency[::8, ::8], depth, intrinsics=CAMERA)
    (obj,), peak_bytes = measure_bytes_per_pixel(lambda: result.objects)
    assert obj.extent == (1.6, 1.2, 0)
    assert peak_bytes < 20


def test_objects_allocate_no_full_resolution_map(monkeypatch):
    rgb = np.zeros((*SHAPE, 3))
    distances = 3000 - 2000 * draw_disc(SHAPE, 0.3) + np.arange(SHAPE[1]) / 8
    depth = Depth(distances.astype(np.float32), "dark", 1000)
    unsampled, sampled = (
        make_result(rgb, draw_disc((48, 64), 0.3), depth, intrinsics=CAMERA) for _ in range(2)
    )
    with monkeypatch.context() as patch:
        patch.setattr(point_cloud, "_MAX_SAMPLE_COUNT", 10**9)
        (expected,) = unsampled.objects
    monkeypatch.setattr(regions, "_STRIP_PIXELS", 2**14)
    (obj,), peak_bytes = measure_bytes_per_pixel(lambda: sampled.objects)
    assert peak_bytes < 6
    np.testing.assert_array_equal(sampled.mask, unsampled.mask)
    for field in ("score", "distance", "centre", "extent"):
        assert getattr(obj, field) == pytest.approx(getattr(expected, field), abs=0.005)
