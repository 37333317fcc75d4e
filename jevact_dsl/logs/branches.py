"""A recorded conversation that went back on itself, as it does when a draft is discarded or the user rewinds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jevact_dsl.conversation import Conversation, Turn, read_conversation


@dataclass(slots=True)
class Branched(Conversation):
    """Every turn of every branch, in the order they happened. A turn's history is its own branch alone."""

    places: tuple[tuple[Conversation, int], ...]
    """For each turn, its branch and its position there."""

    def through(self, position: int) -> Conversation:
        branch, own = self.places[position]
        return branch.through(own)


def lineage(message: int, follows: Mapping[int, int]) -> list[int]:
    """The indexes of the messages that led to this one, and then its own."""
    found = []
    while message >= 0:
        found.append(message)
        message = follows.get(message, message - 1)
    return found[::-1]


def read_branches(messages: Sequence[Any], follows: Mapping[int, int]) -> Branched:
    starts = sorted({0, *follows})
    turns: list[Turn] = []
    places: list[tuple[Conversation, int]] = []
    for start, end in zip(starts, [*starts[1:], len(messages)], strict=True):
        own = set(lineage(end - 1, follows))
        # An empty list says nothing, and keeps the later messages at their indexes.
        branch = read_conversation([messages[index] if index in own else [] for index in range(end)])
        for position, turn in enumerate(branch.turns):
            if turn.message >= start:
                turns.append(turn)
                places.append((branch, position))
    return Branched(tuple(turns), tuple(places))
