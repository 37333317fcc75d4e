"""Threads for calls that may never return.

The standard library's pool joins its threads at exit and keeps cancelled work in its queue, so one hung judge would
keep the process alive and its memory growing.
"""

import atexit
import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from jevact_dsl import limits

_Result = TypeVar("_Result")
_Job = tuple[Future[Any], Callable[[], Any]]
_IDLE_SECONDS = 60
_UNWINDING_SECONDS = 5

_unfinished: dict[Future[Any], int | None] = {}
"""All the work of this process, with the thread that has started it."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unfinished.clear)


class Workers:
    """A pool of threads. The one that rested last works next, as model runtimes keep warm buffers for each."""

    def __init__(self, most_threads: int | None = None) -> None:
        self._most_threads = most_threads or limits.JUDGE_THREADS
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._waiting: deque[_Job] = deque()
        self._idle: list[SimpleQueue[_Job]] = []
        self._threads = 0
        self._process = os.getpid()

    def __reduce__(self) -> tuple[Any, ...]:
        return Workers, (self._most_threads,)

    def submit(self, work: Callable[..., _Result], *arguments: Any) -> Future[_Result]:
        """Cancelling the future withdraws work that has not started."""
        if self._process != os.getpid():
            # A forked child inherits no threads.
            self._start_afresh()
        future: Future[_Result] = Future()
        job = future, partial(copy_context().run, work, *arguments)
        _unfinished[future] = None
        future.add_done_callback(lambda done: _unfinished.pop(done, None))
        with self._lock:
            if self._idle:
                self._idle.pop().put(job)
            elif self._threads < self._most_threads:
                inbox: SimpleQueue[_Job] = SimpleQueue()
                inbox.put(job)
                threading.Thread(target=self._serve, args=(inbox,), name="jevact-judge", daemon=True).start()
                self._threads += 1
            else:
                self._waiting.append(job)
                future.add_done_callback(partial(self._withdraw, job))
        return future

    def fail_waiting(self, error: Exception) -> None:
        """Work that has no thread yet ends with this error instead of starting."""
        with self._lock:
            waiting, self._waiting = self._waiting, deque()
        for future, _ in waiting:
            if future.set_running_or_notify_cancel():
                future.set_exception(error)

    def _withdraw(self, job: _Job, future: Future[Any]) -> None:
        if future.cancelled():
            with self._lock, suppress(ValueError):
                self._waiting.remove(job)

    def _serve(self, inbox: SimpleQueue[_Job]) -> None:
        while True:
            try:
                self._run(inbox.get(timeout=_IDLE_SECONDS), inbox)
            except Empty:
                with self._lock:
                    if inbox in self._idle:
                        self._idle.remove(inbox)
                        self._threads -= 1
                        return

    def _run(self, job: _Job, inbox: SimpleQueue[_Job]) -> None:
        future, work = job
        finish: Callable[[], Any] = future.cancel
        if future.set_running_or_notify_cancel():
            _unfinished[future] = threading.get_ident()
            try:
                finish = partial(future.set_result, work())
            except StopIteration as error:
                # asyncio refuses to pass this one on, and its caller would wait for ever.
                finish = partial(future.set_exception, RuntimeError(repr(error)))
            except BaseException as error:
                finish = partial(future.set_exception, error)
        # Free before the caller hears, so that its next call finds this thread.
        with self._lock:
            if self._waiting:
                inbox.put(self._waiting.popleft())
            else:
                self._idle.append(inbox)
        finish()


@atexit.register
def _interrupt() -> None:
    """A thread that comes back from torch or ONNX Runtime while Python shuts down aborts the whole process.

    So running work is unwound at its next line of Python. What is stuck for good never comes back, and can be left.
    """
    running = {future: thread for future, thread in _unfinished.copy().items() if not future.cancel() and thread}
    if running:
        import ctypes

        for thread in running.values():
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(SystemExit))
        wait(running, _UNWINDING_SECONDS)
