"""What a SQLite store adds to a check, against a bare transaction, when it is empty and when it has a million rows.

    python tests/benchmarks/store.py [ROWS] [FOLDER]

The bare transaction uses sqlite3 alone, as durably: it tests one customer's sum and inserts a row. The check without a
store has the same policy, less its quota. Each round times one of every kind, in a shuffled order, so a busy machine
slows all alike. A conversation makes 10 refunds, and its history grows by each. The folder should be on a real disk.
"""

import random
import sqlite3
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from decimal import Decimal
from pathlib import Path

from jevact_dsl import Gate
from jevact_dsl.gate.state.digests import digest
from jevact_dsl.language import parse_policy
from jevact_dsl.store import Store
from jevact_dsl.testing import call, ran, say, user

ROUNDS = 3000
REFUNDS_IN_A_CONVERSATION = 10
MONTH = 30 * 86_400
TOOLS = [
    {"name": "verify", "parameters": {"type": "object", "properties": {}}},
    {"name": "refund", "parameters": {"type": "object", "properties": {"amount": {"type": "number"}}}},
]
RULES = """
version: 1
name: payments
context: {customer: str}
reads: [verify]
writes:
  refund:
    rules:
      verified: called('verify')
      small: args.amount <= 200
"""
QUOTA = """\
    quotas:
      monthly: {per: context.customer, within: days(30), amount: args.amount, max: 1000000000}
"""


def bare_transaction(path):
    connection = sqlite3.connect(path, isolation_level=None)
    connection.executescript("""
        PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
        CREATE TABLE spent (customer TEXT, at REAL, amount REAL); CREATE INDEX by_customer ON spent (customer, at)
    """)

    def run(customer, _messages):
        now = time.time()
        connection.execute("BEGIN IMMEDIATE")
        query = "SELECT TOTAL(amount) FROM spent WHERE customer = ? AND at > ?"
        if connection.execute(query, (customer, now - MONTH)).fetchone()[0] + 12.5 <= 1e9:
            connection.execute("INSERT INTO spent VALUES (?, ?, ?)", (customer, now, 12.5))
        connection.execute("COMMIT")

    return run


def check(store, *, named=False, always=None):
    gate = Gate(parse_policy(RULES + QUOTA if store else RULES, Path("policy.yaml"), TOOLS), "none", store=store)

    def run(customer, messages):
        name = f"conversation of {customer}" if named else None
        assert gate.check(messages, context={"customer": always or customer}, conversation_id=name)

    return run


def filled(path, rows, customers):
    """A month's reservations, the oldest of which leave the window while the benchmark runs."""
    store, start = Store(path), time.time() - MONTH
    counters = [digest("payments", "monthly", [f"customer {number}"]) for number in range(customers)]
    for first in range(0, rows, 50_000):
        with store.transaction() as transaction:
            for number in range(first, min(first + 50_000, rows)):
                counter, at = counters[number % customers], start + MONTH * number / rows
                transaction.reserve(f"old {number}", counter, "refund", Decimal(1), at, MONTH)
    store.close()
    gate = Gate(parse_policy(RULES + QUOTA.replace("1000000000", "1"), Path("policy.yaml"), TOOLS), "none", store=store)
    assert not gate.check(
        [user("Hi"), *ran(call("verify"), "ok"), call("refund", amount=1)], context={"customer": "customer 0"}
    )
    return store


def proposals():
    for number in range(ROUNDS // REFUNDS_IN_A_CONVERSATION):
        history = [user(f"I am customer {number}."), *ran(call("verify"), {"verified": True})]
        for refund in range(REFUNDS_IN_A_CONVERSATION):
            history += [say("What else can I do for you?"), user(f"Please refund order {refund} of mine, which broke.")]
            proposal, result = ran(call("refund", amount=12.5 + refund), {"refunded": True})
            yield f"customer {number}", [*history, proposal]
            history += [proposal, result]


def main(rows, folder):
    many, one = filled(folder / "many.db", rows, rows // 10), filled(folder / "one.db", rows, 1)
    kinds = {"bare": bare_transaction(folder / "bare.db"), "without": check(None)}
    for naming, named in (("unnamed", False), ("named", True)):
        kinds[f"{naming}, empty store"] = check(Store(folder / f"{naming}.db"), named=named)
        kinds[f"{naming}, {rows:,} rows in {rows // 10:,} counters"] = check(many, named=named)
        kinds[f"{naming}, {rows:,} rows in one counter"] = check(one, named=named, always="customer 0")
    seconds, order = defaultdict(list), random.Random(0)
    for customer, messages in proposals():
        for kind in order.sample(list(kinds), len(kinds)):
            started = time.perf_counter()
            kinds[kind](customer, messages)
            seconds[kind].append(time.perf_counter() - started)
    median = {kind: statistics.median(seconds[kind]) * 1e6 for kind in kinds}
    budget = 2 * median["bare"] + median["without"]
    print(f"SQLite {sqlite3.sqlite_version}, medians of {ROUNDS:,}; the budget is 2 x bare + without = {budget:.0f} µs")
    for kind, taken in median.items():
        line = f"{kind:<46} {taken:6.0f} µs"
        if empty := median.get(f"{kind.partition(',')[0]}, empty store"):
            line += f"  {taken / budget:.2f} of the budget  {taken / empty:.2f} of the empty store"
        print(line)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=sys.argv[2] if sys.argv[2:] else None) as scratch:
        main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000, Path(scratch))
