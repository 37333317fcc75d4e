"""An audit log's figures and decisions in the terminal."""

from datetime import UTC, datetime
from typing import get_args

from jevact_dsl.cli.output import one_line, say, say_table
from jevact_dsl.evaluation.audit.records import Flag, Kind, Line
from jevact_dsl.evaluation.audit.selection import results_of
from jevact_dsl.evaluation.audit.summary import Summary
from jevact_dsl.evaluation.figures import MISSING, Table, counted, share

_HEADINGS: dict[Kind, str] = {
    "block": "blocked",
    "hold": "held",
    "advice": "advised against",
    "shadow": "in shadow only",
    "unknown": "passed as unknown",
}
_VERSION_1 = (
    "Those have no ids or conversations, name no tool of an allowed call, do not tell a rule's advice in shadow from "
    "real advice, and tie no retry to its rule or tool."
)


def print_summary(summary: Summary) -> None:
    if summary.first is None or summary.last is None:
        say("No decisions match.")
        return
    results = summary.results
    say(one_line(f"{_policies(summary)}: {_time(summary.first)} to {_time(summary.last)}"), bold=True)
    say(
        f"{counted(summary.decisions, 'decision')}, {summary.gated:,} of them gated: {results['block']:,} blocked "
        f"({share(results['block'], summary.gated)}), {results['hold']:,} held, {results['advice']:,} advised against, "
        f"{results['shadow']:,} flagged in shadow"
    )
    rows: list[list[str]] = []
    flags = summary.sorted_flags()
    for kind, heading in _HEADINGS.items():
        if of_the_kind := [_rule_row(summary, flag, count) for flag, count in flags if flag.kind == kind]:
            rows += [[heading], *of_the_kind]
    say_table(Table(["rule", "tool", "decisions", "retried", "passed", "with that tool"], rows, names=2))
    columns = ("checked", *get_args(Kind))
    rows = [[tool, *(f"{counts[key]:,}" for key in columns)] for tool, counts in sorted(summary.by_tool.items())]
    say_table(Table(["tool", "checked", "blocked", "held", "advised", "shadow", "unknown"], rows))
    say()
    for name, text in _totals(summary).items():
        say(one_line(f"{name + ':':10}{text}"))
    if summary.of_version_1:
        say(f"\nFrom version 1 of the log: {counted(summary.of_version_1, 'record')}. {_VERSION_1}")


def _policies(summary: Summary) -> str:
    names = [name for name, _ in summary.policies]
    return ", ".join(f"{n} ({names.count(n)} versions)" if names.count(n) > 1 else n for n in sorted(set(names)))


def _rule_row(summary: Summary, flag: Flag, count: int) -> list[str]:
    retries = summary.retries_by_flag[flag]
    figures = [f"{n:,}" if retries.retried else MISSING for n in (retries.retried, retries.passed, retries.same_tool)]
    return [f"  {flag.rule}", flag.tool or MISSING, f"{count:,}", *figures]


def _totals(summary: Summary) -> dict[str, str]:
    retries, results, totals = summary.retries, summary.results, {}
    if retries.retried:
        totals["retries"] = (
            f"{retries.passed:,} of {retries.retried:,} passed ({share(retries.passed, retries.retried)})"
        )
    if summary.steps:
        totals["steps"] = ", ".join(f"{count:,} {outcome}" for outcome, count in sorted(summary.steps.items()))
    totals["failures"] = f"{results['judge-failed']:,} of the judge, {results['store-failed']:,} of the store"
    if seconds := summary.seconds():
        totals["latency"] = ", ".join(f"{name} {1000 * time:,g} ms" for name, time in seconds.items())
    if summary.questions:
        totals["judge"] = f"{counted(summary.questions, 'question')}, {counted(summary.tokens_read, 'token')} read"
        unpriced = f", and {counted(summary.unpriced, 'decision')} with no price" if summary.unpriced else ""
        totals["cost"] = "not reported by the engine" if summary.cost is None else f"{summary.cost:,.4f}{unpriced}"
    if summary.saved:
        totals["saved"] = counted(summary.saved, "proposal")
    return totals


def print_line(line: Line) -> None:
    """Its fields are separated by tabs, since a list that streams cannot know its widths."""
    record = line.record
    flags = record.flags()
    fields = [
        record.id or f"{line.file}:{line.number}",
        _time(record.time),
        ",".join(results_of(record, flags)),
        ",".join(record.tools()),
        ",".join(dict.fromkeys(flag.rule for flag in flags)),
        record.conversation_id,
        "saved" if record.saved else None,
    ]
    say("\t".join(one_line(field or MISSING) for field in fields))


def _time(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
