"""Lends connections to threads, and keeps them from crossing a fork."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from weakref import WeakSet

from jevact_dsl import limits
from jevact_dsl.errors import StoreError
from jevact_dsl.store.connection import Connection


class Pool:
    """A fixed number of connections, lent to threads in the order in which they ask.

    peewee's own pool connects under one lock, so each thread would wait out every other's timeout on a dead server.
    """

    def __init__(self, connect: Callable[[], Connection], size: int) -> None:
        self._connect = connect
        self._size = size
        self._fill()

    def _fill(self) -> None:
        self._idle = [self._connect() for _ in range(self._size)]
        self._waiting: deque[SimpleQueue[Connection]] = deque()
        self._lock = threading.Lock()
        self._closing = threading.Lock()
        self._set_aside: list[Connection] = []
        self.name = self._idle[0].name

    def take(self, deadline: float) -> Connection:
        with self._lock:
            if self._idle:
                return self._idle.pop()
            turn: SimpleQueue[Connection] = SimpleQueue()
            self._waiting.append(turn)
        try:
            return turn.get(timeout=max(deadline - time.monotonic(), 0))
        except Empty:
            self._stop_waiting(turn)
            raise StoreError(
                f"the store {self.name} is locked or not answering: no connection came free in "
                f"{limits.STORE_WAIT_SECONDS:g} seconds"
            ) from None
        except BaseException:
            self._stop_waiting(turn)
            raise

    def _stop_waiting(self, turn: SimpleQueue[Connection]) -> None:
        with self._lock, suppress(ValueError):
            self._waiting.remove(turn)
        if not turn.empty():
            self.give(turn.get())

    def give(self, connection: Connection) -> None:
        with self._lock:
            if self._waiting:
                self._waiting.popleft().put(connection)
            else:
                self._idle.append(connection)

    def close(self) -> None:
        """Closes each connection, once its transaction has ended. They open again if they are used."""
        self._pause()
        self._resume()

    def close_for_each_fork(self) -> None:
        """A child would share a server's sockets, and SQLite would believe that it held the parent's file locks."""
        with _forking:
            _pools.add(self)

    def _pause(self) -> None:
        self._closing.acquire()
        deadline = time.monotonic() + 2 * limits.STORE_WAIT_SECONDS
        with suppress(StoreError):
            for _ in range(self._size):
                self._set_aside.append(self.take(deadline))
                self._set_aside[-1].close()

    def _resume(self) -> None:
        while self._set_aside:
            self.give(self._set_aside.pop())
        self._closing.release()


_pools: WeakSet[Pool] = WeakSet()
_paused: list[Pool] = []
_forking = threading.Lock()


def _before_fork() -> None:
    _forking.acquire()
    for pool in list(_pools):
        pool._pause()
        _paused.append(pool)


def _after_fork(restart: Callable[[Pool], None]) -> None:
    while _paused:
        restart(_paused.pop())
    _forking.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(Pool._resume),
        after_in_child=lambda: _after_fork(Pool._fill),
    )
