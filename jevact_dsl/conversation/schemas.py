"""Checks arguments against a JSON Schema, and words each failure for the agent that wrote them."""

import json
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
            raise InputError(_short(f"its schema is not valid{_fault(error)}")) from error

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


def _fault(error: Any) -> str:
    if not getattr(error, "instance_path", None):
        return f": {getattr(error, 'message', error)}".replace(_MASK, "it")
    error = _telling(error)
    return f" at {_path(error.instance_path)}: {_message(error).replace(_MASK, json.dumps(error.instance))}"


def _sentence(error: "ValidationError") -> str:
    error = _telling(error)
    kind: Any = error.kind
    path = list(error.instance_path)
    if kind.name == "required":
        return f"The argument `{_path([*path, kind.property])}` is missing."
    if kind.name in ("additionalProperties", "unevaluatedProperties"):
        names = ", ".join(f"`{_path([*path, name])}`" for name in kind.unexpected)
        return f"The tool has no argument {names}."
    subject = f"The argument `{_path(path)}`" if path else "The object of arguments"
    message = _message(error)
    if message.startswith(_MASK):
        return f"{subject}{message[1:]}."
    return f"{subject} is not valid: {message.replace(_MASK, 'it')}."


def _telling(error: "ValidationError") -> "ValidationError":
    """Of a union's branches, the failure of the one that was meant, such as the one that is not null."""
    branches = [branch[0] for branch in getattr(error.kind, "context", ()) if branch]
    if error.kind.name not in ("anyOf", "oneOf") or len(branches) != len(getattr(error.kind, "context", ())):
        return error
    meant = [branch for branch in branches if branch.kind.name != "type" or branch.instance_path != error.instance_path]
    meant = meant or [branch for branch in branches if getattr(branch.kind, "types", None) != ["null"]]
    return _telling(meant[0]) if len(meant) == 1 else error


def _message(error: "ValidationError") -> str:
    options = getattr(error.kind, "options", None)
    if not options or len(options) < 2:
        return error.message
    # The library names two options and counts the rest, and the agent needs them all.
    *most, last = (json.dumps(option, ensure_ascii=False, default=str) for option in options)
    return f"{_MASK} is not one of {', '.join(most)} or {last}"


def _path(steps: Sequence[str | int]) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps).removeprefix(".")


def _short(sentence: str) -> str:
    sentence = "".join(char if char.isprintable() else " " for char in sentence[: _LONGEST_SENTENCE + 1])
    return sentence if len(sentence) <= _LONGEST_SENTENCE else sentence[: _LONGEST_SENTENCE - 3] + "..."
