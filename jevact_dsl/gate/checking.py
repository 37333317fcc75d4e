"""The I/O round a check: reading the messages, calling the judge, and logging the decision."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from jevact_dsl.conversation import Conversation, ConversationCache, Turn
from jevact_dsl.conversation.reader import checked_messages
from jevact_dsl.errors import InputError, JevactError, JudgeError
from jevact_dsl.gate.arms import Arm
from jevact_dsl.gate.asking import Request
from jevact_dsl.gate.audit import AuditSink, audit_record
from jevact_dsl.gate.case import Case, Only
from jevact_dsl.gate.decision import Decision
from jevact_dsl.gate.inputs import ContextReader, Moment, read_now
from jevact_dsl.gate.prefetch import Prefetcher
from jevact_dsl.gate.routing import Deciding, decide
from jevact_dsl.gate.telemetry import check_span, describe
from jevact_dsl.gate.weighing import Weighing
from jevact_dsl.judge import Judge, Reply
from jevact_dsl.judge.reading import StateWriter
from jevact_dsl.judge.tuning import Tuning
from jevact_dsl.language.frame import Situation
from jevact_dsl.language.policy import Policy


@dataclass
class Checking:
    policy: Policy
    judge: Judge
    tuning: Tuning
    arm: Arm
    shadow: bool
    audit: AuditSink | None
    audit_text: bool
    conversations: ConversationCache = field(default_factory=ConversationCache)

    def __post_init__(self) -> None:
        self._context = ContextReader(self.policy)
        self._writer = StateWriter(self.policy.text, self.policy.zone, self.judge)
        self._prefetcher = Prefetcher(self.policy, self.judge, self._writer)

    @property
    def weighing(self) -> Weighing:
        return Weighing(self.tuning, self.policy.spec.threshold, self.judge.thresholds)

    def begin_step(self, history: Sequence[Any], now: Moment) -> tuple[list[Any], tuple[Turn, ...]]:
        """Whatever is wrong with the history or the clock is raised before the agent's model is paid."""
        self._require_tools()
        messages = list(checked_messages(history))
        turns = self.conversations.read(messages).turns if messages else ()
        self._prefetcher.start(turns, read_now(now, self.policy.zone))
        return messages, turns

    def read_proposal(self, history: list[Any], earlier: tuple[Turn, ...], proposal: Any) -> Conversation:
        if isinstance(proposal, list | tuple) and not proposal:
            proposal = {"role": "assistant", "content": ""}  # A response's output can be empty.
        conversation = self.conversations.read([*history, proposal])
        turns = conversation.turns
        proposed = [turn for turn in turns[max(0, len(earlier) - 1) : -1] if turn.message >= len(history)]
        answered = [turn.result.call for turn in proposed if turn.result]
        if any(call not in answered for turn in proposed for call in turn.calls):
            raise InputError("a proposal must be one assistant message, and this one holds several with calls")
        return conversation

    def _require_tools(self) -> None:
        if self.policy.needs_tools:
            raise InputError(
                f"the policy {self.policy.name} has no `tools:` file, so it needs the agent's tool schemas: "
                "give --tools FILE, or tools= in Python"
            )

    def decide(
        self,
        conversation: Conversation,
        now: Moment,
        context: Any,
        *,
        only: Only = None,
        ask_everything: bool = False,
        explain: bool = False,
        started: float | None = None,
    ) -> Deciding:
        self._require_tools()
        if not conversation.turns or conversation.turns[-1].role != "agent":
            found = f"it is from the {conversation.turns[-1].role}" if conversation.turns else "there are no messages"
            raise InputError(f"the last message must be the agent's proposal, but {found}")
        policy = self.policy
        facts, problem = self._context.read(context)
        case = Case(
            policy,
            Situation(conversation, read_now(now, policy.zone), policy.zone, facts),
            self.weighing,
            self.judge.scopes,
            problem,
            only,
            ask_everything,
            explain,
            only_judged_rules=self.arm.name == "questions",
        )
        return decide(case, self._writer, started or time.perf_counter())

    def in_shadow(self, decision: Decision) -> Decision:
        if not self.shadow or decision.allowed:
            return decision
        shadow = decision.violations + decision.shadow
        return replace(decision, verdict="allow", violations=[], shadow=shadow, feedback=None)

    def log(self, decision: Decision, **step: Any) -> None:
        if self.audit is not None:
            self.audit(audit_record(decision, self.policy, self.judge.name, with_text=self.audit_text, **step))

    def run(self, deciding: Deciding) -> Decision:
        with check_span() as span:
            replies: Any = None
            while not isinstance(reached := _advance(deciding, replies), Decision):
                replies = []
                for request in reached:
                    replies.append(self._answer(request))
                    if isinstance(replies[-1], JudgeError):
                        break  # A judge that hangs would cost its timeout again for each scope.
            describe(span, reached, self.policy, self.judge.name)
        return reached

    async def arun(self, deciding: Deciding) -> Decision:
        import asyncio

        async def advance(replies: Any) -> list[Request] | Decision:
            if self.judge.context_tokens is None:
                return _advance(deciding, replies)
            # Fitting a state to the context counts its tokens, which would hold up the event loop.
            return await asyncio.to_thread(_advance, deciding, replies)

        with check_span() as span:
            replies = None
            while not isinstance(reached := await advance(replies), Decision):
                replies = await asyncio.gather(*map(self._aanswer, reached))
            describe(span, reached, self.policy, self.judge.name)
        return reached

    def _answer(self, request: Request) -> Reply | JudgeError:
        try:
            return self.judge.answer(request.state, request.questions)
        except JevactError as error:
            return JudgeError(str(error))

    async def _aanswer(self, request: Request) -> Reply | JudgeError:
        try:
            return await self.judge.aanswer(request.state, request.questions)
        except JevactError as error:
            return JudgeError(str(error))


def _advance(deciding: Deciding, replies: Any) -> list[Request] | Decision:
    try:
        return deciding.send(replies)
    except StopIteration as finished:
        decision: Decision = finished.value
        return decision
