"""What the parts of a transaction share."""

import time
from collections.abc import Iterable
from dataclasses import dataclass

from jevact_dsl.store.connection import Connection

EXPIRED_AT_ONCE = 100


@dataclass(frozen=True, slots=True)
class Retention:
    """How long rows are kept, and how long a hold waits, in seconds."""

    keep: float
    hold: float


class Session:
    """A connection with a transaction under way, the locks that it holds, and the time by which rows expire in it."""

    def __init__(self, connection: Connection, retention: Retention, locks: Iterable[str] = ()) -> None:
        self._connection = connection
        self._execute = connection.execute
        self._retention = retention
        self._locks = set(locks)
        self._now = time.time()

    def _lock(self, name: str) -> None:
        """Locks that are named when the transaction begins are taken in a fixed order, which rules out deadlock."""
        if name not in self._locks:
            self._connection.lock(name)
            self._locks.add(name)
