"""The JSON values in log files: one document or one a line, gzipped or not, streamed so that a fault loses little."""

import codecs
import gzip
import io
import json
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from jevact_dsl import limits
from jevact_dsl.errors import InputError
from jevact_dsl.files import STDIN, parse_json
from jevact_dsl.logs.records import Record, stream_records

_LINE_SUFFIXES = (".jsonl", ".ndjson")
_GZIP_MAGIC = b"\x1f\x8b"
_BYTES = "latin-1"
_HEAD_BYTES = 4 * limits.MEBIBYTE


@dataclass(frozen=True, slots=True)
class Problem:
    """Part of a log that cannot be used. The rest is still read."""

    file: str
    line: int | None
    """None for a fault of the whole file, or of a run inside one JSON document."""
    message: str

    def __str__(self) -> str:
        return f"{place(self.file, self.line)}: {self.message}"


@dataclass(frozen=True, slots=True)
class Broken(Problem):
    """A loss that is not counted in runs, but in spans, lines or files."""

    unit: str = "line"
    count: int = 1


@dataclass(frozen=True, slots=True)
class Entry:
    """One JSON value of a log, with where it was found."""

    file: str
    line: int | None
    """None when the value is the whole file."""
    value: Any


def place(file: str, line: int | None) -> str:
    return file if line is None else f"{file}:{line}"


def log_files(paths: Iterable[str | Path]) -> dict[str, list[str]]:
    """The files that each path stands for. A file that two paths reach is listed once, so no run counts twice."""
    found: dict[str, list[str]] = {}
    seen: set[Path] = set()
    for given in map(str, paths):
        try:
            files = [given] if given == STDIN or not Path(given).is_dir() else _logs_under(Path(given))
            for file in files:
                identity = Path(file) if file == STDIN else _identity(Path(file))
                if identity not in seen:
                    seen.add(identity)
                    found.setdefault(given, []).append(file)
        except OSError as error:
            raise InputError(f"cannot read {given}: {error.strerror}") from error
    return found


def _identity(file: Path) -> Path:
    # A shell's `<(...)` is a link that a strict `resolve` cannot follow.
    file.stat()
    return file.resolve()


def _logs_under(folder: Path) -> list[str]:
    files = [
        str(file)
        for file in sorted(folder.rglob("*"))
        if _has_suffix(file.name, (".json", *_LINE_SUFFIXES))
        and not any(part.startswith(".") for part in file.relative_to(folder).parts)
        and file.is_file()
    ]
    if not files:
        raise InputError(f"{folder} has no .json, .jsonl or .gz logs")
    return files


def _has_suffix(name: str, suffixes: tuple[str, ...]) -> bool:
    return name.lower().removesuffix(".gz").endswith(suffixes)


def read_entries(path: str, is_export: Callable[[Iterable[Record]], bool]) -> Iterator[Entry | Problem]:
    """A large value whose first records pass `is_export` comes as an entry for each record, and has no size limit."""
    file = _LogFile("<stdin>" if path == STDIN else path, is_export)
    try:
        with open_log(path) as stream:
            yield from file.entries(stream)
    except EOFError:
        yield Problem(file.name, file.line, "the gzip data is cut off here")
    except (gzip.BadGzipFile, zlib.error) as error:
        yield Problem(file.name, file.line, f"the gzip data is damaged ({error})")
    except OSError as error:
        yield Problem(file.name, None, f"cannot be read: {error.strerror}")


@contextmanager
def open_log(path: str) -> Iterator[TextIO]:
    """Unzipped, and with one character for each byte, so that a line that is not UTF-8 costs only itself."""
    with ExitStack() as stack:
        stream: Any = sys.stdin.buffer if path == STDIN else stack.enter_context(Path(path).open("rb"))
        buffered = io.BufferedReader(stream)
        # Closing a wrapper would close standard input.
        stack.callback(buffered.detach)
        is_zipped = buffered.peek(2).startswith(_GZIP_MAGIC)
        text = io.TextIOWrapper(gzip.GzipFile(fileobj=buffered) if is_zipped else buffered, _BYTES)
        stack.callback(text.detach)
        yield text


def read_line(log: TextIO, limit: int) -> bytes:
    return log.readline(limit).encode(_BYTES)


class _Rest:
    """The bytes of a value whose start has been read: up to the end of its line, or of the file."""

    def __init__(self, start: bytes, stream: TextIO, *, one_line: bool) -> None:
        self._start, self._stream, self._one_line = io.BytesIO(start), stream, one_line
        self._ended = one_line and start.endswith(b"\n")

    def read(self, size: int, /) -> bytes:
        if (data := self._start.read(size)) or self._ended or not size:
            return data
        data = (self._stream.readline if self._one_line else self._stream.read)(size).encode(_BYTES)
        self._ended = self._one_line and data.endswith(b"\n")
        return data

    def whole(self, limit: int) -> bytearray | None:
        """None if it is longer than the limit."""
        data = bytearray()
        while len(data) <= limit:
            if not (chunk := self.read(limits.MEBIBYTE)):
                return data
            data += chunk
        return None

    def skip(self) -> None:
        while self.read(limits.MEBIBYTE):
            pass


class _LogFile:
    def __init__(self, name: str, is_export: Callable[[Iterable[Record]], bool]) -> None:
        self.name, self._is_export = name, is_export
        self.line = 0
        """The line that is being read."""

    def entries(self, stream: TextIO) -> Iterator[Entry | Problem]:
        start = self._next_line(stream)
        opening = start[:4096].strip()
        if opening.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            yield Problem(self.name, None, "the file is UTF-16 text; save it as UTF-8")
        elif opening in (b"[", b"{"):
            yield from self._document(stream, start)
        elif _has_suffix(self.name, _LINE_SUFFIXES) or not opening.startswith((b"[", b"{")):
            yield from self._lines(stream, start)
        elif _is_cut(start) and self._opens_an_export(start):
            yield from self._document(stream, start)
        else:
            start = bytes(_Rest(start, stream, one_line=True).whole(limits.RESULTS_FILE_BYTES) or b"")
            if not start:
                yield self._too_large()
            elif isinstance(first := self._parsed(start, self.line), Entry):
                start = self._next_line(stream)
                yield first if start else Entry(self.name, None, first.value)
                yield from self._lines(stream, start)
            else:
                yield from self._document(stream, start)

    def _next_line(self, stream: TextIO) -> bytes:
        """The next that is not blank, or the start of it if it is long."""
        while True:
            self.line += 1
            line = read_line(stream, _HEAD_BYTES)
            content = line.removeprefix(codecs.BOM_UTF8)
            if not line or content.strip():
                return content

    def _opens_an_export(self, head: bytes) -> bool:
        try:
            return self._is_export(stream_records(io.BytesIO(head)))
        except ValueError:
            return False

    def _document(self, stream: TextIO, start: bytes) -> Iterator[Entry | Problem]:
        head = start + stream.read(max(0, _HEAD_BYTES - len(start))).encode(_BYTES)
        # Leading line ends keep the numbers in a syntax error right.
        head = b"\n" * (self.line - 1) + head
        rest = _Rest(head, stream, one_line=False)
        if len(head) < _HEAD_BYTES and isinstance(whole := self._parsed(head, None), Entry):
            yield whole
        elif self._opens_an_export(head):
            yield from self._streamed(rest, None)
        elif (data := rest.whole(limits.RESULTS_FILE_BYTES)) is None:
            yield self._too_large()
        else:
            yield self._parsed(data, None)

    def _too_large(self) -> Problem:
        limit = limits.RESULTS_FILE_BYTES // limits.MEBIBYTE
        return Problem(self.name, None, f"the file is larger than the limit of {limit} MiB; write one run a line")

    def _lines(self, stream: TextIO, start: bytes) -> Iterator[Entry | Problem]:
        while start:
            rest = _Rest(start, stream, one_line=True)
            if _is_cut(start) and self._opens_an_export(start):
                yield from self._streamed(rest, self.line)
            elif (data := rest.whole(limits.JSON_BYTES)) is None:
                limit = limits.JSON_BYTES // limits.MEBIBYTE
                yield Problem(self.name, self.line, f"the line is longer than the limit of {limit} MiB")
            else:
                yield self._parsed(data.rstrip(), self.line)
            rest.skip()
            start = self._next_line(stream)

    def _streamed(self, source: _Rest, line: int | None) -> Iterator[Entry | Problem]:
        try:
            for key, record in stream_records(source):
                yield Entry(self.name, line, {key: [record]} if key else record)
        except ValueError as error:
            unit = "line" if line else "file"
            yield Broken(self.name, line, f"not JSON ({error}), so the rest of the {unit} is not read", unit)

    def _parsed(self, data: Any, line: int | None) -> Entry | Problem:
        try:
            return Entry(self.name, line, parse_json(data, "the line" if line else "the file"))
        except InputError as error:
            cause = error.__cause__
            if isinstance(cause, json.JSONDecodeError):
                message = f"not JSON: {cause.msg.removesuffix(' at')} at column {cause.colno}"
                return Problem(self.name, line or cause.lineno, message)
            return Problem(self.name, line, str(error))


def _is_cut(line: bytes) -> bool:
    """Whether this is only the start of a long line."""
    return len(line) >= _HEAD_BYTES - len(codecs.BOM_UTF8) and not line.endswith(b"\n")
