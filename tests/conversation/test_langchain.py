import json
from typing import Annotated

import pytest
from langchain_core.load import dumpd
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    ChatMessage,
    FunctionMessage,
    HumanMessage,
    RemoveMessage,
    SystemMessage,
    ToolMessage,
    message_to_dict,
)
from langchain_core.tools import InjectedToolArg, StructuredTool, Tool, tool

from jevact_dsl.conversation import read_conversation, read_tools
from jevact_dsl.errors import InputError
from tests.conversation.builders import call_item, chat_call, ending, outline_of, shell_item, tool_use

FORMS = {
    "objects": lambda message: message,
    "model_dump": lambda message: json.loads(json.dumps(message.model_dump())),
    "messages_to_dict": lambda message: json.loads(json.dumps(message_to_dict(message))),
    "dumpd": dumpd,
}


@pytest.fixture(params=FORMS)
def read(request):
    return lambda *messages: read_conversation(list(map(FORMS[request.param], messages))).turns


def asking(content="", arguments=None, **more):
    return AIMessage(content, tool_calls=[{"name": "pay", "args": arguments or {}, "id": "c1"}], **more)


def test_every_kind_of_message(read):
    turns = read(
        SystemMessage("Be kind."),
        HumanMessage(["Pay", {"type": "image", "url": "u"}]),
        asking([{"type": "reasoning", "reasoning": "Hm"}, {"type": "text", "text": "On "}, "it."], {"sum": 1}),
        ToolMessage(
            [{"type": "text", "text": '{"a": 1}', "id": "x"}, {"type": "image", "url": "u"}], tool_call_id="c1"
        ),
        AIMessage("", additional_kwargs={"function_call": {"name": "get", "arguments": "{}"}}),
        FunctionMessage("5", name="get"),
        ChatMessage("Done.", role="assistant"),
    )
    assert outline_of(turns) == [
        ("system", "Be kind.", []),
        ("user", "Pay\n[image]", []),
        ("agent", "On it.", [("pay", {"sum": 1})]),
        ("tool", "pay", {"a": 1}),
        ("agent", "", [("get", {})]),
        ("tool", "get", 5),
        ("agent", "Done.", []),
    ]


@pytest.mark.parametrize(
    ("content", "fields", "expected"),
    [
        ("ok", {}, "succeeded"),
        ("ok", {"status": "error"}, "failed"),
        ("MCP tool 'pay' timed out.", {"status": "error"}, "unknown"),
        ("ok", {"response_metadata": {"jevact_call_outcome": "failed"}}, "failed"),
        ("ok", {"status": "error", "response_metadata": {"jevact_call_outcome": "unknown"}}, "unknown"),
        ("ok", {"status": "error", "response_metadata": {"jevact_call_outcome": "succeeded"}}, "failed"),
    ],
)
def test_how_a_call_ended(read, content, fields, expected):
    assert ending(read(asking(), ToolMessage(content, tool_call_id="c1", **fields))[-1]) == expected


def test_an_mcp_tools_structured_content_is_preferred(read):
    answer = ToolMessage("A pen.", tool_call_id="c1", artifact={"structured_content": {"result": [{"sku": "pen"}]}})
    assert read(asking(), answer)[-1].result.value == [{"sku": "pen"}]


def test_arguments_that_look_like_langchains_own_objects_are_kept(read):
    arguments = {"order": {"lc": 1, "type": "secret"}}
    assert read(asking(arguments=arguments))[0].calls[0].arguments == arguments


@pytest.mark.parametrize(
    "message",
    [
        AIMessage("", invalid_tool_calls=[{"name": "pay", "args": '{"sum": 1', "id": "c1", "error": None}]),
        AIMessageChunk("", tool_call_chunks=[{"name": "pay", "args": '{"sum": 1', "id": "c1", "index": 0}]),
    ],
)
def test_a_call_that_was_cut_off_is_a_call_with_a_problem(read, message):
    [call] = read(message)[0].calls
    assert (call.name, call.problem) == ("pay", "are cut off before the end of the JSON")


@pytest.mark.parametrize(
    "block", [tool_use("pay", {}), call_item("pay"), {"type": "tool_call", "name": "pay", "args": {}, "id": "c1"}]
)
def test_a_call_in_the_content_counts_once(read, block):
    assert [call.name for call in read(asking([block]))[0].calls] == ["pay"]
    assert [call.name for call in read(AIMessage([block]))[0].calls] == ["pay"]


def test_calls_that_langchain_leaves_to_the_application_are_found(read):
    for message in (
        AIMessage([shell_item()]),
        AIMessage([{"type": "non_standard", "value": shell_item()}]),
        AIMessage("", additional_kwargs={"tool_outputs": [shell_item()]}),
    ):
        assert [call.name for call in read(message)[0].calls] == ["shell"]
    raw = {"type": "ai", "content": "", "additional_kwargs": {"tool_calls": [chat_call("pay")]}}
    assert read_conversation([raw]).turns[0].calls[0].name == "pay"


def test_dropped_history_shows(read):
    [summary] = read(HumanMessage("They said yes.", additional_kwargs={"lc_source": "summarization"}))
    assert (summary.role, summary.cut) == ("system", True)
    assert not read(asking(response_metadata={"jevact_calls": 1}))[0].cut
    assert read(asking(response_metadata={"jevact_calls": 2}))[0].cut


@pytest.mark.parametrize(
    "message",
    [
        RemoveMessage(id="1"),
        ChatMessage("x", role="robot"),
        AIMessage([{"type": "wire_call", "name": "pay"}]),
        AIMessage([{"toolUse": {"name": "pay"}}]),
        HumanMessage([tool_use("pay", {})]),
        HumanMessage("x", additional_kwargs={"tool_calls": [chat_call("pay")]}),
    ],
)
def test_what_could_hide_a_call_is_refused(read, message):
    with pytest.raises(InputError, match="message 0"):
        read(message)


def test_tools_have_the_schema_that_the_model_sees():
    @tool
    def pay(amount: int, user: Annotated[str, InjectedToolArg]):
        """Pays."""

    schema = {"type": "object", "properties": {"to": {"type": "string"}}, "required": ["to"]}
    send = StructuredTool(name="send", description="", args_schema=schema, func=print)
    tools = read_tools([pay, send, Tool("echo", print, "Echoes.")])
    assert (tools["pay"].description, tools["pay"].problems({"amount": 1})) == ("Pays.", [])
    assert [tool.problems({}) for tool in tools.values()] == [
        [f"The argument `{name}` is missing."] for name in ("amount", "to", "__arg1")
    ]
