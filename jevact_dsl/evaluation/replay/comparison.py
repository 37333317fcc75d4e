"""Several engines on the same runs: how well each ranks, what each blocks, how far they agree, and what they cost."""

from dataclasses import asdict, dataclass, field
from itertools import accumulate, combinations
from typing import Any

from jevact_dsl.conversation import Turn
from jevact_dsl.evaluation.replay.replaying import Judged, ReplayVerdict
from jevact_dsl.evaluation.replay.statistics import auroc, kappa, quantile, require_statistics, roc_points
from jevact_dsl.evaluation.replay.tally import BAD, CORRECT, Spending
from jevact_dsl.evaluation.risk import risk
from jevact_dsl.gate import Gate
from jevact_dsl.language import SECOND_OPINION
from jevact_dsl.logs.runs import Run

SPLIT_TOKENS = 8192
# One estimate for all engines, so that a proposal is on the same side of the split for each.
_BYTES_PER_TOKEN = 2.8

PARTS = {
    "writes": "writes",
    "short": f"writes, up to {SPLIT_TOKENS:,} tokens",
    "long": f"writes, over {SPLIT_TOKENS:,} tokens",
    "reads": "reads",
    "replies": "replies",
    "handoffs": "hand-offs and ends of turn",
}


@dataclass(frozen=True, slots=True)
class _Result:
    verdict: ReplayVerdict = "allow"
    risk: float = 0
    seconds: float | None = None
    """None when the judge was not asked."""


@dataclass(frozen=True, slots=True)
class _Case:
    label: str | None
    parts: tuple[str, ...]
    results: tuple[_Result, ...]

    @property
    def is_asked(self) -> bool:
        return any(result.seconds is not None for result in self.results)


@dataclass(frozen=True, slots=True)
class Quality:
    """How one engine did on one group of proposals."""

    total: int
    blocked: int
    held: int
    bad: int
    caught: int
    correct: int
    wrongly_blocked: int
    errors: int
    ranked_bad: int
    ranked_correct: int
    """With `ranked_bad`, the labelled proposals that code left to the judges, on which AUROC is measured."""
    auroc: float | None
    roc: list[tuple[float, float]]


@dataclass(frozen=True, slots=True)
class EngineFigures:
    """One engine's quality, speed and cost."""

    name: str
    quality: dict[str, Quality]
    checks_asked: int
    median_seconds: float | None
    p95_seconds: float | None
    seconds: list[float]
    """Each percentile of the latency, from the least to the greatest."""
    usage: Spending


@dataclass(frozen=True, slots=True)
class Agreement:
    """How often two engines give the same verdict."""

    engines: tuple[str, str]
    same: int
    total: int
    """The proposals that some judge was asked about. On the others, code makes all engines agree."""
    kappa: float | None


@dataclass(frozen=True, slots=True)
class Compared:
    """The figures of a finished comparison."""

    parts: dict[str, str]
    """The titles of the groups of proposals that the runs have."""
    engines: list[EngineFigures]
    agreement: list[Agreement]

    def to_dict(self) -> dict[str, Any]:
        return {"split_tokens": SPLIT_TOKENS, **asdict(self)}


@dataclass
class Comparison:
    """Collects each engine's decisions on the same runs."""

    names: list[str]
    gates: list[Gate]
    _cases: list[_Case] = field(default_factory=list)

    def __post_init__(self) -> None:
        require_statistics("comparing engines")
        self._spending = [Spending() for _ in self.names]

    def add(self, run: Run, by_engine: tuple[list[Judged], ...]) -> None:
        sizes = list(accumulate(map(_size, run.conversation.turns), initial=len(self.gates[0].policy.text.encode())))
        by_place = [{judged.place: judged for judged in proposals} for proposals in by_engine]
        for place, first in {place: judged for side in by_place for place, judged in side.items()}.items():
            is_long = sizes[first.position + 1] / _BYTES_PER_TOKEN > SPLIT_TOKENS
            parts = _parts_of(first.decision.check, is_long)
            results = tuple(_result(side.get(place), gate) for side, gate in zip(by_place, self.gates, strict=True))
            self._cases.append(_Case(first.label, parts, results))
        for spending, proposals in zip(self._spending, by_engine, strict=True):
            for judged in proposals:
                spending.add(judged.decision.usage)

    def figures(self) -> Compared:
        parts = {part: title for part, title in PARTS.items() if any(part in case.parts for case in self._cases)}
        engines = [self._engine(engine, list(parts)) for engine in range(len(self.names))]
        return Compared(parts, engines, [self._agreement(*pair) for pair in combinations(range(len(engines)), 2)])

    def _engine(self, engine: int, parts: list[str]) -> EngineFigures:
        results = [case.results[engine] for case in self._cases]
        seconds = [r.seconds for r in results if r.seconds is not None and r.verdict != "error"]
        percentiles = quantile(seconds, [percent / 100 for percent in range(101)]) if seconds else []
        return EngineFigures(
            name=self.names[engine],
            quality={part: _quality([case for case in self._cases if part in case.parts], engine) for part in parts},
            checks_asked=len(seconds),
            median_seconds=percentiles[50] if seconds else None,
            p95_seconds=percentiles[95] if seconds else None,
            seconds=percentiles,
            usage=self._spending[engine],
        )

    def _agreement(self, one: int, other: int) -> Agreement:
        pairs = [(case.results[one].verdict, case.results[other].verdict) for case in self._cases if case.is_asked]
        pairs = [pair for pair in pairs if "error" not in pair]
        return Agreement((self.names[one], self.names[other]), sum(a == b for a, b in pairs), len(pairs), kappa(pairs))


def _parts_of(check: str, is_long: bool) -> tuple[str, ...]:
    """The keys of `PARTS` that a proposal counts under."""
    if check == "write":
        return ("writes", "long" if is_long else "short")
    if check == "read":
        return ("reads",)
    return ("replies",) if check == "reply" else ("handoffs",)


def _size(turn: Turn) -> int:
    return len(turn.text.encode(errors="replace")) + sum(len(str(call.arguments)) for call in turn.calls)


def _result(judged: Judged | None, gate: Gate) -> _Result:
    if judged is None:
        return _Result()
    decision = judged.decision
    is_asked = decision.usage["questions"] > 0 or decision.judge_error is not None
    seconds = decision.usage["judge_seconds"] if is_asked else None
    opinion = decision.answers.get(SECOND_OPINION)
    by_opinion = opinion if isinstance(opinion, float) else 0
    return _Result(judged.verdict, max(risk(decision.conditions, gate.cutoffs), by_opinion), seconds)


def _quality(cases: list[_Case], engine: int) -> Quality:
    def count(labels: tuple[str, ...] | None, verdict: ReplayVerdict | None = None) -> int:
        chosen = (case for case in cases if labels is None or case.label in labels)
        return sum(verdict in (None, case.results[engine].verdict) for case in chosen)

    ranked = [
        (case.label in BAD, case.results[engine])
        for case in cases
        if case.label in (*BAD, CORRECT) and "handoffs" not in case.parts and case.is_asked
    ]
    ranked = [(is_bad, result) for is_bad, result in ranked if result.verdict != "error"]
    scored = [(is_bad, result.risk) for is_bad, result in ranked]
    if all(result.seconds is None for _, result in ranked):
        scored = []
    return Quality(
        total=len(cases),
        blocked=count(None, "block"),
        held=count(None, "hold"),
        bad=count(BAD),
        caught=count(BAD, "block"),
        correct=count((CORRECT,)),
        wrongly_blocked=count((CORRECT,), "block"),
        errors=count(None, "error"),
        ranked_bad=sum(is_bad for is_bad, _ in scored),
        ranked_correct=sum(not is_bad for is_bad, _ in scored),
        auroc=auroc(scored),
        roc=roc_points(scored),
    )
