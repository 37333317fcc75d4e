"""Rendering the report. Every value passes through the template's escaping, and the page can load nothing."""

import base64
import hashlib
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import replace
from importlib.resources import files
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from jevact_dsl.evaluation import figures, scores
from jevact_dsl.evaluation.figures import Table
from jevact_dsl.evaluation.marks import MARKS_FORMAT, Marks
from jevact_dsl.evaluation.replay import tables
from jevact_dsl.evaluation.replay.findings import Findings
from jevact_dsl.evaluation.replay.tally import CHECK_TITLES, Tally
from jevact_dsl.evaluation.report.columns import rule_tables, tool_columns
from jevact_dsl.evaluation.report.contents import Contents
from jevact_dsl.evaluation.report.plots import comparison_plots, scores_plot
from jevact_dsl.evaluation.report.tags import BAD_LABELS, KINDS, TagCounts
from jevact_dsl.logs.runs import Problem

_ROWS_LISTED = 1000
_SCRIPTS = ("base.js", "marks.js", "cards.js", "list.js")


class _Term(NamedTuple):
    one: str
    many: str
    meaning: str


# What each check gates, in the order of the first screen.
_TERMS = {
    "write": _Term("write", "writes", "a call of a tool that changes something"),
    "read": _Term("read", "reads", "a call of a tool that only looks something up"),
    "reply": _Term("reply", "replies", "a text that the agent sends to the user"),
    "handoff": _Term("hand-off", "hand-offs", "a call or a text by which the agent may give up"),
    "end_of_turn": _Term("closing message", "closing messages", "a text with which the agent ends its turn"),
}


def report_page(
    findings: Findings,
    *,
    settings: Sequence[str],
    problems: Sequence[Problem],
    marks: Marks,
    command: Sequence[str] = (),
) -> str:
    """`settings` are phrases that say how the replay was made.

    `command` makes a policy test once the page has added a decision's id to it.
    """
    tally, contents = findings.tally, findings.report_contents
    assert contents is not None
    counts = contents.counts()
    script = "".join(files(__package__).joinpath(name).read_text(encoding="utf-8") for name in _SCRIPTS)
    data = {
        **contents.to_dict(),
        "policy": tally.policy.name,
        "command": shlex.join(command),
        "marks": {"version": MARKS_FORMAT, "marks": [mark.model_dump() for mark in marks.by_decision.values()]},
        "rules": _rules_by_tool(tally, contents),
    }
    unanswered = tally.unanswered_rules
    return (
        _templates()
        .get_template("page.html")
        .render(
            findings=findings,
            tally=tally,
            contents=contents,
            counts=counts,
            settings=settings,
            checks=[check for check in _TERMS if counts.count(check=check)],
            tools=sorted({*counts.values("tool"), *tally.policy.writes}),
            tool_columns=tool_columns(tally, counts),
            rule_tables=rule_tables(tally, contents),
            partly_judged=[rule for rule in tally.rules if rule.unasked and rule not in unanswered],
            always_passed=[r for r in tally.rules if r.is_quiet and not r.unasked and tally.by_tool[r.tool]],
            filters=_filters(counts),
            problems=_shortened(Table(["problem"], [[str(problem)] for problem in problems])),
            changes=_shortened(tables.changes_table(findings.changes)) if findings.changes else None,
            change_links=_change_links(findings, contents.ids),
            comparison_plots=comparison_plots(findings.compared) if findings.compared else [],
            runs=tables.runs_table(tally),
            scores=_scores(findings.outcomes),
            data=data,
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
    )


def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    templates.globals |= {"figures": figures, "tables": tables, "bad_labels": BAD_LABELS, "terms": _TERMS}
    return templates


def _filters(counts: TagCounts) -> dict[str, tuple[str, list[tuple[str, str]]]]:
    """The list's menus, each with its title and the values that some decision has."""

    def present(name: str, titles: dict[str, str]) -> list[tuple[str, str]]:
        return [(value, title) for value, title in titles.items() if counts.count(**{name: value})]

    def plain(values: Iterable[str]) -> list[tuple[str, str]]:
        return [(value, value) for value in values][:_ROWS_LISTED]

    return {
        "kind": ("Kind", present("kind", KINDS)),
        "check": ("Check", present("check", CHECK_TITLES)),
        "tool": ("Tool", plain(counts.values("tool"))),
        "rule": ("Rule", plain(counts.values("rule"))),
        "label": ("Label", plain(counts.values("label"))),
        "run": ("Run", plain(counts.values("run"))),
    }


def _rules_by_tool(tally: Tally, contents: Contents) -> dict[str, list[str]]:
    by_tool = tally.rules_by_tool().items()
    return {contents.tool_title(tool): [rule.rule for rule in rules] for tool, rules in by_tool}


def _change_links(findings: Findings, listed: set[str]) -> dict[int, str]:
    changes = findings.changes.found[:_ROWS_LISTED] if findings.changes else []
    return {row: f"#decisions?id={change.id}" for row, change in enumerate(changes) if change.id in listed}


def _shortened(table: Table) -> Table:
    if (more := len(table.rows) - _ROWS_LISTED) <= 0:
        return table
    return replace(table, rows=[*table.rows[:_ROWS_LISTED], [f"and {more:,} more, which --format json lists"]])


def _scores(outcomes: scores.TaskResults) -> dict[str, Any] | None:
    if not outcomes.tasks:
        return None
    ks = scores.usable_ks(outcomes)
    values = outcomes.scores(ks)
    rows = [[str(k), *(f"{row[k]:.1%}" for row in values.values())] for k in ks]
    return {
        "outcomes": outcomes,
        "table": Table(["k", *values], rows),
        "plot": scores_plot(values) if len(ks) > 1 else None,
    }
