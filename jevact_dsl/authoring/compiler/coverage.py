"""Finds the passages of the prose that no rule enforces, and the rules that quote no passage."""

from bisect import bisect_right
from dataclasses import dataclass

from jevact_dsl.authoring.compiler.assembly import HANDOFF, NOT_COMPILED, Parts, part_name
from jevact_dsl.authoring.compiler.prose import Passage, Prose
from jevact_dsl.language import REPLY, Policy


@dataclass(frozen=True)
class UnenforcedPassage:
    """A passage of the prose that no rule quotes."""

    heading: str
    line: int
    text: str
    why: str | None
    """The model's reason, where it gave one."""


@dataclass(frozen=True)
class ProseCoverage:
    """How far a compiled policy and its prose account for each other."""

    passages: int
    unenforced: list[UnenforcedPassage]
    tools_without_rules: list[str]
    rules_without_source: dict[str, list[str]]


def measure_coverage(policy: Policy, parts: Parts, prose: Prose) -> ProseCoverage:
    passages = list(prose.passages())
    sources: dict[str, dict[str, str | None]] = {}
    quotes = []
    for subject in parts.subjects:
        rule_set, name = policy.rules_by_tool.get(subject), part_name(subject)
        sources[name] = {}
        if rule_set is None or parts.rules[subject] is NOT_COMPILED:
            continue
        sources[name] |= {rule.name: rule.source for rule in rule_set.rules}
        sources[name] |= {quota.name: quota.source for quota in rule_set.quotas}
        quotes += [question.source for question in rule_set.questions.values()]
    steps = policy.handoff.spec.checklist if policy.handoff else []
    sources[HANDOFF] = {step.id: step.source for step in steps}
    quotes += [source for named in sources.values() for source in named.values()]

    enforced = {passage for quote in quotes for passage in _quoted(quote or "", prose, passages)}
    reasons = {
        passage: str(entry["why"])
        for part in (*parts.rules.values(), parts.checklist)
        for entry in part.get("unenforced") or ()
        for passage in _quoted(str(entry["source"]), prose, passages)
    }
    unsourced = {tool: [name for name, source in named.items() if not source] for tool, named in sources.items()}
    bare = [subject for subject in parts.subjects if subject != REPLY and not sources[subject]]
    return ProseCoverage(
        len(passages),
        [UnenforcedPassage(p.heading, p.line, p.text, reasons.get(p)) for p in passages if p not in enforced],
        bare + ([] if steps else parts.names("handoffs")),
        {tool: names for tool, names in unsourced.items() if names},
    )


def _quoted(quote: str, prose: Prose, passages: list[Passage]) -> list[Passage]:
    return [
        passage
        for start, end in prose.find(quote)
        for passage in passages[
            bisect_right(passages, start, key=lambda p: p.stretch.end) : bisect_right(
                passages, end - 1, key=lambda p: p.stretch.start
            )
        ]
    ]
