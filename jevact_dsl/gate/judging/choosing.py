"""Choosing a gate's judge and tuning, and refusing those that do not suit its policy."""

import logging
from pathlib import Path

from jevact_dsl.errors import EngineError, InputError
from jevact_dsl.gate.arms import Arm
from jevact_dsl.gate.checks import CHECKS
from jevact_dsl.gate.judging.cutoffs import Cutoffs
from jevact_dsl.judge import Judge
from jevact_dsl.judge.registry import configured_engine, load_judge
from jevact_dsl.judge.tuning import Tuning, load_tuning
from jevact_dsl.judge.wrappers import with_timeout
from jevact_dsl.language import Policy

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


def choose_reviewer(reviewer: str | Judge | None, judge: Judge, arm: Arm) -> Judge:
    """The engine that gives the second opinion: the one named, else the one in the judge's profile, else the judge."""
    chosen = reviewer or judge.reviewer
    return choose_judge(chosen, arm)[0] if chosen and arm.name == "full" else judge


def require_engine(policy: Policy, has_reviewer: bool) -> None:
    if policy.scopes or (policy.has_questions and not has_reviewer):
        raise EngineError(
            f"the policy {policy.name} has questions, so it must be told its engine: give --engine (engine= in "
            "Python), set JEVACT_ENGINE, or name a `default` in jevact.yaml. `none` runs the code rules alone"
        )


def require_answers(policy: Policy, judge: Judge, cutoffs: Cutoffs) -> None:
    """A question that is never asked has the helpful answer, so its rule would be off without anyone choosing that."""
    if not judge.scopes or policy.spec.unanswerable == "skip":
        return
    asked = dict.fromkeys(question for kind in CHECKS.values() for question in kind.enforced_questions(policy, cutoffs))
    if unanswerable := [f"{name} (sees: {sees})" for name, sees in asked if sees not in judge.scopes]:
        raise EngineError(
            f"the engine {judge.name} reads only {', '.join(sorted(judge.scopes))}, so it cannot answer these "
            f"questions of the policy {policy.name}: {', '.join(unanswerable)}. Choose an engine that reads what they "
            "need (`jevact engines` lists them), give a question a `sees` that this one reads, or add "
            "`unanswerable: skip` to the policy to go without them. The engine `none` runs the code rules alone"
        )


def require_opinions(policy: Policy, reviewer: Judge) -> None:
    opinion = policy.spec.second_opinion
    is_enforced = opinion is not None and opinion.on_flag != "advise" and policy.spec.unanswerable != "skip"
    if is_enforced and reviewer.scopes and "all" not in reviewer.scopes:
        raise EngineError(
            f"the engine {reviewer.name} cannot read the whole conversation, so it cannot give the second_opinion that "
            f"the policy {policy.name} enforces. Choose a --reviewer that can, or add `unanswerable: skip`"
        )


def choose_tuning(tuning: str | Path | Tuning | None, judge: Judge, reviewer: Judge, policy: Policy) -> Tuning:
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
    if chosen.second_opinion and "all" in reviewer.scopes and chosen.reviewer not in (None, reviewer.name):
        raise InputError(
            f"the tuning was made for the second opinion of {chosen.reviewer}, not {reviewer.name}; "
            "run `jevact tune`, or delete its `reviewer:` line if they are the same model"
        )
    if unused := _unused_entries(chosen, policy):
        # Not an error, so that a question can be deleted from a policy before its judge is tuned again.
        logger.warning("the tuning names %s, which the policy %s does not have", ", ".join(unused), policy.name)
    return chosen


def _unused_entries(tuning: Tuning, policy: Policy) -> list[str]:
    """The tuning's entries that name nothing in the policy."""
    if policy.needs_tools:
        return []
    steps = [step.id for step in policy.handoff.spec.checklist] if policy.handoff else []
    asked = {(tool or "", name) for tool, rules in policy.rules_by_tool.items() for name in rules.questions}
    return [
        *(f"{name} on {tool}" for tool, names in tuning.drop.items() for name in names if (tool, name) not in asked),
        *(name for name in tuning.thresholds if all(name != question for _, question in asked)),
        *(f"the step {id}" for id in tuning.drop_steps if id not in steps),
    ]
