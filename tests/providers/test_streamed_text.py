"""With `stream_text`, text goes out as it arrives, a blocked call never does, and its revision continues the stream."""

import asyncio
import json

import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st

from jevact_dsl import Gate, load_policy
from jevact_dsl.errors import InputError
from jevact_dsl.language import parse_policy
from jevact_dsl.providers.exchange import Answer, Exchange
from jevact_dsl.providers.wire import data_of_events
from jevact_dsl.server.requests import GATED_ROUTES
from jevact_dsl.testing import ScriptedJudge, say
from tests.server.apis import API_ERRORS, APIS, COMPLETIONS, MESSAGES, RESPONSES
from tests.server.harness import BAD, DESK, GOOD, HISTORY, NOW, REFUND, REFUSAL
from tests.server.scripted_upstream import Held

WRONG = {**BAD, "content": "One moment, while I look into that order."}
RIGHT = {**GOOD, "content": "Refunding 50."}
SILENT = {**BAD, "content": None}


def read_together(*texts):
    return "\n\n".join(texts)


def pausing(api, message, rest):
    """A reply that stops before its last three events, until `rest` is released."""

    async def handler(request):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        events = api.events(message)
        await response.write(api.encoded(events[:-3]))
        await rest.handler(request)
        await response.write(api.encoded(events[-3:]))
        return response

    return handler


def test_text_arrives_before_the_model_has_finished(connect, upstream, api):
    rest = Held(None)
    upstream.script = [pausing(api, RIGHT, rest)]
    with api.resource(connect(api, stream_text=True)).stream(**api.request(HISTORY)) as events:
        first = next(filter(None, map(api.text_of, events)))
        rest.release.set()
        later = list(events)
        said = api.said(getattr(events, api.final)(), later)
    assert (first, said.text, said.calls) == (RIGHT["content"], RIGHT["content"], [REFUND])


def test_a_client_that_stops_reading_ends_the_models_work(connect, upstream, api):
    rest = Held(None)
    upstream.script = [pausing(api, RIGHT, rest)]
    with api.resource(connect(api, stream_text=True)).stream(**api.request(HISTORY)) as events:
        next(filter(None, map(api.text_of, events)))
        assert rest.arrived.wait(30)
    assert rest.abandoned.wait(30)


@pytest.mark.parametrize("asynchronous", [False, True], ids=["sync", "async"])
def test_the_revision_continues_the_stream(connect, upstream, api, asynchronous):
    upstream.script = [WRONG, SILENT, RIGHT]
    client = connect(api, asynchronous=asynchronous, stream_text=True)
    said = asyncio.run(api.aask(client, HISTORY)) if asynchronous else api.ask(client, True, HISTORY)
    text = read_together(WRONG["content"], RIGHT["content"])
    assert (said.text, "".join(map(api.text_of, said.events)), said.calls) == (text, text, [REFUND])
    assert (said.report["outcome"], "987654" in repr(said)) == ("revised", False)
    for retry in upstream.seen[1:]:
        feedback = retry.body[api.key][-1]["content"]
        assert (WRONG["content"] in feedback, "did not see" in feedback) == (True, False)


def test_the_refusal_continues_the_stream(connect, upstream, api):
    upstream.script = [SILENT, SILENT, WRONG]
    said = api.ask(connect(api, stream_text=True), True, HISTORY)
    assert (said.text, said.calls) == (read_together(WRONG["content"], REFUSAL), [])
    assert (said.report["outcome"], "987654" in repr(said)) == ("refused", False)
    assert "did not see" in upstream.seen[2].body[api.key][-1]["content"]


@pytest.mark.parametrize("thinking", [{"type": "adaptive"}, {"type": "enabled", "budget_tokens": 1024}], ids=str)
def test_reasoning_goes_out_only_with_text_and_only_if_it_can_be_sent_back(connect, upstream, api, thinking):
    claude = {"model": "claude-opus-5-5"}
    upstream.script = [
        {**WRONG, **claude, "thinking": "FIRST"},
        {**SILENT, **claude, "thinking": "SECOND"},
        {**RIGHT, **claude, "thinking": "THIRD"},
    ]
    said = api.ask(connect(api, stream_text=True), True, HISTORY, extra_body={"thinking": thinking})
    assert [thought in repr(said) for thought in ("FIRST", "SECOND", "THIRD")] == [True, False, False]
    assert said.calls == [REFUND]


@pytest.mark.parametrize("asynchronous", [False, True], ids=["sync", "async"])
def test_a_failure_after_text_is_an_event_that_the_client_raises(connect, upstream, api, asynchronous):
    upstream.script = [WRONG, web.json_response({"error": {"message": "Slow down"}}, status=429)]
    client = connect(api, asynchronous=asynchronous, stream_text=True)
    with pytest.raises(API_ERRORS, match="Slow down"):
        asyncio.run(api.aask(client, HISTORY)) if asynchronous else api.ask(client, True, HISTORY)


def test_json_and_whole_replies_are_still_held(connect, upstream, api):
    upstream.script = [WRONG, say("{}"), WRONG, say("{}")]
    client = connect(api, stream_text=True)
    assert api.ask(client, True, HISTORY, **api.json_format).text == api.ask(client, False, HISTORY).text == "{}"


@pytest.mark.parametrize(
    ("lines", "setting"),
    [
        ("generic: {end_of_turn: true}\n", "end_of_turn"),
        (
            "handoff:\n  give_up_keywords: [cannot]\n"
            "  checklist: [{id: a, step: Look, open_if: not called('get_order')}]\n",
            "give_up_keywords",
        ),
    ],
    ids=["end of turn", "giving up"],
)
def test_a_policy_that_checks_text_refuses_the_option(connect, lines, setting):
    policy = parse_policy((DESK / "policy.yaml").read_text() + lines, DESK / "policy.yaml")
    with pytest.raises(InputError, match=setting):
        connect(COMPLETIONS, Gate(policy, ScriptedJudge()), stream_text=True)


def test_a_response_that_may_hold_a_blocked_draft_is_not_named(connect, upstream):
    upstream.script = [WRONG, RIGHT]
    said = RESPONSES.ask(connect(RESPONSES, stream_text=True), True, HISTORY)
    assert said.final.id not in ("resp_1", "resp_2")
    assert [event.sequence_number for event in said.events] == list(range(len(said.events)))


@pytest.mark.parametrize("last", [RIGHT, WRONG], ids=["revised", "refused"])
def test_items_keep_ids_of_their_own_when_the_upstream_uses_one_again(connect, upstream, last):
    attempts = [{**message, "thinking": "Hm.", "model": "gpt"} for message in (WRONG, WRONG, last)]
    upstream.script = [RESPONSES.stream(RESPONSES.events(message, number=1)) for message in attempts]
    said = RESPONSES.ask(connect(RESPONSES, stream_text=True), True, HISTORY)
    assert said.text.startswith(read_together(*(message["content"] for message in attempts)))
    ids = [item.id for item in said.final.output]
    assert len(set(ids)) == len(ids) == 7
    for event in said.events:
        if hasattr(event, "output_index"):
            assert (event.item.id if hasattr(event, "item") else event.item_id) == ids[event.output_index]


@pytest.mark.parametrize(
    ("api", "closing"), [(RESPONSES, "response.output_item.done"), (MESSAGES, "content_block_stop")], ids=repr
)
def test_text_that_a_server_closes_after_the_call_is_closed_for_the_client(connect, upstream, api, closing):
    events = api.events(WRONG)
    late = [event for event in events if event["type"] == closing]
    others = [event for event in events if event not in late]
    ending = -1 if api is RESPONSES else -2
    upstream.script = [api.stream([*others[:ending], *late, *others[ending:]]), RIGHT]
    said = api.ask(connect(api, stream_text=True), True, HISTORY)
    assert (sum(event.type == closing for event in said.events), "987654" in repr(said)) == (3, False)


GATE = Gate(load_policy(DESK), "none")


def through_an_exchange(api, attempts, size, line_end=b"\n"):
    """What is shown before each attempt is judged, and the whole stream. Attempts come in parts of `size` bytes."""
    request = api.request(HISTORY) | {"stream": True}
    gated = GATED_ROUTES[api.path]
    exchange = Exchange(gated, request, GATE.loop(gated.history(request), now=NOW), stream_text=True)
    unjudged = sent = b""
    for events in attempts:
        body = api.encoded(events).replace(b"\n", line_end)
        shown = b"".join(exchange.show(body[start : start + size]) for start in range(0, len(body), size))
        result = exchange.review(body)
        unjudged += shown
        if isinstance(result, Answer):
            return unjudged, sent + shown + result.body
        sent += shown + result.shown
    raise AssertionError("the step did not end")


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    api=st.sampled_from(APIS),
    texts=st.lists(st.text("ab \n\u2028é", max_size=40), min_size=3, max_size=3),
    blocks=st.integers(0, 2),
    size=st.integers(1, 400),
    line_end=st.sampled_from([b"\n", b"\r\n", b"\r"]),
)
def test_however_the_bytes_are_cut_all_text_and_no_call_goes_out_unjudged(api, texts, blocks, size, line_end):
    messages = [{**call, "content": text} for call, text in zip([*[BAD] * blocks, GOOD], texts, strict=False)]
    attempts = [api.events(message, number) for number, message in enumerate(messages)]
    unjudged, sent = through_an_exchange(api, attempts, size, line_end)

    def text_in(body):
        deltas = [event.get("delta") or (event.get("choices") or [{}])[0].get("delta", {}) for event in events_in(body)]
        pieces = (
            delta if isinstance(delta, str) else delta.get("content") or delta.get("text", "") for delta in deltas
        )
        return "".join(pieces)

    written = list(filter(None, texts[: blocks + 1]))
    # In the other APIs the blank line closes a draft's text, so it waits for the verdict.
    assert text_in(unjudged) == (read_together(*written) if api is COMPLETIONS else "".join(written))
    assert text_in(sent).startswith(read_together(*written))
    assert (b"refund" in unjudged, b"refund" in sent, b"987654" in sent) == (False, True, False)


def events_in(body):
    return [json.loads(data) for data in data_of_events(body)]


@pytest.mark.parametrize(
    "delta",
    [{"content": "Hi", "tool_calls": BAD["tool_calls"]}, {"content": [{"type": "tool_use", "name": "refund"}]}],
    ids=["beside text", "as a part"],
)
def test_a_chunk_with_a_call_is_held_even_if_text_follows(delta):
    opening, *rest = COMPLETIONS.events(say("Done."))
    odd = {**opening, "choices": [{"index": 0, "delta": delta}]}
    stream = GATED_ROUTES[COMPLETIONS.path].stream({})
    assert stream.show(COMPLETIONS.encoded([opening, odd, *rest])) == b""
