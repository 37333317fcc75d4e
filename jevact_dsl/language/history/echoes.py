"""The parts of a result that only repeat what the agent sent, and so are no evidence for it."""

from typing import Any

from jevact_dsl.conversation import ToolCall
from jevact_dsl.language.history.queries import leaves
from jevact_dsl.language.runtime.envelopes import plain_key

_QUERY_FIELDS = {"q", "query", "search", "searchquery", "searchterm", "term", "keyword", "keywords"}
_FEWEST_WORDS_OF_PROSE = 4


def without_echoes(data: Any, call: ToolCall) -> Any:
    """The result without its copy of a query, or of prose such as a note.

    A repeated id or name stays, because a lookup that returns it shows that it exists.
    """
    sent = [value for _, value in leaves(call.arguments) if isinstance(value, str)]
    prose = [text.strip() for text in sent if len(text.split()) >= _FEWEST_WORDS_OF_PROSE]

    def without(value: Any) -> Any:
        if isinstance(value, dict):
            return {
                key: without(inner)
                for key, inner in value.items()
                if not (plain_key(key) in _QUERY_FIELDS and inner in sent)
            }
        if isinstance(value, str):
            for text in prose:
                value = value.replace(text, "\n")
        return value

    return without(data) if sent else data
