import sqlite3
import time
from contextlib import closing, contextmanager
from importlib.util import find_spec

import pytest

from jevact_dsl import limits
from jevact_dsl.store import Store
from tests.support.postgres import postgres_server


@pytest.fixture(scope="session")
def postgres():
    with postgres_server() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, tmp_path):
    """Where there is no store yet, on each database."""
    if request.param == "sqlite":
        return str(tmp_path / "jevact.db")
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def open_store(monkeypatch):
    """Makes stores, and closes them after the test. They wait long enough for a busy machine."""
    monkeypatch.setattr(limits, "STORE_WAIT_SECONDS", 60)
    monkeypatch.delenv("JEVACT_STORE", raising=False)
    opened = []

    def make(location, **settings):
        opened.append(Store(location, **settings))
        return opened[-1]

    yield make
    for store in opened:
        store.close()


@pytest.fixture
def store(open_store, location):
    return open_store(location)


@pytest.fixture
def impatient(monkeypatch):
    """Inside `with impatient():`, a store soon gives up waiting."""

    @contextmanager
    def shorten():
        with monkeypatch.context() as patch:
            patch.setattr(limits, "STORE_WAIT_SECONDS", 0.1)
            yield

    return shorten


@pytest.fixture
def sql(location, request):
    """Runs a statement on the store's database, as another program would."""

    def run(statement):
        if location.startswith("postgresql://"):
            connection = request.getfixturevalue("postgres").connect(location)
        else:
            connection = sqlite3.connect(location, isolation_level=None, timeout=60)
        with closing(connection):
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    return run


@pytest.fixture
def later(monkeypatch):
    """Moves the store's clocks on by some hours."""

    class Clock:
        ahead = 0.0

        def time(self):
            return time.time() + self.ahead

        def monotonic(self):
            return time.monotonic() + self.ahead

        def __call__(self, hours):
            self.ahead += hours * 3600

    clock = Clock()
    for module in ("store", "session", "pool", "sqlite"):
        monkeypatch.setattr(f"jevact_dsl.store.{module}.time", clock)
    if find_spec("psycopg"):
        monkeypatch.setattr("jevact_dsl.store.postgres.time", clock)
    return clock
