"""Where a model is served, and which key may be sent there."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import SplitResult, urlsplit

from jevact_dsl.errors import EngineError

_QUOTED_CHARACTERS = 200


@dataclass(frozen=True)
class Provider:
    """A model API, with the environment variables that its SDK reads. Its name is also that of its extra."""

    name: str
    needs: tuple[str, ...]
    """The modules that must be installed."""
    url: str
    """The maker's own service. Empty where the SDK works it out."""
    url_variable: str
    key_variables: tuple[str, ...]


PROVIDERS = {
    provider.name: provider
    for provider in (
        Provider(
            "openai", ("openai", "pydantic_ai"), "https://api.openai.com/v1", "OPENAI_BASE_URL", ("OPENAI_API_KEY",)
        ),
        Provider(
            "anthropic",
            ("anthropic", "pydantic_ai"),
            "https://api.anthropic.com",
            "ANTHROPIC_BASE_URL",
            ("ANTHROPIC_API_KEY",),
        ),
        Provider(
            "gemini",
            ("google.genai", "pydantic_ai"),
            "https://generativelanguage.googleapis.com",
            "GOOGLE_GEMINI_BASE_URL",
            ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        ),
        Provider(
            "bedrock", ("boto3", "pydantic_ai"), "", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME", ("AWS_BEARER_TOKEN_BEDROCK",)
        ),
    )
}


@dataclass(frozen=True)
class Server:
    """One server of a provider's API, and how to call it."""

    provider: Provider
    url: str
    key: str | None = field(repr=False)
    is_ambient: bool
    """Whether the environment's credentials and headers are meant for it. They may be the agent's, not the judge's."""
    timeout: float
    retries: int

    @classmethod
    def find(
        cls,
        provider: Provider,
        base_url: str | None = None,
        api_key_env: str | None = None,
        *,
        timeout: float,
        retries: int,
    ) -> Self:
        """The server at `base_url`, or else the one that the environment names. Raises `EngineError`."""
        ambient_url = (os.environ.get(provider.url_variable) or provider.url).rstrip("/")
        if base_url:
            server_address(base_url)
        elif ambient_url and not http_address(ambient_url):
            raise EngineError(f"{provider.url_variable} is not a URL such as http://127.0.0.1:8000")
        url = (base_url or ambient_url).rstrip("/")
        if url == ambient_url and not api_key_env:
            api_key_env = next((name for name in provider.key_variables if os.environ.get(name, "").strip()), None)
            if url and url == provider.url and not api_key_env:
                raise EngineError(f"set {provider.key_variables[0]}, or {provider.url_variable} for another server")
        key = read_key(api_key_env) if api_key_env else None
        return cls(provider, url, key, url == ambient_url, timeout, retries)

    @property
    def is_the_makers(self) -> bool:
        return self.url == self.provider.url


def http_address(url: str) -> SplitResult | None:
    """The parts of an HTTP URL that a client could connect to."""
    with suppress(ValueError):
        address = urlsplit(url)
        is_plain = url.isprintable() and " " not in url
        if is_plain and address.scheme in ("http", "https") and address.hostname and address.port != 0:
            return address
    return None


def server_address(url: str) -> SplitResult:
    """The parts of a URL from a profile or a command line. Raises `EngineError`."""
    if "@" in url or "?" in url:
        raise EngineError("a judge's URL is logged, so it may hold no password or query; name a key with api_key_env")
    if (address := http_address(url)) is None:
        raise EngineError(f"{url} is not a URL such as http://127.0.0.1:8008")
    return address


def origin(url: str) -> str:
    """A server's name for messages, without the password or query that its URL may hold."""
    address = urlsplit(url)
    return f"{address.scheme}://{address.netloc.rpartition('@')[2]}"


def read_key(variable: str) -> str:
    key = os.environ.get(variable, "").strip()
    if not key and not (variable.isidentifier() and variable.isupper()):
        # It may be the key itself, which no log should hold.
        raise EngineError("api_key_env takes the name of an environment variable, and none of that name is set")
    if not key:
        raise EngineError(f"the environment variable {variable}, which should hold the judge's API key, is not set")
    if not (key.isascii() and key.isprintable()):
        raise EngineError(f"the environment variable {variable} holds characters that no API key has")
    return key


def may_pass(status: int) -> bool:
    """Whether the same request may succeed later."""
    return status in (408, 429) or (status >= 500 and status != 501)


def refusal(status: int, body: Any, key: str | None) -> str:
    """A server's error in a line. Only its message is quoted: other fields may echo the conversation."""
    advice = "; it was sent no key (a profile names the variable with api_key_env)" if status == 401 and not key else ""
    return f"HTTP {status} {quoted(_message(body), key)}".rstrip() + advice


def quoted(message: str, key: str | None) -> str:
    """Another program's words, on one short line and without the key."""
    return " ".join((message.replace(key, "[key]") if key else message).split())[:_QUOTED_CHARACTERS]


def _message(body: Any) -> str:
    if isinstance(body, list):
        return "; ".join(map(_message, body))
    if isinstance(body, dict):
        keys = ("error", "Error", "detail", "message", "Message", "msg", "error_type")
        return next((_message(body[key]) for key in keys if key in body), "")
    return body if isinstance(body, str) else ""
