"""Checks and compiles a quota: a limit on what the calls of some tools may add up to, across conversations."""

from dataclasses import replace
from datetime import timedelta

from jevact_dsl.language.history.listings import KEY_KINDS
from jevact_dsl.language.policy.model import Quota
from jevact_dsl.language.policy.spec import QuotaSpec
from jevact_dsl.language.policy.toolbox import patterns_in
from jevact_dsl.language.runtime.expression import Expression
from jevact_dsl.language.runtime.values import Value, kind_of
from jevact_dsl.language.syntax.diagnostics import Code
from jevact_dsl.language.syntax.nodes import Node
from jevact_dsl.language.syntax.yaml_document import KeyPath
from jevact_dsl.language.typecheck.checker import TypeChecker
from jevact_dsl.language.typecheck.terms import Constant, resolved
from jevact_dsl.language.typecheck.types import noun

_NUMBER_HELP = {"str": "convert it with number(x)", "list": "write sum(...) for a total, or len(...) for a count"}


def build_quota(spec: QuotaSpec, path: KeyPath, checker: TypeChecker) -> Quota:
    _, tools, _, name = path
    return Quota(
        name=str(name),
        patterns=tuple(patterns_in(str(tools))),
        per=None if spec.per is None else _per(spec.per, (*path, "per"), checker),
        within=None if spec.within is None else _window((*path, "within"), checker),
        amount=None if spec.amount is None else _quantity((*path, "amount"), checker),
        max=_quantity((*path, "max"), checker),
        message=checker.template(*path, "message") if spec.message else None,
        on_fail=spec.on_fail,
        shadow=spec.shadow,
        source=spec.source,
    )


def _per(parts: list[str], path: KeyPath, checker: TypeChecker) -> Expression:
    session = checker.session
    if (*path, 0) in session.document.values:
        written = session.document.value(*path)
        span = replace(written, text=written.file.text[written.start : written.end]).span
        elements = tuple(session.syntax_at(*path, position) for position in range(len(parts)))
        syntax = Node("list", span, parts=elements)
    else:
        syntax = session.syntax_at(*path)
    term = checker.value(syntax)
    types = (term.type.items or [term.type.inner]) if term.type.kind == "list" else [term.type]
    for type_ in types:
        if type_.kind not in (*KEY_KINDS, "any"):
            help = "give what identifies it, such as its id, or a list of such values"
            session.report.add(Code.TYPE_MISMATCH, term.span, f"a quota cannot be kept per {type_}", help)
    return Expression(term)


def _window(path: KeyPath, checker: TypeChecker) -> Expression:
    window = checker.expression(*path)
    fixed = _fixed_value(window, "duration", "write days(n), hours(n) or minutes(n)", checker)
    if fixed is not None and fixed <= timedelta(0):
        help = "give a longer time, or leave `within` out to count for ever"
        checker.session.report.add(Code.INVALID_VALUE, window.term.span, "`within` must be more than zero", help)
    return window


def _quantity(path: KeyPath, checker: TypeChecker) -> Expression:
    quantity = checker.expression(*path)
    fixed = _fixed_value(quantity, "number", _NUMBER_HELP.get(quantity.term.type.kind, "give a number"), checker)
    if fixed is not None and fixed < 0:
        message = f"`{path[-1]}` must not be negative"
        checker.session.report.add(Code.INVALID_VALUE, quantity.term.span, message, "give zero or more")
    return quantity


def _fixed_value(expression: Expression, wanted: str, help: str, checker: TypeChecker) -> Value:
    """Checks that the expression is of the wanted kind. Gives its value if that is known at load, or else None."""
    term = resolved(expression.term)
    kind = kind_of(term.value) if isinstance(term, Constant) else term.type.kind
    if kind not in (wanted, "any"):
        message = f"this is {noun(kind)}, where {noun(wanted)} is needed"
        checker.session.report.add(Code.TYPE_MISMATCH, expression.term.span, message, help)
        return None
    return term.value if isinstance(term, Constant) else None
