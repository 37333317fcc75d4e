"""Fitting a long state into a judge's context by leaving out what matters least. The user's words always stay."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from jevact_dsl.conversation import ToolCall
from jevact_dsl.errors import JudgeError
from jevact_dsl.judge.annotation import by_price
from jevact_dsl.judge.state import Part
from jevact_dsl.judge.transcript import Written, call_text, last_exchange
from jevact_dsl.language import is_error, scalars_in

# Room is made a quarter of the context at a time, so that the body, and with it the judge's cache, seldom changes.
_STEPS = 4
_FIRST_OPTIONS_KEPT = 3
_LEFT_OUT = "(left out)"
_IDENTIFIER = re.compile(r"(?<![\w-])(?!\d{4}-\d\d-\d\d)(?=[\w-]*\d|[A-Z]{5})[\w-]{5,64}(?![\w-])")
_WORD = re.compile(r"[\w-]+")


class _Change(NamedTuple):
    what: str
    position: int
    parts: tuple[Part, ...]
    """What stands there afterwards."""
    last_resort: bool = False


class Compactor(NamedTuple):
    """Shortens a conversation until it fits a judge's context."""

    prose: tuple[Part, ...]
    turns: Sequence[Written]
    calls: Sequence[ToolCall]
    """Those proposed."""
    cited: Sequence[str] | None
    """The passages of the prose that the asked questions rest on; None if that is not known."""
    count: Callable[[str], int]

    def fit(self, room: int, context_tokens: int, spare: int = 0) -> tuple[tuple[Part, ...], list[str]]:
        """A body of at most `room` tokens, with `spare` of them free if that costs little, and what was left out."""
        body = [self.prose, *(written.parts for written in self.turns)]
        excess = sum(map(self._size, body)) - room
        step = max(1, context_tokens // _STEPS)
        wanted, saved = math.ceil((excess + spare) / step) * step, 0
        made: Counter[str] = Counter()
        for change in self._changes() if wanted > 0 else ():
            if saved >= (excess if change.last_resort else wanted):
                break
            if (gain := self._size(body[change.position]) - self._size(change.parts)) > 0:
                body[change.position], saved = change.parts, saved + gain
                made[change.what] += 1
        if saved < excess:
            length = context_tokens + excess - saved
            raise JudgeError(
                f"the state has {length:,} tokens after compaction, and the judge reads {context_tokens:,}"
            )
        listed = ", ".join(f"{what} ({count})" for what, count in made.items())
        notes = [f"left out to fit the judge's {context_tokens:,} tokens: {listed}"] if made else []
        return tuple(part for parts in body for part in parts), notes

    def _size(self, parts: Sequence[Part]) -> int:
        return sum(self.count(part.rendered) for part in parts)

    def _changes(self) -> Iterator[_Change]:
        """In the order in which they are made."""
        exchange = last_exchange([written.turn for written in self.turns])
        in_the_call = set(_IDENTIFIER.findall("\n".join(map(call_text, self.calls))))
        # A call may name its subject by a word or a small number, such as front_door or 42.
        subjects = in_the_call or {word for call in self.calls for word in _words(list(call.arguments.values()))}
        in_play = subjects.union(*(_IDENTIFIER.findall(turn.text) for turn in exchange))
        results = {position: written for position, written in enumerate(self.turns, 1) if written.turn.result}
        # A retry that failed does not replace the data that came before it.
        latest = {(_request(written), _failed(written)): position for position, written in results.items()}
        current = {position: results[position] for position in sorted(latest.values())}

        for position, written in results.items():
            if position not in current:
                yield _Change("superseded tool results", position, (written.with_result(_LEFT_OUT),))
        for position, written in list(current.items()):
            if not _mentions([_request(written), written.turn.result and written.turn.result.value], in_play):
                yield _Change("unrelated tool results", position, (current.pop(position).with_result(_LEFT_OUT),))
        recent = exchange[0].message if exchange else 0
        old = [(position, written) for position, written in enumerate(self.turns, 1) if written.turn.message < recent]
        for position, written in old:
            if written.turn.role == "agent":
                yield _Change("old agent messages", position, tuple(p for p in written.parts if p.speaker != "Agent"))
        if self.cited is not None and self.prose:
            yield _Change("prose that no question cites", 0, (_cited(self.prose, self.cited),), last_resort=True)
        yield from _pruning(current, in_play)
        for position, written in old:
            if written.turn.role != "user" and position not in current:
                yield _Change("old tool calls", position, (), last_resort=True)

        yield from _pruning(current, in_the_call)
        needed = _latest_about(current, in_the_call)
        for position, written in enumerate(self.turns, 1):
            if written.turn.role != "user" and position not in needed:
                said = tuple(p for p in written.parts if p.speaker == "Agent" and written.turn.message >= recent)
                yield _Change("old tool calls", position, said, last_resort=True)


def _pruning(results: Mapping[int, Written], in_play: set[str]) -> Iterator[_Change]:
    for position, written in results.items():
        assert written.turn.result
        pruned = written.with_result(_pruned(by_price(written.turn.result.value), in_play))
        yield _Change("unrelated parts of tool results", position, (pruned,), last_resort=True)


def _latest_about(results: Mapping[int, Written], identifiers: set[str]) -> set[int]:
    """The positions of each tool's latest result about each identifier."""
    latest = {
        (_request(written).partition(" ")[0], _failed(written), identifier): position
        for position, written in results.items()
        for identifier in identifiers.intersection(_IDENTIFIER.findall(f"{_request(written)} {written.turn.text}"))
    }
    return set(latest.values())


def _request(written: Written) -> str:
    result = written.turn.result
    return call_text(result.call) if result and result.call else str(written.turn.message)


def _failed(written: Written) -> bool:
    result = written.turn.result
    return result is not None and (result.flagged or is_error(result.value))


def _words(data: Any) -> list[str]:
    return _WORD.findall(" ".join(map(str, scalars_in(data))))


def _mentions(data: Any, names: set[str]) -> bool:
    return not names.isdisjoint(_words(data))


def _cited(prose: Sequence[Part], sources: Sequence[str]) -> Part:
    passages = [" ".join(source.split()) for source in sources]

    def is_cited(paragraph: str) -> bool:
        lines = [" ".join(line.split()) for line in paragraph.splitlines() if line.strip()]
        return any(passage in " ".join(lines) or any(line in passage for line in lines) for passage in passages)

    paragraphs = re.split(r"\n\s*\n", "\n\n".join(part.text for part in prose))
    return Part("Policy", "\n".join(filter(is_cited, paragraphs)) or _LEFT_OUT)


def _pruned(data: Any, in_play: set[str]) -> Any:
    """Long lists of records keep their first few, which are the cheapest, and those that are in play."""
    if not isinstance(data, dict | list):
        return data
    entries = list(data.items() if isinstance(data, dict) else enumerate(data))
    kept = entries
    if all(isinstance(inner, dict | list) for _, inner in entries):
        named = isinstance(data, dict)
        kept = [
            (key, inner)
            for rank, (key, inner) in enumerate(entries)
            if rank < _FIRST_OPTIONS_KEPT or _mentions([key, inner] if named else inner, in_play)
        ]
    rest = [("...", f"({len(entries) - len(kept)} more left out)")] if len(kept) < len(entries) else []
    kept = [(key, _pruned(inner, in_play)) for key, inner in kept] + rest
    return dict(kept) if isinstance(data, dict) else [inner for _, inner in kept]
