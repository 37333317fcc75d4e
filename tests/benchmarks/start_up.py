"""The quick commands as whole processes, against importing the libraries that they stand on.

python tests/benchmarks/start_up.py
"""

import statistics
import subprocess
import sys
import time
from pathlib import Path

ROUNDS = 15
JEVACT = str(Path(sys.executable).with_name("jevact"))
POLICIES = Path(__file__).parents[2] / "policies"


def check(name):
    example = min((POLICIES / name / "examples").glob("*.json"))
    tools = ["--tools", POLICIES / "airline/tools.json"] if name == "generic" else []
    return [JEVACT, "check", name, example, "--engine", "none", *tools]


COMMANDS = {"imports": [sys.executable, "-c", "import pydantic, ruamel.yaml, lark, click"]}
for policy in ("generic", "telecom", "airline"):
    COMMANDS |= {f"validate {policy}": [JEVACT, "validate", policy], f"check {policy}": check(policy)}


def main():
    seconds = {name: [] for name in COMMANDS}
    for _ in range(ROUNDS):
        for name, command in COMMANDS.items():
            started = time.perf_counter()
            result = subprocess.run(command, capture_output=True, text=True, check=False)
            seconds[name].append(time.perf_counter() - started)
            assert result.returncode < 2, result.stderr
    for name, taken in seconds.items():
        median = statistics.median(taken)
        print(f"{name:18} {median * 1000:5.0f} ms  {median / statistics.median(seconds['imports']):.1f}x")


if __name__ == "__main__":
    main()
