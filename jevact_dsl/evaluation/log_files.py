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
from itertools import chain
from pathlib import Path
from typing import Any

from jevact_dsl import limits
from jevact_dsl.errors import InputError
from jevact_dsl.files import STDIN, parse_json

_LINE_SUFFIXES = (".jsonl", ".ndjson")
_GZIP_MAGIC = b"\x1f\x8b"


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
            yield from file.entries(_unzipped(stream, stack))
    except EOFError:
        yield Problem(file.name, file.line, "the gzip data is cut off here")
    except (gzip.BadGzipFile, zlib.error) as error:
        yield Problem(file.name, file.line, f"the gzip data is damaged ({error})")
    except OSError as error:
        yield Problem(file.name, None, f"cannot be read: {error.strerror}")


def _unzipped(stream: Any, stack: ExitStack) -> io.BufferedReader | gzip.GzipFile:
    buffered = io.BufferedReader(stream)
    # Closing the wrapper would close standard input.
    stack.callback(buffered.detach)
    return gzip.GzipFile(fileobj=buffered) if buffered.peek(2).startswith(_GZIP_MAGIC) else buffered


class _LogFile:
    def __init__(self, name: str) -> None:
        self.name = name
        self.line = 1
        """The line that is being read."""

    def entries(self, stream: io.BufferedReader | gzip.GzipFile) -> Iterator[Entry | Problem]:
        if stream.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            yield Problem(self.name, None, "the file is UTF-16 text; save it as UTF-8")
            return
        by_name = _has_suffix(self.name, _LINE_SUFFIXES)
        start = self._first_line(stream, limits.JSON_BYTES if by_name else limits.RESULTS_FILE_BYTES)
        opening = start[:4096].removeprefix(codecs.BOM_UTF8).strip()
        if opening in (b"[", b"{"):
            yield self._document(stream, start)
        elif by_name or not opening.startswith((b"[", b"{")):
            yield from self._lines(stream, start)
        elif len(start) <= limits.RESULTS_FILE_BYTES and isinstance(first := self._parsed(start, self.line), Entry):
            del start
            yield first if stream.peek(1).strip() else Entry(self.name, None, first.value)
            self.line += 1
            yield from self._lines(stream, b"")
        else:
            yield self._document(stream, start)

    def _first_line(self, stream: io.BufferedIOBase, limit: int) -> bytes:
        while (line := stream.readline(limit + 1)) and _is_blank(line):
            self.line += 1
        return line

    def _document(self, stream: io.BufferedIOBase, start: bytes) -> Entry | Problem:
        data = bytearray(b"\n" * (self.line - 1) + start.removeprefix(codecs.BOM_UTF8))
        while len(data) <= limits.RESULTS_FILE_BYTES:
            chunk = stream.read(limits.MEBIBYTE)
            if not chunk:
                return self._parsed(data, None)
            data += chunk
        limit = limits.RESULTS_FILE_BYTES // limits.MEBIBYTE
        return Problem(self.name, None, f"the file is larger than the limit of {limit} MiB; write one run a line")

    def _lines(self, stream: io.BufferedIOBase, start: bytes) -> Iterator[Entry | Problem]:
        for line in chain([start] if start else [], iter(lambda: stream.readline(limits.JSON_BYTES + 1), b"")):
            if len(line) > limits.JSON_BYTES:
                while line and not line.endswith(b"\n"):
                    line = stream.readline(limits.MEBIBYTE)
                limit = limits.JSON_BYTES // limits.MEBIBYTE
                yield Problem(self.name, self.line, f"the line is longer than the limit of {limit} MiB")
            elif not _is_blank(line):
                yield self._parsed(line.rstrip(), self.line)
            self.line += 1

    def _parsed(self, data: Any, line: int | None) -> Entry | Problem:
        try:
            return Entry(self.name, line, parse_json(data, "the line" if line else "the file"))
        except InputError as error:
            cause = error.__cause__
            if isinstance(cause, json.JSONDecodeError):
                message = f"not JSON: {cause.msg.removesuffix(' at')} at column {cause.colno}"
                return Problem(self.name, line or cause.lineno, message)
            return Problem(self.name, line, str(error))


def _is_blank(line: bytes) -> bool:
    return not line.removeprefix(codecs.BOM_UTF8).strip()
