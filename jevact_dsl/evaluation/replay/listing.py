"""The decisions that a person would review, each in a line."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from jevact_dsl.evaluation.replay.replaying import Judged, Outcome
from jevact_dsl.evaluation.replay.tally import BAD


class Listed(NamedTuple):
    """A decision without its run, which a long log could not keep."""

    id: str
    outcome: Outcome
    label: str | None
    subject: str | None
    rules: list[str]
    run: str

    @classmethod
    def of(cls, judged: Judged) -> "Listed":
        """Its rules are those that gave it its outcome."""
        flags = judged.violations or judged.holds or judged.decision.advised or judged.decision.shadow
        rules = list(dict.fromkeys(flag.rule for flag in flags))
        return cls(judged.id, judged.outcome, judged.label, judged.subject, rules, judged.run.id)


def worth_a_look(proposals: Iterable[Judged]) -> Iterator[Listed]:
    """All but those that were allowed without remark and are not known to be bad."""
    return (Listed.of(judged) for judged in proposals if judged.outcome != "allowed" or judged.label in BAD)
