"""Compiled expressions and templates, as the rest of jevact uses them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from jevact_dsl import limits
from jevact_dsl.language.runtime.display import as_literal, in_words
from jevact_dsl.language.runtime.evaluator import compile_condition, compile_term
from jevact_dsl.language.runtime.frame import Frame, StepLimit
from jevact_dsl.language.runtime.values import Cause, Unknown, Value
from jevact_dsl.language.typecheck.terms import Constant, Evaluator, Input, Term, applied, parts_of

_TRACE = object()
_OVER_THE_LIMIT = Unknown(f"it takes more than {limits.EXPRESSION_STEPS:,} steps to work out", cause=Cause.UNREADABLE)


@dataclass(slots=True)
class Trace:
    """A sub-expression, its value, and the same for its parts. In a loop a part appears once for each element."""

    text: str
    value: str = ""
    parts: list["Trace"] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Expression:
    """A checked expression, which can be evaluated or traced for a call."""

    term: Term
    is_condition: bool = False

    @property
    def text(self) -> str:
        return self.term.span.text

    @cached_property
    def run(self) -> Evaluator:
        """For use inside another evaluation, whose steps it shares."""
        return (compile_condition if self.is_condition else compile_term)(self.term)

    def evaluate(self, frame: Frame) -> Value:
        return _within_limit(self.run, frame)

    def trace(self, frame: Frame) -> Trace:
        root = Trace(self.text)
        frame = replace(frame, variables={**frame.variables, _TRACE: root})
        value = _within_limit(compile_term(self.term, _traced), frame)
        return Trace(self.text, as_literal(value, frame.situation.zone), root.parts[0].parts if root.parts else [])


def _within_limit(run: Evaluator, frame: Frame) -> Value:
    frame.steps = limits.EXPRESSION_STEPS
    try:
        value = run(frame)
    except (StepLimit, RecursionError):
        return _OVER_THE_LIMIT
    return value if frame.steps >= 0 else _OVER_THE_LIMIT


def _traced(term: Term, run: Evaluator) -> Evaluator:
    if isinstance(term, Constant):
        return run

    def traced(frame: Frame) -> Value:
        parent, trace = frame.variables[_TRACE], Trace(term.span.text)
        parent.parts.append(trace)
        frame.variables[_TRACE] = trace
        try:
            if isinstance(term, Input) and term.detail and id(term.detail) not in frame.variables:
                frame.variables[id(term.detail)] = True  # Each derive is spelt out once.
                compile_term(term.detail, _traced)(frame)
            value = run(frame)
        finally:
            frame.variables[_TRACE] = parent
        trace.value = as_literal(value, frame.situation.zone)
        trace.parts = [] if _is_field_of_a_name(term) else [part for part in trace.parts if part.text != trace.text]
        return value

    return traced


def _is_field_of_a_name(term: Term) -> bool:
    """Under `args.amount`, all of `args` would say nothing more."""
    return applied(term).startswith(".") and all(isinstance(p, Input) and not p.detail for p in parts_of(term))


@dataclass(frozen=True, slots=True)
class Template:
    """A text with {placeholders}. Values are put in once and never read again, so none can act as a placeholder."""

    pieces: Sequence[str | Expression]

    def fill(self, frame: Frame) -> str:
        return self._join(
            [piece if isinstance(piece, str) else (piece.evaluate(frame),) for piece in self.pieces], frame
        )

    def fill_if_known(self, frame: Frame) -> str | Unknown:
        """For use inside another evaluation."""
        pieces = [piece if isinstance(piece, str) else (piece.run(frame),) for piece in self.pieces]
        unknowns = [piece[0] for piece in pieces if isinstance(piece, tuple) and isinstance(piece[0], Unknown)]
        return Unknown.of(unknowns) if unknowns else self._join(pieces, frame)

    @staticmethod
    def _join(pieces: Sequence[str | tuple[Value]], frame: Frame) -> str:
        zone = frame.situation.zone
        return "".join(piece if isinstance(piece, str) else in_words(piece[0], zone) for piece in pieces).strip()
