"""The connection to the agent's model. Credentials go to its one address, and into no message."""

import os
import re
import ssl
import time
import urllib.request
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self
from urllib.parse import quote, urlsplit
from weakref import WeakSet

import aiohttp
from yarl import URL

from jevact_dsl import limits
from jevact_dsl.providers.api import Api
from jevact_dsl.providers.failures import Failure, UpstreamError, unusable_reply
from jevact_dsl.providers.messages import MESSAGES
from jevact_dsl.providers.wire import Headers
from jevact_dsl.server.failures import log
from jevact_dsl.server.settings import Settings, is_loopback

_OF_ONE_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization te trailer transfer-encoding upgrade "
    b"content-length content-encoding".split()
)
_NOT_FORWARDED = _OF_ONE_HOP | {b"host", b"accept-encoding", b"cookie", b"expect", b"origin"}
# `location` and `alt-svc` would show a client the way round the gate.
_NOT_RELAYED = _OF_ONE_HOP | {b"date", b"server", b"set-cookie", b"location", b"alt-svc", b"etag"}
_CREDENTIALS = frozenset({b"authorization", b"api-key", b"x-api-key"})
_ROUTE = re.compile(r"/(chat/completions|responses|messages)$")
_CONNECT_SECONDS = 10
# Servers on uvicorn drop an idle connection after 5 s.
_IDLE_SECONDS = 4
# A connection that was already closing fails at once. After a later failure the model may have done the work.
_STALE_WITHIN_SECONDS = 2
_BROKEN = (aiohttp.ClientError, TimeoutError)
_REUSED_AT: ContextVar[float | None] = ContextVar("reused_at", default=None)
"""When this task's request took a kept connection. None if it took a new one."""


@dataclass(slots=True)
class Outgoing:
    """A request for the upstream."""

    api: Api
    method: str
    path: str
    """Below the base URL, such as `/chat/completions`."""
    query: bytes
    headers: Headers
    body: bytes


class Incoming:
    """The upstream's reply, as it arrives. Leaving its `with` block before the end cuts the connection."""

    def __init__(self, response: aiohttp.ClientResponse, broken: Callable[[Exception], Failure]) -> None:
        self._response, self._broken, self._size = response, broken, 0
        self.status = response.status
        lowered = [(name.lower(), value) for name, value in response.raw_headers]
        self.headers = [header for header in lowered if header[0] not in _NOT_RELAYED]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._response.release()

    async def next_part(self) -> bytes:
        """Empty at the end."""
        try:
            part = await self._response.content.readany()
        except _BROKEN as error:
            raise self._broken(error) from None
        self._size += len(part)
        if self._size > limits.UPSTREAM_REPLY_BYTES:
            raise unusable_reply(f"it is larger than the limit of {limits.UPSTREAM_REPLY_BYTES // limits.MEBIBYTE} MiB")
        return part

    async def whole(self) -> bytes:
        parts = []
        while not self._response.content.at_eof():
            parts.append(await self.next_part())
        return b"".join(parts)


class _KeptConnections(aiohttp.TCPConnector):
    """Sets `_REUSED_AT`. aiohttp's tracing can tell that too, but it slows each stage of every request."""

    def __init__(self) -> None:
        super().__init__(limit=0, keepalive_timeout=_IDLE_SECONDS)
        self._used: WeakSet[Any] = WeakSet()

    async def connect(self, *arguments: Any, **options: Any) -> aiohttp.connector.Connection:
        _REUSED_AT.set(None)
        connection = await super().connect(*arguments, **options)
        if connection.protocol in self._used:
            _REUSED_AT.set(time.monotonic())
        else:
            self._used.add(connection.protocol)
        return connection


class Upstream:
    """Make and close it on the loop that uses it."""

    def __init__(self, url: str, settings: Settings) -> None:
        self._base = URL(url).with_fragment(None)
        self._key, self._seconds = settings.upstream_key, settings.upstream_seconds
        self._dropped = _NOT_FORWARDED | _CREDENTIALS if self._key else _NOT_FORWARDED
        self._kept = self._session(url, _KeptConnections())
        self._fresh = self._session(url, aiohttp.TCPConnector(limit=0, force_close=True))

    def _session(self, url: str, connector: aiohttp.TCPConnector) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=connector,
            timeout=aiohttp.ClientTimeout(total=self._seconds, sock_connect=_CONNECT_SECONDS),
            # One client's cookies must not be sent for another.
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=network_proxy(url),
        )

    async def close(self) -> None:
        await self._kept.close()
        await self._fresh.close()

    async def open(self, request: Outgoing) -> Incoming:
        """A successful reply, for a `with` block. Anything else raises a `Failure`."""
        try:
            reply = Incoming(await self._send(request), self._broken)
        except _BROKEN as error:
            raise self._broken(error) from None
        if reply.status >= 300:
            with reply:
                raise await self._refusal(reply)
        return reply

    async def _send(self, request: Outgoing) -> aiohttp.ClientResponse:
        """If the upstream closes a kept connection just as it is reused, the request goes once more, on a new one."""
        headers = [
            (name.decode(), value.decode(errors="replace"))
            for name, value in request.headers
            if name not in self._dropped and not name.startswith(b"x-jevact-")
        ]
        if self._key:
            headers += request.api.key_headers(self._key).items()
        url = _address(self._base, request.path, request.query, request.api is MESSAGES)
        options: dict[str, Any] = {"headers": headers, "data": request.body or None, "allow_redirects": False}
        try:
            return await self._kept.request(request.method, url, **options)
        except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, aiohttp.ClientConnectionResetError):
            reused_at = _REUSED_AT.get()
            if reused_at is None or time.monotonic() - reused_at > _STALE_WITHIN_SECONDS:
                raise
        return await self._fresh.request(request.method, url, **options)

    async def _refusal(self, reply: Incoming) -> Failure:
        if reply.status < 400:
            message = f"the upstream redirects (HTTP {reply.status}); give --upstream the address that it leads to"
            return Failure(502, "upstream_redirect", message)
        body = await reply.whole()
        return UpstreamError(
            reply.status, reply.headers, body.replace(self._key.encode(), b"***") if self._key else body
        )

    def _broken(self, error: Exception) -> Failure:
        failure = self._failure(error)
        log.warning("%s", failure)
        return failure

    def _failure(self, error: Exception) -> Failure:
        """aiohttp's own messages quote the URL, whose query may hold a key."""
        if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
            return Failure(502, "upstream_unreachable", f"cannot connect to the upstream: {_cause(error)}")
        if isinstance(error, TimeoutError):
            return Failure(504, "upstream_timeout", f"the upstream took more than {self._seconds:g} s")
        return Failure(502, "upstream_cut", f"the upstream's reply broke off ({type(error).__name__})")


def _cause(error: Exception) -> str:
    cause = error.__cause__
    if isinstance(cause, ssl.SSLError):
        return f"TLS failed ({getattr(cause, 'verify_message', cause.reason)})"
    if isinstance(cause, OSError) and cause.errno:
        return os.strerror(cause.errno) if cause.errno > 0 else str(cause.strerror)
    return "no answer"


@lru_cache(32)
def _address(base: URL, path: str, query: bytes, is_anthropics: bool) -> URL:
    root = _ROUTE.sub("", base.raw_path.rstrip("/"))
    # Anthropic's clients add `/v1` to their base URL. For others, a bare host is the usual slip for its `/v1`.
    if not root or (is_anthropics and not root.endswith("/v1")):
        root += "/v1"
    queries = "&".join(filter(None, (base.raw_query_string, query.decode(errors="replace"))))
    return URL(f"{base.origin()}{root}{quote(path, safe='/:')}{'?' if queries else ''}{queries}", encoded=True)


def network_proxy(url: str) -> str | None:
    """From HTTPS_PROXY and the like. aiohttp's `trust_env` would look on every request, and send ~/.netrc too."""
    address = urlsplit(url)
    if is_loopback(address.hostname or "") or urllib.request.proxy_bypass(address.netloc):
        return None
    return urllib.request.getproxies().get(address.scheme)
