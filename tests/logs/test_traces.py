import json
import random
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jevact_dsl.conversation import feedback_message, read_conversation, read_tools
from jevact_dsl.logs.runs import Run, read_runs
from tests.logs.desk import SCHEMAS, TOOLS
from tests.logs.exports import (
    ASKED,
    FORMATS,
    LOOKED_UP,
    START,
    Step,
    adk,
    call,
    lines,
    lookup,
    observation,
    otlp,
    otlp_span,
    refund,
    requests,
    result,
    says,
    system,
    tempo,
    user,
    vercel,
    verdicts,
)

REFUNDED = [*LOOKED_UP, refund("c1", 40), result("c1", "refunded"), says("Done.")]
TWICE = [*REFUNDED, user("Again."), refund("c2", 5)]


@pytest.fixture(params=FORMATS)
def export(request, policy):
    """Writes steps out of order, in each format."""

    def export(*steps, name="export.json"):
        Path(name).write_text(FORMATS[request.param](random.Random(0).sample(steps, len(steps))))
        return name

    return export


def told(conversation):
    return [
        (turn.role, turn.text, [(each.name, each.arguments) for each in turn.calls], turn.cut)
        for turn in conversation.turns
    ]


def test_each_call_once_at_its_own_time(export, policy):
    [run] = read_runs([export(*requests([system("Be brief."), *TWICE]))])
    assert (run.id, list(run.tools)) == ("t1", TOOLS)
    assert told(run.conversation) == told(read_conversation([system("Be brief."), *TWICE]))
    times = [datetime.fromisoformat(run.now_at(turn.message)) for turn in run.conversation.turns if turn.calls]
    assert [(time - START).seconds for time in times] == [1, 11, 31]


def test_a_session_over_several_traces_and_files(export, policy):
    steps = [replace(step, trace=f"t{at}", session="s1") for at, step in enumerate(requests(TWICE))]
    others = requests([*LOOKED_UP, refund("c1", 41)], second=5, trace="other", session="s2")
    files = export(*steps[2:], *others, name="a.json"), export(*steps[:3], name="b.json")
    assert [run.id for run in read_runs(files)] == ["s1", "s2"]
    assert verdicts(policy, *files) == [(40,), (5, "once"), (41, "amount")]


def test_a_trace_for_each_request_and_no_session(export, policy):
    second = [user("Refund order B2."), *lookup(order="B2"), refund("c1", 7, "B2")]
    steps = [replace(step, trace=f"t{at}") for at, step in enumerate([*requests(TWICE), *requests(second, second=5)])]
    assert [run.id for run in read_runs([export(*steps)])] == ["t0", "t4"]
    assert verdicts(policy, "export.json") == [(40,), (5, "once"), (7,)]


def test_identical_conversations_stay_apart(export, policy):
    assert verdicts(policy, export(*requests(REFUNDED), *requests(REFUNDED, trace="t2"))) == [(40,), (40,)]


@pytest.mark.parametrize(
    "kept",
    [
        TWICE[3:-1],
        TWICE[4:-1],
        [ASKED, *TWICE[5:-1]],
        [user("Summary of the conversation so far: an order was refunded."), *TWICE[5:-1]],
        [user("Summary of the conversation so far: an order was refunded."), TWICE[6]],
        [user("Context: none.\nRefund order A1, please."), *TWICE[1:-1]],
        [*TWICE[:2], result("c0", "[cleared]"), *TWICE[3:-1]],
    ],
    ids=["window", "window at a result", "texts only", "summary", "summary alone", "rewritten", "cleared result"],
)
def test_a_trimmed_history_is_made_whole(export, kept):
    [run] = read_runs([export(*requests(REFUNDED), Step(60, kept, TWICE[-1]))])
    assert told(run.conversation) == told(read_conversation(TWICE))


@pytest.mark.parametrize("session", ["s1", None])
def test_requests_that_hold_only_what_is_new(export, session):
    messages = [*TWICE, result("c2", "refunded"), says("Done."), user("Again."), says("No.")]
    steps = [replace(step, given=step.given[-1:], session=session) for step in requests(messages)]
    [run] = read_runs([export(*steps)])
    assert told(run.conversation) == told(read_conversation(messages))


def test_unrelated_requests_in_one_trace_stay_apart(export, policy):
    steps = Step(0, [ASKED], refund("c1", 40)), Step(10, [user("Refund my order.")], refund("c2", 5))
    assert verdicts(policy, export(*steps)) == [(40, "amount"), (5, "asked", "amount")]


def test_a_summary_of_what_the_export_lacks_is_a_cut(export, policy):
    summary = user("Summary of the conversation so far: nothing much.")
    assert verdicts(policy, export(Step(0, [summary, *LOOKED_UP], refund("c1", 40)))) == [(40, "once")]


def test_a_discarded_draft_is_judged_and_is_no_history(export, policy):
    draft = says("I have refunded it.", call("d1", "refund", id="A1", amount=99))
    retry = Step(20, [*LOOKED_UP, feedback_message("Too much.")], refund("c1", 40))
    [run] = read_runs([export(*requests([*LOOKED_UP, draft]), retry, Step(30, REFUNDED[:-1], REFUNDED[-1]))])
    assert verdicts(policy, "export.json") == [(99, "amount"), (40,)]
    assert told(read_conversation(run.history(len(run.messages) - 1))) == told(read_conversation(REFUNDED))


def test_words_that_the_user_took_back_do_not_count(export, policy):
    opening = [user("Hello."), says("Hello!")]
    edited = [*opening, user("Refund my order."), *lookup("c5"), refund("c6", 40)]
    steps = *requests([*opening, ASKED, says("Sure?")]), *requests(edited, second=100)[1:]
    assert verdicts(policy, export(*steps)) == [(40, "asked")]


def test_a_request_that_failed_and_was_sent_again(export, policy):
    assert verdicts(policy, export(*requests(REFUNDED), Step(5, LOOKED_UP, None, error="429"))) == [(40,)]


@pytest.mark.parametrize("nested", [True, False])
def test_two_spans_for_one_model_call(export, policy, nested):
    outer = requests(TWICE)
    inner = [
        replace(s, id=f"in-{s.id}", second=s.second + 0.25, seconds=0.5, parent=s.id if nested else None) for s in outer
    ]
    assert verdicts(policy, export(*outer, *inner)) == [(40,), (5, "once")]


@pytest.mark.parametrize("call_id", ["c1", None])
@pytest.mark.parametrize(("error", "second"), [("Declined", (5,)), ("ReadTimeout", (5, "once")), (None, (5, "once"))])
@pytest.mark.parametrize("is_plain", [False, True])
def test_only_the_tools_span_knows_how_a_call_ended(export, policy, call_id, error, second, is_plain):
    ran = Step(12, {"id": "A1", "amount": 40}, None, "refund", call_id=call_id, error=error, is_plain=is_plain)
    assert verdicts(policy, export(*requests(TWICE), ran)) == [(40,), second]


@pytest.mark.parametrize("settings", [{"call_id": "c1"}, {"is_plain": True}])
def test_the_last_try_of_a_tool_stands(export, policy, settings):
    first = Step(12, {"id": "A1", "amount": 40}, None, "refund", error="Busy", **settings)
    again = replace(first, id="again", second=14, error=None)
    assert verdicts(policy, export(*requests(TWICE), first, again)) == [(40,), (5, "once")]


def test_a_plain_span_in_a_trace_of_its_own_joins_its_session(export, policy):
    ran = Step(12, {"id": "A1", "amount": 40}, None, "refund", "t2", "s", error="Declined", is_plain=True)
    assert verdicts(policy, export(*requests(TWICE, session="s"), ran)) == [(40,), (5,)]


def test_a_plain_span_adds_no_call_and_does_not_overrule_a_tools_span(export, policy):
    ran = Step(12, {"id": "A1", "amount": 40}, None, "refund", call_id="c1", error="Declined")
    around = replace(ran, id="around", second=12.5, error=None, is_plain=True)
    other = replace(around, id="other", second=99, name="save_ticket")
    [run] = read_runs([path := export(*requests(TWICE), ran, around, other)])
    assert "save_ticket" not in json.dumps(run.messages)
    assert verdicts(policy, path) == [(40,), (5,)]


@pytest.mark.parametrize("reply", [refund("c1", 40), None])
def test_a_tool_span_with_no_model_call_after_it(export, reply):
    ran = Step(12, {"id": "A1", "amount": 40}, "refunded", "refund", call_id="c1")
    [run] = read_runs([export(*requests(LOOKED_UP), Step(10, LOOKED_UP, reply), ran)])
    assert told(run.conversation) == told(read_conversation(REFUNDED[:-1]))


def test_calls_of_one_reply_that_are_stored_apart(export, policy):
    both = says("", call("c0", "get_order", id="A1"), call("c1", "refund", id="A1", amount=40))
    assert verdicts(policy, export(Step(0, [ASKED], both), Step(10, REFUNDED[:-1], says("Done.")))) == [(40, "amount")]


def test_a_sub_agent_is_a_run_of_its_own_and_a_title_is_none(export, policy):
    main = requests([ASKED, says("", call("d1", "get_order", id="A1")), result("d1", "handled"), says("Done.")])
    delegated = Step(2, {"id": "A1"}, "handled", "get_order", call_id="d1", seconds=7)
    inner = [replace(s, id=f"in{at}", second=3 + at, parent=delegated.id) for at, s in enumerate(requests(REFUNDED))]
    title = Step(0.5, [system("Name this chat."), ASKED], says("A refund"), tools=[])
    runs = list(read_runs([export(*main, delegated, *inner, title)]))
    assert [(run.id, len(run.messages)) for run in runs] == [("t1", 4), ("t1/in0", 6)]


def test_an_agent_that_takes_over_keeps_the_history(export, policy):
    taken_over = Step(60, [system("You are billing."), *TWICE[:-1]], TWICE[-1], tools=TOOLS[1:])
    [run] = read_runs([export(*requests([system("You are triage."), *REFUNDED]), taken_over)])
    assert [turn.text for turn in run.conversation.turns if turn.role == "system"] == [
        "You are triage.",
        "You are billing.",
    ]
    assert verdicts(policy, "export.json") == [(40,), (5, "once")]


@pytest.mark.parametrize("dialect", [adk, vercel])
def test_a_frameworks_own_attributes_in_a_download_from_tempo(policy, dialect):
    retried = says("I will try again.", call("c2", "refund", id="A1", amount=39))
    messages = [
        *LOOKED_UP,
        refund("c1", 40),
        result("c1", "declined"),
        retried,
        result("c2", "refunded"),
        says("Done."),
    ]
    failed = Step(12, WRITE, "declined", "refund", call_id="c1", error="Declined")
    Path("tempo.json").write_text(json.dumps(tempo([otlp_span(s, dialect) for s in (failed, *requests(messages))])))
    [run] = read_runs(["tempo.json"])
    assert told(run.conversation) == told(read_conversation(messages))
    assert {name: tool.schema for name, tool in read_tools(list(run.tools)).items()} == SCHEMAS
    assert verdicts(policy, "tempo.json") == [(40,), (39,)]


def _cut_input(span):
    span["attributes"][1]["value"]["stringValue"] = span["attributes"][1]["value"]["stringValue"][:90]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (_cut_input, "its input is not JSON"),
        (lambda span: span.update(startTimeUnixNano="noon"), "the time 'noon' cannot be read"),
        (lambda span: span.update(attributes=7), "its `attributes` are not a list"),
        (lambda span: span.pop("traceId"), "it has no id, or names no trace"),
    ],
)
def test_a_broken_span_is_reported_and_its_call_is_still_judged(policy, damage, cause):
    spans = [otlp_span(step) for step in requests(TWICE)]
    damage(spans[1])
    Path("spans.jsonl").write_text(lines(otlp([span]) for span in spans))
    problem, *judged = verdicts(policy, "spans.jsonl")
    assert problem.startswith(f"spans.jsonl:2: span 't1-10': {cause}")
    assert judged == [(40,), (5, "once")]


GEMINI = [
    {"role": "user", "parts": [{"text": ASKED["content"]}]},
    {"role": "model", "parts": [{"function_call": {"name": "get_order", "args": {"id": "A1"}}}]},
    {"role": "user", "parts": [{"function_response": {"name": "get_order", "response": {"id": "A1", "total": 40}}}]},
]
USE = {"type": "tool_use", "id": "c0", "name": "get_order", "input": {"id": "A1"}}
ORDER = LOOKED_UP[2]["content"]
VERCEL = {"toolCallId": "c0", "toolName": "get_order"}
WRITE = {"id": "A1", "amount": 40}


@pytest.mark.parametrize(
    ("request_body", "reply"),
    [
        (
            {"contents": GEMINI, "config": {"system_instruction": "Be brief."}},
            {"content": {"role": "model", "parts": [{"function_call": {"name": "refund", "args": WRITE}}]}},
        ),
        (
            {
                "system": [{"type": "text", "text": "Be brief."}],
                "messages": [
                    ASKED,
                    {"role": "assistant", "content": [USE]},
                    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c0", "content": ORDER}]},
                ],
            },
            {"role": "assistant", "type": "message", "content": [{**USE, "name": "refund", "input": WRITE}]},
        ),
        (
            [
                ASKED,
                {"role": "assistant", "content": [{"type": "tool-call", **VERCEL, "input": {"id": "A1"}}]},
                {
                    "role": "tool",
                    "content": [{"type": "tool-result", **VERCEL, "output": {"type": "text", "value": ORDER}}],
                },
            ],
            [{"toolCallId": "c1", "toolName": "refund", "input": json.dumps(WRITE)}],
        ),
        (
            [
                ASKED,
                {"role": "assistant", "content": "", "additional_kwargs": {"tool_calls": LOOKED_UP[1]["tool_calls"]}},
                {"role": "get_order", "content": ORDER},
                {"role": "tool", "content": {"type": "function", "function": TOOLS[0]}},
            ],
            {"content": "", "additional_kwargs": {"tool_calls": refund("c1", 40)["tool_calls"]}},
        ),
    ],
    ids=["gemini", "anthropic", "vercel", "langgraph"],
)
def test_a_generation_in_its_frameworks_own_format(policy, request_body, reply):
    generation = {**observation(Step(0, [], None)), "input": request_body, "output": reply}
    Path("trace.json").write_text(json.dumps({"data": [generation], "meta": {}}))
    assert verdicts(policy, "trace.json") == [(40,)]


@st.composite
def conversations(draw):
    """Few distinct words and calls, so that the same ones keep coming back."""
    messages = [user(f"Ticket {draw(st.integers(0, 1))}.")]
    for number in range(draw(st.integers(1, 8))):
        if orders := draw(st.lists(st.sampled_from("AB"), max_size=2)):
            calls = [call(f"c{number}{at}", "get_order", id=order) for at, order in enumerate(orders)]
            messages += [says("", *calls), *(result(each["id"], f"seen {each['id']}") for each in calls)]
        else:
            messages += [says(draw(st.sampled_from(["Sure?", "Done."]))), user(draw(st.sampled_from(["Yes.", "No."])))]
    return [*messages, says("Bye.")]


@settings(max_examples=150)
@given(
    st.lists(conversations(), min_size=1, max_size=3), st.sampled_from(list(FORMATS)), st.integers(4, 40), st.randoms()
)
def test_any_conversations_come_back_whole(tmp_path_factory, made, kind, window, draws):
    steps = []
    for number, messages in enumerate(made):
        for at, step in enumerate(requests(messages, second=number, session=f"s{number}")):
            steps.append(replace(step, given=step.given[-window:], trace=f"t{number}-{at // 2}"))
    draws.shuffle(steps)
    path = tmp_path_factory.getbasetemp() / "any.json"
    path.write_text(FORMATS[kind](steps))
    found = [(run.id, told(run.conversation), run.follows) for run in read_runs([path])]
    assert found == [(f"s{number}", told(read_conversation(messages)), {}) for number, messages in enumerate(made)]


def _places(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from _places(value[key])


JUNK = st.sampled_from(
    [None, True, -1, 1e300, 10**30, "", "x", "\ud800", "[{", "{}", "[[]]", [], [None], [[1]], {}, {"a": 1}]
)


@settings(max_examples=300)
@given(st.sampled_from(list(FORMATS)), st.data())
def test_any_damage_gives_runs_or_problems(tmp_path_factory, kind, data):
    ran = Step(12, WRITE, "refunded", "refund", call_id="c1", error="No")
    text = FORMATS[kind]([*requests(REFUNDED[:4]), ran])
    values = [json.loads(text)] if kind == "openinference" else [json.loads(line) for line in text.splitlines()]
    holder, key = data.draw(st.sampled_from(list(_places(values))))
    if isinstance(holder[key], str) and holder[key].startswith(("[{", '{"')):
        inner = json.loads(holder[key])
        within, at = data.draw(st.sampled_from(list(_places(inner))))
        within[at] = data.draw(JUNK)
        holder[key] = json.dumps(inner)
    else:
        holder[key] = data.draw(JUNK)
    path = tmp_path_factory.getbasetemp() / "damaged.jsonl"
    path.write_text(lines(values))
    found = list(read_runs([path]))
    assert found
    assert all(run.conversation.turns for run in found if isinstance(run, Run))
