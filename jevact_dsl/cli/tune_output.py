"""A tuning's figures on the terminal."""

from itertools import groupby

from jevact_dsl.cli.output import say, say_table
from jevact_dsl.evaluation.figures import Table, counted, share
from jevact_dsl.evaluation.replay.tables import TEXT
from jevact_dsl.evaluation.tuning import Tuned
from jevact_dsl.evaluation.tuning.fitting import Fit
from jevact_dsl.evaluation.tuning.opinion import OpinionFit
from jevact_dsl.judge.tuning import Tuning


def print_tuned(tuned: Tuned) -> None:
    tuning = tuned.tuning
    say(f"{tuning.policy}: {counted(tuned.evidence.runs, 'run')}, engine {tuning.engine}")
    say_table(_questions_table(tuned))
    if quiet := sum(not count.flagged for count in tuned.questions):
        say(f"Not listed: {counted(quiet, 'question')} that flagged none.", dim=True)
    steps = [[c.step, c.fate, f"{c.open:,}", f"{c.of:,}", share(c.open, c.of)] for c in tuned.steps if c.open]
    say_table(Table(["step", "", "open", "of", "share"], steps, names=2))
    if tuned.fit:
        say_table(_fit_table(tuned.fit))
    if tuned.opinion:
        say_table(_opinion_table(tuned.opinion))
        if tuned.opinion.after is None:
            say("Its threshold stays: there are too few labelled writes, or no threshold meets the budget.", dim=True)
    say()
    for line in _weakened(tuned):
        say(line, fg="yellow")
    if not tuning.drop and not tuning.drop_steps:
        say("Nothing is dropped.")
    for line in (*_settings(tuning), *tuned.notes):
        say(line)


def _questions_table(tuned: Tuned) -> Table:
    rows = []
    for tool, counts in groupby((count for count in tuned.questions if count.flagged), lambda count: count.tool):
        rows.append([tool or TEXT])
        rows += [[f"  {c.question}", c.fate, f"{c.flagged:,}", f"{c.of:,}", share(c.flagged, c.of)] for c in counts]
    return Table(["question", "", "flagged", "of correct" if tuned.evidence.has_labels else "of", "share"], rows, 2)


def _fit_table(fit: Fit) -> Table:
    rows = []
    parts = [("writes fitted on", fit.fitted_on), ("writes held out", fit.held_out)]
    parts += [("hand-offs held out", fit.held_out_handoffs)] if fit.held_out_handoffs else []
    for title, effect in parts:
        rows.append([f"{title}: {counted(effect.tasks, 'task')}"])
        for name, blocks in (("code", effect.code), ("judge, before", effect.before), ("judge, tuned", effect.after)):
            false_blocks = [f"{blocks.wrongly_blocked:,} of {effect.correct:,}"]
            false_blocks.append(share(blocks.wrongly_blocked, effect.correct))
            rows.append([f"  {name}", f"{blocks.caught:,} of {effect.bad:,}", *false_blocks])
    return Table(["blocked by", "caught", "wrongly blocked", f"budget {100 * fit.budget:g}%"], rows)


def _opinion_table(opinion: OpinionFit) -> Table:
    rows = [["second opinion, writes held out" if opinion.after else "second opinion, all writes"]]
    for name, flags in (("before", opinion.before), ("tuned", opinion.after)):
        if flags:
            counts = [f"{flags.bad_flagged:,} of {flags.bad:,}", f"{flags.correct_flagged:,} of {flags.correct:,}"]
            rows.append([f"  {name}, from {flags.threshold:g}", *counts, share(flags.correct_flagged, flags.correct)])
    return Table(["flagged by", "bad", "correct", f"budget {100 * opinion.budget:g}%"], rows)


def _weakened(tuned: Tuned) -> list[str]:
    lines = [
        f"Dropping {count.question} weakens the rule {rule} of {count.tool or TEXT}."
        for count in tuned.questions
        for rule in count.weakens
    ]
    lines += [f"The step {step} no longer holds back a hand-off." for step in tuned.tuning.drop_steps]
    if tuned.fit and tuned.fit.silenced:
        lines.append(f"Under the new thresholds these fail no rule in the logs: {', '.join(tuned.fit.silenced)}.")
    return lines


def _settings(tuning: Tuning) -> list[str]:
    lines = []
    if tuning.threshold:
        own = "".join(f", {name} {p:g}" for name, p in tuning.thresholds.items() if p != tuning.threshold)
        lines.append(f"Threshold: {tuning.threshold:g}{own}.")
    if tuning.calibration:
        lines.append(f"Calibration: {', '.join(f'{name} {value:g}' for name, value in tuning.calibration)}.")
    return lines
