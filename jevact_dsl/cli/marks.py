"""The `--marks` option of the commands that go through logs."""

import click

from jevact_dsl.cli.output import one_line, warn
from jevact_dsl.evaluation.figures import counted
from jevact_dsl.evaluation.marks import Marks

_IDS_SHOWN = 5

marks_option = click.option(
    "--marks",
    metavar="FILE",
    multiple=True,
    callback=lambda _context, _parameter, files: Marks(files),
    help="Marks saved from the report. They outrank the logs' labels. May be repeated.",
)


def report_unmatched(marks: Marks, *, is_sample: bool = False) -> None:
    """It is no error, since one file of marks may serve the logs of many weeks."""
    if unmatched := marks.unmatched:
        listed = ", ".join(unmatched[:_IDS_SHOWN]) + (", ..." if len(unmatched) > _IDS_SHOWN else "")
        share = f"{len(unmatched):,} of {counted(len(marks.by_decision), 'mark')}"
        warn(one_line(f"warning: {share} matched nothing in {'this sample' if is_sample else 'these logs'}: {listed}"))
