"""Damaging one result of a conversation never lets a write past a rule that it failed."""

import json
from functools import cache
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jevact_dsl import Gate
from jevact_dsl.conversation import read_conversation
from jevact_dsl.evaluation.policy_tests.cases import load_cases
from jevact_dsl.testing import ScriptedJudge, call, ran, say, together, user
from tests.policies.test_corpus import CLOCKS, recorded_runs

POLICIES = Path(__file__).parents[2] / "policies"


def _value(text):
    try:
        return json.loads(text)
    except ValueError:
        return text


DAMAGES = {
    "envelope": lambda text: json.dumps({"status": "ok", "data": _value(text)}),
    "unusual envelope": lambda text: json.dumps({"answer": {"row": _value(text)}}),
    "page": lambda text: json.dumps({"items": [_value(text)], "next": "2"}),
    "prose": lambda text: f"Here is what I found: {text}",
    "cut short": lambda text: text[: len(text) // 2],
    "emptied": lambda text: "",
    "cleared": lambda text: "[cleared]",
    "acknowledged": lambda text: '{"status": "success"}',
    "acknowledged with a flag": lambda text: '{"ok": true, "message": "Done"}',
    "acknowledged in words": lambda text: "OK",
    "timed out": lambda text: "Error: the request timed out",
    "dropped": None,
}
# An error is a sound result for a write, which then did not happen, and for a login, which then identified nobody.
ERRORS = {
    "error": lambda text: "Error: service unavailable",
    "error object": lambda text: '{"success": false, "message": "try later"}',
}


@cache
def gate_of(name):
    return Gate(name, "none")


def failed_rules(name, messages, now):
    decision = gate_of(name).check(messages, now=now)
    is_write = decision.check == "write"
    return {(found.rule, found.call) for found in decision.violations if found.by == "code" and is_write}


def rules_not_passed(name, messages, now):
    """A rule that lacks a record is listed as unknown where another, such as `looked_up`, blocks the call for it."""
    decision = gate_of(name).check(messages, now=now)
    blocked = {violation.call for violation in decision.violations}
    lacking = [found for found in decision.unknown if found.call in blocked and not found.unasked]
    return {(found.rule, found.call) for found in decision.violations + lacking}


def as_messages(conversation):
    """A policy test's conversation as chat messages, whose results can be edited."""
    messages, ids = [], {}
    for turn in conversation.turns:
        if turn.calls:
            messages.append(together(*(call(sent.name, **sent.arguments) for sent in turn.calls)))
            ids = {id(sent): entry["id"] for sent, entry in zip(turn.calls, messages[-1]["tool_calls"], strict=True)}
        elif turn.result:
            ending = {"content": turn.text, "is_error": turn.result.flagged}
            messages.append({"role": "tool", "tool_call_id": ids[id(turn.result.call)], **ending})
        else:
            messages.append(user(turn.text) if turn.role == "user" else say(turn.text))
    return messages


@cache
def blocked_cases(name):
    cases = load_cases(POLICIES / name / "policy_test.yaml", gate_of(name).policy)
    return _blocked(name, [(as_messages(case.conversation), case.now) for case in cases])


@cache
def blocked_in_runs(shared, name):
    cuts = {(run["id"], label["message"]): run for run in recorded_runs(shared, name) for label in run["labels"]}
    return _blocked(name, [(run["messages"][: last + 1], CLOCKS[name]) for (_, last), run in cuts.items()])


def _blocked(name, conversations):
    found = [(messages, now, failed_rules(name, messages, now)) for messages, now in conversations]
    return [case for case in found if case[2] and any(message["role"] == "tool" for message in case[0])]


def damages_of(name, messages):
    reads = {tool for tool in gate_of(name).policy.reads if not tool.startswith("find_user_id")}
    for turn in read_conversation(messages).turns:
        if turn.result and not turn.result.flagged and not turn.text.startswith("Error"):
            yield from ((turn.message, kind) for kind in DAMAGES | (ERRORS if turn.result.call.name in reads else {}))


def damaged(messages, position, kind):
    damage, result = (DAMAGES | ERRORS)[kind], messages[position]
    later = messages[position + 1 :]
    if damage:
        return [*messages[:position], result | {"content": damage(result["content"])}, *later]
    # With nobody speaking in between, the unanswered call would join the next message and be proposed again.
    return [*messages[:position], *([user("Hello?")] if later[0]["role"] == "assistant" else []), *later]


def check_one(name, cases, data):
    messages, now, failed = data.draw(st.sampled_from(cases))
    if choices := list(damages_of(name, messages)):
        position, kind = data.draw(st.sampled_from(choices))
        assert failed <= rules_not_passed(name, damaged(messages, position, kind), now)


@pytest.mark.parametrize("name", CLOCKS)
@settings(max_examples=300)
@given(data=st.data())
def test_on_the_policys_own_cases(name, data):
    check_one(name, blocked_cases(name), data)


@pytest.mark.parametrize("name", CLOCKS)
@settings(max_examples=100)
@given(data=st.data())
def test_on_recorded_runs(shared, name, data):
    check_one(name, blocked_in_runs(shared, name), data)


@given(st.sampled_from(list(DAMAGES | ERRORS)))
def test_generic_still_asks_its_question(kind):
    gate = Gate("generic", ScriptedJudge({"unrequested_action": False}), tools=[{"name": "ls"}, {"name": "rm"}])
    assert not gate.check(damaged([user("List them."), *ran(call("ls"), ["a"]), call("rm")], 2, kind))
