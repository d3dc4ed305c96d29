"""The prediction cache avoids network calls, changes no response, and is bounded."""

import threading
import weakref

import numpy as np
import pytest
from fastapi.testclient import TestClient
from file_builders import encode_image, make_depth_mm, make_depth_uint8, make_rgb
from result_builders import make_result

from depthsal import Predictor
from depthsal.runtime.session import Session
from depthsal.web import cache
from depthsal.web.app import copy_for_all_cores, create_app
from depthsal.web.limits import Limits

IMAGE_PNG, MIRRORED_PNG = (encode_image(make_rgb()[:, ::step]) for step in (1, -1))
DEPTH_PNG = encode_image(make_depth_uint8()[:, ::-1])


@pytest.fixture
def post(toy_model, identity_refiner):
    app = create_app({"toy": Predictor(toy_model, refiner=identity_refiner)}, Limits(1, 1, 1))

    def send_request(path="/page/result/with_depth", session_id="a", upload=True, **fields):
        fields = {"photo": IMAGE_PNG, "output": "cutout"} | fields
        files = {k: v for k, v in fields.items() if isinstance(v, bytes | tuple)}
        data = {k: v for k, v in fields.items() if k not in files}
        files_id = hash(tuple(files.get(modality) for modality in ("photo", "depth", "mask")))
        headers = {"Depthsal-Visit": session_id, "Depthsal-Files": str(files_id)}
        uploads = files if upload else None
        return client.post(path, files=uploads, data=data, headers=headers)

    with TestClient(app) as client:
        yield send_request


def test_cache_runs_networks_only_for_new_matte_or_session(post, monkeypatch):
    calls, original_run = [], Session.run
    monkeypatch.setattr(
        Session, "run", lambda *a, **inputs: calls.append(1) or original_run(*a, **inputs)
    )

    def count_network_calls(**fields):
        calls.clear()
        assert post(**fields).status_code == 200
        return len(calls)

    initial = count_network_calls()
    assert count_network_calls(background="red", crop=True, size="30x30", format="jpg") == 0
    assert (
        count_network_calls(output="blur", blur_strength=3)
        == count_network_calls(output="matte")
        == 0
    )
    assert 0 < count_network_calls(threshold=0.4) < initial == count_network_calls(session_id="b")


def test_page_predictor_uses_all_cores_if_large(toy_model, monkeypatch):
    monkeypatch.setattr("depthsal.web.app.count_available_cores", lambda: 3)
    small, original = Predictor(toy_model, threads=1), Predictor("accurate", threads=1)
    assert copy_for_all_cores(small) is small
    clone = copy_for_all_cores(original)
    thread_counts = [
        network.session.onnx.get_session_options().intra_op_num_threads
        for each in (original, clone)
        for network in (each.model, each.refiner)
    ]
    assert thread_counts == [1, 1, 3, 3]


def test_cached_files_are_private_to_session(post):
    initial = post()
    assert post(upload=False).content == initial.content
    assert post(upload=False, session_id="b").status_code == 410
    assert post(upload=False, photo=MIRRORED_PNG).status_code == 410


def test_cached_responses_equal_api_responses(post):
    mask = encode_image(np.tri(48, 64, dtype=np.uint8) * 255)
    scribble = encode_image(np.eye(48, 64, 16, dtype=np.uint8) * 255)
    steps = [
        {},
        {"photo": MIRRORED_PNG},
        {"depth": ("depth.png", encode_image(make_depth_mm()))},
        {"depth": ("disparity.png", encode_image(make_depth_mm()))},
        {"depth": DEPTH_PNG, "near": "dark"},
        {"depth": DEPTH_PNG, "near": "bright"},
        {"depth": DEPTH_PNG, "near": "bright", "threshold": 0.2},
        {"depth": DEPTH_PNG, "near": "bright", "threshold": 0.2, "no_refine": True},
        {"depth": DEPTH_PNG, "near": "bright", "threshold": 0.2, "no_refine": True, "mask": mask},
        {"keep": scribble},
        {"keep": scribble, "remove": mask},
        {"keep": scribble, "threshold": 1},
    ]
    responses = [post(**fields).content for fields in steps]
    assert responses == [post("/v1/predict", **fields).content for fields in steps]
    assert all(map(bytes.__ne__, responses, responses[1:], strict=False))


def make_entry_factory(size):
    return lambda: cache.CacheEntry("key", make_result(np.zeros((size, size, 3)), np.zeros((8, 8))))


def test_cache_evicts_least_recently_used_but_never_newest(monkeypatch):
    monkeypatch.setattr(cache, "_ENTRY_OVERHEAD_PIXELS", 0)
    monkeypatch.setattr(cache, "CAPACITY_PIXELS", 250)
    prediction_cache = cache.PredictionCache()
    references = {
        v: weakref.ref(prediction_cache.get_or_create(v, "key", make_entry_factory(10)).prediction)
        for v in "abac"
    }
    assert [session_id for session_id in references if references[session_id]()] == ["a", "c"]
    references["d"] = weakref.ref(
        prediction_cache.get_or_create("d", "key", make_entry_factory(100)).prediction
    )
    assert [session_id for session_id in references if references[session_id]()] == ["d"]


def test_cache_entry_expires_without_further_request(monkeypatch):
    monkeypatch.setattr(cache, "TIME_TO_LIVE_SECONDS", 0.01)
    prediction_cache, finalized = cache.PredictionCache(), threading.Event()
    weakref.finalize(
        prediction_cache.get_or_create("a", "key", make_entry_factory(10)).prediction, finalized.set
    )
    assert finalized.wait(20)
