"""What only the Responses API has: calls that are not functions, items told twice, and tools in the input."""

import json

import openai
import pytest
from aiohttp import web

from jevact_dsl import Gate
from jevact_dsl.language import parse_policy
from jevact_dsl.providers.responses import streamed_items
from jevact_dsl.testing import call, say, together, user
from tests.server.apis import RESPONSES
from tests.server.harness import BAD, DESK, GOOD, HISTORY

POLICY = "version: 1\nreads: [count]\nwrites:\n  purge:\n  sql:\n  shell:\n  apply_patch:\n"
PURGE = {"type": "function", "name": "purge", "parameters": {"type": "object"}}
COUNT = {**PURGE, "name": "count"}
TOOLS = [PURGE, COUNT, {"type": "custom", "name": "sql"}, {"type": "shell"}, {"type": "apply_patch"}]
ASKED = [user("Tidy up.")]
CALLS = [
    {"type": "function_call", "call_id": "1", "name": "purge", "arguments": "{}"},
    {"type": "mcp_approval_request", "id": "1", "name": "purge", "arguments": "", "server_label": "shop"},
    {"type": "custom_tool_call", "call_id": "1", "name": "sql", "input": "DELETE FROM orders"},
    {"type": "shell_call", "call_id": "1", "action": {"commands": ["rm -r build"]}},
    {"type": "apply_patch_call", "call_id": "1", "operation": {"type": "update_file", "path": "a", "diff": "@@"}},
]


@pytest.fixture
def client(connect):
    """Its policy takes the tools from each request."""
    return connect(RESPONSES, Gate(parse_policy(POLICY, DESK / "policy.yaml"), "none"))


def test_a_call_of_any_kind_that_was_cut_off_is_blocked(client, upstream):
    def outcome(item, status):
        first = web.json_response(RESPONSES.whole(say("")) | {"output": [item], "status": status})
        upstream.script = [first, say("Which ones?")]
        return RESPONSES.ask(client, False, ASKED, tools=TOOLS).report["outcome"]

    for item in CALLS:
        assert outcome(item, "completed") == outcome({**item, "status": "completed"}, "incomplete") == "passed"
        for status in ("incomplete", "cancelled"):
            assert outcome(item, status) == "revised"
            assert "cut off" in upstream.seen[-1].body["input"][-1]["content"]


@pytest.mark.parametrize("kept", [0, 1])
def test_calls_that_share_an_id_are_all_judged_when_the_final_output_omits_some(connect, upstream, kept):
    events = json.loads(json.dumps(RESPONSES.events(together(GOOD, BAD))).replace("call_1_1", "call_1_0"))
    del events[-1]["response"]["output"][kept:]
    upstream.script = [RESPONSES.stream(events), say("No.")]
    received = list(connect(RESPONSES).responses.create(**RESPONSES.request(HISTORY), stream=True))
    assert ("987654" in repr(received), received[-1].response.output_text) == (False, "No.")


def test_a_call_that_only_its_fragments_tell_is_blocked(client, upstream):
    *events, _done, ending = RESPONSES.events(call("purge", only="old"))
    ending["response"]["output"] = []
    upstream.script = [RESPONSES.stream([*events, ending]), say("Which ones?")]
    assert RESPONSES.ask(client, True, ASKED, tools=TOOLS).text == "Which ones?"


def test_a_call_whose_event_spaces_its_arguments_otherwise_is_one_call():
    item = {**CALLS[0], "arguments": '{"only":"old"}'}
    event = {"type": "response.output_item.done", "item": {**item, "arguments": '{"only": "old"}'}}
    assert streamed_items([event], [item]) == [item]


@pytest.mark.parametrize("kind", ["error", "response.failed"])
def test_a_failure_in_a_stream_keeps_the_upstreams_code(connect, upstream, kind):
    error = {"code": "context_length_exceeded", "message": "Too long"}
    opening = RESPONSES.events(GOOD)[0]
    fields = error if kind == "error" else {"response": {**opening["response"], "status": "failed", "error": error}}
    upstream.script = [RESPONSES.stream([opening, {"type": kind, **fields}])]
    with pytest.raises(openai.APIError, match="Too long") as raised:
        RESPONSES.ask(connect(RESPONSES), True, HISTORY)
    assert raised.value.code == error["code"]


@pytest.mark.parametrize("kind", ["additional_tools", "tool_search_output"])
def test_tools_that_the_input_adds_can_be_called(client, upstream, kind):
    upstream.script = [call("purge"), say("No.")]
    listed, found = ({"type": "namespace", "name": "db", "tools": tools} for tools in ([COUNT], [COUNT, PURGE]))
    added = {"type": kind, "tools": [found]}
    assert RESPONSES.ask(client, False, ASKED, tools=[listed], input=[added, *ASKED, added]).calls == [("purge", {})]
