import pytest
from anthropic.types import Message, TextBlock, ToolUseBlock
from openai.types.chat import ChatCompletionMessage
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage

from jevact_dsl.conversation import read_conversation, read_request, reply_like
from jevact_dsl.errors import InputError
from tests.conversation.builders import agent, call_item, calling, chat_call, text_part, tool_use, user

CHAT = calling(chat_call("pay"), text="Paying.")
ANTHROPIC = {
    **agent([tool_use("pay", {})]),
    **{"id": "m", "model": "m", "type": "message", "stop_reason": "tool_use"},
    "usage": {"input_tokens": 1, "output_tokens": 2},
}
PROPOSALS = [
    CHAT,
    [CHAT],
    ChatCompletionMessage(**CHAT),
    agent([tool_use("pay", {})]),
    agent([ToolUseBlock(**tool_use("pay", {}))]),
    ANTHROPIC,
    Message(**ANTHROPIC),
    call_item("pay"),
    [{"type": "reasoning"}, call_item("pay")],
    (call_item("pay"),),
    [ResponseFunctionToolCall(**call_item("pay"))],
]


@pytest.mark.parametrize("proposal", PROPOSALS)
def test_a_reply_has_the_proposals_type_and_only_the_text(proposal):
    before = repr(proposal)
    reply = reply_like(proposal, "Sorry.")
    [turn] = read_conversation([reply]).turns
    assert (turn.role, turn.text, turn.calls) == ("agent", "Sorry.", ())
    assert type(reply) is type(proposal)
    assert repr(proposal) == before


def test_replies_are_valid_for_their_api():
    assert reply_like(CHAT, "No.") == agent("No.")
    assert reply_like(agent([tool_use("pay", {})]), "No.") == agent([text_part("No.")])
    ResponseOutputMessage.model_validate(reply_like([call_item("pay")], "No.")[0])
    assert isinstance(reply_like(PROPOSALS[-1], "No.")[0], ResponseOutputMessage)
    message = reply_like(Message(**ANTHROPIC), "No.")
    assert message.content == [TextBlock(type="text", text="No.")]
    assert (message.stop_reason, message.usage.output_tokens) == ("end_turn", 2)
    assert Message(**reply_like(ANTHROPIC, "No.")).model_dump() == message.model_dump()


def test_a_request_is_a_list_or_an_object():
    assert read_request([user("Hi")]) == ([user("Hi")], None, None)
    assert read_request({"messages": [], "now": "noon", "context": {"a": 1}}) == ([], "noon", {"a": 1})
    assert read_request({"input": "Hi", "output": [call_item("pay")]}).messages == [user("Hi"), call_item("pay")]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("Hi", "not text"),
        ({"turns": []}, "no `messages`"),
        ({"messages": {}}, "must be a list"),
        ({"messages": [], "input": []}, "both"),
        ({"messages": [], "contents": []}, "both"),
        ({"contents": [], "candidates": [{}, {}]}, "several `candidates`"),
    ],
)
def test_unusable_requests(data, cause):
    with pytest.raises(InputError, match=cause):
        read_request(data)
