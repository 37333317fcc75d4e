"""Parts of a policy as plain data, and changes to them."""

from typing import Any, TypeAlias

from jevact_dsl.authoring.yaml_writer import comment_of

Draft: TypeAlias = dict[str, Any]


def patched(draft: Draft, patch: Draft) -> Draft:
    """Each entry of a section in `patch` replaces the one of its name. A null entry stays, to mark a removal."""
    merged = dict(draft)
    for section, change in patch.items():
        before = draft.get(section)
        if isinstance(before, dict) and isinstance(change, dict):
            keys = {key: key for key in change if comment_of(key)}
            merged[section] = {keys.get(key, key): value for key, value in (before | change).items()}
        elif not (isinstance(before, dict) and change == []):
            merged[section] = change
    return merged


def entries(draft: Draft, section: str) -> Draft:
    """A section, less the entries that were removed."""
    return {key: value for key, value in (draft.get(section) or {}).items() if value is not None}


def sections(draft: Draft, *names: str) -> Draft:
    """Those of the sections that hold anything."""
    return {name: found for name in names if (found := entries(draft, name))}
