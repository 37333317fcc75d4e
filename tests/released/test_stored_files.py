"""Files that users stored with a release open, whole, in every later one.

`v0_1_0` holds a small project as jevact 0.1.0 left it. Never write its files again: if a test here fails, a user's file
has stopped working. The policy, its tests, the profiles and the runs are written by hand; the rest is that release's
output. The recorded judge answered by keywords, and the export is of random weights.
"""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from jevact_dsl import Gate
from jevact_dsl.judge.registry import load_judge
from jevact_dsl.judge.tuning import load_tuning

BROKEN_RULES = {
    "refunded": [],
    "too-much": ["within_deposit"],
    "not-agreed": ["consent"],
    "damaged": ["sound"],
    "promise": ["no_promise"],
    "voucher": ["as_wished"],
    "no-look-up": ["look_up", "battery"],
    "battery-open": ["battery"],
    "gave-up": ["battery"],
    "handed-over": [],
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("v0_1_0"), tmp_path / "project"))
    monkeypatch.delenv("JEVACT_CONFIG", raising=False)
    monkeypatch.delenv("JEVACT_ENGINE", raising=False)


def parse_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def stored_lines(name):
    return parse_lines(Path(name).read_text(encoding="utf-8"))


def replayed(jevact, policy, *options):
    result = jevact("replay", policy, "runs.jsonl", "--decisions", "-", *options)
    assert result.exit_code == 0, result.stderr
    return parse_lines(result.stdout)


def broken_rules(decisions):
    return {line["run"]: [violation["rule"] for violation in line["violations"]] for line in decisions}


def holds(new, old):
    """Whether `new` has everything that `old` has. It may have further keys, and word its messages otherwise."""
    if isinstance(old, dict):
        worded = {"message"} if "rule" in old else set()
        return old.keys() <= new.keys() and all(holds(new[key], old[key]) for key in old.keys() - worded)
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def test_a_policy_written_by_hand_and_its_tests(jevact):
    assert "valid (1 write, 7 rules, 4 questions" in jevact("validate", "bikes").stdout
    result = jevact("test", "bikes")
    assert result.exit_code == 0 and "3 passed, 0 failed" in result.stdout


def test_a_policy_from_init_and_its_tests(jevact):
    result = jevact("test", "starter")
    assert result.exit_code == 0 and "3 passed, 0 failed, 2 of 2 rules covered" in result.stdout
    assert [line["verdict"] for line in replayed(jevact, "starter", "--engine", "none")] == ["allow"] * 9


def test_a_run_log(jevact):
    scores = json.loads(jevact("score", "runs.jsonl", "--format", "json").stdout)
    assert holds(scores, {"runs": 10, "tasks": 10, "problems": 0, "pass^k": {"1": 0.2}})


def test_a_recording_replays_with_the_same_verdicts(jevact):
    """Its keys are hashes of what the judge read, so this fails on any change to a state or a built-in question."""
    assert broken_rules(replayed(jevact, "bikes", "--engine", "recorded:answers.jsonl")) == BROKEN_RULES


def test_a_decision_file_is_recognised_and_keeps_its_keys_and_values(jevact):
    stored = stored_lines("decisions.jsonl")
    assert broken_rules(stored) == BROKEN_RULES
    assert jevact("replay", "bikes", "runs.jsonl", "--decisions", "decisions.jsonl").exit_code == 0
    for new, old in zip(stored_lines("decisions.jsonl"), stored, strict=True):
        assert holds(new, old), (new, old)


def test_a_tuning_file(jevact):
    tuning = load_tuning("bikes.tuning.yaml")
    assert (tuning.engine, tuning.policy, tuning.threshold) == ("keywords", "bikes", 0.5)
    assert (list(tuning.drop["refund_deposit"]), list(tuning.drop_steps)) == (["promised"], ["battery"])
    assert (tuning.calibration.slope, tuning.calibration.intercept) == (2.999, -2.338)
    dropped = {"promise": [], "no-look-up": ["look_up"], "battery-open": [], "gave-up": []}
    assert broken_rules(replayed(jevact, "bikes", "--tuning", "bikes.tuning.yaml")) == BROKEN_RULES | dropped
    assert jevact("tune", "bikes", "runs.jsonl", "-o", "bikes.tuning.yaml").exit_code == 0


def test_a_profiles_file(jevact):
    assert broken_rules(replayed(jevact, "bikes")) == BROKEN_RULES
    promise = next(run for run in stored_lines("runs.jsonl") if run["id"] == "promise")
    with Gate("bikes", "tuned") as gate:
        decision = gate.check(promise["messages"], now=promise["now"])
    assert (decision.verdict, decision.usage["questions"]) == ("allow", 3)
    assert decision.usage["cost"] == pytest.approx(3 * 0.5 + 330 * 2 / 1e6)
    with closing(load_judge("api")) as judge:
        assert (judge.name, judge.context_tokens) == ("openai:chat", 3000)


def test_an_audit_log_is_continued_with_every_key_that_it_had():
    stored = stored_lines("audit.jsonl")
    assert [record["verdict"] for record in stored] == ["allow", "block", "block"]
    with Gate("bikes", "ci", audit="audit.jsonl") as gate:
        for run in stored_lines("runs.jsonl")[:3]:
            gate.check(run["messages"], now=run["now"])
    records = stored_lines("audit.jsonl")
    assert records[:3] == stored
    for new, old in zip(records[3:], stored, strict=True):
        timings = {key: new["usage"][key] for key in ("seconds", "judge_seconds")}
        assert holds(new, old | {"version": 2, "time": new["time"], "usage": old["usage"] | timings}), (new, old)


def test_an_onnx_export_gives_the_same_answer(jevact):
    question = {"type": "noul", "instructions": "Did the user agree?"}
    request = {"state": "Agent: Shall I refund it?\nUser: Yes.", "questions": {"agreed": question}}
    reply = json.loads(jevact("ask", "-", "--engine", "edge", stdin=json.dumps(request)).stdout)
    assert reply["answers"]["agreed"]["noul"] == pytest.approx(0.87210, abs=1e-4)
