"""What the engines that call a server have in common: their settings, their key and their connections."""

import asyncio
import os
import threading
from abc import abstractmethod
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import CancelledError, Future
from typing import Any, Generic, TypeVar
from urllib.parse import SplitResult

from jevact_dsl.judge import EngineError, Judge, JudgeError, Question, Reply, State
from jevact_dsl.judge.addresses import http_address

_Client = TypeVar("_Client")
_Result = TypeVar("_Result")
_QUOTED_CHARACTERS = 200


class RemoteJudge(Judge, Generic[_Client]):
    """Runs its requests on one event loop of its own.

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


def server_address(url: str) -> SplitResult:
    if "@" in url or "?" in url:
        raise EngineError("a judge's URL is logged, so it may hold no password or query; name a key with api_key_env")
    if (address := http_address(url)) is None:
        raise EngineError(f"{url} is not a URL such as http://127.0.0.1:8008")
    return address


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


def refusal(status: int, body: Any, key: str | None) -> str:
    """A server's error in a line. Only its message is quoted: other fields may echo the conversation."""
    message = _message(body).replace(key, "[key]") if key else _message(body)
    advice = "; name the variable that holds its key with api_key_env" if status == 401 and not key else ""
    return f"HTTP {status} {' '.join(message.split())[:_QUOTED_CHARACTERS]}".rstrip() + advice


def _message(body: Any) -> str:
    if isinstance(body, list):
        return "; ".join(map(_message, body))
    if isinstance(body, dict):
        return next((_message(body[k]) for k in ("error", "detail", "message", "msg", "error_type") if k in body), "")
    return body if isinstance(body, str) else ""
