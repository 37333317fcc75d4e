"""Time and memory of an airline check as the conversation grows, with a judge that costs nothing.

python tests/benchmarks/long_conversations.py
"""

import json
import time
import tracemalloc
from pathlib import Path

from jevact_dsl import Gate, load_policy
from jevact_dsl.testing import ScriptedJudge

EXAMPLE = json.loads((Path(__file__).parents[2] / "policies/airline/examples/confirmed.json").read_text())


def conversation(characters):
    *history, proposal = EXAMPLE["messages"]
    text = json.dumps(history)
    others = [text.replace("RES001", f"R{number:05}") for number in range(characters // len(text))]
    return [*(message for other in others for message in json.loads(other)), *history, proposal]


def seconds(gate, messages):
    started = time.perf_counter()
    assert gate.check(messages, now=EXAMPLE["now"]).allowed
    return time.perf_counter() - started


def main():
    policy = load_policy("airline")
    for characters in (13_000, 131_000, 1_310_000, 6_550_000):
        messages = conversation(characters)
        row = f"{characters:>9,} characters, {len(messages):>6,} messages:"
        for name, engine in (("none", "none"), ("judge", ScriptedJudge())):
            first = min(seconds(Gate(policy, engine), messages) for _ in range(3))
            gate = Gate(policy, engine)
            warm = min(seconds(gate, messages) for _ in range(5))
            row += f"  {name}: first {first * 1000:7.1f} ms, warm {warm * 1000:6.2f} ms"
        tracemalloc.start()
        seconds(Gate(policy, ScriptedJudge()), messages)
        print(f"{row}  peak {tracemalloc.get_traced_memory()[1] / 2**20:5.1f} MiB")
        tracemalloc.stop()


if __name__ == "__main__":
    main()
