"""A streamed attempt: its events joined into one proposal, and sent on once that has passed.

Clients differ in how they join the fragments of a call, so each call is sent whole, as it was judged. Every other event
is sent as it came.
"""

from codecs import BOM_UTF8
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from jevact_dsl.server.drafts import Draft, WholeDraft, envelope, only_choice, read_object, refusal_message
from jevact_dsl.server.failures import unusable_reply
from jevact_dsl.server.wire import Json, event

_DONE = b"data: [DONE]\n\n"
_CALL_KEYS = ("tool_calls", "function_call")
_IN_FRAGMENTS = frozenset({"content", "refusal", "transcript", "arguments", "input"})


def chat_draft(request: Json, body: bytes) -> Draft:
    return (StreamedDraft if request.get("stream") else WholeDraft)(request, body)


class StreamedDraft(Draft):
    def __init__(self, request: Json, body: bytes) -> None:
        self._request = request
        self._events: list[bytes | Json] = []
        """As they came, or parsed where they will be rewritten."""
        self._last: Json = {}
        self.usage = None
        fields: defaultdict[str, list[Any]] = defaultdict(list)
        calls_began = False
        for data in data_of_events(body):
            chunk = read_object(data)
            choice = only_choice(chunk) or {}
            delta = _delta(choice)
            for key, value in delta.items():
                fields[key].append(value)
            if usage := chunk.get("usage"):
                self.usage = usage
            if choice.get("finish_reason"):
                self._last = chunk
                self._events.append(chunk)
            elif not (delta.get("tool_calls") or delta.get("function_call")):
                self._events.append(b"data: %s\n\n" % data)
            elif not calls_began or usage or choice.get("logprobs") or any(_without_calls(delta).values()):
                calls_began = True
                self._events.append(chunk)
        if not self._last:
            raise unusable_reply("its stream ended before the model had finished" if fields else "it is not a stream")
        self.proposal = {key: _joined(key, values) for key, values in fields.items()} | {"role": "assistant"}

    def accepted(self, report: Json) -> bytes:
        calls = {key: self.proposal[key] for key in _CALL_KEYS if self.proposal.get(key)}
        if "tool_calls" in calls:
            calls["tool_calls"] = [{**call, "index": index} for index, call in enumerate(calls["tool_calls"])]
        events = []
        for chunk in self._events:
            if isinstance(chunk, bytes):
                events.append(chunk)
                continue
            [choice] = chunk["choices"]
            delta, calls = _without_calls(_delta(choice)) | calls, {}
            added = {"jevact": report} if chunk is self._last else {}
            events.append(event({**chunk, "choices": [{**choice, "delta": delta}], **added}))
        return b"".join([*events, _DONE])

    def refused(self, text: str, report: Json) -> bytes:
        said = {"index": 0, "delta": refusal_message(self._request, text), "finish_reason": None}
        ended = {"index": 0, "delta": {}, "finish_reason": "stop"}
        chunks: list[Json] = [{"choices": [said]}, {"choices": [ended], "jevact": report}]
        if self.usage:
            # A client that did not ask for usage does not expect a chunk without choices.
            if not self._last.get("usage"):
                chunks.append({"choices": []})
            chunks[-1]["usage"] = self.usage
        return b"".join([*(event(envelope(self._last) | chunk) for chunk in chunks), _DONE])


def data_of_events(body: bytes) -> Iterator[bytes]:
    """Each event's data on one line, up to `[DONE]`."""
    lines: list[bytes] = []
    for line in (*body.removeprefix(BOM_UTF8).splitlines(), b""):
        if line.startswith(b"data:"):
            lines.append(line[5:])
        elif not line and lines:
            data, lines = b"".join(lines).strip(), []
            if data == b"[DONE]":
                return
            if data:
                yield data


def _delta(choice: Json) -> Json:
    delta, message = choice.get("delta") or {}, choice.get("message")
    if not isinstance(delta, dict) or (isinstance(message, dict) and any(map(message.get, _CALL_KEYS))):
        raise unusable_reply("a chunk of its stream is not a delta")
    return delta


def _without_calls(delta: Json) -> Json:
    return {key: value for key, value in delta.items() if key not in _CALL_KEYS}


def _joined_fields(fragments: list[Json]) -> Json:
    by_key: dict[str, list[Any]] = {}
    for fragment in fragments:
        for key, value in fragment.items():
            by_key.setdefault(key, []).append(value)
    return {key: _joined(key, values) for key, values in by_key.items()}


def _joined(key: str, given: list[Any]) -> Any:
    values = [value for value in given if value]
    kinds = set(map(type, values))
    if key == "tool_calls" and kinds == {list}:
        return [_joined_fields(call) for call in _by_call([fragment for value in values for fragment in value])]
    if len(values) < 2:
        return (values or given)[0]
    if kinds == {dict}:
        return _joined_fields(values)
    if kinds == {str} and key == "name":
        # Some servers repeat the name in every fragment.
        return "".join(dict.fromkeys(values))
    if key not in _IN_FRAGMENTS and key not in _CALL_KEYS:
        return values[0]
    if kinds == {str}:
        return "".join(values)
    if key == "content" and kinds <= {str, list}:
        return _joined_parts(values)
    raise unusable_reply(f"the fragments of `{key}` in its stream cannot be joined")


def _joined_parts(values: list[Any]) -> list[Any]:
    """Mistral streams its thinking as lists of parts, and its text as strings."""
    parts = [part for value in values if isinstance(value, list) for part in value]
    return [*parts, {"type": "text", "text": "".join(value for value in values if isinstance(value, str))}]


def _by_call(fragments: list[Any]) -> list[list[Json]]:
    calls: list[list[Json]] = []
    latest: dict[int | None, list[Json]] = {}
    for fragment in fragments:
        if not isinstance(fragment, dict) or not isinstance(index := fragment.get("index"), int | None):
            raise unusable_reply("a tool call in its stream is not an object with an index")
        if index not in latest or _starts_another(fragment, latest[index][0]):
            calls.append([])
            latest[index] = calls[-1]
        latest[index].append({key: value for key, value in fragment.items() if key != "index"})
    return calls


def _starts_another(fragment: Json, first: Json) -> bool:
    """Some servers give every call the index 0, or none."""
    function = fragment.get("function")
    if not (isinstance(function, dict) and function.get("name")):
        return False
    if fragment.get("id") and first.get("id"):
        return bool(fragment["id"] != first["id"])
    return fragment.get("index") is None
