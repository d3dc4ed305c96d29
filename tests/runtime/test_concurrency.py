"""The use of one `Predictor` from several processes and threads."""

import os
import pickle
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import file_builders as builders
import numpy as np
import onnxruntime
import pytest
from result_builders import draw_disc, make_result, write_model

from depthsal import Predictor
from depthsal.segmentation.matting.refiner import Refiner


def test_pickled_predictor_works_in_another_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    predictor = Predictor(write_model("toy.onnx"), threads=1)
    content = pickle.dumps(predictor)
    monkeypatch.chdir("..")
    copy = pickle.loads(content)
    assert copy.threads == 1
    np.testing.assert_array_equal(
        copy(builders.make_rgb()).saliency, predictor(builders.make_rgb()).saliency
    )


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the system cannot fork")
def test_forked_child_can_use_replace_and_free_predictor():
    program = """
import os, signal, sys, numpy as np, depthsal
image = np.random.default_rng(0).integers(0, 255, (48, 64, 3), np.uint8)
predictor, unused = (depthsal.Predictor("fast", threads=2) for _ in range(2))
expected = predictor(image).saliency
if not os.fork():
    signal.alarm(60)
    assert np.allclose(predictor(image).saliency, expected, atol=1e-4)
    predictor = depthsal.Predictor("fast", threads=2)
    assert np.allclose(predictor(image).saliency, expected, atol=1e-4)
    sys.exit()
sys.exit(os.wait()[1] != 0)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_directml_calls_are_serialized(tmp_path, monkeypatch):
    run_lock = threading.Lock()

    class FakeDirectMlSession(onnxruntime.InferenceSession):
        def __init__(self, model, options, _):
            super().__init__(model, options, ["CPUExecutionProvider"])

        def get_providers(self):
            return ["DmlExecutionProvider"]

        def run(self, *arguments):
            assert run_lock.acquire(blocking=False)
            time.sleep(0.02)
            run_lock.release()
            return super().run(*arguments)

    providers = ["DmlExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: providers)
    monkeypatch.setattr(onnxruntime, "InferenceSession", FakeDirectMlSession)
    predictor = Predictor(write_model(tmp_path / "toy.onnx"), device="dml")
    with ThreadPoolExecutor(4) as pool:
        assert all(result.found for result in pool.map(predictor, [builders.make_rgb()] * 8))


def test_threads_run_refiner_concurrently():
    barrier = threading.Barrier(2, timeout=60)

    def network(rgb, depth, coarse):
        barrier.wait()
        return coarse

    refiner, image = Refiner(network, Predictor("fast").refiner.inputs), np.zeros((40, 40, 3))
    results = [make_result(image, draw_disc((40, 40), 0.3), refiner=refiner) for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda result: result.mask[20, 20], results)) == [True, True]
