"""Judging every proposal in recorded runs, each with the history as it was recorded."""

import heapq
import random
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, Literal

from jevact_dsl.conversation import ToolCall, Turn
from jevact_dsl.evaluation.replay.ids import decision_id
from jevact_dsl.gate import Decision, Gate, Violation
from jevact_dsl.gate.checks import JUDGE_FAILED
from jevact_dsl.gate.proposal import Moment, Only, read_now
from jevact_dsl.language import Policy, to_time
from jevact_dsl.logs.runs import Problem, Run, place_of, read_runs
from jevact_dsl.testing import ScriptedJudge

DECISIONS_FORMAT = 1

ReplayVerdict = Literal["allow", "block", "hold", "error"]
Outcome = Literal["blocked", "held", "error", "advised", "shadow", "allowed"]
"""What became of a proposal. With `shadow` it went through, and only rules in shadow spoke against it."""

# Stands in for the clock only where nothing reads it.
_ANY_TIME = datetime(2000, 1, 1)


@dataclass(frozen=True, slots=True)
class Judged:
    """One gated call, or one text, and the decision on it alone."""

    run: Run
    position: int
    """The index of the proposal's turn in `run.conversation.turns`."""
    call: ToolCall | None
    """None for a text."""
    decision: Decision
    now: datetime

    @property
    def id(self) -> str:
        """It names this call or text under any policy, and wherever its run is kept."""
        return decision_id(self.run, self.position, self.call)

    @property
    def turn(self) -> Turn:
        return self.run.conversation.turns[self.position]

    @property
    def place(self) -> tuple[int, int | None]:
        return place_of(self.turn, self.call)

    @property
    def tool(self) -> str | None:
        return None if self.call is None else self.call.name

    @property
    def label(self) -> str | None:
        return self.run.label_of(self.turn, self.call)

    @property
    def violations(self) -> list[Violation]:
        """Why the policy blocks it. The gate also blocks when its judge fails, but that says nothing of the call."""
        return [v for v in self.decision.violations if (v.by, v.rule) != ("gate", JUDGE_FAILED)]

    @property
    def holds(self) -> list[Violation]:
        """The rules for which it would wait for a person."""
        return [Violation(h.rule, h.tool, h.call, "code", h.message) for h in getattr(self.decision, "holds", ())]

    @property
    def flags(self) -> list[Violation]:
        """Everything that was said against it: violations, holds, advice, then what only shadow rules found."""
        return [*self.violations, *self.holds, *self.decision.advised, *self.decision.shadow]

    @property
    def verdict(self) -> ReplayVerdict:
        if self.violations:
            return "block"
        if self.holds:
            return "hold"
        return "allow" if self.decision.judge_error is None else "error"

    @property
    def outcome(self) -> Outcome:
        match self.verdict:
            case "block":
                return "blocked"
            case "hold":
                return "held"
            case "error":
                return "error"
        if self.decision.advised:
            return "advised"
        return "shadow" if self.decision.shadow else "allowed"

    def explained(self, policy: Policy) -> Decision:
        """The check again, with traces, and without the judge. Explaining every check would be quadratic in a run."""
        with Gate(policy, ScriptedJudge(self.decision.answers)) as gate:
            return _check(gate, self.run, self.position, self.call, self.now, explain=True)

    def identity(self) -> dict[str, Any]:
        message, call = self.place
        place = {"run": self.run.id, "message": message, "call": call}
        return {**place, "tool": self.tool, "label": self.label, "id": self.id}

    def to_dict(self) -> dict[str, Any]:
        """A line of `--decisions`."""
        decision, (_, call) = self.decision.to_dict(), self.place
        return {
            "version": DECISIONS_FORMAT,
            **self.identity(),
            "check": self.decision.check,
            "verdict": self.verdict,
            "violations": [{**v, "call": call} for v in decision["violations"] if self.verdict == "block"],
            "holds": [{**asdict(hold), "call": call} for hold in self.holds],
            "shadow": [{**v, "call": call} for v in decision["shadow"]],
            "advised": [{**v, "call": call} for v in decision["advised"]],
            "unknown": [{"rule": unknown.rule, "why": unknown.why} for unknown in self.decision.unknown],
            "answers": decision["answers"],
            "judge_error": self.decision.judge_error,
        }


@dataclass(frozen=True, slots=True)
class Replayed:
    """One run, with the decisions on its proposals."""

    run: Run
    by_gate: tuple[list[Judged], ...]
    """For each gate, what it judged, in the run's order."""


@dataclass(frozen=True, slots=True)
class Unfit(Problem):
    """A readable run that lacks what the policy needs. One cause usually holds for a whole log."""


class _UnfitError(Exception):
    pass


def replay(gate: Gate, paths: Iterable[str | Path], *, now: Moment = None) -> Iterator[Judged | Problem]:
    """Each gated call and text in the logs, with a Problem in the place of each run that cannot be used.

    `now` is the time for every run. Without it, the logs must say when each run took place.
    """
    for found in replay_runs([gate], read_runs(paths), now=now):
        yield from [found] if isinstance(found, Problem) else found.by_gate[0]


def replay_runs(
    gates: Sequence[Gate],
    runs: Iterable[Run | Problem],
    *,
    now: Moment = None,
    jobs: int = 1,
    ask_everything: bool = False,
) -> Iterator[Replayed | Problem]:
    """Each run under each gate, in order. `jobs` runs are judged at a time."""
    clock = None if now is None else read_now(now, gates[0].policy.zone)
    stop = threading.Event()
    judge = partial(_replay_run, gates, clock, ask_everything, stop)
    return map(judge, runs) if jobs == 1 else _side_by_side(judge, runs, jobs, stop)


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


def _replay_run(
    gates: Sequence[Gate], now: datetime | None, ask_everything: bool, stop: threading.Event, run: Run | Problem
) -> Replayed | Problem:
    if isinstance(run, Problem):
        return run
    try:
        return Replayed(run, tuple(list(_judge_run(gate, run, now, ask_everything, stop)) for gate in gates))
    except _UnfitError as error:
        return Unfit(run.origin, None, str(error))


def _judge_run(
    gate: Gate, run: Run, now: datetime | None, ask_everything: bool, stop: threading.Event
) -> Iterator[Judged]:
    if now is None and run.conversation.turns:
        # Otherwise a log with no times would still give figures, from just the runs that gate nothing.
        _logged_time(gate, run, run.conversation.turns[0])
    for position, turn in enumerate(run.conversation.turns):
        for call in (None, *turn.calls) if turn.role == "agent" else ():
            if stop.is_set():
                return
            if not gate.may_check(turn, _only(call)):
                continue
            time = now or _logged_time(gate, run, turn)
            decision = _check(gate, run, position, call, time, ask_everything=ask_everything)
            if any((v.by, v.rule) == ("gate", "context") for v in decision.violations):
                raise _UnfitError("the run's `context` is missing, or not of the shape that the policy declares")
            if decision.check != "none":
                yield Judged(run, position, call, decision, time)


def _check(gate: Gate, run: Run, position: int, call: ToolCall | None, now: datetime, **how: bool) -> Decision:
    history = run.conversation.through(position)
    return gate.check_conversation(history, now=now, context=run.context, only=_only(call), **how)


def _only(call: ToolCall | None) -> Only:
    return "text" if call is None else call.index


def _logged_time(gate: Gate, run: Run, turn: Turn) -> datetime:
    policy = gate.policy
    is_judged = (policy.scopes and gate.judge.scopes) or (policy.reviewed_tools and "all" in gate.reviewer.scopes)
    if not policy.uses_clock and not is_judged:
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


def _side_by_side(
    judge: Callable[[Run | Problem], Replayed | Problem],
    runs: Iterable[Run | Problem],
    jobs: int,
    stop: threading.Event,
) -> Iterator[Replayed | Problem]:
    """When it is interrupted or closed, it waits for no run: each ends after the check that it is in."""
    from concurrent.futures import Future

    from jevact_dsl.judge.workers import Workers

    waiting: deque[Future[Replayed | Problem]] = deque()
    pool = Workers(jobs)
    try:
        for run in runs:
            waiting.append(pool.submit(judge, run))
            if len(waiting) > 2 * jobs:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        stop.set()
