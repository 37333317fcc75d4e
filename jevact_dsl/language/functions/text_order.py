"""The order of texts. Those that spell numbers go by their value, since "1000" comes before "90" in the alphabet."""

import re
from decimal import Decimal
from typing import NamedTuple

from jevact_dsl.language.patterns import compile_later
from jevact_dsl.language.runtime.display import shorten
from jevact_dsl.language.runtime.values import NoResult
from jevact_dsl.language.search.characters import plain
from jevact_dsl.language.search.numbers import LONGEST_NUMBER, MONEY, NUMERAL, UNIT, Style, read_numeral

_PLAIN = compile_later(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,3})?", re.ASCII)
_WITH_A_UNIT = compile_later(
    rf"(?P<sign>[+-]?)(?P<before>(?:{MONEY}|[a-z]{{1,2}}\$)\.? ?|(?-i:[A-Z]{{3}}) )?(?P<late_sign>-?)"
    rf"(?P<numeral>{NUMERAL})(?P<after> ?(?:{UNIT}|[%k원円元])| [^\W\d]+)?",
    re.IGNORECASE,
)
# 10Gi and $1,000/mo, but also the id 12A, so a list of these can always be sorted.
_WITH_ANY_UNIT = compile_later(rf"(?P<before>[^\w+-]?)(?P<number>-?(?:{NUMERAL}))(?P<after>[^\d.,]\D{{0,15}})")
_VERSION_OR_CLOCK = compile_later(r"v?\d+\.\d+\.\d{1,3}|\d\d?:\d\d(?::\d\d)?")
_DIGITS = compile_later(r"((?<=:)\d\d\.\d+|\d+)", re.ASCII)  # The seconds of a time keep their fraction.

Pieces = tuple[str | Decimal, ...]
Pair = tuple[str, str] | tuple[Decimal, Decimal] | tuple[Pieces, Pieces]


class Amount(NamedTuple):
    """A number that a text spells."""

    unit: str
    value: Decimal | None
    """None if it can be read two ways."""


def amount_in(text: str) -> Amount | None:
    if len(text) > LONGEST_NUMBER:
        return None
    spelt = plain(text).strip()
    if _PLAIN.fullmatch(spelt):
        return Amount("", Decimal(spelt))
    found = _WITH_A_UNIT.fullmatch(spelt)
    if not found:
        return None
    before, after = found["before"] or "", found["after"] or ""
    numbers, certain = read_numeral(found["numeral"], f"{before}\0{after}", Style(False, False))
    if not numbers:
        return None
    # `plain` gives most currencies one sign, so those are taken from the text itself.
    unit = re.sub(r"[\d\s.,'+-]", "", text).casefold() if before or after else ""
    if not certain and not found["numeral"].isdigit():
        return Amount(unit, None)
    return Amount(unit, numbers[0].copy_negate() if "-" in found.group("sign", "late_sign") else numbers[0])


def _quantity_in(text: str) -> Amount | None:
    """A number before something that may be a unit."""
    found = _WITH_ANY_UNIT.fullmatch(text) if len(text) <= LONGEST_NUMBER else None
    amount = amount_in(found["before"] + found["number"]) if found else None
    return Amount(found["before"] + found["after"].strip(), amount.value) if found and amount else None


def _pieces(text: str) -> Pieces:
    """A key that orders each run of digits by its value, and all else as the alphabet does."""
    quantity = _quantity_in(text)
    if quantity and quantity.value is not None:
        return "0", quantity.value, quantity.unit
    parts = _DIGITS.split(text)
    pieces: list[str | Decimal] = []
    for before, digits in zip(parts[::2], parts[1::2], strict=False):
        pieces += [before + "0", Decimal(digits)]
    return *pieces, parts[-1]


def comparable(left: str, right: str) -> Pair:
    """What to compare in place of two texts. Raises NoResult if only the alphabet could order a number."""
    return _comparable(left, amount_in(left), right, amount_in(right))


def _comparable(left: str, first: Amount | None, right: str, second: Amount | None) -> Pair:
    if left == right:
        return left, right
    if first is None and second is None:
        first, second = _quantity_in(left), _quantity_in(right)
        if first is None or second is None:
            return _comparable_words(left, right)
    if first is None or second is None:
        cause = "only one of them is a number"
    elif first.unit != second.unit:
        cause = "their units differ"
    elif first.value is None or second.value is None:
        cause = "a number can be read two ways"
    else:
        return first.value, second.value
    raise _no_order(left, right, cause)


def _comparable_words(left: str, right: str) -> Pair:
    first, second = _pieces(left), _pieces(right)
    if _VERSION_OR_CLOCK.fullmatch(left) and _VERSION_OR_CLOCK.fullmatch(right):
        return first, second
    if first != second and (first < second) == (left < right):
        return left, right
    raise _no_order(left, right, "the alphabet and their numbers disagree")


def _no_order(left: str, right: str, cause: str) -> NoResult:
    return NoResult(f"cannot put {shorten(left, 40)!r} and {shorten(right, 40)!r} in order: {cause}")


class TextKey:
    """A text's sort key. With `numbers_first`, numbers and other texts may be mixed, as they are in a list of ids."""

    __slots__ = ("_among_any", "amount", "numbers_first", "text")

    def __init__(self, text: str, *, numbers_first: bool) -> None:
        self.text, self.amount, self.numbers_first = text, amount_in(text), numbers_first
        self._among_any = _order_of(text, self.amount) if numbers_first else ()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TextKey) and self.text == other.text

    def __lt__(self, other: object) -> bool:
        if not isinstance(other, TextKey):
            return NotImplemented
        if self.numbers_first and (self.amount is None or other.amount is None):
            return self._among_any < other._among_any
        mine, theirs = _comparable(self.text, self.amount, other.text, other.amount)
        return (mine, self.text) < (theirs, other.text)


def any_order(text: str) -> tuple[bool, Pieces, str]:
    """A sort key that never fails, and agrees with `TextKey` wherever that gives an order."""
    return _order_of(text, amount_in(text))


def _order_of(text: str, amount: Amount | None) -> tuple[bool, Pieces, str]:
    if amount is None:
        return True, _pieces(text), text
    return False, (amount.unit, amount.value or Decimal(0)), text
