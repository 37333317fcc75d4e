"""Finds which turns of a trimmed or summarised history the gate has seen before."""

from collections.abc import Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from typing import Any

from jevact_dsl.conversation import ToolCall, ToolResult, Turn
from jevact_dsl.gate.state.digests import call_digest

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
        self._turn_of = {key: keys for keys in self._keys if keys[0] == "calls" for key in keys[1:]}
        self._by_id: dict[tuple[str, str], CallKey] = {key[:2]: key for key in self._turn_of if key[0]}
        self.given = self._with_lost_calls(given)
        """The given turns, in which a result that had lost its call has the remembered one, where there is one."""
        self.pairs = self._pairs([self._key_as_remembered(turn) for turn in self.given])
        """For each given turn that is remembered, its position and the remembered turn's, in order."""

    def call_key(self, call: ToolCall) -> CallKey:
        """A call whose arguments were cleared to save room is the remembered call with its id."""
        key = _call_key(call)
        return key if call.arguments or key in self._turn_of else self._by_id.get(key[:2], key)

    def prefer_the_last(self, proposal: Turn) -> None:
        """Takes a given call for the last remembered turn, where it could be that or an earlier one just like it.

        Some models give every call the same id. In a trimmed history nothing then tells the two apart, and the reading
        that counts more calls is the safe one. The same proposal after the same words is only being checked again.
        """
        last, key = len(self._keys) - 1, self._keys[-1]
        twins = [pair for pair in self.pairs if self._keys[pair[1]] == key]
        if not twins or twins[-1][1] == last or twins[-1][0] == twins[-1][1]:
            return
        position = twins[-1][0]
        if _key(proposal) != key or all(turn.result for turn in self.given[position + 1 :]):
            self.pairs = [*(pair for pair in self.pairs if pair[0] < position), (position, last)]

    def _key_as_remembered(self, turn: Turn) -> TurnKey:
        key = _key(turn)
        if turn.result and turn.result.call and not turn.result.call.arguments:
            return key[0], self.call_key(turn.result.call), *key[2:]
        if not turn.calls or self._turn_of.get(key[1]) == key:
            return key
        # Some of a turn's calls may have been dropped, and the others kept.
        calls = [self.call_key(call) for call in turn.calls]
        whole = self._turn_of.get(calls[0], key)
        return whole if key not in self._keys and set(calls) <= set(whole) else key

    def _with_lost_calls(self, given: Sequence[Turn]) -> list[Turn]:
        if all(turn.result is None or turn.result.call for turn in given):
            return list(given)
        results = [turn for turn in reversed(self._remembered) if turn.result and turn.result.call]
        answered = {id(turn.result.call) for turn in results if turn.result and not turn.result.running}
        waiting = [call for turn in reversed(self._remembered) for call in turn.calls if id(call) not in answered]

        def call_of(result: ToolResult, text: str) -> ToolCall | None:
            same_id = [(old.result.call, old.text) for old in results if _answers(old, result.id) and old.result]
            if call := next((call for call, old_text in same_id if old_text == text), None):
                return call
            if call := next((call for call in waiting if call.id == result.id), None):
                if not result.running:
                    waiting.remove(call)
                return call
            return same_id[0][0] if same_id and result.id else None

        found = []
        for turn in given:
            if turn.result and not turn.result.call and (call := call_of(turn.result, turn.text)):
                turn = replace(turn, result=replace(turn.result, call=call, id=""), cut=False, memo={})
            found.append(turn)
        return found

    def _pairs(self, given: list[TurnKey]) -> list[tuple[int, int]]:
        remembered = self._keys
        start = next((n for n, (old, new) in enumerate(zip(remembered, given, strict=False)) if old != new), None)
        if start is None:
            return [(n, n) for n in range(min(len(remembered), len(given)))]
        end = self._where_new_calls_begin(given, start)
        # Backwards, since of two equal matches the later is the one that a trimmed history has kept.
        matcher = SequenceMatcher(None, remembered[start:][::-1], given[start:end][::-1], autojunk=False)
        later = [
            (end - 1 - block.b - n, len(remembered) - 1 - block.a - n)
            for block in matcher.get_matching_blocks()
            for n in range(block.size)
        ]
        return [(n, n) for n in range(start)] + later[::-1]

    def _where_new_calls_begin(self, given: list[TurnKey], start: int) -> int:
        """A "yes" after them is a new one too. Taking it for an old one would put them before the later results."""
        known, end = set(self._keys), len(given)
        for position in reversed(range(start, len(given))):
            if given[position][0] in ("calls", "result"):
                if given[position] in known:
                    break
                end = position
        return end


def _answers(turn: Turn, id: str) -> bool:
    return turn.result is not None and turn.result.call is not None and turn.result.call.id == id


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
