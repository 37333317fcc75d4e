"""Quotas count what was let out, across conversations, and nothing else."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jevact_dsl import Gate, InputError
from jevact_dsl.store import Store
from jevact_dsl.testing import ScriptedAgent, ScriptedJudge, call, ran, say, together
from tests.gate.payments import HISTORY, NOW, policy, rules_of

POLICY = """
context: {customer: str}
reads: [verify]
writes:
  refund, credit:
    rules: {sane: args.amount != 13}
    quotas:
      monthly: {per: context.customer, within: days(30), amount: args.amount, max: 500}
"""


def make(text=POLICY, engine="none", store=None, **settings):
    return Gate(policy(text), engine, store=store or Store.temporary(), **settings)


def refund(amount):
    return call("refund", amount=amount)


def check(gate, *messages, customer="ann", now=NOW, name=None):
    return gate.check([*HISTORY, *messages], context={"customer": customer}, now=now, conversation_id=name)


def step(gate, *proposals):
    return gate.step(HISTORY, ScriptedAgent(proposals), context={"customer": "ann"}, now=NOW)


def has_room_for_just(gate, amount):
    return not check(gate, refund(amount + 0.01)) and check(gate, refund(amount)).allowed


def test_a_policy_with_quotas_needs_a_store():
    with pytest.raises(InputError, match=r"has quotas.*--store"):
        Gate(policy(POLICY), "none")
    with pytest.raises(InputError, match="has quotas"):
        Gate(policy("reads: ['*']"), "none").with_policy(policy(POLICY))


def test_a_quota_is_for_each_customer_over_a_sliding_window_and_shared_by_its_tools():
    gate = make()
    assert check(gate, refund(300)) and check(gate, call("credit", amount=150), now="2026-03-20T12:00")
    [violation] = check(gate, refund(100), now="2026-04-09T11:59").violations
    assert (violation.rule, violation.by) == ("monthly", "code")
    assert violation.message == "The limit `monthly` is 500 in 30 days. 450 is used, and this call needs 100."
    assert check(gate, refund(500), customer="bo")
    assert check(gate, refund(350), now="2026-04-09T12:01")


def test_counts_survive_a_restart_and_an_edit_of_the_policy(tmp_path):
    with make(store=tmp_path / "jevact.db") as gate:
        assert check(gate, refund(400))
    with make(POLICY.replace("refund, credit", "ref*").replace("500", "600"), store=tmp_path / "jevact.db") as gate:
        assert has_room_for_just(gate, 200)


def test_calls_at_the_same_moment_never_pass_together(tmp_path):
    with make(store=tmp_path / "jevact.db") as gate, ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(lambda n: check(gate, refund(190), name=f"c{n}").allowed, range(16))) == 2


def test_what_is_blocked_held_or_discarded_reserves_nothing():
    text = POLICY.replace("{sane:", "{big: {require: args.amount < 400 or args.amount >= 500, on_fail: hold}, sane:")
    judge = ScriptedJudge({"second_opinion": True})
    gate = make(f"second_opinion: true{text}", judge)
    assert rules_of(check(gate, together(refund(100), refund(13)))) == ["sane"]
    assert [entry.call for entry in check(gate, together(refund(300), refund(300))).violations] == [1]
    assert rules_of(check(gate, together(refund(50), refund(400)))) == ["big"]
    assert step(gate, refund(100), say("Let me check.")).decisions[0].advice
    assert has_room_for_just(gate, 500)


@pytest.mark.parametrize("proposal", [refund(-50), call("refund")])
def test_an_amount_that_cannot_be_counted_blocks_even_under_hold(proposal):
    text = "writes: {refund: {quotas: {all: {amount: args.amount, max: 500, on_fail: hold}}}}"
    decision = check(make(text), proposal)
    assert decision.verdict == "block" and "cannot be counted" in decision.violations[0].message


def test_in_a_named_conversation_one_proposal_counts_once_and_the_same_call_again_counts_again():
    gate, proposal = make(), refund(200)
    assert check(gate, proposal, name="c") and check(gate, proposal, name="c") and check(gate, proposal, name="c")
    assert check(gate, *ran(proposal, "done"), proposal, name="c")
    assert has_room_for_just(gate, 100)


@pytest.mark.parametrize(("results", "runs"), [(["done"] * 4, 2), (["done", "Error: declined", "done", "done"], 3)])
def test_a_call_that_runs_again_from_a_checkpoint_counts_each_time(results, runs):
    gate, proposal, verdicts = make(), refund(200), []
    for result in results:
        verdicts.append(check(gate, proposal, name="c").allowed and check(gate, proposal, name="c").allowed)
        if verdicts[-1]:
            assert check(gate, *ran(proposal, result), say("That is that."), name="c")
    assert sum(verdicts) == runs and has_room_for_just(gate, 100)


def test_a_message_of_several_calls_that_is_checked_again_counts_once():
    gate, proposal = make(), together(refund(200), refund(200))
    assert all(check(gate, proposal, name="c") for _ in range(3))
    assert has_room_for_just(gate, 100)


def test_a_proposal_that_is_checked_again_counts_from_then_and_must_fit_then():
    gate, proposal = make(), refund(300)
    assert check(gate, proposal, name="c", now="2026-01-01T12:00")
    assert check(gate, refund(400), now="2026-02-02T12:00")
    assert rules_of(check(gate, proposal, name="c", now="2026-02-03T12:00")) == ["monthly"]
    assert check(gate, proposal, name="c")
    assert has_room_for_just(gate, 200)


@pytest.mark.parametrize("fees", [(0, 300), (300, 0)])
def test_a_proposal_whose_amount_changes_between_its_checks_counts_the_larger(fees):
    gate = make(
        "context: {fee: number}\nwrites: {refund: {quotas: {q: {amount: args.amount + context.fee, max: 500}}}}"
    )
    proposal = refund(100)
    assert all(gate.check([proposal], context={"fee": fee}, conversation_id="c") for fee in fees)
    assert [gate.check([refund(amount)], context={"fee": 0}).allowed for amount in (101, 100)] == [False, True]


def test_a_quota_uses_the_clock_if_it_has_a_window():
    assert policy(POLICY).uses_clock and not policy(POLICY.replace("within: days(30), ", "")).uses_clock


@pytest.mark.parametrize(
    ("result", "name", "left"),
    [("Error: card declined", "c", 500), ("Error: card declined", None, 200), ("Error: timed out", "c", 200)],
)
def test_only_a_call_that_surely_failed_gives_its_amount_back(result, name, left):
    gate, proposal = make(), refund(300)
    assert check(gate, proposal, name=name)
    for _ in range(2):
        assert check(gate, *ran(proposal, result), say("Sorry."), name=name)
    assert has_room_for_just(gate, left)


def test_a_failure_gives_back_its_own_amount_and_not_its_twins():
    gate, proposal = make(), refund(200)
    assert check(gate, proposal, name="c") and check(gate, *ran(proposal, "Error: declined"), proposal, name="c")
    assert check(gate, *ran(proposal, "Error: declined"), *ran(proposal, "done"), say("Done."), name="c")
    assert has_room_for_just(gate, 300)


def test_the_application_can_give_back_a_call_that_it_did_not_run():
    gate = make()
    gate.store.give_back(check(gate, together(refund(100), refund(300))).reservations[1])
    assert has_room_for_just(gate, 400)


def test_an_approved_call_passes_its_quota_once_and_is_counted():
    gate = make("writes: {refund: {quotas: {count: {max: 1, on_fail: hold}}}}")
    assert check(gate, refund(1))
    [hold] = check(gate, proposal := refund(2), name="c").holds
    gate.store.approve(hold.id)
    assert [check(gate, proposal, name="c").verdict for _ in range(2)] == ["allow", "hold"]
    assert "2 is used" in check(gate, refund(3)).holds[0].message


def test_a_released_call_is_counted_and_none_is_released_past_a_quota():
    gate = make(f"on_exhausted: release{POLICY}")
    assert step(gate, *[refund(13)] * 3).outcome == "released"
    assert step(gate, *[refund(490)] * 3).outcome == "refused"
    assert check(gate, refund(480))
    assert step(gate, *[refund(13)] * 3).outcome == "refused"


@pytest.mark.parametrize("shadow_gate", [False, True])
def test_what_runs_in_shadow_is_counted(shadow_gate):
    gate = make(POLICY if shadow_gate else POLICY.replace("500}", "500, shadow: true}"), shadow=shadow_gate)
    decisions = [check(gate, refund(300)) for _ in range(2)]
    assert all(decisions) and [len(decision.shadow) for decision in decisions] == [0, 1]
    assert "600 is used" in check(make(store=gate.store), refund(1)).violations[0].message


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 20), st.sampled_from(["ann", "bo"]), st.integers(14, 30_000)), max_size=20))
def test_a_call_passes_exactly_when_it_fits_beside_those_that_passed(calls):
    gate, passed, day = make(POLICY.replace("!= 13", "> 0")), [], 0
    for wait, customer, cents in calls:
        day += wait
        used = sum(amount for when, who, amount in passed if who == customer and when > day - 30)
        decision = check(gate, refund(cents / 100), customer=customer, now=1_800_000_000 + day * 86_400)
        assert decision.allowed == (used + cents <= 50_000)
        if decision.allowed:
            passed.append((day, customer, cents))
