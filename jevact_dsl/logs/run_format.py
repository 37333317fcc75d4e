"""Logs that hold whole runs: jevact's run format, bare message lists, and tau-bench or tau2 results."""

import math
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    StringConstraints,
    ValidationError,
)

from jevact_dsl.conversation import read_request, tool_entries
from jevact_dsl.conversation.fields import kind_of
from jevact_dsl.conversation.formats import is_message
from jevact_dsl.errors import InputError
from jevact_dsl.logs.files import Entry, Problem, place
from jevact_dsl.logs.model import Label, Run, place_of

RUN_FORMAT = 1
# Both benchmarks count a reward this close to 1 as a success.
_FULL_REWARD = 1 - 1e-6
_RUN_KEYS = ("messages", "input", "contents", "traj", "solved", "reward", "reward_info")
_LIST_KEYS = ("simulations", "runs")


def holds_runs(value: Any) -> bool:
    if isinstance(value, dict):
        return any(key in value for key in (*_RUN_KEYS, *_LIST_KEYS))
    return isinstance(value, list) and any(is_message(item) or _is_run(item) for item in value)


def _is_run(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(is_message, value))
    return isinstance(value, dict) and not is_message(value) and any(key in value for key in _RUN_KEYS)


def runs_in_entry(entry: Entry, conversations: bool) -> Iterator[Run | Problem]:
    origin = place(entry.file, entry.line)
    several, shared = _listed_runs(entry.value)
    for number, record in [(0, entry.value)] if several is None else enumerate(several, 1):
        try:
            yield _run(record, shared, f"{origin}#{number}" if number else origin, conversations)
        except InputError as error:
            yield Problem(entry.file, entry.line, f"run {number}: {error}" if number else str(error))


def _listed_runs(value: Any) -> tuple[list[Any] | None, dict[str, Any]]:
    """The runs of a value that lists several, and the fields that they inherit from it."""
    if isinstance(value, list) and not any(map(is_message, value)) and (not value or any(map(_is_run, value))):
        return value, {}
    for key in _LIST_KEYS if isinstance(value, dict) and "messages" not in value else ():
        if isinstance(value.get(key), list):
            return value[key], {name: value[name] for name in ("info", "agent", "now", "run_format") if name in value}
    return None, {}


class _LabelFields(BaseModel):
    message: NonNegativeInt
    call: NonNegativeInt | None = None
    tool: str | None = None
    label: Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True)]


def _either(*names: str | AliasPath) -> Any:
    return Field(validation_alias=AliasChoices(*names))


def _without_point(value: Any) -> Any:
    """A data frame writes task 7 as 7.0, and it must still pair with task 7 of another log."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


_Name = Annotated[str | None, BeforeValidator(_without_point)]


class _RunFields(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)

    id: _Name = None
    task: Annotated[_Name, _either("task_id", "task")] = None
    agent: Annotated[str | None, _either("agent", AliasPath("info", "agent_info", "llm"))] = None
    domain: Annotated[str | None, _either("domain", AliasPath("info", "environment_info", "domain_name"))] = None
    solved: bool | None = None
    reward: Annotated[float | None, _either("reward", AliasPath("reward_info", "reward"))] = None
    trial: int | None = None
    only_last: bool = False
    labels: list[_LabelFields] | None = None
    started: Annotated[Any, _either("start_time", "timestamp")] = None


def _run(record: Any, shared: dict[str, Any], origin: str, conversations: bool) -> Run:
    if not isinstance(record, dict | list):
        raise InputError(f"a run must be an object or a list of messages, not {kind_of(record)}")
    given = record if isinstance(record, dict) else {"messages": record}
    record = {key: value for key, value in {**shared, **given}.items() if not _is_missing(value)}
    fields = _fields(record)
    if "traj" in record:
        record["messages"] = record["traj"]
    messages = read_request(record, "the run").messages if conversations else []
    times = () if record.get("now") is not None else _times(messages, fields.started)
    run = Run(
        id=fields.id or origin,
        task=fields.task,
        agent=fields.agent,
        solved=fields.reward >= _FULL_REWARD if fields.solved is None and fields.reward is not None else fields.solved,
        messages=messages,
        labels=tuple(Label(label.message, label.call, label.tool, label.label) for label in fields.labels or ()),
        now=next((time for time in (record.get("now"), fields.started, *times[:1]) if time is not None), None),
        context=record.get("context"),
        trial=fields.trial,
        domain=fields.domain,
        origin=origin,
        times=times,
        only_last=fields.only_last,
        tools=tuple(tools) if isinstance(tools := tool_entries(record), list) else (),
    )
    if conversations:
        # This also reads the conversation, so that a fault in it is this run's problem.
        _check_labels(run)
    return run


def _is_missing(value: Any) -> bool:
    """A data frame writes NaN, and a spreadsheet nothing, where a run lacks a field."""
    return value is None or value == "" or (isinstance(value, float) and not math.isfinite(value))


def _fields(record: dict[str, Any]) -> _RunFields:
    if record.get("run_format", RUN_FORMAT) != RUN_FORMAT:
        raise InputError(f"`run_format` is not {RUN_FORMAT}, so the run may be from a newer jevact; upgrade to read it")
    if is_message(record) and "messages" not in record:
        raise InputError("the run has no `messages`; it is one message, and a run's messages go in one list")
    try:
        return _RunFields.model_validate(record)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"`{'.'.join(map(str, first['loc']))}`: {first['msg']}") from None


def _times(messages: list[Any], started: Any) -> tuple[Any, ...]:
    """Each message's timestamp, or the last one before it."""
    stamps = [message.get("timestamp") if isinstance(message, dict) else None for message in messages]
    first = next(filter(None, stamps), None)
    if first is None:
        return ()
    latest = started or first
    return tuple(latest := stamp or latest for stamp in stamps)


def _check_labels(run: Run) -> None:
    """A label on the wrong call would spoil every figure without a sign."""
    proposals: dict[tuple[int, int | None], str | None] = {}
    for turn in run.conversation.turns:
        proposals |= {place_of(turn, call): call.name for call in turn.calls}
        proposals |= {place_of(turn, None): None} if turn.role == "agent" and turn.text else {}
    labelled = set()
    for label in run.labels:
        place = label.message, label.call
        subject = f"message {label.message}" if label.call is None else f"call {label.call} in message {label.message}"
        if label.message >= len(run.messages):
            raise InputError(f"a label is for message {label.message}, but the run has {len(run.messages)} messages")
        if place not in proposals or label.tool not in (None, proposals[place]):
            advice = "; a call's label needs `call`" if label.call is None else ""
            raise InputError(f"the label of {subject} matches no call or text of the agent there{advice}")
        if place in labelled:
            raise InputError(f"{subject} has two labels")
        labelled.add(place)
