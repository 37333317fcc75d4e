"""One chat completion, through the openai SDK, with the reply checked: the SDK takes any JSON for one."""

import os
from typing import Any

import openai
from pydantic import BaseModel, Field, ValidationError

from jevact_dsl.judge import JudgeError, Usage
from jevact_dsl.judge.truncation import RAISE_THE_CONTEXT, TokenCounts, was_cut
from jevact_engines.remote import read_key, refusal, server_address

_OPENAI = "https://api.openai.com/v1"
# OpenAI answers 403 to logprobs on some models.
_UNSUPPORTED = (400, 403, 422, 501)


class RequestRefusedError(JudgeError):
    """The server may take the same question with other parameters."""


class Candidate(BaseModel):
    token: str
    # Rounding can lift a certain token just above zero, and null stands for minus infinity.
    logprob: float | None = Field(le=1e-3)


class _Position(BaseModel):
    top_logprobs: list[Candidate] | None = None


class _Logprobs(BaseModel):
    content: list[_Position] | None = None


class _Message(BaseModel):
    content: str | None = None


class _Choice(BaseModel):
    message: _Message
    logprobs: _Logprobs | None = None


class Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    usage: TokenCounts | None = None

    @property
    def text(self) -> str:
        return self.choices[0].message.content or ""

    @property
    def first_tokens(self) -> list[Candidate]:
        """The likeliest first tokens; none from a server that gives no logprobs."""
        positions = (self.choices[0].logprobs or _Logprobs()).content
        return (positions[0].top_logprobs or []) if positions else []

    @property
    def tokens(self) -> Usage:
        counts = self.usage or TokenCounts()
        return Usage(counts.prompt - counts.cached, counts.cached)


class Server:
    def __init__(
        self,
        model: str,
        base_url: str | None,
        api_key_env: str | None,
        extra_body: dict[str, Any],
        timeout: float,
        retries: int,
    ) -> None:
        ambient_url = (os.environ.get("OPENAI_BASE_URL") or _OPENAI).rstrip("/")
        self.model = model
        self.url = (base_url or ambient_url).rstrip("/")
        server_address(self.url)
        # The OPENAI_* variables belong to the server that they name, which may be the agent's and not the judge's.
        self._is_ambient = self.url == ambient_url
        if not api_key_env and self._is_ambient and (self.url == _OPENAI or os.environ.get("OPENAI_API_KEY")):
            api_key_env = "OPENAI_API_KEY"
        self._key = read_key(api_key_env) if api_key_env else None
        self._extra_body, self._timeout, self._retries = extra_body, timeout, retries

    def connect(self) -> openai.AsyncOpenAI:
        return openai.AsyncOpenAI(
            api_key=self._key or "none",
            base_url=self.url,
            timeout=self._timeout,
            max_retries=self._retries,
            http_client=openai.DefaultAsyncHttpxClient(follow_redirects=False),
        )

    async def complete(self, client: openai.AsyncOpenAI, messages: list[Any], **parameters: Any) -> Completion:
        """Raises `JudgeError` too if the server cut the last message, which holds the state."""
        *earlier, last = messages

        async def recount(text: str) -> TokenCounts:
            try:
                longer = await self._send(client, [*earlier, {**last, "content": text}], max_tokens=1)
            except RequestRefusedError:
                # A server that refuses a long prompt, or `max_tokens`, is not one that cuts.
                return TokenCounts()
            return longer.usage or TokenCounts()

        completion = await self._send(client, messages, **parameters)
        if completion.usage and await was_cut(last["content"], completion.usage, recount):
            kept = completion.usage.prompt
            raise JudgeError(
                f"{self.url} cut the state to {kept:,} tokens, so the judge did not read all of it; "
                f"{RAISE_THE_CONTEXT}, or set `context_tokens` in the engine's profile to {kept * 3 // 4}"
            )
        return completion

    async def _send(self, client: openai.AsyncOpenAI, messages: list[Any], **parameters: Any) -> Completion:
        try:
            response = await client.chat.completions.with_raw_response.create(
                model=self.model,
                messages=messages,
                extra_headers=self._headers(),
                extra_body=self._extra_body,
                **parameters,
            )
            return Completion.model_validate_json(response.content)
        except openai.APIStatusError as error:
            kind = RequestRefusedError if error.status_code in _UNSUPPORTED else JudgeError
            raise kind(f"{self.url} failed: {refusal(error.status_code, error.body, self._key)}") from error
        except openai.OpenAIError as error:
            raise JudgeError(f"{self.url} failed: {error}") from error
        except ValidationError as error:
            raise JudgeError(f"{self.url} did not reply with a usable chat completion") from error

    def _headers(self) -> dict[str, str | openai.Omit]:
        """The SDK adds these from the environment whatever the server."""
        custom = [line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()]
        ambient = [] if self._is_ambient else ["OpenAI-Organization", "OpenAI-Project", *filter(None, custom)]
        headers: dict[str, str | openai.Omit] = dict.fromkeys(ambient, openai.omit)
        if self._key:
            headers["Authorization"] = f"Bearer {self._key}"
        elif not (self._is_ambient and "authorization" in map(str.lower, custom)):
            headers["Authorization"] = openai.omit
        return headers
