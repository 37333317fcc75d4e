"""Tells the commas that separate values from those inside a number."""

import re

from jevact_dsl.language.search.numbers import with_comma, with_point

_BETWEEN_DIGITS = re.compile(r"\d,\d")
_DIGITS_AND_MARKS = re.compile(r"\[?\d+(?:[.,']\d+)*")
_QUOTED_OR_COMMA = re.compile(r'("[^"]*")|,')
_FIELD_NAME_AND_COMMA = re.compile(r'[^\W\d],\S|\S,[^\W\d]|",|,"')


def with_lists_spaced(text: str, *, by_program: bool) -> str:
    """The text with a space after each comma that separates fields or list items."""
    if not _BETWEEN_DIGITS.search(text):
        return text
    lines = text.strip().split("\n")
    if by_program and len(lines) == 1 and text.count(",") > 1 and _is_lone_row(lines[0]):
        return _spaced_row(lines[0])
    return _DIGITS_AND_MARKS.sub(_spaced_list, "\n".join(_with_tables_spaced(lines)))


def _is_lone_row(line: str) -> bool:
    return ", " not in line and line.isascii() and _FIELD_NAME_AND_COMMA.search(line) is not None


def _with_tables_spaced(lines: list[str]) -> list[str]:
    """A table starts at a line with a word right beside a comma, and goes on while lines have as many fields."""
    counts = [_QUOTED_OR_COMMA.findall(line).count("") for line in lines]
    spaced, commas_in_table = [], 0
    for position, (line, count) in enumerate(zip(lines, counts, strict=True)):
        if count and count != commas_in_table:
            starts_table = counts[position + 1 : position + 2] == [count] and _FIELD_NAME_AND_COMMA.search(line)
            commas_in_table = count if starts_table else 0
        elif not line.strip():
            commas_in_table = 0
        spaced.append(_spaced_row(line) if commas_in_table else line)
    return spaced


def _spaced_row(line: str) -> str:
    return _QUOTED_OR_COMMA.sub(lambda found: found[1] or ", ", line)


def _spaced_list(found: re.Match[str]) -> str:
    digits = found[0]
    if "," not in digits:
        return digits
    first, _, rest = digits.partition(",")
    two_ids = len(first) == len(rest) > 3 and rest.isdigit()
    if two_ids or (with_point(digits) is None and with_comma(digits) is None):
        return digits.replace(",", ", ")
    return digits
