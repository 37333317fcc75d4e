"""The state that is shared while one policy is type-checked."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import tzinfo

from jevact_dsl.language.syntax.diagnostics import Code, DiagnosticReport, Mistake
from jevact_dsl.language.syntax.nodes import Node
from jevact_dsl.language.syntax.parser import parse_expression
from jevact_dsl.language.syntax.source import Span
from jevact_dsl.language.syntax.templates import split_template
from jevact_dsl.language.syntax.yaml_document import Document

Use = tuple[str, str]
"""A kind of name, and the name: `("record", "order")`, `("input", "now")`, `("calls", "refund")`.

A field of an input is noted under the input's name, as in `("context", "customer")`.
"""

# Each call of a define counts for its whole body, so a chain of them can multiply.
_TERMS_IN_A_POLICY = 200_000


@dataclass
class Session:
    """The document being checked, its diagnostics so far, and the names that its expressions have used."""

    document: Document
    report: DiagnosticReport
    zone: tzinfo
    excused: set[str]
    """Names whose declarations were at fault. Their uses are not reported again."""
    terms_left: int = _TERMS_IN_A_POLICY
    used: set[Use] = field(default_factory=set)
    open_defines: list[str] = field(default_factory=list)
    """The defines whose bodies are being checked, the outermost first."""
    _parsed: dict[Span, Node] = field(default_factory=dict)

    @contextmanager
    def tracking(self) -> Iterator[set[Use]]:
        """Collects what is used inside the block."""
        outer, self.used = self.used, set()
        try:
            yield self.used
        finally:
            outer |= self.used
            self.used = outer

    def syntax_at(self, *path: str | int) -> Node:
        return self._parse(self.document.value(*path).span)

    def template_at(self, *path: str | int) -> list[str | Node]:
        fragment = self.document.value(*path)
        try:
            return [piece if isinstance(piece, str) else self._parse(piece) for piece in split_template(fragment)]
        except Mistake as mistake:
            self.report.note(mistake, fragment.span)
            return []

    def complain(self, code: Code, path: tuple[str | int, ...], message: str, help: str) -> None:
        """Reports a mistake at a key."""
        self.report.add(code, self.document.key(*path).span, message, help)

    def _parse(self, span: Span) -> Node:
        if span not in self._parsed:
            try:
                self._parsed[span] = parse_expression(span)
            except Mistake as mistake:
                self.report.note(mistake, span)
                self._parsed[span] = Node("mistaken", span)
        return self._parsed[span]
