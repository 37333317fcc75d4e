"""A held call runs only once a person has approved that very call, and then only once."""

import asyncio
import pickle

import pytest

from jevact_dsl import Gate, Hold, InputError, JudgeError
from jevact_dsl.store import Store
from jevact_dsl.testing import ScriptedAgent, ScriptedJudge, call, ran, say, together, user
from tests.gate.payments import HISTORY, NOW, policy, rules_of

POLICY = """
holding: 'Waiting for a supervisor: {reason}'
context: {frozen: bool}
reads: [verify]
writes:
  refund:
    rules:
      small: {require: args.amount <= 200, on_fail: hold, message: 'A refund of {amount} needs a supervisor.'}
      open: not context.frozen
"""
OPEN = {"now": NOW, "context": {"frozen": False}}


def big():
    return call("refund", amount=250)


@pytest.fixture(params=["no store", "store"])
def store(request):
    return Store.temporary() if request.param == "store" else None


@pytest.fixture(params=[None, "c1"], ids=["unnamed", "named"])
def given(request):
    return OPEN | {"conversation_id": request.param}


@pytest.fixture
def gate(store):
    return Gate(policy(POLICY), "none", store=store)


@pytest.fixture
def stored():
    return Gate(policy(POLICY), "none", store=Store.temporary())


def test_a_hold_shows_the_exact_call_and_is_not_an_allow(gate, given):
    decision = gate.check([*HISTORY, big()], **given)
    assert (decision.verdict, decision.check, decision.allowed, bool(decision)) == ("hold", "write", False, False)
    [hold] = decision.to_dict()["holds"]
    assert Hold(**hold) == decision.holds[0] == pickle.loads(pickle.dumps(decision)).holds[0]
    assert (hold["rule"], hold["tool"], hold["call"], hold["arguments"]) == ("small", "refund", 0, {"amount": 250})
    assert hold["message"] == "A refund of 250 needs a supervisor."


def test_a_rule_that_is_unknown_holds_even_where_unknown_is_allowed():
    text = """
on_unknown: allow
reads: [get_invoice]
records: {invoice: {from: get_invoice, shape: {id: str, total: number, disputed: bool}, key: item.id}}
writes: {refund: {rules: {calm: {require: not invoice('A').disputed, on_fail: hold}}}}
"""
    history = ran(call("get_invoice", id="A"), {"id": "A", "total": 5})
    assert Gate(policy(text), "none").check([*history, big()]).verdict == "hold"


def test_a_block_outranks_a_hold_and_an_approval(gate, given):
    id = gate.check([*HISTORY, big()], **given).holds[0].id
    frozen = gate.check([*HISTORY, big()], approved=[id], **given | {"context": {"frozen": True}})
    assert (frozen.verdict, rules_of(frozen)) == ("block", ["open"])
    assert gate.check([*HISTORY, big()], approved=[id], **given).allowed


def test_an_id_stays_good_while_the_conversation_goes_on(gate, given):
    step = gate.step(HISTORY, ScriptedAgent([held := big()]), **given)
    assert (step.outcome, step.held) == ("held", held)
    assert step.message == say("Waiting for a supervisor: A refund of 250 needs a supervisor.")
    later, again = [*HISTORY, step.message, user("Any news?")], call("refund", amount=250.0)
    step = asyncio.run(gate.astep(later, ScriptedAgent([again]), approved=[step.holds[0].id], **given))
    assert (step.outcome, step.message, step.held) == ("passed", again, None)


@pytest.mark.parametrize("as_an_id", [True, False], ids=["id", "the hold itself"])
def test_an_id_is_good_for_one_call_only(gate, given, as_an_id):
    [hold] = gate.check([*HISTORY, big()], **given).holds
    given["approved"] = [hold.id if as_an_id else hold]
    assert gate.check([*HISTORY, call("refund", amount=350)], **given).verdict == "hold"
    assert gate.check([*HISTORY, call("refund", amount=250, note="x")], **given).verdict == "hold"
    assert gate.check([*HISTORY, big()], **given | {"conversation_id": "c2"}).verdict == "hold"
    assert [hold.call for hold in gate.check([*HISTORY, together(big(), big())], **given).holds] == [1]
    assert gate.check([*HISTORY, first := big()], **given).allowed
    assert gate.check([*HISTORY, first], **given).allowed
    assert gate.check([*HISTORY, *ran(first, "done"), big()], **given).verdict == "hold"
    assert gate.check([*HISTORY, *ran(first, "Error: declined"), first], **given).verdict == "hold"


@pytest.mark.parametrize(
    "other", [[user("I am someone else.")], [{"role": "system", "content": "The customer is Bo."}, *HISTORY]]
)
def test_conversations_with_no_name_are_told_apart_by_their_words(gate, other):
    id = gate.check([*HISTORY, big()], **OPEN).holds[0].id
    assert gate.check([*other, big()], approved=[id], **OPEN).verdict == "hold"


def test_twins_each_need_their_own_approval_and_may_be_sent_one_at_a_time(gate, given):
    ids = [hold.id for hold in gate.check([*HISTORY, together(big(), big())], **given).holds]
    history, verdicts = list(HISTORY), []
    for _ in range(3):
        verdicts.append(gate.check([*history, proposal := big()], approved=ids, **given).verdict)
        history += ran(proposal, "done")
    assert verdicts == ["allow", "allow", "hold"]


def test_the_hold_that_a_person_saw_serves_where_the_tool_runs(gate, given):
    proposal = together(call("refund", amount=5), big())
    [hold] = gate.check([*HISTORY, proposal], **given).holds
    shorter = [*HISTORY[1:], proposal]
    assert gate.check_call(shorter, 0, **given).allowed
    assert gate.check_call([*HISTORY, call("refund", amount=350)], 0, approved=[hold], **given).verdict == "hold"
    assert gate.check_call(shorter, 1, approved=[hold], **given).allowed
    with pytest.raises(InputError, match="no call at position 2"):
        gate.check_call(shorter, 2, **given)


def test_a_stored_approval_passes_once(stored, given):
    told = []
    gate = Gate(stored.policy, "none", store=stored.store, on_hold=told.append)
    [hold] = gate.check([*HISTORY, big()], **given).holds
    later = [*HISTORY, say("One moment."), user("Well?"), big()]
    assert gate.check(later, **given).holds == told == [hold]
    gate.store.approve(hold.id)
    assert [gate.check(later, **given).verdict for _ in range(2)] == ["allow", "hold"]
    assert len(told) == 2 and gate.store.hold(hold.id).status == "used"


def test_a_denial_becomes_feedback_and_outranks_the_id(stored, given):
    id = stored.check([*HISTORY, big()], **given).holds[0].id
    stored.store.deny(id, reason="Offer\nstore credit.")
    agent = ScriptedAgent([big(), say("It was denied.")])
    step = stored.step(HISTORY, agent, approved=[id], **given)
    assert step.outcome == "revised" and rules_of(step.decisions[0]) == ["small"]
    assert 'denied it. Do not send it again. They wrote: "Offer store credit."' in agent.seen[1][-1]["content"]


def test_an_approval_expires(stored, given):
    id = stored.check([*HISTORY, big()], **given).holds[0].id
    stored.store.approve(id)
    late = stored.check([*HISTORY, big()], approved=[id], **given | {"now": "2026-03-11T13:00"})
    assert late.verdict == "hold" and late.holds[0].id != id


def test_an_approval_that_was_not_needed_after_all_is_used_up_too():
    text = """
context: {limit: number}
writes: {refund: {rules: {small: {require: args.amount <= context.limit, on_fail: hold}}}}
"""
    gate = Gate(policy(text), "none", store=Store.temporary())

    def check(limit, *more):
        return gate.check([*HISTORY, *more, big()], context={"limit": limit}, conversation_id="c")

    gate.store.approve(check(100).holds[0].id)
    assert check(300).allowed
    assert check(100, *ran(big(), "done")).verdict == "hold"


def test_a_failing_callback_is_logged_and_the_call_stays_held(store, caplog):
    gate = Gate(policy(POLICY), "none", store=store, on_hold=lambda hold: 1 / 0)
    [hold] = gate.check([*HISTORY, big()], **OPEN).holds
    assert hold.id in caplog.text and "ZeroDivisionError" in caplog.text


def test_a_gate_in_shadow_holds_nothing_and_tells_nobody(store):
    told = []
    decision = Gate(policy(POLICY), "none", store=store, shadow=True, on_hold=told.append).check([big()], **OPEN)
    assert decision.allowed and [entry.rule for entry in decision.shadow] == ["small"]
    assert not (told or decision.holds or (store and store.holds()))


@pytest.mark.parametrize(
    ("proposal", "frozen", "outcome"),
    [
        (call("refund", amount=5), True, "released"),
        (big(), True, "refused"),
        (big(), None, "refused"),
        (call("refund", amount="250"), False, "refused"),
    ],
)
def test_a_spent_budget_releases_no_call_that_needs_approval(store, proposal, frozen, outcome):
    gate = Gate(policy(f"on_exhausted: release{POLICY}"), "none", store=store)
    step = gate.step(HISTORY, ScriptedAgent([proposal] * 3), context={"frozen": frozen})
    assert (step.outcome, len(step.decisions)) == (outcome, 3)
    assert not (store and store.holds())


def test_a_released_hand_off_takes_no_held_write_with_it(store):
    gate = Gate(
        policy(f"{POLICY}handoff: {{tools: transfer, rules: {{tried: called('refund')}}}}"), "none", store=store
    )
    step = gate.step(HISTORY, ScriptedAgent([together(big(), call("transfer"))] * 2), **OPEN)
    assert step.outcome == "refused"


def test_a_hold_rule_that_fails_hides_no_other_rule():
    text = """
reads: [get_invoice]
records: {invoice: {from: get_invoice, shape: {id: str, total: number}, key: item.id}}
writes:
  refund:
    questions: {agreed: {ask: "Did the user agree?", bad_if: no}}
    rules:
      small: {require: args.amount <= 200, on_fail: hold}
      covered: {require: invoice('A').total >= args.amount, on_unknown: allow}
"""
    gate = Gate(policy(text), ScriptedJudge({"agreed": False}))
    assert rules_of(gate.check([*HISTORY, big()])) == ["covered"]
    looked_up = ran(call("get_invoice", id="A"), {"id": "A", "total": 900})
    assert rules_of(gate.check([*looked_up, big()])) == ["agreed"]


def test_the_second_opinion_can_hold(store):
    judge = ScriptedJudge({"second_opinion": 0.9}, reason="The user asked for 25.")
    gate = Gate(policy("second_opinion: {on_flag: hold}\nwrites: {refund: }"), judge, store=store)
    [hold] = gate.check([*HISTORY, big()]).holds
    assert hold.rule == "second_opinion" and "asked for 25" in hold.message
    assert gate.check_call([*HISTORY, big()], 0).verdict == "hold"
    assert gate.check([*HISTORY, big()], approved=[hold.id]).allowed
    judge.answers["second_opinion"] = JudgeError("down")
    assert rules_of(gate.check([*HISTORY, big()])) == ["judge"]


@pytest.mark.parametrize("given", [{"approved": True}, {"approved": [1]}, {"conversation_id": ""}])
def test_an_approval_or_a_name_that_cannot_be_one_is_refused(given):
    with pytest.raises(InputError, match=next(iter(given))):
        Gate(policy(POLICY), "none").check([big()], **OPEN | given)
