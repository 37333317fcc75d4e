"""Prints the result of `jevact compile`."""

from collections.abc import Sequence

from jevact_dsl.authoring.compiler.dialogue import ModelUsage
from jevact_dsl.authoring.compiler.model import Unanswered
from jevact_dsl.authoring.compiler.report import CompileReport
from jevact_dsl.cli.output import one_line, say, say_table, warn
from jevact_dsl.evaluation.figures import counted


def file_pair(files: Unanswered) -> str:
    return f"prompt: {files.prompt}\nanswer: {files.answer}"


def print_waiting(waiting: Sequence[Unanswered]) -> None:
    if waiting:
        say("Give each prompt to a chat model, save its reply as the answer, and run this command again.\n")
    for files in waiting:
        say(f"{file_pair(files)}\n")


def print_report(report: CompileReport) -> None:
    coverage, tests = report.coverage, report.tests
    say(f"Wrote {report.files[0]}. Review it, starting from {report.files[-1]}.")
    say_table(report.table())
    if report.effect:
        say_table(report.effect.table())
    say()
    say(one_line(f"Never checked: {', '.join(report.unchecked) or 'none'}"))
    say(one_line(f"Left with no rule: {', '.join(coverage.tools_without_rules) or 'none'}"))
    say(f"Before a hand-off: {counted(len(report.steps), 'step')}")
    say(f"Passages that no rule enforces: {len(coverage.unenforced)} of {coverage.passages}")
    say(f"Rules that quote no passage: {sum(map(len, coverage.rules_without_source.values()))}")
    say(f"Tests: {len(tests.cases) - len(tests.failures)} of {len(tests.cases)} pass")
    if report.needs:
        say("\nTo run this policy you must supply:")
    for need in report.needs.values():
        say(f"- {need}")
    for name, flaws in report.flaws.items():
        for flaw in flaws:
            warn(f"warning: {name}: {flaw.splitlines()[0]}")


def print_usage(usage: ModelUsage) -> None:
    if usage.answers:
        about = "about " if usage.estimated else ""
        cost = "" if usage.cost is None else f", at a cost of {about}{usage.cost:,.2f}"
        reused = f" ({usage.tokens_cached:,} from the provider's cache)" if usage.tokens_cached else ""
        say(
            f"Answers: {usage.answers} ({counted(usage.repairs, 'repair')}, {usage.cached} cached); "
            f"{about}{usage.tokens_in:,} tokens in{reused} and {usage.tokens_out:,} out{cost}"
        )
