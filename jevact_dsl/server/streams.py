"""A streamed attempt: its events joined into one proposal, and sent on once that has passed.

Clients differ in how they join the fragments of a call, so each call is sent whole, as it was judged. Every other event
is sent as it came.
"""

from codecs import BOM_UTF8
from collections.abc import Iterator

from jevact_dsl.server.drafts import (
    Draft,
    WholeDraft,
    as_proposal,
    envelope,
    is_cut,
    only_choice,
    read_object_to_pass_on,
    refusal_message,
)
from jevact_dsl.server.failures import unusable_reply
from jevact_dsl.server.fragments import CALL_KEYS, joined_fields
from jevact_dsl.server.wire import Json, event

_DONE = b"data: [DONE]\n\n"


def chat_draft(request: Json, body: bytes) -> Draft:
    return (StreamedDraft if request.get("stream") else WholeDraft)(request, body)


class StreamedDraft(Draft):
    def __init__(self, request: Json, body: bytes) -> None:
        self._request = request
        self._events: list[bytes | Json] = []
        """As they came, or parsed where they will be rewritten."""
        self._last: Json = {}
        self.usage = None
        deltas = []
        calls_began = stopped_early = unfinished_call = False
        for given in data_of_events(body):
            chunk, data = read_object_to_pass_on(given)
            choice = only_choice(chunk) or {}
            if delta := _delta(choice):
                deltas.append(delta)
            has_calls = bool(delta.get("tool_calls") or delta.get("function_call"))
            unfinished_call = (unfinished_call or has_calls) and not choice.get("finish_reason")
            if usage := chunk.get("usage"):
                self.usage = usage
            if choice.get("finish_reason"):
                self._last = chunk
                stopped_early = stopped_early or is_cut(choice)
                self._events.append(chunk)
            elif not has_calls:
                self._events.append(b"data: %s\n\n" % data)
            elif not calls_began or usage or choice.get("logprobs") or any(_without_calls(delta).values()):
                calls_began = True
                self._events.append(chunk)
        if not self._last:
            raise unusable_reply("its stream ended before the model had finished" if deltas else "it is not a stream")
        self._message = joined_fields(deltas)
        self.proposal = as_proposal(self._message, cut=stopped_early or unfinished_call)

    def accepted(self, report: Json) -> bytes:
        calls = {key: self._message[key] for key in CALL_KEYS if self._message.get(key)}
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
    if not isinstance(delta, dict) or (isinstance(message, dict) and any(map(message.get, CALL_KEYS))):
        raise unusable_reply("a chunk of its stream is not a delta")
    return delta


def _without_calls(delta: Json) -> Json:
    return {key: value for key, value in delta.items() if key not in CALL_KEYS}
