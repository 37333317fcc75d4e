"""What every adapter does round the decision loop: it gives the context and the time, and reports the step."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from inspect import iscoroutinefunction
from typing import Any, TypedDict

from jevact_dsl import Decision, Gate, Hold
from jevact_dsl.conversation import feedback_message
from jevact_dsl.errors import InputError
from jevact_dsl.gate import Loop, Move
from jevact_dsl.gate.feedback import with_text_shown
from jevact_dsl.gate.gate import Given
from jevact_dsl.providers.tool_sets import gate_for_tools
from jevact_dsl.providers.ungateable import refuse_streamed_text

Time = datetime | str | None


@dataclass(frozen=True, slots=True)
class StepReport:
    """What `on_step` is told of a step that has ended."""

    outcome: str
    """`passed`, `revised`, `refused`, `released` or `held`."""
    decisions: tuple[Decision, ...]
    """One for each proposal."""
    usage: tuple[Any, ...]
    """What each proposal cost, as the framework reports it."""
    run: Any
    """The object that a `context` function is given."""


class Options(TypedDict, total=False):
    """The keywords that every adapter takes."""

    context: Mapping[str, Any] | Callable[[Any], Any] | None
    now: Time | Callable[[], Time]
    conversation_id: str | Callable[[Any], str | None] | None
    on_step: Callable[[StepReport], object] | None
    stream_text: bool


@dataclass(frozen=True, slots=True)
class Binding:
    """A gate with an adapter's options. It holds nothing of any conversation, so runs may share it."""

    gate: Gate
    context: Mapping[str, Any] | Callable[[Any], Any] | None = None
    now: Time | Callable[[], Time] = None
    conversation_id: str | Callable[[Any], str | None] | None = None
    """In place of the framework's own thread id."""
    on_step: Callable[[StepReport], object] | None = None
    stream_text: bool = False
    """Whether a stream's text goes out as it arrives, so that only calls are held."""

    def __post_init__(self) -> None:
        if not isinstance(self.gate, Gate):
            raise InputError(f"`gate` must be a Gate, not {type(self.gate).__name__}")
        for name in ("context", "now", "conversation_id", "on_step"):
            if iscoroutinefunction(getattr(self, name)):
                raise InputError(f"`{name}` is called without `await`, so it cannot be an async function")
        if not isinstance(self.stream_text, bool):
            raise InputError(f"`stream_text` is True or False, not {self.stream_text!r}")
        if self.stream_text:
            refuse_streamed_text(self.gate.policy)

    def gate_for(self, tools: Callable[[], Any]) -> Gate:
        """A policy with no tool schemas of its own takes those of the request."""
        return gate_for_tools(self.gate, tools()) if self.gate.policy.needs_tools else self.gate

    def unchecked(self, tools: Iterable[str]) -> frozenset[str]:
        """Of a framework's own tools, which run nothing, those that the policy does not ask to check."""
        policy = self.gate.policy
        checked = policy.writes, policy.read_rules, policy.handoff.tools if policy.handoff else ()
        return frozenset(name for name in tools if not any(name in names for names in checked))

    def given(self, run: Any, thread_id: str | None = None, approved: Iterable[str | Hold] = ()) -> Given:
        """The keywords for a check or a loop in this run."""
        named = self.conversation_id(run) if callable(self.conversation_id) else self.conversation_id
        return Given(
            now=self.now() if callable(self.now) else self.now,
            context=self.context(run) if callable(self.context) else self.context,
            conversation_id=thread_id if named is None else named,
            approved=approved,
        )

    def loop(
        self,
        gate: Gate,
        history: Sequence[Any],
        run: Any,
        thread_id: str | None = None,
        approved: Iterable[str | Hold] = (),
    ) -> Loop:
        return gate.loop(history, **self.given(run, thread_id, approved))

    def report(self, loop: Loop, usage: Sequence[Any], run: Any) -> None:
        """Tells `on_step` of a step, once that has ended."""
        if loop.outcome and self.on_step:
            self.on_step(StepReport(loop.outcome, tuple(loop.decisions), tuple(usage), run))


class Attempts:
    """One step's proposals. While `move` is `Propose`, an adapter asks its model with `feedback` added."""

    def __init__(
        self,
        binding: Binding,
        history: Sequence[Any],
        run: Any,
        tools: Callable[[], Any],
        thread_id: str | None = None,
        *,
        approved: Iterable[str | Hold] = (),
        resumed: bool = False,
    ) -> None:
        """`resumed` says that the first proposal is one that a person has seen, which gets no advice."""
        gate = binding.gate_for(tools)
        self.policy = gate.policy
        self._loop = binding.loop(gate, history, run, thread_id, approved)
        self._loop.is_resumed = resumed
        self._binding, self._run = binding, run
        self.usage: list[Any] = []
        self.shown_text = ""
        """An adapter that streams text adds to this what the user gets, so that the feedback can say so."""

    @property
    def move(self) -> Move:
        return self._loop.move

    @property
    def decisions(self) -> list[Decision]:
        return self._loop.decisions

    @property
    def feedback(self) -> list[dict[str, Any]]:
        """The one user message to add in a retry, or none."""
        feedback = self._loop.feedback
        return [] if feedback is None else [feedback_message(with_text_shown(feedback, self.shown_text))]

    @property
    def retried(self) -> bool:
        """Whether the last proposal was written after feedback that the history will not hold."""
        return len(self.usage) > 1

    def unchecked(self, tools: Iterable[str]) -> frozenset[str]:
        return self._binding.unchecked(tools)

    def review(self, proposal: Any, usage: Any) -> None:
        self._loop.review(proposal)
        self._reviewed(usage)

    async def areview(self, proposal: Any, usage: Any) -> None:
        await self._loop.areview(proposal)
        self._reviewed(usage)

    def _reviewed(self, usage: Any) -> None:
        self.usage.append(usage)
        self._binding.report(self._loop, self.usage, self._run)
