import pytest

from jevact_dsl.conversation import read_conversation, read_request, read_tools
from jevact_dsl.errors import InputError
from tests.conversation.builders import agent, chat_call, ending, outline_of, tool_use, user
from tests.conversation.histories import valid_for_bedrock

IMAGE = {"image": {"format": "png", "source": {"bytes": b"x"}}}


def read(*messages):
    return read_conversation(valid_for_bedrock(list(messages))).turns


def call(name, id="c1", **more):
    return {"toolUse": {"toolUseId": id, "name": name, "input": {}, **more}}


def answer(*content, id="c1", **more):
    return {"toolResult": {"toolUseId": id, "content": list(content), **more}}


def test_a_conversation_without_its_reasoning_or_the_providers_tools():
    turns = read(
        user([{"guardContent": {"text": {"text": "Pay"}}}, IMAGE, {"cachePoint": {"type": "default"}}]),
        agent(
            [
                {"reasoningContent": {"reasoningText": {"text": "Hm"}}},
                call("nova_grounding", "h", type="server_tool_use"),
                answer({"text": "Found"}, id="h"),
                {"citationsContent": {"content": [{"text": "On it."}]}},
                call("get"),
                call("pay", "c2"),
            ]
        ),
        user([answer({"json": {"a": 1}}, id="c2"), answer({"text": "5"}), {"text": "Stop"}]),
    )
    assert outline_of(turns) == [
        ("user", "Pay\n[image]", []),
        ("agent", "On it.", [("get", {}), ("pay", {})]),
        ("tool", "pay", {"a": 1}),
        ("tool", "get", 5),
        ("user", "Stop", []),
    ]


@pytest.mark.parametrize(
    ("content", "value"),
    [
        ([{"json": {"a": 1}}, IMAGE], {"a": 1}),
        ([{"json": {"a": 1}}, {"json": {"a": 2}}], [{"a": 1}, {"a": 2}]),
        ([{"text": "a"}, {"text": "b"}], "a\nb"),
        ([IMAGE], "[image]"),
        ([], ""),
    ],
)
def test_what_a_result_holds(content, value):
    assert read(agent([call("get")]), user([answer(*content)]))[-1].result.value == value


@pytest.mark.parametrize(("status", "expected"), [("success", "succeeded"), ("error", "failed"), ("new", "unknown")])
def test_how_a_call_ended(status, expected):
    assert ending(read(agent([call("pay")]), user([answer({"text": "ok"}, status=status)]))[-1]) == expected


@pytest.mark.parametrize(
    "message",
    [
        user([call("pay")]),
        agent([answer({"text": "ok"})]),
        agent([{"text": "Hi", **call("pay")}]),
        agent([{"text": "Hi"}, tool_use("pay", {})]),
        agent([{"functionCall": {"name": "pay"}}]),
        agent([{"SDK_UNKNOWN_MEMBER": {"name": "newToolUse"}}]),
        agent([{"toolUse": {"name": "pay", "arguments": {"sum": 1}}}]),
        {**agent([{"text": "Hi"}]), "toolCalls": [chat_call("pay")]},
        {"output": {"message": agent([call("pay")])}, "stopReason": "tool_use"},
    ],
)
def test_what_could_hide_a_call_is_refused(message):
    with pytest.raises(InputError, match="message 0"):
        read_conversation([message])


def test_a_logged_exchange_has_its_tools_and_ends_with_its_reply():
    spec = {"name": "pay", "inputSchema": {"json": {"type": "object", "required": ["sum"]}}}
    config = {"tools": [{"toolSpec": spec}, {"systemTool": {"name": "web"}}, {"cachePoint": {"type": "default"}}]}
    messages = valid_for_bedrock([user([{"text": "Pay"}])], toolConfig=config)
    body = {"messages": messages, "toolConfig": config, "output": {"message": agent([call("pay")])}}
    assert read(*read_request(body).messages)[-1].calls[0].name == "pay"
    for given in (body, config):
        [tool] = read_tools(given).values()
        assert (tool.name, tool.problems({})) == ("pay", ["The argument `sum` is missing."])
