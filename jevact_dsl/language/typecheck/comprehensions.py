"""Checking a comprehension: its loops, their variables, and who chooses its length."""

from functools import partial
from typing import TYPE_CHECKING

from jevact_dsl.language.functions import FUNCTIONS
from jevact_dsl.language.syntax.diagnostics import Code, Mistake
from jevact_dsl.language.syntax.nodes import Node
from jevact_dsl.language.typecheck.scope import Scope
from jevact_dsl.language.typecheck.terms import (
    Comprehension,
    Constant,
    ForClause,
    Target,
    Term,
    applied,
    parts_of,
    resolved,
)
from jevact_dsl.language.typecheck.types import Type, list_of

if TYPE_CHECKING:
    from jevact_dsl.language.typecheck.checker import TypeChecker


def check_comprehension(checker: "TypeChecker", node: Node) -> Term:
    inner, loops = checker, []
    for target, source_node, *filters in (loop.parts for loop in node.parts[1:]):
        source = inner.check(source_node)
        if source.type.kind not in ("list", "map", "any"):
            raise Mistake(Code.TYPE_MISMATCH, f"cannot loop over {source.type}", "give a list", source.span)
        if source.type.kind == "map" and target.form == "list":
            help = f"for pairs, loop over zip(keys({source.span.text}), values({source.span.text}))"
            raise Mistake(Code.TYPE_MISMATCH, "a loop over a table gives its keys", help, target.span)
        inner = inner.within(Scope(inner.scope))
        element = FUNCTIONS["keys"].result([source.type]).inner if source.type.kind == "map" else source.type.inner
        bound = _declare(inner.scope, target, element)
        loops.append(ForClause(bound, source, tuple(inner.condition(f, may_ask=False) for f in filters)))
    result = inner.check(node.parts[0])
    # The agent sets the length through a filter too: it can name a line that the order does not have.
    picked = any(test.type.own for loop in loops for test in loop.filters)
    own = any(loop.source.type.own for loop in loops) or (picked and all(_is_whole(loop.source) for loop in loops))
    return Comprehension(list_of(result.type, own), node.span, result, tuple(loops))


def _declare(scope: Scope, target: Node, type_: Type) -> Target:
    if target.form == "name":
        return scope.declare(target.text, type_)
    if target.form != "list":
        raise Mistake(Code.SYNTAX, f"`{target.span.text}` cannot be a loop's variable", "give a name", target.span)
    if type_.kind not in ("list", "any") or (type_.items and len(type_.items) != len(target.parts)):
        message = f"each element is {type_}, which does not split into {len(target.parts)} parts"
        raise Mistake(Code.TYPE_MISMATCH, message, "use one name for each list in the zip", target.span)
    return tuple(map(partial(_declare, scope), target.parts, type_.items or [type_.inner] * len(target.parts)))


def _is_whole(source: Term) -> bool:
    """Whether a list came in one piece, unlike the calls or records so far, to which a look-up may add."""
    if applied(source := resolved(source)) in ("keys", "values"):
        return _is_whole(parts_of(source)[0])
    return isinstance(source, Constant) or applied(source).startswith(".")
