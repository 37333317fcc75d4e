"""How `jevact replay --engine none` grows with the size of a trace export: `python tests/benchmarks/large_exports.py`.

Each conversation has 12 model calls, which repeat its history, and 8 tool runs. A hundred conversations are open at a
time, with their spans mixed. Each figure is of a whole process on Linux. It needs 3 GB of temporary disk space.
"""

import gzip
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))

from tests.benchmarks.replay_scale import REPLAY
from tests.logs.desk import write_policy
from tests.logs.exports import Step, call, otlp, otlp_span, refund, requests, result, says, system, user

OPEN_AT_A_TIME = 100
REFUNDS = 4
CASES = (("lines.jsonl", 100), ("lines.jsonl", 1000), ("document.json", 100), ("document.json.gz", 1000))


def template():
    """The spans of one conversation, in which `@` stands for its number."""
    messages = [system("You work at a refund desk, and follow its rules. " * 40)]
    for turn in range(REFUNDS):
        order = f"A{turn}x@"
        record = {"id": order, "total": 40, "lines": [{"sku": f"S{n}", "name": "A blue teapot"} for n in range(15)]}
        messages += [user(f"Refund order {order}, please."), says("", call(f"g{turn}-@", "get_order", id=order))]
        messages += [result(f"g{turn}-@", json.dumps(record)), refund(f"r{turn}-@", 40, order)]
        messages += [result(f"r{turn}-@", "refunded"), says("That is refunded, and will reach you in three days.")]
    steps = requests(messages, trace="trace-@", session="session-@")
    for step in steps[:]:
        for each in step.returned.get("tool_calls", ()):
            name, arguments = each["function"]["name"], json.loads(each["function"]["arguments"])
            steps.append(Step(step.second + 2, arguments, "done", name, "trace-@", call_id=each["id"]))
    return [json.dumps(otlp_span(step)) for step in steps]


def write_export(path, megabytes):
    """Returns the number of conversations."""
    spans = template()
    rounds = round(megabytes * 10**6 / (sum(map(len, spans)) * OPEN_AT_A_TIME))
    opening, closing = json.dumps(otlp(["HERE"])).split('"HERE"')
    between = f"{closing}\n{opening}" if path.suffix == ".jsonl" else ","
    with gzip.open(path, "wt", compresslevel=1) if path.suffix == ".gz" else path.open("w") as file:
        separator = opening
        for first in range(0, rounds * OPEN_AT_A_TIME, OPEN_AT_A_TIME):
            for span in spans:
                batch = (span.replace("@", str(first + number)) for number in range(OPEN_AT_A_TIME))
                file.write(separator + ",".join(batch))
                separator = between
        file.write(closing)
    return rounds * OPEN_AT_A_TIME


def main():
    print(f"{'file':<17} {'MB':>5} {'conversations':>13} {'CPU s':>6} {'MB a second':>11} {'peak MiB':>8}")
    for name, megabytes in CASES:
        with tempfile.TemporaryDirectory() as folder:
            policy, export = write_policy(Path(folder)), Path(folder, name)
            count = write_export(export, megabytes)
            command = [sys.executable, "-c", REPLAY, "replay", policy, export, "--engine", "none"]
            done = subprocess.run(command, capture_output=True, check=True, text=True)
        checked = re.search(r"refund: ([\d,]+) checked", done.stdout)
        assert int(checked[1].replace(",", "")) == count * REFUNDS, done.stdout
        seconds, kibibytes = map(float, done.stderr.split())
        figures = f"{seconds:>6.1f} {megabytes / seconds:>11.1f} {kibibytes / 1024:>8.0f}"
        print(f"{name:<17} {megabytes:>5} {count:>13,} {figures}", flush=True)


if __name__ == "__main__":
    main()
