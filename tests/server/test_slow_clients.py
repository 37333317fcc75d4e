"""One client, however large its request or slow its connection, takes no more than its share of the server."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import urlsplit

import pytest
from aiohttp import web

from jevact_dsl import Gate, load_policy
from jevact_dsl.conversation import ConversationCache
from jevact_dsl.testing import ScriptedJudge, say
from tests.server.harness import BAD, CHAT, DESK, GOOD, calls_of, eventually, history

LONG_HISTORY = history("Please refund order A1. " * 20_000)
# More than the sockets' own buffers take.
LONG_TEXT = "0123456789" * 1_200_000


def connect(served, sent=b""):
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.settimeout(30)
    connection.connect(("127.0.0.1", urlsplit(served.url).port))
    connection.sendall(sent)
    return connection


def post(path, **fields):
    body = json.dumps(fields).encode()
    return b"POST %s HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n%s" % (path.encode(), len(body), body)


def read_until_closed(connection):
    received = bytearray()
    with suppress(ConnectionResetError):
        while part := connection.recv(1 << 20):
            received += part
    return received


class SlowReading:
    """Holds the reading of a long conversation, as its own size would."""

    def __init__(self, monkeypatch, messages):
        self.begun, self.release = threading.Event(), threading.Event()
        read = ConversationCache.read

        def held(cache, given):
            if given[0] == LONG_HISTORY[0] and len(given) == messages:
                self.begun.set()
                self.release.wait(90)
            return read(cache, given)

        monkeypatch.setattr(ConversationCache, "read", held)


@pytest.mark.parametrize(
    ("path", "shadow", "proposals"),
    [("/v1/check", False, 1), (CHAT, False, 0), (CHAT, False, 1), (CHAT, True, 1)],
    ids=["a check", "the proxy's history", "the proxy's proposal", "shadow"],
)
def test_others_are_served_while_a_large_request_is_judged(serve, upstream, monkeypatch, path, shadow, proposals):
    reading = SlowReading(monkeypatch, len(LONG_HISTORY) + proposals)
    served = serve(Gate(load_policy(DESK), ScriptedJudge(), shadow=shadow))
    upstream.script = lambda body: GOOD
    messages = LONG_HISTORY if path == CHAT else [*LONG_HISTORY, GOOD]
    with ThreadPoolExecutor() as pool:
        large = pool.submit(served.http.post, path, json={"messages": messages})
        assert reading.begun.wait(30)
        assert served.http.get("/healthz").status_code == 200
        assert served.check(GOOD)["verdict"] == "allow"
        reading.release.set()
    assert large.result().status_code == 200
    eventually(lambda: served.metric("jevact_decisions_total", verdict="allow") == 2)


def test_a_large_request_is_gated_as_a_small_one_is(serve, upstream, stream):
    served = serve(Gate(load_policy(DESK), ScriptedJudge({"agreed": 0.99})))
    upstream.script = [BAD, GOOD]
    assert calls_of(served.ask(stream, LONG_HISTORY)) == [("refund", {"id": "A1", "amount": 50})]
    assert [violation["rule"] for violation in served.check(BAD, LONG_HISTORY)["violations"]] == ["within_total"]


def test_a_large_request_counts_until_its_work_ends_though_its_client_has_gone(serve, monkeypatch):
    reading = SlowReading(monkeypatch, len(LONG_HISTORY) + 1)
    served = serve(max_requests=1)
    with connect(served, post("/v1/check", messages=[*LONG_HISTORY, GOOD])) as connection:
        assert reading.begun.wait(30)
        connection.shutdown(socket.SHUT_WR)
        read_until_closed(connection)
    assert served.check(GOOD)["error"]["code"] == "server_busy"
    reading.release.set()
    eventually(lambda: served.check(GOOD).get("verdict"))


@pytest.mark.parametrize("reply", [lambda: say(LONG_TEXT), lambda: web.Response(status=500, text=LONG_TEXT)])
def test_a_client_that_stops_reading_still_counts(serve, upstream, reply):
    served = serve(max_requests=1)
    upstream.script = [reply()]
    with connect(served, post(CHAT, messages=history())) as connection:
        assert connection.recv(4) == b"HTTP"
        assert served.chat().status_code == 429
    eventually(lambda: served.metric("jevact_requests_in_flight") == 0)


def test_a_client_that_stops_reading_is_cut_off(serve, upstream, monkeypatch):
    monkeypatch.setattr("jevact_dsl.server.connections.STALLED_SECONDS", 0.05)
    served = serve()
    upstream.script = [say(LONG_TEXT)]
    with connect(served, post(CHAT, messages=history())) as connection:
        eventually(lambda: served.metric("jevact_requests_total", route=CHAT) == 1)
        assert len(read_until_closed(connection)) < len(LONG_TEXT)


def test_a_client_that_reads_gets_a_long_reply_whole(serve, upstream):
    upstream.script = [say(LONG_TEXT)]
    assert serve().ask(stream=False).choices[0].message.content == LONG_TEXT


HEALTH = b"GET /healthz HTTP/1.1\r\nhost: localhost\r\n"


@pytest.mark.parametrize("earlier", [b"", HEALTH + b"\r\n"], ids=["new", "kept"])
@pytest.mark.parametrize("sent", [b"", b"\r\n", HEALTH], ids=["nothing", "blank lines", "unfinished headers"])
def test_a_connection_that_brings_no_request_is_closed(serve, monkeypatch, earlier, sent):
    served = serve()
    monkeypatch.setattr("jevact_dsl.server.connections.IDLE_SECONDS", 0.1)
    with connect(served, earlier) as connection:
        with suppress(ConnectionError):
            if earlier:
                connection.recv(1)
            connection.sendall(sent)
        assert b"HTTP" not in read_until_closed(connection)


def test_a_request_under_way_has_no_such_deadline(serve, upstream, monkeypatch):
    async def after_the_idle_one_is_closed(request):
        with connect(served) as idle:
            read_until_closed(idle)
        return say("Hello.")

    served = serve()
    monkeypatch.setattr("jevact_dsl.server.connections.IDLE_SECONDS", 0.5)
    upstream.script = [after_the_idle_one_is_closed]
    assert served.chat().status_code == 200


def test_endless_headers_are_cut_off(serve):
    with connect(serve(), HEALTH + b"x-filler: ") as connection, pytest.raises(ConnectionError):
        connection.sendall(b"x" * (32 << 20))
