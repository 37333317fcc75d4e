"""OpenAI's Chat Completions API: the proposal in a reply, whole or streamed, and a refusal to put in its place."""

from typing import Any

from jevact_dsl.providers.api import Api, Draft, read_object, read_object_to_pass_on
from jevact_dsl.providers.chat_fragments import CALL_KEYS, joined_fields
from jevact_dsl.providers.failures import unusable_reply
from jevact_dsl.providers.wire import Json, data_of_events, event, json_bytes

# Any other field, such as log probabilities or a server's debug output, may hold the draft.
_ENVELOPE = ("id", "object", "created", "model", "system_fingerprint", "service_tier")
# OpenAI's reasons for a message that the model ended itself, and other servers' words for `stop`.
_FINISHED = ("stop", "tool_calls", "function_call", "end_turn", "tool_use", "stop_sequence", "eos", "eos_token")
_CUT_OFF = "{"
_DONE = b"data: [DONE]\n\n"


class WholeDraft(Draft):
    """A completion that came in one body."""

    def __init__(self, request: Json, body: bytes) -> None:
        self._request = request
        self._completion = read_object(body)
        choice = only_choice(self._completion) or {}
        message = choice.get("message")
        if not isinstance(message, dict):
            raise unusable_reply("it has no message")
        self.proposal = as_proposal(message, cut=is_cut(choice))
        self.usage = self._completion.get("usage")

    def accepted(self, report: Json) -> bytes:
        return json_bytes({**self._completion, "jevact": report})

    def refused(self, text: str, report: Json) -> bytes:
        choice = {"index": 0, "message": refusal_message(self._request, text), "finish_reason": "stop"}
        return json_bytes({**envelope(self._completion), "choices": [choice], "usage": self.usage, "jevact": report})


class StreamedDraft(Draft):
    """A completion that came in chunks.

    Clients differ in how they join the fragments of a call, so each call is sent whole, as it was judged. Every other
    chunk is sent as it came.
    """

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


def is_cut(choice: Json) -> bool:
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


def refusal_message(request: Json, text: str) -> Json:
    """A client that asked for JSON would try to parse the text, so it gets the API's own form of a refusal."""
    wanted = request.get("response_format")
    if isinstance(wanted, dict) and wanted.get("type") in ("json_schema", "json_object"):
        return {"role": "assistant", "content": None, "refusal": text}
    return {"role": "assistant", "content": text}


def only_choice(completion: Json) -> Json | None:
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


def envelope(completion: Json) -> Json:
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


CHAT = Api("messages", None, _draft)
