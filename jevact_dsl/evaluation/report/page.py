"""Rendering the report. Every value passes through the template's escaping, and the page can load nothing."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from jevact_dsl.evaluation import figures, scores
from jevact_dsl.evaluation.figures import Table
from jevact_dsl.evaluation.replay import tables
from jevact_dsl.evaluation.replay.findings import Findings
from jevact_dsl.evaluation.replay.tally import CHECK_TITLES, meaning_of_block
from jevact_dsl.evaluation.report.plots import comparison_plots, scores_plot
from jevact_dsl.files import write_text
from jevact_dsl.logs.runs import Problem

_ROWS_LISTED = 1000


def write_report(path: str | Path, findings: Findings, *, settings: Sequence[str], problems: Sequence[Problem]) -> None:
    """`settings` are phrases that say how the replay was made."""
    templates = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    script = templates.get_template("filter.js.jinja").render()
    page = templates.get_template("page.html").render(
        findings=findings,
        tally=findings.tally,
        stories=findings.stories,
        settings=settings,
        problems=_shortened(Table(["problem"], [[str(problem)] for problem in problems])),
        changes=_shortened(tables.changes_table(findings.changes)) if findings.changes else None,
        comparison_plots=comparison_plots(findings.compared) if findings.compared else [],
        scores=_scores(findings.outcomes),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        figures=figures,
        tables=tables,
        check_titles=CHECK_TITLES,
        meaning_of_block=meaning_of_block,
    )
    write_text(path, page)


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
