"""OpenAI's Chat Completions API: the proposal in a reply, whole or streamed, and a refusal to put in its place."""

from collections.abc import Iterator
from typing import Any

from jevact_dsl.providers.api import BETWEEN_DRAFTS, Api, Draft, Stream, read_object
from jevact_dsl.providers.chat_fragments import CALL_KEYS, joined_fields
from jevact_dsl.providers.failures import Failure, unusable_reply
from jevact_dsl.providers.reasoning import PLACEHOLDER, binds_thinking, is_claudes, needs_reasoning_back
from jevact_dsl.providers.wire import Json, data_of_events, event_bytes, field, with_field

# Any other field, such as log probabilities or a server's debug output, may hold the draft.
_ENVELOPE = ("id", "object", "created", "model", "system_fingerprint", "service_tier")
# OpenAI's reasons for a message that the model ended itself, and other servers' words for `stop`.
_FINISHED = ("stop", "tool_calls", "function_call", "end_turn", "tool_use", "stop_sequence", "eos", "eos_token")
_CUT_OFF = "{"
_DONE = b"data: [DONE]\n\n"
# Fields of a delta, other than text, that are known to hold no call.
_BESIDE_TEXT = ("annotations", "audio", "reasoning_details", "thinking_blocks")


class WholeDraft(Draft):
    """A completion that came in one body."""

    def __init__(self, request: Json, body: bytes) -> None:
        self._request = request
        self._completion = read_object(body)
        self._choice = _only_choice(self._completion) or {}
        message = self._choice.get("message")
        if not isinstance(message, dict):
            raise unusable_reply("it has no message")
        self.proposal = as_proposal(message, cut=_is_cut(self._choice))
        self.usage = self._completion.get("usage")

    def accepted(self, report: Json) -> Json:
        if report["attempts"] == 1:
            return with_field(self._completion, "jevact", report)
        setting, model = self._request.get("thinking"), self._completion.get("model")
        message = _without_bound_thinking(self._choice["message"], setting, model)
        return {**self._completion, "choices": [{**self._choice, "message": message}], "jevact": report}

    def refused(self, text: str, report: Json) -> Json:
        message = _refusal(text, self._request, self.proposal, self._completion.get("model"))
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        return {**_envelope(self._completion), "choices": [choice], "usage": self.usage, "jevact": report}


class StreamedDraft(Draft):
    """A completion that came in chunks.

    Clients differ in how they join the fragments of a call, so each call is sent whole, as it was judged. Every other
    chunk is sent as it came.
    """

    def __init__(self, request: Json, body: bytes) -> None:
        self._request = request
        self._chunks: list[Json] = []
        self._rewritten: list[int] = []
        """The places of the chunks that have calls or a finish reason."""
        self._last: Json = {}
        self.usage = None
        deltas = []
        calls_began = stopped_early = unfinished_call = False
        for chunk in map(read_object, data_of_events(body)):
            choice = _only_choice(chunk) or {}
            if delta := _delta(choice):
                deltas.append(delta)
            has_calls = bool(delta.get("tool_calls") or delta.get("function_call"))
            unfinished_call = (unfinished_call or has_calls) and not choice.get("finish_reason")
            if usage := chunk.get("usage"):
                self.usage = usage
            if choice.get("finish_reason"):
                self._last = chunk
                stopped_early = stopped_early or _is_cut(choice)
            elif has_calls:
                if calls_began and not (usage or choice.get("logprobs") or any(_without_calls(delta).values())):
                    continue
                calls_began = True
            if has_calls or chunk is self._last:
                self._rewritten.append(len(self._chunks))
            self._chunks.append(chunk)
        if not self._last:
            raise unusable_reply("its stream ended before the model had finished" if deltas else "it is not a stream")
        self._message = joined_fields(deltas)
        if not isinstance(self._message.get("tool_calls") or [], list):
            raise unusable_reply("the `tool_calls` in its stream are not a list")
        self.proposal = as_proposal(self._message, cut=stopped_early or unfinished_call)

    def accepted(self, report: Json) -> list[Json]:
        calls = {key: self._message[key] for key in CALL_KEYS if self._message.get(key)}
        if "tool_calls" in calls:
            calls["tool_calls"] = [{**call, "index": index} for index, call in enumerate(calls["tool_calls"])]
        chunks = list(self._chunks)
        for place in self._rewritten:
            chunk = chunks[place]
            [choice] = chunk["choices"]
            delta, calls = _without_calls(_delta(choice)) | calls, {}
            added = {"jevact": report} if chunk is self._last else {}
            chunks[place] = {**chunk, "choices": [{**choice, "delta": delta}], **added}
        return chunks

    def refused(self, text: str, report: Json) -> list[Json]:
        message = _refusal(text, self._request, self._message, self._last.get("model"))
        said = {"index": 0, "delta": message, "finish_reason": None}
        ended = {"index": 0, "delta": {}, "finish_reason": "stop"}
        chunks: list[Json] = [{"choices": [said]}, {"choices": [ended], "jevact": report}]
        if self.usage:
            # A client that did not ask for usage does not expect a chunk without choices.
            if not self._last.get("usage"):
                chunks.append({"choices": []})
            chunks[-1]["usage"] = self.usage
        return [_envelope(self._last) | chunk for chunk in chunks]


class ChatStream(Stream):
    """One completion, in which a later attempt's text is a new paragraph of the same message."""

    _id: Any = None

    def _begin_attempt(self) -> None:
        super()._begin_attempt()
        self._needs_a_break = self._continues

    def end(self, events: list[Json]) -> bytes:
        return super().end(events) + _DONE

    def error(self, failure: Failure) -> bytes:
        return event_bytes(error_body(failure))

    def _read(self, data: bytes) -> Iterator[Json]:
        return map(read_object, data_of_events(data))

    def _write(self, events: list[Json]) -> bytes:
        if events and not self._continues:
            self._id = events[-1].get("id")
        return b"".join(map(event_bytes, map(self._of_a_retry, events) if self._is_retry else events))

    def _of_a_retry(self, chunk: Json) -> Json:
        if self._continues and self._id:
            chunk = {**chunk, "id": self._id}
        if (choice := _only_choice(chunk)) is None:
            return chunk
        # Clients would join a second signature to that of the attempt that opened the message, whatever the setting.
        setting = None if self._continues else self._request.get("thinking")
        delta = _without_bound_thinking(_delta(choice), setting, chunk.get("model"))
        if self._continues:
            # Clients join every text of a delta to the one before, the role included.
            delta = {key: value for key, value in delta.items() if key != "role"}
        if self._needs_a_break and (text := self._text_in(chunk)):
            delta, self._needs_a_break = {**delta, "content": BETWEEN_DRAFTS + text}, False
        return {**chunk, "choices": [{**choice, "delta": delta}]}

    def _is_free_of_calls(self, event: Json) -> bool:
        choice = _only_choice(event) or {}
        return not choice.get("finish_reason") and all(map(_is_no_call, _delta(choice).items()))

    def _text_in(self, event: Json) -> str:
        text = _delta(_only_choice(event) or {}).get("content")
        return text if isinstance(text, str) else ""

    def _is_of_shown_text(self, event: Json) -> bool:
        return False


def _is_no_call(entry: tuple[str, Any]) -> bool:
    key, value = entry
    if not value or key in _BESIDE_TEXT:
        return True
    if key == "content" and isinstance(value, list):
        return all(field(part, "type") in ("text", "thinking") for part in value)
    if key == "provider_specific_fields" and isinstance(value, dict):
        return all(map(_is_no_call, value.items()))
    return isinstance(value, str) and key not in CALL_KEYS


def _without_bound_thinking(message: Json, setting: Any, model: Any) -> Json:
    """A retry's message or delta, without the signed thinking that gateways to Claude add to it."""
    if not binds_thinking(setting, model):
        return message
    kept = {key: value for key, value in message.items() if key != "thinking_blocks"}
    if isinstance(details := kept.get("reasoning_details"), list):
        kept["reasoning_details"] = [detail for detail in details if not is_claudes(detail, model)]
    if isinstance(own := kept.get("provider_specific_fields"), dict):
        kept["provider_specific_fields"] = _without_bound_thinking(own, setting, model)
    return kept


def _is_cut(choice: Json) -> bool:
    """Whether something stopped the model before it had finished, such as the token limit or a content filter."""
    reason = choice.get("finish_reason")
    return bool(reason) and str(reason).lower() not in _FINISHED


def as_proposal(message: Json, *, cut: bool) -> Json:
    """What the gate judges. In a message that was cut, a call that may be incomplete shows as cut off."""
    proposal = {**message, "role": "assistant"}
    if cut and isinstance(calls := message.get("tool_calls"), list):
        proposal["tool_calls"] = [_cut_call(call) if isinstance(call, dict) else call for call in calls]
    if cut and message.get("function_call"):
        proposal["function_call"] = _cut_function(message["function_call"])
    return proposal


def _cut_call(call: Json) -> Json:
    if call.get("function"):
        return {**call, "function": _cut_function(call["function"])}
    if call.get("custom"):
        # Free text has no closing bracket to show that it is complete.
        return {"id": call.get("id"), "function": _cut_function(call["custom"])}
    return _cut_function(call)  # type: ignore[no-any-return]


def _cut_function(function: Any) -> Any:
    """Only JSON text shows where it broke off. No arguments, `{}`, or an object that the server parsed do not."""
    if not isinstance(function, dict):
        return function
    arguments = function.get("arguments")
    if isinstance(arguments, str) and "".join(arguments.split()) not in ("", "{}"):
        return function
    return {**function, "arguments": _CUT_OFF}


def _refusal(text: str, request: Json, draft: Json, model: Any) -> Json:
    """A client that asked for JSON would try to parse the text, so it gets the API's own form of a refusal."""
    said = {"content": None, "refusal": text} if _wants_json(request) else {"content": text}
    reasons = isinstance(draft.get("reasoning_content"), str) or needs_reasoning_back(model)
    return {"role": "assistant", **said, **({"reasoning_content": PLACEHOLDER} if reasons else {})}


def _wants_json(request: Json) -> bool:
    return field(request, "response_format", "type") in ("json_schema", "json_object")


def bearer(key: str) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"}


def error_body(failure: Failure) -> Json:
    return {"error": failure.error}


def _only_choice(completion: Json) -> Json | None:
    choices = completion.get("choices")
    if not choices:
        return None
    if (
        isinstance(choices, list)
        and len(choices) == 1
        and isinstance(choice := choices[0], dict)
        and not choice.get("index")
    ):
        return choice
    raise unusable_reply("it has other choices than the one that was asked for")


def _envelope(completion: Json) -> Json:
    return {key: completion[key] for key in _ENVELOPE if key in completion}


def _delta(choice: Json) -> Json:
    delta, message = choice.get("delta") or {}, choice.get("message")
    if not isinstance(delta, dict) or (isinstance(message, dict) and any(map(message.get, CALL_KEYS))):
        raise unusable_reply("a chunk of its stream is not a delta")
    return delta


def _without_calls(delta: Json) -> Json:
    return {key: value for key, value in delta.items() if key not in CALL_KEYS}


def _draft(request: Json, body: bytes) -> Draft:
    return (StreamedDraft if request.get("stream") else WholeDraft)(request, body)


CHAT = Api(
    path="/chat/completions",
    messages_key="messages",
    system_key=None,
    text_type="text",
    key_headers=bearer,
    draft=_draft,
    stream=ChatStream,
    wants_json=_wants_json,
    error_body=error_body,
)
