"""A stream that has nothing to send until its step is over."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from jevact_dsl.providers.wire import event
from jevact_dsl.server.failures import as_failure

_HEADERS = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")]


async def kept_alive(step: Coroutine[Any, Any, Response], seconds: float) -> Response:
    """A quick step keeps its true status and headers. A slow one sends comments, so that no timeout ends it."""
    task = asyncio.create_task(step)
    try:
        await asyncio.wait([task], timeout=seconds)
    except BaseException:
        abandon(task)
        raise
    return task.result() if task.done() else _Waiting(task, seconds)


def abandon(task: asyncio.Task[Any]) -> None:
    """Cancels it. If it has failed already, asyncio does not log that."""
    task.cancel()
    task.add_done_callback(lambda done: done.cancelled() or done.exception())


class _Waiting(Response):
    def __init__(self, step: asyncio.Task[Response], seconds: float) -> None:
        super().__init__()
        self._step, self._seconds = step, seconds

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
            while not self._step.done():
                await send({"type": "http.response.body", "body": b": waiting\n\n", "more_body": True})
                await asyncio.wait([self._step], timeout=self._seconds)
            await send({"type": "http.response.body", "body": self._events()})
        finally:
            abandon(self._step)

    def _events(self) -> bytes:
        try:
            return bytes(self._step.result().body)
        except Exception as error:
            return event({"error": as_failure(error).error})
