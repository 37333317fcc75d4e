"""The parts of a result that only repeat what the agent sent, and so are no evidence for it."""

import re
from typing import Any

from jevact_dsl.conversation import ToolCall, read_result
from jevact_dsl.language.history.queries import leaves
from jevact_dsl.language.history.verbs import is_named_for_a_lookup
from jevact_dsl.language.runtime.envelopes import plain_key

_QUERY_FIELDS = {"q", "query", "queries", "search", "searchquery", "searchterm", "term", "keyword", "keywords"}
_QUERY_FOLLOWS = re.compile(r"""\b(results?|matches|search(ed|ing)?) for:? ['"`]?""", re.IGNORECASE)
_FEWEST_WORDS_OF_PROSE = 4
_MOST_TEXTS_SOUGHT = 100


def without_echoes(data: Any, call: ToolCall) -> Any:
    """The result without its copy of a query, or of prose such as a note.

    A repeated id or name stays, because a lookup that returns it shows that it exists. So does what was sought, if it
    is in a listed object, which is a hit.
    """
    texts = [(plain_key(name), value.strip()) for name, value in leaves(call.arguments) if isinstance(value, str)]
    sent = {text for _, text in texts}
    queries = {text for name, text in texts if name in _QUERY_FIELDS and text}
    is_lookup = is_named_for_a_lookup(call.name)
    prose = {text for name, text in texts if _is_prose(text) and not (is_lookup and name.endswith("name"))}
    notes = set() if is_lookup else prose - queries

    def was_sent(value: Any) -> bool:
        return all(isinstance(inner, str) and inner.strip() in sent for _, inner in leaves(value))

    def without(value: Any, echoes: set[str]) -> Any:
        if isinstance(value, dict):
            return {
                key: without(inner, echoes)
                for key, inner in value.items()
                if not (plain_key(key) in _QUERY_FIELDS and was_sent(inner))
            }
        if isinstance(value, list):
            return [without(inner, notes if isinstance(inner, dict) else echoes) for inner in value]
        if not isinstance(value, str):
            return value
        if value.startswith(("{", "[")) and not isinstance(inner := read_result(value).value, str):
            cleaned = without(inner, echoes)
            return value if cleaned == inner else cleaned
        return _without_prose(_without_heading(value, queries), echoes)

    return without(data, prose) if sent else data


def _is_prose(text: str) -> bool:
    return len(text.split(maxsplit=_FEWEST_WORDS_OF_PROSE)) >= _FEWEST_WORDS_OF_PROSE


def _without_heading(text: str, queries: set[str]) -> str:
    """Takes the query out of "3 results for pens"."""
    if queries and (heading := _QUERY_FOLLOWS.search(text)):
        if len(queries) > _MOST_TEXTS_SOUGHT:
            return text[: heading.end()]
        for query in sorted(queries, key=len, reverse=True):
            if text.startswith(query, heading.end()):
                return text[: heading.end()] + "\n" + text[heading.end() + len(query) :]
    return text


def _without_prose(text: str, echoes: set[str]) -> str:
    if len(echoes) > _MOST_TEXTS_SOUGHT:
        return "" if _is_prose(text) else text  # Seeking each in every field would take too long.
    for echo in sorted(echoes, key=len, reverse=True):
        text = text.replace(echo, "\n")
    return text
