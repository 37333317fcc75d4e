"""The I/O round a check: reading the messages, calling the judge and the store, and logging the decision."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from jevact_dsl.conversation import Conversation, ConversationCache, Turn
from jevact_dsl.conversation.reader import checked_messages
from jevact_dsl.errors import EngineError, InputError, JevactError, JudgeError, StoreError
from jevact_dsl.gate.arms import Arm
from jevact_dsl.gate.deciding import Deciding
from jevact_dsl.gate.decision import Attempt, Decision, Hold
from jevact_dsl.gate.judging.choosing import require_answers, require_opinions
from jevact_dsl.gate.judging.cutoffs import Cutoffs
from jevact_dsl.gate.judging.prefetch import Prefetcher
from jevact_dsl.gate.judging.requests import Consultant, JudgeRequest, JudgeRequests
from jevact_dsl.gate.proposal import CheckOptions, ContextReader, Moment, Proposal, read_now
from jevact_dsl.gate.state.settling import settle, settle_without_a_store
from jevact_dsl.gate.telemetry import check_span, describe, trace_ids
from jevact_dsl.judge import Judge, Reply
from jevact_dsl.judge.reading import StateWriter
from jevact_dsl.judge.tuning import Tuning
from jevact_dsl.language import Policy, Situation

if TYPE_CHECKING:
    from opentelemetry.trace import Span

    from jevact_dsl.gate.audit import Audit
    from jevact_dsl.gate.state.memory import Memory, Recalled
    from jevact_dsl.judge.workers import Workers
    from jevact_dsl.store import Store

logger = logging.getLogger(__name__)


@dataclass(slots=True)
class Checked:
    """A decision, with what it was about."""

    decision: Decision
    proposal: Proposal
    is_released: bool = False
    """Whether only checks that are `releasable` block it."""
    span: "Span | None" = None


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
    audit: "Audit | None"
    memory: "Memory | None"
    on_hold: Callable[[Hold], object] | None
    conversations: ConversationCache = field(default_factory=ConversationCache)

    def __post_init__(self) -> None:
        self._context = ContextReader(self.policy)
        self._accepted_limits = self._limits()
        self._judge = self._consultant(self.judge)
        self._reviewer = self._judge if self.reviewer is self.judge else self._consultant(self.reviewer)
        scopes = self.policy.scopes
        if self.policy.reviewed_tools and self.reviewer is self.judge:
            scopes.add("all")
        self._prefetcher = Prefetcher(scopes, self.judge, self._judge.writer)

    def _consultant(self, judge: Judge) -> Consultant:
        return Consultant(judge, StateWriter(self.policy.text, self.policy.zone, judge))

    @property
    def store(self) -> "Store | None":
        return self.memory.store if self.memory else None

    @property
    def cutoffs(self) -> Cutoffs:
        return Cutoffs(self.tuning, self.policy.spec.threshold, self.judge.thresholds)

    def _limits(self) -> list[object]:
        return [(j.scopes, j.thresholds, j.context_tokens, j.one_request) for j in (self.judge, self.reviewer)]

    def _attempts(self) -> Iterator[None]:
        """Once, and again if a judge has changed meanwhile, as one does whose server was down when it was made."""
        for _ in range(2):
            if (limits := self._limits()) != self._accepted_limits:
                self._require_able_judges()
                self._accepted_limits = limits
            yield
            if self._limits() == limits:
                return

    def _require_able_judges(self) -> None:
        try:
            require_answers(self.policy, self.judge, self.cutoffs)
            require_opinions(self.policy, self.reviewer)
        except EngineError as error:
            if not self.shadow:
                raise
            logger.error("%s. In shadow, the checks go on without them", error)

    def decide(self, given: Sequence[Any] | Conversation, options: CheckOptions) -> Checked:
        with check_span(options.traceparent) as span:
            started = time.perf_counter()
            conversation = self._read(given)
            recalled = self._recall(conversation, options)
            for _ in self._attempts():
                deciding = self._begin(conversation, recalled, options, started)
                while requests := deciding.next_requests():
                    deciding.receive(self._ask_all(requests))
            checked = self._settle(deciding, recalled, span)
            describe(span, checked.decision, self.policy, self.judge.name)
        return checked

    async def adecide(self, given: Sequence[Any] | Conversation, options: CheckOptions) -> Checked:
        import asyncio

        with check_span(options.traceparent) as span:
            started = time.perf_counter()
            conversation, recalled = self._read(given), None
            if self.store and options.conversation_id:
                recalled = await asyncio.to_thread(self._recall, conversation, options)
            for _ in self._attempts():
                deciding = self._begin(conversation, recalled, options, started)
                # Fitting a state to the context counts its tokens, which would hold up the event loop.
                is_quick = self.judge.context_tokens is None and self.reviewer.context_tokens is None
                prepare = deciding.next_requests
                while requests := prepare() if is_quick else await asyncio.to_thread(prepare):
                    deciding.receive(await asyncio.gather(*map(_aask, requests)))
            if self.store and (recalled or deciding.results.calls or deciding.results.needs_the_store):
                checked = await asyncio.to_thread(self._settle, deciding, recalled, span)
            else:
                checked = self._settle(deciding, recalled, span)
            describe(span, checked.decision, self.policy, self.judge.name)
        return checked

    def _read(self, given: Sequence[Any] | Conversation) -> Conversation:
        conversation = given if isinstance(given, Conversation) else self.conversations.read(given)
        self._require_tools()
        if not conversation.turns or conversation.turns[-1].role != "agent":
            found = f"it is from the {conversation.turns[-1].role}" if conversation.turns else "there are no messages"
            raise InputError(f"the last message must be the agent's proposal, but {found}")
        return conversation

    def _recall(self, conversation: Conversation, options: CheckOptions) -> "Recalled | StoreError | None":
        if self.memory is None or options.conversation_id is None:
            return None
        try:
            return self.memory.recall(options.conversation_id, conversation)
        except StoreError as error:
            return error

    def _begin(
        self, given: Conversation, recalled: "Recalled | StoreError | None", options: CheckOptions, started: float
    ) -> Deciding:
        if isinstance(options.only, int) and not 0 <= options.only < len(given.turns[-1].calls):
            raise InputError(f"the last message has no call at position {options.only}")
        if recalled is None or isinstance(recalled, StoreError):
            proposal = self.proposal(given, given, options)
        else:
            proposal = self.proposal(recalled.whole, recalled.for_the_judge, options)
        return Deciding(proposal, JudgeRequests(proposal, self._judge, self._reviewer), started)

    def proposal(self, whole: Conversation, for_the_judge: Conversation, options: CheckOptions) -> Proposal:
        zone, opinion = self.policy.zone, self.policy.spec.second_opinion
        facts, problems = self._context.read(options.context)
        wants_opinion = opinion and self.arm.name == "full" and (options.may_advise or opinion.on_flag != "advise")
        return Proposal(
            self.policy,
            Situation(whole, read_now(options.now, zone), zone, facts),
            self.cutoffs,
            self.judge.scopes,
            self.reviewer.scopes if wants_opinion else None,
            for_the_judge,
            options,
            problems,
            only_judged_rules=self.arm.name == "questions",
            shadow=self.shadow,
        )

    def _settle(self, deciding: Deciding, recalled: "Recalled | StoreError | None", span: "Span | None") -> Checked:
        proposal = deciding.proposal
        if self.memory is None:
            results = settle_without_a_store(proposal, deciding.results)
        elif isinstance(recalled, StoreError):
            results = deciding.without_the_store(recalled)
        else:
            try:
                results = settle(proposal, deciding.results, self.memory, recalled)
            except StoreError as error:
                results = deciding.without_the_store(error)
        # At once, since a hold that is stored would not be new again if the caller were cancelled before this.
        self._notify(results.new_holds)
        is_released = bool(results.waived) and not results.violations
        return Checked(self.in_shadow(deciding.decision(results)), proposal, is_released, span)

    def _notify(self, holds: Sequence[Hold]) -> None:
        if self.on_hold is None:
            return
        for hold in holds:
            try:
                self.on_hold(hold)
            except Exception:
                # The hold stands, and the user should hear that the call is waiting.
                logger.exception("`on_hold` failed, so nobody may have been told of %s", hold.id)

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

    def report(self, checked: Checked, attempt: Attempt | None = None) -> Decision:
        """Logs the decision, which gives it its id."""
        decision = checked.decision
        if self.audit is None:
            return decision
        trace = trace_ids(checked.span, checked.proposal.options.traceparent)
        return self.audit.keep(decision, checked.proposal, self.judge.name, trace, attempt)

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
        said = [turn.text for turn in proposed if turn.role == "agent" and turn.text]
        if said and self.policy.replies:
            # A proposal may be several messages, and all of their text reaches the user.
            whole = replace(turns[-1], text="\n".join([*said, turns[-1].text]), memo={})
            return Conversation((*turns[:-1], whole))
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
