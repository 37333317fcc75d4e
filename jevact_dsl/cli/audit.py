"""`jevact audit`: what the gate did in a period, from its audit log."""

from collections.abc import Sequence
from typing import Any

import click

from jevact_dsl.cli.audit_output import print_line, print_summary
from jevact_dsl.cli.output import format_option, one_line, say_json, warn
from jevact_dsl.errors import InputError
from jevact_dsl.evaluation.audit.records import AuditLogs
from jevact_dsl.evaluation.audit.selection import Selection, read_moment
from jevact_dsl.evaluation.audit.summary import RESULTS, Summary
from jevact_dsl.evaluation.figures import counted


@click.command("audit")
@click.argument("files", nargs=-1, required=True)
@click.option(
    "--since", metavar="TIME", help="Such as 2025-01-31T14:30, in UTC without a zone; or 90m, 24h, 7d or 2w ago."
)
@click.option("--until", metavar="TIME", help="The first moment to leave out. A date means the start of that day.")
@click.option("--policy", metavar="NAME", help="Only this policy's decisions.")
@click.option("--rule", metavar="NAME", help="Only the decisions in which this rule failed or was unknown.")
@click.option("--tool", metavar="NAME", help="Only the decisions on this tool.")
@click.option("--verdict", "result", type=click.Choice(RESULTS), help="Only the decisions with this result.")
@click.option("--conversation", metavar="ID", help="Only this conversation's decisions.")
@click.option("--id", metavar="ID", help="Only the decisions with this id, or that of their step, call, hold or trace.")
@click.option("--list", "as_list", is_flag=True, help="List the decisions, one a line, in place of the figures.")
@format_option
def command(
    files: Sequence[str], since: str | None, until: str | None, as_list: bool, as_json: bool, **conditions: Any
) -> None:
    """Sum up audit logs: blocks, holds and advice by rule and tool, retries, failures, latency and cost.

    FILES may be gzipped and in any order; - is standard input. A line that is no record is skipped and counted.
    """
    start, end = (None if text is None else read_moment(text) for text in (since, until))
    if start and end and start >= end:
        raise InputError("--since must be before --until, which is the first moment to leave out")
    logs, selection = AuditLogs(files), Selection(start, end, **conditions)
    if as_list:
        _list(logs, selection, as_json)
    else:
        _sum_up(logs, selection, as_json)
    if logs.skipped:
        warn(one_line(f"warning: skipped {counted(logs.skipped, 'damaged line')}; the first is {logs.first_skipped}"))


def _list(logs: AuditLogs, selection: Selection, as_json: bool) -> None:
    is_empty = True
    for line in logs:
        if selection.takes(line.record, line.record.flags()):
            is_empty = False
            if as_json:
                say_json(line.written, indent=None)
            else:
                print_line(line)
    if is_empty:
        warn("No decisions match.")


def _sum_up(logs: AuditLogs, selection: Selection, as_json: bool) -> None:
    summary = Summary(selection)
    for line in logs:
        summary.add(line.record)
    if as_json:
        say_json(summary.to_dict() | {"skipped_lines": logs.skipped})
    else:
        print_summary(summary)
