"""A judge behind a `/v1/systemone` server. No reply is taken on trust."""

import asyncio
import random
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import httpx2

from jevact_dsl.judge import JudgeError, Question, Reply, State
from jevact_dsl.judge.systemone import read_models, read_reply, request_body
from jevact_dsl.judge.traits import Traits
from jevact_engines.kev.releases import RELEASES, SHORTEST_CONTEXT
from jevact_engines.remote import RemoteJudge, read_key, refusal, server_address

_HOSTED = ("https", "api.typesafe.ai")
# Hosted Jev takes 32k tokens for the state and one question.
_CONTEXT_TOKENS = 30_000
_LISTING_SECONDS = 5
_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 10.0


class SystemOneJudge(RemoteJudge[httpx2.AsyncClient]):
    def __init__(
        self,
        url: str,
        model: str | None,
        api_key_env: str | None,
        context_tokens: int | None,
        concurrency: int,
        timeout: float,
        retries: int,
    ) -> None:
        super().__init__(concurrency)
        address = server_address(url)
        hosted = (address.scheme, address.hostname) == _HOSTED
        variable = api_key_env or ("TYPESAFE_API_KEY" if hosted else None)
        self.name = f"systemone:{url}"
        self.context_tokens = context_tokens or _CONTEXT_TOKENS
        self._stated_context = context_tokens
        self._key = read_key(variable) if variable else None
        self._base = url.rstrip("/").removesuffix("/v1/systemone").removesuffix("/v1")
        self._model = model or ("jev-latest" if hosted else "kev-latest")
        self._timeout, self._retries = timeout, retries
        self._described = self._is_jevact = False
        # A server that is not up yet fails the checks that need it, not the program that starts beside it.
        self._submit(self._describe).result()

    def _connect(self) -> httpx2.AsyncClient:
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=self._concurrency)
        return httpx2.AsyncClient(headers=headers, limits=limits, timeout=None, follow_redirects=False)

    async def _disconnect(self, client: httpx2.AsyncClient) -> None:
        await client.aclose()

    async def _answer(self, client: httpx2.AsyncClient, state: State, questions: Mapping[str, Question]) -> Reply:
        if not self._described:
            assumed = Traits.of(self)
            await self._describe(client)
            if Traits.of(self) != assumed:
                raise JudgeError(f"{self._base} has only now said what its judge reads; check again")
        body = request_body(state, questions, self._model, with_layout=self._is_jevact)
        async with self._slots:
            return read_reply(_json(await self._post(client, body)), questions)

    async def _describe(self, client: httpx2.AsyncClient) -> None:
        """Take on the scopes, context and thresholds of the server's judge, as far as it tells them."""
        with suppress(httpx2.HTTPError, TimeoutError):
            async with asyncio.timeout(min(self._timeout, _LISTING_SECONDS)):
                # Without the header, jevact's proxy lists its upstream's models.
                response = await client.get(f"{self._base}/v1/models", headers={"X-Jevact-Models": "judge"})
            listing = _json(response)
            if traits := read_models(listing):
                traits.give_to(self)
                self._is_jevact = True
            self.context_tokens = self._stated_context or _kev_context(listing) or self.context_tokens
            self._described = not _may_pass(response)

    async def _post(self, client: httpx2.AsyncClient, body: dict[str, Any]) -> httpx2.Response:
        attempt = 0
        while True:
            pause = min(_FIRST_PAUSE * 2**attempt, _LONGEST_PAUSE) * random.uniform(0.75, 1)
            try:
                async with asyncio.timeout(self._timeout):
                    response = await client.post(f"{self._base}/v1/systemone", json=body)
            except TimeoutError:
                failure, retry = f"no reply in {self._timeout:g} s", True
            except httpx2.HTTPError as error:
                failure, retry = str(error) or type(error).__name__, True
            else:
                if response.is_success:
                    return response
                pause = _asked_pause(response, pause)
                failure = refusal(response.status_code, _json(response), self._key)
                retry = _may_pass(response) and pause <= _LONGEST_PAUSE
            if not retry or attempt == self._retries:
                raise JudgeError(f"{self._base} failed: {failure}")
            attempt += 1
            await asyncio.sleep(pause)


def _json(response: httpx2.Response) -> Any:
    with suppress(ValueError, RecursionError):
        return response.json()
    return None


def _may_pass(response: httpx2.Response) -> bool:
    return response.status_code in (408, 429) or (response.is_server_error and response.status_code != 501)


def _asked_pause(response: httpx2.Response, otherwise: float) -> float:
    for header, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            return max(0, float(response.headers[header]) * unit)
    return otherwise


def _kev_context(listing: Any) -> int | None:
    """Kev's server takes far longer states than its smaller models were validated on."""
    match listing:
        case {"models": [{"base": str(base)}, *_]}:
            return RELEASES["kev27b"].context_tokens if "27B" in base else SHORTEST_CONTEXT
    return None
