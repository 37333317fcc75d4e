"""Behaviour that any judge can be given by wrapping it."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from jevact_dsl.errors import InputError, JevactError, JudgeError
from jevact_dsl.judge.protocol import Judge, Question, Reply, Thresholds
from jevact_dsl.judge.state import Scope, State

if TYPE_CHECKING:
    from concurrent.futures import Future

DEFAULT_TIMEOUT = 300.0
"""Seconds for one request, waiting included. A model on a CPU may need minutes for a long conversation that it has
not seen; the engines that call a server give up much sooner by themselves."""

_CLOSING_SECONDS = 5.0
_PRICED_TOKENS = 1_000_000
_Result = TypeVar("_Result")


def _delegated(name: str) -> Any:
    """Read anew each time: a remote judge may learn its traits after it was wrapped."""
    return property(lambda self: getattr(self.inner, name), lambda self, value: setattr(self.inner, name, value))


class JudgeWrapper(Judge):
    """Passes everything to `inner`. A subclass that overrides `answer` alone has it used by `aanswer` too."""

    name = _delegated("name")
    scopes = _delegated("scopes")
    context_tokens = _delegated("context_tokens")
    thresholds = _delegated("thresholds")
    one_request = _delegated("one_request")
    prefetches = _delegated("prefetches")
    reviewer = _delegated("reviewer")
    tuning_file = _delegated("tuning_file")

    def __init__(self, inner: Judge) -> None:
        self.inner = inner

    def answer(self, state: State, questions: Mapping[str, Question]) -> Reply:
        return self.inner.answer(state, questions)

    async def aanswer(self, state: State, questions: Mapping[str, Question]) -> Reply:
        if type(self).answer is JudgeWrapper.answer:
            return await self.inner.aanswer(state, questions)
        return await super().aanswer(state, questions)

    def prefetch(self, state: State) -> None:
        self.inner.prefetch(state)

    def warm(self) -> None:
        self.inner.warm()

    def count_tokens(self, text: str) -> int:
        return self.inner.count_tokens(text)

    def close(self) -> None:
        self.inner.close()


class Timeout(JudgeWrapper):
    """Turns a judge that hangs or crashes into a `JudgeError`."""

    def __init__(self, inner: Judge, seconds: float = DEFAULT_TIMEOUT) -> None:
        if not seconds > 0:
            raise InputError(f"a timeout of {seconds} seconds is not above zero")
        super().__init__(inner)
        self.seconds = min(seconds, threading.TIMEOUT_MAX)

    def answer(self, state: State, questions: Mapping[str, Question]) -> Reply:
        return self._wait(self._judge_threads.submit(self.inner.answer, state, questions), self.seconds)

    async def aanswer(self, state: State, questions: Mapping[str, Question]) -> Reply:
        import asyncio

        with suppress(TimeoutError):
            async with asyncio.timeout(self.seconds):
                with self._crashes_as_failures():
                    return await self.inner.aanswer(state, questions)
        raise self._too_late()

    def prefetch(self, state: State) -> None:
        if self.prefetches:
            # The check that follows reports whatever is wrong.
            with suppress(JudgeError):
                self._wait(self._judge_threads.submit(self.inner.prefetch, state), self.seconds)

    def warm(self) -> None:
        """With no time limit, as it is there to take what would not fit in one."""
        self._wait(self._judge_threads.submit(self.inner.warm), threading.TIMEOUT_MAX)

    def close(self) -> None:
        from jevact_dsl.judge.workers import Workers

        self._judge_threads.fail_waiting(JudgeError(f"{self.name} was closed before it could answer"))
        # A judge that is stuck may hold every thread, and what closing it needs.
        with suppress(JudgeError):
            self._wait(Workers(1).submit(self.inner.close), _CLOSING_SECONDS)

    def _wait(self, future: "Future[_Result]", seconds: float) -> _Result:
        try:
            future.exception(seconds)
        except TimeoutError:
            raise self._too_late() from None
        finally:
            future.cancel()
        with self._crashes_as_failures():
            return future.result()

    @contextmanager
    def _crashes_as_failures(self) -> Iterator[None]:
        try:
            yield
        except JevactError:
            raise
        except Exception as error:
            raise JudgeError(f"{self.name} failed: {type(error).__name__}: {error}") from error

    def _too_late(self) -> JudgeError:
        return JudgeError(f"{self.name} gave no answer in {self.seconds:g} s; `timeout` in its profile sets the limit")


class DeferredLoadError(Exception):
    """A `Deferred` judge did not load. It is no `JevactError`, so a gate stops instead of deciding without answers."""

    def __init__(self, error: JevactError) -> None:
        self.error = error


class Deferred(Judge):
    """Stands in for a judge that is slow to load, and loads it for the first question. `load` sets the timeout."""

    def __init__(self, name: str, scopes: frozenset[Scope], thresholds: Thresholds, load: Callable[[], Judge]) -> None:
        self.name, self.scopes, self.thresholds = name, scopes, thresholds
        self._load = load
        self._loaded: Judge | None = None
        self._lock = threading.Lock()

    def answer(self, state: State, questions: Mapping[str, Question]) -> Reply:
        judge, started = self._judge(), time.perf_counter()
        reply = judge.answer(state, questions)
        # Whoever timed this call would count the loading too.
        return replace(reply, usage=replace(reply.usage, seconds=time.perf_counter() - started))

    def close(self) -> None:
        if self._loaded is not None:
            self._loaded.close()

    def _judge(self) -> Judge:
        with self._lock:
            if self._loaded is None:
                try:
                    self._loaded = self._load()
                except JevactError as error:
                    raise DeferredLoadError(error) from error
            return self._loaded


def with_timeout(judge: Judge, seconds: float = DEFAULT_TIMEOUT) -> Judge:
    """The judge under a `Timeout`, unless it has one already or is never asked anything."""
    layer = judge
    while isinstance(layer, JudgeWrapper) and not isinstance(layer, Timeout):
        layer = layer.inner
    return judge if isinstance(layer, Timeout | Deferred) or not judge.scopes else Timeout(judge, seconds)


class Priced(JudgeWrapper):
    """Adds each reply's cost to its usage. Token prices are for a million; `question` is the price of one answer."""

    def __init__(self, inner: Judge, input: float, cached_input: float | None = None, question: float = 0) -> None:
        super().__init__(inner)
        self._read = input / _PRICED_TOKENS
        self._reused = self._read if cached_input is None else cached_input / _PRICED_TOKENS
        self._question = question

    def answer(self, state: State, questions: Mapping[str, Question]) -> Reply:
        return self._with_cost(self.inner.answer(state, questions), len(questions))

    async def aanswer(self, state: State, questions: Mapping[str, Question]) -> Reply:
        return self._with_cost(await self.inner.aanswer(state, questions), len(questions))

    def _with_cost(self, reply: Reply, questions: int) -> Reply:
        usage = reply.usage
        cost = usage.tokens_read * self._read + usage.tokens_reused * self._reused + questions * self._question
        return replace(reply, usage=replace(usage, cost=cost))
