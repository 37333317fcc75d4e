"""Recognises the message that a framework or an application puts in the place of the history that it dropped."""

import re

_EARLIER = r"(?:(?:the|our|your|this|earlier|previous|prior|older|past|preceding) )*"
_HISTORY = r"(?:conversation|chat|dialogue|messages|history|turns)(?: history)?"
_OPENINGS = (
    rf"(?:(?:here is|here's|this is|below is|the following is) an? )?(?:\w+ )?summary of {_EARLIER}{_HISTORY}"
    r"(?: to date| so far| until now| earlier)?(?:\W*$|[:\]>]|, written by)",
    rf"{_EARLIER}{_HISTORY}[ _]summary(?: so far)?(?:\W*$|[:\]>])",
    r"summary so far(?:\W*$|[:\]>])",
    rf"(?:\d+ )?{_EARLIER}{_HISTORY} (?:was |were |has been |have been )?(?:truncated|trimmed|omitted|compacted)\W*$",
    r"pyai:conversation_summary",  # Pydantic AI
    r"for context, here is the conversation so far",  # the Agents SDK, after a hand-off
    r"this session is being continued from a previous conversation",  # Claude Code
    r"another language model started to solve this problem",  # Codex
)
_SUMMARY = re.compile(rf"^[^\w\n]{{0,8}}(?:{'|'.join(_OPENINGS)})", re.IGNORECASE | re.MULTILINE)


def opens_as_summary(text: str) -> bool:
    return _SUMMARY.match(text[:400].lstrip()) is not None


def holds_summary(text: str) -> bool:
    """For a system message, where a summary often follows the instructions."""
    return _SUMMARY.search(text) is not None
