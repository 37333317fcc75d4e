"""Checks arguments against a JSON Schema, and words each failure for the agent that wrote them."""

from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, NoReturn

from jevact_dsl.errors import InputError

if TYPE_CHECKING:
    from jsonschema_rs import ValidationError

_MOST_PROBLEMS = 10
_LONGEST_SENTENCE = 300
# Patterns run on a linear-time engine. Only lookaround and backreferences, which zod writes, backtrack at all.
_BACKTRACKS = 10_000
_MASK = "\0"


class Schema:
    def __init__(self, schema: dict[str, Any]) -> None:
        import jsonschema_rs

        try:
            self._validator = jsonschema_rs.validator_for(
                schema,
                retriever=_refuse_to_fetch,
                pattern_options=jsonschema_rs.FancyRegexOptions(backtrack_limit=_BACKTRACKS),
                mask=_MASK,
            )
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            place = _path(getattr(error, "instance_path", ()))
            reason = _short(getattr(error, "message", str(error)))
            raise InputError(f"its schema is not valid{f' at {place}' if place else ''}: {reason}") from error

    def problems(self, arguments: dict[str, Any]) -> list[str]:
        try:
            if self._validator.is_valid(arguments):
                return []
            errors = islice(self._validator.iter_errors(arguments), _MOST_PROBLEMS)
            return list(dict.fromkeys(_short(_sentence(error)) for error in errors)) or ["The arguments are not valid."]
        except ValueError as error:
            return [_short(f"The arguments are not JSON: {error}.")]


def _refuse_to_fetch(uri: str) -> NoReturn:
    raise ValueError("a `$ref` must point inside the schema")


def _sentence(error: "ValidationError") -> str:
    path = list(error.instance_path)
    if hasattr(error.kind, "property") and error.kind.name == "required":
        return f"The argument `{_path([*path, error.kind.property])}` is missing."
    if hasattr(error.kind, "unexpected") and error.kind.name.endswith("Properties"):
        names = ", ".join(f"`{_path([*path, str(name)])}`" for name in error.kind.unexpected)
        return f"The tool has no argument {names}."
    subject = f"The argument `{_path(path)}`" if path else "The object of arguments"
    if error.message.startswith(_MASK):
        return f"{subject}{error.message[1:]}."
    return f"{subject} is not valid: {error.message.replace(_MASK, 'it')}."


def _path(steps: Sequence[str | int]) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps).removeprefix(".")


def _short(sentence: str) -> str:
    sentence = " ".join(sentence.split())
    return sentence if len(sentence) <= _LONGEST_SENTENCE else sentence[: _LONGEST_SENTENCE - 3] + "..."
