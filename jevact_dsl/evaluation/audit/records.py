"""The records of audit logs, of any version, read one line at a time."""

import gzip
import json
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TextIO

from pydantic import AwareDatetime, Field, TypeAdapter

from jevact_dsl import limits
from jevact_dsl.errors import InputError
from jevact_dsl.gate.audit import VERSION
from jevact_dsl.gate.decision import Verdict
from jevact_dsl.logs.files import open_log, read_line

Kind = Literal["block", "hold", "advice", "shadow", "unknown"]

_RECORD_START = b'{"version": '

_Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Flag(NamedTuple):
    """What one rule did to the calls of one tool in a decision."""

    kind: Kind
    rule: str
    tool: str | None


@dataclass(slots=True)
class _Entry:
    rule: str
    tool: str | None = None
    id: str | None = None
    """A hold's."""


@dataclass(slots=True)
class _Call:
    tool: str | None = None
    id: str | None = None


@dataclass(slots=True)
class _Usage:
    seconds: _Amount | None = None
    cost: _Amount | None = None
    questions: int = 0
    tokens_read: int | None = None


@dataclass(slots=True)
class Record:
    """One decision in an audit log. What version 1 lacks has its default."""

    version: int
    time: AwareDatetime
    policy: str
    policy_hash: str
    verdict: Verdict
    check: str
    id: str | None = None
    conversation_id: str | None = None
    trace_id: str | None = None
    step_id: str | None = None
    attempt: int | None = None
    outcome: str | None = None
    shadow_mode: bool = False
    calls: list[_Call] = field(default_factory=list)
    violations: list[_Entry] = field(default_factory=list)
    holds: list[_Entry] = field(default_factory=list)
    advised: list[_Entry] = field(default_factory=list)
    shadow: list[_Entry] = field(default_factory=list)
    unknown: list[_Entry] = field(default_factory=list)
    usage: _Usage = field(default_factory=_Usage)
    judge_failed: bool = False
    store_failed: bool = False
    saved: bool = False

    def flags(self) -> list[Flag]:
        """Each once, however many calls it is about. A gate in shadow gives no advice, so that counts as shadow."""
        by_kind: tuple[tuple[Kind, list[_Entry]], ...] = (
            ("block", self.violations),
            ("hold", self.holds),
            ("shadow" if self.shadow_mode else "advice", self.advised),
            ("shadow", self.shadow),
            ("unknown", self.unknown),
        )
        return list({Flag(kind, entry.rule, entry.tool): None for kind, entries in by_kind for entry in entries})

    def tools(self) -> list[str]:
        """Those of the gated calls. Version 1 names only the tools that a rule spoke of."""
        names = [call.tool for call in self.calls] or [flag.tool for flag in self.flags()]
        return [name for name in dict.fromkeys(names) if name is not None]

    def ids(self) -> set[str | None]:
        return {self.id, self.step_id, self.trace_id, *(call.id for call in self.calls), *(h.id for h in self.holds)}


class Line(NamedTuple):
    """A record, with where it is and all that was written."""

    record: Record
    written: dict[str, Any]
    file: str
    number: int


_RECORD = TypeAdapter(Record)


class AuditLogs:
    """Iterate over it once for the records of some files. A line that holds none is skipped and counted."""

    def __init__(self, paths: Iterable[str]) -> None:
        # A file that two names reach must not count twice.
        self._paths = list({Path(path).resolve(): path for path in paths}.values())
        self.skipped = 0
        self.first_skipped: str | None = None

    def __iter__(self) -> Iterator[Line]:
        for path in self._paths:
            try:
                with open_log(path) as stream:
                    yield from self._read(path, stream)
            except OSError as error:
                raise InputError(f"cannot read {path}: {error.strerror}") from error

    def _read(self, path: str, stream: TextIO) -> Iterator[Line]:
        number, has_records, has_other_lines = 0, False, False
        try:
            while text := read_line(stream, limits.JSON_BYTES):
                number += 1
                found = _parsed(text, path, number)
                if found is None and text.strip():
                    self._skip(path, number)
                    has_other_lines |= not _RECORD_START.startswith(text[: len(_RECORD_START)].rstrip())
                    # After one process died in the middle of a line, another's record follows on the same one.
                    found = _parsed(text[max(0, text.rfind(_RECORD_START)) :], path, number)
                if found:
                    has_records = True
                    yield found
        except (EOFError, gzip.BadGzipFile, zlib.error):
            self._skip(path, number + 1)
        if has_other_lines and not has_records:
            raise InputError(
                f"{path} is not an audit log, which has one JSON record on each line, in UTF-8. "
                "Runs and saved proposals are for `jevact replay`"
            )

    def _skip(self, path: str, number: int) -> None:
        self.skipped += 1
        self.first_skipped = self.first_skipped or f"{path}:{number}"


def _parsed(text: bytes, path: str, number: int) -> Line | None:
    try:
        written = json.loads(text)
    except (ValueError, RecursionError):
        return None
    match written:
        case {"version": int(version), "policy_hash": _} if version > VERSION:
            raise InputError(f"{path}:{number} is from a newer jevact; upgrade to read it")
    try:
        return Line(_RECORD.validate_python(written), written, path, number)
    except ValueError:
        return None
