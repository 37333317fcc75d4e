"""One attempt of the agent's model, held back until the gate has judged it."""

from abc import ABC, abstractmethod
from typing import Any

from jevact_dsl.errors import InputError
from jevact_dsl.server.failures import UpstreamError, unusable_reply
from jevact_dsl.server.wire import JSON_TYPE, Json, json_bytes, read_to_pass_on

# Any other field, such as log probabilities or a server's debug output, may hold the draft.
_ENVELOPE = ("id", "object", "created", "model", "system_fingerprint", "service_tier")
# OpenAI's reasons for a message that the model ended itself, and other servers' words for `stop`.
_FINISHED = ("stop", "tool_calls", "function_call", "end_turn", "tool_use", "stop_sequence", "eos", "eos_token")
_CUT_OFF = "{"


class Draft(ABC):
    proposal: Json
    usage: Any

    @abstractmethod
    def accepted(self, report: Json) -> bytes:
        """The reply's body, with the calls exactly as they were judged."""

    @abstractmethod
    def refused(self, text: str, report: Json) -> bytes:
        """A body that says `text` and holds nothing that the model wrote."""


class WholeDraft(Draft):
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


def read_object(data: bytes) -> Json:
    """A completion or a chunk. Some servers report a failure in one, under HTTP 200."""
    return read_object_to_pass_on(data)[0]


def read_object_to_pass_on(data: bytes) -> tuple[Json, bytes]:
    """As `read_object`, with bytes in which the client will find what the gate found."""
    try:
        found, data = read_to_pass_on(data, "it")
    except InputError as error:
        raise unusable_reply(str(error)) from None
    if not isinstance(found, dict):
        raise unusable_reply("it is not a JSON object")
    if found.get("error"):
        raise UpstreamError(502, [JSON_TYPE], json_bytes({"error": found["error"]}))
    return found, data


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
