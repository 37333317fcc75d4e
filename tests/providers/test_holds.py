"""Holds, quotas, memory and rules on reads and replies, through the proxy and the wrapped clients alike."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import web

from jevact_dsl import Gate
from jevact_dsl.errors import InputError
from jevact_dsl.language import parse_policy
from jevact_dsl.testing import call, ran, say, user
from tests.server.apis import API_ERRORS, COMPLETIONS, MESSAGES, RESPONSES
from tests.server.harness import DESK, GOOD, HISTORY, REFUND, REFUSAL
from tests.server.payments import (
    HOLDING,
    HOLDS,
    LARGE,
    LARGE_REFUND,
    QUOTA,
    READS_AND_REPLIES,
    named,
    payments,
    refund,
)


@pytest.fixture
def store(tmp_path):
    return tmp_path / "jevact.db"


def test_a_held_call_never_arrives_until_it_is_approved_and_then_once(connect, upstream, api, stream, store):
    gate = payments(store=store)
    client = connect(api, gate)
    upstream.script = lambda _: {**LARGE, "thinking": "THOUGHT", "model": "claude"}

    def ask():
        return api.ask(client, stream, HISTORY, extra_headers=named("c1"))

    held = ask()
    [hold] = gate.store.holds()
    assert (held.text, held.calls, held.report["outcome"]) == (HOLDING, [], "held")
    assert held.report["holds"] == [{"id": hold.id, "rule": "small"}]
    assert not any(mark in repr(held) for mark in ("987654", "DRAFT", "THOUGHT", "refund"))
    assert (hold.conversation, len(upstream.seen)) == ("c1", 1)

    gate.store.approve(hold.id)
    assert [ask().calls, ask().calls] == [[LARGE_REFUND], []]
    assert not any("x-jevact-conversation" in seen.headers for seen in upstream.seen)


def test_an_approval_serves_no_other_arguments_or_conversation(connect, upstream, store):
    gate = payments(store=store)
    client = connect(COMPLETIONS, gate)

    def ask(proposal, headers, messages=HISTORY):
        upstream.script = [proposal]
        return COMPLETIONS.ask(client, False, messages, extra_headers=headers).report

    gate.store.approve(ask(refund(250), named("c1"))["holds"][0]["id"])
    elsewhere = [ask(refund(350), named("c1")), ask(refund(250), named("c2")), ask(refund(250), {})]
    assert [report["outcome"] for report in elsewhere] == ["held"] * 3
    later = [*HISTORY, say(HOLDING), user("It has been approved.")]
    assert ask(refund(250), named("c1"), later)["outcome"] == "passed"
    again = [*later, *ran(refund(250), "Refunded."), user("And again.")]
    assert ask(refund(250), named("c1"), again)["outcome"] == "held"


def test_a_denial_becomes_feedback(connect, upstream, api, store):
    gate = payments(store=store)
    client = connect(api, gate)
    upstream.script = [LARGE, LARGE, GOOD]
    held = api.ask(client, False, HISTORY, extra_headers=named("c1"))
    gate.store.deny(held.report["holds"][0]["id"], reason="Offer 50 instead.")
    said = api.ask(client, False, HISTORY, extra_headers=named("c1"))
    assert (said.calls, said.report["outcome"], said.report["rules"]) == ([REFUND], "revised", ["small"])
    assert "Offer 50 instead." in upstream.seen[2].body[api.key][-1]["content"]
    assert not any("x-jevact-conversation" in seen.headers for seen in upstream.seen)


def test_the_holding_text_follows_streamed_text(connect, upstream, api, store):
    upstream.script = [{**LARGE, "content": "One moment."}]
    client = connect(api, payments(store=store), asynchronous=True, stream_text=True)
    said = asyncio.run(api.aask(client, HISTORY))
    assert (said.text, said.calls, said.report["outcome"]) == (f"One moment.\n\n{HOLDING}", [], "held")
    assert "987654" not in repr(said)


def test_a_client_that_asked_for_json_is_not_given_the_holding_text_to_parse(connect, upstream, api, stream, store):
    upstream.script = [LARGE]
    said = api.ask(connect(api, payments(store=store)), stream, HISTORY, **api.json_format)
    assert (said.text, said.calls, HOLDING in repr(said.final)) == ("", [], True)


def test_three_conversations_at_once_never_pass_a_quota_together(connect, upstream, store):
    """Each has a gate of its own, as it would behind a load balancer."""
    clients = [connect(COMPLETIONS, payments(HOLDS + QUOTA, store=store)) for _ in range(3)]
    upstream.script = lambda _: refund(190)
    together = threading.Barrier(3, timeout=60)

    def ask(number):
        together.wait()
        return COMPLETIONS.ask(clients[number], False, HISTORY, extra_headers=named(f"c{number}")).report

    with ThreadPoolExecutor(3) as pool:
        reports = list(pool.map(ask, range(3)))
    assert sorted((report["outcome"], report["rules"]) for report in reports) == [
        ("passed", []),
        ("passed", []),
        ("refused", ["total"]),
    ]


@pytest.mark.parametrize("wants_json", [False, True], ids=["text", "json"])
def test_reads_and_replies_are_checked_in_a_request_with_no_tools(connect, upstream, api, stream, wants_json):
    upstream.script = [call("get_order", id="B2"), say('"PROMISE"'), say("{}")]
    client = connect(api, payments(READS_AND_REPLIES))
    said = api.ask(client, stream, HISTORY, **(api.json_format if wants_json else {}))
    assert (said.text, said.calls, said.report["rules"]) == ("{}", [], ["own", "honest"])
    assert "PROMISE" not in repr(said)


def test_text_beside_a_read_is_a_reply_and_is_never_released(connect, upstream, api, stream):
    upstream.script = lambda _: {**call("get_order", id="A1"), "content": "PROMISE"}
    said = api.ask(connect(api, payments(READS_AND_REPLIES)), stream, HISTORY)
    assert (said.text, said.calls, "PROMISE" in repr(said)) == (REFUSAL, [], False)


@pytest.mark.parametrize("kind", ["web_search_call", "mcp_call"])
def test_text_before_a_hosted_tool_is_a_reply_too(connect, upstream, kind):
    first, last = (RESPONSES.whole(say(text), number) for number, text in enumerate(["PROMISE", "Anything else?"]))
    hosted = {"type": kind, "id": "h", "name": "get_order", "arguments": '{"id": "A1"}', "output": "{}"}
    reply = {**last, "output": [*first["output"], hosted, *last["output"]]}
    upstream.script = [web.json_response(reply), say("No.")]
    said = RESPONSES.ask(connect(RESPONSES, payments(READS_AND_REPLIES)), False, HISTORY)
    assert (said.text, said.report["rules"]) == ("No.", ["honest"])


def test_text_is_not_streamed_under_rules_on_replies(connect):
    with pytest.raises(InputError, match="replies"):
        connect(COMPLETIONS, payments(READS_AND_REPLIES), stream_text=True)


MCP = {"type": "mcp", "server_label": "shop", "server_url": "http://127.0.0.1/mcp", "require_approval": "never"}


@pytest.mark.parametrize(
    ("api", "tool", "is_sent"),
    [
        (RESPONSES, MCP | {"allowed_tools": ["get_order"]}, False),
        (RESPONSES, MCP | {"allowed_tools": ["get_order"], "require_approval": "always"}, True),
        (RESPONSES, {"type": "web_search"}, False),
        (MESSAGES, {"type": "web_fetch_20250910", "name": "web_fetch"}, False),
        (RESPONSES, {"type": "file_search"}, True),
    ],
)
def test_the_provider_may_not_run_a_read_that_has_rules(connect, upstream, api, tool, is_sent):
    text = (
        "version: 1\nname: reads\nreads:\n  file_search:\n  get_order, web_*:\n    rules: {known: called('verify')}\n"
    )
    client = connect(api, Gate(parse_policy(text + "  verify:\n", DESK / "reads.yaml"), "none"))
    upstream.script = [say("Hello.")]
    if is_sent:
        assert api.ask(client, False, HISTORY, tools=[tool]).text == "Hello."
    else:
        with pytest.raises((InputError, *API_ERRORS), match="the policy has rules for it"):
            api.ask(client, False, HISTORY, tools=[tool])
        assert upstream.seen == []
