"""What the gate reads in a request: the body's JSON and the context header."""

from dataclasses import replace
from typing import Any

from starlette.types import Scope

from jevact_dsl.errors import InputError
from jevact_dsl.files import RepeatedKeys
from jevact_dsl.language import Policy
from jevact_dsl.providers.ungateable import refuse_ungateable
from jevact_dsl.providers.wire import Json, read_json_bytes, read_to_pass_on
from jevact_dsl.server.offloading import BODY
from jevact_dsl.server.upstream import Outgoing


def read_body(scope: Scope) -> Any:
    return read_json_bytes(scope[BODY], "the request")


def read_to_forward(scope: Scope) -> tuple[Any, Outgoing]:
    """The body, and a request in which the upstream will read what the gate has read."""
    body, data = read_to_pass_on(scope[BODY], "the request")
    return body, replace(forwarded(scope), body=data)


def read_context(scope: Scope) -> Any:
    given = [value for name, value in scope["headers"] if name == b"x-jevact-context"]
    if len(given) > 1:
        # One may be the user's own, and the other a gateway's.
        raise InputError("the request has more than one X-Jevact-Context header")
    context = read_json_bytes(given[0], "the header X-Jevact-Context") if given else None
    if isinstance(context, RepeatedKeys):
        raise InputError(f"the header X-Jevact-Context repeats the key {context.key!r}")
    return context


def read_chat(scope: Scope, policy: Policy) -> tuple[Json, Outgoing]:
    """A Chat Completions request that can be gated, and the same for the upstream."""
    body, request = read_to_forward(scope)
    if not isinstance(body, dict) or not isinstance(body.get("messages"), list):
        raise InputError("the request must be a JSON object with a list of `messages`")
    try:
        refuse_ungateable(body, policy)
    except (AttributeError, TypeError):
        raise InputError("the request's `tools`, `mcp_servers` or `extra_body` are not in the API's form") from None
    if not isinstance(body.get("stream"), bool | None):
        raise InputError("`stream` must be true or false")
    return body, request


def forwarded(scope: Scope) -> Outgoing:
    """The request as it came, for the upstream."""
    path = scope["path"].removeprefix("/v1")
    return Outgoing(scope["method"], path, scope["query_string"], scope["headers"], scope[BODY])
