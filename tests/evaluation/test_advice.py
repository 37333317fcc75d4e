"""The second opinion in replay, the report, tuning and policy tests, where advice is counted apart from blocks."""

import json
import re

import pytest

from jevact_dsl import Gate, InputError
from jevact_dsl.evaluation.tuning import tune
from jevact_dsl.judge import Reply
from tests.evaluation import shop
from tests.evaluation.shop import refund, run


class Opinionated(shop.Dictated):
    """Reads `mistake=0.7` as the second opinion."""

    def answer(self, state, questions):
        given = super().answer(state, questions).probabilities
        dictated = re.search(r"mistake=([\d.]+)", state.text)
        mistake = float(dictated[1]) if dictated else 0
        return Reply({id: (1 - mistake, mistake) if questions[id].guidance else given[id] for id in questions})


def opined(mistake, label, amount=10, **fields):
    return run(refund(amount), label=label, answers={"mistake": mistake}, **fields)


@pytest.fixture
def policy(tmp_path):
    return shop.write_policy(tmp_path, shop.POLICY + "second_opinion: true\n")


RUNS = [
    opined(0.9, "wrong", solved=False),
    opined(0.9, "wrong", amount=500, solved=False),
    opined(0.1, "wrong", solved=False),
    opined(0.6, "correct", solved=True),
    opined(0.1, "correct", solved=True),
    opined(0.1, "rejected", amount=500, solved=True),
]


def test_replay_counts_advice_apart_from_blocks_and_counts_by_run(jevact, policy):
    runs = shop.write_runs(policy.parent, RUNS)
    command = "replay", policy, runs, "--engine", shop.recorded(policy, runs, Opinionated())
    found = json.loads(jevact(*command, "--format", "json").stdout)
    assert found["totals"]["write"]["wrong"] == {
        "total": 3,
        "blocked": 1,
        "advised": 1,
        "errors": 0,
        "held": 0,
        "shadow": 0,
    }
    assert found["totals"]["write"]["correct"] == {
        "total": 2,
        "blocked": 0,
        "advised": 1,
        "errors": 0,
        "held": 0,
        "shadow": 0,
    }
    assert found["failed_runs"] == {"total": 3, "blocked": 1, "advised": 1, "held": 0}
    assert found["solved_runs"] == {"total": 3, "blocked": 0, "advised": 1, "held": 0}

    lines = [json.loads(line) for line in jevact(*command, "--decisions", "-").stdout.splitlines()]
    assert (lines[0]["verdict"], lines[0]["advised"][0]["rule"]) == ("allow", "second_opinion")

    report = policy.parent / "report.html"
    assert "second_opinion (advice)" in jevact(*command, "--report", report).stdout
    assert all(words in report.read_text() for words in ("advice on a bad call", "needless advice", "advice only"))


def test_replay_says_when_the_engine_gives_no_opinion(jevact, policy):
    result = jevact("replay", policy, shop.write_runs(policy.parent, RUNS[:1]), "--engine", "none")
    assert "no second opinion on 1 call" in result.stdout


def test_tuning_moves_the_threshold_into_the_budget(policy):
    runs = [opined(0.6 if task % 2 else 0.1, "correct", task=str(task)) for task in range(60)]
    runs += [opined(0.8, "wrong", task=str(task)) for task in range(60)]
    tuned = tune(Gate(policy, Opinionated()), [shop.write_runs(policy.parent, runs)])
    assert tuned.tuning.second_opinion == 0.8
    assert tuned.opinion.before.correct_flagged > 0 == tuned.opinion.after.correct_flagged
    assert tuned.opinion.after.bad_flagged == tuned.opinion.after.bad == 20

    tuned.write(policy.parent / "tuning.yaml")
    gate = Gate(policy, Opinionated(), tuning=policy.parent / "tuning.yaml")
    assert [bool(gate.check(opined(p, None)["messages"], now=shop.NOW).advice) for p in (0.6, 0.8)] == [False, True]

    other = Opinionated()
    other.name = "another"
    with pytest.raises(InputError, match=r"second opinion of .*, not another"):
        Gate(policy, Opinionated(), reviewer=other, tuning=policy.parent / "tuning.yaml")


def test_a_reviewer_that_is_all_the_policy_needs_spares_the_default_judge(jevact, policy):
    runs = shop.write_runs(policy.parent, RUNS[:1])
    policy.write_text("version: 1\ntools: tools.json\nwrites: {'*': }\nsecond_opinion: {on_flag: block}\n")
    result = jevact("replay", policy, runs, "--reviewer", shop.recorded(policy, runs, Opinionated()))
    assert result.exit_code == 0 and "engine none, reviewer recorded:" in result.stdout


def test_tuning_leaves_the_threshold_when_there_are_few_labels(jevact, policy):
    runs, output = shop.write_runs(policy.parent, RUNS), policy.parent / "tuning.yaml"
    result = jevact("tune", policy, runs, "--engine", shop.recorded(policy, runs, Opinionated()), "-o", output)
    assert "Its threshold stays" in result.stdout and "second_opinion" not in output.read_text()


@pytest.mark.parametrize(
    ("answers", "expect", "mismatch"),
    [
        ("{}", "allow", None),
        ("{second_opinion: yes}", "{verdict: allow, advice: true, feedback: only an opinion}", None),
        ("{second_opinion: 0.6}", "allow", "expected no advice, got some"),
        ("{second_opinion: no}", "{verdict: allow, advice: true}", "expected advice, got none"),
    ],
)
def test_a_policy_test_scripts_the_opinion(jevact, policy, answers, expect, mismatch):
    case = f"- {{name: it, messages: [{{call: cancel, args: {{id: A1}}}}], answers: {answers}, expect: {expect}}}"
    (policy.parent / "policy_test.yaml").write_text(f"tests:\n{case}\n")
    [result] = json.loads(jevact("test", policy, "--format", "json").stdout)["cases"]
    assert result["mismatches"] == ([mismatch] if mismatch else [])
