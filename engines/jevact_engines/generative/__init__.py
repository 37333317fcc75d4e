"""The engines `openai:`, `anthropic:`, `gemini:` and `bedrock:`: chat models. Importing this imports no SDK."""

from collections.abc import Callable
from functools import partial
from typing import Any

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from jevact_dsl.judge import Engine, Judge
from jevact_dsl.judge.llm.servers import PROVIDERS, Server

# A reasoning model may think for minutes over a long conversation.
_REQUEST_SECONDS = 180


def load(
    model: str,
    /,
    *,
    base_url: str | None = None,
    api_key_env: str | None = None,
    context_tokens: PositiveInt = 32_000,
    logprobs: bool | None = None,
    extra_body: dict[str, Any] | None = None,
    concurrency: PositiveInt = 8,
    request_timeout: PositiveFloat = _REQUEST_SECONDS,
    retries: NonNegativeInt = 2,
) -> Judge:
    from jevact_engines.generative.judge import GenerativeJudge

    server = Server.find(PROVIDERS["openai"], base_url, api_key_env, timeout=request_timeout, retries=retries)
    return GenerativeJudge(server, model, extra_body, context_tokens, concurrency, logprobs)


def load_hosted(
    provider: str,
    model: str,
    /,
    *,
    base_url: str | None = None,
    api_key_env: str | None = None,
    context_tokens: PositiveInt = 100_000,
    extra_body: dict[str, Any] | None = None,
    concurrency: PositiveInt = 8,
    request_timeout: PositiveFloat = _REQUEST_SECONDS,
    retries: NonNegativeInt = 2,
) -> Judge:
    from jevact_engines.generative.judge import GenerativeJudge

    server = Server.find(PROVIDERS[provider], base_url, api_key_env, timeout=request_timeout, retries=retries)
    return GenerativeJudge(server, model, extra_body, context_tokens, concurrency, logprobs=False)


def _engine(provider: str, summary: str, loader: Callable[..., Judge] | None = None) -> Engine:
    return Engine(summary, loader or partial(load_hosted, provider), "MODEL", PROVIDERS[provider].needs, provider)


ENGINE = _engine("openai", "A chat model on any OpenAI-compatible server", load)
ANTHROPIC = _engine("anthropic", "Claude, on Anthropic's API")
GEMINI = _engine("gemini", "Gemini, on Google's Gemini API")
BEDROCK = _engine("bedrock", "A chat model on Amazon Bedrock")
