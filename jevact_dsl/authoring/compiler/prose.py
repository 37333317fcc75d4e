"""The policy as written in prose: its passages, and where a quotation stands in it."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

_ELLIPSIS = re.compile(r"\[?(?:\.{3}|…)\]?")
_BULLET = re.compile(r"^\s*(?:[-*+•]|\d+[.)])\s+", re.MULTILINE)
_LINE_THAT_STANDS_ALONE = r"[ \t]*(?:#|[-*+•] |\d+[.)] |\||</?\w+>|$)"
_PASSAGE_END = re.compile(
    rf"\n(?={_LINE_THAT_STANDS_ALONE})|(?<=[.!?:>])[ \t]*\n|(?<=[^\d][.!?]) +(?=[A-Z])|(?<=。)", re.M
)
_HEADING = re.compile(r"^#+ +(.*)$", re.MULTILINE)
# The scripts from Thai onwards may put no spaces between words.
_INSIDE_A_WORD = re.compile(r"(?<=[^\W_\u0e00-\uffff])[^\W_\u0e00-\uffff]")
_SHORTEST_QUOTE = 8


class Stretch(NamedTuple):
    """A range of characters in the prose."""

    start: int
    end: int


class Passage(NamedTuple):
    """One sentence or list entry of the prose."""

    heading: str
    line: int
    text: str
    stretch: Stretch


class Prose:
    """A written policy, in which quotations can be looked up."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._letters, self._places = _letters(text)

    def find(self, quote: str) -> list[Stretch]:
        """Where each piece of a quotation stands, or nothing if one is not there.

        Only letters and digits count, since models drop markup and change quotation marks.
        """
        pieces = [letters for piece in _ELLIPSIS.split(quote) if (letters := _letters(piece)[0])]
        found, position = [], 0
        for piece in pieces:
            start = self._search(piece, position)
            start = start if start >= 0 else self._search(piece, 0)
            if start < 0:
                return []
            position = start + len(piece)
            found.append(self._with_punctuation(self._places[start], self._places[position - 1] + 1))
        return found if sum(map(len, pieces)) >= _SHORTEST_QUOTE else []

    def exactly(self, quote: str) -> str | None:
        """The quotation as the prose spells it."""
        return " ... ".join(" ".join(self.text[start:end].split()) for start, end in self.find(quote)) or None

    def passages(self) -> Iterator[Passage]:
        """Sentences and list entries."""
        headings = {match.start(): match for match in _HEADING.finditer(self.text)}
        cuts = {0, len(self.text), *(match.end() for match in _PASSAGE_END.finditer(self.text))}
        ordered = sorted(cuts | {match.end() for match in headings.values()})
        heading, line = "", 1
        for start, end in pairwise(ordered):
            raw = self.text[start:end]
            text = " ".join(_BULLET.sub("", raw).split())
            if start in headings:
                heading = headings[start][1].strip()
            elif _letters(text)[0] and not re.fullmatch(r"</?\w+>", text):
                yield Passage(
                    heading, line + raw[: len(raw) - len(raw.lstrip())].count("\n"), text, Stretch(start, end)
                )
            line += raw.count("\n")

    def _search(self, piece: str, position: int) -> int:
        """`$50` is no quotation of `$500`."""
        start = self._letters.find(piece, position)
        while start >= 0 and any(
            _INSIDE_A_WORD.match(self.text, edge)
            for edge in (self._places[start], self._places[start + len(piece) - 1] + 1)
        ):
            start = self._letters.find(piece, start + 1)
        return start

    def _with_punctuation(self, start: int, end: int) -> Stretch:
        while start and not (self.text[start - 1].isspace() or self.text[start - 1].isalnum()):
            start -= 1
        while end < len(self.text) and not (self.text[end].isspace() or self.text[end].isalnum()):
            end += 1
        return Stretch(start, end)


def _letters(text: str) -> tuple[str, list[int]]:
    blanked = _BULLET.sub(lambda bullet: " " * len(bullet[0]), text)
    kept = [(letter, place) for place, found in enumerate(blanked) if found.isalnum() for letter in found.casefold()]
    return "".join(letter for letter, _ in kept), [place for _, place in kept]
