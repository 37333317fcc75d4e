"""How `jevact audit` grows with the records of a log, and what keeping a log adds to a check. For Linux."""

import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))

from jevact_dsl import Gate
from jevact_dsl.testing import ScriptedAgent, call, ran, user
from tests.gate.payments import policy

POLICY = "reads: [verify]\nwrites: {refund: {rules: {small: args.amount <= 100}}}"
HISTORY = [message for _ in range(10) for message in (user("Go on."), *ran(call("verify", pin="1"), {"ok": True}))]
AUDIT = """
import re, sys, time
from jevact_dsl.cli.main import main
main(standalone_mode=False)
print(time.process_time(), re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], file=sys.stderr)
"""


def write_log(path, count):
    """Steps of a block and a retry that passes, each with ids and times of its own."""
    step, draws = [], random.Random(0)
    proposals = ScriptedAgent([call("refund", amount=500), call("refund", amount=5)])
    Gate(policy(POLICY), "none", audit=step.append).step(HISTORY, proposals)
    with path.open("w") as file:
        for number in range(count):
            record = step[number % 2] | {"id": f"{number:020x}", "step_id": f"{number - number % 2:020x}"}
            record["usage"] = record["usage"] | {"seconds": draws.lognormvariate(-3, 2)}
            file.write(json.dumps(record) + "\n")


def microseconds(messages, **settings):
    gate, times = Gate(policy(POLICY), "none", **settings), []
    for _ in range(3000):
        started = time.perf_counter()
        gate.check(messages)
        times.append(time.perf_counter() - started)
    return 1e6 * statistics.median(times)


def main():
    with tempfile.TemporaryDirectory() as folder:
        log, saved = Path(folder, "audit.jsonl"), Path(folder, "saved.jsonl")
        blocked = [*HISTORY, call("refund", amount=500)]
        for settings in ({}, {"audit": log}, {"audit": log, "save_proposals": saved}):
            median = microseconds(blocked, **settings)
            print(f"a block after {len(HISTORY)} messages, with {list(settings)}: {median:.0f} us")
        for count in (100_000, 1_000_000):
            write_log(log, count)
            done = subprocess.run(
                [sys.executable, "-c", AUDIT, "audit", log], capture_output=True, text=True, check=True
            )
            seconds, peak = map(float, done.stderr.split())
            print(f"{count:,} records, {log.stat().st_size / 1e6:.0f} MB: {seconds:.1f} s, {peak / 1024:.0f} MiB")


if __name__ == "__main__":
    main()
