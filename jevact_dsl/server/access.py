"""Who may use the server: whoever has its key or, where it has none, programs on this machine.

A second key is the approver's. It opens only the routes on which holds are decided, and no other key opens those.
"""

import hmac
import re
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.types import Scope

from jevact_dsl.providers.failures import Failure
from jevact_dsl.providers.wire import Headers
from jevact_dsl.server.settings import APPROVER_KEY_VARIABLE, KEY_VARIABLE, Settings, is_loopback

_KEY_HEADERS = (b"authorization", b"x-jevact-key", b"api-key", b"x-api-key")
_APPROVERS_ROUTES = re.compile(r"/v1/(check|holds|(holds|conversations)/.*)", re.DOTALL)
_IS_APPROVER = "jevact.is_approver"


def admit(scope: Scope, settings: Settings) -> None:
    """Refuses a stranger's request. Takes the server's own keys out of the headers, since they must go no further."""
    headers: Headers = scope["headers"]
    if settings.approver_key:
        approvers = settings.approver_key.encode()
        headers = [(name, value) for name, value in headers if not _holds(value, approvers)]
    scope[_IS_APPROVER] = len(headers) < len(scope["headers"])
    if scope[_IS_APPROVER] and _APPROVERS_ROUTES.fullmatch(scope["path"]):
        scope["headers"] = headers
    else:
        scope["headers"] = _admitted(headers, settings.key.encode() if settings.key else None)


def require_approver(scope: Scope, settings: Settings, action: str) -> None:
    """Refuses an admitted request that did not show the approver's key. `action` is what it asked for."""
    if settings.approver_key is None:
        raise Failure(403, "no_approver_key", f"{action} needs an approver's key; set {APPROVER_KEY_VARIABLE}")
    if not scope[_IS_APPROVER]:
        raise Failure(403, "approver_key_required", f"{action} needs the approver's key, which is not an agent's")


def _admitted(headers: Headers, key: bytes | None) -> Headers:
    if key is None:
        _require_local(dict(headers))
        return headers
    others = [(name, value) for name, value in headers if not (name in _KEY_HEADERS and _holds(value, key))]
    if len(others) == len(headers):
        message = "give this server's key as the API key, or in the header X-Jevact-Key"
        raise Failure(401, "invalid_api_key", message, [(b"www-authenticate", b"Bearer")])
    return others


def _holds(value: bytes, key: bytes) -> bool:
    return hmac.compare_digest(value[7:].strip() if value[:7].lower() == b"bearer " else value.strip(), key)


def _require_local(headers: dict[bytes, bytes]) -> None:
    """A web page can make a browser post to loopback, and can read the reply once its own name points there."""
    host, origin = headers.get(b"host", b"localhost"), headers.get(b"origin")
    if not _names_loopback(host) or (origin is not None and origin.partition(b"://")[2] != host):
        message = f"with no key this server answers only local programs that call it localhost; set {KEY_VARIABLE}"
        raise Failure(403, "key_required", message)


@lru_cache(16)
def _names_loopback(host: bytes) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host.decode()}").hostname or "")
    except ValueError:
        return False
