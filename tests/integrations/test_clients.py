"""The wrappers for plain `openai` and `anthropic` clients."""

import json
from functools import partial

import anthropic
import httpx2
import openai
import pydantic
import pytest
from websockets.exceptions import InvalidURI

from jevact_dsl.conversation import FEEDBACK_HEADER
from jevact_dsl.errors import InputError
from jevact_dsl.integrations import anthropic as gated_anthropic
from jevact_dsl.integrations import openai as gated_openai
from tests.integrations import bank
from tests.integrations.drivers import client
from tests.integrations.provider import Reply
from tests.integrations.shop import DONE, LOOKUP, OPTIONS, PROMPT, REFUSAL, RIGHT, SCHEMAS, WRONG
from tests.server.apis import APIS, MESSAGES
from tests.server.harness import HISTORY
from tests.server.payments import HOLDING, named, payments

CHAT = {"model": "scripted", "messages": [{"role": "user", "content": PROMPT}]}
RESPONSE = {"model": "scripted", "input": PROMPT}
MESSAGE = {**CHAT, "max_tokens": 100}
SERVER = {"type": "url", "name": "shop", "url": "http://127.0.0.1/mcp"}
MCP = {"type": "mcp", "server_label": "shop", "server_url": SERVER["url"]}
ADDED_TOOLS = {"type": "additional_tools", "role": "developer", "tools": [MCP | {"require_approval": "never"}]}


class Answer(pydantic.BaseModel):
    refunded: bool


@pytest.fixture
def gpt(provider, gate):
    return gated_openai.gated(client(openai.OpenAI, provider.url), gate, **OPTIONS)


@pytest.fixture
def claude(provider, gate):
    return gated_anthropic.gated(client(anthropic.Anthropic, provider.url), gate, **OPTIONS)


def _body_of(manager):
    with manager as response:
        return response.read()


@pytest.mark.parametrize(
    "ask",
    [
        lambda gpt, _: gpt.chat.completions.parse(**CHAT),
        lambda gpt, _: list(gpt.chat.completions.create(**CHAT, stream=True)),
        lambda gpt, _: gpt.with_options(timeout=9).copy().chat.completions.create(**CHAT),
        lambda gpt, _: gpt.with_raw_response.chat.completions.create(**CHAT).text,
        lambda gpt, _: gpt.chat.completions.with_raw_response.create(**CHAT).parse(),
        lambda gpt, _: _body_of(gpt.responses.with_streaming_response.create(**RESPONSE, stream=True)),
        lambda gpt, _: gpt.responses.parse(**RESPONSE),
        lambda gpt, _: gpt.beta.responses.create(**RESPONSE),
        lambda gpt, _: gpt.post("/chat/completions", body=CHAT, cast_to=object),
        lambda gpt, _: gpt.chat.completions.create(model="scripted", messages=[], extra_body=CHAT),
        lambda _, claude: claude.messages.parse(**MESSAGE),
        lambda _, claude: claude.beta.messages.create(**MESSAGE),
        lambda _, claude: claude.with_options(timeout=9).messages.with_raw_response.create(**MESSAGE).parse(),
        lambda _, claude: _body_of(claude.messages.with_streaming_response.create(**MESSAGE, stream=True)),
        lambda _, claude: claude.post("/v1/messages", body=MESSAGE, cast_to=object),
        lambda _, claude: claude.messages.create(**{**MESSAGE, "messages": []}, extra_body=CHAT),
    ],
)
def test_every_way_to_generate_is_gated(ask, gpt, claude, provider):
    provider.play(WRONG, DONE)
    reply = repr(ask(gpt, claude))
    assert DONE.text in reply
    assert "DRAFT" not in reply
    assert PROMPT in json.dumps(provider.requests[1])
    assert FEEDBACK_HEADER in json.dumps(provider.requests[1])


def test_anthropics_tool_runner_runs_only_what_passed(claude, provider, run):
    provider.play(LOOKUP, WRONG, RIGHT, DONE)
    tools = [anthropic.beta_tool(tool) for tool in run.tools.values()]
    assert (
        claude.with_options(timeout=9).beta.messages.tool_runner(**MESSAGE, tools=tools).until_done().content[0].text
        == DONE.text
    )
    assert run.refunds == [40]


@pytest.mark.parametrize("eager", [False, True])
def test_openais_tool_runner_runs_only_what_passed(eager, gpt, provider, run):
    runner = pytest.importorskip("openai.lib.responses_tool_runner")
    provider.play(LOOKUP, WRONG, RIGHT, DONE)
    functions = [
        runner.RegisteredFunction(
            {"type": "function", "name": k, "parameters": v}, partial(run.call, k), independent=True
        )
        for k, v in SCHEMAS.items()
    ]
    runner.ResponsesToolRunner(functions=functions).run(gpt, RESPONSE, stream=eager, eager=eager)
    assert run.ran == [("get_order", "A1"), ("refund", 40)]


def test_azure_deployments_are_gated(provider, gate):
    provider.play(WRONG, DONE)
    azure = client(openai.AzureOpenAI, None, azure_endpoint=provider.url, api_version="1")
    reply = gated_openai.gated(azure, gate, **OPTIONS).chat.completions.create(**CHAT)
    assert reply.choices[0].message.content == DONE.text


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda gpt, _: gpt.chat.completions.create(**CHAT, n=2), "`n`"),
        (lambda gpt, _: gpt.chat.completions.create(**CHAT, extra_body={"n": 2}), "`n`"),
        (lambda gpt, _: gpt.responses.create(**RESPONSE, previous_response_id="r"), "`previous_response_id`"),
        (lambda gpt, _: gpt.responses.create(**RESPONSE, conversation="c"), "`conversation`"),
        (lambda gpt, _: gpt.responses.create(**RESPONSE, background=True), "`background`"),
        (lambda gpt, _: gpt.responses.create(model="m", input=[{"type": "item_reference", "id": "i"}]), "item_ref"),
        (lambda gpt, _: gpt.responses.create(model="m", input=[ADDED_TOOLS, *CHAT["messages"]]), "MCP server 'shop'"),
        (lambda gpt, _: gpt.post("/completions", body={}, cast_to=object), "POST /completions"),
        (lambda gpt, _: gpt.batches.create(input_file_id="f", endpoint="e", completion_window="24h"), "POST /batches"),
        (lambda gpt, _: gpt.post("/a/new/route", body={}, cast_to=object), "POST /a/new/route"),
        (lambda _, claude: claude.beta.messages.create(**MESSAGE, thread={"type": "create"}), "`thread`"),
        (lambda _, claude: claude.messages.batches.create(requests=[]), "POST /v1/messages/batches"),
        (lambda _, claude: claude.beta.messages.create(**MESSAGE, mcp_servers=[SERVER]), "MCP server 'shop'"),
    ],
)
def test_what_cannot_be_gated_is_refused_before_it_is_sent(ask, message, gpt, claude, provider):
    provider.play()
    with pytest.raises(InputError, match=message):
        ask(gpt, claude)
    assert provider.requests == []


def test_websockets_are_refused(gpt):
    for connect in (gpt.with_options(timeout=9).responses.connect, lambda: gpt.realtime.connect(model="m")):
        with pytest.raises((InvalidURI, openai.OpenAIError), match="opens-no-websocket"):
            connect().enter()


@pytest.mark.parametrize(
    ("settings", "allowed"),
    [
        ({}, True),
        ({"require_approval": "always"}, True),
        ({"require_approval": "never"}, False),
        ({"require_approval": "never", "allowed_tools": ["get_order"]}, True),
        ({"require_approval": "never", "allowed_tools": ["get_order", "refund"]}, False),
        ({"require_approval": "never", "allowed_tools": {"read_only": True}}, False),
        ({"require_approval": {"never": {"tool_names": ["get_order"]}}}, True),
        ({"require_approval": {"never": {"tool_names": ["refund"]}}}, False),
    ],
)
def test_a_hosted_mcp_server_may_run_only_reads_without_approval(settings, allowed, gpt, provider):
    provider.play(DONE)
    if allowed:
        assert gpt.responses.create(**RESPONSE, tools=[MCP | settings]).output_text == DONE.text
    else:
        with pytest.raises(InputError, match="MCP server"):
            gpt.responses.create(**RESPONSE, tools=[MCP | settings])


def test_anthropics_mcp_connector_may_be_narrowed_to_reads(claude, provider):
    provider.play(DONE)
    toolset = {"type": "mcp_toolset", "mcp_server_name": "shop", "default_config": {"enabled": False}}

    def ask(tool):
        tools = [{**toolset, "configs": {tool: {"enabled": True}}}]
        return claude.beta.messages.create(**MESSAGE, mcp_servers=[SERVER], tools=tools)

    assert ask("get_order").content[0].text == DONE.text
    with pytest.raises(InputError, match="MCP server"):
        ask("refund")


def test_other_routes_and_the_original_client_are_left_alone(provider, gate):
    provider.play(Reply(edit=lambda _: {"data": [{"embedding": [0.5]}]}), WRONG)
    original = client(openai.OpenAI, provider.url)
    embedded = gated_openai.gated(original, gate).embeddings.create(model="m", input="x", encoding_format="float")
    assert embedded.data[0].embedding == [0.5]
    assert original.chat.completions.create(**CHAT).choices[0].message.content == "DRAFT"


def test_a_retry_keeps_the_request_but_not_its_idempotency_key(gpt, provider):
    provider.play(WRONG, DONE)
    reply = gpt.chat.completions.create(
        **CHAT, extra_body={"top_k": 3}, extra_headers={"Idempotency-Key": "k", "X": "y"}
    )
    assert (provider.requests[1]["top_k"], provider.headers[1]["x"], reply._request_id) == (3, "y", "2")
    assert provider.headers[1]["authorization"] == "Bearer unused"
    assert "idempotency-key" not in provider.headers[1]


def test_a_server_that_refuses_a_user_after_a_user_gets_the_feedback_joined(gpt, provider):
    provider.play(WRONG, Reply("roles must alternate", status=400), DONE)
    assert gpt.chat.completions.create(**CHAT).choices[0].message.content == DONE.text
    [message] = provider.requests[2]["messages"]
    assert message["content"].startswith(f"{PROMPT}\n\n{FEEDBACK_HEADER}")


def test_a_refusal_does_not_point_at_the_stored_draft_or_break_parsing(gpt, provider):
    provider.play(WRONG, WRONG, WRONG)
    reply = gpt.responses.parse(**RESPONSE, text_format=Answer)
    assert (reply.output_parsed, reply.output[0].content[0].refusal) == (None, REFUSAL)
    assert reply.id != "resp_3"


@pytest.mark.parametrize("stream", [False, True])
def test_claudes_structured_output_is_refused_in_the_apis_own_way(stream, claude, provider):
    provider.play(*[Reply(calls=WRONG.calls)] * 3)
    if stream:
        with claude.messages.stream(**MESSAGE, output_format=Answer) as events:
            reply = events.get_final_message()
    else:
        reply = claude.messages.parse(**MESSAGE, output_format=Answer)
    assert (reply.parsed_output, reply.stop_reason, reply.stop_details.explanation) == (None, "refusal", REFUSAL)


def test_a_call_that_only_the_events_announce_is_checked(gpt, provider):
    def empty_ending(events):
        events[-1]["response"]["output"] = []
        return events

    provider.play(Reply(calls=WRONG.calls, edit=empty_ending), DONE)
    assert "77777" not in repr(list(gpt.responses.create(**RESPONSE, stream=True)))


@pytest.mark.parametrize(
    "broken",
    [
        {"edit": lambda events: events[:-2]},
        {"edit": lambda events: [*events[:-2], {"type": "error", "error": {"message": "overloaded"}}]},
        {"edit": lambda events: {"not": "a stream"}},
        {"dropped": True},
    ],
)
@pytest.mark.parametrize(
    "ask",
    [
        lambda gpt, _: gpt.chat.completions.create(**CHAT, stream=True),
        lambda gpt, _: gpt.responses.create(**RESPONSE, stream=True),
        lambda _, claude: claude.messages.create(**MESSAGE, stream=True),
    ],
)
def test_a_broken_stream_is_the_sdks_own_error_and_is_retried(ask, broken, gpt, claude, provider, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    provider.play(*[Reply(WRONG.text, WRONG.calls, **broken)] * 2, DONE)
    with pytest.raises((openai.APIError, anthropic.APIError)) as raised:
        ask(gpt, claude)
    assert "DRAFT" not in str(raised.value)
    assert DONE.text in repr(list(ask(gpt.with_options(max_retries=1), claude.with_options(max_retries=1))))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("script", "thinking", "kept"),
    [([], "adaptive", True), ([WRONG], "adaptive", False), ([WRONG], "enabled", True)],
)
def test_thinking_that_is_bound_to_the_feedback_is_dropped(script, thinking, kept, stream, claude, provider):
    provider.play(*script, Reply("Looking.", LOOKUP.calls, thinking="Hmm."))
    request = {**MESSAGE, "thinking": {"type": thinking}}
    if stream:
        with claude.messages.stream(**request) as events:
            reply = events.get_final_message()
    else:
        reply = claude.messages.create(**request)
    assert [block.type for block in reply.content] == ["thinking"] * kept + ["text", "tool_use"]
    assert reply.content[-1].input == {"id": "A1"}


def test_what_inner_middleware_parsed_does_not_reach_the_caller(provider, gate):
    def parsing(request, call_next):
        (response := call_next(request)).parse()
        return response

    provider.play(WRONG, WRONG, WRONG)
    claude = gated_anthropic.gated(client(anthropic.Anthropic, provider.url, middleware=[parsing]), gate, **OPTIONS)
    assert claude.messages.create(**MESSAGE).content[0].text == REFUSAL


def test_a_context_function_gets_the_request(provider, gate):
    provider.play(DONE)
    given = []
    api = gated_openai.gated(client(openai.OpenAI, provider.url), gate, context=given.append)
    api.chat.completions.create(**CHAT, user="c7")
    assert given[0]["user"] == "c7"


@pytest.mark.parametrize(
    ("error", "expected"), [(None, bank.HAPPENED), (ValueError, bank.FAILED), (TimeoutError, bank.UNKNOWN)]
)
def test_how_a_call_ended_is_known_in_anthropics_tool_runner(error, expected, provider, tmp_path, steps):
    def pay() -> str:
        """Pay the bill."""
        if error:
            raise error(bank.BLAND)
        return "Paid."

    provider.play(*(Reply(calls=[call]) for call in bank.PAY_RECEIPT_PAY), DONE)
    api = gated_anthropic.gated(
        client(anthropic.Anthropic, provider.url), bank.bank_gate(tmp_path), on_step=steps.append
    )
    tools = [anthropic.beta_tool(tool) for tool in (pay, bank.as_get_account({}), bank.send_receipt, bank.withdraw)]
    asked = [{"role": "user", "content": "Pay."}]
    api.beta.messages.tool_runner(model="scripted", max_tokens=100, messages=asked, tools=tools).until_done()
    assert bank.verdicts(steps) == expected


@pytest.fixture(params=APIS, ids=repr)
def paying(request, provider):
    """Asks through a client of each API whose gate holds large refunds and has no store."""
    api = request.param
    wrap = gated_anthropic.gated if api is MESSAGES else gated_openai.gated

    def ask(amount, options, **fields):
        provider.play(Reply(calls=[("refund", {"id": "A1", "amount": amount})]))
        with httpx2.Client(trust_env=False, verify=False) as http:
            return api.ask(wrap(api.client(provider.url, http), payments(), **options), False, HISTORY, **fields)

    return ask


def test_without_a_store_the_application_passes_what_was_approved(paying):
    steps = []
    held = paying(250, {"conversation_id": "c1", "on_step": steps.append})
    [hold] = steps[0].decisions[-1].holds
    assert (held.text, held.calls, steps[0].outcome, hold.arguments["amount"]) == (HOLDING, [], "held", 250)
    for approved in ([hold.id], lambda body: [hold.id]):
        options = {"conversation_id": "c1", "approved": approved}
        assert paying(250, options).calls == [("refund", hold.arguments)]
        assert paying(350, options).calls == paying(250, options, extra_headers=named("c2")).calls == []


def test_a_function_names_each_requests_conversation(paying):
    steps = []
    options = {"conversation_id": lambda body: body["metadata"]["user_id"], "on_step": steps.append}
    paying(250, options, metadata={"user_id": "c7"})
    assert steps[0].decisions[-1].holds[0].conversation_id == "c7"
