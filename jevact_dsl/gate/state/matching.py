"""Pairs the equal items of two sequences, in order, in a time that grows little faster than their length."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from difflib import SequenceMatcher

Pair = tuple[int, int]
"""An item's position in the new sequence, and in the old."""

_CLOSELY_COMPARED = 40


def matches(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[Pair]:
    """`SequenceMatcher` can take cubic time, so it gets only short stretches, between items that are unmistakable."""
    pairs: list[Pair] = []
    next_new = next_old = 0
    for in_new, in_old in [*_landmarks(old, new[:-_CLOSELY_COMPARED]), (len(new), len(old))]:
        if in_new > next_new and in_old > next_old:
            between = _in_a_stretch(old[next_old:in_old], new[next_new:in_new])
            pairs += [(next_new + n, next_old + o) for n, o in between]
        pairs.append((in_new, in_old))
        next_new, next_old = in_new + 1, in_old + 1
    return pairs[:-1]


def _landmarks(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[Pair]:
    """Of the items that each sequence has just once, the most that come in the same order in both."""
    if not new:
        return []
    in_old, in_new = Counter(old), Counter(new)
    places = {item: position for position, item in enumerate(old)}
    ends: list[Pair] = []  # For each length, the last pair of the run that ends soonest.
    before: dict[Pair, Pair | None] = {}
    for position, item in enumerate(new):
        if in_old[item] == in_new[item] == 1:
            pair = position, places[item]
            length = bisect_left(ends, pair[1], key=lambda end: end[1])
            before[pair] = ends[length - 1] if length else None
            ends[length : length + 1] = [pair]
    run = ends[-1:]
    while run and (previous := before[run[-1]]):
        run.append(previous)
    return run[::-1]


def _in_a_stretch(old: Sequence[Hashable], new: Sequence[Hashable]) -> Iterator[Pair]:
    """The early items of a long one take the first place that fits, which leaves the most room for the last."""
    last_places, start = {item: position for position, item in enumerate(old)}, 0
    for position, item in enumerate(new[:-_CLOSELY_COMPARED]):
        if last_places.get(item, -1) >= start:
            start = old.index(item, start) + 1
            yield position, start - 1
    # Backwards, since of two equal matches the later is the one that a trimmed history has kept.
    matcher = SequenceMatcher(None, old[start:][::-1], new[-_CLOSELY_COMPARED:][::-1], autojunk=False)
    for block in reversed(matcher.get_matching_blocks()):
        for n in reversed(range(block.size)):
            yield len(new) - 1 - block.b - n, len(old) - 1 - block.a - n
