"""The parts of a result that speak of the call itself, and not of any record: statuses, messages and wrappers."""

import re
from collections.abc import Callable
from itertools import filterfalse
from typing import Any, TypeVar

from jevact_dsl.conversation import read_result

_ABOUT_THE_CALL = {
    *("status", "state", "success", "successful", "succeeded", "ok", "done", "acknowledged", "iserror", "type"),
    *("message", "msg", "detail", "details", "reason", "description", "title", "note", "hint", "warnings"),
    *("code", "statuscode", "httpstatus", "error", "errors", "errorcode", "errormessage", "errortype", "exception"),
    *("requestid", "traceid", "correlationid", "errorid"),
    *("timestamp", "meta", "metadata", "jsonrpc", "retryable", "retryafter"),
}
_PAYLOADS = {"data", "result", "response", "payload", "body", "output", "value"}
_SUCCESS_FLAGS = ("success", "successful", "succeeded", "ok")
_SUCCESS_WORDS = {"ok", "okay", "success", "successful", "succeeded", "done"}
_ID = re.compile(r"(?:^|_)(?:id|ID|Id)$|[a-z](?:Id|ID)$")
_MOST_KEYS_KEPT = 4096
_LONGEST_KEY_KEPT = 64

_Answer = TypeVar("_Answer")


def _remembered(about_key: Callable[[Any], _Answer]) -> Callable[[Any], _Answer]:
    """A tool uses the same few keys in every result. `lru_cache` would also keep keys of any length."""

    class Answers(dict[Any, _Answer]):
        def __missing__(self, key: Any) -> _Answer:
            answer = about_key(key)
            if type(key) is str and len(key) <= _LONGEST_KEY_KEPT:
                if len(self) >= _MOST_KEYS_KEPT:
                    self.clear()
                self[key] = answer
            return answer

    return Answers().__getitem__


@_remembered
def plain_key(key: Any) -> str:
    """`status_code`, `statusCode` and `StatusCode` are one key."""
    return str(key).lower().replace("_", "").replace("-", "")


@_remembered
def is_about_the_call(key: Any) -> bool:
    """Whether a field is a status, a message or an id, which any reply may have."""
    return is_status(key) or is_id(key)


def is_status(key: Any) -> bool:
    """Whether a field is a status, a message, or the id of the request."""
    return plain_key(key) in _ABOUT_THE_CALL


def is_id(key: Any) -> bool:
    """Whether a field is the id of something other than the request."""
    return _ID.search(str(key)[-4:]) is not None and not is_status(key)


def is_bare(data: dict[Any, Any]) -> bool:
    """Whether the object has no data of its own, as in `{"status": "ok", "id": 7, "data": null}`."""
    for key in filterfalse(is_about_the_call, data):
        if plain_key(key) not in _PAYLOADS or isinstance(data[key], dict | list | tuple):
            return False
    return True


def by_plain_key(data: dict[Any, Any]) -> dict[str, Any]:
    return dict(zip(map(plain_key, data), data.values(), strict=True))


def success_flag(data: dict[Any, Any]) -> bool | None:
    """What the object says in a field such as `success` or `ok`, or by a status such as "ok"."""
    return flag_among(by_plain_key(data))


def flag_among(fields: dict[str, Any]) -> bool | None:
    """The same, for fields that have their plain keys."""
    for flag in _SUCCESS_FLAGS:
        if flag in fields and (spelt := str(fields[flag]).lower()) in ("true", "false", "1", "0"):
            return spelt in ("true", "1")
    status = fields.get("status")
    return True if isinstance(status, str) and status.lower() in _SUCCESS_WORDS else None


def is_acknowledgement(data: dict[Any, Any]) -> bool:
    """Whether the object only says that the call went through."""
    if not is_bare(data):
        return False
    return not data or success_flag(data) is not None or any(plain_key(key) in ("message", "msg") for key in data)


def payload_of(data: Any) -> Any:
    """What an envelope such as `{"status": "ok", "data": ...}` holds, or None if the data is no envelope.

    One page of a list is no envelope, since its cursor or count is not about the call.
    """
    if not isinstance(data, dict) or _PAYLOADS.isdisjoint(map(plain_key, data)):
        return None
    others = [key for key in data if not is_about_the_call(key) or _may_count_pages(key, data[key])]
    if "statusCode" in data:
        others = [key for key in others if key not in ("headers", "isBase64Encoded")]  # An HTTP response.
    if len(others) != 1 or plain_key(others[0]) not in _PAYLOADS:
        return None
    payload = data[others[0]]
    return read_result(payload).value if isinstance(payload, str) and payload.startswith(("{", "[")) else payload


def holds_null(data: Any) -> bool:
    """Whether the data is a sound envelope with nothing in it. `{"code": 7, "data": null}` may be an error."""
    if not (isinstance(data, dict) and is_bare(data) and (len(data) == 1 or success_flag(data))):
        return False
    payloads = [value for key, value in data.items() if plain_key(key) in _PAYLOADS]
    return payloads == [None]


def _may_count_pages(key: Any, value: Any) -> bool:
    return plain_key(key) in ("meta", "metadata") and bool(value)
