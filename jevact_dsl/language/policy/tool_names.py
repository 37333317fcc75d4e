"""Telling when a tool is one that the policy names in another way: with a server's prefix, respelt or misspelt."""

import re
from fnmatch import fnmatchcase

from jevact_dsl.conversation import Tool
from jevact_dsl.language.plurals import singular

_CASE_CHANGE = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")
_WORD = re.compile(r"(?:[^\W_]|[*?])+")
_SERVER = re.compile(r".*(__|[./:])")
_TRAILER = re.compile(r"_?(v?\d+|tool)$")
# `get_refund` is another tool than `refund`, whereas `shop_refund` may well be the same.
_READING_VERBS = {"calculate", "check", "count", "describe", "estimate", "fetch", "find", "get", "list", "lookup"}
_READING_VERBS |= {"preview", "quote", "read", "retrieve", "search", "show", "validate", "view"}
_LONGEST_NAME = 128


def names_a_server(pattern: str) -> bool:
    return bool(_SERVER.match(pattern))


def is_respelt(tool: Tool, pattern: str) -> bool:
    """Whether the name fits the pattern but for letter case, separators and a server's prefix such as `shop.`."""
    return _fits(_words(tool.name), _words(pattern))


def resembles(tool: Tool, pattern: str, *, names_a_read: bool = False) -> bool:
    """Whether the name may be the pattern with words in front, a version behind, or a slip of the keyboard."""
    words, wanted = _words(tool.name), _words(pattern)
    is_of_another_kind = tool.read_only and not names_a_read
    if _READING_VERBS.intersection(words).difference(wanted) or (is_of_another_kind and _is_a_glob(wanted)):
        return False
    endings = [*_endings(words), *_endings(_without_trailer(words))]
    if any(_fits(ending, wanted) for ending in endings):
        return True
    # `refunds` and `order` are likely names for reads beside `refund` and `cancel_order`.
    if is_of_another_kind or _is_a_glob(wanted):
        return False
    # So is `get_orders` beside `get_order`.
    if names_a_read and any(stem("".join(words)).endswith(stem("".join(wanted))) for stem in (singular, _without_s)):
        return False
    written, names = "".join(_without_trailer(wanted) or wanted), map("".join, endings)
    is_alike = any(singular(name) == singular(written) or is_a_slip_for(written, name, loosely=True) for name in names)
    return is_alike or words in _endings(wanted)


def without_server(name: str) -> str:
    return _SERVER.sub("", name[-_LONGEST_NAME:])


def _words(name: str) -> list[str]:
    return _WORD.findall(_CASE_CHANGE.sub(" ", without_server(name)).lower())


def _without_trailer(words: list[str]) -> list[str]:
    return _WORD.findall(_TRAILER.sub("", "_".join(words)))


def _endings(words: list[str]) -> list[list[str]]:
    return [words[start:] for start in range(len(words))]


def _is_a_glob(words: list[str]) -> bool:
    return any("*" in word or "?" in word for word in words)


def _fits(words: list[str], wanted: list[str]) -> bool:
    if not any(word.strip("*?") for word in wanted):
        return False  # `shop.*` says nothing of a tool beyond its server.
    return "".join(words) == "".join(wanted) or fnmatchcase("_".join(words), "_".join(wanted))


def _without_s(word: str) -> str:
    return word.removesuffix("s")


def is_a_slip_for(written: str, name: str, *, loosely: bool = False) -> bool:
    """Whether one letter was added, dropped, changed or swapped.

    Another digit makes another tool's name. Unless `loosely` is set, so does another first letter (`lock`, `block`), or
    an added "s", which may be a plural.
    """
    start = _alike_at_the_start(written, name)
    end = _alike_at_the_start(written[start:][::-1], name[start:][::-1])
    ours, theirs = written[start : len(written) - end], name[start : len(name) - end]
    is_one_slip = max(len(ours), len(theirs)) == 1 or (len(ours) == 2 and ours == theirs[::-1])
    if not (is_one_slip and (ours + theirs).isalpha()):
        return False
    return loosely or (start > 0 and written[start - 1].isalpha() and ours + theirs != "s")


def _alike_at_the_start(one: str, other: str) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((position for position, (left, right) in pairs if left != right), min(len(one), len(other)))
