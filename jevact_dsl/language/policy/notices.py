"""Checks and compiles a policy's `refusal` and `holding` texts."""

import json
import re

from jevact_dsl.language.policy.spec import PolicySpec
from jevact_dsl.language.runtime.expression import Expression
from jevact_dsl.language.runtime.notice import NOTICE_INPUTS, Notice
from jevact_dsl.language.syntax.diagnostics import Code, Mistake, nearest
from jevact_dsl.language.syntax.parser import parse_expression
from jevact_dsl.language.syntax.source import Fragment, Span
from jevact_dsl.language.syntax.templates import split_template
from jevact_dsl.language.typecheck.checker import TypeChecker
from jevact_dsl.language.typecheck.scope import NameScope
from jevact_dsl.language.typecheck.types import STR

_LIKE_A_PLACEHOLDER = re.compile(r"(?<!\{)\{\s*([^\W\d]\w*+)(?!\s*:)")


def build_notice(key: str, spec: PolicySpec, outer: TypeChecker) -> Notice:
    """`key` is `refusal` or `holding`."""
    default: str = PolicySpec.model_fields[key].default
    if key not in spec.model_fields_set:
        return Notice([default], default)
    checker = outer.within(NameScope(outer.scope))
    for name, slot in NOTICE_INPUTS.items():
        if name == "hold_id" and key == "refusal":
            checker.scope.elsewhere[name] = "a refusal has no `hold_id`", "use it in `holding`"
        else:
            checker.scope.declare(name, STR, slot)
    fragment = checker.session.document.value(key)
    if key == "refusal" and not _has_placeholders(fragment, checker.scope):
        _warn_of_plain_braces(fragment, checker)
        return Notice([spec.refusal], default)
    # Unlike in a message, `{amount}` is not short for `{args.amount}`: the text serves tools with any arguments.
    syntax = checker.session.template_at(key)
    pieces = [piece if isinstance(piece, str) else Expression(checker.value(piece)) for piece in syntax]
    return Notice(pieces, default, _is_json("".join("x" if isinstance(p, Expression) else p for p in pieces)))


def _has_placeholders(fragment: Fragment, scope: NameScope) -> bool:
    """A refusal may have braces that are plain text, as a JSON object has."""
    try:
        syntax = [parse_expression(piece) for piece in split_template(fragment) if isinstance(piece, Span)]
    except Mistake:
        return False
    names = {node.text for tree in syntax for node in tree.walk() if node.form in ("name", "call")}
    return "hold_id" in names or any(scope.value(name) or scope.call(name) for name in names)


def _warn_of_plain_braces(fragment: Fragment, checker: TypeChecker) -> None:
    if not (found := _LIKE_A_PLACEHOLDER.search(fragment.text)):
        return
    name, known = found[1], [name for scope in checker.scope.chain() for name in scope.values]
    if name in known:
        help = "close each placeholder, and write `{{` and `}}` for the braces that are text"
    elif name == "context":
        help = "add `context: {field: shape}` at the top"
    elif match := nearest(name, known):
        help = f"did you mean `{match}`?"
    else:
        help = "a placeholder can use tool, rule, reason, args, context, now, records and defines"
    message = "this is not read as a placeholder, so the user sees it as it is written"
    checker.session.report.add(Code.PLAIN_BRACES, Span(fragment, *found.span()), message, help)


def _is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict | list)
    except (ValueError, RecursionError):
        return False
