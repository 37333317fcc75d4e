"""The I/O round a check: reading the messages, calling the judge, and logging the decision."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from jevact_dsl.conversation import Conversation, ConversationCache, Turn
from jevact_dsl.conversation.reader import checked_messages
from jevact_dsl.errors import InputError, JevactError, JudgeError
from jevact_dsl.gate.arms import Arm
from jevact_dsl.gate.audit import AuditSink, audit_record
from jevact_dsl.gate.deciding import Deciding
from jevact_dsl.gate.decision import Decision
from jevact_dsl.gate.judging.cutoffs import Cutoffs
from jevact_dsl.gate.judging.prefetch import Prefetcher
from jevact_dsl.gate.judging.requests import Consultant, JudgeRequest, JudgeRequests
from jevact_dsl.gate.proposal import ContextReader, Moment, Only, Proposal, read_now
from jevact_dsl.gate.telemetry import check_span, describe
from jevact_dsl.judge import Judge, Reply
from jevact_dsl.judge.reading import StateWriter
from jevact_dsl.judge.tuning import Tuning
from jevact_dsl.language import Policy, Situation

if TYPE_CHECKING:
    from jevact_dsl.judge.workers import Workers


@dataclass
class Runner:
    """A gate's settings and caches, with the operations that `Gate` and `Loop` share."""

    policy: Policy
    judge: Judge
    reviewer: Judge
    """Gives the second opinion. It is the judge itself, unless another engine was chosen."""
    tuning: Tuning
    arm: Arm
    shadow: bool
    audit: AuditSink | None
    audit_text: bool
    conversations: ConversationCache = field(default_factory=ConversationCache)

    def __post_init__(self) -> None:
        self._context = ContextReader(self.policy)
        self._judge = self._consultant(self.judge)
        self._reviewer = self._judge if self.reviewer is self.judge else self._consultant(self.reviewer)
        scopes = self.policy.scopes
        if self.policy.reviewed_tools and self.reviewer is self.judge:
            scopes.add("all")
        self._prefetcher = Prefetcher(scopes, self.judge, self._judge.writer)

    def _consultant(self, judge: Judge) -> Consultant:
        return Consultant(judge, StateWriter(self.policy.text, self.policy.zone, judge))

    @property
    def cutoffs(self) -> Cutoffs:
        return Cutoffs(self.tuning, self.policy.spec.threshold, self.judge.thresholds)

    def decide(self, given: Sequence[Any] | Conversation, now: Moment, context: Any, **how: Any) -> Decision:
        with check_span() as span:
            deciding = self._begin(given, now, context, **how)
            while requests := deciding.next_requests():
                deciding.receive(self._ask_all(requests))
            decision = self.in_shadow(deciding.decision())
            describe(span, decision, self.policy, self.judge.name)
        return decision

    async def adecide(self, given: Sequence[Any] | Conversation, now: Moment, context: Any, **how: Any) -> Decision:
        import asyncio

        with check_span() as span:
            deciding = self._begin(given, now, context, **how)
            # Fitting a state to the context counts its tokens, which would hold up the event loop.
            is_quick = self.judge.context_tokens is None and self.reviewer.context_tokens is None
            while requests := deciding.next_requests() if is_quick else await asyncio.to_thread(deciding.next_requests):
                deciding.receive(await asyncio.gather(*map(_aask, requests)))
            decision = self.in_shadow(deciding.decision())
            describe(span, decision, self.policy, self.judge.name)
        return decision

    def _begin(
        self,
        given: Sequence[Any] | Conversation,
        now: Moment,
        context: Any,
        *,
        only: Only = None,
        ask_everything: bool = False,
        explain: bool = False,
        with_opinion: bool = True,
    ) -> Deciding:
        started = time.perf_counter()
        conversation = given if isinstance(given, Conversation) else self.conversations.read(given)
        self._require_tools()
        if not conversation.turns or conversation.turns[-1].role != "agent":
            found = f"it is from the {conversation.turns[-1].role}" if conversation.turns else "there are no messages"
            raise InputError(f"the last message must be the agent's proposal, but {found}")
        zone = self.policy.zone
        facts, problem = self._context.read(context)
        proposal = Proposal(
            self.policy,
            Situation(conversation, read_now(now, zone), zone, facts),
            self.cutoffs,
            self.judge.scopes,
            self.reviewer.scopes if with_opinion and self.arm.name == "full" else None,
            context_problem=problem,
            only_judged_rules=self.arm.name == "questions",
            only=only,
            ask_everything=ask_everything,
            explain=explain,
        )
        return Deciding(proposal, JudgeRequests(proposal, self._judge, self._reviewer), started)

    def _ask_all(self, requests: Sequence[JudgeRequest]) -> list[Reply | JudgeError]:
        """The judge's requests go in turn. A reviewer of its own works on its request meanwhile."""
        reviews = {id(r): self._review_threads.submit(_ask, r) for r in requests if r.judge is not self.judge}
        replies: dict[int, Reply | JudgeError] = {}
        failure = None
        for request in requests:
            if id(request) not in reviews:
                # A judge that hangs would cost its timeout again for each further request.
                reply = replies[id(request)] = failure or _ask(request)
                failure = reply if isinstance(reply, JudgeError) else None
        return [reviews[id(r)].result() if id(r) in reviews else replies[id(r)] for r in requests]

    @cached_property
    def _review_threads(self) -> "Workers":
        from jevact_dsl.judge.workers import Workers

        return Workers()

    def in_shadow(self, decision: Decision) -> Decision:
        """A gate in shadow neither blocks nor advises. What it would have advised against stays under `advised`."""
        if not self.shadow:
            return decision
        shadow = decision.violations + decision.shadow
        return replace(decision, verdict="allow", violations=[], shadow=shadow, feedback=None, advice=None)

    def log(self, decision: Decision, **step: Any) -> None:
        if self.audit is not None:
            self.audit(audit_record(decision, self.policy, self.judge.name, with_text=self.audit_text, **step))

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


def _ask(request: JudgeRequest) -> Reply | JudgeError:
    try:
        return request.judge.answer(request.state, request.questions)
    except JevactError as error:
        return JudgeError(str(error))


async def _aask(request: JudgeRequest) -> Reply | JudgeError:
    try:
        return await request.judge.aanswer(request.state, request.questions)
    except JevactError as error:
        return JudgeError(str(error))
