"""Choosing a gate's judge and tuning, and refusing those that do not suit its policy."""

import logging
from collections.abc import Iterator
from pathlib import Path

from jevact_dsl.errors import EngineError, InputError
from jevact_dsl.gate.arms import Arm
from jevact_dsl.gate.end_of_turn_check import END_OF_TURN
from jevact_dsl.gate.weighing import Weighing
from jevact_dsl.judge import Judge
from jevact_dsl.judge.registry import configured_engine, load_judge
from jevact_dsl.judge.tuning import Tuning, load_tuning
from jevact_dsl.judge.wrappers import with_timeout
from jevact_dsl.language.checklists import GIVING_UP
from jevact_dsl.language.generic import UNREQUESTED_ACTION
from jevact_dsl.language.policy import Policy, RuleSet
from jevact_dsl.language.spec import Sees

logger = logging.getLogger(__name__)


def choose_judge(engine: str | Judge | None, arm: Arm) -> tuple[Judge, bool]:
    """The judge, and whether anybody chose it."""
    if not arm.needs_a_judge:
        return load_judge("none"), True
    if isinstance(engine, Judge):
        return with_timeout(engine), True
    if not isinstance(engine, str | None):
        raise EngineError(f"an engine is a name or a Judge, not a {type(engine).__name__}")
    name = engine or configured_engine()
    return load_judge(name or "none"), bool(name)


def require_engine(policy: Policy) -> None:
    if policy.has_questions:
        raise EngineError(
            f"the policy {policy.name} has questions, so it must be told its engine: give --engine (engine= in "
            "Python), set JEVACT_ENGINE, or name a `default` in jevact.yaml. `none` runs the code rules alone"
        )


def require_answers(policy: Policy, judge: Judge, weighing: Weighing) -> None:
    """A question that is never asked has the helpful answer, so its rule would be off without anyone choosing that."""
    if not judge.scopes or policy.spec.unanswerable == "skip":
        return
    asked = dict.fromkeys(_enforced_questions(policy, weighing))
    if unanswerable := [f"{name} (sees: {sees})" for name, sees in asked if sees not in judge.scopes]:
        raise EngineError(
            f"the engine {judge.name} reads only {', '.join(sorted(judge.scopes))}, so it cannot answer these "
            f"questions of the policy {policy.name}: {', '.join(unanswerable)}. Choose an engine that reads what they "
            "need (`jevact engines` lists them), give a question a `sees` that this one reads, or add "
            "`unanswerable: skip` to the policy to go without them. The engine `none` runs the code rules alone"
        )


def _enforced_questions(policy: Policy, weighing: Weighing) -> Iterator[tuple[str, Sees]]:
    """Each question whose answer can block, with what the judge must read for it."""

    def of_rules(tool: str | None, rules: RuleSet) -> Iterator[tuple[str, Sees]]:
        for name in (name for rule in rules.rules if not rule.shadow for name in rule.questions):
            spec = rules.questions[name]
            if not spec.shadow and not weighing.is_dropped(tool, name, spec):
                yield name, spec.sees

    handoff, generic = policy.handoff, policy.spec.generic
    may_give_up = handoff is not None and bool(handoff.spec.give_up_keywords)
    for tool, rules in policy.rules_by_tool.items():
        if tool is not None or may_give_up:
            yield from of_rules(tool, rules)
    if handoff:
        dropped = weighing.tuning.drop_steps
        steps = [s for s in handoff.spec.checklist if not s.shadow and s.dropped is None and s.id not in dropped]
        yield from ((f"the checklist step {step.id}", "all") for step in steps if step.settled)
        if may_give_up and (steps or any(not rule.shadow for rule in handoff.text.rules.rules)):
            yield f"{GIVING_UP} for `give_up_keywords`", "all"
    # The writes that this check is put to may be yet to arrive.
    if generic.unrequested_action and policy.needs_tools:
        yield UNREQUESTED_ACTION, "all"
    if generic.end_of_turn:
        yield END_OF_TURN, "all"


def choose_tuning(tuning: str | Path | Tuning | None, judge: Judge, policy: Policy) -> Tuning:
    source = tuning or judge.tuning_file
    if source is None:
        return Tuning.model_construct()
    chosen = source if isinstance(source, Tuning) else load_tuning(source)
    if chosen.policy not in (None, policy.name):
        # A profile serves every policy, so its tuning is for the one that it names.
        if tuning is None:
            return Tuning.model_construct()
        raise InputError(f"the tuning was made for the policy {chosen.policy}, not {policy.name}; run `jevact tune`")
    if judge.scopes and chosen.engine not in (None, judge.name):
        raise InputError(
            f"the tuning was made for the engine {chosen.engine}, not {judge.name}; "
            "run `jevact tune`, or delete its `engine:` line if they are the same judge"
        )
    if strangers := _strangers(chosen, policy):
        # Not an error, so that a question can be deleted from a policy before its judge is tuned again.
        logger.warning("the tuning names %s, which the policy %s does not have", ", ".join(strangers), policy.name)
    return chosen


def _strangers(tuning: Tuning, policy: Policy) -> list[str]:
    """The entries that have no effect."""
    if policy.needs_tools:
        return []
    steps = [step.id for step in policy.handoff.spec.checklist] if policy.handoff else []
    asked = {(tool or "", name) for tool, rules in policy.rules_by_tool.items() for name in rules.questions}
    return [
        *(f"{name} on {tool}" for tool, names in tuning.drop.items() for name in names if (tool, name) not in asked),
        *(name for name in tuning.thresholds if all(name != question for _, question in asked)),
        *(f"the step {id}" for id in tuning.drop_steps if id not in steps),
    ]
