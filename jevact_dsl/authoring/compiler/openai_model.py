"""`openai:MODEL`: a chat completion server, with its answers kept on disk."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path
from typing import Literal

import openai
from pydantic import BaseModel, Field, ValidationError

from jevact_dsl.authoring.compiler.model import Answer, Model, Prompt, estimated, file_name
from jevact_dsl.errors import InputError, JudgeError
from jevact_dsl.files import write_text
from jevact_dsl.judge.addresses import http_address
from jevact_dsl.judge.truncation import RAISE_THE_CONTEXT, TokenCounts, was_cut

_OPENAI = "https://api.openai.com/v1"
_TIMEOUT_SECONDS = 1800
_QUOTED_CHARACTERS = 300


class _RequestRefusedError(JudgeError):
    """The server does not take this prompt, or one of the parameters."""


class _Message(BaseModel):
    content: str | None = None


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None


class _Completion(BaseModel):
    """The SDK takes any JSON for a completion."""

    choices: list[_Choice] = Field(min_length=1)
    usage: TokenCounts | None = None


class _Saved(BaseModel):
    version: Literal[1]
    text: str
    cut_off: bool


class OpenAIModel(Model):
    retry_advice = "run the command again to ask afresh, or choose a stronger model"

    def __init__(self, name: str, cache: Path, jobs: int) -> None:
        url = os.environ.get("OPENAI_BASE_URL") or _OPENAI
        self._key = os.environ.get("OPENAI_API_KEY", "").strip()
        if url == _OPENAI and not self._key:
            raise InputError("set OPENAI_API_KEY, or OPENAI_BASE_URL for another server")
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError("OPENAI_API_KEY holds characters that no API key has")
        self._server = _server_of(url)
        self.destination = f"{name} at {self._server}"
        self._name, self._cache, self._slots = name, cache / file_name(name), asyncio.Semaphore(jobs)
        self._client = openai.AsyncOpenAI(
            api_key=self._key or "none",
            base_url=url,
            timeout=openai.Timeout(_TIMEOUT_SECONDS, connect=10),
            # A redirect would take the logs to a server that the notice did not name.
            http_client=openai.DefaultAsyncHttpxClient(follow_redirects=False),
        )

    async def ask(self, prompt: Prompt) -> Answer:
        # A damaged file is as good as none.
        with suppress(FileNotFoundError, ValidationError):
            saved = _Saved.model_validate_json(self._file(prompt).read_bytes())
            return Answer(saved.text, saved.cut_off, cached=True)
        sent = prompt.text.encode(errors="replace").decode()
        async with self._slots:
            completion = await self._complete(sent)
            counts = completion.usage
            if counts and await was_cut(sent, counts, self._count):
                raise JudgeError(
                    f"{self._server} cut the prompt to {counts.prompt:,} tokens, so the model did not read all of it; "
                    + RAISE_THE_CONTEXT
                )
        choice = completion.choices[0]
        text, cut_off = choice.message.content or "", choice.finish_reason == "length"
        self._cache.mkdir(parents=True, exist_ok=True)
        write_text(self._file(prompt), _Saved(version=1, text=text, cut_off=cut_off).model_dump_json())
        if counts is None:
            return estimated(prompt, text, cut_off=cut_off)
        return Answer(text, cut_off, False, counts.prompt, counts.completion_tokens or 0)

    def forget(self, prompt: Prompt) -> None:
        self._file(prompt).unlink(missing_ok=True)

    async def close(self) -> None:
        await self._client.close()

    def _file(self, prompt: Prompt) -> Path:
        return self._cache / f"{prompt.key}.json"

    async def _count(self, text: str) -> TokenCounts:
        try:
            return (await self._complete(text, max_tokens=1)).usage or TokenCounts()
        except _RequestRefusedError:
            # A server that refuses a long prompt, or `max_tokens`, is not one that cuts.
            return TokenCounts()

    async def _complete(self, text: str, max_tokens: int | openai.Omit = openai.omit) -> _Completion:
        try:
            response = await self._client.chat.completions.with_raw_response.create(
                model=self._name, messages=[{"role": "user", "content": text}], max_tokens=max_tokens
            )
            return _Completion.model_validate_json(response.content)
        except openai.OpenAIError as error:
            cause = str(error).replace(self._key, "[key]") if self._key else str(error)
            refused = isinstance(error, openai.BadRequestError | openai.UnprocessableEntityError)
            kind = _RequestRefusedError if refused else JudgeError
            raise kind(f"{self._server} failed: {' '.join(cause.split())[:_QUOTED_CHARACTERS]}") from error
        except ValidationError as error:
            raise JudgeError(f"{self._server} did not reply with a chat completion") from error


def _server_of(url: str) -> str:
    """Without the password or query that the URL may hold."""
    if address := http_address(url):
        return f"{address.scheme}://{address.netloc.rpartition('@')[2]}"
    raise InputError("OPENAI_BASE_URL is not a URL such as http://127.0.0.1:8000/v1")
