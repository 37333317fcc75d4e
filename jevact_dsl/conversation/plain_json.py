"""Parses the JSON that nearly every call and result is, several times faster than `json` does with hooks."""

import gc
from typing import Any

import jiter

from jevact_dsl import limits

# With every digit a 0 and every bracket alike, a plain search finds what is unusual.
_OUTLINE = bytes.maketrans(b"123456789E[", b"000000000e{")
_LONG_NUMBER = b"0" * 200
_LONG_EXPONENT = b"0e000"


def parse_plain_json(text: str) -> Any:
    """The value of one JSON document that every parser reads alike, so that it needs no further checks.

    Raises ValueError for any other text, and whenever in doubt. That covers repeated keys, half of a surrogate pair,
    numbers that overflow a float, and nesting past the limit.
    """
    data = text.encode()
    outline = data.translate(_OUTLINE, b"+")
    if _LONG_EXPONENT in outline or _LONG_NUMBER in outline:
        raise ValueError
    value = jiter.from_json(data, allow_inf_nan=False, catch_duplicate_keys=True, cache_mode="keys")
    if outline.count(b"{") >= limits.NESTING and _reaches_the_limit(value):
        raise ValueError
    return value


def _reaches_the_limit(value: Any) -> bool:
    level = [value]
    for _ in range(limits.NESTING):
        level = gc.get_referents(*level)  # What these lists and dicts hold, with no Python run for each.
    return bool(level)
