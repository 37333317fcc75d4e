"""The fragments of a streamed Chat Completions message, joined into its text and its calls."""

import json
import re
from contextlib import suppress
from itertools import pairwise
from typing import Any

from jevact_dsl.providers.failures import unusable_reply
from jevact_dsl.providers.wire import Json

CALL_KEYS = ("tool_calls", "function_call")

_IN_FRAGMENTS = frozenset({"content", "refusal", "transcript", "arguments", "input"})
# Some servers open a call with this, and then send its real arguments.
_PLACEHOLDER = "{}"
_DECODER = json.JSONDecoder()
_NOT_BLANK = re.compile(r"\S")


def joined_fields(fragments: list[Json]) -> Json:
    """One object from its fragments, such as a message from its deltas."""
    by_key: dict[str, list[Any]] = {}
    for fragment in fragments:
        for key, value in fragment.items():
            by_key.setdefault(key, []).append(value)
    return {key: _joined(key, values) for key, values in by_key.items()}


def _joined(key: str, given: list[Any]) -> Any:
    values = [value for value in given if value]
    kinds = set(map(type, values))
    if key == "tool_calls" and kinds == {list}:
        numbered = _by_number([fragment for value in values for fragment in value])
        return [joined_fields(call) for fragments in numbered for call in _by_arguments(fragments)]
    if len(values) < 2:
        return (values or given)[0]
    if kinds == {dict}:
        return joined_fields(values)
    if kinds == {str} and key == "name":
        # Some servers repeat the whole name in every fragment, and others stream its tokens.
        return values[0] if len(set(values)) == 1 else "".join(values)
    if key not in _IN_FRAGMENTS and key not in CALL_KEYS:
        return values[0]
    if kinds == {str}:
        opens_empty = key == "arguments" and values[0] == _PLACEHOLDER and any(map(str.strip, values[1:]))
        return "".join(values[1:] if opens_empty else values)
    if key == "content" and kinds <= {str, list}:
        return _joined_parts(values)
    raise unusable_reply(f"the fragments of `{key}` in its stream cannot be joined")


def _joined_parts(values: list[Any]) -> list[Any]:
    """Mistral streams its thinking as lists of parts, and its text as strings."""
    parts = [part for value in values if isinstance(value, list) for part in value]
    return [*parts, {"type": "text", "text": "".join(value for value in values if isinstance(value, str))}]


def _by_number(fragments: list[Any]) -> list[list[Json]]:
    """The fragments of each call, as far as indexes and ids tell the calls apart, in the order of their indexes."""
    calls: list[tuple[int, list[Json]]] = []
    latest: dict[int | None, list[Json]] = {}
    for fragment in fragments:
        if not isinstance(fragment, dict) or not isinstance(index := fragment.get("index"), int | None):
            raise unusable_reply("a tool call in its stream is not an object with an index")
        if index not in latest or _starts_another(fragment, latest[index][0]):
            latest[index] = []
            calls.append((index or 0, latest[index]))
        latest[index].append({key: value for key, value in fragment.items() if key != "index"})
    return [call for _, call in sorted(calls, key=lambda numbered: numbered[0])]


def _starts_another(fragment: Json, first: Json) -> bool:
    """Some servers give every call the index 0, or none."""
    if not _text(fragment, "name"):
        return False
    if fragment.get("id") and first.get("id"):
        return bool(fragment["id"] != first["id"])
    return fragment.get("index") is None


def _by_arguments(fragments: list[Json]) -> list[list[Json]]:
    """Under one index and one id, a name that follows complete arguments starts another call."""
    if not any(_text(fragment, "name") for fragment in fragments[1:]):
        return [fragments]
    ends = _ends_of_values(_arguments(fragments))
    runs: list[list[Json]] = [[]]
    written = 0
    complete = named = False
    for fragment in fragments:
        name, piece = _text(fragment, "name"), _text(fragment, "arguments")
        if name and named and complete:
            runs.append([])
            complete = False
        runs[-1].append(fragment)
        named = named or bool(name)
        if piece.strip():
            complete = written + len(piece.rstrip()) in ends
        written += len(piece)
    calls = [list(runs[0])]
    for earlier, run in pairwise(runs):
        if _may_be_one_call(earlier, run):
            calls[-1] += run
        else:
            calls.append(list(run))
    return calls


def _may_be_one_call(earlier: list[Json], later: list[Json]) -> bool:
    """A call that a server only said again must not run twice. Arguments given twice are not JSON, and are blocked."""
    if _text(joined_fields(earlier), "name") != _text(joined_fields(later), "name"):
        return False
    before, after = _arguments(earlier).strip(), _arguments(later).strip()
    return before == _PLACEHOLDER or after in ("", _PLACEHOLDER, before)


def _ends_of_values(text: str) -> set[int]:
    """Where each of the complete JSON values at the start of the text ends."""
    ends, end = set(), 0
    with suppress(ValueError, RecursionError):
        while start := _NOT_BLANK.search(text, end):
            _, end = _DECODER.raw_decode(text, start.start())
            ends.add(end)
    return ends


def _arguments(fragments: list[Json]) -> str:
    return "".join(_text(fragment, "arguments") for fragment in fragments)


def _text(fragment: Json, key: str) -> str:
    function = fragment.get("function")
    value = function.get(key) if isinstance(function, dict) else None
    return value if isinstance(value, str) else ""
