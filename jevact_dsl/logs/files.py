"""The JSON values in log files: one document or one a line, gzipped or not, streamed so that a fault loses little."""

import codecs
import gzip
import io
import json
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from jevact_dsl import limits
from jevact_dsl.errors import InputError
from jevact_dsl.files import STDIN, parse_json

_LINE_SUFFIXES = (".jsonl", ".ndjson")
_GZIP_MAGIC = b"\x1f\x8b"
_BYTES = "latin-1"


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


def read_entries(path: str) -> Iterator[Entry | Problem]:
    file = _LogFile("<stdin>" if path == STDIN else path)
    try:
        with ExitStack() as stack:
            stream: Any = sys.stdin.buffer if path == STDIN else stack.enter_context(Path(path).open("rb"))
            yield from file.entries(_opened(stream, stack))
    except EOFError:
        yield Problem(file.name, file.line, "the gzip data is cut off here")
    except (gzip.BadGzipFile, zlib.error) as error:
        yield Problem(file.name, file.line, f"the gzip data is damaged ({error})")
    except OSError as error:
        yield Problem(file.name, None, f"cannot be read: {error.strerror}")


def _opened(stream: Any, stack: ExitStack) -> TextIO:
    """With one character for each byte, so that a line that is not UTF-8 costs only itself."""
    buffered = io.BufferedReader(stream)
    # Closing a wrapper would close standard input.
    stack.callback(buffered.detach)
    is_zipped = buffered.peek(2).startswith(_GZIP_MAGIC)
    text = io.TextIOWrapper(gzip.GzipFile(fileobj=buffered) if is_zipped else buffered, _BYTES)
    stack.callback(text.detach)
    return text


class _LogFile:
    def __init__(self, name: str) -> None:
        self.name = name
        self.line = 0
        """The line that is being read."""

    def entries(self, stream: TextIO) -> Iterator[Entry | Problem]:
        by_name = _has_suffix(self.name, _LINE_SUFFIXES)
        start = self._next_line(stream, limits.JSON_BYTES if by_name else limits.RESULTS_FILE_BYTES)
        opening = start[:4096].removeprefix(codecs.BOM_UTF8).strip()
        if opening.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            yield Problem(self.name, None, "the file is UTF-16 text; save it as UTF-8")
        elif opening in (b"[", b"{"):
            yield self._document(stream, start)
        elif by_name or not opening.startswith((b"[", b"{")):
            yield from self._lines(stream, start)
        elif len(start) <= limits.RESULTS_FILE_BYTES and isinstance(first := self._parsed(start, self.line), Entry):
            start = self._next_line(stream, limits.JSON_BYTES)
            yield first if start else Entry(self.name, None, first.value)
            yield from self._lines(stream, start)
        else:
            yield self._document(stream, start)

    def _next_line(self, stream: TextIO, limit: int) -> bytes:
        """The next that is not blank, cut off just past the limit."""
        while True:
            self.line += 1
            line = stream.readline(limit + 1).encode(_BYTES)
            if not line or line.removeprefix(codecs.BOM_UTF8).strip():
                return line

    def _document(self, stream: TextIO, start: bytes) -> Entry | Problem:
        data = bytearray(b"\n" * (self.line - 1) + start.removeprefix(codecs.BOM_UTF8))
        while len(data) <= limits.RESULTS_FILE_BYTES:
            chunk = stream.read(limits.MEBIBYTE)
            if not chunk:
                return self._parsed(data, None)
            data += chunk.encode(_BYTES)
        limit = limits.RESULTS_FILE_BYTES // limits.MEBIBYTE
        return Problem(self.name, None, f"the file is larger than the limit of {limit} MiB; write one run a line")

    def _lines(self, stream: TextIO, line: bytes) -> Iterator[Entry | Problem]:
        while line:
            if len(line) > limits.JSON_BYTES:
                while line and not line.endswith(b"\n"):
                    line = stream.readline(limits.MEBIBYTE).encode(_BYTES)
                limit = limits.JSON_BYTES // limits.MEBIBYTE
                yield Problem(self.name, self.line, f"the line is longer than the limit of {limit} MiB")
            else:
                yield self._parsed(line.rstrip(), self.line)
            line = self._next_line(stream, limits.JSON_BYTES)

    def _parsed(self, data: Any, line: int | None) -> Entry | Problem:
        try:
            return Entry(self.name, line, parse_json(data, "the line" if line else "the file"))
        except InputError as error:
            cause = error.__cause__
            if isinstance(cause, json.JSONDecodeError):
                message = f"not JSON: {cause.msg.removesuffix(' at')} at column {cause.colno}"
                return Problem(self.name, line or cause.lineno, message)
            return Problem(self.name, line, str(error))
