"""What the store needs of a database, and how texts are kept in one."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from hashlib import blake2b
from typing import TYPE_CHECKING, Any

from jevact_dsl import limits
from jevact_dsl.errors import StoreError

if TYPE_CHECKING:
    from peewee import Database

Row = tuple[Any, ...]


def encode(text: str) -> bytes:
    """Texts are kept as bytes, since a text column refuses a NUL or half of a surrogate pair."""
    return text.encode("utf-8", "surrogatepass")


def decode(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")


def key(name: str) -> bytes:
    """What a name is looked up by. An index limits the length of its entries, and a name can have any."""
    return blake2b(encode(name), digest_size=16).digest()


class Connection(ABC):
    """One connection, which one thread uses at a time. It opens when a transaction begins, and again after a failure.

    Statements are SQL that both databases take, with `?` for each parameter. They go straight to the driver, because
    peewee would write their parameters, which are users' data, to the debug log. A `deadline` is by `time.monotonic`.
    """

    for_update = ""
    """The end of a SELECT that locks its rows."""
    skip_locked = ""
    """The same, leaving out the rows that another transaction has locked."""

    def __init__(self, name: str, database: "Database") -> None:
        self.name = name
        self.database = database

    @abstractmethod
    def begin_reading(self, deadline: float) -> None:
        """Prepares for statements that only read. Each sees the store as it is when that statement runs."""

    @abstractmethod
    def begin_writing(self, locks: Collection[str], deadline: float) -> None:
        """Begins a transaction, once no other holds any of the locks."""

    @abstractmethod
    def begin_migrating(self, deadline: float) -> None:
        """Begins a transaction, once no other is writing."""

    @abstractmethod
    def lock(self, name: str) -> None:
        """Waits for one more lock, and keeps it until the transaction ends."""

    @abstractmethod
    def try_lock(self, name_key: bytes) -> bool:
        """Takes the lock whose name has this key, if that needs no waiting."""

    @abstractmethod
    def execute(self, statement: str, parameters: Sequence[object] = ()) -> list[Row]:
        """The rows that the statement gives, if any."""

    @abstractmethod
    def has_table(self, name: str) -> bool: ...

    @abstractmethod
    def commit(self) -> None: ...

    @abstractmethod
    def rollback(self) -> None:
        """Never raises."""

    @abstractmethod
    def erase_deleted(self, deadline: float) -> bool:
        """Removes the copies of deleted rows that a client can remove. False if some remain for now."""

    def reset(self) -> None:
        """Called after the store has failed, so that the next transaction starts afresh."""
        self.rollback()

    def close(self) -> None:
        self.database.close()

    def locked(self) -> StoreError:
        return self.failure(f"is locked: another connection has held it for {limits.STORE_WAIT_SECONDS:g} seconds")

    def failure(self, reason: str) -> StoreError:
        return StoreError(f"the store {self.name} {reason}")
