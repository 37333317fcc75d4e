"""What the report shows of one run."""

from dataclasses import dataclass

from jevact_dsl.evaluation.replay.tally import Meaning
from jevact_dsl.evaluation.report.outline import TraceRow

_WORST_FIRST = ("wrongly_blocked", "caught", "unscored")


@dataclass(frozen=True, slots=True)
class Line:
    """A text, call or result of the conversation."""

    role: str
    message: int
    text: str
    tool: str | None = None
    is_blocked: bool = False


@dataclass(frozen=True, slots=True)
class Reason:
    """One rule that spoke against a call."""

    rule: str
    is_step: bool
    """A step is opened by an expression that is true, where a rule is failed by one that is false."""
    by: str
    in_shadow: bool
    is_advice: bool
    message: str
    source: str | None
    trace: TraceRow | None
    asked: dict[str, str]
    """The questions that failed it, as they were put, with their answers."""


@dataclass(frozen=True, slots=True)
class Block:
    """A call or text that was blocked or advised against, with the reasons."""

    tool: str
    label: str | None
    kind: Meaning
    keys: list[str]
    reasons: list[Reason]
    answers: dict[str, str]
    facts: dict[str, str]

    @property
    def in_shadow(self) -> bool:
        return all(reason.in_shadow for reason in self.reasons)

    @property
    def is_advice(self) -> bool:
        return any(reason.is_advice for reason in self.reasons)

    @property
    def rests_on_other_answers(self) -> bool:
        """A checklist step is opened by several answers together."""
        return any(reason.by == "judge" and not reason.asked for reason in self.reasons)

    @property
    def rank(self) -> tuple[bool, bool, int]:
        return self.in_shadow, self.is_advice, _WORST_FIRST.index(self.kind)


@dataclass(frozen=True, slots=True)
class Scene:
    """One proposal, with the turns since the scene before it and the results that it got."""

    left_out: int
    earlier: list[Line]
    lines: list[Line]
    blocks: list[Block]


@dataclass(frozen=True, slots=True)
class Story:
    """One run, as the scenes in which the gate stepped in."""

    about: list[str]
    scenes: list[Scene]

    @property
    def blocks(self) -> list[Block]:
        return [block for scene in self.scenes for block in scene.blocks]

    @property
    def worst(self) -> Block:
        return min(self.blocks, key=lambda block: block.rank)

    @property
    def rules(self) -> list[str]:
        return list(dict.fromkeys(reason.rule for block in (self.worst, *self.blocks) for reason in block.reasons))
