"""The gate, as applications use it."""

import copy
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from inspect import isawaitable, iscoroutine
from pathlib import Path
from typing import Any, Self

from jevact_dsl.conversation import Conversation, Turn
from jevact_dsl.errors import InputError
from jevact_dsl.gate.arms import Arm
from jevact_dsl.gate.audit import AuditSink, audit_sink
from jevact_dsl.gate.case import Only
from jevact_dsl.gate.checking import Checking
from jevact_dsl.gate.choosing import choose_judge, choose_tuning, require_answers, require_engine
from jevact_dsl.gate.decision import Decision
from jevact_dsl.gate.inputs import Moment
from jevact_dsl.gate.loop import Loop, Step
from jevact_dsl.gate.routing import Deciding, may_be_gated
from jevact_dsl.gate.weighing import Weighing
from jevact_dsl.judge import Judge
from jevact_dsl.judge.tuning import Tuning
from jevact_dsl.language.loading import load_policy
from jevact_dsl.language.policy import Policy, ToolSource


class Gate:
    """Checks an agent's proposals against a policy. One gate may serve any number of threads and conversations.

    Args:
        policy: A loaded policy, or whatever `load_policy` takes.
        engine: An engine's name, a profile's, or a judge. A policy with questions needs one that can answer them.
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
            require_engine(policy)
        chosen_tuning = choose_tuning(tuning, judge, policy)
        self._checking = Checking(policy, judge, chosen_tuning, chosen_arm, shadow, sink, audit_text)
        require_answers(policy, judge, self.weighing)

    @property
    def policy(self) -> Policy:
        return self._checking.policy

    @property
    def judge(self) -> Judge:
        return self._checking.judge

    @property
    def shadow(self) -> bool:
        return self._checking.shadow

    @property
    def weighing(self) -> Weighing:
        """The tuning and the thresholds in force."""
        return self._checking.weighing

    def with_policy(self, policy: Policy, *, tuning: Tuning | None = None) -> Self:
        """Another gate on the same judge and settings."""
        if not self._engine_was_chosen:
            require_engine(policy)
        gate = copy.copy(self)
        gate._checking = replace(self._checking, policy=policy, tuning=tuning or self._checking.tuning)
        require_answers(policy, gate.judge, gate.weighing)
        return gate

    def check(
        self, messages: Sequence[Any], *, now: Moment = None, context: Any = None, explain: bool = False
    ) -> Decision:
        """Judge the last message. `explain` adds each rule's trace, and the states that the judge reads."""
        return self._checking.run(self._deciding(messages, now, context, explain=explain))

    async def acheck(
        self, messages: Sequence[Any], *, now: Moment = None, context: Any = None, explain: bool = False
    ) -> Decision:
        return await self._checking.arun(self._deciding(messages, now, context, explain=explain))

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
        deciding = self._deciding(conversation, now, context, only=only, ask_everything=ask_everything, explain=explain)
        return self._checking.run(deciding)

    def routes(self, turn: Turn, only: Only = None) -> bool:
        """False if no check could apply to this turn, or to this call or text of it."""
        return may_be_gated(self.policy, turn, only)

    def _deciding(self, given: Sequence[Any] | Conversation, now: Moment, context: Any, **how: Any) -> Deciding:
        checking, started = self._checking, time.perf_counter()
        if checking.arm.is_blind:
            raise InputError(f"the arm {checking.arm.name} works only in the decision loop, as in `step` and `serve`")
        conversation = given if isinstance(given, Conversation) else checking.conversations.read(given)
        decision = checking.in_shadow((yield from checking.decide(conversation, now, context, started=started, **how)))
        checking.log(decision)
        return decision

    def loop(self, history: Sequence[Any], *, now: Moment = None, context: Any = None) -> Loop:
        """The decision loop for one step, for a caller that talks to the agent's model itself."""
        return Loop(self._checking, history, now, context)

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
        """Release the judge, which gates made by `with_policy` share."""
        self.judge.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
