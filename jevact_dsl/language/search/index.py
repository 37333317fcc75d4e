"""What is kept of a message for searching it, and the search of many messages at once."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

from jevact_dsl.language.search.terms import Filed, Sought, file_text, number_term

# Between entries, so that no phrase runs from one into the next.
_BREAK = " | "
# Listing where each word stands costs about as much as this many scans.
_SCANS_BEFORE_LISTING = 128
_SHORT_TEXT = 40


class Index(NamedTuple):
    """A message's terms as two strings, which take about the room of its text."""

    certain: str
    possible: str

    @staticmethod
    def of(data: Any, *, by_program: bool) -> "Index":
        """`data` is a text or JSON. A tool writes its numbers in fewer ways than a person does."""
        filed = Filed([], [])
        for scalar in dict.fromkeys(scalars_in(data)):
            if not isinstance(scalar, str):
                filed.certain.extend((term := number_term(Decimal(str(scalar))), term.removeprefix("=")))
            elif len(scalar) <= _SHORT_TEXT:
                certain, possible = _terms_of_a_short_text(scalar, by_program)
                filed.certain.extend(certain)
                filed.possible.extend(possible)
            else:
                file_text(scalar, filed, by_program=by_program)
        return Index(*(_BREAK.join(dict.fromkeys(terms)) for terms in filed))


@lru_cache(4096)
def _terms_of_a_short_text(text: str, by_program: bool) -> Filed:
    """Field names, statuses and dates come again in result after result."""
    filed = Filed([], [])
    file_text(text, filed, by_program=by_program)
    return filed


def scalars_in(data: Any) -> Iterator[str | int | float | Decimal]:
    """Each key and each single value, in order. Whatever is not a number is given as text."""
    if isinstance(data, dict):
        for key, inner in data.items():
            yield key
            if type(inner) is str:
                yield inner
            else:
                yield from scalars_in(inner)
    elif isinstance(data, list | tuple):
        for inner in data:
            yield from scalars_in(inner)
    elif type(data) in (int, float, Decimal):
        yield data
    elif data is not None:
        yield str(data)


class Search:
    """Looks for values in several messages. It serves one check, so what it builds for speed is not kept."""

    def __init__(self, indexes: Sequence[Index]) -> None:
        self._certain = _Terms([index.certain for index in indexes])
        self._possible = _Terms([index.possible for index in indexes if index.possible])

    def finds(self, sought: Sought, spend: Callable[[int], None]) -> bool | None:
        """None if that depends on how an ambiguous spelling is read."""
        if not all(self._certain.has(term, spend) for term in sought.required):
            return False
        if any(self._certain.has(term, spend) for term in sought.spellings):
            return True
        if any(self._possible.has(term, spend) for term in sought.spellings):
            return None
        return False


class _Terms:
    def __init__(self, entries: list[str]) -> None:
        self._text = _BREAK.join(["", *entries, ""])
        self._scans = 0
        self._places: dict[str, list[int]] = {}

    def has(self, term: str, spend: Callable[[int], None]) -> bool:
        padded = f" {term} "
        if self._scans < _SCANS_BEFORE_LISTING:
            self._scans += 1
            return padded in self._text
        self._places = self._places or _places_of_words(self._text)
        rarest = min(term.split(" "), key=lambda word: len(self._places.get(word, ())))
        places, offset = self._places.get(rarest, ()), padded.index(f" {rarest} ") + 1
        for place in places:
            if place >= offset and self._text.startswith(padded, place - offset):
                return True
            spend(1)
        return False


def _places_of_words(text: str) -> dict[str, list[int]]:
    places, place = defaultdict(list), 0
    for word in text.split(" "):
        places[word].append(place)
        place += len(word) + 1
    return places
