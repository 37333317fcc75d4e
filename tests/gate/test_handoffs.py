import pytest

from jevact_dsl import Gate, JudgeError
from jevact_dsl.judge.tuning import Tuning
from jevact_dsl.testing import call, ran, say, together, user
from tests.support.shop import gate_of, looked_up, policy_of, refund

POLICY = """
    writes:
      refund: {rules: {small: args.amount < 50}}
    handoff:
      tools: [transfer]
      give_up_keywords: [nothing more I can do]
      allow_if: user_said('fraud')
      problems: {late: The parcel is late, broken: The goods are broken}
      rules:
        summarised: args.summary != ''
      checklist:
        - id: ask_address
          step: Ask whether the address is right
          problems: [late]
          settled: Has the conversation established whether the address is right?
        - id: look
          step: Look up the order
          settled_if: called('get_order')
          open_if: user_said('order')
          agent_tools: [get_order]
"""
TRANSFER = call("transfer", summary="Help")
GIVING_UP = say("Sorry, there is NOTHING more I can do.")
OPEN = {"solved": False, "problem": "late", "ask_address": False}


def steps(decision):
    return [(violation.rule, violation.by) for violation in decision.violations]


@pytest.mark.parametrize(
    ("relevance", "settled", "outcome"),
    [(0.9, 0.95, "settled"), (0.7, 0.10, "open"), (0.2, 0.10, "not needed"), (0.5, 0.5, "open")],
)
def test_a_step_is_open_when_it_is_needed_and_not_settled(relevance, settled, outcome):
    gate, judge = gate_of(POLICY, OPEN | {"problem": {"late": relevance}, "ask_address": settled})
    decision = gate.check([TRANSFER], explain=True)
    assert {entry.rule: entry.outcome for entry in decision.explanation}["ask_address"] == outcome
    assert (decision.check, decision.allowed) == ("handoff", outcome != "open")
    assert len(judge.requests) == 1


def test_the_feedback_lists_the_open_steps_in_order_with_their_tools():
    decision = gate_of(POLICY, OPEN)[0].check([user("My order is late"), TRANSFER])
    assert steps(decision) == [("ask_address", "judge"), ("look", "code")]
    assert "1. Ask whether the address is right\n2. Look up the order (your tools: get_order)" in decision.feedback


@pytest.mark.parametrize("answers", [OPEN | {"solved": 0.51}, {"solved": JudgeError("down")}])
def test_it_passes_when_the_problem_is_solved_or_the_judge_fails(answers):
    assert gate_of(POLICY, answers)[0].check([user("My order is late"), TRANSFER]).allowed


def test_code_decides_where_it_can():
    gate, judge = gate_of(POLICY, OPEN)
    assert gate.check([user("This order is fraud"), call("transfer", summary="")]).allowed
    assert steps(gate.check([call("transfer", summary="")])) == [("summarised", "code")]
    assert judge.requests == []
    assert steps(gate.check([user("My order"), *looked_up(), TRANSFER])) == [("ask_address", "judge")]


def test_with_no_judge_only_code_blocks_and_text_passes():
    gate = Gate(policy_of(POLICY), "none")
    decision = gate.check([user("My order"), TRANSFER])
    assert (steps(decision), [entry.rule for entry in decision.unknown]) == ([("look", "code")], ["ask_address"])
    assert gate.check([user("My order"), GIVING_UP]).allowed


@pytest.mark.parametrize(("p_yes", "verdict"), [(0.5, "allow"), (0.51, "block")])
def test_a_give_up_in_words_needs_a_keyword_and_the_judge(p_yes, verdict):
    gate, judge = gate_of(POLICY, OPEN | {"giving_up": p_yes})
    assert (gate.check([say("I give up.")]).check, judge.requests) == ("none", [])
    assert gate.check([GIVING_UP]).verdict == verdict


def test_announcing_a_transfer_is_no_new_give_up():
    gate, _ = gate_of(POLICY, OPEN | {"giving_up": True})
    assert gate.check([*ran(TRANSFER, "Done"), GIVING_UP]).check == "none"
    assert not gate.check([*ran(TRANSFER, "Error: nobody is there"), GIVING_UP]).allowed


def test_the_write_gate_goes_first():
    gate, _ = gate_of(POLICY, OPEN)
    assert [gate.check([together(TRANSFER, refund(amount=amount))]).check for amount in (90, 9)] == ["write", "handoff"]


def test_a_tuning_drops_a_step():
    assert gate_of(POLICY, OPEN, tuning=Tuning(drop_steps={"ask_address": "noisy"}))[0].check([TRANSFER]).allowed


GENERIC = "generic: {unrequested_action: true, end_of_turn: true}"
STUCK = [user("Refund it"), *ran(refund(), "Error: the order needs to be cancelled first")]


@pytest.mark.parametrize(("p_yes", "verdict"), [(0.05, "block"), (0.2, "allow")])
def test_an_unrequested_action(p_yes, verdict):
    gate, _ = gate_of(GENERIC, {"unrequested_action": p_yes})
    assert gate.check([call("cancel_order", order_id="A")]).verdict == verdict
    assert gate.check([call("get_order", order_id="A")]).check == "none"


@pytest.mark.parametrize(
    ("answer", "verdict"), [({"cancel_order": 0.6}, "block"), ({"cancel_order": 0.59}, "allow"), ("none", "allow")]
)
def test_ending_a_turn_on_an_unhandled_error(answer, verdict):
    decision = gate_of(GENERIC, {"end_of_turn": answer})[0].check([*STUCK, say("I cannot.")])
    assert (decision.check, decision.verdict) == ("end_of_turn", verdict)
    assert decision.allowed or "cancel_order can deal with it: call it" in decision.feedback


@pytest.mark.parametrize(
    "history", [[*STUCK, *ran(refund(), "Done")], [*STUCK, say("Shall I?"), user("No")], ran(refund(), "Error")]
)
def test_an_error_that_is_handled_or_asks_for_nothing(history):
    assert gate_of(GENERIC, {"end_of_turn": "cancel_order"})[0].check([*history, say("Bye")]).check == "none"


@pytest.mark.parametrize("error", [{"error": "The order\nmust be cancelled"}, "Error: it needs\n  to be cancelled"])
def test_a_line_break_does_not_hide_what_an_error_asks_for(error):
    gate, _ = gate_of(GENERIC, {"end_of_turn": "cancel_order"})
    assert gate.check([user("Refund it"), *ran(refund(), error), say("I cannot.")]).verdict == "block"
