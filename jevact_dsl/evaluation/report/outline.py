"""A rule's trace cut down for reading: the outer values in view, the inner ones folded, and the innermost left out."""

from collections import Counter
from dataclasses import dataclass, field

from jevact_dsl.language import Trace, shorten

_ROWS_IN_VIEW = 16
_ROWS = 50
_PARTS = 16
_OF_ONE_RESULT = 3
_TEXT_LENGTH = 400


@dataclass(slots=True)
class TraceRow:
    """One part of a rule's expression, with its value and its own parts."""

    text: str
    value: str
    parts: list["TraceRow"] = field(default_factory=list)
    is_open: bool = False


def outline(trace: Trace) -> TraceRow:
    """Level by level, so that what a cut keeps is what lies nearest to the result."""
    root = _row(trace)
    level, rows = [(root, trace)], 1
    while level and rows < _ROWS:
        parents, level = level, []
        for row, source in parents:
            parts = [(_row(part), part) for part in _telling_parts(source)] if rows < _ROWS else []
            row.parts = [part for part, _ in parts]
            level += parts
            rows += len(parts)
        for row, _ in parents:
            row.is_open = row is root or rows <= _ROWS_IN_VIEW
    return root


def _row(trace: Trace) -> TraceRow:
    return TraceRow(shorten(trace.text, _TEXT_LENGTH), trace.value)


def _telling_parts(trace: Trace) -> list[Trace]:
    """A loop gives a part for each element. A few of each result are kept, so the odd one out always is."""
    seen: Counter[tuple[str, str]] = Counter()
    parts = [part for part in trace.parts if not _is_whole_record(part, trace)]
    kept: list[Trace] = []
    for part in parts:
        seen[part.text, part.value] += 1
        if seen[part.text, part.value] <= _OF_ONE_RESULT and len(kept) < _PARTS:
            kept.append(part)
    if len(kept) < len(parts):
        kept.append(Trace(f"… and {len(parts) - len(kept):,} more"))
    return kept


def _is_whole_record(part: Trace, whole: Trace) -> bool:
    """Whether the part only shows the record from which a field is taken."""
    return part.value.startswith("{") and whole.text.startswith((f"{part.text}.", f"{part.text}["))
