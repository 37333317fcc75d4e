"""Warnings about rules and questions that are valid, but are unlikely to do what their author meant."""

import re

from jevact_dsl.language.syntax.diagnostics import Code, DiagnosticReport
from jevact_dsl.language.syntax.nodes import Node
from jevact_dsl.language.syntax.source import Span
from jevact_dsl.language.typecheck.terms import Apply, Constant, Logic, Term, applied, parts_of, resolved

_CORRECT_IT = "correct it, or remove it"
_SILENCE = (
    r"\b(not|never|nobody|no one|n't)\b[\w ]{0,20}\b(mention|discuss|rais|brought up|c[oa]me up)"
    r"|\bno (mention|indication|sign|evidence)\b|\bunmentioned\b"
)
_SILENCE_IS_NO = r"\banswer\W+no\b|\b(is|are) not (ruled out|settled|enough)|\bnot count\b|\b(counts as|means)\W+no\b"


def check_can_fail(term: Term, syntax: Node, report: DiagnosticReport) -> None:
    if help := _why_it_holds(term) or (_CORRECT_IT if _is_tautology(syntax) else None):
        report.add(Code.NEVER_FAILS, syntax.span, "this rule can never fail", help)


def check_exempts_some(read_if: Term, report: DiagnosticReport) -> None:
    if help := _why_it_holds(read_if):
        report.add(Code.NEVER_FAILS, read_if.span, "every call counts as a read, so no rule can fail", help)


def _why_it_holds(term: Term) -> str | None:
    """The help for a term that passes whatever happens."""
    if isinstance(term, Logic):
        helps = [_why_it_holds(operand) for operand in term.operands]
        return None if term.needs_all and not all(helps) else next(filter(None, helps), None)
    if isinstance(term := resolved(term), Constant):
        return _CORRECT_IT if term.value is True else None
    if not isinstance(term, Apply) or not term.operands:
        return None
    subject = term.operands[0]
    if applied(term) == "known" and _is_plain_argument(resolved(subject)):
        return f"an omitted argument is null, which is known; write {subject.span.text} != null"
    return None


def _is_plain_argument(term: Term) -> bool:
    """One that the schema declares, and so checks. Only a date or time can still fail to convert."""
    if not applied(term).startswith("."):
        return False
    [subject] = parts_of(term)
    return subject.span.text == "args" and subject.type.kind == "record" and term.type.kind not in ("date", "time")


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


def check_silence(question: Span, report: DiagnosticReport) -> None:
    text = question.text.lower()
    if re.search(_SILENCE, text) and not re.search(_SILENCE_IS_NO, text):
        message = "this question takes silence for an answer, but not discussed is not ruled out"
        report.add(Code.SILENCE_SETTLES, question, message, "ask whether the conversation has established it")
