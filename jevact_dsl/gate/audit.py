"""The audit log: one record for each decision. Unless asked, nothing in it was written by a user, tool or agent."""

import json
import os
from collections.abc import Callable
from datetime import UTC, datetime
from inspect import iscoroutinefunction
from pathlib import Path
from typing import Any

from jevact_dsl.errors import InputError, JevactError
from jevact_dsl.files import user_path
from jevact_dsl.gate.decision import Decision
from jevact_dsl.language.policy import Policy

VERSION = 1

AuditSink = Callable[[dict[str, Any]], object]

_PLAIN_KEYS = ("rule", "tool", "call", "by", "questions", "unasked")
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
    for key in ("facts", "feedback", "judge_error"):
        del record[key]
    for key in ("violations", "shadow", "unknown"):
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
    """Each line is one append, so that threads and processes can share the file, and it can be rotated."""

    def __init__(self, path: str | Path) -> None:
        self._path = user_path(path).absolute()
        self._append(b"")

    def __call__(self, record: dict[str, Any]) -> None:
        self._append(json.dumps(record).encode() + b"\n")

    def _append(self, line: bytes) -> None:
        try:
            with open(self._path, "ab", opener=lambda path, flags: os.open(path, flags, _OWNER_ONLY)) as file:
                file.write(line)
        except OSError as error:
            raise JevactError(f"cannot write the audit log {self._path}: {error.strerror}") from error
