"""Reads the text that Python's `str` and `repr` write, which is how some frameworks send a tool's return value."""

import ast
import datetime
import re
from typing import Any

from jevact_dsl import limits

# A syntax tree takes some hundred times the room of its text.
_LONGEST = limits.MEBIBYTE

_STRING = r"""'(?:[^'\\\n]|\\[\\'"ntrxuU])*+'|"(?:[^"\\\n]|\\[\\'"ntrxuU])*+" """.strip()
_START = re.compile(r"[\[{(]|[A-Za-z_][\w.]*\(|[A-Za-z_]\w*=|(True|False|None)$")
_BARE_FIELDS = re.compile(r"[A-Za-z_]\w*=")
# Strings are matched first, so that nothing inside one is rewritten.
_NOT_PYTHON = re.compile(
    rf"{_STRING}"
    rf"|<[\w.]+: (?P<enum>{_STRING}|-?[\d.]+)>"
    r"|(?P<object><(?:[^<>\n]|<[^<>\n]*+>)*+>)"
    r"|(?<=TzInfo\()(?P<offset>[+-][\d:]+:\d\d)"
    r"|(?<=[^,(\s])(?P<next_field> )(?=[A-Za-z_]\w*=)"
    r"|(?P<stray>[\\'\"#<]|(?<![\w.])\d++[a-df-z])"
)
_UNREADABLE = (TypeError, LookupError, OverflowError, OSError)
_ONE_TEXT = {"Decimal", "UUID", "Url", "AnyUrl", "HttpUrl", "AnyHttpUrl", "PosixPath", "WindowsPath"}
_ONE_VALUE = {"OrderedDict", "frozenset", "float64", "float32", "int64", "int32", "str_", "bool_"}


def read_python_text(text: str) -> Any:
    """The JSON value of a dict, list, dataclass or pydantic model as Python prints it. Raises ValueError otherwise.

    Nothing is evaluated: the text is only parsed.
    """
    text = text.strip()
    if len(text) > _LONGEST or not _START.match(text):
        raise ValueError
    source = _NOT_PYTHON.sub(_as_python, text)
    if _BARE_FIELDS.match(source):
        source = f"Model({source})"
    try:
        value = _value(ast.parse(source, mode="eval").body)
    except (*_UNREADABLE, SyntaxError, RecursionError, MemoryError) as error:
        raise ValueError from error
    if isinstance(value, str | float) or type(value) is int:
        raise ValueError  # Prose such as "(3)".
    return value


def _as_python(found: re.Match[str]) -> str:
    if found["stray"]:
        raise ValueError
    if text := found["offset"] or found["object"]:
        return repr(text)
    if found["next_field"]:
        return ", "
    return found["enum"] or found[0]


def _value(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(value=str() | int() | float() | None as value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_value(operand)
        case ast.Name(id="nan" | "inf" as name):
            return float(name)
        case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
            return [_value(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            return {_value(key): _field(value) for key, value in zip(keys, values, strict=True)}
        case ast.Call():
            return _constructed(node)
    raise ValueError


def _field(node: ast.expr) -> Any:
    """Bytes, or an object that cannot be read, are kept as text: one odd field must not cost the whole record."""
    match node:
        case ast.Constant(value=bytes()):
            return ast.unparse(node)
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_field(item) for item in items]
        case ast.Call():
            try:
                return _constructed(node)
            except (*_UNREADABLE, ValueError):
                return ast.unparse(node)
    return _value(node)


def _constructed(call: ast.Call) -> Any:
    name = _last_name(call.func)
    arguments = [_value(argument) for argument in call.args]
    if name in ("datetime", "date", "time"):
        zones = {keyword.arg: _zone(keyword.value) for keyword in call.keywords if keyword.arg == "tzinfo"}
        return getattr(datetime, name)(*arguments, **zones).isoformat()
    if name in _ONE_TEXT | _ONE_VALUE and len(arguments) == 1:
        return arguments[0]
    if name == "set" and not arguments:
        return []
    if call.keywords and not arguments:
        return {keyword.arg: _field(keyword.value) for keyword in call.keywords}
    if not name[:1].isupper() or name.endswith(("Error", "Exception")):
        raise ValueError
    return ast.unparse(call)  # Such as ObjectId('...').


def _zone(node: ast.expr) -> datetime.tzinfo | None:
    from zoneinfo import ZoneInfo

    match node:
        case ast.Attribute(attr="utc" | "UTC") | ast.Call(args=[ast.Name(id="UTC")]) | ast.Constant(value="<UTC>"):
            return datetime.UTC
        case ast.Call(args=[], keywords=[]) if _last_name(node.func) == "tzutc":
            return datetime.UTC
        case ast.Call(keywords=[ast.keyword(arg="key", value=key)]):
            return ZoneInfo(_value(key))
        case ast.Call(args=[ast.Call() as offset, *_]):
            return datetime.timezone(datetime.timedelta(**_value(offset)))
        case ast.Call(args=[ast.Constant(value=str() as offset)]):
            return datetime.time.fromisoformat(f"00:00{offset}").tzinfo
        case ast.Call(args=[seconds]) | ast.Call(func=ast.Name(id="tzoffset"), args=[_, seconds]):
            return datetime.timezone(datetime.timedelta(seconds=_value(seconds)))
    raise ValueError


def _last_name(node: ast.expr) -> str:
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name
    raise ValueError
