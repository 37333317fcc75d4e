"""Finding decisions in the logs, by their own ids or by those of their runs."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime

from jevact_dsl.errors import InputError
from jevact_dsl.evaluation.replay.ids import identified
from jevact_dsl.evaluation.replay.judged import Judged, Replayed
from jevact_dsl.evaluation.replay.listing import Listed
from jevact_dsl.evaluation.replay.tables import subject_title
from jevact_dsl.gate import Decision, Gate
from jevact_dsl.logs.runs import Problem, Run

_CHOICES_SHOWN = 20


@dataclass
class Search:
    """Give `candidates` to a replay, `add` what it yields, and ask for each `decision`."""

    gate: Gate
    wanted: Collection[str]
    context: object = None
    """For the runs that have none."""
    _by_id: dict[str, Judged] = field(default_factory=dict)
    _by_run: dict[str, dict[str, Judged]] = field(default_factory=dict)

    def candidates(self, runs: Iterable[Run | Problem]) -> Iterator[Run | Problem]:
        """The judge is spared the other runs, unless their calls may have drawn on the same quotas."""
        with_quotas = {tool for tool, rules in self.gate.policy.writes.items() if rules.quotas}
        for run in runs:
            if isinstance(run, Problem) or self._matters(run, with_quotas):
                yield run

    def _matters(self, run: Run, with_quotas: set[str]) -> bool:
        if run.id in self.wanted:
            return True
        return any(id_ in self.wanted or (call and call.name in with_quotas) for id_, _, call in identified(run))

    def add(self, replayed: Replayed) -> None:
        run, gated = replayed.run, {judged.id: judged for judged in replayed.by_gate[0]}
        if run.id in self.wanted:
            self._by_run.setdefault(run.id, {}).update(gated)
        for id_, position, call in identified(run):
            if id_ in gated and id_ in self.wanted:
                self._by_id[id_] = gated[id_]
            elif id_ in self.wanted:
                # A write that the policy takes for a read is a miss too.
                context = self.context if run.context is None else run.context
                allowed = Decision("allow", "none")
                self._by_id[id_] = Judged(run, position, call, allowed, datetime.now(UTC), context, self.gate.cutoffs)

    def has(self, id_: str) -> bool:
        return id_ in self._by_id

    def decision(self, id_: str) -> Judged:
        """A run's id will do if the policy decides just one thing in it."""
        if id_ in self._by_id:
            return self._by_id[id_]
        if id_ not in self._by_run:
            raise InputError(f"these logs have no usable decision or run `{id_}`; `jevact replay --list` shows the ids")
        found = list(self._by_run[id_].values())
        if not found:
            raise InputError(f"the policy gates nothing in the run `{id_}`")
        if len(found) > 1:
            listed = map(Listed.of, found[-_CHOICES_SHOWN:])
            choices = "".join(f"\n  {each.id}  {each.outcome:7}  {subject_title(each.subject)!r}" for each in listed)
            raise InputError(f"the run `{id_}` has {len(found):,} decisions; give the id of one:{choices}")
        return found[0]
