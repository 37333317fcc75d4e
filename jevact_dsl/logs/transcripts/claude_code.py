"""Claude Code's transcripts: one event a line, of which some hold a message of Anthropic's API or a part of one."""

import re
from typing import Any

from jevact_dsl.conversation.fields import id_field, require_object
from jevact_dsl.conversation.formats import is_message
from jevact_dsl.logs.items import Item, items_of
from jevact_dsl.logs.transcripts.transcript import Transcript

_OWN_TYPES = ("summary", "file-history-snapshot", "queue-operation", "custom-title", "ai-title", "last-prompt")
_OWN_KEYS = {"leafUuid", "messageId", "operation", "sessionId"}
# Claude Code writes these into the user's messages.
_NOT_THE_USERS = re.compile(
    r"<(system-reminder|local-command-\w+|bash-std\w+|task-notification|ide_\w+|teammate-message)\b[^>]*>.*?(</\1>|\Z)",
    re.DOTALL,
)


def recognises(line: dict[str, Any]) -> bool:
    if line.get("type") in _OWN_TYPES:
        return bool(line.keys() & _OWN_KEYS)
    if line.get("type") in ("user", "assistant") and isinstance(line.get("message"), dict):
        return bool(line.keys() & {"sessionId", "session_id", "uuid", "timestamp"})
    return "sessionId" in line and "type" in line and "parentUuid" in line


class ClaudeCode:
    """Reads one file. It may hold several sessions, and the sub-agents of each."""

    def __init__(self) -> None:
        self.transcripts: list[Transcript] = []
        self._by_session: dict[tuple[str, str], Transcript] = {}
        self._by_line: dict[str, Transcript] = {}
        self._seen: set[tuple[str, int]] = set()
        self._replies: dict[Transcript, tuple[str, int]] = {}
        """The id and the item of each one's latest reply."""
        self._prompts: dict[tuple[Transcript, str], int] = {}
        """By the line that a prompt followed, the item that it followed."""

    def add(self, line: dict[str, Any], origin: str) -> None:
        own, parent = id_field(line, "uuid"), id_field(line, "parentUuid", "logicalParentUuid")
        message = _message(line)
        if message is None:
            if own and parent in self._by_line:
                self._by_line[own] = self._by_line[parent]
            return
        # Compacting and resuming write earlier lines again.
        mark = own, hash(str(message.get("content")))
        if own and mark in self._seen:
            return
        self._seen.add(mark)
        items = items_of([message])
        transcript = self._by_line[own] = self._transcript(line, parent, origin, mark)
        for item in items:
            if item.role == "agent":
                self._add_reply(transcript, id_field(message, "id"), item, line.get("timestamp"))
            elif item.role == "user":
                self._add_words(transcript, line, item, is_prompt=len(items) == 1)
            else:
                transcript.add(item, line.get("timestamp"))

    def _transcript(self, line: dict[str, Any], parent: str, origin: str, mark: tuple[str, int]) -> Transcript:
        session = id_field(line, "sessionId", "session_id") or origin.rpartition(":")[0]
        agent = id_field(line, "agentId", "parent_tool_use_id")
        before = self._by_line.get(parent) if parent else None
        is_aside = bool(line.get("isSidechain") or line.get("parent_tool_use_id"))
        if before and before.is_sub_agent == is_aside:
            return before
        key = session, (agent or id_field(line, "uuid") or "sidechain") if is_aside else ""
        if key not in self._by_session:
            name = "/".join(filter(None, key))
            # A resumed or forked session opens with a copy of the earlier one.
            family = f"{mark} {line.get('timestamp')}" if mark[0] else name
            self._by_session[key] = Transcript(name, origin, family, is_sub_agent=is_aside)
            self.transcripts.append(self._by_session[key])
        return self._by_session[key]

    def _add_reply(self, transcript: Transcript, reply_id: str, item: Item, time: Any) -> None:
        """Each block of a reply has a line of its own, and a quick tool's result may come between them."""
        latest, node = self._replies.get(transcript, ("", 0))
        if reply_id and reply_id == latest and node == transcript.thread.tip:
            transcript.extend(item, time)
        else:
            self._replies[transcript] = reply_id, transcript.thread.add(item, time)

    def _add_words(self, transcript: Transcript, line: dict[str, Any], item: Item, *, is_prompt: bool) -> None:
        time, thread = line.get("timestamp"), transcript.thread
        if line.get("isCompactSummary"):
            transcript.add(Item("summary", item.text), time)
            return
        words = "" if line.get("isMeta") else _NOT_THE_USERS.sub("", item.text).strip()
        if words and is_prompt and (parent := id_field(line, "parentUuid")):
            # A second prompt after the same line means that the user went back to it.
            thread.tip = self._prompts.setdefault((transcript, parent), thread.tip)
        if not words or words != item.text.strip():
            notes = [found[0] for found in _NOT_THE_USERS.finditer(item.text)] if words else [item.text]
            transcript.add(Item("system", "\n".join(notes)), time)
        if words:
            transcript.add(Item("user", words), time)


def _message(line: dict[str, Any]) -> dict[str, Any] | None:
    kind = line.get("type")
    if kind in ("user", "assistant") or is_message(line.get("message")):
        message = {"role": kind, **require_object(line.get("message"), "its `message`")}
        return None if line.get("isApiErrorMessage") or message.get("model") == "<synthetic>" else message
    attached = line.get("attachment")
    if kind == "attachment" and isinstance(attached, dict) and attached.get("type") == "queued_command":
        # What was typed while the agent worked. Other agents and background tasks use the same queue.
        origin = require_object(attached.get("origin") or {}, "its `origin`").get("kind", "human")
        is_typed = attached.get("commandMode", "prompt") == "prompt" and origin == "human"
        return {"role": "user" if is_typed else "system", "content": attached.get("prompt")}
    return None
