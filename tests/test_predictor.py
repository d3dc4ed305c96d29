"""`Predictor` with the bundled models, and the validation of model files and options."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from PIL import Image

import depthsal
from depthsal import DepthsalError, Predictor, UsageError
from depthsal.io.demo import DEMO_DEPTH, DEMO_IMAGE
from depthsal.networks.variants import VARIANTS
from depthsal.runtime.metadata import INSTANCE_HEAD_KEY
from depthsal.runtime.weights import WEIGHTS_DIRECTORY, list_bundled_models
from depthsal.speed import load_demo_frame

MAX_FILE_MEGABYTES = {"accurate": 30, "fast": 8, "icnet-lite": 8, "cpfp-lite": 8}
"""The size limit of each model's whole file, including its embedded instance head."""


@pytest.fixture(scope="module", params=MAX_FILE_MEGABYTES)
def predictor(request):
    return Predictor(request.param)


def test_bundled_files_match_variant_table(predictor):
    name = predictor.info.name
    assert sorted(MAX_FILE_MEGABYTES) == list_bundled_models()
    assert predictor.path.stem == name
    head = predictor.model.session.onnx.get_modelmeta().custom_metadata_map.get(
        INSTANCE_HEAD_KEY, ""
    )
    assert bool(head) == (f"{name}-instances" in VARIANTS)
    assert predictor.path.stat().st_size <= MAX_FILE_MEGABYTES[name] * 1e6
    assert (
        predictor.info.parameters
        == VARIANTS[name].parameter_count + VARIANTS[name].subpixel_parameter_count
    )
    expected_datasets = [("duts-train", 10_553), ("nlpr-train", 679), ("rooms", 483)]
    datasets = [(d.name, d.pictures) for d in predictor.info.training_data]
    assert sorted(datasets[:3]) == expected_datasets
    labelled = ["coco-train", "duts-objects", "nlpr-objects", "rooms-objects"]
    assert sorted(name for name, _ in datasets[3:]) == (labelled if head else [])


def test_predictor_finds_motorcycle(predictor):
    result = predictor(DEMO_IMAGE, DEMO_DEPTH)
    assert result.found and result.depth_used
    assert (result.saliency.dtype, result.saliency.shape) == (np.float32, (500, 741))
    tank, engine, wall, floor = (200, 400), (310, 380), (30, 300), (480, 350)
    assert [result.mask[at] for at in (tank, engine, wall, floor)] == [True, True, False, False]


def test_constant_or_invalid_depth_equals_no_depth(predictor):
    rgb, depth = load_demo_frame()
    rgb_only = predictor(rgb)
    assert not rgb_only.depth_used
    assert not np.array_equal(rgb_only.saliency, predictor(rgb, depth).saliency)
    for unusable in (depth * 0, np.full_like(depth, 900), np.full(depth.shape, np.nan)):
        result = predictor(rgb, unusable)
        assert not result.depth_used
        np.testing.assert_array_equal(result.saliency, rgb_only.saliency)


def test_inverted_8_bit_depth_yields_same_map(predictor):
    rgb, depth = load_demo_frame()
    depth_uint8 = (np.where(depth, depth, 4000) // 20).astype(np.uint8)
    expected = predictor(rgb, depth_uint8, near="dark").saliency
    for depth_image, near in [
        (255 - depth_uint8, "bright"),
        (depth_uint8, None),
        (255 - depth_uint8, "auto"),
    ]:
        np.testing.assert_allclose(
            predictor(rgb, depth_image, near=near).saliency, expected, atol=1e-3
        )


@pytest.mark.parametrize("name", ["accurate", "fast"])
@pytest.mark.parametrize("colour", [(20, 20, 25), (128, 128, 128), (235, 225, 200), (150, 60, 50)])
def test_blank_wall_yields_empty_mask(name, colour):
    rng = np.random.default_rng(0)
    wall = (colour + rng.normal(0, 2, (240, 320, 3))).astype(np.uint8)
    y, x = np.mgrid[-1:1:240j, -1:1:320j]
    slopes = [0, 0.2 * x, -0.5 * x, 0.4 * y, 0.15 * x - 0.3 * y]
    planes = (rng.normal(2000 / (1 + slope), 3, (240, 320)).astype(np.uint16) for slope in slopes)
    for depth in (None, *planes):
        result = depthsal.predict(wall, depth, model=name)
        assert not result.found
        assert result.saliency.max() < 0.5


@pytest.mark.parametrize("name", ["accurate", "fast"])
@pytest.mark.parametrize("pattern", ["chequers", "stripes", "dots"])
def test_high_contrast_pattern_has_no_holes(name, pattern):
    rows, columns = np.mgrid[:240, :320]
    light = {
        "chequers": (rows // 24 + columns // 24) % 2 == 1,
        "stripes": columns // 16 % 2 == 1,
        "dots": np.hypot(rows % 40 - 20, columns % 40 - 20) < 12,
    }[pattern]
    radius = np.hypot(rows - 120, columns - 160)
    ball = np.where(light[..., None], (235, 235, 230), (150, 20, 30))
    image = np.where((radius < 85)[..., None], ball, (205, 208, 200))
    image = (image + np.random.default_rng(0).normal(0, 2, image.shape)).astype(np.uint8)
    depth = np.where(radius < 85, 1000 + radius**2 / 60, 2500 - 2 * rows)
    result = depthsal.predict(image, depth.astype(np.uint16), model=name)
    assert (result.saliency[radius < 75] > 0.5).all()


def test_all_input_forms_yield_same_map():
    expected = depthsal.predict(str(DEMO_IMAGE), str(DEMO_DEPTH), model="fast").saliency
    for load in (lambda p: p.read_bytes(), Image.open, lambda p: np.asarray(Image.open(p))):
        result = depthsal.predict(load(DEMO_IMAGE), load(DEMO_DEPTH), model="fast")
        np.testing.assert_array_equal(result.saliency, expected)


def test_predictor_is_thread_safe():
    predictor = Predictor("fast", threads=1)
    frames = [[np.roll(x, 40 * n, axis=1) for x in load_demo_frame()] for n in range(8)]
    with ThreadPoolExecutor(4) as pool:
        concurrent_maps = list(pool.map(lambda frame: predictor(*frame).saliency, frames))
    np.testing.assert_array_equal(concurrent_maps, [predictor(*frame).saliency for frame in frames])


def test_predict_runs_offline_without_pytorch(tmp_path):
    script = f"""
import sys
sys.modules.update(torch=None, timm=None, cv2=None, onnx=None, matplotlib=None)
def reject_sockets(event, _):
    assert not event.startswith("socket."), event
sys.addaudithook(reject_sockets)
from depthsal.cli.main import main
sys.argv = ["depthsal", "demo", "-o", {str(tmp_path)!r}]
main()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert list(tmp_path.glob("demo.*"))


def test_predict_writes_no_telemetry(tmp_path):
    """ONNX Runtime would write its device identifier and its queue of reports into $HOME."""
    script = "import depthsal, numpy; depthsal.predict(numpy.zeros((9, 9, 3), 'u1'))"
    environment = {"HOME": str(tmp_path), "PYTHONPATH": os.environ.get("PYTHONPATH", "")}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    assert list(tmp_path.iterdir()) == []


def test_model_loads_from_any_file_name(tmp_path):
    (tmp_path / "模型.bin").write_bytes((WEIGHTS_DIRECTORY / "fast.onnx").read_bytes())
    assert Predictor(tmp_path / "模型.bin").info.name == "fast"


def serialize_with_metadata(change):
    model = onnx.load(WEIGHTS_DIRECTORY / "fast.onnx")
    onnx.helper.set_model_props(model, change(json.loads(model.metadata_props[0].value)))
    return model.SerializeToString()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: b"<html>404</html>", "not an ONNX model"),
        (lambda: b"", "not an ONNX model"),
        (lambda: (WEIGHTS_DIRECTORY / "fast.onnx").read_bytes()[:1_000_000], "truncated"),
        (lambda: serialize_with_metadata(lambda info: {}), "not made by `depthsal export`"),
        (
            lambda: serialize_with_metadata(lambda i: {"depthsal": json.dumps(i | {"format": 2})}),
            "newer",
        ),
    ],
)
def test_invalid_model_file_error_names_file_and_cause(tmp_path, content, message):
    (tmp_path / "bad.onnx").write_bytes(content())
    with pytest.raises(DepthsalError, match=rf"bad\.onnx.*{message}"):
        Predictor(tmp_path / "bad.onnx")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "icnet"}, "depthsal train"),
        ({"device": "abacus"}, "'abacus' is not available; this ONNX Runtime has .*cpu"),
        ({"threads": 0}, ">= 1"),
    ],
)
def test_predictor_rejects_invalid_options(options, message):
    with pytest.raises(UsageError, match=message):
        Predictor(**options)
