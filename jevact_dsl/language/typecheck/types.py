"""Static types of expressions."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from jevact_dsl.language.syntax.source import Span

Kind = Literal[
    "any", "null", "bool", "number", "str", "date", "time", "duration", "list", "record", "map", "answer", "choice"
]

_NOUNS = {
    "any": "a value of any type",
    "null": "null",
    "bool": "true or false",
    "number": "a number",
    "str": "text",
    "date": "a date",
    "time": "a time",
    "duration": "a duration",
    "list": "a list",
    "record": "a record",
    "map": "a table",
    "answer": "a question's answer",
    "choice": "a choice question",
}


class QuestionUse(NamedTuple):
    """A place where a rule names a question, and whether it stands under a `not` there."""

    name: str
    bad_if: str | None
    span: Span
    negated: bool = False


@dataclass(slots=True, eq=False)
class Type:
    """The static type of an expression. A value of any type may also be null or unknown at run time.

    Nothing changes one. The class is not frozen, since that makes each of a policy's thousands five times as dear.
    """

    kind: Kind
    own: bool = False
    """Whether it is part of the agent's own arguments, where `on_unknown: allow` never excuses a missing field."""
    element: "Type | None" = None
    items: "tuple[Type, ...] | None" = None
    """For a list of fixed length, the type at each position."""
    fields: "Mapping[str, Type]" = field(default_factory=dict)
    """A record's fields, the entries of a table that is written out, or the fields that an `any` can have."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """What a record's optional fields hold when they are left out."""
    choices: tuple[str, ...] | None = None
    """An enum's values, or a choice question's options."""
    spelt: Mapping[str, Span] = field(default_factory=dict)
    """Text (or table keys) written in the policy, to check against the enum that it meets."""
    whole: bool = False
    """For a number: whether data must be an integer to fit."""
    lowered: bool = False
    """For text: whether it comes from `lower`."""
    label: str = ""
    """For a record: what it is, as a diagnostic names it."""
    truthy: bool = False
    """For a list: whether it may stand as a condition, true when it is not empty."""
    uses: tuple[QuestionUse, ...] = ()

    @property
    def inner(self) -> "Type":
        """What indexing or looping gives."""
        return self.element or Type("any", self.own)

    @property
    def holds_own(self) -> bool:
        """Whether it, or anything in it, is `own`. A type that loses its parts by becoming `any` keeps this."""
        return self.own or any(part.holds_own for part in (*self._element(), *self.fields.values()))

    @property
    def judged(self) -> bool:
        """Whether a question's answer is in here."""
        if self.items:
            return any(item.judged for item in self.items)
        return self.element.judged if self.element else self.kind in ("answer", "choice")

    def _element(self) -> "tuple[Type, ...]":
        return (self.element,) if self.element else ()

    def __str__(self) -> str:
        if self.kind == "list" and self.inner.kind != "any":
            return f"a list ({noun(self.inner.kind)} in each place)"
        return noun(self.kind)


ANY, NULL, BOOL, NUMBER, STR = Type("any"), Type("null"), Type("bool"), Type("number"), Type("str")
DATE, TIME, DURATION = Type("date"), Type("time"), Type("duration")


def noun(kind: str) -> str:
    return _NOUNS.get(kind, kind)


def list_of(element: Type) -> Type:
    return Type("list", element=element)


def tuple_of(*items: Type) -> Type:
    return Type("list", element=join_loosely(*items), items=items)


@lru_cache(maxsize=256)
def owned(type_: Type) -> Type:
    """The same type, with every part marked as the agent's own."""
    return replace(
        type_,
        own=True,
        element=type_.element and owned(type_.element),
        fields={name: owned(inner) for name, inner in type_.fields.items()},
    )


def join(a: Type, b: Type) -> Type | None:
    """The type of a value that is one or the other, or None if they have nothing in common."""
    if "null" in (a.kind, b.kind):
        return b if a.kind == "null" else a
    if "any" in (a.kind, b.kind):
        return Type("any", a.holds_own or b.holds_own)
    if {a.kind, b.kind} == {"answer", "bool"}:
        return a if a.kind == "answer" else b
    if a.kind != b.kind:
        return None
    if a.items == () or b.items == ():
        return replace(a if b.items == () else b, items=None)
    if a.items and b.items and len(a.items) == len(b.items):
        return tuple_of(*map(join_loosely, a.items, b.items))
    shared = {name: join_loosely(a.fields[name], inner) for name, inner in b.fields.items() if name in a.fields}
    return Type(
        a.kind,
        a.own or b.own,
        element=a.element and b.element and join_loosely(a.element, b.element),
        fields={**a.fields, **b.fields, **shared},
        defaults={**a.defaults, **b.defaults},
        choices=_joined_choices(a, b),
        spelt={**a.spelt, **b.spelt},
        uses=a.uses + b.uses,
    )


def join_loosely(*types: Type) -> Type:
    """As `join`, but types with nothing in common give `any`."""
    joined = types[0] if types else ANY
    for other in types[1:]:
        joined = join(joined, other) or Type("any", joined.holds_own or other.holds_own)
    return joined


def _joined_choices(a: Type, b: Type) -> tuple[str, ...] | None:
    if (a.choices or b.choices) and all(side.choices or side.spelt for side in (a, b)):
        return tuple(dict.fromkeys([*(a.choices or a.spelt), *(b.choices or b.spelt)]))
    return None
