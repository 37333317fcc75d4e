"""A saved proposal is private, and replays to the verdicts that the gate gave."""

import json
import os
import stat
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from jevact_dsl import Gate, InputError, JevactError
from jevact_dsl.conversation import ConversationCache, read_conversation
from jevact_dsl.conversation.saved_turns import write_turns
from jevact_dsl.evaluation.replay import replay
from jevact_dsl.store import Store
from jevact_dsl.testing import ScriptedAgent, ScriptedJudge, call, ran, say, together, user
from tests.conversation import builders as b
from tests.gate.payments import HISTORY, NOW, TOOLS, policy, rules_of

POLICY = """
reads: [verify, get_invoice]
records: {invoice: {from: get_invoice, shape: {id: str, open: bool}, key: item.id}}
writes:
  refund:
    rules:
      small: args.amount <= 100
      modest: {require: args.amount <= 50, on_fail: hold}
      round: {require: args.amount != 13, shadow: true}
  close_account:
    rules:
      never: "false"
      verified: called('verify')
      once: len(calls('refund')) < 2
      paid: not invoice('A').open
      asked: user_said('A')
      early: all(c.message < 4 for c in calls('verify'))
"""


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def findings(decision):
    return [(v.rule, v.message) for v in decision.violations], [(u.rule, u.why) for u in decision.unknown]


def test_what_was_stopped_or_flagged_is_saved_under_its_records_id_and_judged_alone(tmp_path):
    saved, records = tmp_path / "saved.jsonl", []
    gate = Gate(policy(POLICY), "none", audit=records.append, save_proposals=saved)
    history = [*HISTORY, *ran(call("refund", amount=900), "done")]
    decisions = [gate.check([*history, call("refund", amount=n)], now=NOW) for n in (10, 500, 70, 13)]
    assert [record["saved"] for record in records] == [False, True, True, True]
    assert [(judged.run.id, judged.outcome) for judged in replay(gate, [saved])] == [
        (decisions[1].id, "blocked"),
        (decisions[2].id, "held"),
        (decisions[3].id, "shadow"),
    ]
    assert len(lines(saved)) == 3


@pytest.mark.parametrize("shadow", [False, True])
def test_advice_and_a_gate_in_shadow_save_too_with_no_log(shadow):
    saved = []
    rules = policy(f"second_opinion: true{POLICY}")
    gate = Gate(rules, ScriptedJudge({"second_opinion": 0.9}), save_proposals=saved.append, shadow=shadow)
    decisions = [gate.check([*HISTORY, call("refund", amount=n)]) for n in (10, 500)]
    assert [run["id"] for run in saved] == [decision.id for decision in decisions]


def test_a_retry_is_saved_without_the_draft_and_the_feedback_before_it():
    saved, drafts = [], [call("refund", amount=n) for n in (500, 400, 10)]
    Gate(policy(POLICY), "none", save_proposals=saved.append).step(HISTORY, ScriptedAgent(drafts))
    assert [read_conversation(run["messages"]) for run in saved] == [
        read_conversation([*HISTORY, d]) for d in drafts[:2]
    ]


@settings(max_examples=250)
@given(st.lists(b.messages, max_size=10))
@example([b.calling(b.chat_call("set", '{"x": 1, "x"')), b.tool("late", "other"), b.tool(None, status="timeout")])
@example([b.user("Summary of the conversation so far: none"), b.call_item("set"), b.mcp_call("get", "[1.0, true]")])
def test_any_turns_are_read_back_exactly(messages):
    conversation = read_conversation(messages)
    written = json.loads(json.dumps(write_turns(conversation.turns), allow_nan=False))
    # Unlike ==, this tells 1 from 1.0 and True.
    assert repr(read_conversation(written)) == repr(ConversationCache().read(written)) == repr(conversation)


@given(st.lists(b.messages, min_size=1, max_size=4), st.data())
def test_a_damaged_turn_is_read_or_refused_with_a_message(messages, data):
    written = write_turns(read_conversation([b.user("hi"), *messages]).turns)
    b.damage(data, written, b.junk)
    with suppress(InputError):
        assert all(turn.role == "agent" for turn in read_conversation(written).turns if turn.calls)


def test_a_saved_turn_cannot_hide_a_call_beside_it():
    message = call("refund", amount=500) | {"jevact_turn": {"role": "agent", "text": "Hello."}}
    assert rules_of(Gate(policy(POLICY), "none").check([message])) == ["small"]


_CALLS = st.sampled_from([("verify", {}), ("get_invoice", {"id": "A"}), ("refund", {"amount": 5})])
_RESULTS = st.sampled_from([{"id": "A", "open": False}, {"id": "A", "open": True}, "Error: down", "done"])
_ENDINGS = st.sampled_from([{}, {}, {"is_error": True}, {"status": "timeout"}, {"status": "running"}, None])


@st.composite
def exchanges(draw):
    calls = [call(name, **arguments) for name, arguments in draw(st.lists(_CALLS, min_size=1, max_size=2))]
    proposal, *results = ran(together(*calls), *(draw(_RESULTS) for _ in calls))
    ended = [result | ending for result in results if (ending := draw(_ENDINGS)) is not None]
    return [user(draw(st.sampled_from(["Close A.", "yes"]))), proposal, *ended]


@settings(max_examples=60)
@given(st.lists(st.tuples(exchanges(), st.integers(0, 6), st.booleans()), min_size=1, max_size=4), st.booleans())
def test_every_rule_replays_alike_however_the_history_was_cut_or_recalled(tmp_path_factory, rounds, remembers):
    saved, store, history, live = tmp_path_factory.mktemp("saved") / "saved.jsonl", Store.temporary(), [], []
    gate = Gate(_RULES, "none", store=store, save_proposals=saved)
    for exchange, dropped, is_summed_up in rounds:
        summary = [user("Summary of the conversation so far: A is paid.")] if is_summed_up else []
        history = [*summary, *history[dropped:], *exchange, user("Go on.")]
        name = "c" if remembers else None
        live.append(gate.check([*history, call("close_account")], now=NOW, conversation_id=name))
    store.close()
    replayed = replay(Gate(_RULES, "none"), [saved])
    assert [(j.run.id, findings(j.decision)) for j in replayed] == [(d.id, findings(d)) for d in live]


_RULES = policy(POLICY)


@pytest.mark.parametrize("amount", [Decimal("10.10"), Decimal("10.1000000000000000001"), 10.1, "much", None, object()])
def test_the_time_and_the_declared_context_replay_alike(tmp_path, amount):
    rules = policy("""
context: {limit: number, user: str, since: date, seen: time, extra: any}
writes:
  refund:
    rules:
      within: args.amount >= context.limit
      told: {require: "false", message: "{context.user} {context.since} {now - context.seen} {context.extra.n + 1}"}
      old: context.extra.day < date(now) and len(context.extra.tags) == 2
""")
    extra = {"n": Decimal("0.1"), "day": date(2026, 3, 1), "tags": {"a"}}
    context = {"limit": amount, "user": UUID(int=7), "since": date(2020, 1, 2), "extra": extra, "token": "SECRET"}
    context["seen"] = datetime(2026, 3, 1, tzinfo=UTC)
    saved = tmp_path / "saved.jsonl"
    live = Gate(rules, "none", save_proposals=saved).check([call("refund", amount=10.1)], context=context)
    [judged] = replay(Gate(rules, "none"), [saved])
    assert rules_of(judged.decision) == rules_of(live) != []
    assert "context" in rules_of(live) or findings(judged.decision) == findings(live)
    assert "SECRET" not in saved.read_text()


def test_a_saved_proposal_carries_its_tools_and_becomes_a_test(jevact, tmp_path):
    rules, saved, log = tmp_path / "policy.yaml", tmp_path / "saved.jsonl", tmp_path / "audit.jsonl"
    rules.write_text(f"version: 1{POLICY}")
    (tmp_path / "tools.json").write_text(json.dumps(TOOLS))
    unanswered = json.dumps([*HISTORY, call("get_invoice", id="A"), user("Well?"), call("refund", amount=500)])
    options = "--tools", tmp_path / "tools.json", "--audit", log, "--save-proposals", saved, "--format", "json"
    id = json.loads(jevact("check", rules, "-", *options, stdin=unanswered).stdout)["id"]
    assert [record["id"] for record in lines(log)] == [id]
    [decision] = map(json.loads, jevact("replay", rules, saved, "--decisions", "-").stdout.splitlines())
    assert (decision["run"], decision["violations"][0]["rule"]) == (id, "small")
    assert "small on refund: failed" in jevact("check", rules, saved, *options[:2], "--explain").stdout
    assert "It passes." in jevact("add-test", rules, saved, "--decision", id).stdout
    assert "1 passed, 0 failed" in jevact("test", rules).stdout


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_only_the_owner_can_read_the_file_whoever_made_it(tmp_path):
    saved = tmp_path / "saved.jsonl"
    gate = Gate(policy(POLICY), "none", save_proposals=saved)
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600
    saved.rename(tmp_path / "saved.jsonl.1")
    saved.touch()
    saved.chmod(0o666)
    gate.check([call("refund", amount=500)])
    assert (stat.S_IMODE(saved.stat().st_mode), len(lines(saved))) == (0o600, 1)


def test_a_file_that_fails_later_changes_no_decision_and_the_record_says_so(tmp_path, caplog):
    saved, records = tmp_path / "saved.jsonl", []
    gate = Gate(policy(POLICY), "none", audit=records.append, save_proposals=saved)
    saved.unlink()
    saved.mkdir()
    assert gate.step(HISTORY, ScriptedAgent([call("refund", amount=500), say("No.")])).outcome == "revised"
    assert not records[0]["saved"] and f"decision {records[0]['id']} was not saved" in caplog.text
    with pytest.raises(JevactError, match="cannot write the saved proposals"):
        Gate(policy(POLICY), "none", save_proposals=saved)


def test_it_takes_neither_the_audit_logs_file_nor_a_switch(tmp_path):
    with pytest.raises(InputError, match="another file"):
        Gate(policy(POLICY), "none", audit=tmp_path / "log", save_proposals=str(tmp_path / "log"))
    with pytest.raises(InputError, match="`save_proposals` is a path"):
        Gate(policy(POLICY), "none", save_proposals=True)


def test_the_commands_take_a_saved_proposal_of_a_policy_with_quotas_and_no_tools_file(jevact, tmp_path):
    policy, saved, tools = tmp_path / "policy.yaml", tmp_path / "saved.jsonl", tmp_path / "tools.json"
    policy.write_text("version: 1\nwrites: {refund: {quotas: {all: {amount: args.amount, max: 5}}}}")
    tools.write_text('[{"name": "refund"}]')
    with Gate(policy, tools=tools, store=":memory:", save_proposals=saved) as gate:
        *_, blocked = (gate.check([user("Refund me."), call("refund", amount=4)]) for _ in range(2))
    assert "all on refund: passed" in jevact("check", policy, saved, "--store", ":memory:", "--explain").stdout
    assert "under `used`" in jevact("add-test", policy, saved, "--decision", blocked.id).stderr
    by_hand = tmp_path / "by_hand.yaml"
    by_hand.write_text("version: 1\ntests: [{name: big, messages: [{call: refund, args: {amount: 9}}], expect: block}]")
    assert jevact("test", policy, by_hand, "--tools", tools).exit_code == 0
