"""The URLs of model servers."""

from contextlib import suppress
from urllib.parse import SplitResult, urlsplit


def http_address(url: str) -> SplitResult | None:
    """The parts of an HTTP URL that a client could connect to."""
    with suppress(ValueError):
        address = urlsplit(url)
        is_plain = url.isprintable() and " " not in url
        if is_plain and address.scheme in ("http", "https") and address.hostname and address.port != 0:
            return address
    return None
