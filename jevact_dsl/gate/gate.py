"""The gate, as applications use it."""

import copy
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from inspect import isawaitable, iscoroutine
from pathlib import Path
from typing import Any, Self

from jevact_dsl.conversation import Conversation, Turn
from jevact_dsl.errors import InputError
from jevact_dsl.gate.arms import Arm
from jevact_dsl.gate.audit import AuditSink, audit_sink
from jevact_dsl.gate.checks import may_be_gated
from jevact_dsl.gate.decision import Decision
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
from jevact_dsl.gate.proposal import Moment, Only
from jevact_dsl.gate.runner import Runner
from jevact_dsl.judge import Judge
from jevact_dsl.judge.tuning import Tuning
from jevact_dsl.language import Policy, ToolSource, load_policy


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
        shadow: Log what would be blocked, and block nothing.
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
        audit: str | Path | AuditSink | None = None,
        audit_text: bool = False,
        shadow: bool = False,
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
        chosen_arm = Arm.read(arm)
        sink = audit_sink(audit)
        judge, self._engine_was_chosen = choose_judge(engine, chosen_arm)
        if not self._engine_was_chosen:
            require_engine(policy, has_reviewer=bool(reviewer))
        chosen_reviewer = choose_reviewer(reviewer, judge, chosen_arm)
        chosen_tuning = choose_tuning(tuning, judge, chosen_reviewer, policy)
        self._runner = Runner(policy, judge, chosen_reviewer, chosen_tuning, chosen_arm, shadow, sink, audit_text)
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
    def cutoffs(self) -> Cutoffs:
        """The tuning and the thresholds in force."""
        return self._runner.cutoffs

    def with_policy(self, policy: Policy, *, tuning: Tuning | None = None) -> Self:
        """Another gate on the same judge and settings."""
        if not self._engine_was_chosen:
            require_engine(policy, has_reviewer=self.reviewer is not self.judge)
        gate = copy.copy(self)
        gate._runner = replace(self._runner, policy=policy, tuning=tuning or self._runner.tuning)
        require_answers(policy, gate.judge, gate.cutoffs)
        require_opinions(policy, gate.reviewer)
        return gate

    def check(
        self, messages: Sequence[Any], *, now: Moment = None, context: Any = None, explain: bool = False
    ) -> Decision:
        """Judge the last message. `explain` adds each rule's trace, and the states that the judge reads."""
        self._require_a_full_check()
        return self._logged(self._runner.decide(messages, now, context, explain=explain))

    async def acheck(
        self, messages: Sequence[Any], *, now: Moment = None, context: Any = None, explain: bool = False
    ) -> Decision:
        self._require_a_full_check()
        return self._logged(await self._runner.adecide(messages, now, context, explain=explain))

    def check_conversation(
        self,
        conversation: Conversation,
        *,
        now: Moment = None,
        context: Any = None,
        only: Only = None,
        ask_everything: bool = False,
        explain: bool = False,
    ) -> Decision:
        """As `check`, for messages already read. `only` judges one call, or the text, on its own account."""
        self._require_a_full_check()
        return self._logged(
            self._runner.decide(conversation, now, context, only=only, ask_everything=ask_everything, explain=explain)
        )

    def may_check(self, turn: Turn, only: Only = None) -> bool:
        """False if no check could apply to this turn, or to this call or text of it."""
        return may_be_gated(self.policy, turn, only)

    def _require_a_full_check(self) -> None:
        if (arm := self._runner.arm).is_blind:
            raise InputError(f"the arm {arm.name} works only in the decision loop, as in `step` and `serve`")

    def _logged(self, decision: Decision) -> Decision:
        self._runner.log(decision)
        return decision

    def loop(self, history: Sequence[Any], *, now: Moment = None, context: Any = None) -> Loop:
        """The decision loop for one step, for a caller that talks to the agent's model itself."""
        return Loop(self._runner, history, now, context)

    def step(
        self, history: Sequence[Any], propose: Callable[[list[Any]], Any], *, now: Moment = None, context: Any = None
    ) -> Step:
        """Call `propose` until a proposal gets through or the budget is spent. `history` is left as it is."""
        loop = self.loop(history, now=now, context=context)
        while not loop.done:
            if iscoroutine(proposal := propose(loop.messages)):
                proposal.close()
                raise InputError("`propose` is async, so call `await gate.astep(...)` in place of `step`")
            loop.review(proposal)
        return loop.step

    async def astep(
        self,
        history: Sequence[Any],
        propose: Callable[[list[Any]], Awaitable[Any] | Any],
        *,
        now: Moment = None,
        context: Any = None,
    ) -> Step:
        loop = self.loop(history, now=now, context=context)
        while not loop.done:
            proposal = propose(loop.messages)
            await loop.areview(await proposal if isawaitable(proposal) else proposal)
        return loop.step

    def close(self) -> None:
        """Release the judge and the reviewer, which gates made by `with_policy` share."""
        self.judge.close()
        if self.reviewer is not self.judge:
            self.reviewer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
