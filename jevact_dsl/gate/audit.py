"""The audit log: one record for each decision. Unless asked, nothing in it was written by a user, tool or agent."""

import json
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from inspect import iscoroutinefunction
from io import FileIO
from pathlib import Path
from typing import Any

from jevact_dsl.errors import InputError, JevactError
from jevact_dsl.files import user_path
from jevact_dsl.gate.decision import Decision
from jevact_dsl.language import Policy

VERSION = 1

AuditSink = Callable[[dict[str, Any]], object]

_PLAIN_KEYS = ("id", "rule", "tool", "call", "by", "questions", "unasked")
_OWNER_ONLY = 0o600


def audit_record(decision: Decision, policy: Policy, engine: str, *, with_text: bool, **step: Any) -> dict[str, Any]:
    record = {
        "version": VERSION,
        "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "policy": policy.name,
        "policy_hash": policy.digest,
        "engine": engine,
        **step,
        **decision.to_dict(),
        "judge_failed": decision.judge_error is not None,
    }
    if with_text:
        return record
    for key in ("facts", "feedback", "advice", "judge_error"):
        del record[key]
    for key in ("violations", "shadow", "unknown", "advised", "holds"):
        record[key] = [{name: entry[name] for name in _PLAIN_KEYS if name in entry} for entry in record[key]]
        for entry in record[key]:
            # The name of a tool that the policy does not know is whatever the agent wrote.
            entry["tool"] = entry["tool"] if entry["tool"] in policy.tools else None
    return record


def audit_sink(audit: str | Path | AuditSink | None) -> AuditSink | None:
    if isinstance(audit, str | Path):
        return AuditFile(audit)
    if audit is not None and (not callable(audit) or iscoroutinefunction(audit)):
        raise InputError("`audit` is a path or a plain function; an async one would never run, so use a queue's put")
    return audit


class AuditFile:
    """An audit log on disk.

    Each line is one append, so that threads and processes can share the file, and it can be rotated. A line that does
    not fit is taken back, so that the next one can be read.
    """

    def __init__(self, path: str | Path) -> None:
        self._path = user_path(path).absolute()
        self._lock = threading.Lock()
        self._failed_bytes = 0
        # A crash may have left half of a line.
        self._may_be_torn = True
        self._append(b"")

    def __call__(self, record: dict[str, Any]) -> None:
        self._append(json.dumps(record).encode() + b"\n")

    def is_failing(self) -> bool:
        """Whether the last record failed, and one of its size would fail now."""
        if size := self._failed_bytes:
            with suppress(JevactError):
                # Blanks do no harm to a record that another process appends before they are taken back.
                self._append(b" " * size, keep=False)
        return self._failed_bytes > 0

    def _append(self, line: bytes, *, keep: bool = True) -> None:
        with self._lock:
            try:
                with FileIO(self._path, "ab", opener=lambda path, flags: os.open(path, flags, _OWNER_ONLY)) as file:
                    if line and self._may_be_torn and self._ends_mid_line():
                        line = b"\n" + line
                    _write(file, line, keep=keep)
            except OSError as error:
                self._failed_bytes, self._may_be_torn = self._failed_bytes or len(line), True
                raise JevactError(f"cannot write the audit log {self._path}: {error.strerror}") from error
            self._failed_bytes = 0
            if line and keep:
                self._may_be_torn = False

    def _ends_mid_line(self) -> bool:
        """False for a pipe or a terminal, and for a file that may be written but not read."""
        if not self._path.is_file():
            return False
        try:
            with self._path.open("rb") as file:
                file.seek(-1, os.SEEK_END)
                return file.read(1) != b"\n"
        except OSError:
            return False


def _write(file: FileIO, line: bytes, *, keep: bool) -> None:
    """Takes back what it wrote if that is not the whole line, unless another process has appended since."""
    written = 0
    try:
        while written < len(line):
            written += file.write(line[written:])
    finally:
        if written and (written < len(line) or not keep):
            with suppress(OSError):
                if (end := file.tell()) == os.fstat(file.fileno()).st_size:
                    file.truncate(end - written)
