"""Finds which turns of a trimmed or summarised history the gate has seen before."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from jevact_dsl.conversation import ToolCall, ToolResult, Turn
from jevact_dsl.gate.state.digests import call_digest
from jevact_dsl.gate.state.matching import matches

CallKey = tuple[str, str, str]
"""A call's id, its tool, and the digest of its arguments."""
TurnKey = tuple[Any, ...]
"""`calls` and their keys, `result` and its call's key, or a role and a text."""


class Alignment:
    """The turns that a given history and a remembered one have in common.

    A call is known by its id, tool and arguments, and a result by its call. So a result that was shortened or cleared
    is still the one that is remembered.
    """

    def __init__(self, remembered: Sequence[Turn], given: Sequence[Turn]) -> None:
        self._remembered = remembered
        self._keys = [_key(turn) for turn in remembered]
        self._known = set(self._keys)
        self._turn_of = {key: keys for keys in self._keys if keys[0] == "calls" for key in keys[1:]}
        self._by_id: dict[tuple[str, str], CallKey] = {key[:2]: key for key in self._turn_of if key[0]}
        self.last_begins_at: int | None = None
        """The position of the first result that may be one of the last remembered turn, whose calls it has lost."""
        self.given = self._with_lost_calls(given)
        """The given turns, in which a result that had lost its call has the remembered one, where there is one."""
        self._given_keys = [self._key_as_remembered(turn) for turn in self.given]
        if any(key == self._keys[-1] != _key(turn) for key, turn in zip(self._given_keys, self.given, strict=True)):
            # The last turn is there after all, with its other calls.
            self.last_begins_at = None
        end = self.last_begins_at
        self.pairs = self._pairs(self._given_keys[:end], self._keys if end is None else self._keys[:-1])
        """For each given turn that is remembered, its position and the remembered turn's, in order."""

    def call_key(self, call: ToolCall) -> CallKey:
        """A call whose arguments were cleared to save room is the remembered call with its id."""
        key = _call_key(call)
        return key if call.arguments or key in self._turn_of else self._by_id.get(key[:2], key)

    def is_replay(self, proposal: Turn, known: int) -> bool:
        """Whether it repeats, ids and all, the calls of one of the first `known` turns, which the history lacks."""
        key = _key(proposal)
        return bool(proposal.calls) and key in self._keys[:known] and key not in self._given_keys

    def prefer_the_last(self, proposal: Turn, *, was_replay: bool) -> None:
        """Takes a given turn for the last remembered turn, where it could be that or an earlier one just like it.

        Some models give every call the same id. In a trimmed history nothing then tells the two apart, and the reading
        that counts more calls is the safe one. Only other remembered calls after it show that it is the earlier one.
        """
        last, key, given = len(self._keys) - 1, self._keys[-1], self._given_keys
        position = max((n for n, other in enumerate(given) if other == key), default=None)
        if position is None or self.last_begins_at is not None:
            return
        is_in_place = dict(self.pairs).get(position) == position and not was_replay
        if key[0] != "calls" and (is_in_place or given[position:] == self._keys[position - len(given) - 1 : -1]):
            return  # A reply may be checked twice or never sent, and the user must not seem to have answered it.
        has_old_calls_after = any(other[0] == "calls" and other in self._known for other in given[position + 1 :])
        if not (has_old_calls_after and (is_in_place or _key(proposal) == key or key[0] != "calls")):
            self.pairs = [*self._pairs(given[:position], self._keys[:-1]), (position, last)]

    def _key_as_remembered(self, turn: Turn) -> TurnKey:
        key = _key(turn)
        if turn.result and turn.result.call and not turn.result.call.arguments:
            return key[0], self.call_key(turn.result.call), *key[2:]
        if not turn.calls or self._turn_of.get(key[1]) == key:
            return key
        # Some of a turn's calls may have been dropped, and the others kept.
        calls = [self.call_key(call) for call in turn.calls]
        whole = self._turn_of.get(calls[0], key)
        return whole if key not in self._known and set(calls) <= set(whole) else key

    def _with_lost_calls(self, given: Sequence[Turn]) -> list[Turn]:
        lost: defaultdict[str, list[int]] = defaultdict(list)
        last_known_call = -1
        for position, turn in enumerate(given):
            if turn.result and not turn.result.call:
                lost[turn.result.id].append(position)
            elif turn.calls and _key(turn) in self._known:
                last_known_call = position
        found = list(given)
        # Where ids repeat, only their place and their words can show that results are new.
        latest = [turn for turn in given[last_known_call + 1 :] if turn.result and not turn.result.call]
        are_new = bool(latest) and not self._has_seen(latest)
        for call_id, positions in lost.items():
            old = [turn for turn in self._remembered if _answers(turn, call_id)]
            waiting = self._waiting(call_id, old)
            new = [position for position in positions if not old or position > last_known_call]
            if new and any(call is last for call in waiting for last in self._remembered[-1].calls):
                self.last_begins_at = min(new[0], len(given) if self.last_begins_at is None else self.last_begins_at)
            if len(set(map(_call_key, waiting))) == 1:
                # It makes no difference which of these calls have lost their results.
                waiting = waiting[-len(new) :]
            ended = sum(not _result_of(given[position]).running for position in new)
            answered = {id(turn.result.call): turn.result.call for turn in old if turn.result}
            calls: dict[int, ToolCall | None] = {}
            if (are_new or not old) and waiting and ended <= len(waiting) <= len(new):
                for position in new:
                    calls[position] = waiting[0] if waiting else None
                    waiting = waiting if _result_of(given[position]).running else waiting[1:]
            elif call_id and len(answered) == 1 and not any(id(call) not in answered for call in waiting):
                calls = dict.fromkeys(positions, *answered.values())
            elif not old and not waiting:
                continue
            for position in positions:
                found[position] = _with_call(given[position], calls.get(position))
        return found

    def _has_seen(self, lost: Sequence[Turn]) -> bool:
        """Whether the remembered results have these ids and words in a row, up to the end of some batch."""
        wanted, seen = [(_result_of(turn).id, turn.text) for turn in lost], []
        for turn, following in pairwise(self._remembered):
            if turn.result and turn.result.call:
                seen.append((turn.result.call.id, turn.text))
                if not following.result and seen[-len(wanted) :] == wanted:
                    return True
        return False

    def _waiting(self, call_id: str, results: Sequence[Turn]) -> list[ToolCall]:
        """The calls with this id that have no final result, in the latest turn that has any."""
        ended = {id(result.call) for result in map(_result_of, results) if not result.running}
        turns = ([c for c in turn.calls if c.id == call_id and id(c) not in ended] for turn in self._remembered[::-1])
        return next(filter(None, turns), [])

    def _pairs(self, given: list[TurnKey], remembered: list[TurnKey]) -> list[tuple[int, int]]:
        start = next((n for n, (old, new) in enumerate(zip(remembered, given, strict=False)) if old != new), None)
        if start is None:
            return [(n, n) for n in range(min(len(remembered), len(given)))]
        end = self._where_new_calls_begin(given, start)
        later = [(start + new, start + old) for new, old in matches(remembered[start:], given[start:end])]
        return [(n, n) for n in range(start)] + later

    def _where_new_calls_begin(self, given: list[TurnKey], start: int) -> int:
        """A "yes" after them is a new one too. Taking it for an old one would put them before the later results."""
        end = len(given)
        for position in reversed(range(start, len(given))):
            if given[position][0] in ("calls", "result"):
                if given[position] in self._known:
                    break
                end = position
        return end


def ends_like(given: Sequence[Turn], proposal: Turn) -> bool:
    """Whether the proposal repeats a history's latest calls, ids and all."""
    return next((_key(turn) == _key(proposal) for turn in reversed(given) if turn.calls), False)


def _answers(turn: Turn, id: str) -> bool:
    return turn.result is not None and turn.result.call is not None and turn.result.call.id == id


def _result_of(turn: Turn) -> ToolResult:
    assert turn.result is not None
    return turn.result


def _with_call(turn: Turn, call: ToolCall | None) -> Turn:
    """A result that could be that of several remembered calls stands for them, as a summary does."""
    if call is None:
        return Turn("system", "", turn.message, cut=True)
    return replace(turn, result=replace(_result_of(turn), call=call, id=""), cut=False, memo={})


def _call_key(call: ToolCall) -> CallKey:
    return call.id, call.name, call_digest(call)


def _key(turn: Turn) -> TurnKey:
    if Alignment not in turn.memo:
        result = turn.result
        if turn.calls:
            turn.memo[Alignment] = "calls", *map(_call_key, turn.calls)
        elif result and result.call:
            turn.memo[Alignment] = "result", _call_key(result.call), turn.text if result.running else None
        else:
            turn.memo[Alignment] = turn.role, turn.text
    key: TurnKey = turn.memo[Alignment]
    return key
