"""Tells "there is no such record" from other things that a tool did not find, such as its table or its API key."""

import re
from collections.abc import Iterator
from itertools import islice, takewhile
from typing import Any

from jevact_dsl.conversation import ToolCall
from jevact_dsl.language.history import wordings
from jevact_dsl.language.history.failures import start_of
from jevact_dsl.language.history.queries import is_page_position, is_page_size, leaves
from jevact_dsl.language.plurals import singular
from jevact_dsl.language.runtime.envelopes import holds_null, is_status, plain_key

LONGEST_NOT_FOUND = 200

_MOST_FIELDS = 50

_MODULE = re.compile(
    r"\b(?:[a-z_]{1,30}\.){1,4}(?=[A-Z][\w.]{0,60}(?:Error|Exception|Exist)\b)"
)  # stripe.NotFoundError
_CLAUSE_END = re.compile(r"[:;,(\n]|\. ")
_SENTENCE_END = re.compile(r"\n|\. ")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W_]+")
_ARGUMENT = "0argument"
"""Stands in a text for the value of one of the call's arguments."""

_LINKING = {"with", "for", "by", "in", "on", "at", "of", "or", "that", "named", "matching"}
_FILLER = {
    *_LINKING,
    *("a", "an", "the", "this", "any", "id", "number", "requested", "specified", "given", "query", "sorry"),
    *("is", "was", "were", "could", "be", "error", "exception", "failed", "http", "client", "status", "code"),
    *("to", "get", "fetch", "load", "read", "retrieve", "lookup", "request"),
}
_ANY_RECORD = {"record", "resource", "item", "entity", "entry", "object", "row", "document", "result", "match", "data"}
_MACHINERY = {
    *("table", "relation", "column", "index", "collection", "schema", "database", "bucket", "file", "directory"),
    *("tool", "function", "method", "command", "module", "host", "server", "service", "route", "endpoint", "url"),
    *("api", "key", "token", "session", "credential", "config", "tenant", "cursor"),
}
_TIMINGS = {"took", "tookms", "elapsed", "elapsedms", "responsetime"}


def says_not_found(data: Any, call: ToolCall, record: str) -> bool:
    """Whether the result says that what the call asked for does not exist, and misses nothing else."""
    whole = start_of(data)
    if wordings.MAY_HAVE_RUN.search(whole) or wordings.OUTAGE.search(whole):
        return False
    names = _ANY_RECORD | _nouns(f"{record} {call.name}") | (_nouns(" ".join(call.arguments)) - _MACHINERY)
    texts = [start_of(value) for _, value in islice(leaves(data), _MOST_FIELDS) if isinstance(value, str)]
    subjects = [subject for text in texts for subject in _missing_things(_with_arguments_marked(text, call))]
    if not subjects:
        return wordings.STATUS_404.search(whole) is not None
    return all(_is_the_record(subject, names) for subject in subjects)


def found_nothing(data: Any, call: ToolCall) -> bool:
    """Whether a result holds nothing but word of an empty search, which often repeats what was searched for."""
    if isinstance(data, str):
        return len(data) <= LONGEST_NOT_FOUND and any(_missing_things(_SENTENCE_END.split(data)[0]))
    if not isinstance(data, dict):
        return False
    asked = {str(value).casefold() for _, value in leaves(call.arguments)}
    is_empty, repeats_the_call = holds_null(data), False
    for key, value in leaves(data):
        if found_nothing(value, call):
            is_empty = repeats_the_call = True
        elif value == [] or (plain_key(key) in ("found", "exists") and value is False):
            is_empty = True
        elif str(value).casefold() in asked:
            repeats_the_call = True
        elif value and not _describes_the_search(key):
            return False
    return is_empty and repeats_the_call


def _describes_the_search(key: str) -> bool:
    if plain_key(key) in _TIMINGS or is_page_position(key) or is_page_size(key):
        return True
    return is_status(key)


def _with_arguments_marked(text: str, call: ToolCall) -> str:
    values = {str(value) for _, value in leaves(call.arguments) if isinstance(value, str | int) and str(value) in text}
    for value in sorted(filter(str.strip, values), key=len, reverse=True):
        text = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", f" {_ARGUMENT} ", text)
    return text


def _missing_things(text: str) -> Iterator[list[str]]:
    """The words for each thing that the text says is not there."""
    before = "error"
    for clause in (" ".join(_words(part)) for part in _CLAUSE_END.split(_MODULE.sub("", text))):
        if found := wordings.THING_NOT_FOUND.search(clause):
            # In "psql: not found" the subject has a clause of its own.
            yield (clause[: found.start()] or before).split()
        elif found := wordings.NO_SUCH_THING.search(clause):
            phrase = list(takewhile(lambda word: word not in _LINKING, found[found.lastindex or 0].split()))
            # Of "no open tickets" the noun counts. Of "no session records" both words do.
            nouns = [word for word in phrase if word not in _FILLER and not word[0].isdigit()]
            yield [*nouns[-1:], *(word for word in nouns if singular(word) in _MACHINERY)] or ["error"]
        is_a_label = clause.startswith("error ") or clause.endswith((" error", " exception"))
        before = "error" if is_a_label else clause or before


def _is_the_record(subject: list[str], names: set[str]) -> bool:
    others = {singular(word) for word in subject if word not in _FILLER and word.isalpha()} - names
    if not others.isdisjoint(_MACHINERY):
        return False
    # A tool may have its own word for the record, as in "Customer 12 not found" from `get_user(id=12)`.
    return len(others) <= (1 if _ARGUMENT in subject else 0)


def _words(text: str) -> list[str]:
    """`OrderNotFound` and `order_not_found` are three words each."""
    return [word.lower() for word in _WORD.findall(text)]


def _nouns(name: str) -> set[str]:
    return set(map(singular, _words(name)))
