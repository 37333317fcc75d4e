"""What must hold for a history in any library's form, from the gate's side."""

import copy
import json
import subprocess
import sys
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jevact_dsl.conversation import ConversationCache, read_conversation, read_tools, reply_like, with_feedback
from jevact_dsl.errors import InputError
from jevact_dsl.evaluation.replay import replay
from jevact_dsl.logs.runs import read_runs
from tests.conversation import builders as b
from tests.conversation.histories import FORMS, JSON_FORMS
from tests.support.shop import NOW, ORDER, TOOLS, gate_of, rule

WITHIN_TOTAL = rule("user_said(args.order_id) and args.amount <= order(args.order_id).total")


def history(form, amount=10, failed=False, order=ORDER):
    write = {"order_id": "A-100", "amount": amount}
    return form.dump(form.build("Refund A-100.", {"order_id": "A-100"}, dict(order), failed, write))


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_write_passes_only_on_a_lookup_that_succeeded(form):
    gate, _ = gate_of(WITHIN_TOTAL)
    histories = [history(form), history(form, amount=99), history(form, failed=True)]
    assert [gate.check(messages, now=NOW).verdict for messages in histories] == ["allow", "block", "block"]


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_feedback_and_the_refusal_are_valid_in_the_historys_format(form):
    gate, _ = gate_of(WITHIN_TOTAL)
    *earlier, proposal = history(form, amount=99)
    before, shown = copy.deepcopy(earlier), []
    step = gate.step(earlier, lambda messages: shown.append(messages) or proposal, now=NOW)
    assert (step.outcome, earlier) == ("refused", before)

    retry, ended = form.load(shown[-1]), form.load([*earlier, step.message])
    assert (type(retry[-1]), type(ended[-1])) == (type(retry[0]), type(ended[1]))
    assert [turn.role for turn in read_conversation(retry).turns] == ["user", "agent", "tool", "system"]
    assert b.outline_of(read_conversation(ended).turns)[-1] == ("agent", gate.policy.spec.refusal, [])


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_saved_proposal_replays_as_it_was_judged(form, tmp_path):
    gate, _ = gate_of(WITHIN_TOTAL, save_proposals=tmp_path / "saved.jsonl")
    histories = [history(form, amount=99), history(form, failed=True)]
    live = [(read_conversation(messages), gate.check(messages, now=NOW).violations) for messages in histories]
    assert [(j.run.conversation, j.violations) for j in replay(gate, [tmp_path / "saved.jsonl"])] == live


def test_bedrocks_roles_still_alternate_with_feedback():
    messages = history(FORMS["Bedrock"])
    assert [message["role"] for message in with_feedback(messages[:3], "No.")] == ["user", "assistant", "user"]
    assert with_feedback(messages, "No.")[-1]["role"] == "user"


@pytest.mark.parametrize("form", JSON_FORMS.values(), ids=JSON_FORMS)
def test_logs_hold_it_as_a_run_or_a_list_of_runs(form, tmp_path):
    messages = history(form)
    key = "contents" if "parts" in messages[0] and "role" in messages[0] else "messages"
    for name, document in {"a": messages, "b": [messages], "c": {key: messages}, "tools": TOOLS}.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(document))
    assert [run.conversation for run in read_runs([tmp_path])] == [read_conversation(messages)] * 3


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_the_cache_reuses_what_is_the_same_and_sees_any_change(form):
    cache, messages = ConversationCache(), history(form, amount=1, order={"a": 1, "b": 0})
    assert cache.read(messages).turns[2] is cache.read(copy.deepcopy(messages)).turns[2]
    for amount, order in ((True, {"a": 1, "b": 0}), (1, {"a": 1, "b": False})):
        other = history(form, amount=amount, order=order)
        changed = [*messages[:3], other[3]] if amount is True else [*messages[:2], *other[2:]]
        assert repr(cache.read(changed)) == repr(read_conversation(changed)) != repr(read_conversation(messages))


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.sampled_from([history(form) for form in JSON_FORMS.values()]), st.data())
def test_a_damaged_history_is_read_or_refused_alike_with_and_without_the_cache(messages, data):
    def outcome(read):
        try:
            return repr(read(messages))
        except InputError as error:
            return str(error)

    messages, cache = copy.deepcopy(messages), ConversationCache()
    for _ in range(3):
        assert outcome(cache.read) == outcome(read_conversation)
        b.damage(data, messages, b.junk)
    with suppress(InputError):
        read_conversation(messages)
        assert read_conversation([reply_like(messages[-1], "No.")]).turns[-1].text == "No."
        assert with_feedback(messages, "No.") != messages
    with suppress(InputError):
        read_tools(messages)


def test_reading_imports_none_of_the_libraries():
    program = """
import json, sys
from jevact_dsl.conversation import read_conversation, reply_like, with_feedback
for messages in json.load(sys.stdin):
    read_conversation([*with_feedback(messages[:-1], "No."), reply_like(messages[-1], "No.")])
print([name for name in ("langchain_core", "pydantic_ai", "google.genai", "botocore") if name in sys.modules])
"""
    histories = json.dumps([history(form) for form in JSON_FORMS.values()])
    done = subprocess.run([sys.executable, "-c", program], input=histories, capture_output=True, text=True, check=True)
    assert done.stdout.strip() == "[]"
