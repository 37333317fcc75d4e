"""The store in PostgreSQL, where transactions that name different locks run at the same time."""

import math
import re
import time
from collections.abc import Collection, Generator, Sequence
from functools import lru_cache
from typing import Any

import peewee
import psycopg
from psycopg.conninfo import conninfo_to_dict

from jevact_dsl import limits
from jevact_dsl.errors import InputError, StoreError
from jevact_dsl.store.connection import Connection, Row, key

_FORMAT_LOCK = int.from_bytes(b"jevact")
_GRACE_SECONDS = 1
_MIGRATION_SECONDS = 3600
# After this long, the server takes the locks back from a client that has frozen or vanished in a transaction.
_IDLE_SECONDS = 30

# The settings are local to the transaction, so that they reach no other client of a pooler such as PgBouncer.
# READ COMMITTED lets a statement see what the last holder of a lock wrote, whatever the server's default is.
_BEGIN = """
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL lock_timeout = {wait_ms};
    SET LOCAL statement_timeout = {wait_ms};
    SET LOCAL idle_in_transaction_session_timeout = {idle_ms};
    SET LOCAL extra_float_digits = 3;
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';
    {locking};
    SET LOCAL statement_timeout = {statement_ms}
"""


def parse_url(url: str) -> dict[str, Any]:
    """The URL's connection settings, over the store's defaults."""
    malformed = InputError(
        "the store's URL is malformed. It looks like postgresql://user:password@host:5432/database, with any of "
        "@ / ? % or a space in the password written as %40 %2F %3F %25 %20"
    )
    try:
        settings = conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):
        raise malformed from None  # The driver's message quotes the URL.
    # After a stray @ or /, part of the password is taken for one of these, which messages do show.
    host, port, database = (str(settings.get(name, "")) for name in ("host", "port", "dbname"))
    if "\0" in url or "@" in host + database or not re.fullmatch(r"[\d,]*", port):
        raise malformed
    return {"fallback_application_name": "jevact", **settings}


class _NoAnswerError(psycopg.OperationalError):
    pass


class _Driver(psycopg.Connection[Row]):
    """Gives up on a server that has frozen or vanished, whose own timeouts cannot help. libpq would wait for ever."""

    patience: float = limits.STORE_WAIT_SECONDS

    def wait(self, gen: Any, *arguments: Any, **keywords: Any) -> Any:
        return super().wait(self._until(time.monotonic() + self.patience, gen), *arguments, **keywords)

    def _until(self, deadline: float, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """psycopg resumes the steps of an operation several times a second, whether or not the socket is ready."""
        ready = None
        while True:
            try:
                waiting_for = steps.send(ready)
            except StopIteration as end:
                return end.value
            ready = yield waiting_for
            if not ready and time.monotonic() > deadline:
                raise _NoAnswerError("the server has stopped answering")


class _Database(peewee.PostgresqlDatabase):
    def _connect(self) -> _Driver:
        return _Driver.connect(**self.connect_params, autocommit=True, prepare_threshold=None)


class PostgresConnection(Connection):
    """A connection to a PostgreSQL server. Its locks are advisory locks, which end with the transaction."""

    for_update = " FOR UPDATE"
    skip_locked = " FOR UPDATE SKIP LOCKED"

    def __init__(self, settings: dict[str, Any]) -> None:
        database = _Database("jevact", thread_safe=False, autoconnect=False, prefer_psycopg3=True)
        self._settings = settings
        port = f":{settings['port']}" if "port" in settings else ""
        super().__init__(f"postgresql://{settings.get('host', '')}{port}/{settings.get('dbname', '')}", database)

    def begin_reading(self, deadline: float) -> None:
        self._begin("", deadline, limits.STORE_WAIT_SECONDS)

    def begin_writing(self, locks: Collection[str], deadline: float) -> None:
        # One statement takes them all, in order, so that its timeout limits the whole wait.
        numbers = sorted(_lock_number(key(name)) for name in locks)
        locking = f"""
            SELECT pg_advisory_xact_lock_shared({_FORMAT_LOCK});
            SELECT pg_advisory_xact_lock(number) FROM unnest(ARRAY{numbers}::bigint[]) AS number
        """
        self._begin(locking, deadline, limits.STORE_WAIT_SECONDS)

    def begin_migrating(self, deadline: float) -> None:
        self._begin(f"SELECT pg_advisory_xact_lock({_FORMAT_LOCK})", deadline, _MIGRATION_SECONDS)

    def _begin(self, locking: str, deadline: float, statement_seconds: float) -> None:
        was_open = not self.database.is_closed()
        if not was_open:
            self._connect(deadline)
        wait = _seconds_until(deadline)
        statements = _BEGIN.format(
            wait_ms=int(wait * 1000),
            locking=locking,
            statement_ms=int((statement_seconds + _GRACE_SECONDS) * 1000),
            idle_ms=_IDLE_SECONDS * 1000,
        )
        self._driver.patience = wait + 2 * _GRACE_SECONDS
        try:
            self._driver.execute(statements)
        except psycopg.errors.QueryCanceled as error:
            raise self.locked() from error
        except psycopg.Error as error:
            if not (was_open and self._driver.closed):
                raise self._failure(error) from error
            # The server ended the connection while it lay idle, as it does when it restarts.
            self.close()
            self._begin(locking, deadline, statement_seconds)
        self._driver.patience = statement_seconds + 2 * _GRACE_SECONDS

    def _connect(self, deadline: float) -> None:
        self.database.connect_params = {"connect_timeout": math.ceil(_seconds_until(deadline)), **self._settings}
        try:
            self.database.connect()
        except (peewee.PeeweeException, psycopg.Error, UnicodeError) as error:
            raise self.failure(f"cannot be reached: {_first_line(error)}") from None
        self._driver: _Driver = self.database.connection()  # type: ignore[no-untyped-call]

    def lock(self, name: str) -> None:
        self.execute("SELECT pg_advisory_xact_lock(?)", [_lock_number(key(name))])

    def try_lock(self, name_key: bytes) -> bool:
        return self.execute("SELECT pg_try_advisory_xact_lock(?)", [_lock_number(name_key)]) == [(True,)]

    def execute(self, statement: str, parameters: Sequence[object] = ()) -> list[Row]:
        try:
            cursor = self._driver.execute(_with_placeholders(statement), parameters)
            return cursor.fetchall() if cursor.description else []
        except psycopg.Error as error:
            raise self._failure(error) from error

    def has_table(self, name: str) -> bool:
        # Unlike `to_regclass`, a query of the catalogue sees a table that was made while this waited for a lock.
        query = """
            SELECT 1 FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
            WHERE relname = ? AND nspname = current_schema()
        """
        return bool(self.execute(query, [name]))

    def commit(self) -> None:
        # After a statement that failed, the server would take COMMIT for ROLLBACK, and report no error.
        if self._driver.info.transaction_status == psycopg.pq.TransactionStatus.INERROR:
            raise self.failure("cannot commit a transaction in which a statement failed")
        self.execute("COMMIT")

    def rollback(self) -> None:
        try:
            if not self.database.is_closed():
                self._driver.rollback()
        except psycopg.Error:
            self.close()

    def reset(self) -> None:
        self.close()

    def erase_deleted(self, deadline: float) -> bool:
        """The server's own vacuum does this."""
        return True

    def _failure(self, error: psycopg.Error) -> StoreError:
        if isinstance(error, psycopg.errors.LockNotAvailable):
            return self.locked()
        if isinstance(error, _NoAnswerError) or self._driver.closed:
            return self.failure(f"cannot be reached: {_first_line(error)}")
        return self.failure(f"cannot be used: {_first_line(error)}")


def _seconds_until(deadline: float) -> float:
    return max(deadline - time.monotonic(), _GRACE_SECONDS)


def _lock_number(name_key: bytes) -> int:
    return int.from_bytes(name_key[:7])


@lru_cache(maxsize=256)
def _with_placeholders(statement: str) -> str:
    return statement.replace("?", "%s")


def _first_line(error: Exception) -> str:
    """Later lines may quote a row."""
    return str(error).partition("\n")[0]
