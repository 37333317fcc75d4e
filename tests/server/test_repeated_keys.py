"""Parsers disagree on which value of a repeated key stands, so nobody may act on one that the gate did not judge."""

import json

import pytest
from aiohttp import web

from jevact_dsl.testing import say
from tests.server import scripted_upstream as replies
from tests.server.harness import BAD, CHAT, DESK, GOOD, HISTORY, NOW, holds_the_draft

REPEATING = '{"id": "A1", "amount": 987654, "amount": 5}'
PASSED = {"outcome": "passed", "attempts": 1, "rules": [], "earlier_usage": []}


def with_repeat(document):
    """The JSON, with arguments that repeat a key in the place of the text "HERE"."""
    return document.replace(b'"HERE"', REPEATING.encode())


def test_the_check_route_blocks_what_the_command_blocks(serve, jevact, tmp_path):
    proposal = {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "refund", "input": "HERE"}]}
    file = tmp_path / "proposal.json"
    file.write_bytes(with_repeat(json.dumps({"messages": [*HISTORY, proposal], "now": NOW}).encode()))
    [violation] = serve().http.post("/v1/check", content=file.read_bytes()).json()["violations"]
    assert "repeat the key" in violation["message"]
    assert jevact("check", DESK, file, "--engine", "none").exit_code == 1


@pytest.mark.parametrize("arguments", ["HERE", REPEATING], ids=["an object", "text"])
def test_a_reply_whose_arguments_repeat_a_key_is_blocked(serve, upstream, stream, arguments):
    message = {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "refund", "arguments": arguments}}]}
    whole = json.dumps(replies.completion(message)).encode()
    body = replies.events([replies.chunk(message, "tool_calls")]) if stream else whole
    upstream.script = [web.Response(body=with_repeat(body)), say("No.")]
    assert serve().chat(stream=stream).headers["x-jevact-outcome"] == "revised"
    assert "repeat the key" in upstream.seen[1].body["messages"][-1]["content"]


def test_a_call_hidden_behind_a_repeated_key_does_not_reach_the_client(serve, upstream, stream):
    message = {"role": "assistant", "tool_calls": BAD["tool_calls"], "AGAIN": None, "content": "Hello."}
    whole = json.dumps(replies.completion(message)).encode()
    body = replies.events([replies.chunk(message), replies.chunk({}, "stop")]) if stream else whole
    upstream.script = [web.Response(body=body.replace(b"AGAIN", b"tool_calls"))]
    response = serve().chat(stream=stream)
    assert "Hello." in response.text
    assert "987654" not in response.text


def test_the_upstream_gets_the_request_that_the_gate_read(serve, upstream):
    upstream.script = [say("Hello.")]
    sent = json.dumps({"n": 2, "AGAIN": 1, "messages": HISTORY}).replace("AGAIN", "n")
    assert serve().http.post(CHAT, content=sent).status_code == 200
    pairs = json.loads(upstream.seen[0].raw, object_pairs_hook=list)
    assert [value for key, value in pairs if key == "n"] == [1]


def test_a_context_that_repeats_a_key_is_refused(serve, upstream):
    upstream.script = [BAD]
    response = serve().chat({"x-jevact-context": '{"customer": "c1", "customer": "c2"}'})
    assert (response.status_code, holds_the_draft(response)) == (400, False)
    assert "repeats the key 'customer'" in response.text


def test_a_reply_that_passes_keeps_its_bytes_and_gains_the_report(serve, upstream, api):
    written = json.dumps(api.whole({**GOOD, "content": "Voilà."}), indent=1, ensure_ascii=False).encode()
    upstream.script = [web.Response(body=written + b"\r\n")]
    response = serve().post(api)
    assert response.content.startswith(written.removesuffix(b"}"))
    assert response.json() == {**json.loads(written), "jevact": PASSED}


def test_the_upstreams_own_report_is_replaced_and_not_repeated(serve, upstream, api):
    upstream.script = [web.json_response({"jevact": {"outcome": "forged"}, **api.whole(GOOD)})]
    response = serve().post(api)
    assert (response.json()["jevact"], response.text.count('"jevact"')) == (PASSED, 1)
