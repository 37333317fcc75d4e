"""Formats numbers and tables for reports and for the terminal."""

from dataclasses import dataclass

MISSING = "-"


@dataclass(frozen=True, slots=True)
class Table:
    """Rows of text under headers."""

    headers: list[str]
    rows: list[list[str]]
    """A row of one cell is a heading."""
    names: int = 1
    """How many columns, from the left, hold words. The others hold numbers."""


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def share(part: int, whole: int) -> str:
    return f"{part / whole:.1%}" if whole else MISSING


def figure(value: float | None, form: str = ",") -> str:
    return MISSING if value is None else format(value, form)
