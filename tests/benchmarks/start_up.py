"""The quick commands as whole processes, against processes that only import libraries.

python tests/benchmarks/start_up.py

The commands take turns, with compiled bytecode. Each figure is a median of CPU time, and each ratio a median of the
ratios within a round, so that other work on the machine counts for little.
"""

import copy
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from ruamel.yaml import YAML

from jevact_dsl import load_policy

ROUNDS = 15
COPIES = 10
JEVACT = str(Path(sys.executable).with_name("jevact"))
POLICIES = Path(__file__).parents[2] / "policies"
# What jevact 0.1.0 needed, so that the ratios of all releases can be compared.
TARGET_IMPORTS = "import pydantic, ruamel.yaml, lark, click"
OWN_IMPORTS = "import pydantic, ruamel.yaml, click, jsonschema_rs, jiter"
# `import pydantic` leaves most of that library for the first model to import.
ONE_MODEL = f"{OWN_IMPORTS}; pydantic.create_model('Model', field=(int, 0))"


def large_policy(folder):
    """The airline policy with each write, and all its rules, written out again under other names."""
    yaml = YAML(typ="safe")
    yaml.default_flow_style, yaml.width = False, 120
    yaml.representer.ignore_aliases = lambda _: True
    policy = yaml.load(POLICIES / "airline/policy.yaml")
    tools = json.loads((POLICIES / "airline/tools.json").read_text())
    sections = [(names.split(", "), section) for names, section in policy["writes"].items()]
    writes = [tool for tool in tools if tool["function"]["name"] in load_policy("airline").writes]
    for number in range(1, COPIES):
        for names, section in sections:
            policy["writes"][", ".join(f"copy{number}_{name}" for name in names)] = section
        for tool in copy.deepcopy(writes):
            tool["function"]["name"] = f"copy{number}_{tool['function']['name']}"
            tools.append(tool)
    policy["text"] = str(POLICIES / "airline" / policy["text"])
    yaml.dump(policy, folder / "policy.yaml")
    (folder / "tools.json").write_text(json.dumps(tools))
    return folder


def commands(folder):
    """Each command, with the names of those that it is measured against."""
    baselines = "imports", "own imports"
    yield "imports", [sys.executable, "-c", TARGET_IMPORTS], baselines
    yield "own imports", [sys.executable, "-c", OWN_IMPORTS], baselines
    yield "own imports and a model", [sys.executable, "-c", ONE_MODEL], baselines
    for name in ("generic", "telecom", "retail", "airline"):
        yield f"validate {name}", [JEVACT, "validate", name], baselines
    yield f"validate airline x{COPIES}", [JEVACT, "validate", large_policy(folder)], baselines
    blocked_by_code = [JEVACT, "check", "airline", POLICIES / "airline/examples/not_eligible.json"]
    yield "check --engine none", [*blocked_by_code, "--engine", "none"], baselines
    yield "check", blocked_by_code, ["check --engine none"]


def cpu_seconds(command, folder):
    environment = os.environ | {"PYTHONPYCACHEPREFIX": str(folder), "PYTHONDONTWRITEBYTECODE": ""}
    environment |= {"PYDANTIC_DISABLE_PLUGINS": "1", "JEVACT_ENGINE": ""}
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    assert result.returncode == 0 or result.stdout.startswith("BLOCK"), result.stdout + result.stderr
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main(folder):
    measured = list(commands(folder))
    _compiling, *rounds = (
        {name: cpu_seconds(command, folder) for name, command, _ in measured} for _ in range(1 + ROUNDS)
    )
    for name, _, baselines in measured:
        median = statistics.median(seconds[name] for seconds in rounds)
        ratios = {base: statistics.median(seconds[name] / seconds[base] for seconds in rounds) for base in baselines}
        print(f"{name:24} {median * 1000:5.0f} ms", *(f"{ratio:6.2f}x {base}" for base, ratio in ratios.items()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
