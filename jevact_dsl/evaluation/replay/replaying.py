"""Judging every proposal in recorded runs, each with the history as it was recorded."""

import heapq
import math
import operator
import random
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, tzinfo
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from jevact_dsl.conversation import ToolCall, Turn
from jevact_dsl.evaluation.quota_use import QuotaUse, used_of
from jevact_dsl.evaluation.replay.judged import Judged, Outcome, Replayed, ReplayVerdict, part_of
from jevact_dsl.evaluation.replay.scheduling import side_by_side
from jevact_dsl.gate import Gate
from jevact_dsl.gate.proposal import Moment, read_now
from jevact_dsl.language import to_time
from jevact_dsl.logs.runs import Problem, Run, read_runs

if TYPE_CHECKING:
    from jevact_dsl.evaluation.replay.ordered_store import OrderedStore
    from jevact_dsl.store import Store

__all__ = ["Judged", "Outcome", "ReplayVerdict", "Replayed", "Unfit", "replay", "replay_runs", "sample_runs"]

# Stands in for the clock only where nothing reads it.
_ANY_TIME = datetime(2000, 1, 1)


@dataclass(frozen=True, slots=True)
class Unfit(Problem):
    """A readable run that lacks what the policy needs. One cause usually holds for a whole log."""


class _UnfitError(Exception):
    pass


def replay(
    gate: Gate, paths: Iterable[str | Path], *, now: Moment = None, context: Any = None
) -> Iterator[Judged | Problem]:
    """Each gated call and text in the logs, with a Problem in the place of each run that cannot be used.

    `now` is the time for every run. Without it, the logs must say when each run took place. `context` is for the runs
    that have none.
    """
    for found in replay_runs([gate], read_runs(paths), now=now, context=context):
        yield from [found] if isinstance(found, Problem) else found.by_gate[0]


def replay_runs(
    gates: Sequence[Gate],
    runs: Iterable[Run | Problem],
    *,
    now: Moment = None,
    context: Any = None,
    jobs: int = 1,
    ask_everything: bool = False,
) -> Iterator[Replayed | Problem]:
    """Each run under each gate, in order. `jobs` checks are made at a time.

    A gate's own store is left alone: its quotas are counted on a fresh one.
    """
    clock = None if now is None else read_now(now, gates[0].policy.zone)
    return _Replay(gates, clock, context, jobs, ask_everything).of(runs)


def sample_runs(runs: Iterable[Run | Problem], count: int, seed: int = 0) -> Iterator[Run | Problem]:
    """Every Problem, then `count` of the runs in their order. A larger sample with the same seed holds a smaller."""
    draws = random.Random(seed)
    kept: list[tuple[float, int, Run]] = []
    for number, run in enumerate(runs):
        if isinstance(run, Problem):
            yield run
        else:
            (heapq.heappush if len(kept) < count else heapq.heappushpop)(kept, (draws.random(), number, run))
    yield from (run for _, _, run in sorted(kept, key=lambda entry: entry[1]))


class _Proposal(NamedTuple):
    """A call or text that one of the gates may check."""

    gate: int
    position: int
    call: ToolCall | None
    now: datetime


@dataclass
class _Progress:
    """A run, with the decisions on its proposals so far."""

    run: Run
    proposals: list[_Proposal]
    judged: dict[int, Judged] = field(default_factory=dict)
    """By position in `proposals`."""
    unfit: Unfit | None = None
    calls_left: int = 0
    """Those that draw on a quota, and are yet to be judged."""


class _Step(NamedTuple):
    """Judging a proposal, or giving back what it reserved, at its place among the steps of all runs."""

    order: tuple[float, int, int, bool]
    progress: _Progress
    number: int
    use: QuotaUse
    gives_back: bool = False


class _Replay:
    def __init__(
        self, gates: Sequence[Gate], now: datetime | None, context: Any, jobs: int, ask_everything: bool
    ) -> None:
        self._now, self._context, self._jobs, self._ask_everything = now, context, jobs, ask_everything
        self._stop = threading.Event()
        # A gate that saved its blocks might add to the very file that is being read.
        self._gates = [_on_a_fresh_store(gate.without_saving()) for gate in gates]
        self._with_quotas = [{tool for tool, rules in gate.policy.writes.items() if rules.quotas} for gate in gates]

    def of(self, runs: Iterable[Run | Problem]) -> Iterator[Replayed | Problem]:
        """Any later run may hold an earlier call, so from the first that draws on a quota, all wait for the last."""
        waiting: deque[_Progress] = deque()
        for found in side_by_side(self._begin, runs, self._jobs, self._stop):
            if isinstance(found, Problem):
                yield found
            elif waiting or found.calls_left:
                waiting.append(found)
            else:
                yield self._finished(found)
        yield from self._in_order_of_time(waiting)

    def _begin(self, run: Run | Problem) -> _Progress | Problem:
        """Judges what depends on this run alone, which is all of it unless it draws on a quota."""
        if isinstance(run, Problem):
            return run
        try:
            progress = _Progress(run, list(self._proposals(run)))
        except _UnfitError as error:
            return Unfit(run.origin, None, str(error))
        for number, proposal in enumerate(progress.proposals):
            if self._draws_on_a_quota(proposal):
                progress.calls_left += 1
            else:
                self._judge(progress, number)
        return progress.unfit or progress

    def _proposals(self, run: Run) -> Iterator[_Proposal]:
        for number, gate in enumerate(self._gates):
            if self._now is None and run.conversation.turns:
                # Otherwise a log with no times would still give figures, from just the runs that gate nothing.
                _logged_time(gate, run, run.conversation.turns[0])
            turns = list(enumerate(run.conversation.turns))
            for position, turn in turns[-1:] if run.only_last else turns:
                for call in (None, *turn.calls) if turn.role == "agent" else ():
                    if gate.may_check(turn, part_of(call)):
                        yield _Proposal(number, position, call, self._now or _logged_time(gate, run, turn))

    def _draws_on_a_quota(self, proposal: _Proposal) -> bool:
        return proposal.call is not None and proposal.call.name in self._with_quotas[proposal.gate]

    def _context_of(self, run: Run) -> Any:
        return self._context if run.context is None else run.context

    def _judge(self, progress: _Progress, number: int) -> None:
        if progress.unfit or self._stop.is_set():
            return
        run, (gate, position, call, now) = progress.run, progress.proposals[number]
        context = self._context_of(run)
        decision = self._gates[gate].check_conversation(
            run.conversation.through(position),
            now=now,
            context=context,
            only=part_of(call),
            ask_everything=self._ask_everything,
        )
        # A saved proposal has the context that the gate had, so a block for the lack of it is a real one.
        if not run.only_last and any((v.by, v.rule) == ("gate", "context") for v in decision.violations):
            why = "the run's `context` is missing, or not of the shape that the policy declares"
            progress.unfit = Unfit(run.origin, None, f"{why}; give --context JSON" if context is None else why)
        elif decision.check != "none":
            progress.judged[number] = Judged(run, position, call, decision, now, context, self._gates[gate].cutoffs)

    def _finished(self, progress: _Progress) -> Replayed | Problem:
        by_gate: tuple[list[Judged], ...] = tuple([] for _ in self._gates)
        for number in sorted(progress.judged):
            by_gate[progress.proposals[number].gate].append(progress.judged[number])
        return progress.unfit or Replayed(progress.run, by_gate)

    def _in_order_of_time(self, waiting: deque[_Progress]) -> Iterator[Replayed | Problem]:
        """Conversations overlap, so it is the calls that are sorted, and not the runs."""
        steps = [step for place, progress in enumerate(waiting) for step in self._steps(progress, place)]
        steps.sort(key=lambda step: step.order)
        for step in side_by_side(operator.call, map(self._queued, steps), self._jobs, self._stop):
            if not step.gives_back:
                step.progress.calls_left -= 1
            while waiting and not waiting[0].calls_left:
                yield self._finished(waiting.popleft())

    def _steps(self, progress: _Progress, place: int) -> Iterator[_Step]:
        run = progress.run
        for number, (gate, position, call, now) in enumerate(progress.proposals):
            if call and self._draws_on_a_quota(progress.proposals[number]):
                policy = self._gates[gate].policy
                use = QuotaUse(policy, run.conversation, self._context_of(run))
                made = _seconds(run, position, policy.zone)
                yield _Step((made, place, position, False), progress, number, use)
                if (ended := use.ended_without_effect(position, call, now)) is not None:
                    order = max(made, _seconds(run, ended, policy.zone)), place, ended, True
                    yield _Step(order, progress, number, use, gives_back=True)

    def _queued(self, step: _Step) -> Callable[[], _Step]:
        store = cast("OrderedStore", self._gates[step.progress.proposals[step.number].gate].store)
        return store.queued(partial(self._give_back if step.gives_back else self._draw, step, store))

    def _draw(self, step: _Step, store: "Store") -> _Step:
        self._judge(step.progress, step.number)
        if (judged := step.progress.judged.get(step.number)) and judged.call:
            policy = self._gates[step.progress.proposals[step.number].gate].policy
            claims = step.use.claims(judged.position, judged.call, judged.now)
            own = {claim.quota.name: claim.amount for claim in claims} if judged.decision.reservations else {}
            used = {name: total - own.get(name, 0) for name, total in used_of(store, policy, claims).items()}
            step.progress.judged[step.number] = replace(judged, used=used)
        return step

    def _give_back(self, step: _Step, store: "Store") -> _Step:
        """The gate itself would do so only at the conversation's next check, and a log may end before that."""
        with store.transaction() as transaction:
            if judged := step.progress.judged.get(step.number):
                for reservation in judged.decision.reservations.values():
                    transaction.give_back(reservation)
        return step


def _on_a_fresh_store(gate: Gate) -> Gate:
    """Nobody is told of a hold on a call that is long past."""
    if not gate.policy.has_quotas:
        return gate.with_store(None, notify=False)
    from jevact_dsl.evaluation.replay.ordered_store import OrderedStore

    return gate.with_store(OrderedStore.temporary(), notify=False)


def _seconds(run: Run, position: int, zone: tzinfo) -> float:
    """The log's own time, which orders calls even under one `now` for all. Those without one come last."""
    logged = run.now_at(run.conversation.turns[position].message)
    try:
        return math.inf if logged is None else to_time(logged, zone).timestamp()
    except ValueError:
        return math.inf


def _logged_time(gate: Gate, run: Run, turn: Turn) -> datetime:
    policy = gate.policy
    is_judged = (policy.scopes and gate.judge.scopes) or (policy.reviewed_tools and "all" in gate.reviewer.scopes)
    if not (policy.uses_clock or is_judged):
        return _ANY_TIME
    logged = run.now_at(turn.message)
    if logged is None:
        raise _UnfitError(
            "the run does not say when it took place, and today's date would misjudge it; give --now TIME"
        )
    try:
        return to_time(logged, gate.policy.zone)
    except ValueError as error:
        raise _UnfitError(f"the run's time cannot be read, as {error}; correct it, or give --now TIME") from error
