"""A compile of the prose in `payments/`, replayed from the answers that a model gave to its prompts.

The answers are matched by their prompts' names, so rewording a prompt does not call for a new recording. To make one,
compile that folder with `--llm files:DIR`, and put DIR/*.answer.md in the place of those in `recorded/`.
"""

import json
from pathlib import Path

from tests.compiler import payments_desk
from tests.compiler.storage import Script, name_of

ANSWERS = sorted(Path(__file__).with_name("recorded").glob("*.answer.md"))


class Recording(Script):
    def answer(self, name, prompt):
        assert name in self.answers, f"no answer is recorded for {name}:\n{prompt.partition('## What is wrong')[2]}"
        return self.answers[name]


def test_a_models_answers_give_a_policy_that_passes_its_tests_and_enforces_the_prose(desk):
    answers = {name_of(path): path.read_text(encoding="utf-8") for path in ANSWERS}
    assert len(answers) == len(ANSWERS), "the folder holds answers from more than one compile"
    payments_desk.move_in(desk)

    result = desk.compile(Recording(answers), "--logs", desk.logs)

    assert (result.exit_code, result.report["status"]) == (0, "done"), result.stderr
    assert desk.jevact("test", desk.out).exit_code == 0
    payments_desk.assert_enforces_the_prose(desk)
    replayed = json.loads(desk.jevact("replay", desk.out, desk.logs, "--engine", "none", "--format", "json").stdout)
    assert 0 < replayed["runs_blocked"] < replayed["runs"]
