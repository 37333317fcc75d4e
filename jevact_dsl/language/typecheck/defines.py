"""The helper functions that a policy declares under `define`."""

from dataclasses import dataclass

from jevact_dsl.language.syntax.diagnostics import Code, Mistake
from jevact_dsl.language.syntax.nodes import Node
from jevact_dsl.language.syntax.parser import parse_expression
from jevact_dsl.language.syntax.source import Span
from jevact_dsl.language.typecheck.checker import TypeChecker
from jevact_dsl.language.typecheck.scope import NameScope, Resolve
from jevact_dsl.language.typecheck.session import Session
from jevact_dsl.language.typecheck.terms import Constant, Let, Term


@dataclass(eq=False)
class Define:
    """One helper. Its body is checked again at each call, so it takes whatever types it is given."""

    key: str
    """As the policy writes it, with its parameters."""
    name: str
    parameters: list[str]
    _being_checked: bool = False

    def add_to(self, scope: NameScope) -> None:
        scope.calls[self.name] = lambda checker, node: self.expand(
            checker, [checker.unjudged(part) for part in node.parts], node.span
        )
        if not self.parameters:
            scope.values[self.name] = lambda checker, span: self.expand(checker, [], span)

    def expand(self, checker: TypeChecker, arguments: list[Term], span: Span) -> Term:
        checker.session.used.add(("define", self.name))
        if len(arguments) != len(self.parameters):
            message = f"`{self.name}` takes {len(self.parameters)}, not {len(arguments)} arguments"
            raise Mistake(Code.TYPE_MISMATCH, message, f"write {self.name}({', '.join(self.parameters)})")
        if self._being_checked:
            raise Mistake(Code.RECURSION, f"`{self.name}` calls itself", "use a comprehension to repeat")
        scope = NameScope(next(scope for scope in checker.scope.chain() if scope.for_defines))
        bindings = []
        for name, argument in zip(self.parameters, arguments, strict=True):
            if isinstance(argument, Constant):
                scope.values[name] = _always(argument)
            else:
                bindings.append((scope.declare(name, argument.type), argument))
        self._being_checked = True
        try:
            body = TypeChecker(checker.session, scope).expression("define", self.key).term
        finally:
            self._being_checked = False
        return body._replace(span=span) if isinstance(body, Constant) else Let(body.type, span, tuple(bindings), body)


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
