"""The whole conversation of a run of the OpenAI Agents SDK, whatever filters and limits hide from the model."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from inspect import signature
from typing import Any

from agents import (
    ItemHelpers,
    ModelResponse,
    RunContextWrapper,
    RunItem,
    RunState,
    ToolApprovalItem,
    ToolCallOutputItem,
)
from pydantic_core import from_json, to_jsonable_python

from jevact_dsl.conversation.fields import require_object
from jevact_dsl.integrations.evidence import HISTORY_CUT, CallOutcome, Execution

Item = dict[str, Any]
_Key = tuple[Any, ...]

_STATUSES = {CallOutcome.FAILED: "incomplete", CallOutcome.UNKNOWN: "in_progress"}
"""How an output item records its outcome. The API defines these values, so a stored session stays valid input."""

_FIELDS: dict[CallOutcome, Item] = {
    CallOutcome.SUCCEEDED: {},
    CallOutcome.FAILED: {"is_error": True},
    CallOutcome.UNKNOWN: {"status": "timeout"},
}
"""How the gate is told an outcome."""

_OUTCOMES = {status: outcome for outcome, status in _STATUSES.items()}
_OUTPUT = "function_call_output"
# A limit of None would mean the session's own.
_EVERY_ITEM = 2**31 - 1
_SESSION_METHODS = ("get_items", "add_items", "pop_item", "clear_session")
# How `Handoff.get_transfer_message` begins. A hand-off succeeds without any tool running.
_TRANSFERRED = '{"assistant":'


class ToolCall(Execution):
    """Follows one function call, whose failures the SDK turns into text that looks like a result."""

    reported_failure = False
    returned: Any = None
    mcp_content: Any = None

    def started(self) -> None:
        self.reported_failure = False
        super().started()

    def failed(self, error: BaseException | str | None = None) -> None:
        self.reported_failure = True
        super().failed(error)

    def final_outcome(self, output: Any) -> CallOutcome:
        """`output` is what the model is about to be told."""
        if self.outcome is None:
            # The tool never started: a person or a guardrail rejected the call, or there is no such tool.
            transferred = isinstance(output, str) and output.startswith(_TRANSFERRED)
            return CallOutcome.SUCCEEDED if transferred else CallOutcome.FAILED
        if self.outcome is CallOutcome.SUCCEEDED and output is not self.returned:
            # The tool ran, and an output guardrail rejected its result.
            return CallOutcome.UNKNOWN
        return self.outcome


@dataclass(frozen=True, slots=True)
class SavedRun:
    """What a `RunState` has of the run so far."""

    input: Any
    items: Sequence[RunItem]
    responses: Sequence[ModelResponse]


class RunHistory:
    """Grows with each turn of one run, and loses nothing when the SDK cuts the model's input."""

    def __init__(self, run_input: Any, session: Any, saved: SavedRun | None) -> None:
        self.calls: defaultdict[str, ToolCall] = defaultdict(ToolCall)
        self._saved = saved or SavedRun([], [], [])
        self._run_input = run_input
        self._session = session
        self._items: list[Item] = []
        self._previous_input: Counter[_Key] | None = None
        self._finished: dict[str, tuple[Item, Item]] = {}

    @property
    def session_id(self) -> str | None:
        """None for a session that picks its items by the run's context, since users may then share its id."""
        session = self._session
        while hasattr(session, "underlying_session"):
            session = session.underlying_session
        return None if session is None or _takes_context(session) else session.session_id or None

    def add_result(self, call: Any, item: Item, output: Any, *, has_schema: bool) -> None:
        """Marks a function call's output `item` with its outcome, and keeps the real result for the next turn."""
        call = _as_item(call)
        followed = self.calls[call["call_id"]]
        outcome, value = followed.final_outcome(output), item["output"]
        if outcome is not CallOutcome.SUCCEEDED:
            item["status"] = _STATUSES[outcome]
        elif followed.mcp_content is not None:
            value = {"structuredContent": followed.mcp_content}
        elif isinstance(value, str) and not has_schema:
            # Without an output schema, the text is only `str(output)`.
            value = _as_json_value(output, value)
        result = {"type": _OUTPUT, "call_id": call["call_id"], "output": value, **_FIELDS[outcome]}
        self._finished[call["call_id"]] = call, result

    async def at_turn(self, model_input: Sequence[Any], context: Any) -> list[Item]:
        """What the gate reads at a turn. `model_input` is the SDK's, before the run's input filter."""
        items = list(map(_as_item, model_input))
        keys = Counter(map(_key, items))
        if self._previous_input is None:
            self._items = self._with_values(await self._opening(items, context))
        else:
            self._items += self._news(items, self._previous_input, was_cut=bool(self._previous_input - keys))
        self._previous_input = keys
        self._finished.clear()
        return list(self._items)

    async def at_pause(self, context: Any) -> tuple[list[Item], list[Any], set[str]]:
        """The history before a saved state's last response, that response's items, and its calls that have run."""
        saved = self._saved
        generated = [item.to_input_item() for item in saved.items if not isinstance(item, ToolApprovalItem)]
        given = map(_as_item, [*ItemHelpers.input_to_new_input_list(saved.input), *generated])
        items = self._with_values(await self._opening(list(given), context))
        message = list(saved.responses[-1].output) if saved.responses else []
        # The response and what came of it are the last items with these keys.
        unmatched = Counter(_key(_as_item(item)) for item in message)
        while items and (unmatched[key := _key(items[-1])] or _answers(items[-1], message)):
            unmatched[key] -= 1
            items.pop()
        results = [item for item in map(_as_item, generated) if _answers(item, message)]
        return items, message, {item["call_id"] for item in results if item.get("status") != "incomplete"}

    def _with_values(self, items: list[Item]) -> list[Item]:
        """Has this run's results as the values that the tools returned, where the input has only their text."""
        results = [item for item in self._saved.items if isinstance(item, ToolCallOutputItem)]
        values = {item.call_id: item.output for item in results}
        finished = {call_id: result for call_id, (_, result) in self._finished.items()}
        read = []
        for item in map(_with_outcome, reversed(items)):
            if item.get("type") == _OUTPUT:
                # Popped, since an earlier run may have used the same id.
                value = values.pop(item["call_id"], None)
                if item["call_id"] in finished:
                    item = finished.pop(item["call_id"])
                elif value is not None and isinstance(item["output"], str) and not _is_json(item["output"]):
                    item = {**item, "output": _as_json_value(value, item["output"])}
            read.append(item)
        return read[::-1]

    async def _opening(self, items: list[Item], context: Any) -> list[Item]:
        stored = await self._stored(context)
        if _lacking(stored, items):
            items = stored + [item for item in _lacking(items, stored) if not _may_be_summary(item)]
        # In a resumed run, a hand-off before the pause may have filtered the input. The state has every response.
        proposed = [_as_item(item) for response in self._saved.responses for item in response.output]
        if _lacking([item for item in proposed if item.get("type") == "function_call"], items):
            return [HISTORY_CUT, *items]
        return items

    async def _stored(self, context: Any) -> list[Item]:
        """All of the session, ending with the run's own input."""
        if self._session is None:
            return []
        scope = {"wrapper": RunContextWrapper(context)} if _takes_context(self._session) else {}
        stored = await self._session.get_items(limit=_EVERY_ITEM, **scope)
        items = list(map(_as_item, stored))
        if isinstance(self._run_input, RunState):
            return items
        new = list(map(_as_item, ItemHelpers.input_to_new_input_list(self._run_input)))
        is_saved = list(map(_key, items[len(items) - len(new) :])) == list(map(_key, new))
        return items if is_saved else items + new

    def _news(self, items: list[Item], previous: Counter[_Key], was_cut: bool) -> list[Item]:
        """What has happened since the last turn. A summary adds nothing, since all that it stands for is here."""
        news = []
        for item in _beyond(items, previous):
            if item.get("type") == _OUTPUT and item["call_id"] in self._finished:
                _, output = self._finished.pop(item["call_id"])
                news.append(output)
            elif item.get("type") != "compaction" and not (was_cut and _may_be_summary(item)):
                news.append(_with_outcome(item))
        # What is left ran beside a hand-off, whose filter took it out.
        for call, output in self._finished.values():
            news += [*_lacking([call], news), output]
        return news


def without_outcomes(model_input: Sequence[Any]) -> list[Any]:
    """The items as the model would get them without the gate."""
    return [_without_status(item) if _recorded_outcome(item) else item for item in model_input]


def _takes_context(session: Any) -> bool:
    """A session asks for the run's context by taking `wrapper` in all of these methods."""
    return all("wrapper" in signature(getattr(session, name)).parameters for name in _SESSION_METHODS)


def _answers(item: Item, message: Sequence[Any]) -> bool:
    is_result = str(item.get("type")).endswith("_output")
    return is_result and any(item.get("call_id") == _as_item(call).get("call_id") for call in message)


def _is_json(text: str) -> bool:
    try:
        from_json(text)
    except ValueError:
        return False
    return True


def _recorded_outcome(item: Any) -> CallOutcome | None:
    return _OUTCOMES.get(item.get("status", "")) if isinstance(item, dict) and item.get("type") == _OUTPUT else None


def _without_status(item: Item) -> Item:
    return {name: value for name, value in item.items() if name != "status"}


def _with_outcome(item: Item) -> Item:
    outcome = _recorded_outcome(item)
    return item if outcome is None else {**_without_status(item), **_FIELDS[outcome]}


def _as_item(item: Any) -> Item:
    """A copy, because an input filter may edit the SDK's items in place."""
    return dict(require_object(item, "an input item"))


def _as_json_value(output: Any, text: str) -> Any:
    try:
        return to_jsonable_python(output, by_alias=False, fallback=str)
    except ValueError:
        return text


def _may_be_summary(item: Item) -> bool:
    return "role" in item


def _key(item: Item) -> _Key:
    """What stays the same when the SDK stores an item and reads it back."""
    if "role" not in item:
        return item.get("type"), item.get("call_id")
    content = item.get("content") or ""
    if not isinstance(content, str):
        content = "".join(require_object(part, "a part of `content`").get("text") or "" for part in content)
    return item["role"], content


def _lacking(items: Iterable[Item], others: Iterable[Item]) -> list[Item]:
    return _beyond(items, Counter(map(_key, others)))


def _beyond(items: Iterable[Item], known: Counter[_Key]) -> list[Item]:
    """The items that are left when each known key has taken its earliest match."""
    unmatched = known.copy()
    rest = []
    for item in items:
        key = _key(item)
        if unmatched[key]:
            unmatched[key] -= 1
        else:
            rest.append(item)
    return rest
