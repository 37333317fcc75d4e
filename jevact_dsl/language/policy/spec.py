"""A policy file as written. The descriptions here become the editor's hints and the compiler's guide."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from jevact_dsl import limits
from jevact_dsl.language.syntax.validation import Section

VERSION = 1
NOT_STATED = "not stated"
OTHER_PROBLEM = "other"
SECOND_OPINION = "second_opinion"

OnUnknown = Literal["block", "allow"]
OnFail = Literal["block", "hold"]
Sees = Literal["all", "last_exchange", "user_messages", "last_message"]


def check_version(version: Any) -> Any:
    if version not in (VERSION, str(VERSION)) or version is True:
        raise ValueError(f"this jevact reads version {VERSION}, not {version}; upgrade jevact, or write `version: 1`")
    return VERSION


def _spelt(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else [] if value is None else value


def _or_empty(value: Any) -> Any:
    return {} if value is None else value


def _described(options: Any) -> Any:
    if isinstance(options, list) and not any(isinstance(option, dict | list) for option in options):
        return {str(_spelt(option)): "" for option in options}
    return {name: text or "" for name, text in options.items()} if isinstance(options, dict) else options


def _answer(value: Any) -> Any:
    return ("yes" if value else "no") if isinstance(value, bool) else value.lower() if isinstance(value, str) else value


def _check_threshold(value: Any) -> Any:
    if isinstance(value, int | float) and not 0.5 <= value <= 1:
        raise ValueError(f"a threshold of {value} is not from 0.5 to 1; give how sure the judge must be, such as 0.95")
    return value


_Empty = BeforeValidator(_or_empty)
Version = Annotated[Literal[1], BeforeValidator(check_version), Field(description="The format's version.")]
_Expression = Annotated[str, BeforeValidator(_spelt, json_schema_input_type=str | bool | float)]
Names = Annotated[list[str], BeforeValidator(_listed, json_schema_input_type=list[str] | str | None)]
_Expressions = Annotated[dict[str, _Expression], _Empty]
Threshold = Annotated[float, Field(ge=0.5, le=1), BeforeValidator(_check_threshold)]
OpinionThreshold = Annotated[float, Field(gt=0, le=1)]
_Options = Annotated[
    dict[str, str],
    Field(min_length=1, max_length=limits.OPTIONS - 1),
    BeforeValidator(_described, json_schema_input_type=list[str] | dict[str, str | None]),
]


class Sourced(Section):
    """The keys that rules, quotas, questions and checklist steps have in common."""

    source: str | None = Field(None, description="The passage of the prose that this enforces.")
    shadow: bool = Field(False, description="Log a failure, and never block for it.")


class QuestionSpec(Sourced):
    """A question for the judge, answered with yes or no, or with one of its options."""

    misplaced: ClassVar[dict[str, str]] = {"on_fail": "name the question in a rule, and give that rule `on_fail`"}

    ask: str = Field(min_length=1, description="One fact for the judge to decide. May hold {placeholders}.")
    bad_if: Annotated[Literal["yes", "no"] | None, BeforeValidator(_answer, Literal["yes", "no"] | bool)] = Field(
        None, description="For a yes/no question: the answer that can fail a rule."
    )
    options: _Options | None = Field(
        None, description="For a choice: names, or names with descriptions. `not stated` is added."
    )
    for_each: _Expression | None = Field(None, description="A list. The question is asked once for each `item`.")
    sees: Sees = Field("all", description="What the judge reads before the proposed call.")
    threshold: Threshold | None = Field(None, description="How sure the judge must be of a harmful answer.")
    message: str | None = Field(None, description="Feedback, where the rule that it fails has none.")
    dropped: str | None = Field(None, min_length=1, description="Why the question is no longer asked.")

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if (self.bad_if is None) == (self.options is None):
            raise ValueError(
                "a question needs exactly one of `bad_if` and `options`; "
                "write `bad_if: no` or `bad_if: yes` for a yes/no question, and `options:` for a choice"
            )
        return self

    @property
    def choices(self) -> dict[str, str]:
        """A choice's options with their descriptions, `not stated` included."""
        return {**self.options, NOT_STATED: self.options.get(NOT_STATED, "")} if self.options else {}


class RuleSpec(Sourced):
    """A condition that a call must meet."""

    require: _Expression = Field(description="What must be true for the call to run.")
    message: str | None = Field(None, description="Feedback for the agent. May hold {placeholders}.")
    on_unknown: OnUnknown | None = Field(None, description="Overrides the policy's `on_unknown`.")
    on_fail: OnFail = Field("block", description="With `hold`, a call that fails the rule waits for a person.")


def _long_form(rule: Any) -> Any:
    return rule if isinstance(rule, dict) else {"require": rule}


_Rule = Annotated[RuleSpec, BeforeValidator(_long_form, json_schema_input_type=RuleSpec | str | bool)]


class RulesSpec(Section):
    """The derives, questions and rules that apply to some tools, or to replies."""

    misplaced: ClassVar[dict[str, str]] = dict.fromkeys(("quotas", "read_if"), "it stands under a tool in `writes`")

    derive: _Expressions = Field({}, description="Named facts, for rules, messages and the judge.")
    questions: Annotated[dict[str, QuestionSpec], _Empty] = Field(
        {}, description="Questions for the judge. A yes/no question that no rule names is a rule by itself."
    )
    rules: Annotated[dict[str, _Rule], _Empty] = Field({}, description="Named conditions. A false one blocks.")


class QuotaSpec(Sourced):
    """A limit on what calls may add up to, across conversations."""

    per: Annotated[list[_Expression], Field(min_length=1), BeforeValidator(_listed, list[str] | str)] | None = Field(
        None, description="Whose quota it is: a value, or a list of them. Without it there is one for all."
    )
    within: _Expression | None = Field(None, description="How far back calls count, as in days(30). Default: for ever.")
    amount: _Expression | None = Field(None, description="What one call adds. The default is 1.")
    max: _Expression = Field(description="The most that the amounts may add up to, this call's included.")
    message: str | None = Field(None, description="Feedback for the agent. May hold {placeholders}.")
    on_fail: OnFail = Field("block", description="With `hold`, a call over the quota waits for a person.")


class WriteSpec(RulesSpec):
    """What applies to the calls of a tool that changes something."""

    read_if: _Expression | None = Field(None, description="A call for which this is true counts as a read.")
    quotas: Annotated[dict[str, QuotaSpec], _Empty] = Field(
        {}, description="Named limits across conversations, which the tools of this entry share."
    )


def _as_sections(reads: Any) -> Any:
    """A list of tools is short for entries that have no rules."""
    names = _listed(reads)
    if isinstance(names, list) and all(type(name) in (str, int, float) for name in names):
        return dict.fromkeys(map(str, names))
    return reads


_Reads = dict[str, Annotated[RulesSpec, BeforeValidator(_or_empty, json_schema_input_type=RulesSpec | None)]]


class RecordSpec(Section):
    """A kind of record, and how to read it from tool results."""

    tools: Names = Field(alias="from", min_length=1, description="The tools whose results hold such records.")
    shape: Any = Field(description="The fields that rules use, with their types.")
    key: Annotated[
        list[_Expression],
        BeforeValidator(_listed, json_schema_input_type=list[str] | str),
    ] = Field([], description="What identifies a record, from `item` and `args`. Without it there is one record.")
    each: _Expression | None = Field(None, description="A list, from `result`, with one record in each element.")
    more_if: _Expression | None = Field(
        None, description="Whether a read's `result` is a page with more to come. Until the last, `.all` is unknown."
    )
    where: _Expression | None = Field(None, description="Which items are records of this kind.")
    fields: _Expressions = Field({}, description="Further fields, computed from `item`, `args` and `result`.")


class ResultSpec(Section):
    """How to tell whether a tool's call failed, and where its result keeps the data."""

    failed_if: _Expression | None = Field(
        None, description="Whether the call failed, from `result`. If known, it decides."
    )
    unwrap: _Expression | None = Field(None, description="The part of `result` that holds the data.")


class StepSpec(Sourced):
    """One thing to try before handing off."""

    id: str = Field(description="The step's name.")
    step: str = Field(min_length=1, description="What to do, as the feedback will say it.")
    problems: Names = Field([], description="The problems that need this step. Without any, all do.")
    settled: str | None = Field(None, description="A yes/no question: has the step been done or ruled out?")
    settled_if: _Expression | None = Field(None, description="When true, the step is settled and the judge not asked.")
    open_if: _Expression | None = Field(None, description="When true, the step is open and the judge not asked.")
    agent_tools: Names = Field([], description="The agent's tools for the step, named in the feedback.")
    user_tools: Names = Field([], description="What the user can do for the step, named in the feedback.")
    dropped: str | None = Field(None, min_length=1, description="Why the step is no longer checked.")

    @model_validator(mode="after")
    def _can_open(self) -> Self:
        if self.settled is None and self.open_if is None:
            raise ValueError("nothing can open this step; give it a `settled` question or an `open_if`")
        return self


class HandoffSpec(RulesSpec):
    """What counts as a hand-off, and what must be tried before one."""

    tools: Names = Field([], description="The tools that pass the user to a person.")
    give_up_keywords: Names = Field([], description="Phrases that make the judge look at a text for giving up.")
    problems: Annotated[dict[str, str], _Empty] = Field(
        {}, max_length=limits.OPTIONS - 1, description="The problems that a user may have, each with a description."
    )
    checklist: Annotated[list[StepSpec], BeforeValidator(_listed)] = Field(
        [], description="What must be tried before a hand-off, in order."
    )
    allow_if: _Expression | None = Field(None, description="When true, the hand-off passes.")


class Budgets(Section):
    """How many times the agent may revise a blocked proposal."""

    write: int = Field(2, ge=0, le=20, description="How many times a blocked write may be revised in one step.")
    handoff: int = Field(1, ge=0, le=20, description="The same for a hand-off or a turn ended too soon.")


class GenericSpec(Section):
    """Checks that need no written rules."""

    unrequested_action: bool = Field(False, description="Block a write that nobody asked for.")
    end_of_turn: bool = Field(False, description="Block the end of a turn while a tool's error names a next step.")


class SecondOpinionSpec(Section):
    """One open question about each call that code lets through: is it a mistake?"""

    tools: Names = Field(["*"], description="The writes to ask about. A hand-off tool is included only when named.")
    threshold: OpinionThreshold = Field(0.5, description="The probability of a mistake from which a call is flagged.")
    on_flag: Literal["advise", "block", "hold"] = Field(
        "advise", description="`advise` gives the agent the reason once, and lets it send the call again."
    )


def _switched(value: Any) -> Any:
    return {} if value is True else None if value is False else value


class PolicySpec(Section):
    """A policy file: which tools are reads, writes and hand-offs, and the rules for their calls."""

    misplaced: ClassVar[dict[str, str]] = RulesSpec.misplaced

    version: Version
    name: str | None = Field(None, description="The policy's name. The default is its folder's.")
    text: str | None = Field(None, description="The file with the prose, which the judge reads.")
    tools: str | None = Field(None, description="The JSON file with the tool schemas.")
    timezone: str = Field("UTC", description="The IANA zone of times that name none.")
    on_unknown: OnUnknown = Field("block", description="What a rule does for a field that a result leaves out.")
    threshold: Threshold | None = Field(None, description="How sure the judge must be of a harmful answer.")
    unlisted: OnUnknown = Field("block", description="What happens to a call of a tool that the policy does not name.")
    unanswerable: Literal["refuse", "skip"] = Field(
        "refuse", description="What a gate does about enforced questions that its engine cannot answer."
    )
    budgets: Annotated[Budgets, _Empty] = Field(default_factory=Budgets, description="Revisions in one step.")
    on_exhausted: Literal["refuse", "release"] = Field(
        "refuse", description="What happens to a write that is still blocked when its budget is spent."
    )
    refusal: str = Field(
        "I'm sorry, but I can't carry out that action.",
        min_length=1,
        description="What the user is told in place of a refused proposal. May hold {placeholders}.",
    )
    holding: str = Field(
        "That needs a person's approval before I can go ahead.",
        min_length=1,
        description="What the user is told while a call waits for a person. May hold {placeholders}.",
    )
    context: Annotated[dict[str, Any], _Empty] = Field({}, description="Shapes of the facts the application supplies.")
    reads: Annotated[_Reads, BeforeValidator(_as_sections, json_schema_input_type=list[str] | str | _Reads | None)] = (
        Field({}, description="Tools, or globs, that change nothing: a list, or entries with rules as under `writes`.")
    )
    results: Annotated[dict[str, ResultSpec], _Empty] = Field({}, description="How tools report, by tool or glob.")
    records: Annotated[dict[str, RecordSpec], _Empty] = Field({}, description="Typed views of the tool results.")
    define: _Expressions = Field({}, description="Helpers for every tool, as `name(parameter, ...): expression`.")
    questions: Annotated[dict[str, QuestionSpec], _Empty] = Field(
        {}, description="Shared questions, asked for the tools whose rules name them."
    )
    writes: Annotated[
        dict[str, Annotated[WriteSpec, BeforeValidator(_or_empty, json_schema_input_type=WriteSpec | None)]], _Empty
    ] = Field({}, description="Rules by tool, glob or comma-separated tools. Those for one tool add up.")
    replies: RulesSpec | None = Field(None, description="Rules for any text that would reach the user, as `reply`.")
    handoff: HandoffSpec | None = Field(None, description="What must hold before the agent gives up.")
    second_opinion: Annotated[
        SecondOpinionSpec | None, BeforeValidator(_switched, json_schema_input_type=SecondOpinionSpec | bool | None)
    ] = Field(None, description="Ask the judge whether a call that the rules allow is a mistake all the same.")
    generic: Annotated[GenericSpec, _Empty] = Field(
        default_factory=GenericSpec, description="Checks that need no written policy."
    )
