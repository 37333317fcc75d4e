"""One agent's conversation while it is being put together from a log, with each message once."""

from typing import Any

from jevact_dsl.conversation.formats.base import Result
from jevact_dsl.logs.items import Item
from jevact_dsl.logs.model import Run

ROOT = -1
"""The parent of a first message."""

_NOT_LOGGED = Result("", "The log does not hold the result of this call.", timed_out=True)


class Thread:
    """A tree of items, known by their indexes. A new item follows the `tip`, and moving that starts a branch."""

    def __init__(self, name: str, origin: str) -> None:
        self.name, self.origin = name, origin
        self.items: list[Item] = []
        self.parents: list[int] = []
        self.times: list[Any] = []
        self.tools: list[Any] = []
        self.tip = ROOT
        self._children: dict[tuple[int, int], int] = {}

    def add(self, item: Item, time: Any) -> int:
        node = self._children[self.tip, item.key] = len(self.items)
        self.items.append(item)
        self.parents.append(self.tip)
        self.times.append(time)
        self.tip = node
        return node

    def extend(self, part: Item) -> None:
        """Adds a further part of the same reply to the tip."""
        self.items[self.tip].absorb(part)
        self._children[self.parents[self.tip], self.items[self.tip].key] = self.tip

    def child(self, item: Item) -> int | None:
        """The latest item like this one that has followed the tip."""
        return self._children.get((self.tip, item.key))

    def complete(self, node: int, copy: Item) -> None:
        """Takes the results that a later copy has. The first one stands, as agents shorten old results."""
        known = self.items[node]
        if len(known.results) == len(known.calls):
            return
        for index, result in copy.results.items():
            waiting = (at for at, call in enumerate(known.calls) if at not in known.results)
            at = next((at for at in waiting if known.calls[at].key == copy.calls[index].key), None)
            if at is not None and not any(result == other for other in known.results.values() if other.id):
                known.results[at] = result

    def merge(self, copy: "Thread") -> None:
        """Adds what is new in a conversation that began as a copy of this one."""
        nodes = {ROOT: ROOT}
        for number, item in enumerate(copy.items):
            self.tip = nodes[copy.parents[number]]
            known = self.child(item)
            if known is None or self.items[known].ids != item.ids:
                known = self.add(item, copy.times[number])
            self.complete(known, item)
            nodes[number] = known

    def run(self) -> Run:
        messages: list[Any] = []
        times: list[Any] = []
        follows: dict[int, int] = {}
        ends = {ROOT: -1}
        goes_on = {parent for parent, item in zip(self.parents, self.items, strict=True) if item.role == "agent"}
        time = next(filter(None, self.times), None)
        for node, item in enumerate(self.items):
            if ends[self.parents[node]] != len(messages) - 1:
                follows[len(messages)] = ends[self.parents[node]]
            messages += _messages(item, goes_on=node in goes_on)
            time = self.times[node] or time
            times += [time] * (len(messages) - len(times))
            ends[node] = len(messages) - 1
        return Run(
            self.name,
            messages=messages,
            now=times[0],
            origin=self.origin,
            times=tuple(times) if time else (),
            tools=tuple(self.tools),
            follows=follows,
        )


def _messages(item: Item, goes_on: bool) -> list[Any]:
    """In the Chat format. `goes_on` says that the agent spoke next, which must not be read as the same proposal."""
    match item.role:
        case "summary":
            return [{"type": "compaction"}, *([{"role": "system", "content": item.text}] if item.text else [])]
        case "tool":
            return [_result_message(item.results[0].id, item.results[0])]
        case "system" | "user":
            return [{"role": item.role, "content": item.text}]
    ids = [call.id or f"call-{index}" for index, call in enumerate(item.calls)]
    calls = [
        {"id": call_id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call_id, call in zip(ids, item.calls, strict=True)
    ]
    results = item.results or (dict.fromkeys(range(len(calls)), _NOT_LOGGED) if goes_on else {})
    return [
        {"role": "assistant", "content": item.text, **({"tool_calls": calls} if calls else {})},
        *(_result_message(ids[index], results[index]) for index in sorted(results)),
    ]


def _result_message(call_id: str, result: Result) -> dict[str, Any]:
    message = {"role": "tool", "tool_call_id": call_id}
    message["structuredContent" if result.structured else "content"] = result.payload
    if result.timed_out or result.flagged:
        message["status"] = "timeout" if result.timed_out else "error"
    return message
