"""A replay's findings on the terminal."""

from collections.abc import Sequence

from jevact_dsl.cli.gate_options import GateOptions
from jevact_dsl.cli.output import say, say_table
from jevact_dsl.evaluation.figures import counted
from jevact_dsl.evaluation.replay import tables
from jevact_dsl.evaluation.replay.findings import Findings
from jevact_dsl.evaluation.replay.listing import Listed
from jevact_dsl.evaluation.replay.tally import Tally


def settings_of(tally: Tally, options: GateOptions, now: str | None, sample: int | None, seed: int) -> list[str]:
    """How the figures were made, in phrases."""
    return [
        counted(tally.runs, "run") + (f" drawn with seed {seed}" if sample else ""),
        f"engine {tally.engine}",
        *([f"reviewer {options.reviewer}"] if options.reviewer else []),
        *([f"tuning {options.tuning}"] if options.tuning else []),
        *([f"arm {options.arm}"] if options.arm else []),
        *([f"at {now}"] if now else ["at the logs' times"] if tally.policy.uses_clock else []),
    ]


def print_findings(findings: Findings, settings: list[str], listed: Sequence[Listed] = ()) -> None:
    tally = findings.tally
    say(f"{tally.policy.name}: {', '.join(settings)}")
    for rules in tables.rules_tables(tally):
        say_table(rules)
    if quiet := tables.quiet_line(tally):
        say(quiet, dim=True)
    say_table(tables.totals_table(tally))
    say_table(tables.runs_table(tally))
    if unreviewed := tables.opinion_line(tally):
        say(f"\n{unreviewed}", dim=True)
    if not tally.by_tool:
        say("The runs hold nothing that this policy gates.")
    if tally.spending.questions and not findings.compared:
        say("\n" + tables.spending_line(tally.spending))
    say_table(tables.decisions_table(listed))
    if findings.changes:
        say_table(tables.changes_table(findings.changes))
        say("\n" + tables.changes_line(findings.changes))
    if findings.compared:
        for table in (tables.quality_table, tables.speed_table, tables.agreement_table):
            say_table(table(findings.compared))
