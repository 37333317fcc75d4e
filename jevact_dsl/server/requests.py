"""What the gate reads in a request: the body's JSON, and the headers with the context and the conversation's id."""

from typing import Any

from starlette.types import Scope

from jevact_dsl.errors import InputError
from jevact_dsl.files import RepeatedKeys
from jevact_dsl.language import Policy
from jevact_dsl.providers.api import CONVERSATION_HEADER, Api
from jevact_dsl.providers.chat import CHAT
from jevact_dsl.providers.messages import MESSAGES
from jevact_dsl.providers.responses import RESPONSES
from jevact_dsl.providers.ungateable import refuse_ungateable
from jevact_dsl.providers.wire import Json, read_json_bytes, read_to_pass_on
from jevact_dsl.server.offloading import BODY
from jevact_dsl.server.upstream import Outgoing

GATED_ROUTES = {f"/v1{api.path}": api for api in (CHAT, RESPONSES, MESSAGES)}


def api_of(scope: Scope) -> Api:
    """The API whose key header and errors a request goes by. On other routes, Anthropic's clients name a version."""
    if api := GATED_ROUTES.get(scope["path"]):
        return api
    is_anthropics = scope["path"].startswith("/v1/messages/") or b"anthropic-version" in dict(scope["headers"])
    return MESSAGES if is_anthropics else CHAT


def read_body(scope: Scope) -> Any:
    return read_json_bytes(scope[BODY], "the request")


def read_conversation_id(scope: Scope) -> str | None:
    given = _only_header(scope, CONVERSATION_HEADER)
    try:
        return None if given is None else given.decode()
    except UnicodeDecodeError:
        raise InputError(f"the header {CONVERSATION_HEADER} is not UTF-8") from None


def read_traceparent(scope: Scope) -> str | None:
    """Tracing must never fail a request, so a repeated header counts as none."""
    given: list[bytes] = [value for name, value in scope["headers"] if name == b"traceparent"]
    return given[0].decode("latin-1") if len(given) == 1 else None


def _only_header(scope: Scope, header: str) -> bytes | None:
    wanted = header.lower().encode()
    given: list[bytes] = [value for name, value in scope["headers"] if name == wanted]
    if len(given) > 1:
        # One may be the user's own, and the other a gateway's.
        raise InputError(f"the request has more than one {header} header")
    return given[0] if given else None


def read_context(scope: Scope) -> Any:
    given = _only_header(scope, "X-Jevact-Context")
    context = None if given is None else read_json_bytes(given, "the header X-Jevact-Context")
    if isinstance(context, RepeatedKeys):
        raise InputError(f"the header X-Jevact-Context repeats the key {context.key!r}")
    return context


def read_gated(scope: Scope, policy: Policy) -> tuple[Json, Outgoing]:
    """A request that can be gated, and one in which the upstream will read what the gate has read."""
    body, data = read_to_pass_on(scope[BODY], "the request")
    key = api_of(scope).messages_key
    if not isinstance(body, dict) or not isinstance(body.get(key), list | str if key == "input" else list):
        raise InputError(f"the request must be a JSON object with a list of `{key}`")
    try:
        refuse_ungateable(body, policy)
    except (AttributeError, TypeError):
        raise InputError("the request's `tools`, `mcp_servers` or `extra_body` are not in the API's form") from None
    if not isinstance(body.get("stream"), bool | None):
        raise InputError("`stream` must be true or false")
    return body, forwarded(scope, data)


def forwarded(scope: Scope, body: bytes) -> Outgoing:
    """The request for the upstream, with this body and all else as it came."""
    path = scope["path"].removeprefix("/v1")
    return Outgoing(api_of(scope), scope["method"], path, scope["query_string"], scope["headers"], body)
