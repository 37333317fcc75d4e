"""The records inside an export's nested lists, from a parsed value or streamed from a document of any size."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any, Protocol

from jevact_dsl.files import json_object

Record = tuple[str, Any]
"""The key that it was listed under, and the record without the records that it holds."""

_CHUNK_BYTES = 1 << 18
# A number, a word or an escape that ends this near the end of a chunk may go on in the next.
_MARGIN = 32
_DECODER = json.JSONDecoder(object_pairs_hook=json_object, strict=False)
_MARK = re.compile(r"\S")

_CONTAINERS = {
    *("resourceSpans", "scopeSpans", "resource_spans", "scope_spans", "spans"),  # OTLP
    *("batches", "instrumentationLibrarySpans", "result"),  # Tempo and Jaeger
    *("trace", "traces", "observations", "data"),  # Langfuse
    *("runs", "child_runs"),  # LangSmith
}


class Readable(Protocol):
    """Where a document's bytes come from."""

    def read(self, size: int, /) -> bytes: ...


def records_in(value: Any, key: str = "") -> Iterator[Record]:
    if isinstance(value, list):
        for member in value:
            yield from records_in(member, key)
    elif isinstance(value, dict) and "messages" in value:
        yield key, value  # A whole run, whatever else it carries.
    elif isinstance(value, dict) and (inner := [name for name in value if _holds_records(name, value[name])]):
        for name in inner:
            yield from records_in(value[name], name)
        yield key, {name: member for name, member in value.items() if name not in inner}
    else:
        yield key, value


def _holds_records(key: str, value: Any) -> bool:
    return key in _CONTAINERS and isinstance(value, list | dict)


def stream_records(source: Readable) -> Iterator[Record]:
    """The same as `records_in`, with one record in memory. It raises ValueError where the JSON is broken."""
    document = _Document(source)
    try:
        while document.peek():
            yield from _streamed(document, "")
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error


def _streamed(document: "_Document", key: str) -> Iterator[Record]:
    if document.take("["):
        for _ in document.members("]"):
            yield from _streamed(document, key)
    elif document.take("{"):
        fields = {}
        for _ in document.members("}"):
            name = document.name()
            if name in _CONTAINERS and document.peek() in ("[", "{"):
                yield from _streamed(document, name)
            else:
                fields[name] = document.value()
        yield key, fields
    else:
        yield key, document.value()


class _Document:
    """Steps through a document's outer brackets, and leaves each value within them to `json`.

    Streaming parsers stop at the `NaN` and the halves of surrogate pairs that Python and JavaScript write.
    """

    def __init__(self, source: Readable) -> None:
        self._source, self._decode = source, codecs.getincrementaldecoder("utf-8")("replace").decode
        self._text, self._at = "", 0

    def peek(self) -> str:
        """The next character that is not blank. Empty at the end."""
        while not (found := _MARK.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._read_on():
                return ""
        self._at = found.start()
        return found[0]

    def take(self, mark: str) -> bool:
        if self.peek() != mark:
            return False
        self._at += 1
        return True

    def members(self, closing: str) -> Iterator[None]:
        """Stops before each member of the list or object that was just opened."""
        if self.take(closing):
            return
        yield
        while self.take(","):
            yield
        if not self.take(closing):
            raise ValueError(f"Expecting ',' or '{closing}'" if self.peek() else "it is cut off")

    def name(self) -> str:
        name = self.value()
        if not isinstance(name, str) or not self.take(":"):
            raise ValueError("Expecting a key and ':'")
        return name

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                if not error.msg.startswith("Unterminated") and error.pos + _MARGIN < len(self._text):
                    raise ValueError(error.msg) from error
                if not self._read_on():
                    raise ValueError("it is cut off") from error
            else:
                if end + _MARGIN < len(self._text) or not self._read_on():
                    self._at = end
                    return value

    def _read_on(self) -> bool:
        """Doubles what is unread, so that parsing a long value again and again takes linear time."""
        rest = self._text[self._at :]
        data = self._source.read(max(_CHUNK_BYTES, len(rest)))
        if data:
            self._text, self._at = rest + self._decode(data), 0
        return bool(data)
