"""A judge behind a `/v1/systemone` server. No reply is taken on trust."""

import asyncio
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import httpx2
from pydantic import BaseModel, NonNegativeInt, ValidationError
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, stop_after_attempt, wait_exponential_jitter

from jevact_dsl.judge import JudgeError, Question, Reply, State
from jevact_dsl.judge.llm.servers import may_pass, read_key, refusal, server_address
from jevact_dsl.judge.systemone import read_models, read_reply, request_body
from jevact_dsl.judge.traits import Traits
from jevact_engines.kev.releases import RELEASES, SHORTEST_CONTEXT
from jevact_engines.remote import RemoteJudge, batches, joined

_HOSTED = ("https", "api.typesafe.ai")
# Hosted Jev takes 32k tokens for the state and one question.
_CONTEXT_TOKENS = 30_000
# Ollama refuses a request of more than 64 KiB, or of more than 64 questions.
_OLLAMA_CONTEXT_TOKENS = 20_000
_OLLAMA_QUESTIONS = 64
# The part of llama.cpp's context that is kept for a question.
_QUESTION_TOKENS = 1024
_KEV = "kev-latest"
_LISTING_SECONDS = 5
_LONGEST_PAUSE = 10.0
_BACK_OFF = wait_exponential_jitter(0.5, _LONGEST_PAUSE, jitter=0.25)


class _PassingError(JudgeError):
    """A failure that is worth another try, after the `pause` that the server asked for, if any."""

    def __init__(self, message: str, pause: float | None = None) -> None:
        super().__init__(message)
        self.pause = pause


class _Meta(BaseModel):
    n_ctx: NonNegativeInt = 0
    n_params: NonNegativeInt = 0


class _Listed(BaseModel):
    id: str
    meta: _Meta | None = None
    """Only from llama.cpp."""


class _Listing(BaseModel):
    data: list[_Listed]


class SystemOneJudge(RemoteJudge[httpx2.AsyncClient]):
    """Sends a state and its questions to a server, whose model list gives the model's name and context."""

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
        self._stated_model = model or ("jev-latest" if hosted else None)
        self._model = self._stated_model or _KEV
        self._most_questions: int | None = None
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
        replies = []
        for batch in batches(questions, self._most_questions or len(questions) or 1):
            body = request_body(state, batch, self._model, with_layout=self._is_jevact)
            replies.append(read_reply(_json(await self._post(client, body)), batch))
        return joined(replies)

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
            if listed := _listed_model(listing, self._stated_model):
                self._model, self._most_questions = self._stated_model or listed.id, _OLLAMA_QUESTIONS
            self.context_tokens = self._stated_context or _kev_context(listing, listed) or self.context_tokens
            self._described = not may_pass(response.status_code)

    async def _post(self, client: httpx2.AsyncClient, body: dict[str, Any]) -> httpx2.Response:
        retrying = AsyncRetrying(
            retry=retry_if_exception_type(_PassingError),
            stop=stop_after_attempt(self._retries + 1),
            wait=_pause,
            reraise=True,
        )
        async with self._slots:
            return await retrying(self._post_once, client, body)

    async def _post_once(self, client: httpx2.AsyncClient, body: dict[str, Any]) -> httpx2.Response:
        try:
            async with asyncio.timeout(self._timeout):
                response = await client.post(f"{self._base}/v1/systemone", json=body)
        except TimeoutError as error:
            raise _PassingError(f"{self._base} failed: no reply in {self._timeout:g} s") from error
        except httpx2.HTTPError as error:
            raise _PassingError(f"{self._base} failed: {str(error) or type(error).__name__}") from error
        if response.is_success:
            return response
        failure = f"{self._base} failed: {refusal(response.status_code, _json(response), self._key)}"
        pause = _asked_pause(response)
        if may_pass(response.status_code) and (pause or 0) <= _LONGEST_PAUSE:
            raise _PassingError(failure, pause)
        raise JudgeError(failure)


def _json(response: httpx2.Response) -> Any:
    with suppress(ValueError, RecursionError):
        return response.json()
    return None


def _asked_pause(response: httpx2.Response) -> float | None:
    for header, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            return max(0, float(response.headers[header]) * unit)
    return None


def _pause(attempt: RetryCallState) -> float:
    match attempt.outcome and attempt.outcome.exception():
        case _PassingError(pause=float() | int() as asked):
            return asked
    return _BACK_OFF(attempt)


def _listed_model(listing: Any, wanted: str | None) -> _Listed | None:
    """The entry to use from llama.cpp's or Ollama's model list, which have the form of OpenAI's."""
    try:
        models = _Listing.model_validate(listing).data
    except ValidationError:
        return None
    if len(models) == 1 and models[0].meta:
        # llama.cpp with one model, which answers to any name.
        return models[0]
    name = wanted or _KEV
    named = [model for model in models if model.id in (name, f"{name}:latest")]
    if named or wanted:
        return next(iter(named), None)
    kevs = [model for model in models if re.search(r"(?i)(?<![a-z])kev(?![a-z])", model.id)]
    if len(kevs) > 1:
        names = ", ".join(model.id for model in kevs)
        raise JudgeError(f"the server has several Kev models ({names}); choose one with `model` in a profile")
    return next(iter(kevs), None)


def _kev_context(listing: Any, listed: _Listed | None) -> int | None:
    """These servers take far longer states than the smaller models were validated on."""
    match listing:
        case {"models": [{"base": str(base)}, *_]}:
            return _validated_context(base)
    if listed is None:
        return None
    if listed.meta is None:
        return min(_validated_context(listed.id), _OLLAMA_CONTEXT_TOKENS)
    is_largest = listed.meta.n_params > 2 * RELEASES["kev9b"].parameters
    validated = RELEASES["kev27b"].context_tokens if is_largest else SHORTEST_CONTEXT
    served = listed.meta.n_ctx
    return min(validated, served - min(_QUESTION_TOKENS, served // 4)) if served else validated


def _validated_context(name: str) -> int:
    return RELEASES["kev27b"].context_tokens if "27b" in name.lower() else SHORTEST_CONTEXT
