"""Functions of text."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from jevact_dsl.language.functions.signature import Function, Overload
from jevact_dsl.language.runtime.conversion import UNDECLARED
from jevact_dsl.language.runtime.display import scalar_text
from jevact_dsl.language.runtime.frame import Frame
from jevact_dsl.language.runtime.values import NoResult, Unknown, Value
from jevact_dsl.language.syntax.diagnostics import Code, Mistake
from jevact_dsl.language.typecheck.types import BOOL, STR, Type, list_of


def _on_text(takes: str, gives: Type | Callable[..., Type], run: Callable[..., Value]) -> list[Overload]:
    def charged(frame: Frame, text: str, *others: Value) -> Value:
        frame.spend_on(text)
        return run(text, *others)

    return [Overload(takes, gives, charged)]


@lru_cache(maxsize=512)
def _pattern(text: str) -> Any:
    import re2  # Most policies have no pattern.

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(text.encode(errors="replace"), options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
        raise NoResult(f"not a valid pattern: {cause}") from None


def _pattern_type(text: Type, pattern: Type) -> Type:
    for spelt, span in pattern.spelt.items():
        try:
            _pattern(spelt)
        except NoResult as failure:
            help = "patterns are RE2's, which has no lookaround and no backreferences"
            raise Mistake(Code.SYNTAX, str(failure), help, span) from None
    return BOOL


def _matcher(method: str) -> list[Overload]:
    def run(text: str, pattern: str) -> bool:
        return getattr(_pattern(pattern), method)(text.encode(errors="replace")) is not None

    return _on_text("str str", _pattern_type, run)


def _lower_type(text: Type) -> Type:
    choices = text.choices and tuple(choice.lower() for choice in text.choices)
    return Type("str", choices=choices, lowered=True)


def _split(frame: Frame, text: str, separator: str) -> tuple[str, ...]:
    frame.spend(text.count(separator) + (len(text) >> 6))
    return tuple(text.split(separator))


def _replace(frame: Frame, text: str, old: str, new: str) -> str:
    # The result is paid for before it is built, since it can be as long as the two lengths multiplied.
    frame.spend((len(text) + text.count(old) * len(new)) >> 4)
    return text.replace(old, new)


def _strings(frame: Frame, value: Value) -> Value:
    undeclared = frame.situation.cache.get(UNDECLARED, {})
    texts, unknowns, waiting = [], [], [value]
    while waiting:
        part = waiting.pop()
        inner: Sequence[Value] = ()
        if isinstance(part, str):
            texts.append(part)
        elif isinstance(part, Unknown):
            unknowns.append(part)
            inner = part.seen.elements if part.seen else ()
        elif isinstance(part, dict):
            inner = [*part.values(), *undeclared.get(id(part), ())]
        elif isinstance(part, tuple | list):
            inner = part
        frame.spend(len(inner))
        waiting += reversed(inner)
    return Unknown.of(unknowns).with_seen(texts, ends_rightly=False) if unknowns else tuple(texts)


FUNCTIONS = [
    Function("lower", "lower(text)", "the text in lower case", _on_text("str", _lower_type, str.lower)),
    Function(
        "starts_with",
        "starts_with(text, start)",
        "whether the text starts so",
        _on_text("str str", BOOL, str.startswith),
    ),
    Function(
        "matches", "matches(text, pattern)", "whether the whole text matches an RE2 pattern", _matcher("fullmatch")
    ),
    Function("search", "search(text, pattern)", "whether some part of it does", _matcher("search")),
]

# A policy's own names win over these, so that adding a function breaks no policy.
UNRESERVED = [
    Function("ends_with", "ends_with(text, end)", "whether the text ends so", _on_text("str str", BOOL, str.endswith)),
    Function(
        "split",
        "split(text, separator)",
        "the pieces between the separators",
        [Overload("str str", list_of(STR), _split)],
    ),
    Function(
        "text",
        "text(x)",
        "a number, date or time as text",
        [Overload("str|number|date|time|bool", STR, lambda frame, value: scalar_text(value, frame.situation.zone))],
    ),
    Function(
        "replace",
        "replace(text, old, new)",
        "the text with each `old` in it changed to `new`",
        [Overload("str str str", STR, _replace)],
        # Results that are worked out at load are kept, and no limit covers their total size.
        pure=False,
    ),
    Function(
        "strings",
        "strings(x)",
        "a list of every text inside x, at any depth; keys are left out",
        [Overload("any", list_of(STR), _strings)],
        lenient=True,
    ),
]
