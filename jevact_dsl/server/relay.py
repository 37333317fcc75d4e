"""A request that is passed to the upstream, and its reply back, as they come."""

from collections.abc import Callable

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from jevact_dsl.server.upstream import Outgoing, Upstream


class Relayed(Response):
    """A response that is the upstream's own, unchecked."""

    def __init__(
        self, upstream: Upstream, request: Outgoing, afterwards: Callable[[bytes], None] | None = None
    ) -> None:
        """`afterwards` gets as much of a successful reply as the client was sent."""
        super().__init__()
        self._upstream, self._request, self._afterwards = upstream, request, afterwards

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        kept = []
        try:
            with await self._upstream.open(self._request) as reply:
                await send({"type": "http.response.start", "status": reply.status, "headers": reply.headers})
                while part := await reply.next_part():
                    if self._afterwards:
                        kept.append(part)
                    await send({"type": "http.response.body", "body": part, "more_body": True})
            await send({"type": "http.response.body", "body": b""})
        finally:
            # A client may hang up as soon as it has read `[DONE]`, which cancels the above.
            if self._afterwards and kept:
                self._afterwards(b"".join(kept))
