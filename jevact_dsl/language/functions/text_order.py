"""The order of texts. Those that spell numbers go by their value, since "1000" comes before "90" in the alphabet."""

import re
from decimal import Decimal
from typing import NamedTuple

from jevact_dsl.language.runtime.display import shorten
from jevact_dsl.language.runtime.values import NoResult
from jevact_dsl.language.search.characters import plain
from jevact_dsl.language.search.numbers import LONGEST_NUMBER, MONEY, NUMERAL, UNIT, Style, read_numeral

_PLAIN = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,3})?", re.ASCII)
_WITH_A_UNIT = re.compile(
    rf"(?P<sign>[+-]?)(?P<before>(?:{MONEY}|[a-z]{{1,2}}\$)\.? ?|(?-i:[A-Z]{{3}}) )?(?P<late_sign>-?)"
    rf"(?P<numeral>{NUMERAL})(?P<after> ?(?:{UNIT}|[%k원円元])| [^\W\d]+)?",
    re.IGNORECASE,
)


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


def comparable(left: str, right: str) -> tuple[str, str] | tuple[Decimal, Decimal]:
    """What to compare in place of two texts. Raises Failure if only the alphabet could order a number."""
    return _comparable(left, amount_in(left), right, amount_in(right))


def _comparable(
    left: str, first: Amount | None, right: str, second: Amount | None
) -> tuple[str, str] | tuple[Decimal, Decimal]:
    if left == right or (first is None and second is None):
        return left, right
    if first is None or second is None:
        cause = "only one of them is a number"
    elif first.unit != second.unit:
        cause = "their units differ"
    elif first.value is None or second.value is None:
        cause = "a number can be read two ways"
    else:
        return first.value, second.value
    raise NoResult(f"cannot put {shorten(left, 40)!r} and {shorten(right, 40)!r} in order: {cause}")


class TextKey:
    """A text's sort key. With `numbers_first`, numbers and other texts may be mixed, as they are in a list of ids."""

    __slots__ = ("amount", "numbers_first", "text")

    def __init__(self, text: str, *, numbers_first: bool) -> None:
        self.text, self.amount, self.numbers_first = text, amount_in(text), numbers_first

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TextKey) and self.text == other.text

    def __lt__(self, other: object) -> bool:
        if not isinstance(other, TextKey):
            return NotImplemented
        if self.numbers_first and (self.amount is None) != (other.amount is None):
            return other.amount is None
        mine, theirs = _comparable(self.text, self.amount, other.text, other.amount)
        return (mine, self.text) < (theirs, other.text)


def any_order(text: str) -> tuple[bool, str, Decimal, str]:
    """A sort key that never fails, and agrees with `TextKey` wherever that gives an order."""
    amount = amount_in(text)
    unit, value = amount or ("", None)
    return amount is None, unit, value or Decimal(0), text
