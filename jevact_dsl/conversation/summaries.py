"""Recognises the message that a framework or an application puts in the place of the history that it dropped."""

import re

_EARLIER = r"(?:(?:the|our|your|this|earlier|previous|prior|older|past|preceding) )*"
_HISTORY = r"(?:conversation|chat|dialogue|messages|history|turns)(?: history)?"
# What an application puts above its summary. Instructions on how to write one have the same words.
_HEADINGS = (
    rf"(?:(?:here is|here's|this is|below is|the following is) an? )?(?:\w+ )?summary of {_EARLIER}{_HISTORY}"
    r"(?: to date| so far| until now| earlier)?(?:\W*$|[:\]>]|, written by)",
    rf"{_EARLIER}{_HISTORY}[ _]summary(?: so far)?(?:\W*$|[:\]>])",
    r"summary so far(?:\W*$|[:\]>])",
)
# What leaves no doubt.
_NOTICES = (
    rf"(?:\d+ )?{_EARLIER}{_HISTORY} (?:was |were |has been |have been )?(?:truncated|trimmed|omitted|compacted)\W*$",
    r"pyai:conversation_summary",  # Pydantic AI
    r"for context, here is the conversation so far",  # the Agents SDK, after a hand-off
    r"this session is being continued from a previous conversation",  # Claude Code
    r"another language model started to solve this problem",  # Codex
)
_SUMMARY = re.compile(
    rf"^(?P<marks>[^\w\n]{{0,8}})(?:(?P<heading>{'|'.join(_HEADINGS)})|{'|'.join(_NOTICES)})",
    re.IGNORECASE | re.MULTILINE,
)
_BULLET = re.compile(r"\s*[-*+•] ")
_LOOKS_BACK = re.compile(r"so far|to date|until now|earlier|previous|prior|older|past|preceding", re.IGNORECASE)
# <two sentences>, {summary}, (none), or nothing at all
_BLANK = re.compile(
    r"[ *]*+(?:<\w++ [\w ,-]*+>|\{\{? ?\w++ ?\}\}?|\.\.\.|\(?(?:none|n/a|empty)\)?\.?) *+(?:\n|$)|\W*+$", re.IGNORECASE
)
# At the end of each chat, write one.
_INSTRUCTION = re.compile(
    r"\W*+(?:(?:at|when|after|before|if|once|for|on) [^,.\n]*+, )?(?:always |please |you (?:should|must) )?"
    r"(?:write|give|provide|include|summari[sz]e|keep|produce|describe) "
    r"(?:one|an?|it|the|them|this|what|two|three|\d+)\b",
    re.IGNORECASE,
)
_READ = 400


def opens_as_summary(text: str) -> bool:
    return _SUMMARY.match(text[:_READ].lstrip()) is not None


def summary_heading(text: str) -> str | None:
    """The words that open a summary in a system message, where one often follows the instructions."""
    text = text.lstrip()
    for found in _SUMMARY.finditer(text):
        if not found["heading"] or _has_a_summary(found, text[found.end() : found.end() + _READ]):
            return found[0].strip().splitlines()[0][:_READ]
    return None


def _has_a_summary(found: re.Match[str], after: str) -> bool:
    """False for a heading in a list of things to include, in a template, or above an instruction."""
    if _BLANK.match(after) or _INSTRUCTION.match(after):
        return False
    if _BULLET.match(found["marks"]):
        return bool(_LOOKS_BACK.search(found["heading"]) and after.partition("\n")[0].strip())
    return True
