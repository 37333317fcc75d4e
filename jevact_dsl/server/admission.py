"""Middleware that checks the key, bounds the requests under way, and cancels those whose client has gone."""

import asyncio
from functools import partial

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from jevact_dsl import limits
from jevact_dsl.providers.failures import Failure
from jevact_dsl.server.access import admit
from jevact_dsl.server.failures import as_failure
from jevact_dsl.server.metrics import Metrics
from jevact_dsl.server.offloading import BODY, wait_for_thread
from jevact_dsl.server.requests import api_of
from jevact_dsl.server.responses import failure_response
from jevact_dsl.server.settings import Settings

_OPEN_PATHS = ("/healthz", "/docs", "/openapi.json")
_OPEN_FOLDER = "/static-offline-docs/"
_CLIENT_GONE = 499
# The server takes a piece of a reply only once the client has read those before it.
_PIECE_BYTES = 64 * 1024
# By then the request has gone to the upstream or has been answered, so neither waits for the watcher to start.
_WATCH_AFTER_SECONDS = 0.003


class Admission:
    """A request counts against the bounds until its work has ended and its client has taken the reply."""

    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self._settings, self._metrics = settings, metrics
        self._requests = self._bytes = 0
        metrics.in_flight.set_function(lambda: self._requests)

    def around(self, app: ASGIApp) -> ASGIApp:
        """The application behind these checks. All that are put behind them share the bounds."""
        return partial(self._serve, app)

    async def _serve(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or _is_open(scope):
            return await app(scope, receive, send)
        exchange = _Exchange(receive, send)
        try:
            admit(scope, self._settings)
            # An overloaded server is the one whose metrics are wanted.
            await (app(scope, receive, exchange.send) if _is_scrape(scope) else self._bounded(app, scope, exchange))
        except Exception as error:
            await exchange.fail(scope, error)
        finally:
            self._metrics.count_request(scope["path"], exchange.status or _CLIENT_GONE)

    async def _bounded(self, app: ASGIApp, scope: Scope, exchange: "_Exchange") -> None:
        headers = dict(scope["headers"])
        _check_size(int(headers.get(b"content-length", 0)))
        if headers.get(b"content-encoding", b"identity").lower() != b"identity":
            raise Failure(415, "compressed_request", "the request is compressed; send it as plain JSON")
        if self._requests >= self._settings.max_requests:
            raise _busy(f"{self._requests} requests")
        self._requests += 1
        held = 0
        try:
            parts = []
            while not exchange.received:
                part = await exchange.next_part(self._settings.body_seconds)
                if part is None:
                    return
                parts.append(part)
                held += len(part)
                self._bytes += len(part)
                _check_size(held)
                if self._bytes > limits.REQUEST_BYTES_IN_FLIGHT:
                    raise _busy(f"{limits.REQUEST_BYTES_IN_FLIGHT // limits.MEBIBYTE} MiB of requests")
            scope[BODY] = b"".join(parts)
            parts.clear()
            try:
                await exchange.run_while_wanted(app, scope)
            except Exception as error:
                # An upstream's error may be as large as any reply.
                await exchange.fail(scope, error)
            await wait_for_thread(scope)
        finally:
            self._requests -= 1
            self._bytes -= held


class _Exchange:
    """One request's two directions."""

    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive, self._send = receive, send
        self._deadline: float | None = None
        self._answered = False
        self.received = False
        self.status: int | None = None

    async def next_part(self, seconds: float) -> bytes | None:
        """None if the client has gone. All of the parts must come within `seconds`."""
        self._deadline = self._deadline or asyncio.get_running_loop().time() + seconds
        try:
            async with asyncio.timeout_at(self._deadline):
                message = await self._receive()
        except TimeoutError:
            problem = f"the request's body took more than {seconds:g} s to arrive"
            raise Failure(408, "request_timeout", problem) from None
        self.received = not message.get("more_body")
        return message.get("body", b"") if message["type"] == "http.request" else None

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            await self._send(message)
            return
        body = message.get("body", b"")
        start = 0
        while len(body) - start > _PIECE_BYTES:
            await self._send({**message, "body": body[start : start + _PIECE_BYTES], "more_body": True})
            start += _PIECE_BYTES
        self._answered = not message.get("more_body")
        await self._send({**message, "body": body[start:]})

    async def fail(self, scope: Scope, error: Exception) -> None:
        failure = as_failure(error)
        # Once a status has gone, the server cuts the connection of a reply that is left unfinished.
        if self.status is None:
            await failure_response(failure, api_of(scope))(scope, self._receive, self.send)

    async def run_while_wanted(self, app: ASGIApp, scope: Scope) -> None:
        async def watch() -> None:
            # With the body read, the only message left is that the client has gone or has its whole reply.
            await self._receive()
            if not self._answered:
                wanted.reschedule(0)

        def start_watching() -> None:
            watchers.append(asyncio.create_task(watch()))

        wanted = asyncio.timeout(None)
        timer = asyncio.get_running_loop().call_later(_WATCH_AFTER_SECONDS, start_watching)
        watchers: list[asyncio.TimerHandle | asyncio.Task[None]] = [timer]
        try:
            async with wanted:
                await app(scope, self._receive, self.send)
        except TimeoutError:
            if not wanted.expired():
                raise
        finally:
            for watcher in watchers:
                watcher.cancel()


def _is_open(scope: Scope) -> bool:
    return bool(
        scope["method"] in ("GET", "HEAD") and (scope["path"] in _OPEN_PATHS or scope["path"].startswith(_OPEN_FOLDER))
    )


def _is_scrape(scope: Scope) -> bool:
    return bool(scope["path"] == "/metrics" and scope["method"] == "GET")


def _check_size(size: int) -> None:
    if size > limits.REQUEST_BYTES:
        limit = limits.REQUEST_BYTES // limits.MEBIBYTE
        raise Failure(413, "request_too_large", f"the request is larger than the limit of {limit} MiB")


def _busy(held: str) -> Failure:
    return Failure(429, "server_busy", f"the server already holds {held}; try again", [(b"retry-after", b"1")])
