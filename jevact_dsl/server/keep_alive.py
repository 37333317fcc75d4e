"""A stream that has nothing to send until its step is over."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from jevact_dsl.server.failures import as_failure
from jevact_dsl.server.wire import event

_HEADERS = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")]


class KeptAlive(Response):
    """A quick step keeps its true status and headers. A slow one sends comments, so that no timeout ends it."""

    def __init__(self, step: Callable[[], Coroutine[Any, Any, Response]], seconds: float) -> None:
        super().__init__()
        self._step, self._seconds = step, seconds

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        step = asyncio.create_task(self._step())
        try:
            if await self._ends_soon(step):
                return await step.result()(scope, receive, send)
            await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
            while not step.done():
                await send({"type": "http.response.body", "body": b": waiting\n\n", "more_body": True})
                await self._ends_soon(step)
            await send({"type": "http.response.body", "body": _events(step)})
        finally:
            step.cancel()

    async def _ends_soon(self, step: asyncio.Task[Response]) -> bool:
        await asyncio.wait([step], timeout=self._seconds)
        return step.done()


def _events(step: asyncio.Task[Response]) -> bytes:
    try:
        return bytes(step.result().body)
    except Exception as error:
        return event({"error": as_failure(error).error})
