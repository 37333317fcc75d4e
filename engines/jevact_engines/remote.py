"""What the engines that call a server have in common: their connections, and how they lay out requests."""

import asyncio
import os
import re
import threading
from abc import abstractmethod
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import CancelledError, Future
from itertools import pairwise
from typing import Any, Generic, TypeVar

from jevact_dsl.judge import Judge, JudgeError, Question, Reply, State, Usage

_Client = TypeVar("_Client")
_Result = TypeVar("_Result")
# Up to eight turns. Each starts at the margin, and indented lines continue it.
_TURNS = re.compile(r"(?:\s*+\S.*+(?:\n(?!\S).*+)*+\n?){1,8}")


class RemoteJudge(Judge, Generic[_Client]):
    """A judge that calls a server, from one event loop of its own.

    Connections belong to the loop that opened them. This way threads and any number of callers' loops share one pool
    and one bound on concurrency, and a waiting coroutine takes no thread.
    """

    def __init__(self, concurrency: int) -> None:
        self._concurrency = concurrency
        self._lock = threading.Lock()
        self._process: int | None = None

    @abstractmethod
    def _connect(self) -> _Client: ...

    @abstractmethod
    async def _disconnect(self, client: _Client) -> None: ...

    @abstractmethod
    async def _answer(self, client: _Client, state: State, questions: Mapping[str, Question]) -> Reply: ...

    def answer(self, state: State, questions: Mapping[str, Question]) -> Reply:
        try:
            return self._submit(lambda client: self._answer(client, state, questions)).result()
        except CancelledError as error:
            raise self._closed() from error

    async def aanswer(self, state: State, questions: Mapping[str, Question]) -> Reply:
        try:
            return await asyncio.wrap_future(self._submit(lambda client: self._answer(client, state, questions)))
        except asyncio.CancelledError as error:
            if (caller := asyncio.current_task()) and caller.cancelling():
                raise
            raise self._closed() from error

    def _closed(self) -> JudgeError:
        return JudgeError(f"{self.name} was closed while it was answering")

    def close(self) -> None:
        with self._lock:
            if self._process == os.getpid():
                self._process = None
                asyncio.run_coroutine_threadsafe(self._disconnect(self._client), self._loop).result()
                self._loop.call_soon_threadsafe(self._loop.stop)

    def _start(self) -> None:
        """Sets the client up now, so that a wrong setting stops the program and not its first check."""
        self._submit(lambda client: asyncio.sleep(0))

    def _submit(self, work: Callable[[_Client], Coroutine[Any, Any, _Result]]) -> Future[_Result]:
        with self._lock:
            # A forked worker inherits neither the thread nor usable connections.
            if self._process != os.getpid():
                self._client, self._slots = self._connect(), asyncio.Semaphore(self._concurrency)
                self._loop, self._process = asyncio.new_event_loop(), os.getpid()
                threading.Thread(target=_run, args=(self._loop,), name="jevact-judge", daemon=True).start()
            return asyncio.run_coroutine_threadsafe(work(self._client), self._loop)


def _run(loop: asyncio.AbstractEventLoop) -> None:
    # On leaving, the runner cancels what is still under way, so that no caller waits for ever.
    with asyncio.Runner(loop_factory=lambda: loop):
        loop.run_forever()


def batches(questions: Mapping[str, Question], most: int) -> list[dict[str, Question]]:
    asked = list(questions.items())
    return [dict(asked[start : start + most]) for start in range(0, len(asked), most)]


def joined(replies: Sequence[Reply]) -> Reply:
    """One reply from those to several requests."""
    return Reply(
        {name: answer for reply in replies for name, answer in reply.probabilities.items()},
        sum((reply.usage for reply in replies), Usage()),
        tuple(dict.fromkeys(note for reply in replies for note in reply.notes)),
        {name: reason for reply in replies for name, reason in reply.reasons.items()},
        next((reply.failure for reply in replies if reply.failure), None),
    )


def cache_groups(stable: Sequence[str]) -> tuple[tuple[str, ...], ...]:
    """The stable start of a prompt as blocks, in groups that each end in a mark for the provider's cache.

    A provider reuses only what ends where a block ends, and the turns grow between checks. So they are cut at fixed
    places, which a later check shares. Providers take four marks: one follows the first block, which is the policy for
    every conversation, and the others follow the last three.
    """
    blocks = [block for text in stable for block in _TURNS.findall(text)]
    ends = sorted({end for end in (1, len(blocks) - 2, len(blocks) - 1, len(blocks)) if 0 < end <= len(blocks)})
    return tuple(tuple(blocks[start:end]) for start, end in pairwise([0, *ends]))
