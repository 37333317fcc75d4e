import json
from pathlib import Path

import pytest

from jevact_dsl import Gate, load_policy
from jevact_dsl.testing import ScriptedJudge

POLICIES = Path(__file__).parents[2] / "policies"
NAMES = ["airline", "retail", "telecom"]
EXAMPLES = {
    "airline/not_eligible": ({}, {"eligible"}),
    "airline/not_confirmed": ({"confirmed": False}, {"consent"}),
    "airline/confirmed": ({"confirmed": True}, set()),
    "retail/refund_elsewhere": ({}, {"refund_method"}),
    "retail/returned": ({"confirmed": True}, set()),
    "telecom/wrong_line": ({}, {"right_line"}),
    "telecom/right_line": ({}, set()),
    "telecom/too_soon": (
        {"solved": False, "problem": "other"},
        {"phone_roaming", "line_roaming", "data_usage", "data_saver", "vpn"},
    ),
}


@pytest.mark.parametrize("name", NAMES)
def test_it_is_valid_without_warnings(jevact, name):
    result = jevact("validate", name, "--format", "json")
    assert json.loads(result.stdout)["diagnostics"] == []


@pytest.mark.parametrize("name", NAMES)
def test_its_cases_pass_and_cover_every_rule(jevact, name):
    result = jevact("test", name, "--require-coverage")
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize("name", NAMES)
def test_every_rule_question_and_step_cites_the_prose(name):
    policy = load_policy(name)
    spec, prose = policy.spec, " ".join(policy.text.split())
    cited = [*spec.questions.items(), *((step.id, step) for step in spec.handoff.checklist)]
    for section in (*spec.writes.values(), spec.handoff):
        cited += [*section.questions.items(), *section.rules.items()]
    assert [label for label, part in cited if not part.source or part.source not in prose] == []


def test_every_example_is_listed():
    found = {f"{name}/{path.stem}" for name in NAMES for path in (POLICIES / name / "examples").iterdir()}
    assert found == set(EXAMPLES)


@pytest.mark.parametrize("example", EXAMPLES)
def test_an_example_gets_its_verdict(example):
    name, stem = example.split("/")
    answers, blocked_by = EXAMPLES[example]
    file = json.loads((POLICIES / name / "examples" / f"{stem}.json").read_text())
    decision = Gate(load_policy(name), ScriptedJudge(answers)).check(file["messages"], now=file["now"])
    assert {violation.rule for violation in decision.violations} == blocked_by
    assert decision.allowed == (not blocked_by)
