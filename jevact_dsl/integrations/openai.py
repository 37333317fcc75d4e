"""The gate inside a client of the `openai` package, for Chat Completions and Responses."""

import json
import re
from typing import Any, TypeVar, Unpack

from jevact_dsl import Gate
from jevact_dsl.errors import InputError
from jevact_dsl.integrations.binding import Options
from jevact_dsl.integrations.clients import Approved, ClientBinding, GatedRequest, ungated_route
from jevact_dsl.integrations.extras import needs_extra
from jevact_dsl.providers.api import CONVERSATION_HEADER
from jevact_dsl.providers.chat import CHAT
from jevact_dsl.providers.responses import RESPONSES
from jevact_dsl.providers.wire import Json, json_bytes

with needs_extra("openai"):
    from openai import AsyncOpenAI, OpenAI

__all__ = ["gated"]

_Client = TypeVar("_Client", bound=OpenAI | AsyncOpenAI)

# Sockets bypass the HTTP client. The SDK takes their address from this setting, and fails on it before it connects.
_NO_SOCKETS = "jevact://a-gated-client-opens-no-websocket"
_WITHOUT_TOOL_CALLS = re.compile(
    r"(audio|containers|decisions|embeddings|files|fine_tuning|images|moderations|skills|uploads|vector_stores|videos)"
    r"(/.*)?|responses/(compact|input_tokens)"
)
_AZURE_DEPLOYMENT = re.compile(r"^deployments/[^/]+/")
_APIS = {"chat/completions": CHAT, "responses": RESPONSES}


def gated(client: _Client, gate: Gate, *, approved: Approved = None, **options: Unpack[Options]) -> _Client:
    """A copy of the client whose every proposal has passed the gate. An option's function gets the request's body."""
    if not isinstance(client, OpenAI | AsyncOpenAI) or not hasattr(client, "_send_request"):
        raise InputError(f"`client` must be an OpenAI or AsyncOpenAI of a supported release, not {type(client)}")
    subclass = _sync_class if isinstance(client, OpenAI) else _async_class
    copy: Any = client.copy(websocket_base_url=_NO_SOCKETS)
    # Every method and helper of the client sends through one method, and `with_options` keeps the class.
    copy.__class__ = subclass(type(client), ClientBinding(gate, approved, **options))
    return copy  # type: ignore[no-any-return]


def _sync_class(base: Any, binding: ClientBinding) -> type:
    class GatedOpenAI(base):  # type: ignore[misc]
        def _send_request(self, request: Any, **options: Any) -> Any:
            def send(body: Json | None) -> Any:
                if body is None:
                    return base._send_request(self, request, **options)
                self._prepare_request(retry := _with_body(request, body))
                return base._send_request(self, retry, **options)

            gated = _gated_request(self, request, binding)
            return gated.response(send) if gated else send(None)

    return GatedOpenAI


def _async_class(base: Any, binding: ClientBinding) -> type:
    class GatedAsyncOpenAI(base):  # type: ignore[misc]
        async def _send_request(self, request: Any, **options: Any) -> Any:
            async def send(body: Json | None) -> Any:
                if body is None:
                    return await base._send_request(self, request, **options)
                await self._prepare_request(retry := _with_body(request, body))
                return await base._send_request(self, retry, **options)

            gated = _gated_request(self, request, binding)
            return await (gated.aresponse(send) if gated else send(None))

    return GatedAsyncOpenAI


def _gated_request(client: Any, request: Any, binding: ClientBinding) -> GatedRequest | None:
    conversation_id = request.headers.pop(CONVERSATION_HEADER, None)
    route = _AZURE_DEPLOYMENT.sub("", request.url.path.removeprefix(client.base_url.path).strip("/"))
    if request.method != "POST" or _WITHOUT_TOOL_CALLS.fullmatch(route):
        return None
    if route not in _APIS:
        raise ungated_route(f"/{route}")
    return binding.request(_APIS[route], json.loads(request.content), conversation_id)


def _with_body(request: Any, body: Json) -> Any:
    headers = request.headers.copy()
    # Under the same idempotency key, a server would answer with the blocked draft again.
    for name in ("content-length", "idempotency-key"):
        headers.pop(name, None)
    return type(request)("POST", request.url, headers=headers, content=json_bytes(body), extensions=request.extensions)
