"""What the wrappers for the `openai` and `anthropic` clients share: the exchange, in terms of HTTP responses."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from jevact_dsl.errors import InputError
from jevact_dsl.integrations.binding import Binding
from jevact_dsl.providers.api import Api, offered_tools
from jevact_dsl.providers.exchange import Answer, Exchange, Retry
from jevact_dsl.providers.failures import Failure
from jevact_dsl.providers.ungateable import refuse_ungateable
from jevact_dsl.providers.wire import Json, json_bytes

_OF_THE_OLD_BODY = ("content-encoding", "content-length", "transfer-encoding")


class GatedRequest:
    """One request of a client. `send` gives the HTTP response to a body, or to the client's own request for None."""

    def __init__(self, api: Api, binding: Binding, request: Json) -> None:
        gate = binding.gate_for(partial(offered_tools, request))
        refuse_ungateable(request, gate.policy)
        self._exchange = Exchange(api, request, binding.loop(gate, api.history(request), request))
        self._binding, self._request = binding, request

    def response(self, send: Callable[[Json | None], Any]) -> Any:
        result: Any = None
        while result is None or isinstance(result, Retry):
            response = send(result and result.request)
            try:
                body = response.read()
                result = self._exchange.review(body) if response.is_success else self._after_an_error(response)
            except Failure as failure:
                return _failed(response, failure)
        return self._ending(response, result)

    async def aresponse(self, send: Callable[[Json | None], Awaitable[Any]]) -> Any:
        result: Any = None
        while result is None or isinstance(result, Retry):
            response = await send(result and result.request)
            try:
                body = await response.aread()
                result = await self._exchange.areview(body) if response.is_success else self._after_an_error(response)
            except Failure as failure:
                return _failed(response, failure)
        return self._ending(response, result)

    def _after_an_error(self, response: Any) -> Any:
        return self._exchange.after_an_error(response.status_code) or response

    def _ending(self, response: Any, result: Any) -> Any:
        if not isinstance(result, Answer):
            return response
        self._binding.report(self._exchange.loop, self._exchange.usage, self._request)
        return _with_body(response, result.body, response.status_code)


def ungated_route(path: str) -> InputError:
    return InputError(f"a gated client does not send POST {path}, whose tool calls it could not check")


def _failed(response: Any, failure: Failure) -> Any:
    """As a server's error, which the client retries and then raises in its own terms."""
    failed = _with_body(response, json_bytes({"type": "error", "error": failure.error}), failure.status)
    failed.headers["content-type"] = "application/json"
    return failed


def _with_body(response: Any, body: bytes, status: int) -> Any:
    headers = [(name, value) for name, value in response.headers.raw if name.decode().lower() not in _OF_THE_OLD_BODY]
    # The OpenAI client takes the responses of both httpx and httpx2.
    replaced = type(response)(status, headers=headers, content=body, request=response.request)
    replaced.elapsed = response.elapsed
    return replaced
