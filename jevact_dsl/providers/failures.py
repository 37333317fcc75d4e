"""Requests that end in an error, told in the form that the APIs' clients read."""

import json
from typing import Any

from jevact_dsl.providers.wire import JSON_TYPE, Headers


class Failure(Exception):
    """An error for the client. `error` has the fields of OpenAI's APIs, and each `Api` makes a body of them."""

    def __init__(self, status: int, code: str, message: str, headers: Headers | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = [JSON_TYPE, *(headers or ())]
        kind = "invalid_request_error" if status < 500 else "server_error"
        self.error: dict[str, Any] = {"message": message, "type": kind, "param": None, "code": code}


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
