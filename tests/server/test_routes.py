"""What differs between the proxy's three routes: keys, errors, addresses, and the routes beside them."""

import anthropic
import pytest
from aiohttp import web

from jevact_dsl import Gate
from jevact_dsl.language import parse_policy
from jevact_dsl.testing import ScriptedJudge, say
from tests.server.apis import API_ERRORS, MESSAGES, RESPONSES
from tests.server.harness import BAD, DESK, GOOD, HISTORY, REFUND, eventually, holds_the_draft
from tests.server.scripted_upstream import Held

KEY = "server-secret"


def test_a_held_key_goes_in_the_apis_own_header(serve, upstream, api):
    upstream.script = [GOOD]
    assert serve(key=KEY, upstream_key="held-secret").said(api, False, KEY).calls == [REFUND]
    secrets = {name.lower(): value for name, value in upstream.seen[0].headers.items() if "secret" in value}
    own = {"x-api-key": "held-secret"} if api is MESSAGES else {}
    assert secrets == {"authorization": "Bearer held-secret", **own}


def test_a_client_may_give_the_servers_key_as_x_api_key(serve, upstream):
    upstream.script = [GOOD]
    assert serve(key=KEY).post(MESSAGES, {"x-api-key": KEY}).status_code == 200
    assert KEY not in str(upstream.seen[0].headers)


def test_anthropics_client_gets_errors_in_its_own_form(serve):
    served = serve(key=KEY)
    with pytest.raises(anthropic.AuthenticationError) as raised:
        served.said(MESSAGES, False, "wrong")
    assert (raised.value.body["type"], raised.value.type) == ("error", "authentication_error")
    with pytest.raises(anthropic.NotFoundError) as raised:
        MESSAGES.client(served.url, served.http, KEY).messages.batches.create(requests=[])
    assert raised.value.type == "not_found_error"


def test_a_slow_stream_is_kept_alive_and_can_still_fail(serve, upstream, api):
    slow, failing = Held(GOOD), Held(web.json_response({"error": {"message": "Slow down"}}, status=429))
    upstream.script = [BAD, slow.handler, failing.handler]
    served = serve(keep_alive_seconds=0.01)
    resource = api.resource(api.client(served.url, served.http))
    with resource.stream(**api.request(HISTORY)) as events:
        slow.release.set()
        seen = list(events)
        assert api.said(getattr(events, api.final)(), seen).calls == [REFUND]
    with resource.stream(**api.request(HISTORY)) as events, pytest.raises(API_ERRORS, match="Slow down"):
        failing.release.set()
        list(events)


@pytest.mark.parametrize(
    ("api", "base", "path"),
    [
        (MESSAGES, "", "/v1/messages"),
        (MESSAGES, "/v1/", "/v1/messages"),
        (MESSAGES, "/anthropic", "/anthropic/v1/messages"),
        (RESPONSES, "/openai", "/openai/responses"),
        (RESPONSES, "/v1/responses", "/v1/responses"),
    ],
    ids=str,
)
def test_the_upstream_is_the_base_url_that_the_client_had(serve, upstream, api, base, path):
    upstream.script = [api.respond(say("Hello."), stream=False)]
    assert serve(upstream=upstream.url.removesuffix("/v1") + base).said(api, False).text == "Hello."
    assert upstream.seen[0].request.path == path


def test_tokens_are_counted_and_models_listed_by_the_upstream(serve, upstream):
    upstream.script = [*(web.json_response({"input_tokens": n}) for n in (7, 8)), web.json_response({"data": []})]
    served = serve(key=KEY, upstream_key="held-secret")
    gpt, claude = (api.client(served.url, served.http, KEY) for api in (RESPONSES, MESSAGES))
    assert gpt.responses.input_tokens.count(model="m", input="Hello.").input_tokens == 7
    assert claude.messages.count_tokens(model="m", messages=HISTORY[:1]).input_tokens == 8
    assert claude.models.list().data == []
    assert [(seen.request.path, seen.headers.get("x-api-key")) for seen in upstream.seen] == [
        ("/v1/responses/input_tokens", None),
        ("/v1/messages/count_tokens", "held-secret"),
        ("/v1/models", "held-secret"),
    ]


@pytest.mark.parametrize(
    ("api", "fields"),
    [
        (RESPONSES, {"previous_response_id": "resp_1"}),
        (RESPONSES, {"conversation": {"id": "conv_1"}}),
        (RESPONSES, {"background": True}),
        (RESPONSES, {"input": None}),
        (RESPONSES, {"tools": [{"type": "mcp", "server_label": "shop", "require_approval": "never"}]}),
        (MESSAGES, {"thread": {"type": "create"}}),
        (MESSAGES, {"mcp_servers": [{"type": "url", "name": "shop"}]}),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else None,
)
def test_a_request_whose_writes_would_be_out_of_reach_is_never_sent(serve, upstream, api, fields, stream):
    assert (serve().post(api, stream=stream, **fields).status_code, upstream.seen) == (400, [])


def test_a_history_with_an_item_kept_by_the_upstream_gives_no_call(serve, upstream, stream):
    upstream.script = lambda body: BAD
    items = [{"type": "item_reference", "id": "fc_1"}, *RESPONSES.request(HISTORY)["input"]]
    response = serve(stream_text=True).post(RESPONSES, stream=stream, input=items)
    assert (response.status_code, holds_the_draft(response)) == (400, False)


def test_a_stored_response_cannot_be_fetched(serve, upstream):
    assert (serve().http.get("/v1/responses/resp_1").status_code, upstream.seen) == (404, [])


def test_shadow_reads_each_api(serve, upstream, api, stream):
    upstream.script = [BAD]
    served = serve(Gate(DESK, "none", shadow=True))
    assert holds_the_draft(served.post(api, stream=stream))
    eventually(lambda: served.metric("jevact_violations_total", rule="within_total", mode="shadow") == 1)
    assert served.metric("jevact_requests_total", route=api.path, status="200") == 1


def test_advice_is_counted(serve, upstream):
    policy = parse_policy((DESK / "policy.yaml").read_text() + "second_opinion: true\n", DESK / "policy.yaml")
    served = serve(Gate(policy, ScriptedJudge({"second_opinion": 0.99})))
    upstream.script = [GOOD, GOOD]
    assert (served.chat().json()["jevact"]["advised"], served.metric("jevact_advice_total")) == (True, 1)
