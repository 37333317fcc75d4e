"""Codex's rollouts: one event a line, of which some hold an item of OpenAI's Responses API."""

import re
from dataclasses import replace
from typing import Any

from jevact_dsl.conversation.fields import id_field, list_field, require_object, text_field
from jevact_dsl.conversation.formats.base import Result
from jevact_dsl.conversation.formats.responses import AGENTS_ITEMS
from jevact_dsl.logs.items import Item, items_of
from jevact_dsl.logs.thread import ROOT
from jevact_dsl.logs.transcripts.transcript import Transcript

_TYPES = ("session_meta", "response_item", "event_msg", "turn_context", "compacted")
# Codex writes these as the user's messages.
_NOT_THE_USERS = re.compile(
    r"\s*(# AGENTS\.md instructions\b.*|<(skill|[a-z]+(_[a-z]+)+)\b[^>]*>.*</\2>\s*)", re.DOTALL
)
# How a command's output tells its exit code, in each of the forms that Codex has used.
_EXIT_CODE = re.compile(
    r"\AExit code: (-?\d+)|\A(?:(?!Output:).*\n){0,4}Process exited with code (-?\d+)"
    r'|"metadata": ?\{"exit_code": ?(-?\d+)'
)
_TIMED_OUT = "124"


def recognises(line: dict[str, Any]) -> bool:
    return line.get("type") in _TYPES and "payload" in line


class Codex:
    """Reads one file. It may hold several sessions, one after another."""

    def __init__(self) -> None:
        self.transcripts: list[Transcript] = []
        self._failed: set[str] = set()
        """The calls that an event reported as failed, before their results."""

    def add(self, line: dict[str, Any], origin: str) -> None:
        payload, time = dict(require_object(line.get("payload"), "its `payload`")), line.get("timestamp")
        if line["type"] == "session_meta" or not self.transcripts:
            self._begin(payload if line["type"] == "session_meta" else {}, origin)
        transcript = self.transcripts[-1]
        if line["type"] == "response_item":
            self._add_item(transcript, payload, time)
        elif line["type"] == "event_msg":
            self._add_event(transcript, payload)
        elif line["type"] == "compacted" and not transcript.has_history:
            transcript.add(Item("summary", text_field(payload, "message")), time)
            for kept in list_field(payload, "replacement_history"):
                if (item := dict(require_object(kept, "an item"))).get("role") == "user":
                    self._add_item(transcript, item, time)

    def _begin(self, meta: dict[str, Any], origin: str) -> None:
        name = id_field(meta, "id") or origin.rpartition(":")[0]
        # A fork opens with a copy of its parent's lines, and a resumed session may introduce itself again.
        if self.transcripts and (self.transcripts[-1].thread.name == name or self.transcripts[-1].family == name):
            return
        self.transcripts.append(Transcript(name, origin, id_field(meta, "forked_from_id") or name))
        self.transcripts[-1].thread.tools += list_field(meta, "dynamic_tools")

    def _add_item(self, transcript: Transcript, payload: dict[str, Any], time: Any) -> None:
        kind = text_field(payload, "type") or "message"
        if kind not in (*AGENTS_ITEMS, "message", "compaction") and "call_id" not in payload:
            return
        messages = [payload]
        if payload.get("role") == "user" and isinstance(payload.get("content"), list):
            messages = [{"role": "user", "content": [part]} for part in payload["content"]]
        words = []
        for item in items_of(messages):
            thread = transcript.thread
            if item.role == "user" and not _NOT_THE_USERS.fullmatch(item.text):
                words.append(item.text)
            elif item.role == "user":
                transcript.add(Item("system", item.text), time)
            elif item.role == "tool":
                transcript.add(Item("tool", results={0: self._with_outcome(item.results[0])}), time)
            elif item.calls and thread.tip != ROOT and _is_unanswered(thread.items[thread.tip]):
                transcript.extend(item, time)
            else:
                transcript.add(item, time)
        if words:
            transcript.add(Item("user", "\n".join(words)), time)

    def _with_outcome(self, result: Result) -> Result:
        """A rollout keeps no flag on a result."""
        payload = result.payload
        if isinstance(payload, dict) and payload.keys() == {"content", "success"}:
            return replace(result, payload=payload["content"], flagged=payload["success"] is False)
        found = _EXIT_CODE.search(payload) if isinstance(payload, str) else None
        code = next(filter(None, found.groups())) if found else "0"
        if code == _TIMED_OUT:
            return replace(result, timed_out=True)
        return replace(result, flagged=result.flagged or code != "0" or result.id in self._failed)

    def _add_event(self, transcript: Transcript, event: dict[str, Any]) -> None:
        """Most events repeat an item for the display."""
        kind, outcome = event.get("type"), event.get("result")
        if kind == "thread_rolled_back" and isinstance(turns := event.get("num_turns"), int):
            thread = transcript.thread
            while turns > 0 and thread.tip != ROOT:
                if thread.items[thread.tip].role == "user":
                    turns -= 1
                thread.tip = thread.parents[thread.tip]
        elif kind == "mcp_tool_call_end" and isinstance(outcome, dict):
            if "Err" in outcome or (isinstance(outcome.get("Ok"), dict) and outcome["Ok"].get("isError")):
                self._failed.add(id_field(event, "call_id"))
        elif kind == "patch_apply_end" and event.get("success") is False:
            self._failed.add(id_field(event, "call_id"))


def _is_unanswered(item: Item) -> bool:
    return item.role == "agent" and not item.results
