"""Servers cut a stream up in many ways. Whatever the way, the client gets the calls that were judged."""

import json

import openai
import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletionChunk

from jevact_dsl.providers.chat import ChatStream, StreamedDraft
from jevact_dsl.providers.failures import Failure
from jevact_dsl.providers.wire import data_of_events
from jevact_dsl.testing import call, say, together
from tests.server.harness import BAD, CHAT, GOOD, HISTORY, calls_of
from tests.server.scripted_upstream import USAGE, Held, chunk, chunks, events

END = chunk({}, "tool_calls")


def as_the_client_reads(body):
    state = ChatCompletionStreamState()
    for data in data_of_events(body):
        state.handle_chunk(ChatCompletionChunk.model_validate_json(data))
    return state.get_final_completion()


def sent_on(draft):
    return ChatStream({}).end(draft.accepted({}))


def fragment(index=None, id=None, **function):
    return chunk({"tool_calls": [{"index": index, "id": id, "type": "function", "function": function}]})


@given(
    text=st.text(max_size=20),
    arguments=st.lists(st.dictionaries(st.sampled_from("abc"), st.text(max_size=8)), max_size=3),
    size=st.integers(1, 9),
    line_end=st.sampled_from([b"\n", b"\r\n", b"\r"]),
)
def test_a_message_survives_any_cutting(text, arguments, size, line_end):
    message = {**together(*(call("t", **given) for given in arguments)), "content": text}
    draft = StreamedDraft({}, events(chunks(message, usage=True, size=size)).replace(b"\n", line_end))
    assert (draft.proposal.get("content", ""), draft.proposal.get("tool_calls", [])) == (text, message["tool_calls"])
    read = as_the_client_reads(sent_on(draft))
    assert (read.choices[0].message.content or "", calls_of(read)) == (text, [("t", given) for given in arguments])
    assert read.usage.total_tokens == USAGE["total_tokens"]


@given(st.data())
def test_a_stream_cut_before_its_finish_reason_is_never_a_proposal(data):
    *unfinished, _ = chunks(GOOD)
    whole = events([*unfinished, END], done=False)
    with pytest.raises(Failure):
        StreamedDraft({}, whole[: data.draw(st.integers(0, len(whole.rstrip()) - 1))])


_KEYS = st.sampled_from(["tool_calls", "function", "name", "arguments", "index", "id", "content"])
_ODD = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | st.sampled_from(["", "a", "{}"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_KEYS, inner),
    max_leaves=8,
)


@given(st.lists(_ODD | st.fixed_dictionaries({"tool_calls": st.lists(_ODD, max_size=2)}), max_size=4))
def test_any_stream_is_refused_or_sent_on_as_it_was_judged(deltas):
    try:
        draft = StreamedDraft({}, events([*map(chunk, deltas), END]))
        sent = sent_on(draft)
    except Failure:
        return
    sent_deltas = [json.loads(data)["choices"][0]["delta"] or {} for data in data_of_events(sent)]
    sent_calls = [{**call, "index": None} for delta in sent_deltas for call in delta.get("tool_calls") or ()]
    assert sent_calls == [{**call, "index": None} for call in draft.proposal.get("tool_calls") or ()]


@pytest.mark.parametrize(
    "fragments",
    [
        [
            fragment(0, "1", name="a"),
            fragment(1, "2", name="b"),
            fragment(1, arguments="{}"),
            fragment(0, arguments="{}"),
        ],
        [fragment(0, "1", name="a", arguments="{}"), fragment(0, "2", name="b", arguments="{}")],
        [fragment(None, "", name="a", arguments="{}"), fragment(None, "", name="b", arguments="{}")],
        [
            fragment(3, "1", name="a", arguments="{"),
            fragment(3, "1", name="a", arguments="}"),
            fragment(7, "2", name="b", arguments="{}"),
        ],
        [
            fragment(0, "1", name="a", arguments="{"),
            fragment(0, "x", arguments="}"),
            fragment(1, "2", name="b", arguments="{}"),
        ],
        [fragment(0, name="a", arguments="{}"), fragment(0, name="b"), fragment(0, arguments="{}")],
        [fragment(0, "1", name="a", arguments="{} "), fragment(0, "1", name="b", arguments="{}")],
        [fragment(1, "2", name="b", arguments="{}"), fragment(0, "1", name="a", arguments="{}")],
    ],
    ids=[
        "interleaved",
        "one index",
        "no index",
        "name repeated",
        "an id for each fragment",
        "no id",
        "one id",
        "reversed",
    ],
)
def test_the_ways_that_servers_number_calls(fragments):
    sent = sent_on(StreamedDraft({}, events([chunk({"role": "assistant"}), *fragments, END])))
    assert calls_of(as_the_client_reads(sent)) == [("a", {}), ("b", {})]


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        ([("look", ""), ("_", ""), ("it", ""), ("_", ""), ("up", '{"n": 1}')], [("look_it_up", {"n": 1})]),
        ([("", '{"n": 1}'), ("a", "")], [("a", {"n": 1})]),
        ([("a", "{}"), ("", '{"n"'), ("", ": 1}")], [("a", {"n": 1})]),
        ([("a", "{}"), ("a", '{"n": 1}')], [("a", {"n": 1})]),
        ([("a", '{"n": 1}'), ("a", "")], [("a", {"n": 1})]),
        ([("a", '{"n": {}'), ("a", ', "m": '), ("a", "{}}")], [("a", {"n": {}, "m": {}})]),
        ([("a", '{"n": 1}'), ("a", ""), ("", '{"n": 2}')], [("a", {"n": 1}), ("a", {"n": 2})]),
    ],
    ids=["name in tokens", "name last", "placeholder", "named placeholder", "name again", "nested", "one tool twice"],
)
@pytest.mark.parametrize("call_id", [None, "1"])
def test_calls_that_share_an_index_and_an_id(pieces, expected, call_id):
    fragments = [fragment(0, call_id, name=name, arguments=arguments) for name, arguments in pieces]
    sent = sent_on(StreamedDraft({}, events([chunk({"role": "assistant"}), *fragments, END])))
    assert calls_of(as_the_client_reads(sent)) == expected


def test_a_call_that_is_only_said_again_does_not_run_twice(serve, upstream):
    said = fragment(0, "1", **GOOD["tool_calls"][0]["function"])
    upstream.script = [web.Response(body=events([said, said, END])), GOOD]
    assert calls_of(serve().ask(stream=True)) == [("refund", {"id": "A1", "amount": 50})]


def test_events_without_calls_are_sent_as_they_came():
    before = [chunk({}, choices=[], prompt_filter_results=[]), chunk({"reasoning_content": "Hm."}, obfuscation="x")]
    thinking = [
        chunk({"content": [{"type": "thinking", "thinking": []}]}),
        chunk({"content": "H"}),
        chunk({"content": "i"}),
    ]
    draft = StreamedDraft({}, b"\xef\xbb\xbf: busy\n\n" + events([*before, *thinking, chunk({}, "stop")], done=False))
    assert draft.proposal["content"][-1] == {"type": "text", "text": "Hi"}
    assert sent_on(draft).startswith(events([*before, *thinking], done=False))


def test_a_call_after_the_finish_reason_is_judged_too(serve, upstream):
    late = [*chunks(say("Done.")), *chunks(BAD)[:-1]]
    upstream.script = [web.Response(body=events(late)), say("No.")]
    assert serve().chat(stream=True).headers["x-jevact-outcome"] == "revised"


def test_a_slow_step_is_kept_alive_with_comments_alone(serve, upstream):
    held = Held(say("No."))
    upstream.script = [BAD, held.handler]
    with serve(keep_alive_seconds=0.01).http.stream(
        "POST", CHAT, json={"messages": HISTORY, "stream": True}
    ) as response:
        lines = response.iter_lines()
        assert held.arrived.wait(30)
        assert {next(lines) for _ in range(4)} == {": waiting", ""}
        held.release.set()
        rest = "\n".join(lines).encode()
    assert as_the_client_reads(rest).choices[0].message.content == "No."


def test_an_error_after_the_status_is_an_event(serve, upstream):
    held = Held(web.json_response({"error": {"message": "Slow down"}}, status=429))
    upstream.script = [BAD, held.handler]
    client = serve(keep_alive_seconds=0.01).client()
    reply = client.chat.completions.create(model="m", messages=HISTORY, stream=True)
    held.release.set()
    with pytest.raises(openai.APIError, match="Slow down"):
        list(reply)
