"""A decision in the terminal."""

import json
from collections.abc import Mapping
from textwrap import indent

from jevact_dsl.cli.output import one_line, say
from jevact_dsl.evaluation.figures import counted
from jevact_dsl.gate import Decision, Explanation, Hold, UnknownRule, Violation
from jevact_dsl.language import Trace, shorten

_COLOURS = {
    "failed": "red",
    "open": "red",
    "unknown": "yellow",
    "advised": "yellow",
    "passed": "green",
    "settled": "green",
}
_VERDICT_COLOURS = {"allow": "green", "block": "red", "hold": "yellow"}
_PARTS_SHOWN = 24


def print_decision(decision: Decision) -> None:
    gated = "nothing here is gated" if decision.check == "none" else f"{decision.check.replace('_', ' ')} check"
    verdict = f"{decision.verdict.upper()} ({gated})"
    if skipped := _skipped_questions(decision):
        verdict += f", {counted(skipped, 'question')} skipped"
    if decision.advice:
        verdict += ", with advice"
    say(verdict, fg=_VERDICT_COLOURS[decision.verdict], bold=True)
    for hold in decision.holds:
        _print_hold(hold)
    for prefix, violations in (
        ("", decision.violations),
        ("advice: ", decision.advised),
        ("in shadow: ", decision.shadow),
    ):
        for violation in violations:
            say(f"  {prefix}{_subject(violation)}, by {violation.by}: {' '.join(violation.message.split())}")
    for rule in decision.unknown:
        if not rule.unasked:
            say(f"  unknown: {_subject(rule)}: {rule.why}", fg="yellow")
    if unasked := dict.fromkeys(rule.rule for rule in decision.unknown if rule.unasked):
        say(f"  unknown, as this engine does not answer their questions: {', '.join(unasked)}", fg="yellow")
    for id, answer in decision.answers.items():
        say(
            f"  answer: {id}: {_likeliest(answer) if isinstance(answer, Mapping) else f'P(yes) = {answer:.2f}'}",
            dim=True,
        )
    for note in decision.notes:
        say(f"  note: {note}", dim=True)
    if decision.id:
        say(f"  decision: {decision.id}", dim=True)
    if feedback := decision.feedback or decision.advice:
        say("\nFeedback for the agent:", bold=True)
        say(indent(feedback, "  "))


def _print_hold(hold: Hold) -> None:
    """A person approves what this shows, so the arguments are never shortened."""
    say(f"  {_subject(hold)}: {' '.join(hold.message.split())}")
    say(f"    call: {one_line(hold.tool)} {json.dumps(hold.arguments, ensure_ascii=False)}")
    say(f"    id: {hold.id}")


def _skipped_questions(decision: Decision) -> int:
    """How many questions this engine left out. No engine is asked about a proposal that code blocks."""
    if any(violation.by != "judge" for violation in decision.violations):
        return 0
    return len({name for rule in decision.unknown for name in rule.unasked_questions})


def print_explanation(decision: Decision) -> None:
    for entry in decision.explanation:
        say(f"{_subject(entry)}: {entry.outcome}", fg=_COLOURS.get(entry.outcome), bold=True)
        if entry.trace:
            _print_trace(entry.trace, "  ")
    if decision.explanation:
        say()


def print_states(decision: Decision) -> None:
    for state in decision.states:
        say(f"What the judge reads (sees: {state.scope}):", bold=True)
        say(indent(state.text, "  "))


def _print_trace(trace: Trace, margin: str) -> None:
    say(f"{margin}{shorten(trace.text, 160)} = {trace.value}")
    for part in trace.parts[:_PARTS_SHOWN]:
        _print_trace(part, margin + "  ")
    if len(trace.parts) > _PARTS_SHOWN:
        say(f"{margin}  ... and {len(trace.parts) - _PARTS_SHOWN} more", dim=True)


def _subject(entry: Violation | Hold | UnknownRule | Explanation) -> str:
    if entry.tool is None:
        return entry.rule
    return f"{entry.rule} on {shorten(entry.tool, 80)}" + (f" (call {entry.call})" if entry.call else "")


def _likeliest(answer: Mapping[str, float]) -> str:
    return ", ".join(f"{option} {answer[option]:.2f}" for option in sorted(answer, key=answer.__getitem__)[:-4:-1])
