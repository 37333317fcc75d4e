"""How a function or operator is defined: its types, its behaviour and its line in the reference, in one place."""

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, replace

from jevact_dsl.language.runtime.values import Value
from jevact_dsl.language.syntax.diagnostics import Code, Mistake
from jevact_dsl.language.typecheck.types import ANY, Type, join_loosely, noun

Behaviour = Callable[..., Value]


@dataclass(frozen=True, slots=True)
class Overload:
    """One way to call a function. The same overloads choose the type at load and the behaviour at run time."""

    takes: str
    """The operands' kinds, such as `"list|str number"`. After a final `...` the last one may repeat."""
    gives: Type | Callable[..., Type]
    """A callable gets the operands' types, and may raise `Mistake`."""
    run: Behaviour
    """Gets the frame, then the operands."""

    def kinds(self, count: int) -> list[list[str]] | None:
        kinds = [word.split("|") for word in self.takes.split() if word != "..."]
        if self.takes.endswith("..."):
            kinds += kinds[-1:] * (count - len(kinds))
        return kinds if len(kinds) == count else None

    def accepts(self, given: Sequence[str]) -> bool:
        kinds = self.kinds(len(given))
        return kinds is not None and all(map(_fits, given, kinds))


def _fits(given: str, allowed: list[str]) -> bool:
    return given == "any" or "any" in allowed or given in allowed or (given == "record" and "map" in allowed)


@dataclass(frozen=True, eq=False)
class Function:
    """A built-in function or operator: its overloads, and its line in the reference."""

    name: str
    usage: str
    summary: str
    overloads: Sequence[Overload]
    lenient: bool = False
    """Whether its one overload is run on unknown operands too. Otherwise they make the result unknown."""
    takes_answers: bool = False
    pure: bool = True
    """Whether it depends on its operands alone, so that it can be tried at load."""
    field: str | None = None
    """The name, if all that it does is read a field."""

    def result(self, operands: Sequence[Type]) -> Type:
        kinds = [operand.kind for operand in operands]
        overloads = [overload for overload in self.overloads if overload.accepts(kinds)]
        if not overloads:
            raise self._misuse(operands)
        if len(overloads) > 1:
            possible = [overload.gives if isinstance(overload.gives, Type) else ANY for overload in overloads]
            return replace(join_loosely(*possible), own=any(operand.holds_own for operand in operands))
        gives = overloads[0].gives
        return gives if isinstance(gives, Type) else gives(*operands)

    def _misuse(self, operands: Sequence[Type]) -> Mistake:
        kinds = {operand.kind for operand in operands}
        if not any(overload.kinds(len(operands)) is not None for overload in self.overloads):
            given = "1 argument" if len(operands) == 1 else f"{len(operands)} arguments"
            message = f"`{self.name}` does not take {given}"
            return Mistake(Code.TYPE_MISMATCH, message, f"write {self.usage}")
        message = f"`{self.name}` does not work on {' and '.join(map(str, operands))}"
        return Mistake(Code.TYPE_MISMATCH, message, conversion_help(kinds) or self._help_for(kinds))

    def _help_for(self, kinds: Set[str]) -> str:
        if kinds == {"list"} and self.name in ("<=", "<", ">=", ">"):
            return "for a part of another list, write all(x in b for x in a); for a length, len(a)"
        if kinds == {"list"} and self.overloads[0].accepts(["str"]):
            return f"apply it to each element: {self.name}(x) for x in ..."
        return f"{self.usage}: {self.summary}"


def conversion_help(kinds: Set[str]) -> str:
    for pair, help in _CONVERSIONS.items():
        if set(pair) == kinds:
            return help
    return ""


_CONVERSIONS = {
    ("str", "number"): "convert the text with number(x), or declare the field as a number",
    ("str", "date"): "convert the text with date(x), or declare the field as a date",
    ("str", "time"): "convert the text with time(x), or declare the field as a time",
    ("date", "time"): "take the time's day with date(x), or the day's midnight with time(x)",
    ("duration", "number"): "give the number a unit: hours(n) or days(n)",
    ("date", "number"): "give the number a unit: days(n)",
    ("time", "number"): "give the number a unit: hours(n) or days(n)",
    ("str", "bool"): "compare a bool with true or false, without quotes, and text with text, such as 'yes' or 'no'",
}


def require_elements(name: str, list_type: Type, *kinds: str) -> Type:
    """The type of a list's elements, which must be of one of these kinds."""
    element = list_type.inner
    if element.kind not in ("any", "null", *kinds):
        message = f"`{name}` needs a list with {noun(kinds[0])} in each place, not {element}"
        help = "count(...) counts what is true" if element.kind == "bool" else f"write {name}(x.field for x in ...)"
        raise Mistake(Code.TYPE_MISMATCH, message, help)
    return element
