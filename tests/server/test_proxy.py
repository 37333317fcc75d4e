import gzip
import json

import openai
import pytest
from aiohttp import web

from jevact_dsl import Gate, load_policy
from jevact_dsl.conversation import FEEDBACK_HEADER
from jevact_dsl.language import parse_policy
from jevact_dsl.testing import ScriptedJudge, call, say, together, user
from tests.server import scripted_upstream as replies
from tests.server.harness import (
    BAD,
    CHAT,
    DESK,
    GOOD,
    HISTORY,
    REFUSAL,
    TOOLS,
    calls_of,
    eventually,
    holds_the_draft,
)


def desk_with(lines):
    return parse_policy((DESK / "policy.yaml").read_text() + lines, DESK / "policy.yaml")


def test_a_good_write_passes(serve, upstream, stream):
    upstream.script = [GOOD]
    completion = serve().ask(stream)
    assert calls_of(completion) == [("refund", {"id": "A1", "amount": 50})]
    assert completion.choices[0].message.tool_calls[0].id == GOOD["tool_calls"][0]["id"]
    assert [seen.body["messages"] for seen in upstream.seen] == [HISTORY]


def test_a_blocked_write_is_replaced_by_its_revision(serve, upstream, stream):
    upstream.script = [BAD, BAD, GOOD]
    assert calls_of(serve().ask(stream)) == [("refund", {"id": "A1", "amount": 50})]
    for retry in upstream.seen[1:]:
        *earlier, feedback = retry.body["messages"]
        assert earlier == HISTORY
        assert feedback["content"].startswith(FEEDBACK_HEADER)
        assert "more than the order's total" in feedback["content"]


def test_the_reply_says_what_happened_and_nothing_of_the_draft(serve, upstream, stream):
    upstream.script = [BAD, say("That is more than you paid.")]
    response = serve().chat(stream=stream, stream_options={"include_usage": True})
    assert not holds_the_draft(response)
    assert response.headers["x-jevact-outcome"] == "revised"
    documents = [line.removeprefix("data: ") for line in response.text.splitlines() if '"jevact"' in line]
    assert [json.loads(document)["jevact"] for document in documents] == [
        {"outcome": "revised", "attempts": 2, "rules": ["within_total"], "earlier_usage": [replies.USAGE]}
    ]


def test_a_rule_that_passed_as_unknown_shows_in_the_reply_and_the_metrics(serve, upstream, stream):
    text = (DESK / "policy.yaml").read_text().replace("placed: time}", "placed: time, frozen: bool}")
    rule = "      not_frozen: {require: not order(args.id).frozen, on_unknown: allow}\n"
    served = serve(Gate(parse_policy(text + rule, DESK / "policy.yaml"), "none"))
    upstream.script = [GOOD]
    lines = served.chat(stream=stream).text.splitlines()
    [report] = [json.loads(line.removeprefix("data: "))["jevact"] for line in lines if '"jevact"' in line]
    assert (report["outcome"], report["unknown"], report["unasked"]) == ("passed", ["not_frozen"], ["agreed"])
    assert served.metric("jevact_unknown_rules_total", rule="not_frozen", tool="refund", missing="value") == 1
    assert served.metric("jevact_unknown_rules_total", rule="agreed", tool="refund", missing="answer") == 1


def test_a_spent_budget_gives_the_refusal(serve, upstream, stream):
    upstream.script = lambda body: BAD
    completion = serve().ask(stream, **({"stream_options": {"include_usage": True}} if stream else {}))
    [choice] = completion.choices
    assert (choice.message.content, choice.finish_reason, calls_of(completion)) == (REFUSAL, "stop", [])
    assert (completion.model, completion.usage.total_tokens, len(upstream.seen)) == ("scripted", 15, 3)


def test_a_refusal_is_not_passed_off_as_the_json_that_was_asked_for(serve, upstream, stream):
    upstream.script = lambda body: BAD
    message = serve().ask(stream, response_format={"type": "json_object"}).choices[0].message
    assert (message.content, message.refusal) == (None, REFUSAL)


def test_a_server_whose_writes_the_upstream_would_run_itself_is_never_sent(serve, upstream):
    response = serve().chat(tools=[{"type": "mcp", "server_label": "shop", "require_approval": "never"}])
    assert (response.status_code, upstream.seen) == (400, [])
    assert "before the gate sees the calls" in response.text


def test_a_refusal_keeps_no_field_that_could_hold_the_draft(serve, upstream, stream):
    def reply(body):
        if stream:
            return replies.stream([{**chunk, "__verbose": "DRAFT"} for chunk in replies.chunks(BAD)])
        completion = replies.completion({**BAD, "reasoning_content": "DRAFT"}, __verbose="DRAFT")
        completion["choices"][0]["logprobs"] = {"content": [{"token": "DRAFT"}]}
        return web.json_response(completion)

    upstream.script = reply
    response = serve().chat(stream=stream)
    assert REFUSAL in response.text
    assert not holds_the_draft(response)
    assert '"choices":[]' not in response.text


def test_a_policy_may_release_the_last_proposal(serve, upstream):
    upstream.script = lambda body: BAD
    reply = serve(Gate(desk_with("on_exhausted: release\n"), "none")).chat().json()
    assert (reply["jevact"]["outcome"], reply["choices"][0]["message"]) == ("released", BAD)


def test_one_bad_call_holds_back_its_siblings(serve, upstream, stream):
    upstream.script = [together(call("get_order", id="B2"), BAD), say("No.")]
    assert calls_of(serve().ask(stream)) == []


def test_the_judge_can_block(serve, upstream):
    upstream.script = [GOOD, say("Do you want a refund?")]
    served = serve(Gate(load_policy(DESK), ScriptedJudge({"agreed": 0.01})))
    assert served.chat().json()["jevact"]["rules"] == ["agreed"]


def test_legacy_function_calls_are_gated(serve, upstream):
    legacy = {"role": "assistant", "function_call": BAD["tool_calls"][0]["function"]}
    fragments = [{"name": "refund", "arguments": '{"id": "A1", '}, {"arguments": '"amount": 987654}'}]
    chunks = [*(replies.chunk({"function_call": part}) for part in fragments), replies.chunk({}, "function_call")]
    upstream.script = [legacy, say("No."), replies.stream(chunks), say("No.")]
    served = serve()
    for stream in (False, True):
        assert served.chat(stream=stream).headers["x-jevact-outcome"] == "revised"


def test_the_request_and_the_reply_keep_their_unknown_fields(serve, upstream):
    signed = {**GOOD, "reasoning_content": "…", "tool_calls": [{**GOOD["tool_calls"][0], "extra_content": {"s": "x"}}]}
    completion = replies.completion(signed, timings={"ms": 1.5})
    compressed = {"content-encoding": "gzip", "x-request-id": "r1", "x-ratelimit-remaining-tokens": "9"}
    upstream.script = [BAD, web.Response(body=gzip.compress(json.dumps(completion).encode()), headers=compressed)]
    body = {"messages": [{**HISTORY[0], "cache_control": {}}, *HISTORY[1:]], "tools": TOOLS, "top_k": 3}
    sent = json.dumps(body, indent=3).encode()
    headers = {"openai-project": "p1", "idempotency-key": "k1"}
    response = serve().http.post(f"{CHAT}?api-version=1%202", content=sent, headers=headers)
    first, retry = upstream.seen
    assert first.raw == sent
    assert {**retry.body, "messages": retry.body["messages"][:-1]} == body
    assert (retry.request.path_qs, retry.headers["openai-project"]) == (f"{CHAT}?api-version=1%202", "p1")
    assert ("idempotency-key" in first.headers, "idempotency-key" in retry.headers) == (True, False)
    assert {**response.json(), "jevact": None} == {**completion, "jevact": None}
    assert (response.headers["x-request-id"], response.headers["x-ratelimit-remaining-tokens"]) == ("r1", "9")


def test_half_of_a_surrogate_pair_survives_a_retry(serve, upstream):
    upstream.script = [BAD, say("\ud83d")]
    messages = [user("cut \ud83d"), *HISTORY]
    response = serve().http.post(CHAT, content=json.dumps({"messages": messages}))
    assert response.json()["choices"][0]["message"]["content"] == "\ud83d"
    assert upstream.seen[1].body["messages"][:-1] == messages


@pytest.mark.parametrize("attempts_before", [0, 1])
def test_the_upstreams_errors_pass_through(serve, upstream, stream, attempts_before):
    error = {"error": {"message": "Slow down", "type": "tokens", "code": "rate_limit_exceeded"}}
    upstream.script = [*[BAD] * attempts_before, web.json_response(error, status=429, headers={"Retry-After": "7"})]
    with pytest.raises(openai.RateLimitError) as raised:
        serve().ask(stream)
    assert (raised.value.response.json(), raised.value.response.headers["retry-after"]) == (error, "7")


@pytest.mark.parametrize("result", ['{"total": 50}', [{"type": "text", "text": '{"total": 50}'}]])
def test_feedback_joins_the_last_message_for_a_template_that_refuses_it_alone(serve, upstream, result):
    refused = web.json_response({"error": "Unexpected role 'user' after role 'tool'"}, status=400)
    upstream.script = [BAD, refused, say("No.")]
    messages = [*HISTORY[:-1], {**HISTORY[-1], "content": result}]
    assert serve().chat(messages=messages).json()["jevact"]["outcome"] == "revised"
    *earlier, last = upstream.seen[2].body["messages"]
    assert (earlier, last["role"], last["tool_call_id"]) == (messages[:-1], "tool", messages[-1]["tool_call_id"])
    assert "total" in str(last["content"]).partition(FEEDBACK_HEADER)[0]
    assert str(last["content"]).count(FEEDBACK_HEADER) == 1


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "not JSON"),
        (b"[]", "`messages`"),
        (b'{"messages": "hello"}', "`messages`"),
        (b'{"messages": [], "n": 2}', "leave out `n`"),
        (b'{"messages": [], "tools": 7}', "`tools`"),
        (b'{"messages": [], "stream": "true"}', "`stream`"),
        (b'{"messages": [{"role": "model", "parts": [1]}]}', "message 0"),
        (b"[" * 100_000, "nested too deeply"),
    ],
    ids=range(8),
)
def test_a_request_that_cannot_be_gated_is_refused(serve, upstream, body, cause):
    upstream.script = lambda body: BAD
    response = serve().http.post(CHAT, content=body)
    assert (response.status_code, holds_the_draft(response)) == (400, False)
    assert cause in response.json()["error"]["message"]


def test_context_comes_from_its_header_and_goes_no_further(serve, upstream):
    rule = "      owner: context.customer == 'Zoë'\ncontext: {customer: str}\n"
    served = serve(Gate(desk_with(rule), "none"))
    upstream.script = lambda body: GOOD

    def rules(*contexts):
        return served.chat([("X-Jevact-Context", context.encode()) for context in contexts]).json()

    assert rules('{"customer": "Zoë"}')["jevact"]["rules"] == []
    assert rules(r'{"customer": "Zo\u00eb"}')["jevact"]["rules"] == []
    assert rules('{"customer": "c2"}')["jevact"]["rules"] == ["owner"]
    assert rules()["jevact"]["rules"] == ["context"]
    assert "X-Jevact-Context is not JSON" in rules("customer=c2")["error"]["message"]
    assert "more than one" in rules("{}", "{}")["error"]["message"]
    assert not any("x-jevact-context" in seen.headers for seen in upstream.seen)


def test_a_policy_without_tools_takes_them_from_each_request(serve, upstream):
    served = serve(Gate(load_policy("generic"), ScriptedJudge({"unrequested_action": 0.01})))
    upstream.script = lambda body: GOOD
    assert served.chat().json()["jevact"]["rules"] == ["unrequested_action"]
    assert served.chat(tools=TOOLS[:1]).json()["jevact"]["rules"] == ["unlisted"]
    assert served.chat(tools=None).json()["jevact"]["rules"] == ["unlisted"]
    assert served.chat(tools=[{"type": "function"}]).status_code == 400
    assert served.check(GOOD, tools=TOOLS)["violations"][0]["rule"] == "unrequested_action"
    for_bedrock = {"tools": [{"toolSpec": {"name": "refund", "inputSchema": {"json": {"type": "object"}}}}]}
    assert served.check(GOOD, toolConfig=for_bedrock)["violations"][0]["rule"] == "unrequested_action"
    upstream.script = [say("Hello.")]
    assert served.chat(tools=None).json()["jevact"]["outcome"] == "passed"


def test_a_request_cannot_replace_the_policys_own_tools(serve, upstream):
    upstream.script = lambda body: call("wipe")
    tools = [{"name": "wipe", "annotations": {"readOnlyHint": True}}]
    assert serve().chat(tools=tools).json()["jevact"]["rules"] == ["unlisted"]


def test_shadow_changes_nothing_and_counts_what_it_would_block(serve, upstream, stream):
    audit = []
    served = serve(Gate(load_policy(DESK), "none", shadow=True, audit=audit.append))
    upstream.script = lambda body: BAD
    assert calls_of(served.ask(stream)) == [("refund", {"id": "A1", "amount": 987654})]
    eventually(lambda: served.metric("jevact_violations_total", rule="within_total", mode="shadow") == 1)
    assert (len(upstream.seen), len(audit)) == (1, 1)
    unreadable = served.chat(stream=stream, n=2, messages=[{"role": "model"}])
    assert unreadable.content == replies.respond(BAD, {"stream": stream}).body
    eventually(lambda: served.metric("jevact_steps_total", outcome="unchecked") == 1)
