"""How `jevact replay --engine none` grows: time with the messages in a run, and peak memory with the runs.

Each figure is of a whole process on Linux, and the time of a one-run replay is taken off the others.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))

from tests.evaluation.shop import NOW, looked_up, proposal, write_policy

MESSAGES_IN_ALL = 96_000
# The process reports its own peak, as the one that `wait4` gives starts from its parent's.
REPLAY = """
import re, sys, time
from jevact_dsl.cli.main import main
main(standalone_mode=False)
print(time.process_time(), re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], file=sys.stderr)
"""


def conversation(length):
    messages = []
    for number in range(length // 6):
        order = f"A{number}"
        messages += [{"role": "user", "content": f"Please refund order {order}."}, *looked_up(order)]
        messages += [proposal(("refund", {"id": order, "amount": 10 + number % 50}))]
        messages += [{"role": "tool", "tool_call_id": "c0", "content": "done"}]
        messages += [{"role": "assistant", "content": "It is refunded."}]
    return messages


def measure(policy, runs, length):
    """Processor seconds, and peak MiB."""
    log = policy.with_name("runs.jsonl")
    line = json.dumps({"now": NOW, "messages": conversation(length)}) + "\n"
    with log.open("w") as file:
        file.writelines(line for _ in range(runs))
    command = [sys.executable, "-c", REPLAY, "replay", policy, log, "--engine", "none", "--decisions", os.devnull]
    seconds, kibibytes = subprocess.run(command, capture_output=True, check=True, text=True).stderr.split()
    return float(seconds), int(kibibytes) / 1024


def main():
    with tempfile.TemporaryDirectory() as folder:
        policy = write_policy(Path(folder))
        start_up, least = measure(policy, 1, 60)
        print(f"one run: {start_up:.2f} s, {least:.0f} MiB")
        print(f"{'runs':>7} {'messages each':>14} {'us a message':>13} {'ratio':>6} {'peak MiB':>9}")
        first = None
        lengths = [(MESSAGES_IN_ALL // length, length) for length in (60, 600, 6_000, 48_000)]
        for runs, length in [*lengths, (16_000, 60)]:
            seconds, peak = measure(policy, runs, length)
            each = (seconds - start_up) / (runs * length) * 1e6
            first = first or each
            print(f"{runs:>7,} {length:>14,} {each:>13.1f} {each / first:>6.2f} {peak:>9.0f}")


if __name__ == "__main__":
    main()
