"""The connection to the agent's model. Credentials go to its one address, and into no message."""

import os
import re
import ssl
import time
import urllib.request
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import lru_cache
from types import SimpleNamespace
from typing import Any
from urllib.parse import quote, urlsplit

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


@dataclass(slots=True)
class Incoming:
    """The upstream's reply, as it arrives."""

    status: int
    headers: Headers
    _content: aiohttp.StreamReader
    _size: int = 0

    async def next_part(self) -> bytes:
        """Empty at the end."""
        part = await self._content.readany()
        self._size += len(part)
        if self._size > limits.UPSTREAM_REPLY_BYTES:
            raise unusable_reply(f"it is larger than the limit of {limits.UPSTREAM_REPLY_BYTES // limits.MEBIBYTE} MiB")
        return part

    async def whole(self) -> bytes:
        parts = []
        while not self._content.at_eof():
            parts.append(await self.next_part())
        return b"".join(parts)


class Upstream:
    """Make and close it on the loop that uses it."""

    def __init__(self, url: str, settings: Settings) -> None:
        self._base = URL(url).with_fragment(None)
        self._key, self._seconds = settings.upstream_key, settings.upstream_seconds
        self._dropped = _NOT_FORWARDED | _CREDENTIALS if self._key else _NOT_FORWARDED
        reuse = aiohttp.TraceConfig()
        reuse.on_connection_reuseconn.append(_note_reuse)
        self._kept = self._session(url, aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS), reuse)
        self._fresh = self._session(url, aiohttp.TCPConnector(limit=0, force_close=True))

    def _session(
        self, url: str, connector: aiohttp.TCPConnector, *traces: aiohttp.TraceConfig
    ) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=connector,
            timeout=aiohttp.ClientTimeout(total=self._seconds, sock_connect=_CONNECT_SECONDS),
            # One client's cookies must not be sent for another.
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=network_proxy(url),
            trace_configs=list(traces),
        )

    async def close(self) -> None:
        await self._kept.close()
        await self._fresh.close()

    @asynccontextmanager
    async def open(self, request: Outgoing) -> AsyncIterator[Incoming]:
        """A successful reply, as it arrives. Anything else raises a `Failure`. Leaving early cuts the connection."""
        try:
            async with await self._send(request) as response:
                lowered = [(name.lower(), value) for name, value in response.raw_headers]
                reply = Incoming(response.status, [h for h in lowered if h[0] not in _NOT_RELAYED], response.content)
                if reply.status >= 300:
                    raise await self._refusal(reply)
                yield reply
        except (aiohttp.ClientError, TimeoutError) as error:
            failure = self._broken(error)
            log.warning("%s", failure)
            raise failure from None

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
        reuse: dict[str, float] = {}
        try:
            return await self._kept.request(request.method, url, trace_request_ctx=reuse, **options)
        except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, aiohttp.ClientConnectionResetError):
            if not reuse or time.monotonic() - reuse["at"] > _STALE_WITHIN_SECONDS:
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
        """aiohttp's own messages quote the URL, whose query may hold a key."""
        if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
            return Failure(502, "upstream_unreachable", f"cannot connect to the upstream: {_cause(error)}")
        if isinstance(error, TimeoutError):
            return Failure(504, "upstream_timeout", f"the upstream took more than {self._seconds:g} s")
        return Failure(502, "upstream_cut", f"the upstream's reply broke off ({type(error).__name__})")


async def _note_reuse(_session: aiohttp.ClientSession, trace: SimpleNamespace, _event: object) -> None:
    trace.trace_request_ctx["at"] = time.monotonic()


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
