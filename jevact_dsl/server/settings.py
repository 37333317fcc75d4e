"""How a server is set up. A setting that would leave it open or leak a key is refused here."""

import ipaddress
from dataclasses import dataclass, field
from datetime import datetime
from urllib.parse import parse_qsl, urlsplit

from jevact_dsl.errors import InputError
from jevact_dsl.judge.llm.servers import http_address

KEY_VARIABLE = "JEVACT_API_KEY"
UPSTREAM_KEY_VARIABLE = "JEVACT_UPSTREAM_KEY"
APPROVER_KEY_VARIABLE = "JEVACT_APPROVER_KEY"
KEY_VARIABLES = (KEY_VARIABLE, UPSTREAM_KEY_VARIABLE, APPROVER_KEY_VARIABLE)


@dataclass(frozen=True)
class Settings:
    """The options of `jevact serve` that concern HTTP and not the gate."""

    upstream: str | None = field(default=None, repr=False)
    """The base URL that the agent's client had, such as `http://127.0.0.1:8000/v1`. Its query may hold a key."""
    host: str = "127.0.0.1"
    key: str | None = field(default=None, repr=False)
    """What clients must show."""
    upstream_key: str | None = field(default=None, repr=False)
    """Sent to the upstream in place of the clients' credentials."""
    now: datetime | str | None = None
    max_requests: int = 256
    upstream_seconds: float = 600
    body_seconds: float = 60
    keep_alive_seconds: float = 10
    reload_seconds: float = 1
    stream_text: bool = False
    """Whether a stream's text goes out as it arrives, so that only calls are held."""
    approver_key: str | None = field(default=None, repr=False)
    """What a person's tools must show to decide holds. No agent has it."""

    def __post_init__(self) -> None:
        if self.upstream is not None:
            _check_url(self.upstream)
        for variable, key in zip(KEY_VARIABLES, (self.key, self.upstream_key, self.approver_key), strict=True):
            if key is not None and not (key and key.isascii() and key.isprintable()):
                raise InputError(f"{variable} holds characters that a header cannot carry")
        if self.key is None and not is_loopback(self.host):
            raise InputError(
                f"other machines can reach {self.host or 'that address'}, so the server needs a key: "
                f"set {KEY_VARIABLE} to a long random text, and give it to the clients"
            )
        if self.key is None and self.upstream_key is not None:
            raise InputError(f"any local program could spend {UPSTREAM_KEY_VARIABLE}, so set {KEY_VARIABLE} too")
        in_the_url = [value for _, value in parse_qsl(urlsplit(self.upstream or "").query)]
        if self.approver_key is not None and self.approver_key in (self.key, self.upstream_key, *in_the_url):
            raise InputError(
                f"{APPROVER_KEY_VARIABLE} must differ from {KEY_VARIABLE} and from the upstream's key, "
                "or whoever has one of those could approve a held call"
            )

    @property
    def has_keys(self) -> bool:
        return any((self.key, self.upstream_key, self.approver_key))


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _check_url(url: str) -> None:
    if (address := http_address(url)) is None:
        raise InputError("the upstream is not a URL such as http://127.0.0.1:8000/v1")
    if "@" in address.netloc:
        raise InputError(f"the upstream's URL may hold no password; set {UPSTREAM_KEY_VARIABLE} instead")
