"""Values as JSON, and as text for messages, questions and traces."""

import json
from collections.abc import Iterator
from datetime import date, datetime, timedelta, tzinfo
from decimal import Decimal
from itertools import islice
from typing import Any

from jevact_dsl.language.runtime.logic import Doubt, Formula, leaves
from jevact_dsl.language.runtime.values import EXACT, Choice, Unknown, Value

_JSON_VALUES = 2_000
_TEXT_LENGTH = 400


def to_json(value: Value, zone: tzinfo) -> Any:
    """Unknown becomes `{"unknown": why}`. Past a few thousand values, the rest becomes "..."."""
    return _to_json(value, zone, iter(range(_JSON_VALUES, 0, -1)))


def _to_json(value: Value, zone: tzinfo, budget: Iterator[int]) -> Any:
    if not (left := next(budget, 0)):
        return "..."
    if value is None or type(value) in (str, bool, int):
        return value
    if type(value) is tuple:
        return [_to_json(element, zone, budget) for element in value[:left]]
    if type(value) is dict:
        return {scalar_text(k, zone): _to_json(v, zone, budget) for k, v in islice(value.items(), left)}
    if type(value) is Decimal:
        return int(value) if value == int(value) else float(value)
    if type(value) is Unknown:
        return {"unknown": value.why}
    return scalar_text(value, zone)


def scalar_text(value: Value, zone: tzinfo) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, Decimal):
        return f"{value.normalize(EXACT):f}"
    if isinstance(value, datetime):
        return value.astimezone(zone).isoformat()
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, timedelta):
        hours = value / timedelta(hours=1)
        return f"{hours / 24:g} days" if hours % 24 == 0 and abs(hours) > 24 else f"{round(hours, 2):g} hours"
    if isinstance(value, Choice):
        return f"(the judge's answer to {value.asked.name})"
    if isinstance(value, Doubt | Formula):
        names = dict.fromkeys(leaf.asked.name for leaf in leaves(value) if isinstance(leaf, Doubt))
        return f"(depends on {', '.join(names)})"
    return json.dumps(value)


def in_words(value: Value, zone: tzinfo) -> str:
    """A value inside a sentence: one line, and of bounded length, whoever wrote it."""
    if isinstance(value, Unknown):
        return "(unknown)"
    if type(value) is tuple and not any(type(element) in (tuple, dict) for element in value):
        text = ", ".join(in_words(element, zone) for element in value[:_TEXT_LENGTH]) or "none"
    elif type(value) in (tuple, dict):
        text = json.dumps(to_json(value, zone), ensure_ascii=False)
    else:
        text = scalar_text(value, zone)
    return shorten(text, _TEXT_LENGTH)


def shows_an_unknown(text: str) -> bool:
    """Whether a text that `in_words` made, or helped to make, has an unknown value in it."""
    return "(unknown)" in text or '{"unknown": ' in text


def as_literal(value: Value, zone: tzinfo, length: int = 120) -> str:
    """A value as a trace shows it."""
    if isinstance(value, Unknown):
        return shorten(f"unknown: {value.why}", _TEXT_LENGTH)
    if type(value) in (str, tuple, dict):
        return shorten(json.dumps(to_json(value, zone), ensure_ascii=False), length)
    return scalar_text(value, zone)


def shorten(text: str, length: int) -> str:
    text = " ".join(text[: 4 * length].split()).encode(errors="replace").decode()
    return text if len(text) <= length else text[: length - 3] + "..."
