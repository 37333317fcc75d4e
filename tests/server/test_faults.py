"""Whatever breaks, no unchecked write gets out, and the next request is served."""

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
from tests.server.harness import BAD, CHAT, DESK, GOOD, HISTORY, REFUSAL, calls_of, eventually, holds_the_draft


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
def test_a_failing_judge_refuses_the_write(serve, upstream, stream, fault):
    judge = Faulty(fault)
    served = serve(Gate(load_policy(DESK), Timeout(judge, 0.2 if fault == "hangs" else 60)))
    upstream.script = lambda body: GOOD
    completion = served.ask(stream)
    assert (completion.choices[0].message.content, calls_of(completion), len(upstream.seen)) == (REFUSAL, [], 1)
    assert served.metric("jevact_judge_errors_total") == 1
    judge.fault = None
    judge.over.set()
    eventually(lambda: calls_of(served.ask(stream)))


async def cut_mid_stream(request):
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    await response.write(replies.events(replies.chunks({**GOOD, "content": "DRAFT"})[:-1], done=False))
    request.transport.close()
    return response


async def dropped(request):
    request.transport.close()
    return web.Response()


def two_choices():
    second = replies.completion(BAD)["choices"][0] | {"index": 1}
    return web.json_response(replies.completion(BAD, choices=[*replies.completion(say("Hi"))["choices"], second]))


BROKEN = {
    "cut mid-stream": (True, lambda: cut_mid_stream),
    "cut mid-body": (False, lambda: cut_mid_stream),
    "dropped": (False, lambda: dropped),
    "no finish reason": (True, lambda: replies.stream(replies.chunks(GOOD)[:-1])),
    "an error event": (True, lambda: replies.stream([*replies.chunks(GOOD), {"error": {"message": "overloaded"}}])),
    "an error under 200": (False, lambda: web.json_response({"error": {"message": "overloaded"}})),
    "a page": (False, lambda: web.Response(text="<html>DRAFT")),
    "no choices": (False, lambda: web.json_response({"choices": []})),
    "two choices": (False, two_choices),
    "a second choice's chunk": (
        True,
        lambda: replies.stream([replies.chunk({}, choices=[{"index": 1, "delta": BAD}])]),
    ),
    "a message in a chunk": (True, lambda: replies.stream([replies.completion(BAD)])),
    "not the stream asked for": (True, lambda: web.json_response(replies.completion(BAD))),
    "a stream not asked for": (False, lambda: replies.stream(replies.chunks(BAD))),
    "another format's calls": (False, lambda: {"role": "assistant", "toolCalls": BAD["tool_calls"]}),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_reply_is_withheld(serve, upstream, name):
    stream, reply = BROKEN[name]
    served = serve()
    upstream.script = [reply(), GOOD]
    response = served.chat(stream=stream)
    assert (response.status_code, list(response.json())) == (502, ["error"])
    assert not holds_the_draft(response)
    assert calls_of(served.ask(stream))


def test_a_request_that_meets_the_close_of_a_kept_connection_is_sent_again(serve, upstream, stream):
    served = serve()
    upstream.script = [BAD, dropped, GOOD]
    assert calls_of(served.ask(stream)) == [("refund", {"id": "A1", "amount": 50})]
    _, lost, again = upstream.seen
    assert (again.raw, again.headers["authorization"]) == (lost.raw, "Bearer client-secret")


@pytest.mark.parametrize(
    ("replies_given", "stale_within"),
    [([dropped, dropped], 60), ([cut_mid_stream], 60), ([dropped], -1)],
    ids=["a second time", "once the reply has begun", "once the model has had time to work"],
)
def test_a_request_is_not_sent_again(serve, upstream, monkeypatch, replies_given, stale_within):
    monkeypatch.setattr("jevact_dsl.server.upstream._STALE_WITHIN_SECONDS", stale_within)
    served = serve()
    upstream.script = [GOOD, *replies_given, GOOD]
    assert [served.chat().status_code for _ in range(2)] == [200, 502]
    assert upstream.script == [GOOD]


def test_a_reply_that_claims_another_role_is_still_judged(serve, upstream):
    upstream.script = [
        {**BAD, "role": "user", "tool_calls": [{**BAD["tool_calls"][0], "requestor": "user"}]},
        say("No."),
    ]
    assert serve().chat().json()["jevact"]["outcome"] == "revised"


def test_an_endless_reply_is_cut_off(serve, upstream, monkeypatch):
    monkeypatch.setattr("jevact_dsl.limits.UPSTREAM_REPLY_BYTES", 1 << 20)
    upstream.script = [say("x" * (1 << 20))]
    assert "larger than the limit of 1 MiB" in serve().chat().json()["error"]["message"]


def test_an_upstream_that_is_down_or_hangs(serve, upstream, caplog):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        response = serve(upstream=f"http://127.0.0.1:{unheard.getsockname()[1]}/v1?key=url-secret").chat()
    assert (response.status_code, response.json()["error"]["code"]) == (502, "upstream_unreachable")
    assert "Connection refused" in response.text
    assert "url-secret" not in response.text + caplog.text
    upstream.script = [replies.Held(GOOD).handler]
    assert serve(upstream_seconds=0.05).chat().status_code == 504


def send_and_keep(served, body, length=None):
    connection = socket.create_connection(("127.0.0.1", urlsplit(served.url).port), timeout=30)
    head = f"POST {CHAT} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {length or len(body)}\r\n\r\n"
    connection.sendall((head + body).encode())
    return connection


def assert_it_goes_on(served, upstream):
    eventually(lambda: served.metric("jevact_requests_total", status="499") == 1)
    assert served.metric("jevact_requests_in_flight") == 0
    upstream.script = [say("Hello.")]
    assert served.chat().status_code == 200


@pytest.mark.parametrize("attempts_before", [0, 1])
def test_a_client_that_leaves_ends_the_upstreams_work(serve, upstream, stream, attempts_before):
    served, held = serve(), replies.Held(GOOD)
    upstream.script = [*[BAD] * attempts_before, held.handler]
    with send_and_keep(served, json.dumps({"messages": HISTORY, "stream": stream})):
        assert held.arrived.wait(30)
    assert held.abandoned.wait(30)
    assert_it_goes_on(served, upstream)


def test_a_client_that_leaves_while_the_judge_is_reading(serve, upstream):
    judge = Faulty("hangs")
    served = serve(Gate(load_policy(DESK), judge))
    upstream.script = [GOOD]
    with send_and_keep(served, json.dumps({"messages": HISTORY})):
        assert judge.asked.wait(30)
    assert_it_goes_on(served, upstream)
    judge.over.set()


def test_a_client_that_leaves_or_stalls_mid_request(serve, upstream):
    served = serve(body_seconds=0.5)
    send_and_keep(served, '{"messages": [', length=100).close()
    assert_it_goes_on(served, upstream)
    with send_and_keep(served, '{"messages": [', length=100) as stalled:
        assert stalled.recv(100).startswith(b"HTTP/1.1 408")


def test_a_fault_in_the_gate_withholds_the_reply_and_logs_no_text(serve, upstream, stream, monkeypatch, caplog):
    def broken(*arguments):
        raise KeyError("DRAFT")

    monkeypatch.setattr("jevact_dsl.gate.loop.Loop.areview", broken)
    upstream.script = [BAD]
    response = serve().chat(stream=stream)
    assert (response.status_code, holds_the_draft(response)) == (500, False)
    assert "KeyError" in caplog.text
    assert "DRAFT" not in caplog.text


def test_in_shadow_a_hung_judge_holds_up_nobody(serve, upstream):
    judge = Faulty("hangs")
    served = serve(Gate(load_policy(DESK), judge, shadow=True), max_requests=2)
    upstream.script = lambda body: GOOD
    assert [served.chat().status_code for _ in range(5)] == [200] * 5
    eventually(lambda: served.metric("jevact_steps_total", outcome="unchecked") == 3)
    judge.over.set()
    eventually(lambda: served.metric("jevact_steps_total", outcome="passed") == 2)


def test_in_shadow_a_cut_stream_is_cut_for_the_client_too(serve, upstream):
    upstream.script = [cut_mid_stream]
    with pytest.raises(httpx2.RemoteProtocolError):
        serve(Gate(load_policy(DESK), "none", shadow=True)).chat(stream=True)


def test_a_write_that_cannot_be_logged_does_not_get_out(serve, upstream, tmp_path):
    audit = tmp_path / "audit.jsonl"
    served = serve(Gate(load_policy(DESK), "none", audit=audit))
    audit.unlink()
    audit.mkdir()
    upstream.script = [GOOD]
    assert served.chat().json()["error"]["code"] == "gate_failed"
