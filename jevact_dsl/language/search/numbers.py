"""Numbers as people write them: with signs, units, decimal commas and the world's digit groupings."""

import re
from decimal import Decimal
from typing import NamedTuple

from jevact_dsl.language.patterns import compile_later
from jevact_dsl.language.runtime.values import EXACT

LONGEST_NUMBER = 100
NUMERAL = r"(?:\d+(?:[.,' ]\d+)*|\.\d+)"

_SPACED = r"[1-9]\d{0,2}(?:[' ]\d{3})+"
_INDIAN = r"[1-9]\d?(?:,\d\d)+,\d{3}"
_WITH_POINT = compile_later(rf"(?:\d+|[1-9]\d{{0,2}}(?:,\d{{3}})+|{_INDIAN}|{_SPACED})(?:\.\d+)?|\.\d+")
_WITH_COMMA = compile_later(rf"(?:\d+|[1-9]\d{{0,2}}(?:\.\d{{3}})+|{_SPACED})(?:,\d+)?")
_DECIMAL_COMMA = compile_later(r"(?<![\d,])\d[\d.]{0,20},\d\d?(?!,?\d)")

# Where these are spent, a point groups thousands.
_CONTINENTAL_MONEY = r"€|r\$|eur|euros?|brl|reais|rp|idr|vnd|đ|tl|kr|dkk|nok|sek|zł|pln|kč|czk|huf|lei|руб|rub"
_OTHER_MONEY = r"\$|usd|gbp|chf|cad|aud|nzd|jpy|cny|rmb|inr|mxn|krw|zar|rs|dollars?|pounds?|rupees?|pesos?|francs?"
MONEY = rf"{_CONTINENTAL_MONEY}|{_OTHER_MONEY}"
# After a number, any other letters make an id, such as seat 12B.
UNIT = (
    rf"{MONEY}|[kmgt]i?b|[kmg]bps|[kmg]?hz|[mk]g|[mck]m|[mc]l|kwh?|mah|lbs?|oz|ft|in|mi|mph|px|pt|pcs?|ms|secs?|mins?"
    r"|hrs?|hours?|days?|nights?|weeks?|months?|years?|yrs?|am|pm|st|nd|rd|th|(?-i:[dghlsx]|[\u0430-\u044f]+)"
)
_POWERS = {"k": 3, "thousand": 3, "lakh": 5, "lakhs": 5, "million": 6, "mio": 6, "crore": 7, "bn": 9, "billion": 9}
_POWERS |= {"百": 2, "千": 3, "万": 4, "萬": 4, "千万": 7, "百万": 6, "億": 8, "亿": 8}
_POWERS |= {"백": 2, "천": 3, "만": 4, "백만": 6, "천만": 7, "억": 8}
_EASTERN_POWERS = "百千万萬億亿백천만억"

_AMOUNT = compile_later(
    rf"(?P<sign>-)?(?:(?:{MONEY}|nr?o?(?=\.))\.?|xx[x-]*|(?-i:x))?(?P<numeral>{NUMERAL})"
    rf"(?:(?P<power>k|m|bn)|-?(?:{UNIT})|(?<!\d{{4}})(?-i:(?:-[a-z]{{3,}})+)|\+)?(?:/(?:[a-z]{{1,9}}))?",
    re.IGNORECASE,
)
_END_OF_A_RANGE = r"\d{1,3}(?:[.,]\d+)?|\d+00"
_RANGE = compile_later(rf"(?P<low>{_END_OF_A_RANGE})-(?P<high>{_END_OF_A_RANGE})(?:{UNIT})?", re.IGNORECASE)
_POWER_AFTER = compile_later(
    rf" (thousand|lakhs?|million|mio|crore|bn|billion)\b|([百千]万|[백천]만|[{_EASTERN_POWERS}])(?![克米瓦])( ?\d)?",
    re.IGNORECASE,
)
_MINUS_BEFORE = compile_later(r"(?:\bminus |\bnegative )[$€]?$|(?<![\w-])-[$€] ?$", re.IGNORECASE)


def _beside(names: str) -> re.Pattern[str]:
    """Matches the surroundings of a numeral, which is itself shown as a NUL."""
    return compile_later(rf"(?<![a-z])(?:{names})\.? ?-?\0|\0 ?(?:{names})(?![a-z])|\0[원円元]", re.IGNORECASE)


_BESIDE_MONEY = _beside(MONEY)
_BESIDE_CONTINENTAL_MONEY = _beside(_CONTINENTAL_MONEY)


class Style(NamedTuple):
    """What is known of how a whole text writes its numbers."""

    by_program: bool
    decimal_comma: bool

    @staticmethod
    def of(text: str, *, by_program: bool) -> "Style":
        return Style(by_program, "," in text and _DECIMAL_COMMA.search(text) is not None)


class Reading(NamedTuple):
    """The numbers that a word stands for, or, if it is not `certain`, may stand for."""

    numbers: tuple[Decimal, ...] = ()
    certain: bool = True


def with_point(numeral: str) -> Decimal | None:
    """The numeral's value for someone who writes a decimal point."""
    return Decimal(re.sub("[,' ]", "", numeral)) if _WITH_POINT.fullmatch(numeral) else None


def with_comma(numeral: str) -> Decimal | None:
    """The numeral's value for someone who writes a decimal comma."""
    return Decimal(re.sub("[.' ]", "", numeral).replace(",", ".")) if _WITH_COMMA.fullmatch(numeral) else None


def read_numbers(word: str, before: str, after: str, style: Style) -> Reading:
    """The numbers in one word of `plain` text. `before` and `after` are the few characters on each side of it."""
    if len(word) > LONGEST_NUMBER:
        return Reading()
    if amount := _AMOUNT.fullmatch(word):
        return _read_amount(amount, before, after, style)
    if span := _RANGE.fullmatch(word):
        low, high = (read_numeral(end, f"{before}\0{after}", style) for end in span.group("low", "high"))
        # Falling numbers are an id with a suffix.
        if low.numbers and high.numbers and low.numbers < high.numbers:
            return Reading(low.numbers + high.numbers, low.certain and high.certain)
    return Reading()


def _read_amount(amount: re.Match[str], before: str, after: str, style: Style) -> Reading:
    word, (start, end) = amount.string, amount.span("numeral")
    numbers, certain = read_numeral(amount["numeral"], f"{before}{word[:start]}\0{word[end:]}{after}", style)
    power, spelt = (amount["power"] or "").lower(), _POWER_AFTER.match(after)
    if (spelt and spelt[3]) or (before and before[-1] in _EASTERN_POWERS):
        return Reading()  # One part of a sum, as in 3万5千.
    if spelt:
        power = (spelt[1] or spelt[2]).casefold()
    if power in _POWERS:
        numbers = tuple(number.scaleb(_POWERS[power], EXACT) for number in numbers)
    elif power:
        # Metres, minutes or millions.
        numbers, certain = (*numbers, *(number.scaleb(6, EXACT) for number in numbers)), False
    if amount["sign"] or _MINUS_BEFORE.search(before):
        numbers = tuple(number.copy_negate() for number in numbers)
    return Reading(numbers, certain)


def read_numeral(numeral: str, surroundings: str, style: Style) -> Reading:
    """`surroundings` is the text on both sides, with a NUL in the numeral's place."""
    if numeral.isdigit():
        # 007 is more likely a code than seven.
        return Reading((Decimal(numeral),), certain=len(numeral) < 3 or numeral[0] != "0")
    point, comma = with_point(numeral), with_comma(numeral)
    numbers = tuple(dict.fromkeys(number for number in (point, comma) if number is not None))
    if " " in numeral:
        return _read_spaced(numeral, numbers, surroundings, style)
    if len(numbers) < 2:
        return Reading(numbers)
    # What is left has one mark and three digits after it: 1,200 or 1.200. Sums of money do not have three decimals.
    if "," in numeral:
        if not style.decimal_comma or _BESIDE_MONEY.search(surroundings):
            return Reading(numbers[:1])
    elif _BESIDE_CONTINENTAL_MONEY.search(surroundings):
        return Reading(numbers[1:])
    elif "\0%" in surroundings or (style.by_program and not style.decimal_comma):
        return Reading(numbers[:1])
    return Reading(numbers, certain=False)


def _read_spaced(numeral: str, whole: tuple[Decimal, ...], surroundings: str, style: Style) -> Reading:
    """Digits with a space between them may be two numbers, as in "2 500 ml bottles"."""
    groups = numeral.split()
    if "," in numeral or " 0" in numeral or _BESIDE_MONEY.search(surroundings):
        return Reading(whole)
    parts = tuple(map(Decimal, groups))
    if style.by_program:
        return Reading(parts)
    if len(groups) > 2 and len(groups[0]) < 3:
        return Reading(whole)
    return Reading(whole + parts, certain=False)


def number_text(number: int | Decimal) -> str:
    """One spelling for equal numbers."""
    text = f"{Decimal(number):f}" if number else "0"
    return text.rstrip("0").rstrip(".") if "." in text else text
