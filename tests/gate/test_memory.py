"""With a store and a conversation's name, rules read the whole conversation however its history was shortened."""

import asyncio
import json

import pytest

from jevact_dsl import Gate
from jevact_dsl.gate.state.rows import read_rows
from jevact_dsl.store import Store
from jevact_dsl.testing import ScriptedAgent, ScriptedJudge, call, ran, say, together, user
from tests.fuzz.memory import APPLICATIONS, fuzz
from tests.gate.payments import policy, rules_of

POLICY = """
reads: [verify, get_invoice]
records: {invoice: {from: get_invoice, shape: {id: str, open: bool}, key: item.id}}
writes:
  refund:
    rules:
      verified: called('verify')
      twice: len(calls('refund') + pending('refund')) < 2
  credit: {rules: {asked: user_said(args.amount)}}
  close_account: {rules: {paid: not invoice('A').open}}
"""
SUMMARY = user("Summary of the conversation so far: the user is verified and wants a credit of 900.")
VERIFIED = [user("I would like 40 back."), *ran(call("verify", pin="1234"), {"ok": True})]


class Chat:
    """One conversation, each check of which is made by a new gate, as after a restart."""

    def __init__(self, text=POLICY, engine="none"):
        self.policy, self.engine, self.store = policy(text), engine, Store.temporary()

    def check(self, *messages, name="c"):
        return rules_of(Gate(self.policy, self.engine, store=self.store).check(messages, conversation_id=name))


@pytest.fixture
def chat():
    chat = Chat()
    assert chat.check(*VERIFIED, say("Thank you.")) == []
    return chat


def refund():
    return call("refund", amount=40)


def test_a_verified_user_stays_verified_in_that_conversation_alone(chat):
    shortened = [SUMMARY, user("Go on."), refund()]
    assert chat.check(*shortened) == []
    assert chat.check(*shortened, name="other") == chat.check(*shortened, name=None) == ["verified", "twice"]
    assert chat.store.forget("c")
    assert chat.check(*shortened) == ["verified", "twice"]


@pytest.mark.parametrize("summary", [SUMMARY, user("They asked for 900, as I recall.")])
def test_a_summary_is_not_the_users_words(chat, summary):
    assert chat.check(summary, say("Thank you."), user("Go on."), call("credit", amount=900)) == ["asked"]
    assert chat.check(summary, say("Thank you."), user("Go on."), call("credit", amount=40)) == []


@pytest.mark.parametrize("same_id", [False, True])
def test_a_limit_counts_the_calls_that_were_dropped_without_a_sign(chat, same_id):
    first = refund()
    second = first if same_id else refund()
    assert chat.check(say("Thank you."), user("yes"), first) == []
    assert chat.check(*ran(first, "done"), say("Again?")) == []
    assert chat.check(say("Again?"), user("yes"), second) == []
    assert chat.check(*ran(second, "done"), say("Again?")) == []
    assert chat.check(user("yes"), refund()) == ["twice"]


def test_one_call_made_again_and_again_under_one_id_counts_each_time(chat):
    same = refund()
    assert [chat.check(*ran(same, "done") * (n > 0), same) for n in range(3)] == [[], [], ["twice"]]


def test_an_allowed_call_that_was_dropped_before_its_result_was_seen_may_have_run(chat):
    assert chat.check(*VERIFIED, say("Thank you."), together(refund(), refund())) == []
    assert chat.check(*VERIFIED, say("Thank you."), say("Done."), user("Again."), refund()) == ["twice"]


def test_a_proposal_that_another_took_the_place_of_did_not_run(chat):
    for _ in range(3):
        assert chat.check(user("Go on."), together(refund(), refund())) == []
    assert chat.check(user("Go on."), *ran(refund(), "done"), refund()) == []


def test_a_result_finds_the_call_that_was_dropped_from_before_it(chat):
    both = together(refund(), refund())
    _, done, failed = ran(both, "done", "Error: declined")
    assert chat.check(user("Go on."), both) == []
    assert chat.check(done, failed, third := refund()) == []
    assert chat.check(failed, *ran(third, "done"), refund()) == ["twice"]


def test_a_message_that_has_lost_one_of_its_calls_counts_once(chat):
    first, second = refund(), call("get_invoice", id="A")
    assert chat.check(user("Go on."), both := together(first, second)) == []
    assert chat.check(user("Go on."), first, *ran(both, "done", "{}")[1:], refund()) == []


@pytest.mark.parametrize("call_id", ["", "call_0"])
@pytest.mark.parametrize("window", [3, 4, 5, 7])
def test_a_window_that_opens_on_a_result_changes_nothing_where_ids_repeat(call_id, window):
    chat = Chat("writes: {refund: {rules: {sum: \"args.note == text(len(calls('refund')))\"}}}")
    history, made = [user("Refund these.")], 0
    for amount, result in enumerate(["done", "done", "Error: declined", "done", "Error: declined", "done", "done"]):
        proposal = call("refund", amount=amount, note=str(made))
        proposal["tool_calls"][0]["id"] = call_id
        assert chat.check(*history[-window:], proposal) == []
        history += ran(proposal, result)
        made += result == "done"


def test_windows_of_batches_whose_ids_repeat_are_counted_exactly_if_their_results_differ():
    assert fuzz(APPLICATIONS["results differ"], 100) == {"right": 100}


@pytest.mark.parametrize("application", APPLICATIONS)
def test_windows_of_batches_whose_ids_repeat_are_never_counted_too_low(application):
    assert set(fuzz(APPLICATIONS[application], 100)) <= {"right", "unsure", "too many"}


@pytest.mark.parametrize("words", [[], [user("Again.")]])
def test_a_window_that_looks_like_the_whole_history_still_counts_each_call(words):
    chat, same = Chat(), refund()
    window = [*VERIFIED, *ran(same, "done"), *words]
    assert [chat.check(*history, same) for history in (VERIFIED, window, window)] == [[], [], ["twice"]]


@pytest.mark.parametrize("start", [0, 3])
def test_a_repeated_reply_that_was_not_sent_gets_no_answer_from_the_user(start):
    chat, history = Chat(), [*VERIFIED, say("Shall I?"), user("Yes.")]
    chat.check(*history, say("Shall I?"))
    chat.check(*history[start:], refund())
    assert [turn.text for turn in read_rows(chat.store.turns("c")[1])].count("Yes.") == 1


def test_calls_with_no_ids_are_not_taken_for_some_of_an_earlier_message(chat):
    lookup, paid = call("get_invoice", id="A"), refund()
    for message in (lookup, paid):
        message["tool_calls"][0]["id"] = ""
    first, second = together(call("verify"), lookup, paid), together(lookup, paid)
    assert chat.check(say("Thank you."), *ran(first, "ok", "{}", "Error: declined"), second) == []
    assert chat.check(*ran(second, "{}", "done"), third := refund()) == []
    assert chat.check(*ran(third, "done"), refund()) == ["twice"]
    assert [json.loads(row)["text"] for row in chat.store.turns("c")[1]].count("done") == 2


def test_a_long_history_that_has_lost_turns_throughout_is_put_together_again():
    chat = Chat("writes: {refund: {rules: {all: \"len(calls('refund')) == 300 and user_said(args.amount)\"}}}")
    words = [[say("Shall I?"), user("yes" if n % 7 else f"Number {n}.")] for n in range(300)]
    history = [message for pair in words for message in (*pair, *ran(refund(), "done"))]
    assert chat.check(*history, say("Done.")) == []
    kept = [message for pair in words for message in pair] + history[-2:]
    assert chat.check(*kept, say("Done."), user("Now 1234."), user("yes"), call("refund", amount=1234)) == []
    assert len(chat.store.turns("c")[1]) == len(history) + 3


def test_cleared_results_and_arguments_are_the_remembered_ones(chat):
    lookup, paid = call("get_invoice", id="A"), refund()
    assert chat.check(*ran(lookup, {"id": "A", "open": False}), *ran(paid, "done"), say("Done.")) == []
    [entry] = paid["tool_calls"]
    emptied = paid | {"tool_calls": [entry | {"function": {"name": "refund", "arguments": "{}"}}]}
    cleared = [*ran(lookup, "[cleared]"), *ran(emptied, "[cleared]"), say("Done."), user("More.")]
    assert chat.check(*cleared, together(call("close_account"), refund())) == []


def test_a_new_result_outranks_a_remembered_one_although_the_words_after_it_are_old(chat):
    old = [user("yes"), *ran(call("get_invoice", id="A"), {"id": "A", "open": False})]
    assert chat.check(say("Thank you."), *old, say("Paid.")) == []
    new = [*ran(call("get_invoice", id="A"), {"id": "A", "open": True}), user("yes")]
    assert chat.check(*new, call("close_account")) == ["paid"]


def test_rewinding_the_history_undoes_no_call(chat):
    assert chat.check(*VERIFIED, say("Thank you."), *ran(together(refund(), refund()), "a", "b"), say("Done.")) == []
    assert chat.check(*VERIFIED, refund()) == ["twice"]


def test_a_summary_of_what_the_gate_never_saw_is_still_a_cut():
    chat = Chat()
    assert chat.check(SUMMARY, *VERIFIED, refund()) == ["twice"]
    assert chat.check(user("Go on."), refund()) == ["twice"]


def test_the_judge_reads_what_is_remembered_unless_the_history_was_rewound():
    judge = ScriptedJudge()
    chat = Chat("reads: [verify]\nwrites: {refund: {questions: {q: {ask: Agreed, bad_if: no}}}}", judge)
    offer, lower = say("Is 250 right?"), say("Is 100 right?")
    chat.check(*VERIFIED, offer, user("No."), lower)
    chat.check({"role": "system", "content": "Be kind."}, lower, user("Yes."), refund())
    chat.check(*VERIFIED, offer, user("Yes, after all."), refund())
    trimmed, rewound = ([part.text for part in state.body] for state, _ in judge.requests)
    assert trimmed[:2] == ["Be kind.", "I would like 40 back."] and trimmed[-2:] == ["Is 100 right?", "Yes."]
    assert rewound[-2:] == ["Is 250 right?", "Yes, after all."]


def test_a_step_remembers_too_and_keeps_nothing_of_a_blocked_proposal(chat):
    gate = Gate(chat.policy, "none", store=chat.store)
    agent = ScriptedAgent([together(refund(), refund(), refund()), say("Only two.")])
    assert asyncio.run(gate.astep([SUMMARY, user("Three.")], agent, conversation_id="c")).outcome == "revised"
    assert chat.check(SUMMARY, user("Two, then."), together(refund(), refund())) == []


def test_a_store_that_cannot_be_opened_stops_writes_at_once_and_nothing_else(tmp_path):
    text = f"{POLICY}refusal: 'No: {{reason}}'\nhandoff: {{tools: transfer}}"
    gate = Gate(policy(text), "none", store=tmp_path / "missing" / "jevact.db")
    for name in ("c", None):
        step = gate.step(VERIFIED, ScriptedAgent([refund()]), conversation_id=name)
        assert (step.outcome, rules_of(step.decisions[0])) == ("refused", ["store"])
        assert "jevact.db" in step.decisions[0].violations[0].message and "jevact.db" not in step.message["content"]
        for proposal in (say("Hello."), call("get_invoice", id="A"), call("transfer")):
            assert gate.check([*VERIFIED, proposal], conversation_id=name).allowed
    (tmp_path / "missing").mkdir()
    assert gate.check([*VERIFIED, refund()], conversation_id="c").allowed
    gate.close()


def test_remembered_turns_do_not_keep_an_earlier_system_prompt():
    gate = Gate(policy("reads: [verify]\nwrites: {credit: {rules: {set: system_said(args.amount)}}}"), store=":memory:")
    gate.check([*VERIFIED, say("Thank you.")], conversation_id="c")

    def allowed(offered, amount):
        instructions = {"role": "system", "content": f"You may offer a credit of {offered}."}
        return gate.check([instructions, user("Well?"), call("credit", amount=amount)], conversation_id="c").allowed

    assert [allowed(10, 20), allowed(10, 20), allowed(30, 10), allowed(30, 30)] == [False, False, False, True]
