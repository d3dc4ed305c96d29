"""The request queue, with a predictor that blocks until the test releases it."""

import asyncio
import threading

import httpx2
import pytest
from file_builders import encode_image, make_rgb

from depthsal import Predictor
from depthsal.web import limits
from depthsal.web.app import create_app

FILES = {"photo": encode_image(make_rgb())}


class BlockingPredictor(Predictor):
    def __init__(self, model):
        super().__init__(model)
        self.call_count, self.called, self.released = 0, threading.Event(), threading.Event()

    def predict_scene(self, *args, **options):
        self.call_count += 1
        self.called.set()
        assert self.released.wait(20)
        return super().predict_scene(*args, **options)


@pytest.fixture
def anyio_backend():
    return "asyncio"


def create_client(predictor, queue):
    app = create_app({"toy": predictor}, limits.Limits(jobs=1, queue=queue, megabytes=1))
    return httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://localhost")


@pytest.mark.anyio
async def test_full_queue_returns_503_serves_health_and_recovers(toy_model):
    predictor = BlockingPredictor(toy_model)
    async with create_client(predictor, queue=2) as client:
        posts = [asyncio.create_task(client.post("/v1/predict", files=FILES)) for _ in range(4)]
        rejected = await next(asyncio.as_completed(posts))
        assert (rejected.status_code, rejected.headers["Retry-After"]) == (503, "1")
        await asyncio.to_thread(predictor.called.wait, 20)
        assert (await client.get("/health")).status_code == 200
        assert (predictor.call_count, sum(post.done() for post in posts)) == (1, 1)
        predictor.released.set()
        assert sorted(r.status_code for r in await asyncio.gather(*posts)) == [200, 200, 200, 503]
        assert (await client.post("/v1/predict", files=FILES)).status_code == 200


@pytest.mark.anyio
async def test_timed_out_and_failed_requests_release_slot(toy_model, monkeypatch):
    async def stream_stalled_body():
        yield b"--b\r\n"
        await asyncio.sleep(20)

    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    async with create_client(Predictor(toy_model), queue=0) as client:
        with monkeypatch.context() as patch:
            patch.setattr(limits, "UPLOAD_TIMEOUT_SECONDS", 0.01)
            response = await client.post(
                "/v1/predict", content=stream_stalled_body(), headers=headers
            )
        assert response.status_code == 408
        assert (await client.post("/v1/predict", files={"photo": b"text"})).status_code == 422
        assert (await client.post("/v1/predict", files=FILES)).status_code == 200


@pytest.mark.anyio
async def test_slow_upload_times_out(toy_model, monkeypatch):
    async def stream_slow_body():
        yield b'--b\r\nContent-Disposition: form-data; name="photo"; filename="a"\r\n\r\n'
        for _ in range(2000):
            await asyncio.sleep(0.002)
            yield b"x"

    monkeypatch.setattr(limits, "UPLOAD_TIMEOUT_SECONDS", 0.2)
    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    async with create_client(Predictor(toy_model), queue=0) as client:
        response = await client.post("/v1/predict", content=stream_slow_body(), headers=headers)
    assert response.status_code == 408


@pytest.mark.anyio
async def test_disconnected_requests_are_removed_from_queue(toy_model):
    predictor = BlockingPredictor(toy_model)
    app = create_app({"toy": predictor}, limits.Limits(jobs=1, queue=4, megabytes=1))
    request = httpx2.Request("POST", "http://localhost/v1/predict", files=FILES)
    scope = {"type": "http", "method": "POST", "path": "/v1/predict", "query_string": b""}
    scope["headers"] = [(name.lower(), value) for name, value in request.headers.raw]

    async def post_and_disconnect():
        messages = iter([{"type": "http.request", "body": request.read()}])

        async def receive():
            return next(messages, {"type": "http.disconnect"})

        await app(dict(scope), receive, asyncio.Queue().put)

    transport = httpx2.ASGITransport(app)
    async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as client:
        first = asyncio.create_task(client.post("/v1/predict", files=FILES))
        await asyncio.to_thread(predictor.called.wait, 20)
        await asyncio.gather(*(post_and_disconnect() for _ in range(4)))
        predictor.released.set()
        assert (await first).status_code == 200
        assert (await client.post("/v1/predict", files=FILES)).status_code == 200
    assert predictor.call_count == 2
