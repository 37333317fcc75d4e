"""Eight processes, each with a gate of its own on one store: `python -m tests.store.crowd WORK LOCATION`.

It prints what they reported, as JSON. They are forked here, and not from the tests' process, which has threads.
"""

import json
import multiprocessing
import os
import random
import sys

from jevact_dsl import Gate, limits
from jevact_dsl.store import HoldNotPendingError, Store
from jevact_dsl.testing import call
from tests.gate.payments import HISTORY, policy

PROCESSES = 8
CALLS = 1000
MOST = 1500
HOLDS = 40
KILLS = 30
POLICY = policy(f"""
reads: [verify]
writes:
  refund:
    quotas:
      monthly: {{within: days(30), amount: args.amount, max: {MOST}}}
  credit:
    rules:
      small: {{require: args.amount <= 200, on_fail: hold}}
""")


def refund(gate, amount, name=None):
    decision = gate.check([*HISTORY, call("refund", amount=amount)], conversation_id=name)
    assert [violation.rule for violation in decision.violations] in ([], ["monthly"]), decision.violations
    return decision.allowed


def credit(gate, number):
    decision = gate.check([*HISTORY, call("credit", amount=250)], conversation_id=f"credit {number}")
    assert decision.verdict != "block", decision.violations
    return decision


def spend(gate, seed, _holds, report):
    """The amounts come to twice the quota. The last ones are small, so they fill whatever room is left."""
    calls = CALLS // PROCESSES
    for number in range(calls):
        amount = 1 if number >= calls - 5 else random.Random(f"{seed} {number}").randint(1, 5)
        allowed = refund(gate, amount, f"refund {seed} {number}" if number % 2 else None)
        report("allowed" if allowed else "blocked", amount)


def until_killed(gate, seed, holds, report):
    chance = random.Random(seed)
    while True:
        amount, number = chance.randint(1, 9), chance.randrange(HOLDS)
        report("allowed" if refund(gate, amount) else "blocked", amount)
        if chance.random() < 0.1:
            try:
                report("approved", gate.store.approve(holds[number]).id)
            except HoldNotPendingError:
                continue
        elif chance.random() < 0.3 and credit(gate, number):
            report("passed", holds[number])


def main(work, location):
    limits.STORE_WAIT_SECONDS = 60
    Store.temporary()  # Each process would otherwise import the database's library.
    reading, writing = os.pipe()

    def run(seed):
        os.close(reading)  # So a process that outlives this one ends at its next report.
        # A short write to a pipe is whole or absent, even if the process is killed.
        with Gate(POLICY, "none", store=location) as gate:
            work(gate, seed, holds, lambda *event: os.write(writing, f"{json.dumps(event)}\n".encode()))

    def start(seed):
        process = multiprocessing.get_context("fork").Process(target=run, args=[seed], daemon=True)
        process.start()
        return process

    holds, events, chance = [], [], random.Random(0)
    if work is until_killed:
        with Gate(POLICY, "none", store=location) as gate:
            holds = [credit(gate, number).holds[0].id for number in range(HOLDS)]
    processes = [start(seed) for seed in range(PROCESSES)]
    ended = []
    with os.fdopen(reading) as reports:
        if work is until_killed:
            for kill in range(KILLS):
                events += [reports.readline() for _ in range(chance.randint(10, 30))]
                ended.append(processes.pop(chance.randrange(PROCESSES)))
                ended[-1].kill()
                processes.append(start(PROCESSES + kill))
            for process in processes:
                process.kill()
        os.close(writing)
        events += reports
    for process in [*ended, *processes]:
        process.join()
    exit_codes = [process.exitcode for process in [*ended, *processes]]
    print(json.dumps({"events": [json.loads(event) for event in events], "holds": holds, "exit_codes": exit_codes}))


if __name__ == "__main__":
    main({"spend": spend, "until_killed": until_killed}[sys.argv[1]], sys.argv[2])
