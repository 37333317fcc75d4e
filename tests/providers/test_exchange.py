"""Each API's official client, whole and streamed, behind the proxy and wrapped."""

import json

import pytest
from aiohttp import web

from jevact_dsl import Gate
from jevact_dsl.conversation import FEEDBACK_HEADER
from jevact_dsl.language import parse_policy
from jevact_dsl.testing import ScriptedJudge, say, user
from tests.server.apis import API_ERRORS, COMPLETIONS, MESSAGES, RESPONSES
from tests.server.harness import BAD, DESK, GOOD, HISTORY, REFUND, REFUSAL

CLAUDE, DEEPSEEK = "anthropic/claude-opus-5-5", "deepseek-v4-pro"


def test_the_client_gets_only_the_revision(connect, upstream, api, stream):
    upstream.script = [BAD, {**GOOD, "content": "Refunding."}]
    said = api.ask(connect(api), stream, HISTORY)
    assert (said.text, said.calls) == ("Refunding.", [REFUND])
    assert not any(mark in repr(said) for mark in ("DRAFT", "987654"))
    assert len(said.report.pop("earlier_usage")) == 1
    assert said.report == {"outcome": "revised", "attempts": 2, "rules": ["within_total"]}
    *history, feedback = upstream.seen[1].body[api.key]
    assert history == upstream.seen[0].body[api.key]
    assert feedback["content"].startswith(FEEDBACK_HEADER)


def test_a_spent_budget_gives_the_refusal(connect, upstream, api, stream):
    upstream.script = lambda body: {**BAD, "thinking": "DRAFT"}
    said = api.ask(connect(api), stream, HISTORY)
    assert (said.text, said.calls, said.report["outcome"]) == (REFUSAL, [], "refused")
    assert not any(mark in repr(said) for mark in ("DRAFT", "987654"))


def test_the_report_names_advice_and_what_was_not_asked(connect, upstream, api):
    policy = parse_policy((DESK / "policy.yaml").read_text() + "second_opinion: true\n", DESK / "policy.yaml")
    upstream.script = lambda body: GOOD
    said = api.ask(connect(api, Gate(policy, ScriptedJudge({"second_opinion": 0.99}))), False, HISTORY)
    assert (said.calls, said.report["attempts"], said.report["advised"]) == ([REFUND], 2, True)
    report = api.ask(connect(api, Gate(DESK, "none")), False, HISTORY).report
    assert (report["unasked"], "advised" in report) == (["agreed"], False)


def test_the_upstreams_error_in_a_retry_reaches_the_client(connect, upstream, api, stream):
    error = {"type": "error", "error": {"type": "rate_limit_error", "message": "Slow down"}}
    upstream.script = [BAD, web.json_response(error, status=429, headers={"retry-after": "7"})]
    with pytest.raises(API_ERRORS) as raised:
        api.ask(connect(api), stream, HISTORY)
    response = raised.value.response
    assert (response.status_code, response.json(), response.headers["retry-after"]) == (429, error, "7")


def test_feedback_that_is_joined_is_a_part_of_the_apis_own_type(connect, upstream):
    upstream.script = [BAD, web.json_response({"error": "roles must alternate"}, status=400), say("No.")]
    asked = [user([{"type": "input_text", "text": "Refund A1."}])]
    assert RESPONSES.ask(connect(RESPONSES), False, asked).text == "No."
    [message] = upstream.seen[2].body["input"]
    assert [part["type"] for part in message["content"]] == ["input_text", "input_text"]


def test_a_call_that_a_safety_stop_cut_off_is_blocked(connect, upstream):
    upstream.script = [web.json_response(MESSAGES.whole(GOOD) | {"stop_reason": "refusal"}), say("No.")]
    assert MESSAGES.ask(connect(MESSAGES), False, HISTORY).calls == []


@pytest.mark.parametrize(
    ("script", "model", "kept"),
    [([], CLAUDE, True), ([BAD], CLAUDE, False), ([BAD], DEEPSEEK, True)],
    ids=["first attempt", "bound to the feedback", "needed back"],
)
def test_a_revision_keeps_the_reasoning_that_the_next_turn_can_send_back(
    connect, upstream, api, stream, script, model, kept
):
    upstream.script = [*script, {**GOOD, "content": "Refunding.", "thinking": "PONDER", "model": model}]
    said = api.ask(connect(api), stream, HISTORY)
    assert (said.text, said.calls) == ("Refunding.", [REFUND])
    assert ("PONDER" in repr(said.final), "PONDER" in repr(said)) == (kept, kept)


def test_openais_own_reasoning_stays_with_its_call(connect, upstream, stream):
    upstream.script = [BAD, {**GOOD, "thinking": "PONDER", "model": "gpt-5.6"}]
    said = RESPONSES.ask(connect(RESPONSES), stream, HISTORY)
    assert [item.type for item in said.final.output] == ["reasoning", "function_call"]


def test_a_gateways_signed_thinking_is_told_from_geminis_signatures(connect, upstream):
    claudes, geminis = ({"format": name, "data": "x"} for name in ("anthropic-claude-v1", "google-gemini-v1"))
    blocks = {"thinking_blocks": [{"type": "thinking", "signature": "SIGNED"}]}
    upstream.script = [
        BAD,
        {**GOOD, **blocks, "provider_specific_fields": blocks, "reasoning_details": [claudes, geminis]},
    ]
    final = COMPLETIONS.ask(connect(COMPLETIONS), False, HISTORY).final
    assert (final.choices[0].message.reasoning_details, "SIGNED" in repr(final)) == ([geminis], False)


def test_a_refusal_has_reasoning_for_a_model_that_needs_it_back(connect, upstream, api, stream):
    upstream.script = lambda body: {**BAD, "thinking": "DRAFT", "model": DEEPSEEK}
    said = api.ask(connect(api), stream, HISTORY)
    field = {COMPLETIONS: "reasoning_content", RESPONSES: "text", MESSAGES: "thinking"}[api]
    assert (said.text, "DRAFT" in repr(said)) == (REFUSAL, False)
    assert f'"{field}": " "' in json.dumps(said.final.to_dict(warnings=False))
