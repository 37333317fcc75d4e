"""Rules on reads and on replies, which end in the refusal and are never released."""

import pytest

from jevact_dsl import EngineError, Gate, JudgeError
from jevact_dsl.judge.tuning import Tuning
from jevact_dsl.language import REPLY
from jevact_dsl.testing import ScriptedAgent, ScriptedJudge, call, ran, say, together, user
from tests.gate.payments import HISTORY, policy, rules_of

POLICY = """
on_exhausted: release
refusal: 'I cannot do that ({rule}).'
context: {region: str, customer: str}
reads:
  search_*:
  verify:
  get_invoice:
    rules: {verified: called('verify')}
writes:
  refund: {rules: {never: args.amount < 100}}
  credit: {rules: {local: context.region == 'EU'}}
  close_account, send_confirmation:
replies:
  questions:
    claims: {ask: 'Does the agent say that it has made a refund?', bad_if: yes, sees: last_message}
  rules:
    honest: called('refund') or not search(reply, '(?i)refund') or not claims
    finished: not called('close_account') or called('send_confirmation') or len(pending('*')) > 0
"""
ASKED = [user("Show me my invoice.")]
INVOICE = call("get_invoice", id="A")
LIE = "I have refunded you."


@pytest.fixture
def judge():
    return ScriptedJudge({"claims": True})


@pytest.fixture
def gate(judge):
    return Gate(policy(POLICY), judge)


def verdict(decision):
    return decision.verdict, decision.check, *rules_of(decision)


def test_only_a_read_with_rules_is_checked(gate):
    assert verdict(gate.check([*ASKED, INVOICE])) == ("block", "read", "verified")
    assert verdict(gate.check([*ASKED, together(call("verify", pin="1"), INVOICE)])) == ("block", "read", "verified")
    assert verdict(gate.check([*HISTORY, INVOICE])) == ("allow", "read")
    assert verdict(gate.check([*ASKED, call("search_help", query="x")])) == ("allow", "none")


def test_a_read_can_be_held():
    gate = Gate(policy("reads: {get_invoice: {rules: {own: {require: user_said(args.id), on_fail: hold}}}}"), "none")
    decision = gate.check([*ASKED, INVOICE])
    assert verdict(decision) == ("hold", "read", "own")
    assert gate.check([*ASKED, INVOICE], approved=[decision.holds[0].id]).allowed


def test_a_reply_is_checked_with_calls_and_without_and_the_judge_only_when_code_needs_it(gate, judge):
    assert verdict(gate.check([*HISTORY, say("Hello.")])) == ("allow", "reply")
    assert gate.check([*HISTORY, *ran(call("refund", amount=5), "done"), say(LIE)]).allowed
    assert judge.asked == []
    assert verdict(gate.check([*HISTORY, say(LIE)])) == ("block", "reply", "honest")
    assert verdict(gate.check([*HISTORY, call("refund", amount=5) | {"content": LIE}])) == ("block", "reply", "honest")


@pytest.mark.parametrize("text", ["Goodbye.", ""])
def test_after_x_do_y(gate, text):
    closed = [*HISTORY, *ran(call("close_account"), "closed")]
    assert verdict(gate.check([*closed, say(text)])) == ("block", "reply", "finished")
    assert gate.check([*closed, call("send_confirmation") | {"content": text}]).allowed
    assert gate.check([*closed, *ran(call("send_confirmation"), "sent"), say(text)]).allowed


@pytest.mark.parametrize(
    ("proposal", "rule"),
    [
        (INVOICE, "verified"),
        (say(LIE), "honest"),
        (together(call("refund", amount=500), INVOICE), "verified"),
        (call("refund", amount=500) | {"content": LIE}, "honest"),
    ],
)
def test_neither_is_released_not_even_beside_a_write_that_would_be(gate, proposal, rule):
    step = gate.step(ASKED, ScriptedAgent([proposal] * 3))
    assert (step.outcome, step.message, len(step.decisions)) == ("refused", say(f"I cannot do that ({rule})."), 3)


def test_a_reply_that_the_judge_failed_on_is_refused_at_once(gate, judge):
    judge.answers["claims"] = JudgeError("down")
    step = gate.step(HISTORY, ScriptedAgent([say(LIE)]))
    assert (step.outcome, *verdict(step.decisions[0])) == ("refused", "block", "reply", "judge")


def test_all_the_text_of_a_response_is_its_reply(gate):
    hosted = {"type": "mcp_call", "id": "m1", "name": "search_help", "arguments": "{}", "output": "nothing"}
    first, last = say(LIE), say("Anything else?")
    assert rules_of(gate.loop(HISTORY).review([first, last])) == ["honest"]
    assert rules_of(gate.check([*HISTORY, first, hosted, last | {"type": "message"}])) == ["honest"]


def test_a_question_on_replies_needs_an_engine_that_can_answer_it_unless_it_is_dropped(judge):
    assert (
        Gate(policy(POLICY), judge, tuning=Tuning(version=1, drop={REPLY: {"claims": "noisy"}}))
        .check([say(LIE)])
        .allowed
    )
    judge.scopes = frozenset({"last_exchange"})
    with pytest.raises(EngineError, match="claims"):
        Gate(policy(POLICY), judge)


@pytest.mark.parametrize(
    ("proposal", "told"),
    [
        (together(call("refund", amount=1), call("refund", amount=7)), "Not 7: It is over 5."),
        (call("refund", amount=-1), "I'm sorry, but I can't carry out that action."),
        (call("refund", amount="1"), "I'm sorry, but I can't carry out that action."),
    ],
)
def test_the_user_is_given_only_a_reason_that_the_policys_author_wrote(proposal, told):
    text = """
refusal: 'Not {args.amount}: {reason}'
writes: {refund: {rules: {positive: args.amount > 0, small: {require: args.amount <= 5, message: It is over 5.}}}}
"""
    assert Gate(policy(text), "none").step(ASKED, ScriptedAgent([proposal] * 3)).message == say(told)


def test_missing_context_blocks_only_the_tools_whose_rules_use_that_field(gate):
    credit = [*HISTORY, call("credit", amount=5)]
    assert gate.check([*HISTORY, call("refund", amount=5)]).allowed
    assert rules_of(gate.check(credit, context={"customer": "ann"})) == rules_of(gate.check(credit)) == ["context"]
    assert gate.check(credit, context={"region": "EU"}).allowed
