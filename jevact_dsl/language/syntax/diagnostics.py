"""Errors and warnings about a YAML file, each with its place. docs/diagnostics.md explains each code."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any, Literal

from jevact_dsl import limits
from jevact_dsl.errors import InputError
from jevact_dsl.language.syntax.source import Span

Severity = Literal["error", "warning"]

USE_A_BLOCK = "YAML gives meaning to a leading { [ or quote, to ': ' and to ' #'; write `>-` and put the text below it"
_LISTED_NAMES = 12
_EXCERPT_WIDTH = 160


class Code(StrEnum):
    """The kind of a diagnostic, as printed in `error[unknown-field]`."""

    YAML_SYNTAX = "yaml-syntax"
    DUPLICATE_KEY = "duplicate-key"
    UNKNOWN_KEY = "unknown-key"
    MISSING_KEY = "missing-key"
    INVALID_VALUE = "invalid-value"
    UNREADABLE_FILE = "unreadable-file"
    TOO_LARGE = "too-large"
    SYNTAX = "syntax"
    UNKNOWN_NAME = "unknown-name"
    UNKNOWN_FIELD = "unknown-field"
    UNKNOWN_VALUE = "unknown-value"
    UNKNOWN_TOOL = "unknown-tool"
    TOOL_KIND = "tool-kind"
    INVALID_SHAPE = "invalid-shape"
    NAME_CLASH = "name-clash"
    RECURSION = "recursion"
    TYPE_MISMATCH = "type-mismatch"
    NOT_BOOLEAN = "not-boolean"
    ALWAYS_UNKNOWN = "always-unknown"
    QUESTION_MISPLACED = "question-misplaced"
    QUESTION_DIRECTION = "question-direction"
    NEVER_FAILS = "never-fails"
    UNUSED = "unused"
    FORGETS_PENDING = "forgets-pending"
    SILENCE_SETTLES = "silence-settles"
    UNLISTED_TOOL = "unlisted-tool"
    BAD_SCHEMA = "bad-schema"
    PLAIN_BRACES = "plain-braces"


_WARNINGS = {
    Code.NEVER_FAILS,
    Code.UNUSED,
    Code.FORGETS_PENDING,
    Code.SILENCE_SETTLES,
    Code.UNLISTED_TOOL,
    Code.BAD_SCHEMA,
    Code.PLAIN_BRACES,
}


@dataclass(frozen=True, slots=True)
class Diagnostic:
    """One error or warning, with its place in the file and help for correcting it."""

    code: Code
    severity: Severity
    file: str
    line: int
    column: int
    message: str
    help: str
    excerpt: str
    """The line of the file."""
    width: int
    """How many of its characters are at fault."""

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if key not in ("excerpt", "width")}

    def render(self) -> str:
        margin = " " * len(str(self.line))
        skipped = max(0, self.column - _EXCERPT_WIDTH // 2) if len(self.excerpt) > _EXCERPT_WIDTH else 0
        excerpt = self.excerpt[skipped : skipped + _EXCERPT_WIDTH].replace("\t", " ")
        carets = " " * (self.column - 1 - skipped) + "^" * min(self.width, _EXCERPT_WIDTH // 2)
        return (
            f"{self.file}:{self.line}:{self.column}: {self.severity}[{self.code}]: {self.message}\n"
            f" {self.line} | {excerpt}\n"
            f" {margin} | {carets}\n"
            f" {margin} = help: {self.help}"
        )


class PolicyError(InputError):
    """A policy, or another YAML file, with at least one error."""

    def __init__(self, diagnostics: Sequence[Diagnostic]) -> None:
        super().__init__(diagnostics)
        self.diagnostics = tuple(diagnostics)

    def __str__(self) -> str:
        errors = [diagnostic for diagnostic in self.diagnostics if diagnostic.severity == "error"]
        return "\n\n".join([f"{errors[0].file} is not valid", *(error.render() for error in errors)])


class Mistake(Exception):
    """An error that is raised where it is found. The code that catches it adds it to the report, and carries on."""

    def __init__(self, code: Code, message: str, help: str, span: Span | None = None) -> None:
        super().__init__(message)
        self.code, self.message, self.help, self.span = code, message, help, span


class DiagnosticReport:
    """Collects the diagnostics of one file as it loads. A place is reported once, however many tools share it."""

    def __init__(self) -> None:
        self._found: dict[tuple[str, int, Code, str], Diagnostic] = {}
        self._errors = 0

    def add(self, code: Code, span: Span, message: str, help: str, *, about: str = "") -> None:
        """`about` tells apart several mistakes of one kind in one place. At the limit, it raises `PolicyError`."""
        file = span.fragment.file
        start, end = span.in_file()
        if (file.path, start, code, about) in self._found:
            return
        if code not in _WARNINGS:
            self._errors += 1
        elif len(self._found) >= limits.DIAGNOSTICS:
            return
        line_start = file.text.rfind("\n", 0, start) + 1
        line_end = file.text.find("\n", start)
        excerpt = file.text[line_start : line_end if line_end >= 0 else None]
        self._found[file.path, start, code, about] = Diagnostic(
            code=code,
            severity="warning" if code in _WARNINGS else "error",
            file=file.path,
            line=file.text.count("\n", 0, start) + 1,
            column=start - line_start + 1,
            message=message,
            help=help,
            excerpt=excerpt,
            width=max(1, min(end, line_start + len(excerpt)) - start),
        )

        if self._errors >= limits.DIAGNOSTICS:
            raise PolicyError(self.diagnostics)

    def note(self, mistake: Mistake, span: Span) -> None:
        self.add(mistake.code, mistake.span or span, mistake.message, mistake.help)

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        return tuple(sorted(self._found.values(), key=lambda found: (found.file, found.line, found.column)))

    @property
    def has_errors(self) -> bool:
        return self._errors > 0

    def raise_errors(self) -> None:
        if self.has_errors:
            raise PolicyError(self.diagnostics)


def nearest(name: str, candidates: Iterable[str]) -> str | None:
    from difflib import get_close_matches  # Needed only once something is wrong.

    by_lower_case = {candidate.lower(): candidate for candidate in candidates}
    return next((by_lower_case[match] for match in get_close_matches(name.lower()[:100], by_lower_case, n=1)), None)


def suggest(name: str, candidates: Iterable[str], otherwise: str = "") -> str:
    """Help for a name that is not among the candidates."""
    names = sorted(candidates)
    if match := nearest(name, names):
        return f"did you mean `{match}`?"
    listed = ", ".join(names[:_LISTED_NAMES]) + (", ..." if len(names) > _LISTED_NAMES else "")
    choices = f"choose from: {listed}" if names else ""
    return "; ".join(filter(None, [choices, otherwise])) or "remove it"
