"""What the proxy works out from a history while the model writes changes no decision."""

from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from hypothesis import given, settings
from hypothesis import strategies as st

from jevact_dsl import Gate
from jevact_dsl.conversation import read_conversation
from jevact_dsl.language import parse_policy
from jevact_dsl.testing import call, ran, say, user
from tests.server.harness import BAD, DESK, GOOD, NOW, REFUND, eventually
from tests.server.scripted_upstream import Held

POLICY = """
version: 1
name: desk
tools: tools.json
reads: [get_order]
records:
  order: {from: [get_order, refund], key: args.id, shape: {total: number}}
  recent: {from: get_order, key: args.id, where: now - item.placed <= days(30), shape: {placed: time}}
writes:
  refund:
    rules:
      within_total: args.amount <= order(args.id).total
      recent: known(recent(args.id))
      named: user_said(args.id)
      amount_seen: mentioned(args.amount)
      once: sum(c.args.amount for c in calls('refund') + pending('refund')) < 100
      gave_up: len(failed('get_order')) < 2
"""
ORDERS = st.sampled_from(["A1", "B2"])
RESULTS = st.sampled_from([{"total": 50, "placed": "2026-03-01T09:00"}, {"total": 20}, "Error: timed out", "ok"])
PARTS = st.one_of(
    ORDERS.map(lambda id: [user(f"Please refund {id}.")]),
    st.just([say("One moment.")]),
    ORDERS.map(lambda id: [call("get_order", id=id)]),
    st.builds(lambda id, result: ran(call("get_order", id=id), result), ORDERS, RESULTS),
    st.builds(lambda id, result: ran(call("refund", id=id, amount=50), result), ORDERS, RESULTS),
)


def desk():
    return parse_policy(POLICY, DESK / "policy.yaml")


GATE = Gate(desk(), "none")


def verdict(decision):
    return {key: value for key, value in decision.to_dict().items() if key != "usage"}


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(PARTS, st.integers(0, 6)), max_size=6))
def test_a_decision_is_the_same_wherever_the_reading_stopped(steps):
    messages = [message for part, _ in steps for message in part] + [user("Go ahead."), GOOD]
    conversation, end = read_conversation(messages), 0
    for part, pieces in steps:
        end += len(part)
        history = tuple(turn for turn in conversation.turns if turn.message < end)
        list(islice(GATE.policy.outcomes.read_ahead(history), pieces))
    fresh = GATE.check_conversation(read_conversation(messages), now=NOW)
    assert verdict(GATE.check_conversation(conversation, now=NOW)) == verdict(fresh)


def test_the_history_is_read_while_the_model_writes(serve, upstream, api):
    policy, histories = desk(), []
    policy.outcomes.summaries["the last"] = lambda situation: histories.append(situation.conversation.turns[:-1])
    held = Held(BAD)
    upstream.script = [held.handler, GOOD]
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(serve(Gate(policy, "none")).said, api, False)
        try:
            [history] = eventually(lambda: histories)
            assert history[-1].memo
        finally:
            held.release.set()
        said = reply.result()
    assert (said.calls, said.report["rules"]) == ([REFUND], ["within_total", "amount_seen"])


def test_a_summary_that_cannot_be_made_fails_no_step_that_does_not_need_it(serve, upstream):
    policy = desk()
    summaries = dict(policy.outcomes.summaries)
    policy.outcomes.summaries.clear()
    policy.outcomes.summaries.update({"the first": lambda _: 1 / 0, **summaries})
    upstream.script = [GOOD]
    assert serve(Gate(policy, "none")).chat().headers["x-jevact-outcome"] == "passed"
