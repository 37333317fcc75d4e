"""The helper functions that a policy declares under `define`."""

from dataclasses import dataclass, field
from typing import NamedTuple

from jevact_dsl.language.syntax.diagnostics import Code, Mistake
from jevact_dsl.language.syntax.nodes import Node
from jevact_dsl.language.syntax.parser import parse_expression
from jevact_dsl.language.syntax.source import Span
from jevact_dsl.language.typecheck.checker import TypeChecker
from jevact_dsl.language.typecheck.scope import NameScope, Resolve
from jevact_dsl.language.typecheck.session import Session, Use
from jevact_dsl.language.typecheck.terms import Constant, Let, Slot, Term


class _Body(NamedTuple):
    """A define's body, as checked for some arguments."""

    term: Term
    slots: list[Slot]
    """For the arguments that are not constants."""
    used: set[Use]
    size: int
    """How many terms it counts for."""


@dataclass(eq=False)
class Define:
    """One helper. Its body is checked for the arguments of each call, so it takes whatever types it is given."""

    key: str
    """As the policy writes it, with its parameters."""
    name: str
    parameters: list[str]
    _bodies: dict[tuple[object, ...], _Body] = field(default_factory=dict)

    def add_to(self, scope: NameScope) -> None:
        scope.calls[self.name] = lambda checker, node: self.expand(
            checker, [checker.unjudged(part) for part in node.parts], node.span
        )
        if not self.parameters:
            scope.values[self.name] = lambda checker, span: self.expand(checker, [], span)

    def expand(self, checker: TypeChecker, arguments: list[Term], span: Span) -> Term:
        session = checker.session
        session.used.add(("define", self.name))
        if len(arguments) != len(self.parameters):
            message = f"`{self.name}` takes {len(self.parameters)}, not {len(arguments)} arguments"
            raise Mistake(Code.TYPE_MISMATCH, message, f"write {self.name}({', '.join(self.parameters)})")
        if self.key in session.open_defines:
            raise Mistake(Code.RECURSION, f"`{self.name}` calls itself", "use a comprehension to repeat")
        body = self._body(session, next(scope for scope in checker.scope.chain() if scope.for_defines), arguments)
        if isinstance(body.term, Constant):
            return body.term._replace(span=span)
        variables = [argument for argument in arguments if not isinstance(argument, Constant)]
        return Let(body.term.type, span, tuple(zip(body.slots, variables, strict=True)), body.term)

    def _body(self, session: Session, outer: NameScope, arguments: list[Term]) -> _Body:
        """Calls with the same types share a body, unless a constant is written into it or there is more to report."""
        if session.report.has_errors or any(isinstance(argument, Constant) for argument in arguments):
            return self._check(session, NameScope(outer), arguments)
        # Without the depth, a chain of defines that is too long to check could be built up in steps.
        key = outer, len(session.open_defines), *(argument.type for argument in arguments)
        if (body := self._bodies.get(key)) and body.size < session.terms_left:
            session.used |= body.used
            session.terms_left -= body.size
        else:
            body = self._bodies[key] = self._check(session, NameScope(outer), arguments)
        return body

    def _check(self, session: Session, scope: NameScope, arguments: list[Term]) -> _Body:
        slots, terms_before = [], session.terms_left
        for name, argument in zip(self.parameters, arguments, strict=True):
            if isinstance(argument, Constant):
                scope.values[name] = _always(argument)
            else:
                slots.append(scope.declare(name, argument.type))
        session.open_defines.append(self.key)
        try:
            with session.tracking() as used:
                term = TypeChecker(session, scope).value(session.syntax_at("define", self.key))
        finally:
            session.open_defines.pop()
        return _Body(term, slots, used, terms_before - session.terms_left)


def _always(constant: Constant) -> Resolve:
    return lambda _checker, _span: constant


def read_define(key: str, session: Session) -> Define | None:
    try:
        head: Node | None = parse_expression(session.document.key("define", key).span)
    except Mistake:
        head = None
    if head is None or head.form not in ("name", "call") or any(part.form != "name" for part in head.parts):
        help = "write `name(parameter, ...): expression`"
        session.complain(Code.SYNTAX, ("define", key), f"`{key}` is not a name with parameters", help)
        session.excused.add(key.partition("(")[0].strip())
        return None
    parameters = [part.text for part in head.parts]
    if len(set(parameters)) < len(parameters):
        session.complain(Code.NAME_CLASH, ("define", key), "two parameters have one name", "rename one")
    return Define(key, head.text, parameters)
