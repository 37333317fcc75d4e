"""One attempt of the agent's model, held back until the gate has judged it."""

from abc import ABC, abstractmethod
from typing import Any

from jevact_dsl.errors import InputError
from jevact_dsl.server.failures import UpstreamError, unusable_reply
from jevact_dsl.server.wire import JSON_TYPE, Json, json_bytes, read_json_bytes

# Any other field, such as log probabilities or a server's debug output, may hold the draft.
_ENVELOPE = ("id", "object", "created", "model", "system_fingerprint", "service_tier")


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
        message = (only_choice(self._completion) or {}).get("message")
        if not isinstance(message, dict):
            raise unusable_reply("it has no message")
        self.proposal = {**message, "role": "assistant"}
        self.usage = self._completion.get("usage")

    def accepted(self, report: Json) -> bytes:
        return json_bytes({**self._completion, "jevact": report})

    def refused(self, text: str, report: Json) -> bytes:
        choice = {"index": 0, "message": refusal_message(self._request, text), "finish_reason": "stop"}
        return json_bytes({**envelope(self._completion), "choices": [choice], "usage": self.usage, "jevact": report})


def refusal_message(request: Json, text: str) -> Json:
    """A client that asked for JSON would try to parse the text, so it gets the API's own form of a refusal."""
    wanted = request.get("response_format")
    if isinstance(wanted, dict) and wanted.get("type") in ("json_schema", "json_object"):
        return {"role": "assistant", "content": None, "refusal": text}
    return {"role": "assistant", "content": text}


def read_object(data: bytes) -> Json:
    """A completion or a chunk. Some servers report a failure in one, under HTTP 200."""
    try:
        found = read_json_bytes(data, "it")
    except InputError as error:
        raise unusable_reply(str(error)) from None
    if not isinstance(found, dict):
        raise unusable_reply("it is not a JSON object")
    if found.get("error"):
        raise UpstreamError(502, [JSON_TYPE], json_bytes({"error": found["error"]}))
    return found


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
