"""A replay's figures as rows of text, for the terminal and the report alike."""

from typing import TYPE_CHECKING

from jevact_dsl.evaluation.figures import MISSING, Table, counted, figure, share
from jevact_dsl.evaluation.replay.changes import Changes
from jevact_dsl.evaluation.replay.tally import CHECK_TITLES, RuleCount, Spending, Tally

if TYPE_CHECKING:
    from jevact_dsl.evaluation.replay.comparison import Compared

TEXT = "(text)"


def rule_figures(tally: Tally, rule: RuleCount) -> dict[str, int]:
    """By column. Without labels, a block in a run that ended well is the best sign of a false alarm."""
    if tally.has_labels:
        unscored = rule.blocked - rule.caught - rule.wrongly_blocked
        blocks = {"caught": rule.caught, "wrongly blocked": rule.wrongly_blocked, "unscored": unscored}
    else:
        blocks = {"blocked": rule.blocked} | ({"in solved runs": rule.in_solved_runs} if tally.has_outcomes else {})
    return {**blocks, "alone": rule.alone, "unknown": rule.unknown}


def rule_columns(tally: Tally) -> list[str]:
    return list(rule_figures(tally, RuleCount(None, "")))


def rules_table(tally: Tally) -> Table:
    rows: list[list[str]] = []
    for tool, rules in tally.rules_by_tool().items():
        if busy := [rule for rule in rules if not rule.is_quiet]:
            rows.append([f"{tool or TEXT}: {tally.by_tool[tool]:,} checked"])
        for rule in busy:
            name = f"  {rule.rule} ({rule.mode})" if rule.mode else f"  {rule.rule}"
            rows.append([name, *map(figure, rule_figures(tally, rule).values())])
    return Table(["rule", *rule_columns(tally)], rows)


def quiet_line(tally: Tally) -> str:
    quiet = [rule for rule in tally.rules if rule.is_quiet]
    unasked = sum(rule.unasked > 0 for rule in quiet)
    detail = f", {unasked:,} of them left unanswered by this engine" if unasked else ""
    return f"Not listed: {counted(len(quiet), 'rule')} that blocked nothing{detail}." if quiet else ""


def totals_table(tally: Tally) -> Table:
    advice = ["advised"] if tally.has_advice else []
    headers = ["check", "label", "blocked", "of", "share", *advice, *(["judge failed"] if tally.judge_errors else [])]
    rows = []
    for check, counts in tally.totals.items():
        for label, count in counts.items():
            row = [CHECK_TITLES[check], label, figure(count.blocked), figure(count.total)]
            row += [share(count.blocked, count.total), *(figure(count.advised) for _ in advice), figure(count.errors)]
            rows.append(row[: len(headers)])
    return Table(headers, rows, names=2)


def runs_table(tally: Tally) -> Table:
    """The nearest that logs come to a change in how many tasks are solved."""
    kinds = {"failed, at their first wrong write": tally.failed_runs, "solved, at any call": tally.solved_runs}
    rows = [
        [title, *map(figure, (runs.blocked, runs.advised, runs.total)), share(runs.blocked + runs.advised, runs.total)]
        for title, runs in kinds.items()
        if runs.total
    ]
    return Table(["runs", "blocked", "advised", "of", "share"], rows)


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
    for labels, word in ((changes.by_label("block"), "blocked"), (changes.by_label("allow"), "allowed")):
        detail = ", ".join(f"{count:,} {label}" for label, count in labels.most_common())
        sides.append(f"{labels.total():,} now {word}" + (f" ({detail})" if labels else ""))
    failed = f"; {changes.not_compared:,} not compared, as the judge failed" if changes.not_compared else ""
    return f"Against {changes.against}: {', '.join(sides)}{failed}."


def changes_table(changes: Changes) -> Table:
    headers = ["now", "label", "tool", "rules", "run", "message", "call"]
    rows = [
        [c.after, c.label or MISSING, c.tool or TEXT, ", ".join(c.rules), c.run, str(c.message), figure(c.call)]
        for c in changes.found
    ]
    return Table(headers, rows, names=5)


def quality_table(compared: "Compared") -> Table:
    rows = []
    for part, title in compared.parts.items():
        rows.append([title])
        for engine in compared.engines:
            q = engine.quality[part]
            counts = [f"{q.caught:,} of {q.bad:,}", f"{q.wrongly_blocked:,} of {q.correct:,}"]
            ranked = f"{q.ranked_bad:,} + {q.ranked_correct:,}" if q.ranked_bad or q.ranked_correct else MISSING
            figures = [figure(q.auroc, ".3f"), ranked, figure(q.errors)]
            rows.append([f"  {engine.name}", f"{q.blocked:,} of {q.total:,}", *counts, *figures])
    return Table(["engine", "blocked", "caught", "wrongly blocked", "AUROC", "ranked", "judge failed"], rows)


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
