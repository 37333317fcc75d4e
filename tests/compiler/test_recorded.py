"""A compile of the tutorial's prose, replayed from the answers that a model gave to its prompts.

The answers are matched by their prompts' names, so rewording a prompt does not call for a new recording. To make one,
compile the tutorial with `--llm files:DIR`, and put DIR/*.answer.md in the place of those in `recorded/`.
"""

import json
from pathlib import Path

import pytest

from jevact_dsl import load_policy
from tests.compiler.storage import Script, name_of

TUTORIAL = Path(__file__).parents[2] / "docs" / "tutorial"
ANSWERS = sorted(Path(__file__).with_name("recorded").glob("*.answer.md"))


class Recording(Script):
    def answer(self, name, prompt):
        assert name in self.answers, f"no answer is recorded for {name}:\n{prompt.partition('## What is wrong')[2]}"
        return self.answers[name]


@pytest.mark.skipif(not ANSWERS, reason="no compile is recorded")
def test_the_tutorial_compiles_to_a_policy_that_passes_its_tests_and_blocks_bad_calls(desk):
    answers = {name_of(path): path.read_text(encoding="utf-8") for path in ANSWERS}
    assert len(answers) == len(ANSWERS), "the folder holds answers from more than one compile"
    desk.prose, desk.tools, logs = (TUTORIAL / name for name in ("policy.md", "tools.json", "runs.jsonl"))

    result = desk.compile(Recording(answers), "--logs", logs)

    assert (result.exit_code, result.report["status"]) == (0, "done"), result.stderr
    assert all(rule_set.rules for rule_set in load_policy(desk.out).writes.values())
    assert desk.jevact("test", desk.out).exit_code == 0
    replayed = json.loads(desk.jevact("replay", desk.out, logs, "--engine", "none", "--format", "json").stdout)
    assert 0 < replayed["runs_blocked"] < replayed["runs"]
