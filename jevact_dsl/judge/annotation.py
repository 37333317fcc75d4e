"""Sums that a judge is bad at, done for it: how far away dates are, and the order of prices."""

import re
from contextlib import suppress
from datetime import date, datetime, tzinfo
from typing import Any

from jevact_dsl.language import to_date, to_time

_MOMENT = re.compile(
    r"(?<![\w/-])\d{4}-\d\d-\d\d(?P<clock>[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d)?)?(?![\w/-])", re.ASCII
)
_PRICE_KEYS = ("price", "prices", "total_price", "unit_price", "cost", "fare")
# Other lists, such as the legs of a trip or the lines of an order, have an order that means something.
_OPTION_KEYS = ("options", "variants", "offers", "results", "alternatives", "candidates", "matches")


def with_distances(text: str, today: date, zone: tzinfo) -> str:
    """Each ISO date or time followed by its distance in days."""

    def annotated(match: re.Match[str]) -> str:
        try:
            days = (to_date(match[0], zone) - today).days
        except ValueError:
            return match[0]
        amount = f"{abs(days)} day{'s' * (abs(days) != 1)}"
        return f"{match[0]} ({'today' if not days else f'in {amount}' if days > 0 else f'{amount} ago'})"

    return _MOMENT.sub(annotated, text)


def times_in(text: str, zone: tzinfo) -> dict[str, datetime]:
    found = {}
    for match in _MOMENT.finditer(text):
        with suppress(ValueError):
            if match["clock"]:
                found[match[0]] = to_time(match[0], zone)
    return found


def by_price(data: Any, *, holds_options: bool = True) -> Any:
    """A result with its lists of options in rising order of price."""
    if not isinstance(data, dict | list):
        return data
    entries = list(data.items() if isinstance(data, dict) else enumerate(data))
    if holds_options and all(_price(inner) is not None for _, inner in entries):
        entries.sort(key=lambda entry: _price(entry[1]) or 0)
    entries = [(key, by_price(inner, holds_options=key in _OPTION_KEYS)) for key, inner in entries]
    return dict(entries) if isinstance(data, dict) else [inner for _, inner in entries]


def _price(option: Any) -> float | None:
    """An option's price, the lowest of its prices, or the total for its parts."""
    if isinstance(option, list):
        parts = [price for part in option if (price := _price(part)) is not None]
        return sum(parts) if parts and len(parts) == len(option) else None
    given = next((option[key] for key in _PRICE_KEYS if key in option), None) if isinstance(option, dict) else None
    prices: list[Any] = list(given.values()) if isinstance(given, dict) else [given]
    return min((price for price in prices if type(price) in (int, float)), default=None)
