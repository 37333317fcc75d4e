"""The gate inside a client of the `anthropic` package, as its outermost middleware."""

import copy
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar, Unpack

from jevact_dsl import Gate
from jevact_dsl.errors import InputError
from jevact_dsl.integrations.binding import Options
from jevact_dsl.integrations.clients import Approved, ClientBinding, GatedRequest, ungated_route
from jevact_dsl.integrations.extras import needs_extra
from jevact_dsl.providers.api import CONVERSATION_HEADER
from jevact_dsl.providers.messages import MESSAGES
from jevact_dsl.providers.wire import Json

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

_WITHOUT_TOOL_CALLS = re.compile(r"/v1/((files|skills)(/.*)?|messages/count_tokens)")


def gated(client: _Client, gate: Gate, *, approved: Approved = None, **options: Unpack[Options]) -> _Client:
    """A copy of the client whose every proposal has passed the gate. An option's function gets the request's body."""
    given: Any = client
    if not hasattr(given, "with_middleware"):
        raise InputError(f"`client` must be a client of the anthropic package, not {type(client)}")
    wrapped = given.copy(middleware=[_Gating(ClientBinding(gate, approved, **options)), *given.middleware])
    wrapped.__class__ = _unthreaded(given.__class__)
    return wrapped  # type: ignore[no-any-return]


@cache
def _unthreaded(base: type) -> type:
    """The tool runner would leave the history on the server. It sends all of it through a client like this."""
    return type(base.__name__, (base,), {"_supports_message_threads": False})


class _Gating(Middleware):
    def __init__(self, binding: ClientBinding) -> None:
        self._binding = binding

    def handle(self, request: APIRequest, call_next: CallNext) -> Any:
        request, conversation_id = _take_conversation_id(request)
        if (gated := self._gated_request(request, conversation_id)) is None:
            return call_next(request)
        responses = []

        def send(body: Json | None) -> Any:
            responses.append(call_next(request if body is None else _with_body(request, body)))
            return responses[-1].http_response

        with _as_sdk_errors():
            ending = gated.response(send)
        return _around(responses[-1], ending)

    async def handle_async(self, request: APIRequest, call_next: AsyncCallNext) -> Any:
        request, conversation_id = _take_conversation_id(request)
        if (gated := self._gated_request(request, conversation_id)) is None:
            return await call_next(request)
        responses = []

        async def send(body: Json | None) -> Any:
            responses.append(await call_next(request if body is None else _with_body(request, body)))
            return responses[-1].http_response

        with _as_sdk_errors():
            ending = await gated.aresponse(send)
        return _around(responses[-1], ending)

    def _gated_request(self, request: APIRequest, conversation_id: str | None) -> GatedRequest | None:
        if request.method.upper() != "POST" or _WITHOUT_TOOL_CALLS.fullmatch(request.path):
            return None
        if request.path != "/v1/messages" or not isinstance(request.json, dict):
            raise ungated_route(request.path)
        body = {**request.json, **(request.options.extra_json or {})}
        given = {key: value for key, value in body.items() if not isinstance(value, Omit | NotGiven)}
        return self._binding.request(MESSAGES, given, conversation_id)


def _take_conversation_id(request: APIRequest) -> tuple[APIRequest, str | None]:
    """The request without the header that names its conversation, and that name."""
    for name, value in request.headers.items():
        if name.lower() == CONVERSATION_HEADER.lower() and not isinstance(value, Omit):
            return request.copy(headers={**request.headers, name: Omit()}), value
    return request, None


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
