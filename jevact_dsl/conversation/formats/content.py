"""What the formats share: a `content` of typed parts, and the rules for whose words a text is."""

import re
from collections.abc import Iterator
from typing import Any

from jevact_dsl.conversation.fields import Fields, fields_of, kind_of, quoted, require_object, text_field, well_formed
from jevact_dsl.conversation.formats.base import NotUnderstood, Piece, Speech
from jevact_dsl.conversation.model import FEEDBACK_HEADER
from jevact_dsl.conversation.summaries import opens_as_summary, summary_heading
from jevact_dsl.errors import InputError

_TEXT_KEYS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
_CALL_LIKE_TYPE = re.compile(r"call|tool|function|invo[ck]|action|command|exec|approval", re.IGNORECASE)
_CALL_LIKE_KEY = re.compile(r"call|tool|function|^(arguments|args|input|parameters|params|action)$", re.IGNORECASE)


def read_content(content: Any, role: str) -> tuple[list[str], list[Piece]]:
    """The texts of a `content`, and its other pieces, of which plain parts have none."""
    if isinstance(content, str):
        return [well_formed(content)], []
    if content is None:
        return [], []
    return [part_text(kind, part, role) for kind, part in typed_parts(content)], []


def typed_parts(content: Any) -> Iterator[tuple[str, Fields]]:
    if content is None:
        return
    if not isinstance(content, (list, tuple)):
        if not isinstance(content, str) and fields_of(content) is None:
            raise InputError(f"`content` must be text, a list of parts or null, not {kind_of(content)}")
        content = [content]
    for part in content:
        if isinstance(part, str):
            yield "text", {"text": well_formed(part)}
            continue
        fields = require_object(part, "a part of `content`")
        kind = text_field(fields, "type")
        if not kind:
            raise NotUnderstood("a part of `content` has no `type`")
        yield kind, fields


def part_text(kind: str, part: Fields, role: str) -> str:
    """A part's text. An attachment has a placeholder, and the agent's thinking has none."""
    if kind in _TEXT_KEYS:
        return text_field(part, _TEXT_KEYS[kind])
    refuse_if_call_like(kind, part, role)
    if role == "assistant":
        return ""
    medium = next((medium for medium in ("image", "audio", "video") if medium in kind), "file")
    return f"[{medium}]"


def refuse_if_call_like(kind: str, part: Fields, role: str) -> None:
    if _CALL_LIKE_TYPE.search(kind) or any(
        isinstance(key, str) and value is not None and _CALL_LIKE_KEY.search(key) for key, value in part.items()
    ):
        speaker = "an assistant" if role == "assistant" else f"a {role}"
        raise NotUnderstood(f"a part of type {quoted(kind)} in {speaker} message may hide a tool call")


def spoken_pieces(role: str, texts: list[str], results: list[Piece]) -> list[Piece]:
    """A user's or system message, from its texts and the tool results that it carries."""
    pieces = list(results)
    if pieces and not texts:
        return pieces
    # Feedback may follow the user's own words in one message.
    split = next((at for at, text in enumerate(texts) if text.lstrip().startswith(FEEDBACK_HEADER)), len(texts))
    words, feedback = joined(texts[:split]), joined(texts[split:])
    if opens_as_summary(words) if role == "user" else summary_heading(words):
        # A model wrote it, so it is not the user speaking.
        pieces.append(Speech("system", words, is_summary=True))
    elif words.strip() or not (results or feedback):
        pieces.append(Speech("user" if role == "user" else "system", words))
    if feedback:
        pieces.append(Speech("system", feedback.lstrip()))
    return pieces


def joined(texts: list[str]) -> str:
    return "\n".join(filter(None, texts))
