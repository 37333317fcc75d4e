"""Threads take turns at the model, one pass each.

The request that is due first goes next, and one is due when it would end if it had the model to itself. So a warm check
overtakes a cold one, none is overtaken for ever, and a burst of cold checks ends one by one, not all after the timeout.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from itertools import count

Turn = Callable[[], AbstractContextManager[None]]
_Ticket = tuple[float, int]


class Turns:
    """Lets threads use the model one pass at a time, with short requests first."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._tickets: set[_Ticket] = set()
        self._arrivals = count()
        self._passes = 0
        self._busy = False

    @contextmanager
    def request(self, passes: float) -> Iterator[Turn]:
        """A place in the queue, kept between turns. With infinite `passes`, it runs only when nothing else would."""
        with self._changed:
            ticket = (self._passes + passes, next(self._arrivals))
            self._tickets.add(ticket)
        try:
            yield partial(self._turn, ticket)
        finally:
            with self._changed:
                self._tickets.remove(ticket)
                self._changed.notify_all()

    @contextmanager
    def _turn(self, ticket: _Ticket) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._busy and ticket == min(self._tickets))
            self._busy = True
        try:
            yield
        finally:
            with self._changed:
                self._busy = False
                self._passes += 1
                self._changed.notify_all()
