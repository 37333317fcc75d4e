"""The response to a gated request, whose status goes out with its first bytes."""

import asyncio

from starlette.types import Send

from jevact_dsl.providers.wire import Headers

_UNBUFFERED = {b"content-type": b"text/event-stream", b"cache-control": b"no-cache", b"x-accel-buffering": b"no"}


class Output:
    """A step that sends nothing before its end keeps its true status and headers. Any other is a stream under 200."""

    def __init__(self, send: Send) -> None:
        self._send = send
        # A large write goes out in pieces, and a comment must not come between them.
        self._turn = asyncio.Lock()
        self.has_begun = False

    async def write(self, events: bytes, headers: Headers) -> None:
        """`headers` are the upstream's, if it has sent any."""
        async with self._turn:
            if not self.has_begun:
                await self._begin(
                    [*(header for header in headers if header[0] not in _UNBUFFERED), *_UNBUFFERED.items()]
                )
            await self._send({"type": "http.response.body", "body": events, "more_body": True})

    async def end(self, body: bytes, headers: Headers) -> None:
        async with self._turn:
            if not self.has_begun:
                await self._begin([(b"content-length", b"%d" % len(body)), *headers])
            await self._send({"type": "http.response.body", "body": body})

    async def keep_alive(self, seconds: float) -> None:
        """Sends comments until it is cancelled, so that no timeout ends a slow step."""
        while True:
            await asyncio.sleep(seconds)
            await self.write(b": waiting\n\n", [])

    async def _begin(self, headers: Headers) -> None:
        await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        self.has_begun = True
