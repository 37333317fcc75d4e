"""One view of the objects in a message, whether the caller gave dicts or an SDK's classes."""

import dataclasses
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

from jevact_dsl.errors import InputError
from jevact_dsl.files import RepeatedKeys

Fields = Mapping[Any, Any]


def is_pydantic(value: object) -> bool:
    return hasattr(type(value), "__pydantic_extra__")


def is_dataclass(value: object) -> bool:
    return hasattr(type(value), "__dataclass_fields__")


def fields_of(value: Any) -> Fields | None:
    """An object's fields, which may be the caller's own data, or None for anything that is not an object."""
    if isinstance(value, dict):
        return value
    if is_pydantic(value):
        # Many times faster than model_dump, which also warns about the unvalidated objects that SDKs build.
        extra = getattr(value, "__pydantic_extra__", None)
        return {**vars(value), **extra} if extra else vars(value)
    if isinstance(value, Mapping):
        return value
    if is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if not hasattr(value, "model_dump"):
        return None
    try:
        return dict(value.model_dump())
    except Exception as error:
        raise InputError(f"{type(value).__name__}.model_dump() failed: {error}") from error


def require_object(value: Any, what: str) -> Fields:
    if type(value) is dict:
        return value
    fields = fields_of(value)
    if fields is None:
        raise InputError(f"{what} must be an object, not {kind_of(value)}")
    if type(fields) is RepeatedKeys:
        raise InputError(f"{what} repeats the key {quoted(fields.key)}")
    return fields


def require_list(value: Any, what: str) -> Sequence[Any]:
    if not isinstance(value, (list, tuple)):
        raise InputError(f"{what} must be a list, not {kind_of(value)}")
    return value


def list_field(fields: Fields, key: str) -> Sequence[Any]:
    """A field that holds a list. Null and absent are empty."""
    value = fields.get(key)
    return () if value is None else require_list(value, f"`{key}`")


def text_field(fields: Fields, key: str) -> str:
    """A field that holds text. Null and absent are empty."""
    value = fields.get(key)
    if value is None:
        return ""
    if isinstance(value, str):
        return well_formed(value)
    raise InputError(f"`{key}` must be text, not {kind_of(value)}")


def id_field(fields: Fields, *keys: str) -> str:
    """The first of `keys` that is set, as text."""
    for key in keys:
        value = fields.get(key)
        if isinstance(value, str):
            return well_formed(value)
        if isinstance(value, (int, float)) and abs(value) < 2**63 and value == int(value):
            return str(int(value))
        if value is not None:
            return text_field(fields, key)
    return ""


def well_formed(text: str) -> str:
    """The text as a plain `str` that UTF-8 can encode. Half a surrogate pair would crash a tokenizer or a log."""
    if type(text) is str and text.isascii():
        return text
    try:
        text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return str.__str__(text)


def kind_of(value: Any) -> str:
    """What a value is, in JSON's words."""
    if value is None:
        return "null"
    for types, name in _KINDS:
        if isinstance(value, types):
            return name
    return f"a Python {type(value).__name__}"


def quoted(text: str) -> str:
    """Someone else's text, short and with control characters escaped, for an error message."""
    return _SHORT.repr(text)


_KINDS: tuple[tuple[Any, str], ...] = (
    (bool, "a boolean"),
    (int | float, "a number"),
    (str, "text"),
    (list | tuple, "a list"),
    (Mapping, "an object"),
)
_SHORT = reprlib.Repr()
_SHORT.maxstring = 60
