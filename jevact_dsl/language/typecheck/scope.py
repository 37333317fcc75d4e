"""The names that an expression may use."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from jevact_dsl.language.syntax.nodes import Node
from jevact_dsl.language.syntax.source import Span
from jevact_dsl.language.typecheck.terms import Evaluator, Input, Slot, Term
from jevact_dsl.language.typecheck.types import Type

if TYPE_CHECKING:
    from jevact_dsl.language.typecheck.checker import TypeChecker

Resolve = Callable[["TypeChecker", Span], Term]
Invoke = Callable[["TypeChecker", Node], Term]


@dataclass(frozen=True, slots=True)
class Given:
    """An input of the check, such as `args` or `context`. It notes each use, and which field the use reads."""

    name: str
    type: Type
    read: Evaluator

    def __call__(self, checker: "TypeChecker", span: Span, field: str = "*") -> Term:
        checker.session.used.update([("input", self.name), (self.name, field)])
        return Input(self.type, span, self.read)


@dataclass(eq=False)
class NameScope:
    """The values and functions that can be named in one place, on top of those of the parent scope."""

    parent: "NameScope | None" = None
    values: dict[str, Resolve] = field(default_factory=dict)
    calls: dict[str, Invoke] = field(default_factory=dict)
    """What can be called besides the built-in functions: defines, records and the history."""
    elsewhere: dict[str, tuple[str, str]] = field(default_factory=dict)
    """Names that exist but cannot be used here, with the message and the help to give."""
    for_defines: bool = False
    """Whether a define's body sees this scope and those above it, rather than the caller's own names."""

    def chain(self) -> "list[NameScope]":
        return [self, *self.parent.chain()] if self.parent else [self]

    def value(self, name: str) -> Resolve | None:
        if name in self.values:
            return self.values[name]
        return self.parent.value(name) if self.parent else None

    def call(self, name: str) -> Invoke | None:
        if name in self.calls:
            return self.calls[name]
        return self.parent.call(name) if self.parent else None

    def give(self, name: str, type_: Type, read: Evaluator) -> None:
        self.values[name] = Given(name, type_, read)

    def declare(self, name: str, type_: Type, slot: Slot | None = None) -> Slot:
        """Adds a variable, whose value the frame will hold under the slot."""
        key = slot or Slot(name)
        self.values[name] = lambda _, span: Input(type_, span, lambda frame: frame.variables[key], slot=key)
        return key
