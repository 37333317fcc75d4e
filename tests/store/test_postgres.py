"""What only a server can do to a store."""

import os
import signal
import socket
import traceback
from urllib.parse import urlsplit

import pytest

from jevact_dsl.errors import InputError
from jevact_dsl.store import Store, StoreError
from tests.store.helpers import add_hold, reserve, save, used, wait_until
from tests.support.postgres import PASSWORD

pytest.importorskip("psycopg")

OURS = "FROM pg_stat_activity WHERE application_name = 'jevact' AND datname = current_database()"


@pytest.fixture
def location(postgres):
    return postgres.new_database()


def everything_about(error):
    return "".join(traceback.format_exception(error))


def test_both_schemes_work_beside_another_programs_tables(open_store, location, sql):
    sql("CREATE TABLE holds (id int); CREATE TABLE conversations (id int)")
    save(open_store(location), "c1", "a")
    assert open_store(location.replace("postgresql://", "postgres://")).head("c1") == "head"
    names = {name for (name,) in sql("SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace")}
    assert {name for name in names if not name.startswith("jevact_")} == {"holds", "conversations"}


def test_a_store_outlives_a_crash_of_the_server(store, open_store, location, postgres, sql):
    sql(f"ALTER DATABASE {urlsplit(location).path[1:]} SET synchronous_commit = off")
    unaware = open_store(location)
    unaware.ping()
    add_hold(store)
    store.approve("h1")
    postgres.stop()
    try:
        with pytest.raises(StoreError, match="cannot be reached") as raised:
            store.ping()
    finally:
        postgres.start()
    assert PASSWORD not in everything_about(raised.value) + repr(store)
    assert store.hold("h1").status == unaware.hold("h1").status == "approved"


def test_a_connection_that_is_lost_in_a_transaction_commits_nothing(store, sql):
    with pytest.raises(StoreError, match="cannot be reached"), store.transaction(["c1"]) as transaction:
        transaction.save_turns("c1", "head", {0: "a"}, 1)
        sql(f"SELECT pg_terminate_backend(pid, 60000) {OURS}")
    assert store.head("c1") is None


def test_a_server_that_freezes_is_given_up_on(store, sql, impatient):
    reserve(store, "r1", 5)
    [(backend,)] = sql(f"SELECT pid {OURS}")
    os.kill(backend, signal.SIGSTOP)
    try:
        with impatient(), pytest.raises(StoreError, match="stopped answering"):
            store.ping()
    finally:
        os.kill(backend, signal.SIGCONT)
    assert used(store) == {"refund": 5}


def test_a_port_that_never_answers_is_given_up_on(impatient):
    with socket.create_server(("127.0.0.1", 0)) as silent, impatient():
        store = Store(f"postgresql://127.0.0.1:{silent.getsockname()[1]}/jevact")
        with pytest.raises(StoreError, match=r"cannot be reached.*timeout"):
            store.ping()


def test_a_transaction_waits_only_for_its_own_locks(store):
    with store.transaction(["another customer"]):
        reserve(store, "r1", 5)
    assert used(store) == {"refund": 5}


def test_a_read_only_database_fails_its_ping(store, location, sql):
    store.ping()
    store.close()
    sql(f"ALTER DATABASE {urlsplit(location).path[1:]} SET default_transaction_read_only = on")
    with pytest.raises(StoreError, match="read-only"):
        store.ping()


def test_a_store_that_is_closed_or_dropped_leaves_no_connection(store, location, sql):
    store.ping()
    store.close()
    Store(location).ping()
    wait_until(lambda: not sql(f"SELECT pid {OURS}"))


@pytest.mark.parametrize("shape", ["jevact:{}@{}/postgres", "jevact@{1}/postgres?password={0}"])
def test_a_wrong_password_is_not_shown(shape, postgres):
    wrong = PASSWORD.upper()
    store = Store("postgresql://" + shape.format(wrong, f"127.0.0.1:{postgres.port}"))
    with pytest.raises(StoreError, match="authentication failed") as raised:
        store.ping()
    assert wrong not in everything_about(raised.value) + repr(store)


@pytest.mark.parametrize("password", ["x@hunter2", "x/hunter2", "12/hunter2", "%zzhunter2", "x/y?hunter2", "\0hunter2"])
def test_a_malformed_url_is_not_shown(password):
    with pytest.raises(InputError, match="URL is malformed") as raised:
        Store(f"postgresql://me:{password}@127.0.0.1/jevact")
    assert "hunter2" not in everything_about(raised.value)
