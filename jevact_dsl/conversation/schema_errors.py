"""A JSON Schema validator's errors as short sentences: for the agent about arguments, for a person about a schema."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jsonschema_rs import ValidationError

# The validator writes this where a message would quote the value, which may be huge.
MASK = "\0"
_LONGEST_SENTENCE = 300


def schema_fault(error: Exception) -> str:
    return _short(f"its schema is not valid{_fault(error)}")


def argument_problem(error: "ValidationError") -> str:
    return _short(_sentence(error))


def _fault(error: Any) -> str:
    if not getattr(error, "instance_path", None):
        return f": {getattr(error, 'message', error)}".replace(MASK, "it")
    error = _telling(error)
    return f" at {_path(error.instance_path)}: {_message(error).replace(MASK, json.dumps(error.instance))}"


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
    if message.startswith(MASK):
        return f"{subject}{message[1:]}."
    return f"{subject} is not valid: {message.replace(MASK, 'it')}."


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
    return f"{MASK} is not one of {', '.join(most)} or {last}"


def _path(steps: Sequence[str | int]) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps).removeprefix(".")


def _short(sentence: str) -> str:
    sentence = "".join(char if char.isprintable() else " " for char in sentence[: _LONGEST_SENTENCE + 1])
    return sentence if len(sentence) <= _LONGEST_SENTENCE else sentence[: _LONGEST_SENTENCE - 3] + "..."
