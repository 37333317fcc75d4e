"""What a tool returned, as text and as a value, out of whatever parts or MCP envelope it came in."""

import datetime
import json
import math
import re
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID

from jevact_dsl import limits
from jevact_dsl.conversation.fields import fields_of, kind_of, well_formed
from jevact_dsl.conversation.plain_json import parse_plain_json
from jevact_dsl.conversation.python_text import read_python_text
from jevact_dsl.errors import InputError


class Returned(NamedTuple):
    """A tool's result as text and as a value, and whether its envelope marks it as failed."""

    text: str
    value: Any
    flagged: bool = False


class _TooDeep(Exception):
    pass


# Longer whole numbers overflow a float in arithmetic.
_MOST_DIGITS = 300
# A message's parts may hold a framework's, which hold an MCP result. Unbounded, a crafted result takes 2^depth.
_MOST_ENVELOPES = 3
_JSON_START = re.compile(r'\ufeff?\s*(?=[\[{"\dtfn]|-\d)')
_SPACE = re.compile(r"\s+")
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_TEXT_TYPES = ("text", "input_text", "output_text")
_TEXT_KEYS = {"type", "text", "annotations", "meta", "_meta", "cache_control", "citations", "prompt_cache_breakpoint"}
_ATTACHMENT_TYPES = (
    *("image", "image_url", "input_image", "computer_screenshot", "audio", "input_audio", "file", "input_file"),
    *("document", "search_result", "tool_reference", "resource", "resource_link"),
)
# A record may well have the type "file". It is a part only if it carries something, and has only a part's fields.
_CARRIER_KEYS = {
    *("source", "data", "image_url", "input_audio", "file", "file_id", "file_data", "file_url", "tool_name"),
    *("resource", "uri"),
}
_ATTACHMENT_KEYS = {
    *(_TEXT_KEYS | _CARRIER_KEYS),
    *("mimeType", "mime_type", "detail", "filename", "title", "context", "content"),
}
_MCP_KEYS = {
    *("content", "structuredContent", "structured_content", "isError", "is_error"),
    *("_meta", "meta", "resultType", "result_type"),
}


def read_result(content: Any, structured: bool = False) -> Returned:
    """`structured` says that the content is MCP's `structuredContent`."""
    if content is None:
        return Returned("", "")
    if isinstance(content, str):
        return _from_text(well_formed(content), _MOST_ENVELOPES)
    try:
        value = _copy(content, 1)
    except _TooDeep:
        text = _dumps(content)
        return Returned(text, text)
    if structured:
        return _from_structured(value, _MOST_ENVELOPES)
    return _unwrapped(value, _MOST_ENVELOPES) or _from_value(value)


def copy_of_value(value: Any) -> Any:
    """A private copy of a result's value that was read before."""
    try:
        return _copy(value, 1)
    except _TooDeep:
        raise InputError(f"a tool result is nested more than {limits.NESTING} levels deep") from None


def _from_value(value: Any) -> Returned:
    return Returned(value if isinstance(value, str) else _dumps(value), value)


def _from_text(text: str, envelopes: int) -> Returned:
    try:
        try:
            value = _from_json(text)
        except ValueError:
            value = _copy(read_python_text(text), 1)
    except (ValueError, RecursionError, _TooDeep):
        return Returned(text, text)
    if envelopes and isinstance(value, str) and value.startswith(("{", "[")):
        return _from_text(value, envelopes - 1)  # A tool returned JSON, and its framework encoded that again.
    return _unwrapped(value, envelopes) or Returned(text, value)


def _from_json(text: str) -> Any:
    """Several objects in a row are a list, as MCP sends one: a block for each item. Raises ValueError."""
    try:
        return parse_plain_json(text)
    except ValueError:
        start = _JSON_START.match(text)
    if not start:
        raise ValueError
    values, position = [], start.end()
    while position < len(text):
        value, position = _DECODER.raw_decode(text, position)
        values.append(value)
        if space := _SPACE.match(text, position):
            position = space.end()
    if len(values) > 1 and not all(isinstance(value, dict) for value in values):
        raise ValueError
    value = values[0] if len(values) == 1 else values
    if text.count("{") + text.count("[") > limits.NESTING or _ESCAPED_SURROGATE.search(text):
        return _copy(value, 1)
    return value


def _from_structured(structured: Any, envelopes: int) -> Returned:
    """MCP's structured content must be an object, so servers put any other value under `result`."""
    if not (isinstance(structured, dict) and structured.keys() == {"result"}):
        return _from_value(structured)
    inner = structured["result"]
    return _from_text(inner, envelopes) if isinstance(inner, str) else _from_value(inner)


def _unwrapped(value: Any, envelopes: int) -> Returned | None:
    """What is inside an MCP result, a list of content parts or one text part. None for any other value."""
    if not envelopes:
        return None
    if isinstance(value, list):
        return _from_parts(value, envelopes - 1) if value and all(map(_is_part, value)) else None
    if not isinstance(value, dict):
        return None
    if _is_text_part(value):
        return _from_text(value["text"], envelopes - 1)
    return _from_mcp(value, envelopes - 1) if value.keys() <= _MCP_KEYS else None


def _from_mcp(result: dict[str, Any], envelopes: int) -> Returned | None:
    flagged = bool(result.get("isError") or result.get("is_error"))
    structured = result.get("structuredContent", result.get("structured_content"))
    parts = result.get("content")
    if structured is not None:
        inner = _from_value(structured) if _repeats(parts, structured) else _from_structured(structured, envelopes)
        return inner._replace(flagged=flagged or inner.flagged)
    typed = isinstance(parts, list) and all(isinstance(part, dict) and "type" in part for part in parts)
    marked = "isError" in result or "is_error" in result
    if isinstance(parts, list) and typed and (marked or (parts and all(map(_is_part, parts)))):
        inner = _from_parts(parts, envelopes)
        return inner._replace(flagged=flagged or inner.flagged)
    return Returned(_dumps(result), result, True) if flagged else None


def _repeats(parts: Any, structured: Any) -> bool:
    """Whether the text spells the whole structured content, whose `result` is then the tool's own field."""
    if not (isinstance(parts, list) and len(parts) == 1 and _is_part(parts[0])):
        return False
    return bool(_from_parts(parts, 0).value == structured)


def _is_text_part(part: dict[str, Any]) -> bool:
    return part.get("type") in _TEXT_TYPES and isinstance(part.get("text"), str) and part.keys() <= _TEXT_KEYS


def _is_part(part: Any) -> bool:
    if not isinstance(part, dict):
        return False
    if part.get("type") in _ATTACHMENT_TYPES:
        return part.keys() <= _ATTACHMENT_KEYS and not _CARRIER_KEYS.isdisjoint(part)
    return _is_text_part(part)


def _from_parts(parts: list[dict[str, Any]], envelopes: int) -> Returned:
    texts = [part["text"] for part in parts if isinstance(part.get("text"), str)]
    if not parts:
        return _from_value([])
    if not texts:
        return _from_value(" ".join(f"[{part['type']}]" for part in parts))
    if len(texts) > 1:
        # One JSON document may be split anywhere, even inside a string.
        whole = _from_text("".join(texts), envelopes)
        if isinstance(whole.value, dict | list):
            return whole
    return _from_text("\n".join(texts), envelopes)


def _copy(value: Any, depth: int) -> Any:
    if isinstance(value, str):
        return well_formed(value)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return int(value) if abs(value) < 10**_MOST_DIGITS else None
    if isinstance(value, float):
        return _finite(value)
    if depth > limits.NESTING:
        raise _TooDeep
    if isinstance(value, list | tuple):
        return [_copy(item, depth + 1) for item in value]
    fields = fields_of(value)
    if fields is None:
        return _scalar_text(value)
    return {str(_copy(key, depth + 1)): _copy(item, depth + 1) for key, item in fields.items()}


def _scalar_text(value: Any) -> str:
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, Decimal | UUID) or type(value).__name__ == "AnyUrl":
        return str(value)
    raise InputError(f"a tool result holds {kind_of(value)}, which is not JSON")


def _finite(number: str | float) -> float | None:
    """Python tools write NaN for a missing number. As null it makes a rule unknown, and the record is kept."""
    value = float(number)
    return value if math.isfinite(value) else None


def _whole(digits: str) -> int | None:
    return int(digits) if len(digits) <= _MOST_DIGITS else None


def _dumps(value: Any) -> str:
    try:
        return well_formed(json.dumps(value, ensure_ascii=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"a tool result is nested more than {limits.NESTING} levels deep") from error


_DECODER = json.JSONDecoder(parse_int=_whole, parse_float=_finite, parse_constant=_finite)
