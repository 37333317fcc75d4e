"""Checks arguments against a JSON Schema without the network, in time that the arguments cannot blow up."""

import json
from itertools import islice
from typing import Any, NoReturn

from jevact_dsl.conversation.schema_errors import MASK, argument_problem, schema_fault
from jevact_dsl.errors import InputError

_MOST_PROBLEMS = 10
_MOST_BACKTRACKS = 10_000
_LONGEST_BACKTRACKED_TEXT = 4096
# The validator builds all its errors at once, and under a recursive union their number doubles with each level.
_MOST_VALUES_EXPLAINED = 2000
_DEEPEST_EXPLAINED = 8
_UNEXPLAINED = "The arguments do not match the tool's schema."


class Schema:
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
            raise InputError(schema_fault(error)) from error
        self._may_recur = any(f'"{key}"' in json.dumps(schema) for key in ("$ref", "$dynamicRef", "$recursiveRef"))

    def problems(self, arguments: dict[str, Any]) -> list[str]:
        if self._validator.is_valid(arguments):
            return []
        errors = islice(self._errors(arguments), _MOST_PROBLEMS)
        return list(dict.fromkeys(map(argument_problem, errors))) or [_UNEXPLAINED]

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
            raise ValueError(f"{MASK} is longer than {self._longest} characters")
        if not self._validator.is_valid(instance):
            raise ValueError(f'{MASK} does not match "{self._pattern}"')


def _compile(schema: dict[str, Any], backtracking: bool = False, keywords: Any = None) -> Any:
    from jsonschema_rs import FancyRegexOptions, RegexOptions, validator_for

    return validator_for(
        schema,
        retriever=_refuse_to_fetch,
        pattern_options=FancyRegexOptions(backtrack_limit=_MOST_BACKTRACKS) if backtracking else RegexOptions(),
        # Drafts disagree on `format`, and tools accept more than it allows, such as a time with no zone.
        validate_formats=False,
        mask=MASK,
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
