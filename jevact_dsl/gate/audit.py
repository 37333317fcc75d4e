"""The audit log: one record for each decision. Unless asked, it holds no words of a user, tool or agent but ids."""

import json
import logging
import os
import secrets
import stat
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from inspect import iscoroutinefunction
from io import FileIO
from pathlib import Path
from typing import Any

from jevact_dsl import limits
from jevact_dsl.errors import InputError, JevactError
from jevact_dsl.files import user_path
from jevact_dsl.gate.checks import CHECKS
from jevact_dsl.gate.checks.base import STORE_FAILED_NOTE
from jevact_dsl.gate.decision import Attempt, Decision
from jevact_dsl.gate.proposal import Proposal, is_covered
from jevact_dsl.gate.telemetry import TraceIds
from jevact_dsl.language import Policy

VERSION = 2

AuditSink = Callable[[dict[str, Any]], object]

_PLAIN_KEYS = ("id", "rule", "tool", "call", "by", "questions", "unasked")
_OWNER_ONLY = 0o600
_ID_BYTES = 10

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Audit:
    """What a gate keeps of its decisions."""

    log: AuditSink | None
    with_text: bool
    proposals: AuditSink | None

    @classmethod
    def open(
        cls, log: str | Path | AuditSink | None, with_text: bool, proposals: str | Path | AuditSink | None
    ) -> "Audit | None":
        """None if there is nothing to keep."""
        if log is None and proposals is None:
            return None
        log = AuditFile(log) if isinstance(log, str | Path) else _checked_sink(log, "audit")
        if not isinstance(proposals, str | Path):
            return cls(log, with_text, _checked_sink(proposals, "save_proposals"))
        if isinstance(log, AuditFile) and log.path.resolve() == user_path(proposals).resolve():
            raise InputError("saved proposals hold users' data, so they need another file than the audit log")
        return cls(log, with_text, AuditFile(proposals, "the saved proposals", is_private=True))

    def keep(
        self, decision: Decision, proposal: Proposal, engine: str, trace: TraceIds, attempt: Attempt | None
    ) -> Decision:
        """Returns the decision with its id."""
        id = secrets.token_hex(_ID_BYTES)
        is_saved = self._save(decision, proposal, id)
        if self.log is not None:
            record = {
                "version": VERSION,
                "id": id,
                "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
                "policy": proposal.policy.name,
                "policy_hash": proposal.policy.digest,
                "engine": engine,
                "shadow_mode": proposal.shadow,
                "conversation_id": proposal.options.conversation_id,
                **trace._asdict(),
                **_place_in_step(attempt, id),
                "calls": _gated_calls(decision, proposal),
                **decision.to_dict(),
                "judge_failed": decision.judge_error is not None,
                "store_failed": any(note.startswith(STORE_FAILED_NOTE) for note in decision.notes),
                "saved": is_saved,
            }
            self.log(record if self.with_text else _without_text(record, proposal.policy))
        return replace(decision, id=id)

    def _save(self, decision: Decision, proposal: Proposal, id: str) -> bool:
        if self.proposals is None:
            return False
        from jevact_dsl.gate.saved_proposals import is_worth_saving, saved_run

        if not is_worth_saving(decision):
            return False
        try:
            self.proposals(saved_run(proposal, id))
        except Exception as error:
            # It is only a copy for review, so the decision stands, and its record says that there is none.
            logger.error("the proposal of decision %s was not saved: %s", id, error)
            return False
        return True


def _checked_sink(sink: AuditSink | None, name: str) -> AuditSink | None:
    if sink is not None and (not callable(sink) or iscoroutinefunction(sink)):
        raise InputError(f"`{name}` is a path or a plain function; an async one would never run, so use a queue's put")
    return sink


def _place_in_step(attempt: Attempt | None, id: str) -> dict[str, Any]:
    if attempt is None:
        return {}
    return {"step_id": attempt.step_id or id, "attempt": attempt.number, "outcome": attempt.outcome}


def _gated_calls(decision: Decision, proposal: Proposal) -> list[dict[str, Any]]:
    if decision.check == "none":
        return []
    policy, turn = proposal.policy, proposal.turn
    gated = {call.index for kind in CHECKS.values() for call in kind.gates(policy, turn) if call}
    most = limits.LOGGED_ID_CHARACTERS
    return [
        {"call": call.index, "id": call.id[:most] or None, "tool": call.name[:most]}
        for call in turn.calls
        if call.index in gated and is_covered(call, proposal.options.only)
    ]


def _without_text(record: dict[str, Any], policy: Policy) -> dict[str, Any]:
    for key in ("facts", "feedback", "advice", "judge_error"):
        del record[key]
    for key in ("calls", "violations", "shadow", "unknown", "advised", "holds"):
        record[key] = [{name: entry[name] for name in _PLAIN_KEYS if name in entry} for entry in record[key]]
        for entry in record[key]:
            # The name of a tool that the policy does not know is whatever the agent wrote.
            entry["tool"] = entry["tool"] if entry["tool"] in policy.tools else None
    return record


class AuditFile:
    """An audit log on disk, or a file of saved proposals.

    Each line is one append, so that threads and processes can share the file, and it can be rotated. A line that does
    not fit is taken back, so that the next one can be read.
    """

    def __init__(self, path: str | Path, title: str = "the audit log", *, is_private: bool = False) -> None:
        """A new file is its owner's alone. With `is_private`, so is one that something else has made."""
        self.path = user_path(path).absolute()
        self._title, self._is_private = title, is_private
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
                with FileIO(self.path, "ab", opener=lambda path, flags: os.open(path, flags, _OWNER_ONLY)) as file:
                    if self._is_private and _is_shared(file):
                        self.path.chmod(_OWNER_ONLY)
                    if line and self._may_be_torn and self._ends_mid_line():
                        line = b"\n" + line
                    _write(file, line, keep=keep)
            except OSError as error:
                self._failed_bytes, self._may_be_torn = self._failed_bytes or len(line), True
                raise JevactError(f"cannot write {self._title} {self.path}: {error.strerror}") from error
            self._failed_bytes = 0
            if line and keep:
                self._may_be_torn = False

    def _ends_mid_line(self) -> bool:
        """False for a pipe or a terminal, and for a file that may be written but not read."""
        if not self.path.is_file():
            return False
        try:
            with self.path.open("rb") as file:
                file.seek(-1, os.SEEK_END)
                return file.read(1) != b"\n"
        except OSError:
            return False


def _is_shared(file: FileIO) -> bool:
    """A pipe or a device, such as /dev/null, is not ours to change."""
    mode = os.fstat(file.fileno()).st_mode
    return stat.S_ISREG(mode) and bool(mode & (stat.S_IRWXG | stat.S_IRWXO))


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
