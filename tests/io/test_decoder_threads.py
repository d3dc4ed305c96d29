"""Every interface limits the image decoder to the predictor's thread count."""

import numpy as np
import pytest
from fastapi.testclient import TestClient
from file_builders import encode_image
from PIL import AvifImagePlugin

from depthsal import Predictor
from depthsal.batch import runner
from depthsal.web.app import create_app
from depthsal.web.limits import Limits

AVIF = encode_image(np.zeros((48, 64, 3), np.uint8), "AVIF")


@pytest.fixture
def thread_counts(monkeypatch):
    """The thread count passed to each AVIF decoder, whose default is patched to 5."""
    counts, decoder = [], AvifImagePlugin._avif.AvifDecoder
    monkeypatch.setattr(AvifImagePlugin, "DEFAULT_MAX_THREADS", 5)
    monkeypatch.setattr(
        AvifImagePlugin._avif, "AvifDecoder", lambda *a: counts.append(a[-1]) or decoder(*a)
    )
    return counts


def test_predictor_limits_decoder_threads_per_call(thread_counts):
    for threads in (1, None):
        Predictor("fast", threads=threads)(AVIF)
    assert thread_counts == [1, 5]


def test_batch_jobs_divide_cores_among_decoders(thread_counts, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "count_available_cores", lambda: 6)
    (tmp_path / "in").mkdir()
    for name in "ab":
        (tmp_path / "in" / f"{name}.avif").write_bytes(AVIF)
    assert cli("predict", tmp_path / "in", "-o", tmp_path / "out", "--model", "fast")[0] == 0
    assert thread_counts == [3, 3]


def test_web_service_limits_decoder_threads(thread_counts):
    app = create_app({"fast": Predictor("fast", threads=2)}, Limits(jobs=1, queue=1, megabytes=1))
    assert TestClient(app).post("/v1/predict", files={"photo": AVIF}).status_code == 200
    assert thread_counts == [2]


def test_predictor_limits_heic_decoder_threads(reference_data, monkeypatch):
    heif = pytest.importorskip("pillow_heif")
    counts, load = [], heif.heif._pillow_heif.load_file
    monkeypatch.setattr(
        heif.heif._pillow_heif, "load_file", lambda *a: counts.append(a[1]) or load(*a)
    )
    Predictor("fast", threads=1)(*(reference_data / "sensors" / "iphone_heic").iterdir())
    assert set(counts) == {1}
