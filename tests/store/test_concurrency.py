"""Many threads and processes share one store."""

import os
import random
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from jevact_dsl import limits
from jevact_dsl.store import HoldNotPendingError, Store, StoreError
from tests.store.helpers import add_hold, reserve, save, use_hold, used


def together(count, work):
    """The results of `work(number)` in threads that start at the same moment."""
    barrier = threading.Barrier(count)

    def run(number):
        barrier.wait(60)
        return work(number)

    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(run, range(count)))


def take_one(store, name, most):
    with store.transaction(["q"]) as transaction:
        fits = transaction.used("q", None).get("refund", 0) < most
        if fits:
            transaction.reserve(name, "q", "refund", Decimal(1), 1.0, None)
    return fits


def test_first_starts_at_the_same_moment_set_the_store_up_once(open_store, location, sql):
    assert sum(together(8, lambda number: take_one(open_store(location), f"r{number}", 5))) == 5
    assert sql("SELECT COUNT(*) FROM jevact_format") == [(1,)]


def test_more_threads_than_connections_fill_a_quota_exactly(store, location, sql):
    assert sum(together(64, lambda number: take_one(store, f"r{number}", 40))) == 40
    if location.startswith("postgresql://"):
        ours = (
            "SELECT COUNT(*) FROM pg_stat_activity WHERE application_name = 'jevact' AND datname = current_database()"
        )
        assert 1 <= sql(ours)[0][0] <= limits.STORE_CONNECTIONS


def test_a_temporary_store_is_shared_by_threads_and_by_nothing_else(open_store):
    store = Store.temporary()
    assert sum(together(8, lambda number: take_one(store, f"r{number}", 5))) == 5
    assert used(Store.temporary()) == {}


def test_of_many_at_once_one_decides_a_hold_and_one_uses_it(store):
    def approve(number):
        try:
            return store.approve("h1", by=str(number)).decided_by
        except HoldNotPendingError:
            return None

    add_hold(store)
    assert [by for by in together(8, approve) if by] == [store.hold("h1").decided_by]
    assert sum(together(8, lambda _: use_hold(store))) == 1


def test_reserving_giving_back_expiring_and_forgetting_never_deadlock(open_store, location, later, sql, monkeypatch):
    monkeypatch.setattr("jevact_dsl.store.store._SECONDS_BETWEEN_SWEEPS", 0)
    store = open_store(location, keep_days=1e-7, hold_hours=1e-6)
    counters = ["a", "b", "c", "d"]

    def work(number):
        chance = random.Random(number)
        for turn in range(20):
            chosen, conversation = chance.sample(counters, 2), f"c{chance.randrange(3)}"
            with store.transaction([*chosen, conversation]) as transaction:
                for other in chance.sample(range(6), 3):
                    transaction.give_back(f"{other} {turn - 1}")
                for counter in chosen:
                    transaction.used(counter, None)
                    window = chance.choice([0, None])
                    transaction.reserve(f"{number} {turn}", counter, "refund", Decimal(1), later.time(), window)
                transaction.save_turns(conversation, "head", {0: "a"}, 1)
            if turn % 7 == 0:
                add_hold(store, f"{number} {turn}", conversation=conversation)
                store.forget(conversation)

    together(6, work)
    later(hours=1)
    store.ping()
    store.ping()
    total = sum(used(store, counter).get("refund", 0) for counter in counters)
    assert 0 < total == sql("SELECT COUNT(*) FROM jevact_reservations")[0][0]


def test_a_locked_store_is_an_error_until_it_is_free_and_can_still_be_read(store, open_store, location, impatient):
    save(store, "c1", "a")
    with open_store(location).transaction(["q", "c1"]):
        assert store.head("c1") == "head"
        with impatient(), pytest.raises(StoreError, match="is locked"):
            reserve(store, "r1", 5)
    reserve(store, "r1", 5)
    assert used(store) == {"refund": 5}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_has_connections_of_its_own(store, location):
    """The parent closes the store while the child has it open, and the child ends without closing it."""
    program = """
import os, sys
from decimal import Decimal
from jevact_dsl.store import Store

def reserve(name):
    with store.transaction(["q"]) as transaction:
        transaction.reserve(name, "q", "refund", Decimal(1), 1.0, None)

store = Store(sys.argv[1])
reserve("before")
(child_began, tell_parent), (parent_closed, tell_child) = os.pipe(), os.pipe()
if not os.fork():
    os.close(tell_child)
    reserve("child")
    os.write(tell_parent, b".")
    os.read(parent_closed, 1)
    reserve("child again")
    os._exit(0)
os.close(tell_parent)
os.read(child_began, 1)
reserve("parent")
store.close()
os.write(tell_child, b".")
assert os.wait()[1] == 0
"""
    subprocess.run([sys.executable, "-c", program, location], check=True, timeout=120)
    assert used(store) == {"refund": 4}
