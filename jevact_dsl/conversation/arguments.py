"""A call's arguments, read strictly: whatever two JSON parsers could disagree on is a problem, never a guess."""

import json
import sys
from collections.abc import Mapping
from typing import Any

from jevact_dsl import limits
from jevact_dsl.conversation.fields import fields_of, kind_of, quoted, well_formed
from jevact_dsl.conversation.plain_json import parse_plain_json
from jevact_dsl.files import RepeatedKeys, json_object


class _Unusable(Exception):
    """Holds a clause that follows "the arguments ..."."""


_TOO_DEEP = f"are nested more than {limits.NESTING} levels deep"
_NOT_FINITE = "hold a number that is not finite (NaN, Infinity or too large)"


def read_arguments(given: Any) -> tuple[dict[str, Any], str | None, str]:
    """A private copy of the arguments, the problem with them, and their text if there is a problem."""
    if given is None or (isinstance(given, str) and not given.strip()):
        return {}, None, ""
    try:
        arguments = _from_text(given) if isinstance(given, str) else _checked_copy(given, 1)
        if isinstance(arguments, str):
            raise _Unusable("are a JSON string, not an object (they may have been encoded twice)")
        if not isinstance(arguments, dict):
            raise _Unusable(f"are {kind_of(arguments)}, not a JSON object")
    except _Unusable as problem:
        return {}, str(problem), _as_written(given)
    return arguments, None, ""


def _from_text(text: str) -> Any:
    try:
        return parse_plain_json(text)
    except ValueError:
        return _checked_copy(_parse(text), 1)


def _parse(text: str) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        if error.msg.startswith("Unterminated") or error.pos >= len(text.rstrip()):
            raise _Unusable("are cut off before the end of the JSON") from error
        raise _Unusable(f"are not valid JSON ({error.msg} at character {error.pos + 1})") from error
    except RecursionError as error:
        raise _Unusable(_TOO_DEEP) from error
    except ValueError as error:
        raise _Unusable(_NOT_FINITE) from error


def _checked_copy(value: Any, depth: int) -> Any:
    if isinstance(value, str):
        return _checked_text(value)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, (int, float)):
        if not abs(value) <= sys.float_info.max:
            raise _Unusable(_NOT_FINITE)
        return int(value) if isinstance(value, int) else float(value)
    if depth > limits.NESTING:
        raise _Unusable(_TOO_DEEP)
    if isinstance(value, (list, tuple)):
        return [_checked_copy(item, depth + 1) for item in value]
    if isinstance(value, RepeatedKeys):
        raise _Unusable(f"repeat the key {quoted(value.key)}")
    fields = fields_of(value)
    if fields is None:
        raise _Unusable(f"hold {kind_of(value)}, which is not JSON")
    return {_checked_text(key): _checked_copy(item, depth + 1) for key, item in fields.items()}


def _checked_text(text: Any) -> str:
    if not isinstance(text, str):
        raise _Unusable(f"have {kind_of(text)} as a key")
    clean = well_formed(text)
    if clean != text:
        raise _Unusable("hold half of a Unicode surrogate pair")
    return clean


def _as_written(given: Any) -> str:
    if isinstance(given, str):
        return well_formed(given)
    try:
        return well_formed(json.dumps(given, ensure_ascii=False, skipkeys=True, default=_stand_in))
    except (ValueError, RecursionError):
        return ""


def _stand_in(value: Any) -> Any:
    return dict(value) if isinstance(value, Mapping) else f"<{type(value).__name__}>"


_DECODER = json.JSONDecoder(object_pairs_hook=json_object)
