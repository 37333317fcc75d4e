"""The engine `decisions:MODEL`: OpenAI's `/v1/decisions`, which gives probabilities and writes no text."""

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from jevact_dsl.judge import Engine, Judge
from jevact_dsl.judge.llm.servers import PROVIDERS, Server


def load(
    model: str,
    /,
    *,
    base_url: str | None = None,
    api_key_env: str | None = None,
    context_tokens: PositiveInt = 32_000,
    concurrency: PositiveInt = 8,
    request_timeout: PositiveFloat = 60,
    retries: NonNegativeInt = 2,
) -> Judge:
    from jevact_engines.decisions_client import DecisionsJudge

    server = Server.find(PROVIDERS["openai"], base_url, api_key_env, timeout=request_timeout, retries=retries)
    return DecisionsJudge(server, model, context_tokens, concurrency)


ENGINE = Engine("OpenAI's /v1/decisions: probabilities, and no reasons", load, "MODEL", ("openai",), "openai")
