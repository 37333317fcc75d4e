"""jevact's own turns as JSON, in which the gate saves a proposal. A change here must still read the saved files.

No provider's format can say all that a turn holds, such as which call a result answers once that call was recalled from
memory. Rules also read the indexes of messages, so each turn is written at the index that its message had.
"""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, ValidationError

from jevact_dsl import limits
from jevact_dsl.conversation.arguments import read_arguments
from jevact_dsl.conversation.fields import well_formed
from jevact_dsl.conversation.formats.base import TURN_KEY
from jevact_dsl.conversation.model import Role, ToolCall, ToolResult, Turn
from jevact_dsl.conversation.results import copy_of_value
from jevact_dsl.errors import InputError

_Text = Annotated[str, AfterValidator(well_formed)]


class _Fields(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _Call(_Fields):
    name: _Text
    id: _Text = ""
    arguments: Any = None
    problem: _Text | None = None
    raw_arguments: _Text = ""
    messages_back: NonNegativeInt = 0


class _Answered(_Fields):
    turns_back: PositiveInt
    call: NonNegativeInt = 0


class _Result(_Fields):
    answers: _Answered | None = None
    value: Any = None
    """The turn's text, if it is left out."""
    flagged: bool = False
    running: bool = False
    timed_out: bool = False
    id: _Text = ""


class _Turn(_Fields):
    role: Role
    text: _Text = ""
    calls: list[_Call] = Field(default_factory=list, max_length=limits.CALLS_IN_A_MESSAGE)
    result: _Result | None = None
    cut: bool = False
    messages_back: NonNegativeInt = 0
    """A turn may span several messages, and is written at the last of them."""


def read_turn(fields: Any, message: int, earlier: Sequence[Turn]) -> Turn:
    try:
        turn = _Turn.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"`{'.'.join(map(str, [TURN_KEY, *first['loc']]))}`: {first['msg']}") from None
    if (turn.calls and turn.role != "agent") or (turn.result is None) == (turn.role == "tool"):
        raise InputError("only an agent's turn has `calls`, and just a tool's has a `result`")
    calls = tuple(_read_call(call, message, index) for index, call in enumerate(turn.calls))
    result = None if turn.result is None else _read_result(turn.result, turn.text, earlier)
    return Turn(turn.role, turn.text, message - turn.messages_back, calls, result, turn.cut)


def _read_call(call: _Call, message: int, index: int) -> ToolCall:
    arguments, problem, raw = ({}, call.problem, call.raw_arguments) if call.problem else read_arguments(call.arguments)
    return ToolCall(call.name, call.id, arguments, problem, raw, message - call.messages_back, index)


def _read_result(result: _Result, text: str, earlier: Sequence[Turn]) -> ToolResult:
    try:
        call = None if result.answers is None else earlier[-result.answers.turns_back].calls[result.answers.call]
    except IndexError:
        raise InputError("its result answers a call that is not there") from None
    value = copy_of_value(result.value) if "value" in result.model_fields_set else text
    return ToolResult(call, value, result.flagged, result.running, result.timed_out, result.id)


def write_turns(turns: Sequence[Turn]) -> list[Any]:
    """Messages that are read as exactly these turns. One that holds no turn, or several, is a list."""
    messages: list[list[Any]] = [[]]
    positions: dict[int, int] = {}
    for position, turn in enumerate(turns):
        last = max([turn.message, *(call.message for call in turn.calls)])
        messages += [[] for _ in range(len(messages), last + 1)]
        positions |= {id(call): position for call in turn.calls}
        here = len(messages) - 1
        fields = {
            "role": turn.role,
            "text": turn.text,
            "calls": [_write_call(call, here) for call in turn.calls],
            "cut": turn.cut,
            "messages_back": here - turn.message,
        }
        written = _without_defaults(fields)
        if result := turn.result:
            turns_back = position - positions[id(result.call)] if result.call else 0
            written["result"] = _write_result(result, turn.text, turns_back)
        messages[-1].append({TURN_KEY: written})
    return [message[0] if len(message) == 1 else message for message in messages]


def _write_call(call: ToolCall, here: int) -> dict[str, Any]:
    fields = {
        "id": call.id,
        "arguments": call.arguments,
        "problem": call.problem,
        "raw_arguments": call.raw_arguments,
        "messages_back": here - call.message,
    }
    return {"name": call.name, **_without_defaults(fields)}


def _write_result(result: ToolResult, text: str, turns_back: int) -> dict[str, Any]:
    fields = {
        "answers": result.call and {"turns_back": turns_back, "call": result.call.index},
        "flagged": result.flagged,
        "running": result.running,
        "timed_out": result.timed_out,
        "id": result.id,
    }
    return _without_defaults(fields) | ({} if result.value == text else {"value": result.value})


def _without_defaults(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value}
