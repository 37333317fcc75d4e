"""Checks arguments against a JSON Schema, and says in short sentences what is wrong with them or with the schema.

It never uses the network, and takes a time that the arguments cannot blow up.
"""

import json
from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, NoReturn

from jevact_dsl.errors import InputError

if TYPE_CHECKING:
    from jsonschema_rs import ValidationError

# The validator writes this where a message would quote the value, which may be huge.
_MASK = "\0"
_LONGEST_SENTENCE = 300
_MOST_PROBLEMS = 10
_MOST_BACKTRACKS = 10_000
_LONGEST_BACKTRACKED_TEXT = 4096
# The validator builds all its errors at once, and under a recursive union their number doubles with each level.
_MOST_VALUES_EXPLAINED = 2000
_DEEPEST_EXPLAINED = 8
_UNEXPLAINED = "The arguments do not match the tool's schema."


class Schema:
    """A compiled JSON Schema. Raises `InputError` if it is not valid."""

    def __init__(self, schema: dict[str, Any]) -> None:
        # Imported here, and not by every command that reads a conversation.
        import jsonschema_rs

        self._invalid = jsonschema_rs.ValidationError
        try:
            try:
                self._validator = _compile(schema)
            except jsonschema_rs.ValidationError:
                # Raises the plain error if the fault is anything but a pattern that needs backtracking.
                _compile(schema, backtracking=True)
                self._validator = _compile(schema, keywords={"pattern": _BacktrackingPattern})
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise InputError(_short(f"its schema is not valid{_fault(error)}")) from error
        self._may_recur = any(f'"{key}"' in json.dumps(schema) for key in ("$ref", "$dynamicRef", "$recursiveRef"))

    def problems(self, arguments: dict[str, Any]) -> list[str]:
        if self._validator.is_valid(arguments):
            return []
        errors = islice(self._errors(arguments), _MOST_PROBLEMS)
        return list(dict.fromkeys(_short(_sentence(error)) for error in errors)) or [_UNEXPLAINED]

    def _errors(self, arguments: dict[str, Any]) -> Any:
        values, depth = _measure(arguments)
        if self._may_recur and depth > _DEEPEST_EXPLAINED:
            return []
        if values <= _MOST_VALUES_EXPLAINED:
            return self._validator.iter_errors(arguments)
        try:
            self._validator.validate(arguments)
        except self._invalid as first:
            return [first]
        return []


class _BacktrackingPattern:
    """`pattern` for a schema with lookaround or backreferences, as in zod's e-mail addresses.

    No linear-time engine runs those, so they get short texts and a budget of steps.
    """

    def __init__(self, parent_schema: dict[str, Any], pattern: Any, schema_path: list[str | int]) -> None:
        self._pattern = pattern
        self._longest = None
        try:
            self._validator = _compile({"pattern": pattern})
        except ValueError:
            self._validator = _compile({"pattern": pattern}, backtracking=True)
            self._longest = _LONGEST_BACKTRACKED_TEXT

    def validate(self, instance: Any) -> None:
        if self._longest and isinstance(instance, str) and len(instance) > self._longest:
            raise ValueError(f"{_MASK} is longer than {self._longest} characters")
        if not self._validator.is_valid(instance):
            raise ValueError(f'{_MASK} does not match "{self._pattern}"')


def _compile(schema: dict[str, Any], backtracking: bool = False, keywords: Any = None) -> Any:
    from jsonschema_rs import FancyRegexOptions, RegexOptions, validator_for

    return validator_for(
        schema,
        retriever=_refuse_to_fetch,
        pattern_options=FancyRegexOptions(backtrack_limit=_MOST_BACKTRACKS) if backtracking else RegexOptions(),
        # Drafts disagree on `format`, and tools accept more than it allows, such as a time with no zone.
        validate_formats=False,
        mask=_MASK,
        keywords=keywords,
    )


def _refuse_to_fetch(uri: str) -> NoReturn:
    raise ValueError("a `$ref` must point inside the schema")


def _measure(value: Any) -> tuple[int, int]:
    """How many values there are, and how deep they nest."""
    if not isinstance(value, dict | list):
        return 1, 0
    inner = [_measure(item) for item in (value.values() if isinstance(value, dict) else value)]
    return 1 + sum(count for count, _ in inner), 1 + max((depth for _, depth in inner), default=0)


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
