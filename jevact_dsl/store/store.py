"""The store, and its transactions."""

import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self, TypeVar

from jevact_dsl import limits
from jevact_dsl.errors import InputError, StoreError
from jevact_dsl.store.connection import Connection
from jevact_dsl.store.conversations import Conversations, read_head, read_turns
from jevact_dsl.store.holds import Holds, Status, StoredHold, read_hold, read_holds
from jevact_dsl.store.location import IN_MEMORY, pool_for
from jevact_dsl.store.quotas import Quotas
from jevact_dsl.store.session import EXPIRED_AT_ONCE, Retention

_Result = TypeVar("_Result")

_HOUR = 3600
_DAY = 24 * _HOUR
_LONGEST = 36_500 * _DAY
_SECONDS_BETWEEN_SWEEPS = 60


class Transaction(Conversations, Quotas, Holds):
    """Reads and changes that take effect together or not at all. It belongs to the thread that began it."""

    def _expire(self) -> int:
        """Deletes a few expired rows, and says how many it found. It waits for no lock, so it causes no deadlock."""
        return self._expire_conversations() + self._expire_reservations() + self._expire_holds()


class Store:
    """Conversations' turns, quota amounts and holds, in a SQLite file or at a `postgresql://` URL.

    Any number of threads and processes may use one. It connects when it is first used, and again after a failure, which
    is a `StoreError`. A conversation is kept for `keep_days` after it last changed, and a hold waits for `hold_hours`.
    With `create=False`, a location that holds no store yet is an error.
    """

    def __init__(
        self, location: str | Path, *, keep_days: float = 30, hold_hours: float = 24, create: bool = True
    ) -> None:
        from jevact_dsl.store import migrations  # It imports peewee.

        self._retention = Retention(keep=keep_days * _DAY, hold=hold_hours * _HOUR)
        for name, seconds in (("keep_days", self._retention.keep), ("hold_hours", self._retention.hold)):
            if not 0 < seconds <= _LONGEST:
                raise InputError(f"{name} must be more than 0, and at most 100 years")
        self._migrations = migrations
        self._may_create = create
        self._pool = pool_for(location, create)
        self._is_set_up = False
        self._next_sweep = 0.0
        self._has_deleted = False
        weakref.finalize(self, self._pool.close)

    @classmethod
    def temporary(cls) -> Self:
        """An empty store in memory, which lasts until it is closed."""
        return cls(IN_MEMORY)

    @property
    def name(self) -> str:
        """Where the store is, without a password."""
        return self._pool.name

    def __repr__(self) -> str:
        return f"Store({self.name!r})"

    @contextmanager
    def transaction(self, locks: Iterable[str] = ()) -> Iterator[Transaction]:
        """Runs after or before every other transaction that names one of the locks, and commits durably.

        Name each conversation and counter that it will use. Call none of the store's own methods inside it.
        """
        names = set(locks)
        deadline = time.monotonic() + limits.STORE_WAIT_SECONDS
        connection = self._pool.take(deadline)
        try:
            self._begin(connection, names, deadline)
            transaction = Transaction(connection, self._retention, names)
            yield transaction
            if time.monotonic() < self._next_sweep:
                connection.commit()
            else:
                self._sweep_and_commit(transaction, connection)
        except BaseException as error:
            self._abandon(connection, error)
            raise
        finally:
            self._pool.give(connection)

    def ping(self) -> None:
        """Raises `StoreError` unless a transaction can be made now."""
        with self.transaction() as transaction:
            # Only a statement that writes finds out that the store can only be read.
            transaction._execute("UPDATE jevact_format SET version = version WHERE version < 0")

    def head(self, conversation: str) -> str | None:
        """The mark that the conversation's turns were last saved with, or None if there are none."""
        return self._read(lambda connection: read_head(connection, conversation, time.time()))

    def turns(self, conversation: str) -> tuple[str | None, list[str]]:
        """The conversation's head and turns, as they were at one moment."""
        return self._read(lambda connection: read_turns(connection, conversation, time.time()))

    def holds(
        self, status: Status | None = "pending", *, conversation: str | None = None, limit: int | None = None
    ) -> list[StoredHold]:
        """The holds with this status, or with any for None, oldest first."""
        return self._read(lambda connection: read_holds(connection, status, conversation, limit, time.time()))

    def hold(self, id: str) -> StoredHold | None:
        return self._read(lambda connection: read_hold(connection, id, time.time()))

    def approve(self, id: str, *, by: str | None = None) -> StoredHold:
        """Lets the held call pass once. Raises `UnknownHoldError` or `HoldNotPendingError`."""
        with self.transaction() as transaction:
            return transaction._decide(id, "approved", by, None)

    def deny(self, id: str, *, reason: str | None = None, by: str | None = None) -> StoredHold:
        """Blocks the held call, and the agent is told the reason. Raises as `approve` does."""
        with self.transaction() as transaction:
            return transaction._decide(id, "denied", by, reason)

    def give_back(self, reservation: str) -> None:
        """Takes a call that is known not to have run out of its quotas."""
        with self.transaction() as transaction:
            transaction.give_back(reservation)

    def forget(self, conversation: str) -> bool:
        """Deletes a conversation's turns and holds, and says if there were any. Its quota amounts stay counted."""
        with self.transaction([conversation]) as transaction:
            had_turns = transaction._forget_turns(conversation)
            had_holds = transaction._forget_holds(conversation)
        deadline = time.monotonic() + limits.STORE_WAIT_SECONDS
        if not self._read(lambda connection: connection.erase_deleted(deadline)):
            raise StoreError(
                f"the store {self.name} has deleted the conversation, but another program's read keeps a copy in its "
                "log. Forget it again when that has ended"
            )
        return had_turns or had_holds

    def close(self) -> None:
        """Closes the connections. Using the store again opens them, unless it is a temporary one."""
        self._pool.close()
        self._is_set_up = False

    def _read(self, read: Callable[[Connection], _Result]) -> _Result:
        deadline = time.monotonic() + limits.STORE_WAIT_SECONDS
        connection = self._pool.take(deadline)
        try:
            self._begin(connection, None, deadline)
            result = read(connection)
            connection.commit()
            return result
        except BaseException as error:
            self._abandon(connection, error)
            raise
        finally:
            self._pool.give(connection)

    def _begin(self, connection: Connection, locks: set[str] | None, deadline: float) -> None:
        """Without locks it only reads. The format is checked each time, since another process may change it."""
        if not self._is_set_up:
            self._set_up(connection, deadline)
        if locks is None:
            connection.begin_reading(deadline)
        else:
            connection.begin_writing(locks, deadline)
        if self._migrations.checked_format(connection) < len(self._migrations.STEPS):
            raise connection.failure("has been replaced by one of an older format, which the next use upgrades")

    def _set_up(self, connection: Connection, deadline: float) -> None:
        """The tables are made at most once, so that losing them resets no quota unnoticed."""
        may_create = self._may_create
        connection.begin_reading(deadline)
        version = self._migrations.stored_format(connection)
        connection.commit()
        if version == 0 and not may_create:
            raise connection.failure("does not exist: this database has none of its tables")
        if version < len(self._migrations.STEPS):
            self._migrations.migrate(connection, deadline)
        self._is_set_up = True
        self._may_create = False

    def _abandon(self, connection: Connection, error: BaseException) -> None:
        if isinstance(error, Exception) and not isinstance(error, StoreError):
            connection.rollback()
        else:
            self._is_set_up = False
            connection.reset()

    def _sweep_and_commit(self, transaction: Transaction, connection: Connection) -> None:
        """Each transaction deletes some expired rows until few are left. Then they are erased, and sweeping rests."""
        found = transaction._expire()
        connection.commit()
        self._has_deleted |= found > 0
        if found < EXPIRED_AT_ONCE:
            self._next_sweep = time.monotonic() + _SECONDS_BETWEEN_SWEEPS
            if self._has_deleted:
                # The work is committed, so a failure to tidy up must not be reported as its failure.
                with suppress(StoreError):
                    self._has_deleted = not connection.erase_deleted(deadline=0)
