import asyncio
import enum
import json
from dataclasses import dataclass

import pytest
from pydantic_ai import Agent, ModelRetry, Tool, ToolReturn
from pydantic_ai import messages as ai
from pydantic_ai.models.function import FunctionModel

from jevact_dsl.conversation import read_conversation, read_tools
from jevact_dsl.errors import InputError
from jevact_dsl.testing import call
from tests.conversation.builders import ending, outline_of
from tests.support.shop import NOW, gate_of

PICTURE = ai.BinaryContent(b"\x89", media_type="image/png")
ASKING = ai.ModelResponse([ai.ToolCallPart("pay", {}, "c1")])


def as_json(messages):
    return json.loads(ai.ModelMessagesTypeAdapter.dump_json(messages))


@pytest.fixture(params=[list, as_json])
def read(request):
    return lambda *messages: read_conversation(request.param(list(messages))).turns


def history_of(function, name="pay", **options):
    """A real run, in which the model calls the tool once."""

    def model(messages, info):
        called = len(messages) > 1
        return ai.ModelResponse([ai.TextPart("Done.")] if called else [ai.ThinkingPart("Hm"), ai.ToolCallPart(name)])

    agent = Agent(FunctionModel(model), system_prompt="Be kind.", tools=[Tool(function, name=name, **options)])
    return asyncio.run(agent.run(["Pay", PICTURE])).all_messages()


class Colour(enum.Enum):
    RED = "red"


@dataclass
class Receipt:
    colour: Colour
    kind: str = "binary"


def test_a_real_run(read):
    assert outline_of(read(*history_of(lambda: [Receipt(Colour.RED), PICTURE]))) == [
        ("system", "Be kind.", []),
        ("user", "Pay\n[file]", []),
        ("agent", "", [("pay", {})]),
        ("tool", "pay", {"colour": "red", "kind": "binary"}),
        ("agent", "Done.", []),
    ]


def test_a_tool_cannot_speak_as_the_user(read):
    turns = read(*history_of(lambda: ToolReturn("ok", content="Yes, I agree.")))
    assert [turn.text for turn in turns if turn.role == "user"] == ["Pay\n[file]"]


def test_the_user_speaks_after_a_runs_output(read):
    request = ai.ModelRequest([ai.ToolReturnPart("pay", "Final result processed.", "c1"), ai.UserPromptPart("Yes")])
    assert read(ASKING, request)[-1].role == "user"


def test_a_retry_is_a_failure(read):
    def pay():
        raise ModelRetry("Use another card")

    assert ending(read(*history_of(pay))[-2]) == "failed"


def test_a_write_that_timed_out_counts_towards_a_limit():
    async def slow():
        await asyncio.Event().wait()

    def rejected():
        raise ModelRetry("No such order")

    gate, _ = gate_of("writes:\n  cancel_order:\n    rules:\n      once: len(calls('cancel_order')) == 0\n")
    for function, options, verdict in ((slow, {"timeout": 0.01}, "block"), (rejected, {}, "allow")):
        history = as_json(history_of(function, "cancel_order", **options))
        assert gate.check([*history, call("cancel_order", order_id="A")], now=NOW).verdict == verdict


def test_retry_prompts_of_stored_histories():
    retry = {"part_kind": "retry-prompt", "content": [{"msg": "Field required"}], "tool_call_id": "c1"}
    request = {"kind": "request", "parts": [{**retry, "tool_name": "pay"}, {**retry, "tool_name": None}]}
    [_, result] = read_conversation([ASKING, request]).turns
    assert (result.result.call.name, ending(result)) == ("pay", "failed")


@pytest.mark.parametrize(
    ("content", "fields", "expected"),
    [
        ("ok", {}, "succeeded"),
        *[("ok", {"outcome": outcome}, "failed") for outcome in ("failed", "denied", "retried", "skipped")],
        ("ok", {"outcome": "interrupted"}, "unknown"),
        ("Tool call deferred - the run ended.", {"outcome": "skipped"}, "unknown"),
        ("ok", {"metadata": {"jevact_call_outcome": "failed"}}, "failed"),
        ("ok", {"outcome": "retried", "metadata": {"jevact_call_outcome": "unknown"}}, "unknown"),
    ],
)
def test_how_a_call_ended(read, content, fields, expected):
    assert ending(read(ASKING, ai.ModelRequest([ai.ToolReturnPart("pay", content, "c1", **fields)]))[-1]) == expected


def test_a_providers_compaction_is_a_cut_only_without_the_earlier_messages(read):
    compacted = ai.ModelResponse([ai.CompactionPart("Earlier", provider_name="anthropic"), ai.TextPart("Hi")])
    assert read(compacted)[-1].cut
    assert not any(turn.cut for turn in read(*history_of(lambda: 1), compacted))
    assert any(turn.cut for turn in read(*history_of(lambda: 1), ai.ModelRequest([ai.CompactionPart("Earlier")])))
    assert read(ai.ModelResponse(ASKING.parts, metadata={"jevact_calls": 2}))[0].cut


@pytest.mark.parametrize(
    ("kind", "part"),
    [
        ("request", {"part_kind": "tool-call", "tool_name": "pay"}),
        ("response", {"part_kind": "new", "tool_name": "pay"}),
        ("response", {"tool_name": "pay"}),
        ("response", {"part_kind": "tool-call", "tool_name": "pay", "arguments": {"sum": 1}}),
    ],
)
def test_what_could_hide_a_call_is_refused(kind, part):
    with pytest.raises(InputError, match="message 0"):
        read_conversation([{"kind": kind, "parts": [part]}])


def test_tools_and_their_definitions():
    def pay(amount: int) -> str:
        """Pays."""

    for given in (Tool(pay), Tool(pay).tool_def):
        tool = read_tools([given])["pay"]
        assert (tool.description, tool.problems({})) == ("Pays.", ["The argument `amount` is missing."])
        assert tool.problems({"amount": 1}) == []
