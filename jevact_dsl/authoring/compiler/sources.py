"""Holding each rule's `source` to the prose."""

from jevact_dsl.authoring.compiler.drafts import Draft, entries
from jevact_dsl.authoring.compiler.prose import Prose

_NO_SOURCE = "none"
_SOURCED = {"rules": "rule", "questions": "question", "checklist": "step"}


def with_exact_sources(part: Draft, prose: Prose) -> tuple[Draft, list[str]]:
    """The part with each source as the prose spells it, or else without it, and what was wrong."""
    part, flaws = dict(part), []
    for section, kind in _SOURCED.items():
        for name, entry in entries(part, section).items():
            if not isinstance(entry, dict) or "source" not in entry:
                continue
            quoted = str(entry["source"] or _NO_SOURCE)
            exact = prose.exactly(quoted)
            if exact is None and quoted.strip().lower() != _NO_SOURCE:
                flaws.append(
                    f"The source of the {kind} `{name}` is not in the prose.\n"
                    f"Copy one stretch of the prose word for word, or write `source: {_NO_SOURCE}` if none supports it."
                )
            rest = {key: value for key, value in entry.items() if key != "source"}
            part[section] = part[section] | {name: rest | ({"source": exact} if exact else {})}
    return part, flaws


def unsourced(part: Draft, inherited: set[str]) -> list[str]:
    """Complaints about the rules and steps that say nothing of their source, and get none from their question."""
    return [
        f"The {_SOURCED[section]} `{name}` has no `source`.\nQuote the prose, or write `source: {_NO_SOURCE}`."
        for section in ("rules", "checklist")
        for name, entry in entries(part, section).items()
        if name not in inherited and not (isinstance(entry, dict) and "source" in entry)
    ]
