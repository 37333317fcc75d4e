"""The bodies of the HTTP API, from which its OpenAPI document is generated.

Most only describe. An agent's routes read and write plain JSON, so that fields which jevact does not know pass through.
The approver's routes also validate what they are sent.
"""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from jevact_dsl.gate.decision import CheckName, Hold, RuleOutcome, UnknownRule, Verdict, Violation
from jevact_dsl.gate.loop import Outcome
from jevact_dsl.language import Trace
from jevact_dsl.providers.wire import Json
from jevact_dsl.store import Status


class _Body(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, defer_build=True)


class _OpenBody(_Body):
    """A body in a provider's format, which has more fields than are listed here."""

    model_config = ConfigDict(extra="allow")


class _ClosedBody(_Body):
    """What an approver sends. A field that was ignored, such as changed arguments, would approve something else."""

    model_config = ConfigDict(extra="forbid")


class CheckRequest(_Body):
    """A conversation whose last message is to be checked."""

    messages: list[Json]
    """The conversation in any format that the gate reads, ending in the proposal."""
    tools: list[Json] | None = None
    """Tool definitions. The gate reads them only if its policy has no tools file."""
    now: str | None = None
    """The time to judge at. The default is the server's clock."""
    context: Json | None = None
    """The policy's `context`. The header `X-Jevact-Context` takes its place."""
    conversation_id: str | None = None
    """The id under which the store remembers the conversation. The header `X-Jevact-Conversation` takes its place."""
    approved: list[str] | None = None
    """The ids of holds that a person has approved. If the server has any key, this needs the approver's."""
    explain: bool = False
    """Whether to add `explanation` to the reply."""


class ExplainedRule(_Body):
    """How one rule, or one step of a checklist, came out."""

    rule: str
    tool: str | None
    call: int | None
    outcome: RuleOutcome
    trace: Trace | None


class CheckReply(_Body):
    """The gate's decision on one proposal."""

    id: str | None = None
    """Present if the server has an audit log or saves proposals: the decision's id there."""
    verdict: Verdict
    check: CheckName
    """Which check applied to the proposal."""
    violations: list[Violation]
    """The rules that block it."""
    holds: list[Hold]
    """With the verdict `hold`: what a person must approve before it can pass."""
    unknown: list[UnknownRule]
    """The rules that passed only because something is not known."""
    answers: dict[str, float | dict[str, float]]
    """By question: the judge's probability of yes, or of each option of a choice."""
    facts: Json
    """The values of the policy's derives."""
    feedback: str | None
    """After a block: what to tell the model before it tries again."""
    usage: Json
    """What the check cost, in requests to the judge, tokens and seconds."""
    shadow: list[Violation]
    """Violations that are logged and do not block."""
    notes: list[str]
    """What the judge's engine reported, such as a conversation that it had to shorten."""
    judge_error: str | None
    """Why the judge gave no answers, if it failed."""
    advice: str | None
    """For an allowed proposal that the second opinion flagged: feedback for one voluntary retry."""
    advised: list[Violation]
    """The calls that the second opinion flagged."""
    explanation: list[ExplainedRule] = Field(default_factory=list)
    """Present only if the request has `explain`."""


class ReportedHold(_Body):
    """A hold as the agent may see it, which is without the call."""

    id: str
    rule: str


class GateReport(_Body):
    """What the gate did between the client's request and this reply."""

    outcome: Outcome
    attempts: int
    """How many replies the model gave."""
    rules: list[str]
    """The rules that blocked an attempt."""
    earlier_usage: list[Json | None]
    """The `usage` of each attempt before the last."""
    unknown: list[str] = Field(default_factory=list)
    """If there are any, the rules that passed only because a value is missing."""
    unasked: list[str] = Field(default_factory=list)
    """If there are any, the rules that passed because the engine answers no such question."""
    advised: bool = False
    """Present if the model was given the second opinion's advice in this step."""
    holds: list[ReportedHold] = Field(default_factory=list)
    """Present if the outcome is `held`."""
    ids: list[str] = Field(default_factory=list)
    """Present if the server has an audit log or saves proposals: the id there of each attempt's decision."""


class ProxyReply(_OpenBody):
    """The upstream's reply, or the policy's own text in that format. With `stream`, it comes as server-sent events."""

    jevact: GateReport


class ProxyRequest(_OpenBody):
    """A request for the upstream's model, in the format of the route's API."""

    model: str | None = None
    tools: list[Json] | None = None
    """Tool definitions. The gate reads them only if its policy has no tools file."""
    stream: bool | None = None


class ChatCompletionsRequest(ProxyRequest):
    """A request in the format of OpenAI's Chat Completions."""

    messages: list[Json]


class ResponsesRequest(ProxyRequest):
    """A request in the format of OpenAI's Responses API, with the whole conversation in it."""

    input: str | list[Json]


class MessagesRequest(ProxyRequest):
    """A request in the format of Anthropic's Messages API."""

    messages: list[Json]


class HoldsQuery(_ClosedBody):
    """Which holds to list."""

    status: Status | Literal["all"] = "pending"
    conversation_id: str | None = None
    limit: int = Field(1000, ge=1, le=100_000)
    """The most to list. The oldest come first."""


class Approval(_ClosedBody):
    """A person's yes."""

    by: str | None = None
    """Who decided, for the record."""


class Denial(Approval):
    """A person's no."""

    reason: str | None = None
    """The agent's model is told this."""


class HoldReply(_Body):
    """A held call, and what has become of it. Times are in ISO 8601."""

    id: str
    status: Status
    policy: str
    rule: str
    tool: str
    call: int
    """The call's position in its proposal."""
    arguments: Json
    message: str
    """Why it is held."""
    conversation_id: str | None
    created: str
    expires: str
    decided: str | None
    decided_by: str | None
    reason: str | None
    """Why it was denied."""


class HoldsReply(_Body):
    """Holds, oldest first."""

    holds: list[HoldReply]


class ForgetReply(_Body):
    """Whether the store had anything of the conversation."""

    forgotten: bool


class SystemOneReply(_Body):
    """The judge's answers."""

    model: str
    answers: dict[str, Json]
    """By the name of the question."""
    usage: dict[str, int]
    jevact: Json
    """The tokens that were reused, the cost and the engine's notes."""


class ErrorDetail(_OpenBody):
    """What went wrong."""

    message: str
    type: str | None = None
    param: str | None = None
    code: str | int | None = None


class ErrorReply(_OpenBody):
    """The body of every error."""

    error: ErrorDetail
