"""One session of a coding agent while its lines are read."""

from typing import Any

from jevact_dsl.conversation.fields import well_formed
from jevact_dsl.logs.items import Item
from jevact_dsl.logs.thread import ROOT, Thread


class Transcript:
    """A thread that grows a line at a time. Transcripts of one `family` began as copies of one session."""

    def __init__(self, name: str, origin: str, family: str, *, is_sub_agent: bool = False) -> None:
        self.thread = Thread(well_formed(name), origin)
        self.family, self.is_sub_agent = well_formed(family), is_sub_agent

    @property
    def has_history(self) -> bool:
        return any(item.role == "agent" for item in self.thread.items)

    def add(self, item: Item, time: Any) -> None:
        thread = self.thread
        # A summary says less than the history that it stands for, where that is known.
        if item.role == "summary" and self.has_history:
            return
        if item.role == "tool":
            result, node = item.results[0], thread.tip
            # Hooks and reminders come between the results of one reply.
            while node != ROOT and thread.items[node].role == "system":
                node = thread.parents[node]
            if node != ROOT and thread.items[node].answer(result, by_order=not result.id):
                return
        thread.add(item, time)

    def extend(self, part: Item, time: Any) -> None:
        """Adds a further part to the agent's last message."""
        self.thread.extend(part)
        if part.calls and time:
            self.thread.times[self.thread.tip] = time
