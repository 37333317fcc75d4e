"""`openai:MODEL` and the other providers: a chat model behind an API, with its answers kept on disk."""

import asyncio
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from jevact_dsl.authoring.compiler.model import Answer, Model, Prompt, estimated, file_name
from jevact_dsl.files import write_text
from jevact_dsl.judge.llm.client import ChatClient, ChatRequest, Completion
from jevact_dsl.judge.llm.servers import Provider, Server

_TIMEOUT_SECONDS = 1800
_RETRIES = 2
# A provider caches a prompt once it has read it. The answer may take minutes, in which the entry could expire.
_READING_SECONDS = 30


class _Saved(BaseModel):
    version: Literal[1]
    text: str
    cut_off: bool


class ChatModel(Model):
    """Asks the server that the provider's environment variables name, and never asks it the same prompt twice."""

    retry_advice = "run the command again to ask afresh, or choose a stronger model"

    def __init__(self, provider: Provider, name: str, cache: Path, jobs: int) -> None:
        self._client = ChatClient(Server.find(provider, timeout=_TIMEOUT_SECONDS, retries=_RETRIES), name)
        self.destination = f"{name} at {self._client.origin}"
        self._cache, self._slots = cache / file_name(name), asyncio.Semaphore(jobs)
        self._written: dict[str, asyncio.Event] = {}
        """By the start of a prompt. Each is set once the provider has had the time to cache it."""

    async def ask(self, prompt: Prompt) -> Answer:
        # A damaged file is as good as none.
        with suppress(FileNotFoundError, ValidationError):
            saved = _Saved.model_validate_json(self._file(prompt).read_bytes())
            return Answer(saved.text, saved.cut_off, cached=True)
        reply = await self._send(prompt)
        self._cache.mkdir(parents=True, exist_ok=True)
        write_text(self._file(prompt), _Saved(version=1, text=reply.text, cut_off=reply.cut_off).model_dump_json())
        if not reply.tokens_in:
            return estimated(prompt, reply.text, cut_off=reply.cut_off)
        return Answer(
            reply.text,
            reply.cut_off,
            tokens_in=reply.tokens_in,
            tokens_out=reply.tokens_out,
            tokens_cached=reply.tokens_cached,
            tokens_written=reply.tokens_written,
        )

    async def _send(self, prompt: Prompt) -> Completion:
        """The first prompt with a given start goes ahead of the others, which would each pay to cache it again."""
        *start, task = (text.encode(errors="replace").decode() for text in (*prompt.start, prompt.task))
        sent = asyncio.Event()
        firsts = [self._written.setdefault(text, sent) for text in accumulate(start)]
        for first in firsts:
            if first is not sent:
                await first.wait()
        async with self._slots:
            timer = asyncio.get_running_loop().call_later(_READING_SECONDS, sent.set)
            try:
                return await self._client.complete(ChatRequest(task, cached=tuple((block,) for block in start)))
            finally:
                timer.cancel()
                sent.set()

    def forget(self, prompt: Prompt) -> None:
        self._file(prompt).unlink(missing_ok=True)

    async def close(self) -> None:
        await self._client.close()

    def _file(self, prompt: Prompt) -> Path:
        return self._cache / f"{prompt.key}.json"
