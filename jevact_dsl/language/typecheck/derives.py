"""The named facts that a policy declares under `derive`."""

from dataclasses import dataclass, field

from jevact_dsl.language.runtime.expression import Expression
from jevact_dsl.language.runtime.frame import Frame
from jevact_dsl.language.runtime.values import Value
from jevact_dsl.language.syntax.diagnostics import Code, Mistake
from jevact_dsl.language.syntax.source import Span
from jevact_dsl.language.syntax.yaml_document import KeyPath
from jevact_dsl.language.typecheck.checker import TypeChecker
from jevact_dsl.language.typecheck.session import Use
from jevact_dsl.language.typecheck.terms import Input, Term


@dataclass(eq=False)
class Derive:
    """One named fact about a call. It is worked out once for each call, when it is first needed."""

    name: str
    path: KeyPath
    checker: TypeChecker
    _body: Expression | None = None
    _used: set[Use] = field(default_factory=set)
    _being_checked: bool = False

    def use(self, checker: TypeChecker, span: Span) -> Term:
        term = self.term(span)
        checker.session.used |= self._used | {("derive", self.name)}
        return term

    def term(self, span: Span) -> Term:
        body = self._checked()

        def read(frame: Frame) -> Value:
            if self not in frame.variables:
                frame.variables[self] = body.run(frame)
            return frame.variables[self]

        return Input(body.term.type, span, read, body.term)

    def _checked(self) -> Expression:
        if self._being_checked:
            raise Mistake(Code.RECURSION, f"`{self.name}` depends on itself", "break the circle")
        if self._body is None:
            self._being_checked = True
            with self.checker.session.tracking() as self._used:
                self._body = self.checker.expression(*self.path)
            self._being_checked = False
        return self._body
