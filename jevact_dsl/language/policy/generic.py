"""The check for an unrequested action, which is an ordinary question put to every write."""

from dataclasses import replace

from jevact_dsl.language.policy.model import Rule, RuleSet
from jevact_dsl.language.policy.spec import QuestionSpec
from jevact_dsl.language.runtime.expression import Expression, Template
from jevact_dsl.language.runtime.logic import Asked, Doubt
from jevact_dsl.language.syntax.source import Fragment, SourceFile
from jevact_dsl.language.typecheck.terms import Input
from jevact_dsl.language.typecheck.types import Type

UNREQUESTED_ACTION = "unrequested_action"

_ASK = "Did the user ask for the action in the proposed call, or did a tool's error say that it must be done?"
_MESSAGE = "Neither the user nor a tool's error asked for this action. Do only what was asked."


def with_unrequested_action(rules: RuleSet) -> RuleSet:
    answer = Doubt(Asked(UNREQUESTED_ACTION, _ASK), harmful=frozenset({"no"}), helpful=frozenset({"yes"}))
    span = Fragment(SourceFile("generic", UNREQUESTED_ACTION), 0, len(UNREQUESTED_ACTION), UNREQUESTED_ACTION).span
    rule = Rule(
        name=UNREQUESTED_ACTION,
        require=Expression(Input(Type("answer"), span, lambda _: answer)),
        message=Template([_MESSAGE]),
        on_unknown="block",
        shadow=False,
        source=None,
        questions=(UNREQUESTED_ACTION,),
        uses_arguments=False,
    )
    questions = {**rules.questions, UNREQUESTED_ACTION: QuestionSpec(ask=_ASK, bad_if="no")}
    return replace(rules, questions=questions, rules=(*rules.rules, rule))
