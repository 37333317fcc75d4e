"""The gate inside a client of the `anthropic` package, as its outermost middleware."""

import copy
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar, Unpack

from jevact_dsl import Gate
from jevact_dsl.errors import InputError
from jevact_dsl.integrations.binding import Binding, Options
from jevact_dsl.integrations.exchange import Api, Exchange, ungated_route
from jevact_dsl.integrations.extras import needs_extra
from jevact_dsl.integrations.messages_api import MessagesDraft
from jevact_dsl.server.wire import Json

with needs_extra("anthropic"):
    import httpx2
    from anthropic import (
        APIConnectionError,
        APIRequest,
        APITimeoutError,
        AsyncCallNext,
        CallNext,
        Middleware,
        NotGiven,
        Omit,
    )

__all__ = ["gated"]

_Client = TypeVar("_Client")

_MESSAGES = Api("messages", "system", MessagesDraft)
_WITHOUT_TOOL_CALLS = re.compile(r"/v1/((files|skills)(/.*)?|messages/count_tokens)")


def gated(client: _Client, gate: Gate, **options: Unpack[Options]) -> _Client:
    """A copy of the client whose every proposal has passed the gate. A `context` function gets the request's body."""
    given: Any = client
    if not hasattr(given, "with_middleware"):
        raise InputError(f"`client` must be a client of the anthropic package, not {type(client)}")
    wrapped = given.copy(middleware=[_Gating(Binding(gate, **options)), *given.middleware])
    wrapped.__class__ = _unthreaded(given.__class__)
    return wrapped  # type: ignore[no-any-return]


@cache
def _unthreaded(base: type) -> type:
    """The tool runner would leave the history on the server. It sends all of it through a client like this."""
    return type(base.__name__, (base,), {"_supports_message_threads": False})


class _Gating(Middleware):
    def __init__(self, binding: Binding) -> None:
        self._binding = binding

    def handle(self, request: APIRequest, call_next: CallNext) -> Any:
        exchange = self._exchange(request)
        response = call_next(request)
        with _as_sdk_errors():
            while exchange and (ending := exchange.review(response.http_response)) is None:
                response = call_next(_with_body(request, exchange.retry()))
        return _around(response, ending) if exchange else response

    async def handle_async(self, request: APIRequest, call_next: AsyncCallNext) -> Any:
        exchange = self._exchange(request)
        response = await call_next(request)
        with _as_sdk_errors():
            while exchange and (ending := await exchange.areview(response.http_response)) is None:
                response = await call_next(_with_body(request, exchange.retry()))
        return _around(response, ending) if exchange else response

    def _exchange(self, request: APIRequest) -> Exchange | None:
        if request.method.upper() != "POST" or _WITHOUT_TOOL_CALLS.fullmatch(request.path):
            return None
        if request.path != "/v1/messages" or not isinstance(request.json, dict):
            raise ungated_route(request.path)
        body = {**request.json, **(request.options.extra_json or {})}
        given = {key: value for key, value in body.items() if not isinstance(value, Omit | NotGiven)}
        return Exchange(_MESSAGES, self._binding, given)


@contextmanager
def _as_sdk_errors() -> Iterator[None]:
    """A stream is read here, outside the SDK's own handling of a lost connection."""
    try:
        yield
    except httpx2.TimeoutException as error:
        raise APITimeoutError(error.request) from error
    except httpx2.RequestError as error:
        raise APIConnectionError(request=error.request) from error


def _with_body(request: APIRequest, body: Json) -> APIRequest:
    retry = request.copy(body=body)
    retry.options.extra_json = None
    return retry


def _around(response: Any, http_response: Any) -> Any:
    replaced = copy.copy(response)
    replaced.http_response = http_response
    # An inner middleware may have parsed the draft, and the SDK keeps what it parses.
    replaced._parsed_by_type = {}
    return replaced
