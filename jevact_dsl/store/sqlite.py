"""The store in a SQLite file, which has one lock for all writers."""

import os
import stat
import threading
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

import peewee
from peewee import sqlite3  # type: ignore[attr-defined]  # It prefers pysqlite3 where that is installed.

from jevact_dsl.store.connection import Connection, Row

_APPLICATION_ID = int.from_bytes(b"jeva")
_OWNER_ONLY = 0o600
# SQLite's own wait backs off to 100 ms, in which newer writers keep getting in first. Short waits are repeated instead.
_BUSY_SECONDS = 0.003
_SETTINGS = (
    "page_size = 1024",  # Small, since a row with users' text takes at least two: see `migrations._padding`.
    "journal_mode = WAL",
    "wal_autocheckpoint = 4000",  # As many bytes as by default.
    "synchronous = FULL",
    "fullfsync = ON",
    "secure_delete = ON",
)
_WHOSE = """
    SELECT application_id, page_count, user_version != 0 OR EXISTS (SELECT 1 FROM sqlite_master)
    FROM pragma_application_id, pragma_page_count, pragma_user_version
"""
# Closing any descriptor of a file drops all of the process's locks on it, so none may be taken while it is being made.
_creating = threading.Lock()


class SqliteConnection(Connection):
    """A connection to a SQLite database in memory, and what one to a file has in common with it."""

    def __init__(self, name: str = "in memory", address: str = ":memory:") -> None:
        database = peewee.SqliteDatabase(
            address, timeout=_BUSY_SECONDS, thread_safe=False, autoconnect=False, check_same_thread=False, uri=True
        )
        super().__init__(name, database)
        self._deadline = 0.0

    def begin_reading(self, deadline: float) -> None:
        self._deadline = deadline
        if self.database.is_closed():
            self._connect()

    def begin_writing(self, locks: Collection[str], deadline: float) -> None:
        self.begin_reading(deadline)
        self.execute("BEGIN IMMEDIATE")

    def begin_migrating(self, deadline: float) -> None:
        self.begin_writing((), deadline)
        self.execute(f"PRAGMA application_id = {_APPLICATION_ID}")

    def lock(self, name: str) -> None:
        pass

    def try_lock(self, name_key: bytes) -> bool:
        return True

    def execute(self, statement: str, parameters: Sequence[object] = ()) -> list[Row]:
        while True:
            try:
                rows: list[Row] = self._driver.execute(statement, parameters).fetchall()
                return rows
            except sqlite3.Error as error:
                if "database is locked" not in str(error):
                    raise self.failure(f"cannot be used: {error}") from error
                if time.monotonic() > self._deadline:
                    raise self.locked() from error

    def has_table(self, name: str) -> bool:
        return bool(self.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [name]))

    def commit(self) -> None:
        if self._driver.in_transaction:
            self.execute("COMMIT")

    def rollback(self) -> None:
        with suppress(sqlite3.Error):
            if not self.database.is_closed():
                self._driver.rollback()

    def erase_deleted(self, deadline: float) -> bool:
        """`secure_delete` blanks a row in the newest copy of its page. Older copies stay until the log is emptied."""
        while True:
            [(is_busy, _, _)] = self.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            if not is_busy or time.monotonic() > deadline:
                return not is_busy

    def _connect(self) -> None:
        try:
            self.database.connect()
        except peewee.PeeweeException as error:
            raise self.failure(f"cannot be opened: {error}") from error
        self._driver = self.database.connection()  # type: ignore[no-untyped-call]


class SqliteFile:
    """The file that a store's connections share. It is made at most once, so removing it resets no quota unnoticed."""

    def __init__(self, path: Path, create: bool) -> None:
        self.path = path
        self.may_be_empty = create
        self.may_be_missing = create


class SqliteFileConnection(SqliteConnection):
    """A connection to a SQLite file. It changes nothing in a file that is not a store."""

    def __init__(self, file: SqliteFile) -> None:
        super().__init__(str(file.path), f"{file.path.as_uri()}?mode=rw")
        self._file = file
        self._inode = 0

    def begin_reading(self, deadline: float) -> None:
        if not self.database.is_closed() and self._has_moved():
            self.close()
        super().begin_reading(deadline)

    def _has_moved(self) -> bool:
        """SQLite would go on writing to a file that no other process can see."""
        try:
            return os.stat(self.name).st_ino != self._inode  # noqa: PTH116 (twice as fast as Path's)
        except OSError:
            return True

    def reset(self) -> None:
        # A connection that was opened while the file could only be read would stay so.
        self.close()

    def _connect(self) -> None:
        path = self._file.path
        try:
            if self._file.may_be_missing:
                with _creating, suppress(FileExistsError):
                    path.touch(_OWNER_ONLY, exist_ok=False)
            found = path.stat()
        except FileNotFoundError as error:
            missing = "file" if path.parent.is_dir() else "folder"
            raise self.failure(f"cannot be opened: there is no such {missing}") from error
        except OSError as error:
            raise self.failure(f"cannot be opened: {error.strerror}") from error
        if not stat.S_ISREG(found.st_mode):
            raise self.failure("cannot be opened: it is not a file")
        self._file.may_be_missing = False
        super()._connect()
        self._inode = found.st_ino
        try:
            self._check_that_it_is_ours(found.st_size)
            self._hide_from_others(found.st_mode & _OWNER_ONLY)
            for setting in _SETTINGS:
                self.execute(f"PRAGMA {setting}")
        except BaseException:
            self.close()
            raise

    def _check_that_it_is_ours(self, size: int) -> None:
        [(application, pages, has_content)] = self.execute(_WHOSE)
        if application == _APPLICATION_ID:
            return
        if application or has_content:
            raise self.failure("cannot be used: it is another program's database")
        if size and not pages:  # SQLite takes a file of one byte for an empty database.
            raise self.failure("cannot be used: file is not a database")
        if not self._file.may_be_empty:
            raise self.failure("cannot be used: the file is empty")

    def _hide_from_others(self, mode: int) -> None:
        """For a file that was copied here, or made by hand. SQLite gives new -wal and -shm files the same mode."""
        for suffix in ("", "-wal", "-shm"):
            with suppress(OSError):
                Path(f"{self._file.path}{suffix}").chmod(mode)
