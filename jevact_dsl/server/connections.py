"""Limits for a client's connection, which uvicorn would keep for ever if the client stopped sending or reading."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

IDLE_SECONDS = 75
"""For the next request's headers. Longer than load balancers keep an idle connection, so that no request is dropped."""

STALLED_SECONDS = 60
"""For a client to take more of its reply."""

_HEADER_BYTES = 1 << 20


class TimedConnection(HttpToolsProtocol):
    """An HTTP connection that is cut when a deadline passes. Closing it would wait for the client to read the rest."""

    _awaiting_headers: asyncio.TimerHandle | None = None
    _awaiting_reader: asyncio.TimerHandle | None = None
    _header_bytes: int | None = None
    """How much has come, while a request's headers are unfinished."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._awaiting_headers = self._cut_after(IDLE_SECONDS)

    def data_received(self, data: bytes | memoryview) -> None:
        super().data_received(data)
        if self._header_bytes is not None:
            self._header_bytes += len(data)
            if self._header_bytes > _HEADER_BYTES:
                self.transport.abort()

    def on_message_begin(self) -> None:
        self._header_bytes = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        _cancel(self._awaiting_headers)
        super().on_headers_complete()

    def on_response_complete(self) -> None:
        # uvicorn's own timer ends at the first byte that arrives, whether or not a request follows.
        if not self.pipeline:
            self._awaiting_headers = self._cut_after(IDLE_SECONDS)
        super().on_response_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._awaiting_reader = self._cut_after(STALLED_SECONDS)

    def resume_writing(self) -> None:
        _cancel(self._awaiting_reader)
        super().resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        _cancel(self._awaiting_headers)
        _cancel(self._awaiting_reader)
        super().connection_lost(exc)

    def _cut_after(self, seconds: float) -> asyncio.TimerHandle:
        return self.loop.call_later(seconds, self.transport.abort)


def _cancel(timer: asyncio.TimerHandle | None) -> None:
    if timer:
        timer.cancel()
