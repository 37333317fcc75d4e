"""Short ways to put things in a store, and to read them back."""

import time
from decimal import Decimal

DAY = 86_400


def add_hold(store, id="h1", **fields):
    defaults = {
        "call_key": "refund 250",
        "scope": "c1",
        "conversation": "c1",
        "policy": "payments",
        "rule": "small_refund",
        "tool": "refund",
        "call": 0,
        "arguments": {"amount": 250},
        "message": "A refund of 250 needs a supervisor.",
        "at": 1000.0,
    }
    with store.transaction() as transaction:
        transaction.add_hold(id=id, **defaults | fields)


def use_hold(store, id="h1"):
    with store.transaction() as transaction:
        return transaction.use_hold(id, "a call")


def save(store, conversation, *turns, head="head"):
    with store.transaction([conversation]) as transaction:
        transaction.save_turns(conversation, head, dict(enumerate(turns)), len(turns))


def reserve(store, reservation, amount, *, counter="q", tool="refund", at=None, window=None):
    with store.transaction([counter]) as transaction:
        transaction.reserve(reservation, counter, tool, Decimal(amount), time.time() if at is None else at, window)


def used(store, counter="q", since=None):
    with store.transaction([counter]) as transaction:
        return transaction.used(counter, since)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
