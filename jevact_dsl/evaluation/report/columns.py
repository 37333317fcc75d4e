"""The report's tables of tools and of rules, as the tags that each cell counts."""

from dataclasses import dataclass, field

from jevact_dsl.evaluation.replay.tally import CORRECT, Tally
from jevact_dsl.evaluation.report.contents import Contents
from jevact_dsl.evaluation.report.tags import BAD_LABELS, UNSCORED, TagCounts

_RULE_TITLES = {
    "": "Rules that block",
    "hold": "Rules that hold a call for a person",
    "advice": "The second opinion, as advice only",
    "shadow": "Rules in shadow, which stop nothing",
}
_FLAGGED = {"": "blocked", "hold": "held", "advice": "advised", "shadow": "flagged"}


@dataclass(frozen=True, slots=True)
class Column:
    """One number in a row."""

    title: str
    tags: dict[str, str]
    tone: str = ""
    """The kind of decision whose colour it takes."""


@dataclass(frozen=True, slots=True)
class RuleTable:
    """The rules that have one effect, such as blocking."""

    title: str
    headers: list[str]
    rows: dict[str, dict[str, list[Column]]] = field(default_factory=dict)
    """By tool, then by rule."""


def tool_columns(tally: Tally, counts: TagCounts) -> list[Column]:
    columns = [Column("checked", {}), Column("blocked", {"kind": "blocked"})]
    if tally.has_labels:
        columns.append(Column("wrongly blocked", {"kind": "wrongly_blocked"}, "wrongly_blocked"))
        columns.append(Column("missed", {"kind": "missed"}, "missed"))
    elif tally.has_outcomes:
        columns.append(Column("blocked in solved runs", {"kind": "blocked", "run": "solved"}))
    return columns + [Column(kind, {"kind": kind}, kind) for kind in ("held", "advised") if counts.count(kind=kind)]


def rule_tables(tally: Tally, contents: Contents) -> list[RuleTable]:
    """One for each effect, so that what a rule in shadow finds is never read as a block."""
    by_mode = {
        mode: RuleTable(title, [column.title for column in _rule_columns(tally, mode, "")])
        for mode, title in _RULE_TITLES.items()
    }
    for rule in tally.rules:
        if not rule.is_quiet:
            rows = by_mode[rule.mode].rows.setdefault(contents.tool_title(rule.tool), {})
            rows[rule.rule] = _rule_columns(tally, rule.mode, rule.rule)
    return [table for table in by_mode.values() if table.rows]


def _rule_columns(tally: Tally, mode: str, rule: str) -> list[Column]:
    correct, bad = {"rule": rule, "label": CORRECT}, {"rule": rule, "label": BAD_LABELS}
    unscored = Column(UNSCORED, {"rule": rule, "label": UNSCORED})
    if not tally.has_labels:
        columns = [Column(_FLAGGED[mode], {"rule": rule})]
        if tally.has_outcomes:
            columns.append(Column("in solved runs", {"rule": rule, "run": "solved"}))
    elif mode:
        columns = [Column("correct calls", correct), Column("bad calls", bad), unscored]
    else:
        columns = [Column("wrongly blocked", correct, "wrongly_blocked"), Column("caught", bad, "caught"), unscored]
    return [*columns, Column("alone", {"alone": rule}), Column("unknown", {"unknown": rule})]
