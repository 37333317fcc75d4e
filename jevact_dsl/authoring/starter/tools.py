"""Sorts tools into reads, writes and hand-offs. A read is never checked, so an unclear tool counts as a write."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from jevact_dsl.authoring.starter.names import word_set, words
from jevact_dsl.conversation import Tool
from jevact_dsl.language import argument_type, singular

THINKING_VERBS = word_set("calculate compute think")
READ_VERBS = THINKING_VERBS | word_set(
    "check count describe fetch find get inspect list look lookup read retrieve search show view"
)
_WRITE_VERBS = word_set(
    "acknowledge append approve assign cancel clear consume create delete deduct dequeue destroy disable dismiss drop "
    "edit enable execute insert mark modify move overwrite pop purge remove rename replace reserve reset revoke save "
    "send set submit update upload upsert write"
)
# These are as often not verbs: `get_refund`, `list_open_tickets`.
_NOUN_VERBS = word_set(
    "add archive book buy change charge claim close empty issue lock make open order pay place post publish put record "
    "refund run sell start stop transfer"
)
_CLAUSE_START = re.compile(r"[.;]\s|\b(?:and|or|then|also)\b", re.IGNORECASE)
_OBJECTS = ("a", "an", "the", "it", "them")
_SECOND_ACTION = re.compile(r"\b(and|or|then|mark|check (in|out|off)|check .* (in|out|off)$|for (sale|rent))\b")
_ACTING_ARGUMENTS = word_set("action body cmd command method mutation price script sql statement")
_NAMESPACE = re.compile(r".*(__|[./:])")
_TOOLS_IN_A_FAMILY = 3

_PASSES_ON = re.compile(r"(transfer|connect|route|talk|speak)( call| chat| conversation)? (to|with)\b|request human\b")
_ESCALATES = re.compile(r"(human )?(escalate|hand ?off|hand ?over)\b")
_PEOPLE = word_set("agent human operator person representative specialist staff supervisor support")
_MONEY = word_set("account amount currency fund iban money payment")


class SortedTools(NamedTuple):
    """The names of the tools of each kind."""

    reads: list[str]
    writes: list[str]
    handoffs: list[str]


def sort_tools(tools: Mapping[str, Tool]) -> SortedTools:
    """Each tool's name, in exactly one of the three lists."""
    found = SortedTools([], [], [])
    for name, action in actions(tools).items():
        tool = tools[name]
        if _hands_off(tool, action):
            found.handoffs.append(name)
        elif _reads(tool, action):
            found.reads.append(name)
        else:
            found.writes.append(name)
    return found


def actions(tools: Mapping[str, Tool]) -> dict[str, list[str]]:
    """The words of each tool's name, without its server's: `jira.get_issue` and `jira_get_issue` give get, issue."""
    named = {name: words(_NAMESPACE.sub("", name)) for name in tools}
    openings = Counter(action[0] for action in named.values() if action)
    families = {word for word, count in openings.items() if count >= _TOOLS_IN_A_FAMILY}
    families -= READ_VERBS | _WRITE_VERBS | _NOUN_VERBS
    return {name: action[1:] if action[1:] and action[0] in families else action for name, action in named.items()}


def _reads(tool: Tool, action: list[str]) -> bool:
    if tool.read_only is not None:
        return tool.read_only
    if not action or action[0] not in READ_VERBS or _SECOND_ACTION.search(" ".join(action)):
        return False
    if _WRITE_VERBS.intersection(words(tool.name)) or _ACTING_ARGUMENTS.intersection(_arguments(tool)):
        return False
    return not any(map(_tells_of_a_write, _CLAUSE_START.split(tool.description)))


def _tells_of_a_write(clause: str) -> bool:
    verb, after, *_ = *map(singular, words(clause)), "", ""
    return verb in _WRITE_VERBS or (verb in _NOUN_VERBS and after in _OBJECTS)


def _hands_off(tool: Tool, action: list[str]) -> bool:
    phrase = " ".join(action)
    if _ESCALATES.fullmatch(phrase):
        return True
    told = {singular(word) for word in words(" ".join([tool.name, tool.description]))}
    moves_money = _MONEY.intersection([*map(singular, action), *_arguments(tool)]) or "amount" in str(tool.schema)
    return bool((_PASSES_ON.match(phrase) or _ESCALATES.match(phrase)) and told & _PEOPLE and not moves_money)


def _arguments(tool: Tool) -> list[str]:
    """In a schema that cannot be read, any word may be an argument."""
    if tool.fault:
        return words(str(tool.schema))
    return [name.lower() for name in argument_type(tool.schema).fields]
