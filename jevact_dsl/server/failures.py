"""Requests that end in an error, told in the form that OpenAI's clients read."""

import json
import logging
import traceback
from typing import Any

from jevact_dsl.errors import InputError, JevactError, JudgeError
from jevact_dsl.server.wire import JSON_TYPE, Headers, json_bytes

log = logging.getLogger("jevact.server")


class Failure(Exception):
    def __init__(self, status: int, code: str, message: str, headers: Headers | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = [JSON_TYPE, *(headers or ())]
        kind = "invalid_request_error" if status < 500 else "server_error"
        self.error: dict[str, Any] = {"message": message, "type": kind, "param": None, "code": code}
        self.body = json_bytes({"error": self.error})


class UpstreamError(Failure):
    """An error of the upstream's own, which the client gets as it came."""

    def __init__(self, status: int, headers: Headers, body: bytes) -> None:
        super().__init__(status, "upstream_error", f"the upstream answered with HTTP {status}")
        self.headers, self.body = headers, body
        try:
            given = json.loads(body)["error"]
        except (ValueError, RecursionError, LookupError, TypeError):
            return
        self.error |= given if isinstance(given, dict) else {"message": str(given)}


def unusable_reply(problem: str) -> Failure:
    return Failure(502, "upstream_reply_unusable", f"the upstream's reply was withheld: {problem}")


def as_failure(error: Exception) -> Failure:
    if isinstance(error, Failure):
        return error
    if isinstance(error, JudgeError):
        return Failure(502, "judge_failed", str(error))
    if isinstance(error, InputError):
        return Failure(400, "invalid_request", str(error))
    if isinstance(error, JevactError):
        log.error("%s", error)
        return Failure(500, "gate_failed", "the gate failed; the server's log has the cause")
    # An unforeseen error's own text may quote a header or the conversation.
    place = traceback.extract_tb(error.__traceback__)[-1]
    log.error("internal error: %s at %s:%s", type(error).__name__, place.filename, place.lineno)
    return Failure(500, "internal_error", "the gate failed; the server's log has the place")
