"""The engine `openai:MODEL`: a chat model on any OpenAI-compatible server. Importing it does not import the SDK."""

from typing import Any

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from jevact_dsl.judge import Engine, Judge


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
    request_timeout: PositiveFloat = 30,
    retries: NonNegativeInt = 2,
) -> Judge:
    from jevact_engines.generative.chat import Server
    from jevact_engines.generative.judge import GenerativeJudge

    server = Server(model, base_url, api_key_env, extra_body or {}, request_timeout, retries)
    return GenerativeJudge(server, context_tokens, logprobs, concurrency)


ENGINE = Engine("A chat model on any OpenAI-compatible server", load, "MODEL", ("openai",), "openai")
