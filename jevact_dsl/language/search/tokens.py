"""Cuts a text into whole values: words, ids, numbers, dates, addresses, paths and links."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from jevact_dsl.language.search.characters import ALPHANUMERIC, LETTER, SCRIPT_WORD, caseless

_VALUE_ENDS = rf"(?!{ALPHANUMERIC}|[-_.@]{ALPHANUMERIC})"
_LINK_START = r"[A-Za-z][A-Za-z0-9+]{0,20}://|(?:[A-Za-z0-9-]{1,63}\.){1,6}[A-Za-z]{2,12}(?::\d+)?/"
_NAME_IN_A_PATH = rf"(?<=[/\\])(?:{SCRIPT_WORD})(?:[\u30a0-\u30ff\u3400-\u9fff])*"
_TOKEN = rf"""
    (?P<words>[A-Za-z]++(?:\ [A-Za-z]++)*)(?=[,.:!?]?(?:\s|$))
    |(?P<link>(?:{_LINK_START})(?:{ALPHANUMERIC}|[-_.~:/?\#@!$&+=%*]|[,;](?={ALPHANUMERIC})(?![a-z]+://)|{_NAME_IN_A_PATH})*+)
    |(?P<date>\d{{4}}(?P<a>[-/.])\d\d?(?P=a)\d\d?|\d\d?(?P<b>[-/.])(?:\d\d?|[A-Za-z]{{3}})(?P=b)\d{{4}})
        (?:T(?=\d\d:\d\d)|[-/](?=\d{{4}}-\d\d-)|{_VALUE_ENDS}(?!/\w))
    |(?P<clock>\d\d?:\d\d(?::\d\d(?:\.\d+)?)?)(?:-(?=\d\d?:\d\d)|(?=[AaPp][Mm]|Z)|{_VALUE_ENDS}(?!:\w))
    |(?P<spaced>-?[1-9]\d{{0,2}}(?:\ \d{{3}}){{1,9}}(?:[.,]\d+)?)(?![-\ .,:/]?\d)
    |(?P<script>{SCRIPT_WORD})(?:-(?=\d)(?<=[\u0590-\u05ff]-))?
    |(?P<word>(?:{ALPHANUMERIC}|[-_.~/\\@*])
        (?:{ALPHANUMERIC}|[-_~/\\@*+]|\.(?!\.\.)|(?<=\d),(?=\d)|[':%](?={ALPHANUMERIC}|[/\\:])
          |(?<={LETTER})(?:&(?={LETTER})|\#(?!{ALPHANUMERIC}))|{_NAME_IN_A_PATH})*+)
    """
_LEADING = re.compile(r"(?:[_*@]|\.\.\.+|-(?!\.?\d)|~(?!/)|\.(?=[*_]))*+")
_MASK = re.compile(r"(?:\*{4}-)+")
_HAS_CONTENT = re.compile(r"[^\W_]")
_EXACT = re.compile(r"[./\\@:,*]|^-")
_APOSTROPHE = re.compile(r"(?<!\b[Oo])(?:(?<![Nn])'|'(?![Tt]\b))(?!\d{3})")
_INITIALS = re.compile(r"[A-Z](?:\.[A-Z])+")
_JOINER = re.compile(r"[-_]+")
_BETWEEN_DIGIT_AND_LETTER = re.compile(r"(?<=\d)-(?=\D)|(?<=\D)-(?=\d)")


class Token(NamedTuple):
    """One whole value, as it was written and without the punctuation of the sentence round it.

    Most of a text is plain words with single spaces between them. A run of those is one token, of the kind "words".
    """

    kind: str
    text: str
    start: int
    end: int


@cache
def _token() -> re.Pattern[str]:
    """Its large classes of characters are slow to compile, and many policies never search."""
    return re.compile(_TOKEN, re.VERBOSE)


def tokens_in(text: str) -> Iterator[Token]:
    """The tokens of a `plain` text."""
    for found in _token().finditer(text):
        kind = found.lastgroup or ""
        word, start = found[kind], found.start()
        if kind not in ("word", "link") or word.isalnum():
            yield Token(kind, word, start, found.end(kind))
            continue
        leading = _MASK.match(word) or _LEADING.match(word)
        start += leading.end() if leading else 0
        word = _without_ending(text[start : found.end()])
        if kind == "link" or "'" not in word:
            parts = [word]
        elif "@" in word:
            parts = [word.removesuffix("'s")]
        else:
            # John's and İstanbul'a hold a name; O'Brien, can't and 1'200 are one word.
            parts = _APOSTROPHE.split(word)
        for part in parts:
            if _HAS_CONTENT.search(part):
                yield Token(kind, part, start, start + len(part))
            start += len(part) + 1


def _without_ending(word: str) -> str:
    """Drops a full stop, Markdown's emphasis and a folder's last slash, but not the end of `logs/*` or `logs/..`."""
    bare = word.rstrip(".:?!*_~-/\\")
    ending = word[len(bare) :]
    if ending.startswith(("/*", "/..", "\\*", "\\..")):
        return word.removesuffix(".") if ending.endswith("*.") else word
    return bare


def spelling(token: Token) -> str:
    """What equal values have in common. It has spaces only where the token has."""
    word = caseless(token.text)
    if word.isalnum() or token.kind == "words":
        return word
    if _INITIALS.fullmatch(token.text):
        return word.replace(".", "")
    if token.kind == "date":
        return "-".join(part.zfill(2) for part in re.split("[-/.]", word))
    if token.kind == "clock":
        return re.sub(r"(?<=:\d\d):00(\.0+)?$", "", word)
    return word if is_exact(word) else joined(word.replace("'", ""))


def is_exact(word: str) -> bool:
    """Whether each mark in the word matters, as in an address, a path, a version or a negative number."""
    return _EXACT.search(word) is not None


def joined(word: str) -> str:
    """ORD_12 and ORD12 are the id ORD-12, but ORD-1-2 is another."""
    return _BETWEEN_DIGIT_AND_LETTER.sub("", _JOINER.sub("-", word))
