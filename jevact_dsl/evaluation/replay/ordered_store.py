"""A store in which checks count their quotas in a given order, although they ask their judge at the same time."""

import threading
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import TypeVar

from jevact_dsl.store import Store, Transaction

_Result = TypeVar("_Result")

_earlier_work: ContextVar[threading.Event | None] = ContextVar("earlier_work", default=None)


class OrderedStore(Store):
    """Work that has been `queued` begins no transaction until all that was queued before it has ended."""

    _last_work: threading.Event | None = None

    def queued(self, work: Callable[[], _Result]) -> Callable[[], _Result]:
        """Each must be started, and in the order of queueing, or the later ones would wait for ever."""
        earlier, ended = self._last_work, threading.Event()
        self._last_work = ended

        def in_its_turn() -> _Result:
            token = _earlier_work.set(earlier)
            try:
                return work()
            finally:
                # Work that made no transaction must not let the next one overtake the one before.
                _wait_for_earlier_work()
                _earlier_work.reset(token)
                ended.set()

        return in_its_turn

    def transaction(self, locks: Iterable[str] = ()) -> AbstractContextManager[Transaction]:  # type: ignore[override]
        _wait_for_earlier_work()
        return super().transaction(locks)


def _wait_for_earlier_work() -> None:
    if earlier := _earlier_work.get():
        earlier.wait()
