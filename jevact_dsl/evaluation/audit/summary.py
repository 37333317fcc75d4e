"""The figures of an audit log. Records may come in any order, and memory does not grow with their number."""

import math
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from itertools import accumulate
from typing import Any, NamedTuple, get_args

from jevact_dsl.evaluation.audit.records import Flag, Kind, Record
from jevact_dsl.evaluation.audit.selection import Result, Selection, results_of

SUMMARY_FORMAT = 1
RESULTS: tuple[Result, ...] = ("allow", *get_args(Kind), "judge-failed", "store-failed")

_PERCENTILES = {"median": 50, "p95": 95, "p99": 99, "max": 100}


@dataclass(slots=True)
class Retries:
    """What came of asking the agent again."""

    retried: int = 0
    passed: int = 0
    same_tool: int = 0
    """Those that passed with a call of the tool that was stopped. In the others, the agent took another way."""


class _Retry(NamedTuple):
    """An attempt after the first."""

    passed: bool
    tools: list[str]


class Summary:
    """Give every record to `add`, selected or not, since a selected decision's retry may not be."""

    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self.decisions = self.gated = self.saved = self.of_version_1 = 0
        self.first: datetime | None = None
        self.last: datetime | None = None
        self.policies: Counter[tuple[str, str]] = Counter()
        """By name and hash."""
        self.results: Counter[Result] = Counter()
        self.flags: Counter[Flag] = Counter()
        self.by_tool: defaultdict[str, Counter[str]] = defaultdict(Counter)
        """The decisions that `checked` it, and those with a flag of each kind."""
        self.steps: Counter[str] = Counter()
        self.retries = Retries()
        self.retries_by_flag: defaultdict[Flag, Retries] = defaultdict(Retries)
        self.questions = self.tokens_read = self.unpriced = 0
        self.cost: float | None = None
        self._seconds: Counter[float] = Counter()
        """Rounded to three digits, which bounds how many there are."""
        self._stopped: dict[tuple[str, int], list[Flag] | None] = {}
        """By step and attempt, the decisions whose retry has not been read yet. None for one that is not selected."""
        self._early: dict[tuple[str, int], _Retry] = {}
        """The retries that were read before the decision that they follow, as from a newer file."""

    def add(self, record: Record) -> None:
        flags = record.flags()
        is_selected = self._selection.takes(record, flags)
        if record.step_id and record.attempt:
            self._pair_attempts(record, record.step_id, record.attempt, flags if is_selected else None)
        if is_selected:
            self._count(record, flags)

    def _count(self, record: Record, flags: list[Flag]) -> None:
        self.decisions += 1
        self.saved += record.saved
        self.first, self.last = min(self.first or record.time, record.time), max(self.last or record.time, record.time)
        self.policies[record.policy, record.policy_hash] += 1
        for result in results_of(record, flags):
            self.results[result] += 1
        for flag in flags:
            self.flags[flag] += 1
        for tool in record.tools():
            counts = self.by_tool[tool]
            counts["checked"] += 1
            for kind in {flag.kind for flag in flags if flag.tool == tool}:
                counts[kind] += 1
        if record.outcome:
            self.steps[record.outcome] += 1
        if record.check != "none":
            self._count_usage(record)
        if record.version == 1:
            self.of_version_1 += 1
            if (record.attempt or 0) > 1 and self._selection.takes_whole_steps:
                self.retries.retried += 1
                self.retries.passed += record.verdict == "allow"

    def _count_usage(self, record: Record) -> None:
        usage = record.usage
        self.gated += 1
        self.questions += usage.questions
        self.tokens_read += usage.tokens_read or 0
        if usage.seconds is not None:
            self._seconds[float(f"{usage.seconds:.3g}")] += 1
        if usage.cost is not None:
            self.cost = (self.cost or 0) + usage.cost
        elif usage.questions:
            self.unpriced += 1

    def _pair_attempts(self, record: Record, step: str, attempt: int, flags: list[Flag] | None) -> None:
        if attempt > 1:
            retry, before = _Retry(record.verdict == "allow", record.tools()), (step, attempt - 1)
            if before in self._stopped:
                self._count_retry(self._stopped.pop(before), retry)
            else:
                self._early[before] = retry
        if record.outcome is None:
            if (step, attempt) in self._early:
                self._count_retry(flags, self._early.pop((step, attempt)))
            else:
                self._stopped[step, attempt] = flags

    def _count_retry(self, flags: list[Flag] | None, retry: _Retry) -> None:
        if flags is None:
            return
        causes = [flag for flag in flags if flag.kind in ("block", "advice")]
        for retries, own in [(self.retries, causes), *((self.retries_by_flag[flag], [flag]) for flag in causes)]:
            retries.retried += 1
            retries.passed += retry.passed
            retries.same_tool += retry.passed and any(flag.tool in retry.tools for flag in own)

    def seconds(self) -> dict[str, float]:
        """How long the checks that gated something took, by nearest rank. Empty if there were none."""
        times = sorted(self._seconds)
        ranks = list(accumulate(self._seconds[time] for time in times))
        return {
            name: next(time for time, rank in zip(times, ranks, strict=True) if rank >= math.ceil(p * ranks[-1] / 100))
            for name, p in _PERCENTILES.items()
            if times
        }

    def sorted_flags(self) -> list[tuple[Flag, int]]:
        """By kind, and then the commonest first."""
        return sorted(self.flags.items(), key=lambda f: (RESULTS.index(f[0].kind), -f[1], f[0].rule, f[0].tool or ""))

    def to_dict(self) -> dict[str, Any]:
        return {
            "version": SUMMARY_FORMAT,
            "decisions": self.decisions,
            "gated": self.gated,
            "saved": self.saved,
            "of_version_1": self.of_version_1,
            "first": self.first and self.first.astimezone(UTC).isoformat(timespec="milliseconds"),
            "last": self.last and self.last.astimezone(UTC).isoformat(timespec="milliseconds"),
            "policies": [
                {"policy": n, "policy_hash": h, "decisions": c} for (n, h), c in sorted(self.policies.items())
            ],
            "verdicts": {result: self.results[result] for result in RESULTS},
            "rules": [
                {"verdict": flag.kind, "rule": flag.rule, "tool": flag.tool, "decisions": count}
                | asdict(self.retries_by_flag[flag])
                for flag, count in self.sorted_flags()
            ],
            "tools": {
                tool: {key: counts[key] for key in ("checked", *get_args(Kind))}
                for tool, counts in sorted(self.by_tool.items())
            },
            "retries": asdict(self.retries),
            "steps": dict(sorted(self.steps.items())),
            "seconds": self.seconds(),
            "questions": self.questions,
            "tokens_read": self.tokens_read,
            "cost": None if self.cost is None else round(self.cost, 9),
            "unpriced": self.unpriced,
        }
