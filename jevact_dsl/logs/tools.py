"""The tool definitions that logs hold, gathered into one list."""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from jevact_dsl.conversation import Tool, read_tools
from jevact_dsl.errors import InputError


class LoggedTools:
    """Collects definitions from many runs. Tools change over time, so the last definition of a name stands."""

    def __init__(self) -> None:
        self._entries: dict[str, Any] = {}

    def add(self, entries: Iterable[Any]) -> None:
        for entry in entries:
            text = json.dumps(entry)
            self._entries.pop(text, None)
            self._entries[text] = entry

    def tools(self) -> dict[str, Tool]:
        found: dict[str, Tool] = {}
        for entry in self._entries.values():
            # Tracing tools cut and redact definitions. Such a tool is then unknown, so its calls are blocked.
            with suppress(InputError):
                found |= read_tools([entry])
        return found

    def as_json(self) -> str:
        """The text of a tools file."""
        return json.dumps([tool.definition() for tool in self.tools().values()], indent=2) + "\n"
