"""Tells another service of each new hold, so that it can notify a person."""

import asyncio
import threading
from concurrent.futures import Future, wait

import aiohttp

from jevact_dsl.errors import InputError
from jevact_dsl.gate import Hold
from jevact_dsl.judge.llm.servers import http_address
from jevact_dsl.judge.workers import Workers
from jevact_dsl.providers.wire import json_bytes
from jevact_dsl.server.failures import log
from jevact_dsl.server.upstream import network_proxy

_SECONDS = 10
_THREADS = 8
_MOST_WAITING = 1000


class HoldWebhook:
    """A gate's `on_hold`, which POSTs the hold as JSON from a thread of its own, once.

    A webhook's URL is often its only secret, so no message quotes it.
    """

    def __init__(self, url: str) -> None:
        if http_address(url) is None:
            raise InputError("--on-hold is not a URL such as https://example.com/holds")
        self._url = url
        self._workers = Workers(_THREADS)
        self._lock = threading.Lock()
        self._unsent: dict[Future[None], str] = {}

    def __call__(self, hold: Hold) -> None:
        with self._lock:
            self._unsent = {post: id for post, id in self._unsent.items() if not post.done()}
            if len(self._unsent) >= _MOST_WAITING:
                _log_failure(hold.id, f"{_MOST_WAITING} others are waiting for it")
            else:
                self._unsent[self._workers.submit(self._send, hold)] = hold.id

    def close(self) -> None:
        """Gives the holds that are still unsent a last few seconds."""
        for post in wait(self._unsent, _SECONDS).not_done:
            post.cancel()
            _log_failure(self._unsent[post], "the server stopped first")

    def _send(self, hold: Hold) -> None:
        try:
            status = asyncio.run(self._post(json_bytes(hold.to_dict())))
        except Exception as error:
            _log_failure(hold.id, type(error).__name__)
        else:
            if status >= 300:
                _log_failure(hold.id, f"HTTP {status}")

    async def _post(self, body: bytes) -> int:
        async with aiohttp.request(
            "POST",
            self._url,
            data=body,
            headers={"content-type": "application/json"},
            allow_redirects=False,
            proxy=network_proxy(self._url),
            timeout=aiohttp.ClientTimeout(total=_SECONDS),
        ) as response:
            return response.status


def _log_failure(hold_id: str, cause: str) -> None:
    log.error("the webhook was not told of the hold %s: %s", hold_id, cause)
