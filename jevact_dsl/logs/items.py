"""Messages in a form that can be compared, since traces and transcripts tell of one message many times."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from jevact_dsl.conversation import FEEDBACK_HEADER
from jevact_dsl.conversation.formats import message_pieces
from jevact_dsl.conversation.formats.base import AgentText, Call, Compaction, Piece, Result, Speech


class LoggedCall(NamedTuple):
    """One tool call of an agent's message."""

    id: str
    name: str
    arguments: Any
    key: int
    """The same for the same tool and arguments, however they are spelled."""


@dataclass(slots=True)
class Item:
    """One message. An agent's message also holds the results of its calls, which logs list in any order."""

    role: Literal["system", "summary", "user", "agent", "tool"]
    """A `summary` stands for dropped history. A `tool` item is a result that does not follow its call."""
    text: str = ""
    calls: list[LoggedCall] = field(default_factory=list)
    results: dict[int, Result] = field(default_factory=dict)
    """By the position of the call."""

    @property
    def key(self) -> int:
        """What identifies it in a later copy. Instrumentation rewrites ids, and drops the text beside calls."""
        if self.calls:
            return self.calls[0].key
        return hash((self.role, self.results[0].id if self.role == "tool" else self.text.strip()))

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple([call.id for call in self.calls] or [result.id for result in self.results.values()])

    @property
    def is_feedback(self) -> bool:
        return self.role == "system" and self.text.startswith(FEEDBACK_HEADER)

    def answer(self, result: Result, *, by_order: bool) -> bool:
        """Takes a result if a call is waiting for it. With `by_order`, its id need not be the call's."""
        waiting = [index for index in range(len(self.calls)) if index not in self.results]
        fitting = [index for index in waiting if result.id and self.calls[index].id == result.id]
        if not fitting and by_order:
            fitting = [index for index in waiting if self.calls[index].name == result.name] or waiting
        if fitting:
            self.results[fitting[0]] = result
        return bool(fitting)

    def absorb(self, later: "Item") -> None:
        """Takes in a further part of the same reply."""
        self.results |= {len(self.calls) + index: result for index, result in later.results.items()}
        self.calls += later.calls
        self.text = "\n".join(filter(None, (self.text, later.text)))


def call_key(name: str, arguments: Any) -> int:
    return hash((name, _canonical(arguments if isinstance(arguments, str) else json.dumps(arguments or {}))))


@lru_cache(256)
def _canonical(arguments: str) -> str:
    try:
        return json.dumps(json.loads(arguments or "{}", parse_int=float), sort_keys=True)
    except (ValueError, RecursionError):
        return arguments


def items_of(messages: Iterable[Any]) -> list[Item]:
    """From messages in any format that the gate reads."""
    return items_from(piece for message in messages for piece in message_pieces(message))


def items_from(pieces: Iterable[Piece]) -> list[Item]:
    items: list[Item] = []
    call_ids: set[str] = set()
    for piece in pieces:
        last = items[-1] if items else Item("system")
        is_open = last.role == "agent" and not last.results
        match piece:
            case Speech(role, text, is_summary):
                items.append(Item("summary" if is_summary else role, text))
            case Compaction(keeps_history=False):
                items.insert(len(items) - 1 if is_open else len(items), Item("summary"))
            case AgentText(text) if is_open and (last.calls or not (last.text and text)):
                last.absorb(Item("agent", text))
            case AgentText(text):
                items.append(Item("agent", text))
            case Call():
                arguments = piece.payload if piece.key is None else {piece.key: piece.payload}
                if last.role != "agent":
                    items.append(last := Item("agent"))
                last.calls.append(LoggedCall(piece.id, piece.name, arguments, call_key(piece.name, arguments)))
                call_ids.add(piece.id)
            case Result(running=False):
                piece.source = None
                if not last.answer(piece, by_order=not piece.id or piece.id not in call_ids):
                    items.append(Item("tool", results={0: piece}))
    return [item for item in items if item.role != "agent" or item.text or item.calls]
