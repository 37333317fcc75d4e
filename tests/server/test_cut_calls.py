"""A call that the model did not finish is blocked, even where its tool needs no arguments."""

import openai
import pytest
from aiohttp import web

from jevact_dsl import Gate
from jevact_dsl.integrations.openai import gated
from jevact_dsl.language import parse_policy
from jevact_dsl.testing import say, user
from tests.server import scripted_upstream as replies
from tests.server.harness import DESK

POLICY = "version: 1\nreads: [count]\nwrites:\n  purge:\n"
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": {"properties": {"only": {"type": "string"}}}}}
    for name in ("purge", "count")
]
REVISION = say("Which ones?")


@pytest.fixture(params=["proxy", "wrapped client"])
def ask(request, serve, upstream, stream):
    """Gives the calls that reach the agent when the model replies so."""
    gate = Gate(parse_policy(POLICY, DESK / "policy.yaml"), "none")
    if request.param == "proxy":
        client = serve(gate).client()
    else:
        client = gated(openai.OpenAI(base_url=upstream.url, api_key="none", max_retries=0), gate)

    def calls_after(fields, reason):
        message = {"role": "assistant", **fields}
        if stream:
            first = replies.stream([replies.chunk(message), replies.chunk({}, reason)])
        else:
            first = web.json_response(replies.completion({}, choices=[{"message": message, "finish_reason": reason}]))
        upstream.script = [first, REVISION]
        reply = client.chat.completions.create(model="m", messages=[user("Tidy up.")], tools=TOOLS, stream=stream)
        parts = [chunk.choices[0].delta for chunk in reply] if stream else [reply.choices[0].message]
        calls = [call.function for part in parts for call in part.tool_calls or ()]
        calls += [part.function_call for part in parts if part.function_call]
        return [(call.name, call.arguments) for call in calls]

    with client:
        yield calls_after


def calling(name, arguments):
    return {
        "tool_calls": [{"index": 0, "id": "1", "type": "function", "function": {"name": name, "arguments": arguments}}]
    }


def test_a_cut_write_is_blocked_and_the_model_is_told_why(ask, upstream):
    cut = [calling("purge", arguments) for arguments in ("", None, " ", "{ }", '{"only": "o', {"only": "o"})]
    cut.append({"function_call": {"name": "purge", "arguments": ""}})
    cut.append({"tool_calls": [{"index": 0, "id": "1", "type": "custom", "custom": {"name": "purge", "input": "o"}}]})
    for reason in ("length", "content_filter", "abort"):
        for fields in cut:
            assert ask(fields, reason) == []
            assert "cut off" in upstream.seen[-1].body["messages"][-1]["content"]


def test_a_complete_call_or_a_read_passes_as_it_came(ask):
    for name, arguments, reason in [
        ("purge", "", "tool_calls"),
        ("purge", "{}", "STOP"),
        ("purge", '{"only": "old"}', "length"),
        ("count", "", "length"),
    ]:
        assert ask(calling(name, arguments), reason) == [(name, arguments)]


def test_a_stream_that_ends_in_a_call_begun_after_the_finish_reason(serve, upstream):
    late = [replies.chunk({"content": "Done."}, "stop"), replies.chunk(calling("purge", ""))]
    upstream.script = [replies.stream(late), REVISION]
    served = serve(Gate(parse_policy(POLICY, DESK / "policy.yaml"), "none"))
    assert served.chat(stream=True, tools=TOOLS).headers["x-jevact-outcome"] == "revised"
