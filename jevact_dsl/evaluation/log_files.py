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


def log_files(paths: Iterable[str | Path]) -> list[tuple[str, bool]]:
    """Each file once, and whether the user named it rather than its folder."""
    found: dict[str | Path, tuple[str, bool]] = {}
    for given in paths:
        path = Path(given)
        try:
            if given == STDIN:
                found[STDIN] = (STDIN, True)
            elif path.is_dir():
                for file in _logs_under(path):
                    found.setdefault(file.resolve(), (str(file), False))
            else:
                path.stat()
                found[path.resolve()] = (str(given), True)
        except OSError as error:
            raise InputError(f"cannot read {given}: {error.strerror}") from error
    return list(found.values())


def _logs_under(folder: Path) -> list[Path]:
    files = [
        file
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
        if not _has_suffix(self.name, _LINE_SUFFIXES):
            # Only a first line that is JSON by itself tells JSON Lines from a document in a pipe or a `.json` file.
            start = self._first_line(stream)
            first = self._parsed(start, self.line) if len(start) <= limits.RESULTS_FILE_BYTES else None
            if not isinstance(first, Entry):
                if start:
                    yield self._document(stream, start)
                return
            del start
            self.line += 1
            yield first if stream.peek(1) else Entry(self.name, None, first.value)
        yield from self._lines(stream)

    def _first_line(self, stream: io.BufferedIOBase) -> bytes:
        while (line := stream.readline(limits.RESULTS_FILE_BYTES + 1)) and _is_blank(line):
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

    def _lines(self, stream: io.BufferedIOBase) -> Iterator[Entry | Problem]:
        while line := stream.readline(limits.JSON_BYTES + 1):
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
