"""Keys, bounds, and the routes that are and are not passed on."""

from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from aiohttp import web

from jevact_dsl import limits
from jevact_dsl.testing import say
from tests.server.harness import CHAT, HISTORY, eventually
from tests.server.scripted_upstream import Held, completion, scripted_upstream

KEY = "server-secret"


def sent_headers(upstream):
    return str(list(upstream.seen[-1].headers.items()))


@pytest.mark.parametrize("headers", [{}, {"authorization": "Bearer wrong"}, {"x-jevact-key": KEY[:-1]}])
def test_everything_but_health_and_docs_needs_the_key(serve, upstream, headers):
    http = serve(key=KEY).http
    for method, path in [
        ("POST", CHAT),
        ("POST", "/v1/responses"),
        ("POST", "/v1/messages"),
        ("POST", "/v1/messages/count_tokens"),
        ("POST", "/v1/check"),
        ("POST", "/v1/systemone"),
        ("GET", "/v1/models"),
        ("GET", "/metrics"),
    ]:
        assert http.request(method, path, headers=headers).status_code == 401
    assert [http.get(path).status_code for path in ("/healthz", "/docs", "/openapi.json")] == [200] * 3
    assert (http.head("/healthz").status_code, upstream.seen) == (200, [])


def test_the_servers_key_never_goes_upstream_and_the_clients_does(serve, upstream):
    served = serve(key=KEY)
    upstream.script = lambda body: say("Hello.")
    served.client(KEY).chat.completions.create(model="m", messages=HISTORY)
    assert "authorization" not in upstream.seen[-1].headers
    served.client(default_headers={"X-Jevact-Key": KEY}).chat.completions.create(model="m", messages=HISTORY)
    assert upstream.seen[-1].headers["authorization"] == "Bearer client-secret"
    assert KEY not in sent_headers(upstream)


def test_a_held_key_replaces_the_clients_and_is_not_echoed(serve, upstream):
    upstream.script = [web.json_response({"error": {"message": "Wrong key: held-secret"}}, status=401)]
    headers = {"x-jevact-key": KEY, "authorization": "Bearer client-secret", "api-key": "client-secret"}
    response = serve(key=KEY, upstream_key="held-secret").chat(headers)
    assert upstream.seen[0].headers.getall("authorization") == ["Bearer held-secret"]
    assert "client-secret" not in sent_headers(upstream)
    assert (response.status_code, response.json()["error"]["message"]) == (401, "Wrong key: ***")


@pytest.mark.parametrize(
    "headers", [{"host": "pages.example"}, {"origin": "https://pages.example"}, {"origin": "null"}]
)
def test_without_a_key_a_web_page_is_refused(serve, upstream, headers):
    served = serve()
    assert (served.chat(headers).status_code, upstream.seen) == (403, [])
    assert served.http.post("/v1/check", json=[say("Hello.")], headers={"origin": served.url}).status_code == 200


def test_a_redirect_is_neither_followed_nor_shown(serve, upstream):
    with scripted_upstream([]) as elsewhere:
        upstream.script = [web.Response(status=307, headers={"location": f"{elsewhere.url}/chat/completions"})]
        response = serve().chat({"authorization": "Bearer client-secret"})
    assert (response.status_code, "location" in response.headers, elsewhere.seen) == (502, False, [])


def test_no_cookie_passes_between_clients(serve, upstream):
    upstream.script = lambda body: web.json_response(completion(say("Hello.")), headers={"set-cookie": "session=1"})
    served = serve(upstream=upstream.url.replace("127.0.0.1", "localhost"))
    assert "set-cookie" not in served.chat().headers
    served.chat({"cookie": "other=2"})
    assert "cookie" not in upstream.seen[1].headers


def test_routes_that_are_not_gated_are_refused(serve, upstream):
    served = serve()
    posts = [
        "/v1/responses/resp_1/cancel",
        "/v1/completions",
        "/v1/messages/batches",
        "/v1/batches",
        "/chat/completions",
        f"{CHAT}/",
        "/healthz",
    ]
    gets = [CHAT, f"{CHAT}/chatcmpl-1", "/v1/models/%2e%2e/chat/completions"]
    for response in [*map(served.http.post, posts), *map(served.http.get, gets)]:
        assert (response.status_code, response.json()["error"]["code"]) == (404, "route_not_gated")
    with pytest.raises(openai.NotFoundError, match="Use POST /v1/chat/completions"):
        served.client().files.list()
    assert upstream.seen == []


def test_models_and_embeddings_pass_through(serve, upstream):
    client = serve().client()
    listed, embedded = {"data": [{"id": "org/m:1"}]}, {"data": [{"embedding": [0.5]}]}
    upstream.script = [*map(web.json_response, (listed, listed["data"][0], embedded))]
    assert [model.id for model in client.models.list()] == [client.models.retrieve("org/m:1").id]
    assert client.embeddings.create(model="e", input="x", encoding_format="float").data[0].embedding == [0.5]
    assert [seen.request.path for seen in upstream.seen] == ["/v1/models", "/v1/models/org/m:1", "/v1/embeddings"]


@pytest.mark.parametrize(
    ("written", "reached"),
    [("", CHAT), ("/v1/", CHAT), (CHAT, CHAT), ("/openai/v1?api-version=1", f"/openai{CHAT}?api-version=1")],
)
def test_the_ways_to_write_the_upstream(serve, upstream, written, reached):
    upstream.script = [say("Hello.")]
    serve(upstream=upstream.url.removesuffix("/v1") + written).chat()
    assert upstream.seen[0].request.path_qs == reached


def test_a_large_body_is_refused_whether_or_not_it_says_its_length(serve, upstream, monkeypatch):
    monkeypatch.setattr(limits, "REQUEST_BYTES", limits.MEBIBYTE)
    served, piece = serve(), b" " * (limits.MEBIBYTE // 2 + 1)
    for content in (piece * 2, iter([piece, piece])):
        response = served.http.post(CHAT, content=content)
        assert (response.status_code, response.json()["error"]["code"]) == (413, "request_too_large")
    assert served.http.post(CHAT, content=b"x", headers={"content-encoding": "gzip"}).status_code == 415


@pytest.mark.parametrize("bound", ["requests", "bytes"])
def test_a_full_server_says_when_to_come_back(serve, upstream, monkeypatch, bound):
    if bound == "bytes":
        monkeypatch.setattr(limits, "REQUEST_BYTES_IN_FLIGHT", 25_000)
    served, held = serve(max_requests=2 if bound == "requests" else 9), Held(say("Hello."))
    upstream.script = lambda body: held.handler
    with ThreadPoolExecutor() as pool:
        waiting = [pool.submit(served.chat, user="x" * 10_000) for _ in range(2)]
        eventually(lambda: len(upstream.seen) == 2)
        refused = served.chat(user="x" * 10_000)
        assert (served.http.get("/healthz").status_code, served.metric("jevact_requests_in_flight")) == (200, 2)
        held.release.set()
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
    assert [request.result().status_code for request in waiting] == [200, 200]
    assert served.chat(user="x" * 10_000).status_code == 200
