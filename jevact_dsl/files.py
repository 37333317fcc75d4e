"""Reading users' files, with a size limit and an error that names the file."""

import json
import os
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from jevact_dsl import limits
from jevact_dsl.errors import InputError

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
