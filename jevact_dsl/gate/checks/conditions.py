"""A rule after code has decided all it can, and what becomes of it once the judge answers."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from jevact_dsl.gate.judging.cutoffs import Cutoffs, Distribution
from jevact_dsl.language import Asked, Cause, Doubt, QuestionSpec, Rule, Truth, Unknown, leaves, substitute


@dataclass(slots=True)
class Condition:
    """One rule as it stands for one call, with the judge's answers once they are in.

    In each method, `trial` counts the rules and questions that are in shadow as if they were not.
    """

    rule: Rule
    tool: str | None
    """Its key in `Policy.rules_by_tool`."""
    call: int | None
    truth: Truth
    questions: Mapping[str, QuestionSpec]
    readings: dict[Asked, Distribution] = field(default_factory=dict)
    """The judge's answers before calibration. A question without one has the helpful answer."""

    @property
    def has_shadow(self) -> bool:
        return self.rule.shadow or any(self.questions[name].shadow for name in self.rule.questions)

    def demand(self, cutoffs: Cutoffs, *, trial: bool = False) -> Truth:
        """What the answers must satisfy. True and False need no judge, and no unknown is left in it."""
        live = self._live(cutoffs, trial)
        if isinstance(live, bool):
            return live
        # One graver unknown makes the whole rule strict. Otherwise a harmful answer could hide it, and help the rule.
        causes = [leaf.cause for leaf in leaves(live) if isinstance(leaf, Unknown)]
        strict = self.rule.on_unknown == "block" or any(cause is not Cause.LEFT_OUT for cause in causes)
        return substitute(live, lambda leaf: not strict if isinstance(leaf, Unknown) else leaf)

    def fails(self, cutoffs: Cutoffs, *, trial: bool = False) -> bool:
        return self._answered(self.demand(cutoffs, trial=trial), cutoffs) is False

    def result(self, cutoffs: Cutoffs, *, trial: bool = False) -> Truth:
        """True, false or unknown."""
        return self._answered(self._live(cutoffs, trial), cutoffs)

    def harmful(self, cutoffs: Cutoffs, *, trial: bool = False) -> list[Doubt]:
        """The answers that count against the rule."""
        doubts = doubts_in(self.demand(cutoffs, trial=trial))
        return [doubt for doubt in doubts if self._answered(doubt, cutoffs) is False]

    def askable(self, cutoffs: Cutoffs) -> list[Doubt]:
        """Every question that code reached, whether or not its answer matters."""
        return doubts_in(self._live(cutoffs, trial=True))

    def _live(self, cutoffs: Cutoffs, trial: bool) -> Truth:
        if self.rule.shadow and not trial:
            return True
        if isinstance(self.truth, bool):
            return self.truth

        def live(leaf: Doubt | Unknown) -> Truth:
            if isinstance(leaf, Unknown):
                return leaf
            name, spec = leaf.asked.name, self.questions[leaf.asked.name]
            if cutoffs.is_dropped(self.tool, name, spec) or (spec.shadow and not trial):
                return True
            return leaf.asked.unknown or leaf

        return substitute(self.truth, live)

    def _answered(self, truth: Truth, cutoffs: Cutoffs) -> Truth:
        if isinstance(truth, bool):
            return truth

        def answered(leaf: Doubt | Unknown) -> Truth:
            if isinstance(leaf, Unknown):
                return leaf
            raw = self.readings.get(leaf.asked)
            return raw is None or not cutoffs.is_sure(leaf, self.questions[leaf.asked.name], raw)

        return substitute(truth, answered)


def doubts_in(truth: Truth) -> list[Doubt]:
    return [] if isinstance(truth, bool) else [leaf for leaf in leaves(truth) if isinstance(leaf, Doubt)]
