"""Warnings: what is valid, but is unlikely to do what its author meant."""

import re
from collections.abc import Sequence

from jevact_dsl.language.diagnostics import Code, Report
from jevact_dsl.language.session import Use
from jevact_dsl.language.source import Span
from jevact_dsl.language.syntax import Node
from jevact_dsl.language.terms import Constant, Logic, Term

_SILENCE = (
    r"\b(not|never|nobody|no one|n't)\b[\w ]{0,20}\b(mention|discuss|rais|brought up|c[oa]me up)"
    r"|\bno (mention|indication|sign|evidence)\b|\bunmentioned\b"
)
_SILENCE_IS_NO = r"\banswer\W+no\b|\b(is|are) not (ruled out|settled|enough)|\bnot count\b|\b(counts as|means)\W+no\b"


def check_can_fail(term: Term, syntax: Node, report: Report) -> None:
    if _is_constantly_true(term) or _is_tautology(syntax):
        report.add(Code.NEVER_FAILS, syntax.span, "this rule can never fail", "correct it, or remove it")


def _is_constantly_true(term: Term) -> bool:
    if isinstance(term, Logic):
        return (all if term.needs_all else any)(map(_is_constantly_true, term.operands))
    return isinstance(term, Constant) and term.value is True


def _is_tautology(node: Node) -> bool:
    parts = node.parts
    if node.form == "and":
        return all(map(_is_tautology, parts))
    if node.form == "or":
        return any(_is_tautology(part) or any(_covers(part, other) for other in parts) for part in parts)
    if node.form != "operator" or node.text not in ("==", "<=", ">="):
        return False
    counts = parts[0].form == "call" and parts[0].text in ("len", "count", "abs")
    return parts[0] == parts[1] or (node.text == ">=" and counts and parts[1].value == 0)


def _covers(one: Node, other: Node) -> bool:
    """Whether one is true wherever the other is false."""
    if one.form != "operator":
        return False
    if one.text == "not":
        return one.parts[0] == other
    if one.text != "!=" or other.form != "operator" or one.parts[0] != other.parts[0]:
        return False
    if other.text == "==":
        return one.parts == other.parts
    both_written_out = other.text == "!=" and one.parts[1].form == other.parts[1].form == "literal"
    return both_written_out and one.parts != other.parts


def check_counts_pending(tools: Sequence[str], used: set[Use], syntax: Node, report: Report) -> None:
    for tool in tools:
        if used & {("calls", tool), ("called", tool)} and not used & {("pending", tool), ("siblings", tool)}:
            message = f"this looks at earlier calls of {tool}, but not at those in the same message"
            help = f"two calls sent together would both pass; count pending('{tool}') too"
            report.add(Code.FORGETS_PENDING, syntax.span, message, help)


def check_silence(question: Span, report: Report) -> None:
    text = question.text.lower()
    if re.search(_SILENCE, text) and not re.search(_SILENCE_IS_NO, text):
        message = "this question takes silence for an answer, but not discussed is not ruled out"
        report.add(Code.SILENCE_SETTLES, question, message, "ask whether the conversation has established it")
