"""Help for habits from other languages, and for text that reads otherwise than its author meant."""

import re

from jevact_dsl.language.syntax.diagnostics import Code, Mistake, suggest
from jevact_dsl.language.syntax.nodes import Node
from jevact_dsl.language.syntax.source import Span
from jevact_dsl.language.typecheck.terms import Term

_HABITS = {
    "yes": "write 'yes' in quotes for the text, or true",
    "no": "write 'no' in quotes for the text, or false",
    "today": "write date(now)",
    "str": "write text(x)",
    "int": "write number(x), or round(x)",
    "float": "write number(x)",
    "upper": "compare lower(x) with text in lower case",
    "contains": "write `part in whole`",
    "exists": "write known(x) for a record, or x != null for an argument",
    "timedelta": "write days(n), hours(n) or minutes(n)",
    "weeks": "write days(7 * n)",
    "list": "write [x for x in ...]",
}


def unknown_name_help(name: str, span: Span, candidates: list[str], *, called: bool) -> str:
    fragment = span.fragment
    if name in _HABITS:
        return _HABITS[name]
    if called:
        return suggest(name, candidates, "or add it under `define`")
    if "result" in candidates:
        return suggest(name, candidates, f"for a field, write {'item' if 'item' in candidates else 'result'}.{name}")
    if fragment.text == name and fragment.file.text[fragment.start] in "'\"":
        return suggest(name, candidates, f"YAML takes the outer quotes, so for text write \"'{name}'\"")
    return suggest(name, candidates, f"for text, write '{name}'")


def condition_help(term: Term) -> str:
    text, type_ = term.span.text, term.type
    if type_.choices:
        return f"compare it, as in {text} == '{type_.choices[0]}'"
    if type_.kind == "list":
        of_truths = type_.inner.kind in ("bool", "answer")
        return f"write all({text}) or any({text})" if of_truths else f"write len({text}) > 0"
    return f"write known({text})" if type_.kind == "record" else f"compare it with something, as in {text} != null"


def refuse_slips(operation: Node) -> None:
    """Operations that would have a value, but not the one meant."""
    span, right = operation.span, operation.parts[-1]
    if operation.text == "-" and re.fullmatch(r"\d{4}-\d\d-\d\d", span.text):
        raise Mistake(Code.SYNTAX, "without quotes this is a subtraction", f"write date('{span.text}')")
    if operation.text in ("in", "not in") and isinstance(right.value, str):
        in_brackets = right.span.fragment.text[: right.span.start].rstrip().endswith("(")
        if in_brackets or re.search(r"\w, ?\w", right.value):
            help = f"write a list: {[word.strip() for word in right.value.split(',')]}"
            raise Mistake(Code.TYPE_MISMATCH, "this is one text, so any part of it would be in it", help, right.span)
