"""The hand-off section, compiled for each way of handing off."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from jevact_dsl.language.policy.model import Checklist, ChecklistStep, Handoff
from jevact_dsl.language.policy.rule_sets import RuleSetBuilder, RulesSection
from jevact_dsl.language.policy.spec import OTHER_PROBLEM, HandoffSpec, StepSpec
from jevact_dsl.language.policy.toolbox import Toolbox
from jevact_dsl.language.syntax.diagnostics import Code, suggest
from jevact_dsl.language.typecheck.checker import TypeChecker
from jevact_dsl.language.typecheck.lints import check_silence
from jevact_dsl.language.typecheck.session import Session

GIVING_UP, PROBLEM, SOLVED = "giving_up", "problem", "solved"
_PATH = ("handoff",)


def build_handoff(
    spec: HandoffSpec, tools: Sequence[str], builder_for: Callable[[Sequence[str]], RuleSetBuilder]
) -> Handoff:
    def checklist(tools: Sequence[str]) -> Checklist:
        builder = builder_for(tools)
        rules = builder.build([RulesSection(_PATH, spec)])
        with builder.facts.session.tracking() as used:
            steps = tuple(_step(step, position, builder.facts) for position, step in enumerate(spec.checklist))
            allow_if = builder.facts.test(*_PATH, "allow_if") if spec.allow_if else None
        rules = replace(rules, context_fields=rules.context_fields | builder.context_fields(used))
        return Checklist(rules, steps, allow_if)

    text = checklist(tools)
    for_text = tuple(rule for rule in text.rules.rules if not rule.uses_arguments and rule.on_fail != "hold")
    without_a_call = replace(text.rules, rules=for_text)
    return Handoff(spec, {tool: checklist([tool]) for tool in tools}, replace(text, rules=without_a_call))


def _step(spec: StepSpec, position: int, checker: TypeChecker) -> ChecklistStep:
    path = (*_PATH, "checklist", position)
    return ChecklistStep(
        spec,
        step=checker.template(*path, "step"),
        settled=checker.template(*path, "settled") if spec.settled else None,
        settled_if=checker.test(*path, "settled_if") if spec.settled_if else None,
        open_if=checker.test(*path, "open_if") if spec.open_if else None,
    )


def check_handoff_names(spec: HandoffSpec, shared_questions: Sequence[str], session: Session, toolbox: Toolbox) -> None:
    """A step's id names its answer and its violation, so it must differ from the other names there."""
    document, report = session.document, session.report
    taken = dict.fromkeys((GIVING_UP, PROBLEM, SOLVED), "a question of every hand-off")
    for name in spec.questions:
        if name in taken:
            session.complain(Code.NAME_CLASH, (*_PATH, "questions", name), f"`{name}` is {taken[name]}", "rename it")
    taken |= dict.fromkeys([*spec.questions, *shared_questions], "a question") | dict.fromkeys(spec.rules, "a rule")
    if OTHER_PROBLEM in spec.problems:
        message = f"`{OTHER_PROBLEM}` is always among the problems"
        session.complain(Code.NAME_CLASH, (*_PATH, "problems", OTHER_PROBLEM), message, "remove it, or rename it")
    if not spec.tools and not spec.give_up_keywords:
        session.complain(Code.MISSING_KEY, _PATH, "nothing counts as a hand-off", "add `tools` or `give_up_keywords`")
    for position, step in enumerate(spec.checklist):
        path = (*_PATH, "checklist", position)
        if step.id in taken:
            report.add(
                Code.NAME_CLASH, document.value(*path, "id").span, f"`{step.id}` is {taken[step.id]}", "rename it"
            )
        taken[step.id] = "another step"
        for index, problem in enumerate(step.problems):
            if problem not in (*spec.problems, OTHER_PROBLEM, *session.excused):
                span, help = (
                    document.value(*path, "problems", index).span,
                    suggest(problem, spec.problems, "declare it"),
                )
                report.add(Code.UNKNOWN_NAME, span, f"`{problem}` is not among the problems", help)
        toolbox.expand_all(step.agent_tools, document, (*path, "agent_tools"))
        if step.settled:
            check_silence(document.value(*path, "settled").span, report)
