"""Joins model calls into threads. Each request repeats some of what came before, and only the rest is new."""

from dataclasses import dataclass, field
from typing import NamedTuple

from jevact_dsl.logs.items import Item
from jevact_dsl.logs.thread import ROOT, Thread
from jevact_dsl.logs.traces.span import Extent, ModelCall, Span

_SAID = ("user", "agent")


@dataclass(eq=False)
class Followed:
    """A thread, with what is needed to find where a request goes on from it."""

    thread: Thread
    prompt: str | None = None
    agent: int = 0
    path: list[int] = field(default_factory=list)
    """The user's and the agent's items on the current branch."""
    keys: list[int] = field(default_factory=list)
    """Their keys."""
    spans: dict[int, tuple[int, int]] = field(default_factory=dict)
    """For each of the agent's items, the times between which it was written."""
    last: Span | None = None

    def is_by(self, call: ModelCall) -> bool:
        return call.agent == self.agent or (call.prompt == self.prompt and bool(call.prompt or not call.tools))

    def go_to(self, node: int) -> None:
        while self.path and self.path[-1] > node:
            self.path.pop()
            self.keys.pop()
        self.thread.tip = node

    def step(self, item: Item, known: int | None, time: str | None) -> int:
        """Moves on to an item, which is added unless it is `known`."""
        if known is None:
            known = self.thread.add(item, time)
        self.thread.complete(known, item)
        self.thread.tip = known
        if item.role in _SAID:
            self.path.append(known)
            self.keys.append(item.key)
        return known


class _Match(NamedTuple):
    followed: Followed
    pairs: list[tuple[int, int]]
    """Positions in the request's history, each with its item in the thread."""


class _Request(NamedTuple):
    """The last request, which a retry or a second report of it repeats."""

    content: list[tuple[int, tuple[str, ...]]]
    span: Span
    followed: Followed
    end: int
    """The item that its reply followed."""


class Joiner:
    """Takes the model calls of one conversation, or of one sub-agent's task, in the order they ended."""

    def __init__(self, conversation: str, extents: set[tuple[int, Extent]]) -> None:
        self.threads: list[Followed] = []
        self._conversation, self._extents = conversation, extents
        self._holders: dict[int | str, Followed] = {}
        """By an item's key or a call's id, the latest thread that has it."""
        self._latest: dict[int, Followed] = {}
        """By agent."""
        self._replies: dict[tuple[str, int], int] = {}
        """By a call's id and key, the reply that made it."""
        self._previous: _Request | None = None

    def take(self, span: Span, call: ModelCall) -> None:
        history = self._regrouped(call.history)
        content = [(item.key, item.ids) for item in history]
        previous = self._previous
        if previous and previous.content == content and _is_the_same_step(previous, span, call):
            followed = previous.followed
            followed.go_to(previous.end)
        else:
            followed = self._take_history(span, call, history, [key for key, _ in content])
        self._previous = _Request(content, span, followed, followed.thread.tip)
        for item in call.reply:
            self._take_reply(followed, span, item)
        followed.last, followed.agent, self._latest[call.agent] = span, call.agent, followed
        followed.thread.tools += [tool for tool in call.tools if tool not in followed.thread.tools]

    def _regrouped(self, history: list[Item]) -> list[Item]:
        """Some applications store the calls of one reply as a message each, with its result after it."""
        items: list[Item] = []
        before = None
        for item in history:
            first = item.calls[0] if item.calls else None
            reply = self._replies.get((first.id, first.key)) if first else None
            if first and reply is not None and reply == before and first.id not in items[-1].ids:
                items[-1].absorb(item)
            else:
                items.append(item)
            before = reply
        return items

    def _take_history(self, span: Span, call: ModelCall, history: list[Item], keys: list[int]) -> Followed:
        holders = dict.fromkeys(self._holders[key] for key in reversed(keys) if key in self._holders)
        matches = [_match(followed, call, history, keys) for followed in holders]
        best = max(matches, key=lambda match: len(match.pairs), default=None)
        if best and best.pairs:
            followed, (position, node) = best.followed, best.pairs[-1]
            for at, known in best.pairs:
                followed.thread.complete(known, history[at])
            followed.go_to(node)
            new = history[position + 1 :]
        else:
            followed, new = self._continued(span, call, history), history
        if call.prompt and (followed.prompt is None or not followed.is_by(call)):
            followed.step(Item("system", call.prompt), None, span.time)
        followed.prompt = call.prompt
        # A summary says less than the history that it stands for, where that is known.
        has_history = bool(followed.path)
        for item in new:
            if not (item.role == "summary" and has_history):
                self._take_earlier(followed, span, item)
        return followed

    def _continued(self, span: Span, call: ModelCall, history: list[Item]) -> Followed:
        """The thread of a request that repeats nothing: one that it evidently goes on from, or else a new one."""
        opening = history[0] if history else Item("system")
        followed = self._latest.get(call.agent)
        if opening.role == "tool":
            followed = self._holders.get(opening.ids[0], followed)
        if followed and followed.last:
            # One trace that names no conversation may hold many unrelated requests, if each of them is whole.
            is_a_later_turn = span.trace != self._conversation or (call.agent, "news") in self._extents
            logs_only_news = (call.agent, "history") not in self._extents and span.start >= followed.last.end
            if opening.role in ("tool", "summary") or (logs_only_news and is_a_later_turn):
                return followed
        self.threads.append(Followed(Thread(span.id, span.origin)))
        return self.threads[-1]

    def _take_earlier(self, followed: Followed, span: Span, item: Item) -> None:
        """An item of the request that is not on the current branch."""
        thread = followed.thread
        if item.role == "tool" and followed.path:
            asking, result = thread.items[followed.path[-1]], item.results[0]
            if asking.answer(result, by_order=not result.id or result.id not in self._holders):
                return
            if any(result.id == other.id for other in asking.results.values()):
                return
        node = followed.step(item, thread.child(item), span.time)
        if item.role == "agent":
            followed.spans.setdefault(node, (followed.last.end if followed.last else 0, span.start))
        self._hold(followed, item)

    def _take_reply(self, followed: Followed, span: Span, item: Item) -> None:
        thread = followed.thread
        known = thread.child(item)
        if known is not None and not _is_the_same_reply(thread.items[known], followed.spans.get(known), item, span):
            known = None
        node = followed.step(item, known, span.time)
        followed.spans.setdefault(node, (span.start, span.end))
        self._replies |= {(call.id, call.key): node for call in item.calls if call.id}
        self._hold(followed, item)

    def _hold(self, followed: Followed, item: Item) -> None:
        self._holders |= dict.fromkeys([item.key, *filter(None, item.ids)], followed)


def _is_the_same_step(previous: _Request, span: Span, call: ModelCall) -> bool:
    """Whether a request with the same messages is that request again, and not a user who says the same again."""
    if not previous.followed.is_by(call):
        return False
    if call.is_retry or span.start < previous.span.end:
        return True
    thread = previous.followed.thread
    reply = thread.items[thread.tip] if thread.tip != previous.end else None
    has_the_reply = reply is not None and (reply.key, reply.ids) in previous.content[-2:]
    return span.trace == previous.span.trace and not has_the_reply


def _is_the_same_reply(known: Item, written: tuple[int, int] | None, item: Item, span: Span) -> bool:
    """Whether two spans report one reply. A model that is asked again may well say the same, but later."""
    if written is None or [call.key for call in known.calls] != [call.key for call in item.calls]:
        return False
    return span.start < written[1] or (span.start, span.end) == written


def _match(followed: Followed, call: ModelCall, history: list[Item], keys: list[int]) -> _Match:
    said = [at for at, item in enumerate(history) if item.role in _SAID]
    places = _overlap(followed.keys, [keys[at] for at in said]) or _in_order(followed.keys, history, keys, said)
    pairs = [(said[index], followed.path[place]) for index, place in places]
    # Another agent may be given the same words of the user. It goes on with this thread only if it has its history.
    shared = [history[at] for at, _ in pairs if history[at].role == "agent"]
    has_history = any(item.calls for item in shared) or (bool(shared) and places[0][1] == 0)
    return _Match(followed, pairs if has_history or followed.is_by(call) else [])


def _overlap(known: list[int], keys: list[int]) -> list[tuple[int, int]]:
    """The usual case: the request starts with the end of the branch, or with all of it."""
    for start in range(max(0, len(known) - len(keys)), len(known)):
        if known[start] == keys[0] and known[start:] == keys[: len(known) - start]:
            return list(enumerate(range(start, len(known))))
    return []


def _in_order(known: list[int], history: list[Item], keys: list[int], said: list[int]) -> list[tuple[int, int]]:
    """The items that the branch has in the same order, where the request has dropped or rewritten others."""
    places: list[tuple[int, int]] = []
    sure = hinted = ROOT
    for index, at in enumerate(said):
        item = history[at]
        place = _find(known, keys[at], hinted + 1)
        if place is None and hinted > sure:
            place = _find(known, keys[at], sure + 1)
        if place is None:
            if item.calls:
                break
        elif item.role == "agent" or (place == sure + 1 and index == (places[-1][0] + 1 if places else 0)):
            places.append((index, place))
            sure = hinted = place
        else:
            # A user says "yes" many times, so this counts only as a hint of where to look next.
            hinted = place
    return places


def _find(keys: list[int], key: int, start: int) -> int | None:
    try:
        return keys.index(key, start)
    except ValueError:
        return None
