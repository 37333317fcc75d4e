"""A store opens in the release that made it and in every later one."""

import shutil
from decimal import Decimal
from pathlib import Path

import peewee
import pytest
from playhouse.migrate import migrate

from jevact_dsl.store import StoreError, migrations
from tests.store.helpers import reserve, save, use_hold, used


def add_a_column(migrator):
    migrate(migrator.add_column("jevact_turns", "extra", peewee.IntegerField(null=True)))


@pytest.fixture
def next_release(monkeypatch):
    return lambda *steps: monkeypatch.setattr(migrations, "STEPS", [*migrations.STEPS, *steps])


def test_a_file_of_format_1_opens(open_store, tmp_path):
    """The file was written by the first release with a store, with rows that last 100 years. Never write it again."""
    store = open_store(shutil.copy(Path(__file__).with_name("format_1.db"), tmp_path))
    assert store.turns("c1") == ("head", ["first", "second"])
    assert used(store) == {"refund": Decimal("0.3")}
    assert used(store, since=1500) == {"refund": Decimal("0.2")}
    assert [(hold.id, hold.status, hold.arguments) for hold in store.holds(None)] == [
        ("h1", "approved", {"amount": 250}),
        ("h2", "pending", {"amount": 250}),
    ]
    assert use_hold(store, "h1")


def test_a_later_release_takes_only_the_steps_that_are_missing(store, open_store, location, next_release, sql):
    save(store, "c1", "a")
    next_release(add_a_column)
    for _ in range(2):
        assert open_store(location).turns("c1") == ("head", ["a"])
    assert sql("SELECT extra FROM jevact_turns") == [(None,)]
    assert sql("SELECT version FROM jevact_format") == [(len(migrations.STEPS),)]


def test_an_upgrade_that_fails_changes_nothing(store, open_store, location, next_release, sql):
    save(store, "c1", "a")
    before = sql("SELECT * FROM jevact_format, jevact_turns")
    next_release(add_a_column, lambda migrator: migrator.database.execute_sql("DROP TABLE missing"))
    with pytest.raises(StoreError, match="cannot be set up"):
        open_store(location).ping()
    assert sql("SELECT * FROM jevact_format, jevact_turns") == before


def test_a_newer_store_is_refused_even_by_one_that_is_open(store, open_store, location, sql):
    reserve(store, "r1", 5)
    sql("UPDATE jevact_format SET version = version + 1")
    for use in (store.ping, store.holds, lambda: store.head("c1"), open_store(location).ping):
        with pytest.raises(StoreError, match=r"from a newer release of jevact.*Upgrade jevact"):
            use()
    sql("UPDATE jevact_format SET version = version - 1")
    assert used(store) == {"refund": 5}
