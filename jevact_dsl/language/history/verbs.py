"""What a tool's name says of its job."""

import re

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_LOOKUPS = {"get", "list", "fetch", "lookup", "find", "describe", "read", "retrieve", "search", "show", "view"}
_QUESTIONS = {"has", "can", "is"}
CHANGES = {
    *("create", "add", "register", "generate", "send", "resend"),
    *("set", "reset", "update", "change", "revoke", "remove", "delete", "disable"),
}


def words_of(tool: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(tool)]


def is_named_for_a_lookup(tool: str) -> bool:
    """`crm_fetch_user` is, but `has_read_access` and `add_to_list` are not."""
    words = words_of(tool)
    return not _LOOKUPS.isdisjoint(words) and _QUESTIONS.isdisjoint(words) and CHANGES.isdisjoint(words)
