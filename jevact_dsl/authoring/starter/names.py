"""Reading the names of tools, arguments and fields as words, and writing them in expressions."""

import re

from jevact_dsl.language import KEYWORDS

_CASE_CHANGE = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_WORD = re.compile(r"[^\W\d_]+")
_ID_WORDS = ("id", "uuid", "guid", "sku")


def words(name: str) -> list[str]:
    """`getOrder_ID2` gives get, order and id."""
    return _WORD.findall(_CASE_CHANGE.sub(" ", name).lower())


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


def identified_by(name: str) -> str | None:
    """What a name is the id of: `order` for `orderId`, nothing in particular for `id`, and None if it is no id."""
    *owner, last = words(name) or [""]
    return "_".join(owner) if last in _ID_WORDS else None


def member(owner: str, name: str) -> str:
    """The expression for a field, whatever its name."""
    plain = re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and name not in KEYWORDS
    return f"{owner}.{name}" if plain else f"{owner}[{literal(name)}]"


def literal(text: str) -> str:
    return "'" + re.sub(r"[\\']", r"\\\g<0>", text) + "'"
