"""Threads take turns at the model, one pass each. Checks go in order of arrival, and all before any prefetch."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager


class Turns:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._queue: deque[object] = deque()
        self._checks = 0

    @contextmanager
    def check(self) -> Iterator[None]:
        """Held for a whole check, so that no prefetch slips in between its passes."""
        with self._changed:
            self._checks += 1
        try:
            yield
        finally:
            with self._changed:
                self._checks -= 1
                self._changed.notify_all()

    @contextmanager
    def turn(self, *, when_idle: bool = False) -> Iterator[None]:
        ticket = object()
        with self._changed:
            if when_idle:
                self._changed.wait_for(lambda: not self._checks and not self._queue)
            self._queue.append(ticket)
        try:
            with self._changed:
                self._changed.wait_for(lambda: self._queue[0] is ticket)
            yield
        finally:
            with self._changed:
                self._queue.remove(ticket)
                self._changed.notify_all()
