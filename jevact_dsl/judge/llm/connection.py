"""Setting up each provider's SDK under Pydantic AI, so that it sends a key only where that belongs."""

import os
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any, cast

import httpx2

from jevact_dsl.errors import EngineError
from jevact_dsl.judge.llm.servers import Server

if TYPE_CHECKING:
    from openai import AsyncOpenAI
    from pydantic_ai.models import Model

# Without some key, an SDK refuses to start or searches the machine for credentials. This one is never sent.
_NO_KEY = "jevact-has-no-key"
_CONNECT_SECONDS = 10
_Body = dict[str, Any]


def open_model(server: Server, name: str, extra_body: _Body, stack: AsyncExitStack) -> "Model":
    """Closing `stack` closes the model's connections."""
    return _OPENERS[server.provider.name](server, name, extra_body, stack)


def openai_client(server: Server) -> "AsyncOpenAI":
    from openai import AsyncOpenAI

    ambient = ["OpenAI-Organization", "OpenAI-Project", *_custom_headers("OPENAI_CUSTOM_HEADERS")]
    http = _http_client(server, "Authorization", "Bearer ", ambient)
    return AsyncOpenAI(
        api_key=_NO_KEY, base_url=server.url, timeout=http.timeout, max_retries=server.retries, http_client=http
    )


def _openai(server: Server, name: str, extra_body: _Body, stack: AsyncExitStack) -> "Model":
    from openai.types import CompletionUsage
    from openai.types.chat import ChatCompletion
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIChatModelSettings
    from pydantic_ai.profiles.openai import OpenAIModelProfile
    from pydantic_ai.providers.openai import OpenAIProvider

    class CompatibleModel(OpenAIChatModel):
        def validate_completion(self, response: ChatCompletion) -> Any:
            """Compatible servers leave out fields that OpenAI's schema requires. The client checks what it reads."""
            response.model = response.model or name
            if usage := response.usage:
                details = usage.prompt_tokens_details
                cached = (details and details.cached_tokens) or 0
                stored = (details and details.cache_write_tokens) or 0
                read, written = usage.prompt_tokens or 0, usage.completion_tokens or 0
                # Some gateways count the cached tokens apart.
                read += cached if cached > read else 0
                counts = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
                response.usage = CompletionUsage.model_validate(
                    {**counts, "prompt_tokens_details": {"cached_tokens": cached, "cache_write_tokens": stored}}
                )
            return response

    client = openai_client(server)
    stack.push_async_callback(client.close)
    profile = OpenAIModelProfile(
        # Ollama reads only `max_tokens`. A model that refuses it says so, and the client then uses the newer name.
        openai_chat_supports_max_completion_tokens=server.is_the_makers,
        # A schema goes as it is written, since other servers take more of JSON Schema than OpenAI does.
        json_schema_transformer=None,
    )
    settings = OpenAIChatModelSettings(extra_body=extra_body)
    return CompatibleModel(name, provider=OpenAIProvider(openai_client=client), profile=profile, settings=settings)


def _anthropic(server: Server, name: str, extra_body: _Body, stack: AsyncExitStack) -> "Model":
    from anthropic import AsyncAnthropic
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    http = _http_client(server, "X-Api-Key", "", _custom_headers("ANTHROPIC_CUSTOM_HEADERS"))
    stack.push_async_callback(http.aclose)
    client = AsyncAnthropic(
        api_key=_NO_KEY, base_url=server.url, timeout=http.timeout, max_retries=server.retries, http_client=http
    )
    return AnthropicModel(
        name, provider=AnthropicProvider(anthropic_client=client), settings={"extra_body": extra_body}
    )


def _gemini(server: Server, name: str, extra_body: _Body, stack: AsyncExitStack) -> "Model":
    from google.genai import Client
    from google.genai.types import HttpOptions, HttpRetryOptions
    from pydantic_ai.models.google import GoogleModel
    from pydantic_ai.providers.google import GoogleProvider

    http = _http_client(server, "X-Goog-Api-Key", "", [])
    stack.push_async_callback(http.aclose)
    options = HttpOptions(
        base_url=server.url,
        httpx_async_client=cast(Any, http),
        timeout=round(server.timeout * 1000),
        retry_options=HttpRetryOptions(attempts=server.retries + 1),
        extra_body=extra_body,
    )
    client = Client(vertexai=False, api_key=_NO_KEY, http_options=options)
    stack.callback(client.close)
    return GoogleModel(name, provider=GoogleProvider(client=client))


def _bedrock(server: Server, name: str, extra_body: _Body, stack: AsyncExitStack) -> "Model":
    import boto3
    from botocore import UNSIGNED
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, NoRegionError
    from pydantic_ai.models.bedrock import BedrockConverseModel, BedrockModelSettings
    from pydantic_ai.providers.bedrock import BedrockProvider

    # A signature shows the access key's id and the session token, so another server gets none.
    signs = server.is_ambient and not server.key
    config = Config(
        signature_version="v4" if signs else UNSIGNED,
        connect_timeout=min(server.timeout, _CONNECT_SECONDS),
        read_timeout=server.timeout,
        retries={"mode": "standard", "total_max_attempts": server.retries + 1},
    )
    try:
        session = boto3.Session(region_name=os.environ.get("AWS_REGION"))
        client = session.client("bedrock-runtime", endpoint_url=server.url or None, config=config)
        if signs and session.get_credentials() is None:
            raise EngineError("Bedrock needs AWS credentials, or an API key in AWS_BEARER_TOKEN_BEDROCK")
    except NoRegionError as error:
        raise EngineError("Bedrock needs a region: set AWS_REGION") from error
    except BotoCoreError as error:
        raise EngineError(f"Bedrock cannot be set up: {error}") from error
    stack.callback(client.close)
    settings = BedrockModelSettings(
        extra_headers={"Authorization": f"Bearer {server.key}"} if server.key else {},
        bedrock_additional_model_requests_fields=extra_body,
    )
    return BedrockConverseModel(name, provider=BedrockProvider(bedrock_client=client), settings=settings)


_OPENERS: dict[str, Callable[[Server, str, _Body, AsyncExitStack], "Model"]] = {
    "openai": _openai,
    "anthropic": _anthropic,
    "gemini": _gemini,
    "bedrock": _bedrock,
}


def _http_client(server: Server, key_header: str, key_prefix: str, ambient_headers: list[str]) -> httpx2.AsyncClient:
    """An SDK adds `ambient_headers` from the environment whatever the server, so they are taken off again here."""

    async def set_credentials(request: httpx2.Request) -> None:
        if not server.is_ambient:
            for header in ambient_headers:
                request.headers.pop(header, None)
        if server.key and not request.url.userinfo:
            request.headers[key_header] = key_prefix + server.key
        elif _NO_KEY in request.headers.get(key_header, ""):
            del request.headers[key_header]

    return httpx2.AsyncClient(
        timeout=httpx2.Timeout(server.timeout, connect=min(server.timeout, _CONNECT_SECONDS)),
        # A redirect would take the conversation to a server that nobody named.
        follow_redirects=False,
        event_hooks={"request": [set_credentials]},
    )


def _custom_headers(variable: str) -> list[str]:
    return [line.partition(":")[0].strip() for line in os.environ.get(variable, "").splitlines()]
