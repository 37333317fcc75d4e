"""Reading users' files within a size limit, and writing files whole or not at all. An error names the file."""

import errno
import json
import os
import stat
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self, TextIO

from jevact_dsl import limits
from jevact_dsl.errors import InputError, OutputError

STDIN = "-"


def user_path(path: str | Path) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's own raises for an unknown ~user)


def read_bytes(path: str | Path, limit: int) -> bytes:
    """The content of a file, or of standard input for `-`."""
    try:
        if path == STDIN:
            data = sys.stdin.buffer.read(limit + 1)
        else:
            with Path(path).open("rb") as file:
                data = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if len(data) > limit:
        raise InputError(f"{path} is larger than the limit of {limit // limits.MEBIBYTE} MiB")
    return data


def read_text(path: str | Path, limit: int = limits.TEXT_BYTES) -> str:
    """A UTF-8 file's text, without a byte-order mark and with `\\n` line ends."""
    try:
        text = read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (byte {error.start}); save it as UTF-8") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


class RepeatedKeys(dict[str, Any]):
    """A JSON object that gave a key twice. Parsers disagree on which value stands, so it equals no other object."""

    key: str

    def __eq__(self, other: object) -> bool:
        return self is other


def json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) == len(pairs):
        return found
    marked = RepeatedKeys(found)
    [(marked.key, _)] = Counter(key for key, _ in pairs).most_common(1)
    return marked


def parse_json(data: bytes | str, origin: str) -> Any:
    """One JSON document. `origin` names it in an error."""
    try:
        return json.loads(data, object_pairs_hook=json_object)
    except json.JSONDecodeError as error:
        raise InputError(f"{origin} is not JSON: {error.msg} at line {error.lineno}, column {error.colno}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{origin} is not UTF-8 text (byte {error.start}); save it as UTF-8") from error
    except RecursionError as error:
        raise InputError(f"{origin} is nested too deeply") from error
    except ValueError as error:
        raise InputError(f"{origin} holds a number with too many digits") from error


def read_json(path: str | Path, limit: int = limits.JSON_BYTES) -> Any:
    return parse_json(read_bytes(path, limit), str(path))


def write_text(path: str | Path, text: str, *, private: bool = False) -> None:
    """Replaces the file with the text in UTF-8, or leaves it as it was."""
    with StagedFiles(private=private) as files:
        files.write(path, text)


class StagedFiles:
    """Text files that are written under temporary names, and take their own only if the `with` block ends well."""

    def __init__(self, *, private: bool = False) -> None:
        """With `private`, a new file is its owner's alone. One that is replaced keeps its rights."""
        self._mode = 0o600 if private else 0o666
        self._streams: dict[Path, TextIO] = {}
        self._temporary: dict[Path, Path] = {}
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            if failure is None:
                self._commit()
        finally:
            # Closing a file whose write failed fails again, and would hide the first error.
            with suppress(OSError):
                self._cleanup.close()

    def write(self, path: str | Path, text: str) -> None:
        """Adds to the file's new content."""
        path = Path(path)
        with _writing(path):
            if path not in self._streams:
                self._streams[path] = self._open(path)
            self._streams[path].write(text)

    def _open(self, path: Path) -> TextIO:
        if path.exists() and not path.is_file():
            # A pipe or a device, such as /dev/null, has no content to keep, and must not be replaced.
            return self._cleanup.enter_context(path.open("w", encoding="utf-8", errors="replace"))
        if path.exists() and not os.access(path, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        temporary = self._temporary[path] = path.resolve().with_name(f".jevact-{os.urandom(8).hex()}.partial")
        self._cleanup.callback(temporary.unlink, missing_ok=True)
        temporary.touch(self._mode, exist_ok=False)
        stream = self._cleanup.enter_context(temporary.open("w", encoding="utf-8", errors="replace"))
        if path.exists():
            temporary.chmod(stat.S_IMODE(path.stat().st_mode))
        return stream

    def _commit(self) -> None:
        """A full disk shows in the first loop, before any file is replaced."""
        for path, stream in self._streams.items():
            with _writing(path), stream:
                if path in self._temporary:
                    stream.flush()
                    os.fsync(stream.fileno())
        for path, temporary in self._temporary.items():
            with _writing(path):
                temporary.replace(path.resolve())


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror}") from error
