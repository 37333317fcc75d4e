"""Turns a gated step into one stream of chunks, in which text may go out before the step is decided."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator
from queue import SimpleQueue
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.runnables.config import ContextThreadPoolExecutor

from jevact_dsl.providers.api import BETWEEN_DRAFTS
from jevact_dsl.providers.messages import THINKING

REASONING = (*THINKING, "reasoning")


class TextRelay:
    """Passes on the text of a step's drafts. LangChain adds the chunks up, so they must make one valid message."""

    def __init__(self, send: Callable[[ChatGenerationChunk], object]) -> None:
        self._send = send
        self.closed = False
        """Whether the reader has gone."""
        self.shown = ""
        self._blocks = 0
        self._last_text: dict[str, Any] | None = None
        self._reset()

    def _reset(self) -> None:
        self._wrote = False
        self._places: dict[tuple[Any, Any], int] = {}
        """For each of the draft's blocks that has gone out, its index in the stream."""
        self._held: list[Any] = []

    def next_draft(self) -> None:
        """What has not gone out of the last draft never will."""
        self._stop_if_closed()
        if self._wrote:
            self._show([{**self._last_text, "text": BETWEEN_DRAFTS}] if self._last_text else BETWEEN_DRAFTS)
        self._reset()

    def take(self, content: str | list[Any]) -> None:
        """Takes the content of a draft's next chunk."""
        self._stop_if_closed()
        if isinstance(content, str):
            self._show(content)
            return
        for block in _as_blocks(content):
            if _key(block) in self._places:
                self._show([self._placed(block)])
                continue
            self._held.append(block)
            # Providers want their blocks back in order. So reasoning goes out with the text that it leads to,
            # and text that follows any other block waits with that block.
            if block.get("type") == "text" and all(held.get("type") in ("text", *REASONING) for held in self._held):
                for held in self._held:
                    self._show([self._placed(held)])
                self._held.clear()

    def rest(self, message: AIMessage) -> ChatGenerationChunk:
        """The step's last chunk: what has not gone out of its final message."""
        if not self.shown:
            return as_chunk(message)
        content: str | list[Any] = message.content
        if isinstance(content, str) and not self._last_text:
            content = "" if self._wrote else content
        else:
            unsent = [block for block in _as_blocks(content) if _key(block) not in self._places]
            content = [{**block, "index": self._blocks + number} for number, block in enumerate(unsent)]
        # Without the provider's id, the chunk gets the same one as those before it.
        return as_chunk(message.model_copy(update={"content": content, "id": None}))

    def _placed(self, block: dict[str, Any]) -> dict[str, Any]:
        if _key(block) not in self._places:
            self._places[_key(block)] = self._blocks
            self._blocks += 1
        placed = {**block, "index": self._places[_key(block)]}
        if block.get("type") == "text":
            self._last_text = {"type": "text", "index": placed["index"]}
        return placed

    def _show(self, content: str | list[Any]) -> None:
        if content:
            chunk = ChatGenerationChunk(message=AIMessageChunk(content=content))
            self.shown += chunk.message.text
            self._wrote = True
            self._send(chunk)

    def _stop_if_closed(self) -> None:
        if self.closed:
            # It is no `Exception`, so middleware does not answer it with a retry or a fallback.
            raise asyncio.CancelledError


def relayed(step: Callable[[TextRelay], AIMessage]) -> Iterator[ChatGenerationChunk]:
    """Runs the step in a thread, since middleware gives a model's tokens only to callbacks."""
    chunks: SimpleQueue[ChatGenerationChunk | None] = SimpleQueue()
    relay = TextRelay(chunks.put)
    executor = ContextThreadPoolExecutor(1)
    running = executor.submit(step, relay)
    running.add_done_callback(lambda _: chunks.put(None))
    try:
        while (chunk := chunks.get()) is not None:
            yield chunk
        yield relay.rest(running.result())
    finally:
        relay.closed = True
        executor.shutdown(wait=False)


async def arelayed(step: Callable[[TextRelay], Coroutine[Any, Any, AIMessage]]) -> AsyncGenerator[ChatGenerationChunk]:
    chunks: asyncio.Queue[ChatGenerationChunk | None] = asyncio.Queue()
    loop = asyncio.get_running_loop()

    def put(chunk: ChatGenerationChunk | None) -> None:
        loop.call_soon_threadsafe(chunks.put_nowait, chunk)

    relay = TextRelay(put)
    running = asyncio.create_task(step(relay))
    running.add_done_callback(lambda _: put(None))
    try:
        while (chunk := await chunks.get()) is not None:
            yield chunk
        yield relay.rest(running.result())
    finally:
        running.cancel()


def as_chunk(message: AIMessage) -> ChatGenerationChunk:
    fields = {name: getattr(message, name) for name in AIMessage.model_fields if name != "type"}
    return ChatGenerationChunk(message=AIMessageChunk(**fields, chunk_position="last"))


def _as_blocks(content: str | list[Any]) -> list[dict[str, Any]]:
    parts = [content] if isinstance(content, str) else content
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts if part]


def _key(block: dict[str, Any]) -> tuple[Any, Any]:
    return block.get("type"), block.get("index")
