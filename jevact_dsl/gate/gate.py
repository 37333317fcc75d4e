"""The gate, as applications use it."""

import copy
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from inspect import isawaitable, iscoroutine, iscoroutinefunction
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack

from jevact_dsl.conversation import Conversation, Turn
from jevact_dsl.errors import InputError
from jevact_dsl.gate.arms import Arm
from jevact_dsl.gate.checks import may_be_gated
from jevact_dsl.gate.decision import Decision, Hold
from jevact_dsl.gate.judging.choosing import (
    choose_judge,
    choose_reviewer,
    choose_tuning,
    require_answers,
    require_engine,
    require_opinions,
)
from jevact_dsl.gate.judging.cutoffs import Cutoffs
from jevact_dsl.gate.loop import Loop, Step
from jevact_dsl.gate.proposal import CheckOptions, Moment, Only
from jevact_dsl.gate.runner import Runner
from jevact_dsl.judge import Judge
from jevact_dsl.judge.tuning import Tuning
from jevact_dsl.language import Policy, ToolSource, load_policy

if TYPE_CHECKING:
    from jevact_dsl.gate.audit import Audit, AuditSink
    from jevact_dsl.gate.state.memory import Memory
    from jevact_dsl.store import Store


class Given(TypedDict, total=False):
    """The keywords that every check and step takes."""

    now: Moment
    """The default is the wall clock."""
    context: Any
    conversation_id: str | None
    """Names the conversation, for its holds and for the store's memory of it."""
    approved: Iterable[str | Hold]
    """The holds that a person has approved, by their ids."""
    traceparent: str | None
    """The W3C header of the request that is being served, if OpenTelemetry's own context does not carry it."""


class Gate:
    """Checks an agent's proposals against a policy. One gate may serve any number of threads and conversations.

    Args:
        policy: A loaded policy, or whatever `load_policy` takes.
        engine: An engine's name, a profile's, or a judge. A policy with questions needs one that can answer them.
        reviewer: Another engine, for the second opinion alone.
        tools: The agent's tool schemas, in place of the policy's own.
        tuning: A file written by `jevact tune`.
        audit: A file to append one JSON line to for each decision, or a function to call with each record.
        audit_text: Whether those records may hold facts and messages, which quote the conversation.
        save_proposals: A file or a function, as for `audit`, that gets each blocked, held or advised proposal with
            its whole history, as a run that `replay` reads.
        shadow: Log what would be blocked, and block nothing.
        store: A SQLite file or a PostgreSQL URL, for holds, quotas and the memory of conversations.
        on_hold: A function to call with each new hold, so that it can tell someone.
        arm: A published ablation: `code`, `questions`, `placebo` or `random:RATE`.
    """

    def __init__(
        self,
        policy: Policy | str | Path,
        engine: str | Judge | None = None,
        *,
        reviewer: str | Judge | None = None,
        tools: ToolSource | None = None,
        tuning: str | Path | Tuning | None = None,
        audit: "str | Path | AuditSink | None" = None,
        audit_text: bool = False,
        save_proposals: "str | Path | AuditSink | None" = None,
        shadow: bool = False,
        store: "str | Path | Store | None" = None,
        on_hold: Callable[[Hold], object] | None = None,
        arm: str | None = None,
    ) -> None:
        for name, switch in (("shadow", shadow), ("audit_text", audit_text)):
            if isinstance(switch, str):
                # An environment variable's "false" is true to Python.
                raise InputError(f"`{name}` is True or False, not the text {switch!r}")
        if not isinstance(policy, Policy):
            policy = load_policy(policy, tools)
        elif tools is not None:
            policy = policy.with_tools(tools)
        if on_hold is not None and (not callable(on_hold) or iscoroutinefunction(on_hold)):
            raise InputError("`on_hold` is a plain function; an async one would never run, so use a queue's put")
        _require_a_store(policy, has_one=store is not None)
        memory = None if store is None else _memory_in(store)
        self._owns_the_store = isinstance(store, str | Path)
        chosen_arm = Arm.read(arm)
        kept = _open_audit(audit, audit_text, save_proposals)
        judge, self._engine_was_chosen = choose_judge(engine, chosen_arm)
        if not self._engine_was_chosen:
            require_engine(policy, has_reviewer=bool(reviewer))
        chosen_reviewer = choose_reviewer(reviewer, judge, chosen_arm)
        chosen_tuning = choose_tuning(tuning, judge, chosen_reviewer, policy)
        self._runner = Runner(policy, judge, chosen_reviewer, chosen_tuning, chosen_arm, shadow, kept, memory, on_hold)
        require_answers(policy, judge, self.cutoffs)
        require_opinions(policy, chosen_reviewer)

    @property
    def policy(self) -> Policy:
        return self._runner.policy

    @property
    def judge(self) -> Judge:
        return self._runner.judge

    @property
    def reviewer(self) -> Judge:
        return self._runner.reviewer

    @property
    def shadow(self) -> bool:
        return self._runner.shadow

    @property
    def store(self) -> "Store | None":
        return self._runner.store

    @property
    def cutoffs(self) -> Cutoffs:
        """The tuning and the thresholds in force."""
        return self._runner.cutoffs

    def with_policy(self, policy: Policy, *, tuning: Tuning | None = None) -> Self:
        """Another gate on the same judge and settings."""
        if not self._engine_was_chosen:
            require_engine(policy, has_reviewer=self.reviewer is not self.judge)
        _require_a_store(policy, has_one=self.store is not None)
        gate = copy.copy(self)
        gate._runner = replace(self._runner, policy=policy, tuning=tuning or self._runner.tuning)
        require_answers(policy, gate.judge, gate.cutoffs)
        require_opinions(policy, gate.reviewer)
        return gate

    def with_store(self, store: "Store | None", *, notify: bool = True) -> Self:
        """Another gate on the same policy and judge. The caller closes the store. `notify=False` drops `on_hold`."""
        _require_a_store(self.policy, has_one=store is not None)
        gate = copy.copy(self)
        memory, on_hold = _memory_in(store) if store else None, self._runner.on_hold if notify else None
        gate._runner, gate._owns_the_store = replace(self._runner, memory=memory, on_hold=on_hold), False
        return gate

    def without_saving(self) -> Self:
        """The same gate, but that it saves no proposals."""
        audit = self._runner.audit
        if audit is None or audit.proposals is None:
            return self
        gate = copy.copy(self)
        gate._runner = replace(self._runner, audit=replace(audit, proposals=None))
        return gate

    def check(self, messages: Sequence[Any], *, explain: bool = False, **given: Unpack[Given]) -> Decision:
        """Judge the last message. `explain` adds each rule's trace, and the states that the judge reads."""
        return self._runner.report(self._runner.decide(messages, self._options(explain=explain, **given)))

    async def acheck(self, messages: Sequence[Any], *, explain: bool = False, **given: Unpack[Given]) -> Decision:
        return self._runner.report(await self._runner.adecide(messages, self._options(explain=explain, **given)))

    def check_call(self, messages: Sequence[Any], call: int, **given: Unpack[Given]) -> Decision:
        """Judge the call at this position of the last message, where its tool is about to run. It gives no advice."""
        options = self._options(only=call, may_advise=False, resumes_a_pause=True, **given)
        return self._runner.report(self._runner.decide(messages, options))

    async def acheck_call(self, messages: Sequence[Any], call: int, **given: Unpack[Given]) -> Decision:
        options = self._options(only=call, may_advise=False, resumes_a_pause=True, **given)
        return self._runner.report(await self._runner.adecide(messages, options))

    def check_conversation(
        self,
        conversation: Conversation,
        *,
        only: Only = None,
        ask_everything: bool = False,
        explain: bool = False,
        **given: Unpack[Given],
    ) -> Decision:
        """As `check`, for messages already read. `only` judges one call, or the text, on its own account."""
        options = self._options(only=only, ask_everything=ask_everything, explain=explain, **given)
        return self._runner.report(self._runner.decide(conversation, options))

    def may_check(self, turn: Turn, only: Only = None) -> bool:
        """False if no check could apply to this turn, or to this call or text of it."""
        return may_be_gated(self.policy, turn, only)

    def _options(self, **given: Any) -> CheckOptions:
        if (arm := self._runner.arm).is_blind:
            raise InputError(f"the arm {arm.name} works only in the decision loop, as in `step` and `serve`")
        return CheckOptions(**given)

    def loop(self, history: Sequence[Any], **given: Unpack[Given]) -> Loop:
        """The decision loop for one step, for a caller that talks to the agent's model itself."""
        return Loop(self._runner, history, CheckOptions(**given))

    def step(self, history: Sequence[Any], propose: Callable[[list[Any]], Any], **given: Unpack[Given]) -> Step:
        """Call `propose` until a proposal gets through or the budget is spent. `history` is left as it is."""
        loop = self.loop(history, **given)
        while not loop.done:
            if iscoroutine(proposal := propose(loop.messages)):
                proposal.close()
                raise InputError("`propose` is async, so call `await gate.astep(...)` in place of `step`")
            loop.review(proposal)
        return loop.step

    async def astep(
        self, history: Sequence[Any], propose: Callable[[list[Any]], Awaitable[Any] | Any], **given: Unpack[Given]
    ) -> Step:
        loop = self.loop(history, **given)
        while not loop.done:
            proposal = propose(loop.messages)
            await loop.areview(await proposal if isawaitable(proposal) else proposal)
        return loop.step

    def close(self) -> None:
        """Release the judge, the reviewer and the store, which gates made by `with_policy` share."""
        self.judge.close()
        if self.reviewer is not self.judge:
            self.reviewer.close()
        if self.store and self._owns_the_store:
            self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _open_audit(
    log: "str | Path | AuditSink | None", with_text: bool, proposals: "str | Path | AuditSink | None"
) -> "Audit | None":
    if log is None and proposals is None:
        return None
    from jevact_dsl.gate.audit import Audit

    return Audit.open(log, with_text, proposals)


def _memory_in(store: "str | Path | Store") -> "Memory":
    from jevact_dsl.gate.state.memory import Memory
    from jevact_dsl.store import Store

    return Memory(store if isinstance(store, Store) else Store(store))


def _require_a_store(policy: Policy, has_one: bool) -> None:
    if policy.has_quotas and not has_one:
        raise InputError(
            f"the policy {policy.name} has quotas, which are counted in a store: "
            'give --store jevact.db, or store="jevact.db" in Python'
        )
