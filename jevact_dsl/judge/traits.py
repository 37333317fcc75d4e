"""What the gate knows of a judge besides its answers, in a form that a file or a server can carry."""

from typing import Self

from pydantic import BaseModel, ConfigDict, PositiveInt, field_validator

from jevact_dsl.judge.protocol import Judge, Thresholds
from jevact_dsl.judge.state import Scope


class Traits(BaseModel):
    """The settings of a judge that decide what it is asked and how its answers are read."""

    model_config = ConfigDict(frozen=True)

    name: str
    scopes: tuple[Scope, ...]
    context_tokens: PositiveInt | None
    thresholds: Thresholds
    one_request: bool = False

    @field_validator("thresholds")
    @classmethod
    def _are_probabilities(cls, given: Thresholds) -> Thresholds:
        if not all(0 <= p <= 1 for p in (given.no, given.yes, given.choice)):
            raise ValueError("a threshold lies between 0 and 1")
        return given

    @classmethod
    def of(cls, judge: Judge) -> Self:
        return cls(
            name=judge.name,
            scopes=tuple(sorted(judge.scopes)),
            context_tokens=judge.context_tokens,
            thresholds=judge.thresholds,
            one_request=judge.one_request,
        )

    def give_to(self, judge: Judge) -> None:
        """Make a stand-in get the same requests, and give the same verdicts. It keeps its own name."""
        judge.scopes = frozenset(self.scopes)
        judge.context_tokens = self.context_tokens
        judge.thresholds = self.thresholds
        judge.one_request = self.one_request
