"""Limits on concurrency, body size and upload time, which bound the service's memory."""

import asyncio
from dataclasses import dataclass

from fastapi import HTTPException
from fastapi.responses import JSONResponse
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

UPLOAD_TIMEOUT_SECONDS = 30
"""The initial deadline of an upload, and the longest pause between two of its chunks."""
MIN_UPLOAD_BYTES_PER_SECOND = 250_000
"""The slowest accepted upload rate: each chunk extends the deadline by its size over this rate."""


@dataclass(frozen=True)
class Limits:
    """The values of `depthsal serve --jobs`, `--queue` and `--max-megabytes`."""

    jobs: int
    queue: int
    megabytes: int


class RequestLimiter:
    """ASGI middleware that rejects a POST if the queue is full or its body is too large or slow."""

    def __init__(self, app: ASGIApp, limits: Limits) -> None:
        self._app, self._max_megabytes = app, limits.megabytes
        self._slots = asyncio.Semaphore(limits.jobs + limits.queue)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST":
            await self._app(scope, receive, send)
        elif self._slots.locked():
            body = {"detail": "the queue is full; retry later"}
            await JSONResponse(body, 503, {"Retry-After": "1"})(scope, receive, send)
        else:
            content_length = int(Headers(scope=scope).get("content-length", 0))
            async with self._slots:
                await self._app(scope, self._wrap_receive(receive, content_length), send)

    def _validate_size(self, byte_count: int) -> None:
        if byte_count > self._max_megabytes * 10**6:
            raise HTTPException(413, f"the upload exceeds the limit of {self._max_megabytes} MB")

    def _wrap_receive(self, receive: Receive, content_length: int) -> Receive:
        clock = asyncio.get_running_loop().time
        deadline, received_bytes, is_complete = clock() + UPLOAD_TIMEOUT_SECONDS, 0, False

        async def receive_within_limits() -> Message:
            nonlocal deadline, received_bytes, is_complete
            if is_complete:  # The only remaining message is http.disconnect.
                return await receive()
            self._validate_size(content_length)
            try:
                async with asyncio.timeout_at(min(deadline, clock() + UPLOAD_TIMEOUT_SECONDS)):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(
                    408,
                    f"the upload timed out: the limit is {UPLOAD_TIMEOUT_SECONDS} seconds, plus "
                    f"one for each {MIN_UPLOAD_BYTES_PER_SECOND // 1000} kB",
                ) from None
            chunk_bytes, is_complete = len(message.get("body", b"")), not message.get("more_body")
            deadline += chunk_bytes / MIN_UPLOAD_BYTES_PER_SECOND
            received_bytes += chunk_bytes
            self._validate_size(received_bytes)
            return message

        return receive_within_limits
