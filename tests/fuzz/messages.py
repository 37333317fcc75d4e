"""Fuzzes the message readers: python -m tests.fuzz.messages -max_total_time=60 (needs `pip install atheris`).

The bytes choose well-formed messages, then damage them. A finding is any exception but InputError, a cached reading
that differs from a fresh one, or a normal form that cannot be written as JSON in UTF-8.
"""

import copy
import json
import sys

import atheris

with atheris.instrument_imports(include=["jevact_dsl"]):
    from jevact_dsl.conversation import ConversationCache, read_conversation, read_request, read_tools, reply_like
    from jevact_dsl.errors import InputError

from tests.conversation import builders as b

MCP = {"content": [b.text_part('{"a": 1}')], "structuredContent": {"a": [1.5]}, "isError": False}
MESSAGES = [
    b.user("yes"),
    b.agent("Sure."),
    b.calling(b.chat_call("a", '{"a": [1, {"b": "c"}]}'), b.chat_call("b", id="")),
    b.calling({"id": "", "name": "a", "arguments": {"a": 1}, "requestor": "assistant"}),
    b.calling({"type": "custom", "custom": {"name": "a", "input": "b"}}),
    {"role": "assistant", "function_call": {"name": "a"}, "audio": {"transcript": "b"}},
    {"role": "user", "tool_calls": [{"requestor": "user"}]},
    b.tool(json.dumps(MCP)),
    {"role": "tool", "tool_messages": [b.tool(MCP, id="")]},
    b.agent([b.text_part("a"), b.tool_use("a", {"a": 1, "b": True})]),
    b.agent([{**b.tool_use("a", {}), "type": "mcp_tool_use"}, {**b.tool_result("a"), "type": "mcp_tool_result"}]),
    b.user([b.tool_result([b.text_part("1"), {"type": "image", "source": {}}], status="running"), b.text_part("a")]),
    [b.message_item("a"), b.call_item("a")],
    b.call_item("b", id="s1"),
    b.output_item("[1]", id="s1"),
    b.mcp_call("a", "1"),
    b.shell_item(environment={"type": "container_reference"}),
    {"type": "computer_call", "actions": [{"x": 1}]},
    {"type": "mcp_approval_response", "approval_request_id": "c1", "approve": True},
    {"type": "compaction"},
    {"type": "ai", "content": [b.tool_use("a", {})], "tool_calls": [{"name": "a", "args": {"a": 1}, "id": "c1"}]},
    {"type": "tool", "data": {"content": ["1", b.text_part("2")], "tool_call_id": "c1", "status": "error"}},
    {"lc": 1, "type": "constructor", "id": ["AIMessage"], "kwargs": {"response_metadata": {"jevact_calls": 2}}},
    {"kind": "response", "parts": [{"part_kind": "tool-call", "tool_name": "a", "args": "{}", "tool_call_id": "c1"}]},
    {"kind": "request", "parts": [{"part_kind": "tool-return", "content": [{"a": 1}], "tool_call_id": "c1"}]},
    {"kind": "request", "parts": [{"part_kind": "user-prompt", "content": ["a"]}, {"part_kind": "compaction"}]},
    {"role": "model", "parts": [{"text": "a", "thought": True}, {"functionCall": {"name": "a", "args": {"a": 1}}}]},
    {"role": "user", "parts": [{"function_response": {"name": "a", "response": {"result": MCP}}}, {"text": "a"}]},
    b.agent([{"text": "a"}, {"toolUse": {"toolUseId": "c1", "name": "a", "input": {"a": 1}}}]),
    b.user([{"toolResult": {"toolUseId": "c1", "content": [{"json": {"a": 1}}, {"text": "a"}], "status": "error"}}]),
    {"functionDeclarations": [{"name": "a", "parameters": {"type": "OBJECT", "any_of": [{"minProperties": "1"}]}}]},
    {"name": "a", "parameters": {"type": "object", "properties": {"a": {"anyOf": [{"enum": [1, 2]}, {"$ref": "#"}]}}}},
]
VALUES = [None, True, False, 0, 1, 1.0, float("inf"), 10**5000, "", "\ud800", b"", [], {}, [[]], b.nested(70), *b.WORDS]


def replacement(source, old):
    way = source.ConsumeIntInRange(0, 3)
    if way == 0:
        return copy.deepcopy(source.PickValueInList(VALUES))
    if way == 1:
        return copy.deepcopy(source.PickValueInList(list(b.containers(MESSAGES))))
    text = source.ConsumeUnicode(source.ConsumeIntInRange(0, 12))
    if way == 2 or not isinstance(old, str):
        return text
    cut = source.ConsumeIntInRange(0, len(old))
    return old[:cut] + text + old[cut + source.ConsumeIntInRange(0, 3) :]


def damage(source, messages):
    target = source.PickValueInList(list(b.containers(messages)))
    if isinstance(target, dict):
        key = source.PickValueInList(list(target) if target and source.ConsumeBool() else b.WORDS)
        target[key] = replacement(source, target.pop(key, None))
    elif target:
        position = source.ConsumeIntInRange(0, len(target) - 1)
        target[position] = replacement(source, target[position])


def outcome(read, messages):
    try:
        conversation = read(messages)
    except InputError as error:
        return str(error).encode()
    values = [
        [
            turn.text,
            turn.result and turn.result.value,
            [[c.name, c.id, c.arguments, c.raw_arguments] for c in turn.calls],
        ]
        for turn in conversation.turns
    ]
    json.dumps(values, ensure_ascii=False, allow_nan=False).encode()
    return repr(conversation)


def check_tools(messages):
    for tool in read_tools(messages[-1:]).values():
        tool.problems({"a": {"a": 3}})


def check_one(data):
    source = atheris.FuzzedDataProvider(data)
    cache, messages = ConversationCache(), []
    while source.remaining_bytes() and len(messages) < 12:
        if messages and source.ConsumeBool():
            damage(source, messages)
        else:
            messages.append(copy.deepcopy(source.PickValueInList(MESSAGES)))
        assert outcome(cache.read, messages) == outcome(read_conversation, messages)
    for use in (check_tools, lambda given: read_request(given[-1]), lambda given: reply_like(given[-1], "No.")):
        try:
            use(messages or [None])
        except InputError as error:
            str(error).encode()


if __name__ == "__main__":
    atheris.Setup(sys.argv, check_one)
    atheris.Fuzz()
