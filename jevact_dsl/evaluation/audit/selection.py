"""Which decisions of an audit log a question is about."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal

from jevact_dsl.errors import InputError
from jevact_dsl.evaluation.audit.records import Flag, Kind, Record
from jevact_dsl.language import to_time

Result = Kind | Literal["allow", "judge-failed", "store-failed"]

_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def read_moment(text: str) -> datetime:
    """A time, which is in UTC unless it names a zone, or so long ago, as in `7d`."""
    try:
        if ago := re.fullmatch(r"(\d+)([mhdw])", text.strip()):
            return datetime.now(UTC) - timedelta(**{_UNITS[ago[2]]: int(ago[1])})
        return to_time(text, UTC)
    except (ValueError, OverflowError):
        raise InputError(f"{text!r} is no time; write it like 2025-01-31, 2025-01-31T14:30+01:00 or 7d") from None


def results_of(record: Record, flags: list[Flag]) -> list[Result]:
    """Each total of a summary that the decision counts in."""
    results: list[Result] = list({record.verdict: None} | {flag.kind: None for flag in flags})
    if record.judge_failed:
        results.append("judge-failed")
    if record.store_failed:
        results.append("store-failed")
    return results


@dataclass(frozen=True, slots=True)
class Selection:
    """Conditions that a decision must all meet. `rule`, `tool` and `result` must be met by one and the same rule."""

    since: datetime | None = None
    until: datetime | None = None
    """The first moment that is left out."""
    policy: str | None = None
    rule: str | None = None
    tool: str | None = None
    result: Result | None = None
    conversation: str | None = None
    id: str | None = None
    """That of a decision, a step, a call, a hold or a trace."""

    @property
    def takes_whole_steps(self) -> bool:
        return (self.rule, self.tool, self.result) == (None, None, None)

    def takes(self, record: Record, flags: list[Flag]) -> bool:
        if (self.since and record.time < self.since) or (self.until and record.time >= self.until):
            return False
        if self.policy not in (None, record.policy) or self.conversation not in (None, record.conversation_id):
            return False
        if self.id is not None and self.id not in record.ids():
            return False
        if self.takes_whole_steps:
            return True
        if self.result is not None and self.result not in results_of(record, flags):
            return False
        of_the_result = [flag for flag in flags if flag.kind == self.result]
        if self.rule is None and not of_the_result:
            return self.tool is None or self.tool in record.tools()
        return any(self.rule in (None, flag.rule) and self.tool in (None, flag.tool) for flag in of_the_result or flags)
