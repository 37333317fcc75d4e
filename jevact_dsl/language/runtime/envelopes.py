"""The parts of a result that speak of the call itself, and not of any record: statuses, messages and wrappers."""

import re
from typing import Any

_ABOUT_THE_CALL = {
    *("status", "state", "success", "successful", "succeeded", "ok", "done", "acknowledged", "iserror", "type"),
    *("message", "msg", "detail", "details", "reason", "description", "title", "note", "hint", "warnings"),
    *("code", "statuscode", "httpstatus", "error", "errors", "errorcode", "errormessage", "errortype", "exception"),
    *("requestid", "traceid", "timestamp", "meta", "metadata", "jsonrpc", "retryable", "retryafter"),
}
_PAYLOADS = {"data", "result", "response", "payload", "body", "output", "value"}
_SUCCESS_FLAGS = ("success", "successful", "succeeded", "ok")
_SUCCESS_WORDS = {"ok", "okay", "success", "successful", "succeeded", "done"}
_ID = re.compile(r"(?:^|_)(?:id|ID|Id)$|[a-z](?:Id|ID)$")


def plain_key(key: Any) -> str:
    """`status_code`, `statusCode` and `StatusCode` are one key."""
    return str(key).lower().replace("_", "").replace("-", "")


def is_about_the_call(key: Any) -> bool:
    """Whether a field is a status, a message or an id, which any reply may have."""
    return plain_key(key) in _ABOUT_THE_CALL or _ID.search(str(key)) is not None


def is_bare(data: dict[Any, Any]) -> bool:
    """Whether the object has no data of its own, as in `{"status": "ok", "id": 7, "data": null}`."""
    return all(
        is_about_the_call(key) or (plain_key(key) in _PAYLOADS and not isinstance(value, dict | list | tuple))
        for key, value in data.items()
    )


def success_flag(data: dict[Any, Any]) -> bool | None:
    """What the object says in a field such as `success` or `ok`, or by a status such as "ok"."""
    fields = {plain_key(key): value for key, value in data.items()}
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
    if not isinstance(data, dict):
        return None
    others = [key for key in data if not is_about_the_call(key) or _may_count_pages(key, data[key])]
    return data[others[0]] if len(others) == 1 and plain_key(others[0]) in _PAYLOADS else None


def _may_count_pages(key: Any, value: Any) -> bool:
    return plain_key(key) in ("meta", "metadata") and bool(value)
