"""An engine that answers a check's questions and fails on its second opinion alone. The answers must stand."""

import asyncio
import json
from contextlib import closing

import pytest

from jevact_dsl import Gate
from jevact_dsl.judge.recording import Recorder
from jevact_dsl.judge.registry import load_judge
from jevact_dsl.testing import ScriptedAgent, user
from tests.engines.providers import OPENAI, every_provider, stated
from tests.engines.test_decisions_engine import REFUSAL, answer, decision
from tests.engines.test_openai_engine import owned_by, with_logprobs
from tests.support.shop import NOW, policy_of, refund

AGREED = {"question": 1, "option": "yes", "probability": 0.99}
NO_OPINION = json.dumps({"answers": [AGREED]})
MESSAGES = [user("Refund it."), refund()]


def policy(setting="true"):
    rules = "writes: {refund: {questions: {agreed: {ask: Did the user agree, bad_if: no}}}}"
    return policy_of(f"second_opinion: {setting}\n{rules}", records="")


def passed_without_it(found, cause):
    unknown = [rule.rule for rule in found.unknown]
    return (found.verdict, unknown) == ("allow", ["second_opinion"]) and cause in found.judge_error


@pytest.fixture
def server(serve, monkeypatch):
    server = serve(lambda body: OPENAI.reply(NO_OPINION))
    OPENAI.point_at(server, monkeypatch)
    return server


@every_provider
def test_it_is_asked_for_once_more_and_then_the_call_passes(wire, serve, monkeypatch):
    server = serve(lambda body: wire.reply(NO_OPINION))
    wire.point_at(server, monkeypatch)
    with Gate(policy(), wire.engine) as gate:
        step = gate.step(MESSAGES[:1], ScriptedAgent([refund()]))
    assert (step.outcome, len(server.posts), step.decisions[0].usage["tokens_reused"]) == ("passed", 2, 80)
    assert passed_without_it(step.decisions[0], "left out the answer to question 2")


@pytest.mark.parametrize("second", [OPENAI.reply("", "refused"), (404, {})])
def test_the_answers_of_the_first_reply_outlast_a_failed_retry(server, second):
    server.reply = lambda body: OPENAI.reply(NO_OPINION) if len(server.posts) == 1 else second
    with Gate(policy(), OPENAI.engine) as gate:
        assert passed_without_it(gate.check(MESSAGES), "failed")


@pytest.mark.parametrize(("setting", "agreed", "rule"), [("true", 0.01, "agreed"), ("{on_flag: block}", 0.99, "judge")])
def test_what_should_block_still_does(server, setting, agreed, rule):
    server.reply = lambda body: OPENAI.reply(json.dumps({"answers": [AGREED | {"probability": agreed}]}))
    with Gate(policy(setting), OPENAI.engine) as gate:
        assert [violation.rule for violation in gate.check(MESSAGES).violations] == [rule]


def test_answers_from_logprobs_stand(server):
    server.models = owned_by("llamacpp")
    server.reply = lambda body: with_logprobs(body) if body.get("logprobs") else (404, {})
    with Gate(policy(), "openai:chat") as gate:
        assert passed_without_it(gate.check(MESSAGES), "HTTP 404")


def test_the_decisions_api_may_refuse_it(server):
    server.reply = lambda body: decision([answer(q) if "agree" in str(q) else REFUSAL for q in body["questions"]])
    with Gate(policy(), "decisions:gpt-6-luna") as gate:
        assert passed_without_it(gate.check(MESSAGES), "refused 'second_opinion'")
    assert len(server.posts) == 2


def test_an_answer_file_may_lack_it(tmp_path):
    gate = Gate(policy(), f"files:{tmp_path}")
    gate.check(MESSAGES, now=NOW)
    [prompt] = tmp_path.glob("*.prompt.md")
    prompt.with_name(prompt.name.replace("prompt", "answer")).write_text(NO_OPINION)
    assert passed_without_it(gate.check(MESSAGES, now=NOW), "answer.md")


def test_a_recording_keeps_the_answers_and_asks_again_for_the_opinion_alone(server, tmp_path):
    with closing(Recorder(load_judge(OPENAI.engine), tmp_path / "saved")) as recorder:
        gate = Gate(policy(), recorder)
        assert passed_without_it(gate.check(MESSAGES, now=NOW), "question 2")
        server.reply = lambda body: (404, {})
        assert passed_without_it(gate.check(MESSAGES, now=NOW), "HTTP 404")
        assert passed_without_it(asyncio.run(gate.acheck(MESSAGES, now=NOW)), "HTTP 404")
        server.reply = lambda body: OPENAI.reply(stated(body))
        assert gate.check(MESSAGES, now=NOW).answers == {"agreed": 0.99, "second_opinion": 0.8}
