import copy
import typing

import pytest
from anthropic.types import Message
from hypothesis import given, settings
from hypothesis import strategies as st
from openai.types.chat import ChatCompletionMessage
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputItem, ResponseOutputMessage

from jevact_dsl import limits
from jevact_dsl.conversation import FEEDBACK_HEADER, feedback_message, read_conversation
from jevact_dsl.errors import InputError
from tests.conversation import builders as b
from tests.conversation.builders import agent, call_item, calling, chat_call, text_part, tool, tool_use, user

ORDER = '{"order": "A1"}'
FOUND = '{"total": 5}'


def turns(*messages):
    return read_conversation(messages).turns


def outline(*messages):
    return b.outline_of(turns(*messages))


def answered(*messages):
    return [turn.result.call and turn.result.call.name for turn in turns(*messages) if turn.result]


class Dumps:
    def __init__(self, fields):
        self.fields = fields

    def model_dump(self):
        return copy.deepcopy(self.fields)


CHAT = calling(chat_call("get", ORDER), text="One moment.")
BLOCKS = [{"type": "thinking", "thinking": "Hm.", "signature": "s"}, text_part("One moment.")]
ANTHROPIC = agent([*BLOCKS, tool_use("get", {"order": "A1"})])
TAU2 = calling({"id": "", "name": "get", "arguments": {"order": "A1"}, "requestor": "assistant"}, text="One moment.")
TAU2_RESULT = {"role": "tool", "id": "", "content": FOUND, "requestor": "assistant", "error": False}
SPELLINGS = {
    "chat": [CHAT, tool(FOUND)],
    "chat parts": [{**CHAT, "content": [text_part("One moment.")]}, tool([text_part(FOUND)])],
    "chat object": [ChatCompletionMessage(**CHAT), tool(FOUND)],
    "model_dump": [Dumps(CHAT), Dumps(tool(FOUND))],
    "legacy": [
        {**agent("One moment."), "function_call": {"name": "get", "arguments": ORDER}},
        {"role": "function", "name": "get", "content": FOUND},
    ],
    "responses": [{"type": "reasoning"}, b.message_item("One moment."), call_item("get", ORDER), b.output_item(FOUND)],
    "responses, short": [agent("One moment."), call_item("get", ORDER), b.output_item(FOUND)],
    "responses, appended": [[b.message_item("One moment."), call_item("get", ORDER)], b.output_item(FOUND)],
    "responses objects": [
        ResponseOutputMessage(**b.message_item("One moment.")),
        ResponseFunctionToolCall(**call_item("get", ORDER)),
        b.output_item([{"type": "input_text", "text": FOUND}]),
    ],
    "anthropic": [ANTHROPIC, user([b.tool_result(FOUND)])],
    "anthropic object": [
        Message(**ANTHROPIC, id="m", model="m", type="message", usage={"input_tokens": 1, "output_tokens": 1}),
        user([b.tool_result([text_part(FOUND)])]),
    ],
    "tau-bench": [{**CHAT, "function_call": None}, tool(FOUND, name="get")],
    "tau2": [TAU2, TAU2_RESULT],
    "tau2, several results": [TAU2, {"role": "tool", "tool_messages": [TAU2_RESULT]}],
    "tau2, the user's tools": [
        TAU2,
        TAU2_RESULT,
        {"role": "user", "tool_calls": [{"name": "reboot", "arguments": {}, "requestor": "user"}]},
        {**TAU2_RESULT, "requestor": "user"},
    ],
}


@pytest.mark.parametrize("messages", SPELLINGS.values(), ids=SPELLINGS)
def test_every_format_has_the_same_normal_form(messages):
    assert outline({"role": "developer", "content": "Help."}, user("Hi"), *messages) == [
        ("system", "Help.", []),
        ("user", "Hi", []),
        ("agent", "One moment.", [("get", {"order": "A1"})]),
        ("tool", "get", {"total": 5}),
    ]


def test_indexes_are_those_of_the_callers_list():
    hidden = {"role": "tool", "requestor": "user"}
    _, proposal = turns(user("Hi"), hidden, {"type": "reasoning"}, call_item("a"), call_item("b", id="c2"))
    assert proposal.message == 2
    assert [(call.message, call.index) for call in proposal.calls] == [(3, 0), (4, 1)]


def test_a_later_assistant_message_does_not_hide_unanswered_calls():
    assert outline(calling(chat_call("pay")), agent("Done.")) == [("agent", "Done.", [("pay", {})])]
    assert outline(agent("Hello."), agent("Anyone?")) == [("agent", "Hello.", []), ("agent", "Anyone?", [])]


@given(st.lists(b.messages, max_size=3), st.lists(b.proposals, min_size=1, max_size=5))
def test_the_last_turn_holds_every_call_that_the_caller_would_run(history, proposal):
    expected = sum(count for _, count in proposal)
    last = turns(*history, user("Go on"), *(message for messages, _ in proposal for message in messages))[-1]
    assert len(last.calls) == expected


def test_results_pair_by_id_then_order_then_name():
    def pair(*ids):
        return calling(*(chat_call(name, id=id) for name, id in zip("ab", ids, strict=True)))

    assert answered(pair("1", "2"), tool("", "2"), tool("", 1)) == ["b", "a"]
    assert answered(pair("", ""), tool("", ""), tool("", ""), tool("", "")) == ["a", "b", None]
    assert answered(pair("x", "x"), tool("", "x", name="b"), tool("", "x")) == ["b", "a"]
    assert answered(pair("1", "2"), tool("", "3")) == [None]


def test_a_repeated_id_belongs_to_the_latest_turn():
    abandoned = [calling(chat_call("old")), user("Wait")]
    assert answered(*abandoned, calling(chat_call("new")), tool(""), tool("")) == ["new", None]


def test_a_running_call_has_several_results_even_after_other_turns():
    progress = user([b.tool_result("1%", status="running")])
    found = turns(agent([tool_use("slow", {})]), progress, agent("Working."), user([b.tool_result("ok")]))
    assert [(t.result.call.name, t.result.running) for t in found if t.result] == [("slow", True), ("slow", False)]
    assert [turn.message for turn in found] == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("item", "name", "arguments"),
    [
        (calling({"id": "c", "type": "custom", "custom": {"name": "sql", "input": "DROP"}}), "sql", {"input": "DROP"}),
        ({"type": "custom_tool_call", "call_id": "c", "name": "sql", "input": "{"}, "sql", {"input": "{"}),
        (b.shell_item(), "shell", {"commands": ["ls"]}),
        ({"type": "local_shell_call", "action": {"command": ["ls"]}}, "local_shell", {"command": ["ls"]}),
        ({"type": "apply_patch_call", "operation": {"path": "a"}}, "apply_patch", {"path": "a"}),
        ({"type": "computer_call", "action": {"type": "click"}}, "computer", {"type": "click"}),
        ({"type": "computer_call", "actions": [{"type": "click"}]}, "computer", {"actions": [{"type": "click"}]}),
        ({"type": "mcp_approval_request", "id": "r", "name": "pay", "arguments": ORDER}, "pay", {"order": "A1"}),
        (agent([{**tool_use("pay", {}), "type": "mcp_tool_use"}]), "pay", {}),
    ],
)
def test_whatever_can_write_is_a_call(item, name, arguments):
    assert outline(item) == [("agent", "", [(name, arguments)])]


def test_calls_that_the_provider_ran_are_history():
    remote = [
        {**tool_use("get", {}, "h"), "type": "mcp_tool_use"},
        {**b.tool_result("5", "h"), "type": "mcp_tool_result"},
    ]
    expected = [("agent", "", [("get", {})]), ("tool", "get", 5), ("agent", "", [("pay", {})])]
    assert (
        outline(call_item("pay"), b.mcp_call("get", "5"), {"type": "web_search_call", "action": {"q": 1}}) == expected
    )
    assert (
        outline(agent([tool_use("pay", {}), *remote, {**tool_use("web", {}), "type": "server_tool_use"}])) == expected
    )


def test_an_approval_request_is_answered_by_its_call_or_its_denial():
    request = {"type": "mcp_approval_request", "id": "r", "name": "pay", "arguments": "{}"}
    response = {"type": "mcp_approval_response", "approval_request_id": "r"}
    denied = turns(request, {**response, "approve": False})[-1].result
    assert (denied.call.name, denied.flagged) == ("pay", True)
    assert outline(request, {**response, "approve": True}, b.mcp_call("pay", "5", approval_request_id="r")) == [
        ("agent", "", [("pay", {})]),
        ("tool", "pay", "The call was approved."),
        ("tool", "pay", 5),
        ("agent", "", []),
    ]


def test_every_output_item_of_the_installed_sdk_is_known():
    [union, _] = typing.get_args(ResponseOutputItem)
    for model in typing.get_args(union):
        [kind] = typing.get_args(model.model_fields["type"].annotation)
        assert turns(user("Hi"), {"type": kind, "role": "assistant", "name": "n"})[0].text == "Hi"


def test_what_counts_as_the_user_speaking():
    def roles(content):
        return [(turn.role, turn.text) for turn in turns(user(content))]

    assert roles([{"type": "image_url", "image_url": {"url": "u"}}]) == [("user", "[image]")]
    assert roles([text_part("This"), {"type": "document", "source": {}}]) == [("user", "This\n[file]")]
    assert roles([b.tool_result("ok")]) == [("tool", "ok")]
    assert roles([b.tool_result("ok"), text_part("Stop")]) == [("tool", "ok"), ("user", "Stop")]
    assert roles(None) == [("user", "")]
    assert roles("half \ud83d") == [("user", "half \ufffd")]


def test_a_refusal_is_the_agents_text():
    assert turns({"role": "assistant", "refusal": "No."})[0].text == "No."
    assert turns(agent([{"type": "refusal", "refusal": "No."}]))[0].text == "No."


def test_feedback_is_never_the_users_words_and_is_no_disguise():
    feedback = feedback_message("Ask first.")["content"]
    assert outline(user(feedback)) == [("system", f"{FEEDBACK_HEADER}\nAsk first.", [])]
    assert [turn.role for turn in turns(user([text_part("yes"), text_part(feedback)]))] == ["user", "system"]
    assert [turn.role for turn in turns(calling(chat_call("pay"), text=feedback), tool(feedback))] == ["agent", "tool"]


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ({"role": "robot", "content": "x"}, "role 'robot' is unknown"),
        ({"content": "x"}, "no `role`"),
        ("hello", "must be an object, not text"),
        (user(5), "`content` must be text"),
        ({"role": "assistant", "parts": [{"type": "tool_call", "name": "pay"}]}, "unknown role 'assistant'"),
        ({"role": "assistant", "content": "x", "parts": [{"type": "tool_call"}]}, "'parts'"),
        ({"role": "user", "text": "yes"}, "'text'"),
        ({**agent("x"), "toolCalls": [chat_call("pay")]}, "'toolCalls'"),
        ({**agent("x"), "invalid_tool_calls": [{"name": "pay"}]}, "'invalid_tool_calls'"),
        ({**agent("x"), "additional_kwargs": {"tool_calls": [chat_call("pay")]}}, "additional_kwargs"),
        (agent([text_part("x"), {"toolUse": {"name": "pay"}}]), "has no `type`"),
        (agent([{"type": "tool-call", "toolName": "pay"}]), "'tool-call'"),
        (agent([{"type": "new", "name": "pay", "input": {}}]), "'new'"),
        (agent([b.tool_result("yes")]), "'tool_result' in an assistant"),
        (user([tool_use("pay", {})]), "'tool_use' in a user"),
        ({**user("x"), "tool_calls": [chat_call("pay")]}, "role is 'user', not 'assistant'"),
        ({"type": "ai", "tool_calls": [{"name": "pay"}]}, "not 'message'"),
        ({"type": "wire_transfer_call"}, "'wire_transfer_call' is unknown"),
        ({"type": "item_reference", "id": "fc_1"}, "pass the item itself"),
        ({"type": "compaction", **agent([tool_use("pay", {})])}, "not 'message'"),
        ({"type": "reasoning", **agent([tool_use("pay", {})])}, "not 'message'"),
        (calling(chat_call(" ")), "no name"),
        (calling({"type": "tool_call", "name": "pay"}), "'tool_call' is unknown"),
        (calling({"name": "pay", "args": {"sum": 1}}), "under `args`"),
        (calling({**chat_call("pay"), "arguments": ORDER}), "beside `function`"),
        (calling({**chat_call("get"), "name": "pay"}), "beside `function`"),
        (calling({**chat_call("get"), "custom": {"name": "pay"}}), "both"),
        ({"role": "assistant", "tool_calls": chat_call("pay")}, "must be a list"),
        (calling(*[chat_call("pay")] * (limits.CALLS_IN_A_MESSAGE + 1)), "limit of 256"),
    ],
)
def test_what_is_not_understood_is_refused_by_index(message, cause):
    with pytest.raises(InputError, match=r"^message 1: ") as raised:
        turns(user("Hi"), message)
    assert cause in str(raised.value)


def test_errors_do_not_carry_terminal_escapes():
    with pytest.raises(InputError) as raised:
        turns({"role": "\x1b[2J" + "x" * 1000})
    assert "\x1b" not in str(raised.value)
    assert len(str(raised.value)) < 300


def test_limits_and_wrong_containers():
    with pytest.raises(InputError, match="limit is 50,000"):
        read_conversation([user("x")] * (limits.MESSAGES + 1))
    with pytest.raises(InputError, match="limit of 256"):
        read_conversation([call_item("pay")] * (limits.CALLS_IN_A_MESSAGE + 1))
    with pytest.raises(InputError, match="must be a list, not an object"):
        read_conversation(user("x"))


@settings(max_examples=300)
@given(st.lists(b.messages, min_size=1, max_size=3), st.data())
def test_any_input_is_read_or_refused_and_never_changed_or_shared(messages, data):
    messages = copy.deepcopy(messages)
    for _ in range(2):
        b.damage(data, messages, b.junk)
    before = copy.deepcopy(messages)
    try:
        found = read_conversation(messages).turns
    except InputError:
        found = ()
    assert messages == before
    values = [[call.arguments for call in turn.calls] + [turn.result and turn.result.value] for turn in found]
    assert not set(map(id, b.containers(values))) & set(map(id, b.containers(messages)))
