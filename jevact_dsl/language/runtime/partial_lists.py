"""Operations that can still give an answer for a list that is known in part, such as the calls of a cut history.

Every other operation treats such a list as any unknown, so no count or total is ever taken from a part.
"""

from collections.abc import Callable

from jevact_dsl.language.runtime.values import Seen, Unknown, Value

Run = Callable[..., Value]
"""The operation itself, on whole lists."""


def seen_of(value: Value) -> Seen | None:
    if type(value) is tuple:
        return Seen(value, ends_rightly=True)
    return value.seen if type(value) is Unknown else None


def on_partial_lists(name: str, run: Run, values: tuple[Value, ...], unknown: Unknown) -> Value:
    """The result of the named operation, or `unknown`, which stands for all that is unknown among the operands."""
    *others, last = values
    part = seen_of(last)
    if name in _DECIDED_BY and part and Unknown not in map(type, others):
        result = run(*others, part.elements)
        return result if result is _DECIDED_BY[name] else unknown
    if name == "flatten" and part and type(flat := run(part.elements)) is tuple:
        return unknown.with_seen(flat, ends_rightly=part.ends_rightly)
    first = seen_of(values[0])
    if name == "+" and first and part:
        return unknown.with_seen(first.elements + part.elements, ends_rightly=first.ends_rightly and part.ends_rightly)
    if name == "[]" and first and first.ends_rightly and first.elements and last == -1:
        return first.elements[-1]
    return unknown


# The result that further elements cannot change.
_DECIDED_BY = {"any": True, "in": True, "not empty": True, "all": False, "not in": False}
