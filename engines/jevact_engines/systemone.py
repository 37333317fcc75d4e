"""The engine `systemone:URL`: Kev's server, llama.cpp, Ollama, hosted Jev or `jevact serve`."""

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from jevact_dsl.judge import Engine, Judge


def load(
    url: str,
    /,
    *,
    model: str | None = None,
    api_key_env: str | None = None,
    context_tokens: PositiveInt | None = None,
    concurrency: PositiveInt = 16,
    request_timeout: PositiveFloat = 120,
    retries: NonNegativeInt = 2,
) -> Judge:
    from jevact_engines.systemone_client import SystemOneJudge

    return SystemOneJudge(url, model, api_key_env, context_tokens, concurrency, request_timeout, retries)


ENGINE = Engine(
    "A /v1/systemone server: Kev's, llama.cpp, Ollama, hosted Jev or jevact's",
    load,
    "URL",
    ("httpx2", "tenacity"),
    "systemone",
)
