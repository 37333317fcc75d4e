"""A replay's figures as rows of text, for the terminal and the report alike."""

from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from jevact_dsl.evaluation.figures import MISSING, Table, counted, figure, share
from jevact_dsl.evaluation.replay.changes import Changes
from jevact_dsl.evaluation.replay.listing import Listed
from jevact_dsl.evaluation.replay.tally import CHECK_TITLES, RuleCount, Spending, Tally

if TYPE_CHECKING:
    from jevact_dsl.evaluation.replay.comparison import Compared

TEXT = "(text)"


# By a rule's mode: what it did, and what that is called when the call was bad and when it was correct.
_COLUMNS = {
    "": ("blocked", "caught", "wrongly blocked"),
    "hold": ("held", "bad held", "correct held"),
    "advice": ("advised", "bad advised", "correct advised"),
    "shadow": ("would stop", "would catch", "would wrongly stop"),
}


def subject_title(subject: str | None) -> str:
    return subject or TEXT


def rule_figures(tally: Tally, rule: RuleCount) -> dict[str, int]:
    """By column. Without labels, a block in a run that ended well is the best sign of a false alarm."""
    stopped, bad, correct = _COLUMNS[rule.mode]
    if tally.has_labels:
        unscored = rule.blocked - rule.caught - rule.wrongly_blocked
        blocks = {bad: rule.caught, correct: rule.wrongly_blocked, "unscored": unscored}
    else:
        blocks = {stopped: rule.blocked} | ({"in solved runs": rule.in_solved_runs} if tally.has_outcomes else {})
    return {**blocks, "alone": rule.alone, "unknown": rule.unknown}


def rules_tables(tally: Tally) -> list[Table]:
    """One for each mode, so that no column mixes blocks with holds, advice or what was only logged."""
    tables = []
    for mode in _COLUMNS:
        rows: list[list[str]] = []
        busy = [rule for rule in tally.rules if rule.mode == mode and not rule.is_quiet]
        for tool, rules in groupby(busy, lambda rule: rule.tool):
            rows.append([f"{subject_title(tool)}: {tally.by_tool[tool]:,} checked"])
            for rule in rules:
                name = f"  {rule.rule} ({mode})" if mode else f"  {rule.rule}"
                rows.append([name, *map(figure, rule_figures(tally, rule).values())])
        if busy:
            tables.append(Table(["rule", *rule_figures(tally, busy[0])], rows))
    return tables


def decisions_table(listed: Sequence[Listed]) -> Table:
    rows = [[e.id, e.outcome, e.label or MISSING, subject_title(e.subject), ", ".join(e.rules), e.run] for e in listed]
    return Table(["decision", "outcome", "label", "tool", "rules", "run"], rows, names=6)


def quiet_line(tally: Tally) -> str:
    quiet = [rule for rule in tally.rules if rule.is_quiet]
    unasked = sum(rule.unasked > 0 for rule in quiet)
    detail = f", {unasked:,} of them left unanswered by this engine" if unasked else ""
    return f"Not listed: {counted(len(quiet), 'rule')} that blocked nothing{detail}." if quiet else ""


def totals_table(tally: Tally) -> Table:
    everything = tally.summed()
    titles = {"held": "held", "advised": "advised", "shadow": "in shadow", "errors": "judge failed"}
    others = [name for name in titles if getattr(everything, name)]
    rows = []
    for check, counts in tally.totals.items():
        for label, count in counts.items():
            blocks = [figure(count.blocked), figure(count.total), share(count.blocked, count.total)]
            rows.append([CHECK_TITLES[check], label, *blocks, *(figure(getattr(count, name)) for name in others)])
    return Table(["check", "label", "blocked", "of", "share", *(titles[name] for name in others)], rows, names=2)


def runs_table(tally: Tally) -> Table:
    """The nearest that logs come to a change in how many tasks are solved."""
    kinds = {"failed, at their first wrong write": tally.failed_runs, "solved, at any call": tally.solved_runs}
    columns = ["blocked", "held", "advised"] if tally.has_holds else ["blocked", "advised"]
    rows = []
    for title, runs in kinds.items():
        counts = [getattr(runs, name) for name in columns]
        if runs.total:
            rows.append([title, *map(figure, counts), figure(runs.total), share(sum(counts), runs.total)])
    return Table(["runs", *columns, "of", "share"], rows)


def opinion_line(tally: Tally) -> str:
    if not tally.opinions_not_given:
        return ""
    return f"This engine gave no second opinion on {counted(tally.opinions_not_given, 'call')}."


def spending_line(spending: Spending) -> str:
    tokens = f"{spending.tokens_read:,} tokens read and {spending.tokens_reused:,} reused"
    cost = "" if spending.cost is None else f", at a cost of {spending.cost:,.4f}"
    questions = counted(spending.questions, "question")
    return f"The judge answered {questions} in {spending.judge_seconds:,.1f} s: {tokens}{cost}."


def changes_line(changes: Changes) -> str:
    sides = []
    blocked, held, allowed = changes.by_label("block"), changes.by_label("hold"), changes.by_label("allow")
    for labels, word in ((blocked, "blocked"), *([(held, "held")] if held else []), (allowed, "allowed")):
        detail = ", ".join(f"{count:,} {label}" for label, count in labels.most_common())
        sides.append(f"{labels.total():,} now {word}" + (f" ({detail})" if labels else ""))
    failed = f"; {changes.not_compared:,} not compared, as the judge failed" if changes.not_compared else ""
    return f"Against {changes.against}: {', '.join(sides)}{failed}."


def changes_table(changes: Changes) -> Table:
    headers = ["now", "label", "tool", "rules", "run", "decision"]
    rows = [[c.after, c.label or MISSING, c.tool or TEXT, ", ".join(c.rules), c.run, c.id] for c in changes.found]
    return Table(headers, rows, names=6)


def quality_table(compared: "Compared") -> Table:
    has_holds = any(quality.held for engine in compared.engines for quality in engine.quality.values())
    rows = []
    for part, title in compared.parts.items():
        rows.append([title])
        for engine in compared.engines:
            q = engine.quality[part]
            counts = [f"{q.caught:,} of {q.bad:,}", f"{q.wrongly_blocked:,} of {q.correct:,}"]
            counts += [figure(q.held)] if has_holds else []
            ranked = f"{q.ranked_bad:,} + {q.ranked_correct:,}" if q.ranked_bad or q.ranked_correct else MISSING
            figures = [figure(q.auroc, ".3f"), ranked, figure(q.errors)]
            rows.append([f"  {engine.name}", f"{q.blocked:,} of {q.total:,}", *counts, *figures])
    held = ["held"] if has_holds else []
    return Table(["engine", "blocked", "caught", "wrongly blocked", *held, "AUROC", "ranked", "judge failed"], rows)


def speed_table(compared: "Compared") -> Table:
    headers = ["engine", "checks asked", "median s", "p95 s", "tokens read", "tokens reused", "cost"]
    rows = [
        [
            engine.name,
            figure(engine.checks_asked),
            *(figure(seconds, ".3f") for seconds in (engine.median_seconds, engine.p95_seconds)),
            *map(figure, (engine.usage.tokens_read, engine.usage.tokens_reused)),
            figure(engine.usage.cost, ",.4f"),
        ]
        for engine in compared.engines
    ]
    return Table(headers, rows)


def agreement_table(compared: "Compared") -> Table:
    rows = [
        [*pair.engines, figure(pair.same), figure(pair.total), share(pair.same, pair.total), figure(pair.kappa, ".2f")]
        for pair in compared.agreement
    ]
    return Table(["engine", "and", "same verdict", "of", "share", "kappa"], rows, names=2)
