"""Sends one prompt to a chat model and returns its text. Pydantic AI writes and reads each provider's format."""

from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from typing import Any, cast

import httpx2
from pydantic import BaseModel, Field
from pydantic_ai.exceptions import ModelConnectionError, ModelHTTPError, ModelRequestRejectedError, UserError
from pydantic_ai.messages import (
    CachePoint,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    SystemPromptPart,
    UserContent,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings

from jevact_dsl.errors import JudgeError
from jevact_dsl.judge.llm.connection import open_model
from jevact_dsl.judge.llm.servers import Server, origin, quoted, refusal

# OpenAI answers 403 to logprobs on some models.
_UNSUPPORTED = (400, 403, 422, 501)
# What a request can do without, and the words by which a server's error names each.
_OPTIONAL = {
    "temperature": ("temperature",),
    "schema": ("response_format", "json_schema", "output_config", "outputConfig"),
    "cache": ("prompt_cache", "cache_control", "cachePoint"),
    "max_tokens": ("max_tokens",),
}
# Claude needs a limit, which includes its thinking. Above 21,333, Anthropic asks that the reply be streamed.
_CLAUDE_OUTPUT_TOKENS = 20_000

_PADDING = " x" * 32
# Tokenizers average three to five.
_MOST_CHARACTERS_PER_TOKEN = 6
# Up to here, a low count is a placeholder or leaves out cached tokens.
_LOW_COUNT = 1024
# A server may keep a few tokens of its context free, or add a few to what it kept.
_SLACK = 4


class RequestRefusedError(JudgeError):
    """The server does not take this prompt, or one of its parameters."""


class UnusableReplyError(JudgeError):
    """The server replied, but with nothing that a model wrote."""


class PromptCutError(JudgeError):
    """The server cut the prompt to fit its context, and answered as if it had read all of it."""

    def __init__(self, message: str, kept: int = 0) -> None:
        super().__init__(message)
        self.kept = kept


@dataclass(frozen=True)
class ChatRequest:
    """One message for a model, and the form of reply that is wanted."""

    text: str
    instructions: str = ""
    cached: tuple[tuple[str, ...], ...] = ()
    """What comes before `text`, as blocks in at most four groups. Each ends in a mark for the provider's cache."""
    schema: dict[str, Any] | None = None
    """The reply's JSON Schema, for a provider that can enforce one."""
    steady: bool = False
    """Whether to ask for the likeliest reply, where the model allows that."""
    max_tokens: int | None = None
    top_logprobs: int = 0

    @property
    def message(self) -> str:
        return "".join(block for group in self.cached for block in group) + self.text


class Candidate(BaseModel):
    """A token that the model might have written first."""

    token: str
    # Rounding can lift a certain token just above zero, and null stands for minus infinity.
    logprob: float | None = Field(le=1e-3)


class Completion(BaseModel):
    """A model's reply, and what it cost."""

    text: str
    cut_off: bool
    refused: bool
    tokens_in: int
    """With the cached ones. 0 from a server that does not count."""
    tokens_cached: int
    tokens_written: int
    """Those that the provider put into its cache, where it counts them."""
    tokens_out: int
    first_tokens: list[Candidate]
    """Empty from a server that gives no logprobs."""


class ChatClient:
    """One model on one server. Its connections belong to the event loop that first uses them."""

    def __init__(self, server: Server, model: str, extra_body: Mapping[str, Any] | None = None) -> None:
        self._server = server
        self._stack = AsyncExitStack()
        self._extra_body = dict(extra_body or {})
        self.model = open_model(server, model, self._extra_body, self._stack)
        self.origin = origin(self.model.base_url or server.url)
        self._refused: set[str] = set()
        """The keys of `_OPTIONAL` that the server has refused."""

    async def complete(self, request: ChatRequest) -> Completion:
        """Raises `JudgeError`, or one of its kinds above."""
        completion = await self._send(request)
        if await self._was_cut(request, kept := completion.tokens_in):
            raise PromptCutError(
                f"{self.origin} cut the prompt to {kept:,} tokens, so the model did not read all of it; "
                "raise the server's context length (for Ollama, set OLLAMA_CONTEXT_LENGTH)",
                kept,
            )
        return completion

    async def close(self) -> None:
        await self._stack.aclose()

    async def _was_cut(self, request: ChatRequest, count: int) -> bool:
        """Ollama cuts a long prompt without an error, and the only sign is its count of the prompt's tokens.

        The model's tokenizer is not at hand, so a count can only raise a suspicion. The proof is a second request with
        a longer prompt: a server that cuts gives the same count again.
        """
        if self._server.is_the_makers or not _is_suspect(request.message, count):
            return False
        try:
            return (await self._send(replace(request, text=request.text + _PADDING, max_tokens=1))).tokens_in == count
        except (RequestRefusedError, UnusableReplyError):
            # A server that refuses a long prompt, or so short a reply, is not one that cuts.
            return False

    async def _send(self, request: ChatRequest) -> Completion:
        while True:
            wanted = self._wanted(request) - self._refused
            try:
                return await self._exchange(request, wanted)
            except RequestRefusedError as error:
                named = {option for option in wanted if any(word in str(error) for word in _OPTIONAL[option])}
                if not named:
                    raise
                self._refused |= named

    def _wanted(self, request: ChatRequest) -> set[str]:
        profile = self.model.profile
        applies = {
            # Reasoning models refuse a temperature, or go round in circles at 0.
            "temperature": request.steady and not profile.get("supports_thinking"),
            "schema": request.schema and profile.get("supports_json_schema_output"),
            "cache": request.cached and profile.get("supports_cache"),
            "max_tokens": request.max_tokens and self._server.provider.name == "openai",
        }
        return {option for option, applied in applies.items() if applied}

    async def _exchange(self, request: ChatRequest, wanted: set[str]) -> Completion:
        parameters = ModelRequestParameters()
        if request.schema and "schema" in wanted:
            form = OutputObjectDefinition(request.schema, "answers", strict=True)
            parameters = ModelRequestParameters(output_mode="native", output_object=form)
        message, settings = _message(request, with_marks="cache" in wanted), self._settings(request, wanted)
        try:
            return _completion(await self.model.request([message], settings, parameters))
        except Exception as error:
            raise self._failure(error) from error

    def _failure(self, error: Exception) -> JudgeError:
        if isinstance(error, ModelHTTPError):
            kind = RequestRefusedError if error.status_code in _UNSUPPORTED else JudgeError
            return kind(f"{self.origin} failed: {refusal(error.status_code, error.body, self._server.key)}")
        # For some providers, only the SDK's own error shows a redirect.
        response = getattr(error.__cause__, "response", None)
        if isinstance(response, httpx2.Response) and response.is_redirect:
            return JudgeError(f"{self.origin} failed: HTTP {response.status_code}")
        if isinstance(error, ModelConnectionError | ModelRequestRejectedError | UserError):
            return JudgeError(f"{self.origin} failed: {quoted(str(error), self._server.key)}")
        # The SDKs take any JSON for a reply and then fail in their own ways, with messages that may quote it.
        return UnusableReplyError(f"{self.origin} did not reply with a usable completion ({type(error).__name__})")

    def _settings(self, request: ChatRequest, wanted: set[str]) -> ModelSettings:
        """A provider ignores the settings that bear another's name."""
        settings: dict[str, Any] = {}
        if "temperature" in wanted:
            settings["temperature"] = 0
        if "cache" in wanted:
            # OpenAI would otherwise charge for also caching the end of the prompt, which never comes again.
            settings["openai_prompt_cache_options"] = {"mode": "explicit"}
        # Pydantic AI drops its own logprobs setting for a reasoning model, even if `extra_body` turns reasoning off.
        body = {"logprobs": True, "top_logprobs": request.top_logprobs} if request.top_logprobs else {}
        if request.max_tokens and "max_tokens" in self._refused:
            body["max_completion_tokens"] = request.max_tokens
        elif request.max_tokens:
            settings["max_tokens"] = request.max_tokens
        elif "anthropic_max_output_tokens" in self.model.profile:
            settings["max_tokens"] = _CLAUDE_OUTPUT_TOKENS
        if body:
            settings["extra_body"] = body | self._extra_body
        return cast(ModelSettings, settings)


def _message(request: ChatRequest, *, with_marks: bool) -> ModelRequest:
    """Without marks the text goes in one piece: Ollama takes blocks for messages, and drops the first ones to fit."""
    content: str | list[UserContent] = request.message
    if with_marks:
        content = []
        for group in request.cached:
            content += [*group, CachePoint()]
        content.append(request.text)
    parts: list[ModelRequestPart] = [SystemPromptPart(request.instructions)] if request.instructions else []
    return ModelRequest([*parts, UserPromptPart(content)])


def _completion(response: ModelResponse) -> Completion:
    positions = (response.provider_details or {}).get("logprobs")
    return Completion(
        text=response.text or "",
        cut_off=response.finish_reason == "length",
        refused=response.finish_reason == "content_filter",
        tokens_in=response.usage.input_tokens,
        tokens_cached=response.usage.cache_read_tokens,
        tokens_written=response.usage.cache_write_tokens,
        tokens_out=response.usage.output_tokens,
        first_tokens=positions[0]["top_logprobs"] if isinstance(positions, list) else [],
    )


def _is_suspect(text: str, count: int) -> bool:
    """The count is a usual length for a context, or too low for the text."""
    if _is_near_a_multiple(count, 512):
        return True
    return count > _LOW_COUNT and (_is_near_a_multiple(count, 1000) or count * _MOST_CHARACTERS_PER_TOKEN < len(text))


def _is_near_a_multiple(count: int, step: int) -> bool:
    multiple = round(count / step) * step
    return multiple > 0 and abs(count - multiple) <= _SLACK
