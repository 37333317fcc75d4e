"""Who may use the server: whoever has its key or, where it has none, programs on this machine."""

import hmac
from functools import lru_cache
from urllib.parse import urlsplit

from jevact_dsl.providers.failures import Failure
from jevact_dsl.providers.wire import Headers
from jevact_dsl.server.settings import KEY_VARIABLE, is_loopback

_KEY_HEADERS = (b"authorization", b"x-jevact-key", b"api-key", b"x-api-key")


def admitted(headers: Headers, key: bytes | None) -> Headers:
    """The request's headers without the server's own key, which must go no further."""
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
