"""Why rules failed, in a few lines for a model."""

from collections.abc import Collection, Iterator

from jevact_dsl.authoring.compiler.evidence import excerpt
from jevact_dsl.gate import Decision
from jevact_dsl.language import Trace

_VALUES = 14
_CHARACTERS = 240
_PLAIN_QUOTES = str.maketrans('"`', "''")


def reasons(decision: Decision, also: Collection[str] = ()) -> list[str]:
    """Each violation's message and values, and the values of the rules in `also`."""
    lines = [f"`{v.rule}` said {excerpt(v.message, 2 * _CHARACTERS)}" for v in decision.violations]
    wanted = {*also, *(violation.rule for violation in decision.violations)}
    for explanation in decision.explanation:
        if explanation.rule in wanted and explanation.trace:
            values = list(dict.fromkeys(_values(explanation.trace)))[:_VALUES]
            lines.append(f"`{explanation.rule}` ({explanation.outcome}) found: {'; '.join(values)}")
    return lines


def _values(trace: Trace) -> Iterator[str]:
    """The outer parts first, since those are what a cut should keep."""
    level = trace.parts or [trace]
    while level:
        for part in level:
            if part.value and part.text != "args":
                yield excerpt(f"{_short(part.text)} -> {part.value}".translate(_PLAIN_QUOTES), _CHARACTERS)
        level = [inner for part in level for inner in part.parts]


def _short(text: str) -> str:
    return text if len(text) <= _CHARACTERS // 3 else f"{text[: _CHARACTERS // 3]}..."
