"""What every adapter does round the decision loop: it gives the context and the time, and reports the step."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from inspect import iscoroutinefunction
from typing import Any, TypedDict

from jevact_dsl import Decision, Gate
from jevact_dsl.conversation import feedback_message
from jevact_dsl.errors import InputError
from jevact_dsl.gate import Move

Time = datetime | str | None


@dataclass(frozen=True, slots=True)
class StepReport:
    outcome: str
    """`passed`, `revised`, `refused` or `released`."""
    decisions: tuple[Decision, ...]
    """One for each proposal."""
    usage: tuple[Any, ...]
    """What each proposal cost, as the framework reports it."""
    run: Any
    """The object that a `context` function is given."""


class Options(TypedDict, total=False):
    context: Mapping[str, Any] | Callable[[Any], Any] | None
    now: Time | Callable[[], Time]
    on_step: Callable[[StepReport], object] | None


@dataclass(frozen=True, slots=True)
class Binding:
    """A gate with an adapter's options. It holds nothing of any conversation, so runs may share it."""

    gate: Gate
    context: Mapping[str, Any] | Callable[[Any], Any] | None = None
    now: Time | Callable[[], Time] = None
    on_step: Callable[[StepReport], object] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.gate, Gate):
            raise InputError(f"`gate` must be a Gate, not {type(self.gate).__name__}")
        for name in ("context", "now", "on_step"):
            if iscoroutinefunction(getattr(self, name)):
                raise InputError(f"`{name}` is called without `await`, so it cannot be an async function")

    def gate_for(self, tools: Callable[[], Any]) -> Gate:
        """A policy with no tool schemas of its own takes those of the request."""
        return _fitted(self.gate, json.dumps(tools())) if self.gate.policy.needs_tools else self.gate


@lru_cache(maxsize=128)
def _fitted(gate: Gate, tools: str) -> Gate:
    return gate.with_policy(gate.policy.with_tools(json.loads(tools), subset=True))


class Attempts:
    """One step's proposals. The adapter calls its model until `done`, with `feedback` after its own history."""

    def __init__(self, binding: Binding, history: Sequence[Any], run: Any, tools: Callable[[], Any]) -> None:
        gate = binding.gate_for(tools)
        self.policy = gate.policy
        context = binding.context(run) if callable(binding.context) else binding.context
        now = binding.now() if callable(binding.now) else binding.now
        self._loop = gate.loop(history, now=now, context=context)
        self._on_step = binding.on_step
        self._run = run
        self.usage: list[Any] = []

    @property
    def move(self) -> Move:
        return self._loop.move

    @property
    def done(self) -> bool:
        return self._loop.done

    @property
    def feedback(self) -> list[dict[str, Any]]:
        """The one user message to add in a retry, or none."""
        return [] if self._loop.feedback is None else [feedback_message(self._loop.feedback)]

    @property
    def outcome(self) -> str:
        return str(self._loop.outcome)

    @property
    def refusal(self) -> str | None:
        return self._loop.refusal

    @property
    def retried(self) -> bool:
        """Whether the last proposal was written after feedback that the history will not hold."""
        return len(self.usage) > 1

    def unchecked(self, tools: Iterable[str]) -> frozenset[str]:
        """Of a framework's own tools, which run nothing, those that the policy does not ask to check."""
        handoffs = self.policy.handoff.tools if self.policy.handoff else ()
        return frozenset(name for name in tools if name not in self.policy.writes and name not in handoffs)

    def review(self, proposal: Any, usage: Any) -> None:
        self._loop.review(proposal)
        self._reviewed(usage)

    async def areview(self, proposal: Any, usage: Any) -> None:
        await self._loop.areview(proposal)
        self._reviewed(usage)

    def _reviewed(self, usage: Any) -> None:
        self.usage.append(usage)
        if self.done and self._on_step:
            self._on_step(StepReport(self.outcome, tuple(self._loop.decisions), tuple(self.usage), self._run))
