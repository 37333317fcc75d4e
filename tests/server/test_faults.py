"""Whatever breaks, on any route, no unchecked write gets out, and the next request is served."""

import json
import socket
import threading
from urllib.parse import urlsplit

import httpx2
import pytest
from aiohttp import web

from jevact_dsl import Gate, load_policy
from jevact_dsl.judge import Judge, Reply
from jevact_dsl.judge.wrappers import Timeout
from jevact_dsl.testing import say
from tests.server import scripted_upstream as replies
from tests.server.apis import API_ERRORS, APIS, BY_PATH, COMPLETIONS, MESSAGES, RESPONSES
from tests.server.harness import BAD, DESK, GOOD, HISTORY, REFUND, REFUSAL, eventually, holds_the_draft


class Faulty(Judge):
    """Agrees to everything, once `fault` is None."""

    def __init__(self, fault):
        self.fault, self.asked, self.over = fault, threading.Event(), threading.Event()

    def answer(self, state, questions):
        self.asked.set()
        if self.fault == "hangs":
            self.over.wait(60)
        if self.fault == "crashes":
            raise RuntimeError("CUDA error")
        given = {"is silent": None, "says NaN": (float("nan"), 1.0), "says words": ("no", "yes")}.get(
            self.fault, (0, 1)
        )
        return None if self.fault == "returns nothing" else Reply(dict.fromkeys(questions if given else (), given))


@pytest.mark.parametrize("fault", ["hangs", "crashes", "is silent", "says NaN", "says words", "returns nothing"])
def test_a_failing_judge_refuses_the_write(serve, upstream, api, stream, fault):
    judge = Faulty(fault)
    served = serve(Gate(load_policy(DESK), Timeout(judge, 0.2 if fault == "hangs" else 60)))
    upstream.script = lambda body: GOOD
    said = served.said(api, stream)
    assert (said.text, said.calls, len(upstream.seen)) == (REFUSAL, [], 1)
    assert served.metric("jevact_judge_errors_total") == 1
    judge.fault = None
    judge.over.set()
    eventually(lambda: served.said(api, stream).calls)


async def cut_mid_stream(request):
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    api = BY_PATH[request.path]
    await response.write(api.encoded(api.events({**GOOD, "content": "DRAFT"})[:-2]))
    request.transport.close()
    return response


async def dropped(request):
    request.transport.close()
    return web.Response()


def two_choices():
    second = replies.completion(BAD)["choices"][0] | {"index": 1}
    return web.json_response(replies.completion(BAD, choices=[*replies.completion(say("Hi"))["choices"], second]))


def changed(events, kind, **fields):
    return [{**event, **fields} if event["type"] == kind else event for event in events]


OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "overloaded"}}
BROKEN_IN_ANY_API = {
    "cut mid-stream": (True, lambda api: cut_mid_stream),
    "cut mid-body": (False, lambda api: cut_mid_stream),
    "dropped": (False, lambda api: dropped),
    "no ending": (True, lambda api: api.stream(api.events(BAD)[:-2])),
    "an error event": (True, lambda api: api.stream([*api.events(BAD), OVERLOADED])),
    "an error under 200": (False, lambda api: web.json_response(OVERLOADED)),
    "a page": (False, lambda api: web.Response(text="<html>DRAFT")),
    "not the stream asked for": (True, lambda api: api.respond(BAD, stream=False)),
    "a stream not asked for": (False, lambda api: api.respond(BAD, stream=True)),
    "another API's reply": (False, lambda api: APIS[APIS.index(api) - 1].respond(BAD, stream=False)),
    "another API's stream": (True, lambda api: APIS[APIS.index(api) - 1].respond(BAD, stream=True)),
}
BROKEN_IN_ONE_API = {
    COMPLETIONS: {
        "no choices": (False, lambda api: web.json_response({"choices": []})),
        "two choices": (False, lambda api: two_choices()),
        "a second choice": (True, lambda api: api.stream([replies.chunk({}, choices=[{"index": 1, "delta": BAD}])])),
        "a message in a chunk": (True, lambda api: api.stream([replies.completion(BAD)])),
        "another format's calls": (False, lambda api: {"role": "assistant", "toolCalls": BAD["tool_calls"]}),
    },
    RESPONSES: {
        "two responses": (True, lambda api: api.stream([*api.events(say("Hi")), *api.events(BAD)])),
        "a failed response": (
            True,
            lambda api: api.stream(changed(api.events(BAD), "response.completed", type="response.failed")),
        ),
        "an unknown item": (False, lambda api: web.json_response({"output": [{"type": "new_call", "amount": 987654}]})),
    },
    MESSAGES: {
        "two messages": (True, lambda api: api.stream([*api.events(say("Hi")), *api.events(BAD)])),
        "a delta of no block": (True, lambda api: api.stream(changed(api.events(BAD), "content_block_delta", index=7))),
        "text for content": (False, lambda api: web.json_response({"content": "DRAFT"})),
    },
}
BROKEN = [
    pytest.param(api, *case, id=f"{api}: {name}")
    for api in APIS
    for name, case in (BROKEN_IN_ANY_API | BROKEN_IN_ONE_API[api]).items()
]


@pytest.mark.parametrize(("api", "stream", "reply"), BROKEN)
def test_a_broken_reply_is_withheld(serve, upstream, api, stream, reply):
    served = serve()
    upstream.script = [reply(api), GOOD]
    response = served.post(api, stream=stream)
    assert (response.status_code, holds_the_draft(response)) == (502, False)
    assert response.json()["error"]["message"]
    assert served.said(api, stream).calls == [REFUND]


@pytest.mark.parametrize(("api", "stream", "reply"), [case for case in BROKEN if case.values[1]])
def test_a_broken_stream_gives_no_call_when_its_text_is_streamed(serve, upstream, api, stream, reply):
    served, events = serve(stream_text=True), []
    upstream.script = [reply(api)]
    with pytest.raises(API_ERRORS):
        events.extend(api.resource(api.client(served.url, served.http)).create(**api.request(HISTORY), stream=True))
    assert "refund" not in repr(events)


def test_a_request_that_meets_the_close_of_a_kept_connection_is_sent_again(serve, upstream, api, stream):
    upstream.script = [BAD, dropped, GOOD]
    assert serve().said(api, stream).calls == [REFUND]
    _, lost, again = upstream.seen
    assert (again.raw, "client-secret" in str(again.headers)) == (lost.raw, True)


@pytest.mark.parametrize(
    ("replies_given", "stale_within"),
    [([dropped, dropped], 60), ([cut_mid_stream], 60), ([dropped], -1)],
    ids=["a second time", "once the reply has begun", "once the model has had time to work"],
)
def test_a_request_is_not_sent_again(serve, upstream, api, monkeypatch, replies_given, stale_within):
    monkeypatch.setattr("jevact_dsl.server.upstream._STALE_WITHIN_SECONDS", stale_within)
    served = serve()
    upstream.script = [GOOD, *replies_given, GOOD]
    assert [served.post(api).status_code for _ in range(2)] == [200, 502]
    assert upstream.script == [GOOD]


def test_a_reply_that_claims_another_role_is_still_judged(serve, upstream):
    upstream.script = [
        {**BAD, "role": "user", "tool_calls": [{**BAD["tool_calls"][0], "requestor": "user"}]},
        say("No."),
    ]
    assert serve().chat().json()["jevact"]["outcome"] == "revised"


def test_an_endless_reply_is_cut_off(serve, upstream, api, monkeypatch):
    monkeypatch.setattr("jevact_dsl.limits.UPSTREAM_REPLY_BYTES", 1 << 20)
    upstream.script = [say("x" * (1 << 20))]
    assert "larger than the limit of 1 MiB" in serve().post(api).json()["error"]["message"]


def test_an_upstream_that_is_down_or_hangs(serve, upstream, api, caplog):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        response = serve(upstream=f"http://127.0.0.1:{unheard.getsockname()[1]}/v1?key=url-secret").post(api)
    assert (response.status_code, response.json()["error"]["code"]) == (502, "upstream_unreachable")
    assert "Connection refused" in response.text
    assert "url-secret" not in response.text + caplog.text
    upstream.script = [replies.Held(GOOD).handler]
    assert serve(upstream_seconds=0.05).post(api).status_code == 504


def send_and_keep(served, api, body, length=None):
    connection = socket.create_connection(("127.0.0.1", urlsplit(served.url).port), timeout=30)
    head = f"POST {api.path} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {length or len(body)}\r\n\r\n"
    connection.sendall((head + body).encode())
    return connection


def assert_it_goes_on(served, upstream, api):
    eventually(lambda: served.metric("jevact_requests_total", status="499") == 1)
    assert served.metric("jevact_requests_in_flight") == 0
    upstream.script = [say("Hello.")]
    assert served.post(api).status_code == 200


@pytest.mark.parametrize("attempts_before", [0, 1])
def test_a_client_that_leaves_ends_the_upstreams_work(serve, upstream, api, stream, attempts_before):
    served, held = serve(), replies.Held(GOOD)
    upstream.script = [*[BAD] * attempts_before, held.handler]
    with send_and_keep(served, api, json.dumps(api.request(HISTORY) | {"stream": stream})):
        assert held.arrived.wait(30)
    assert held.abandoned.wait(30)
    assert_it_goes_on(served, upstream, api)


def test_a_client_that_leaves_while_the_judge_is_reading(serve, upstream, api):
    judge = Faulty("hangs")
    served = serve(Gate(load_policy(DESK), judge))
    upstream.script = [GOOD]
    with send_and_keep(served, api, json.dumps(api.request(HISTORY))):
        assert judge.asked.wait(30)
    assert_it_goes_on(served, upstream, api)
    judge.over.set()


def test_a_client_that_leaves_or_stalls_mid_request(serve, upstream, api):
    served = serve(body_seconds=0.5)
    send_and_keep(served, api, '{"messages": [', length=100).close()
    assert_it_goes_on(served, upstream, api)
    with send_and_keep(served, api, '{"messages": [', length=100) as stalled:
        assert stalled.recv(100).startswith(b"HTTP/1.1 408")


def test_a_fault_in_the_gate_withholds_the_reply_and_logs_no_text(serve, upstream, api, stream, monkeypatch, caplog):
    def broken(*arguments):
        raise KeyError("DRAFT")

    monkeypatch.setattr("jevact_dsl.gate.loop.Loop.areview", broken)
    upstream.script = [BAD]
    response = serve().post(api, stream=stream)
    assert (response.status_code, holds_the_draft(response)) == (500, False)
    assert "KeyError" in caplog.text
    assert "DRAFT" not in caplog.text


def test_in_shadow_a_hung_judge_holds_up_nobody(serve, upstream, api):
    judge = Faulty("hangs")
    served = serve(Gate(load_policy(DESK), judge, shadow=True), max_requests=2)
    upstream.script = lambda body: GOOD
    assert [served.post(api).status_code for _ in range(5)] == [200] * 5
    eventually(lambda: served.metric("jevact_steps_total", outcome="unchecked") == 3)
    judge.over.set()
    eventually(lambda: served.metric("jevact_steps_total", outcome="passed") == 2)


def test_in_shadow_a_cut_stream_is_cut_for_the_client_too(serve, upstream, api):
    upstream.script = [cut_mid_stream]
    with pytest.raises(httpx2.RemoteProtocolError):
        serve(Gate(load_policy(DESK), "none", shadow=True)).post(api, stream=True)


def test_a_write_that_cannot_be_logged_does_not_get_out(serve, upstream, api, tmp_path):
    audit = tmp_path / "audit.jsonl"
    served = serve(Gate(load_policy(DESK), "none", audit=audit))
    audit.unlink()
    audit.mkdir()
    upstream.script = [GOOD]
    assert served.post(api).json()["error"]["code"] == "gate_failed"
