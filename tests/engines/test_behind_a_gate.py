"""What a profile, a recording and a wrapper do to a gate's decisions."""

import asyncio
import json
import threading

import pytest

from jevact_dsl import Gate
from jevact_dsl.judge.recording import Recorder
from jevact_dsl.judge.systemone import models_body, read_request
from jevact_dsl.judge.wrappers import Timeout
from jevact_dsl.testing import call, ran, say, user
from tests.engines.hash_judge import HashJudge

NOW = "2030-01-01T12:00"
POLICY = """
version: 1
name: shop
tools: tools.json
unanswerable: skip
reads: [search]
writes:
  cancel:
    questions:
      agreed: {ask: Did the user agree to it?, bad_if: no, sees: last_exchange}
      allowed: {ask: Is it allowed?, bad_if: no}
"""
CANCEL = [say("Shall I cancel it?"), user("Yes."), call("cancel")]


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("JEVACT_ENGINE", raising=False)
    tools = [{"name": name, "input_schema": {"type": "object"}} for name in ("search", "cancel")]
    (tmp_path / "tools.json").write_text(json.dumps(tools))
    (tmp_path / "policy.yaml").write_text(POLICY)


class ReadsAll(HashJudge):
    scopes = HashJudge.scopes | {"all"}


def essentials(decision):
    assert decision.judge_error is None
    return decision.verdict, decision.answers, decision.notes


def served(serve, judge):
    def reply(body):
        request = read_request(body)
        return request.reply_body(judge.answer(request.state, request.questions), judge.name)

    return serve(reply, models=models_body(judge)).url


def test_a_recording_replays_a_state_that_was_compacted_by_the_judges_own_count():
    searches = [message for n in range(9) for message in ran(call("search", page=n), f"result {n} " * 100)]
    messages = [user("Cancel it."), *searches, *CANCEL]
    live = Gate("policy.yaml", Recorder(ReadsAll(), "a.jsonl")).check(messages, now=NOW)
    replaying = Gate("policy.yaml", "recorded:a.jsonl")
    assert len(live.notes) > 1
    assert essentials(replaying.check(messages, now=NOW)) == essentials(live)
    changed = replaying.check([user("Other words."), *messages], now=NOW)
    assert (changed.verdict, "--record" in changed.judge_error) == ("block", True)


def test_a_judge_behind_a_server_gives_the_decision_that_it_gives_in_process(serve):
    with Gate("policy.yaml", f"systemone:{served(serve, HashJudge())}") as remote:
        there, here = remote.check(CANCEL, now=NOW), Gate("policy.yaml", HashJudge()).check(CANCEL, now=NOW)
    assert (there.verdict, there.unknown[0].rule) == (here.verdict, "allowed")
    assert there.answers == pytest.approx(here.answers)


def test_a_profiles_price_and_tuning_reach_the_decision(serve, tmp_path):
    (tmp_path / "t.yaml").write_text("version: 1\ndrop: {cancel: {allowed: too eager}}\n")
    profile = {"engine": f"systemone:{served(serve, ReadsAll())}", "tuning": "t.yaml", "price": {"question": 2}}
    (tmp_path / "jevact.yaml").write_text(json.dumps({"default": "paid", "engines": {"paid": profile}}))
    with Gate("policy.yaml") as gate:
        decision = gate.check(CANCEL, now=NOW)
    assert (list(decision.answers), decision.usage["cost"]) == (["agreed"], 2)


def test_a_hung_judge_blocks_the_write(stack):
    hung = HashJudge()
    stack.callback((freed := threading.Event()).set)
    hung.answer = lambda *_: freed.wait()
    gate = Gate("policy.yaml", Timeout(hung, 0.02))
    for decision in (gate.check(CANCEL), asyncio.run(gate.acheck(CANCEL))):
        assert (decision.verdict, "no answer in 0.02 s" in decision.judge_error) == ("block", True)
