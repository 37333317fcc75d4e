"""The messages that the gate writes itself, each valid in the caller's format."""

import copy
import uuid
from typing import Any

from jevact_dsl.conversation.fields import Fields, fields_of, is_pydantic, require_object
from jevact_dsl.conversation.model import FEEDBACK_HEADER


def feedback_message(text: str) -> dict[str, Any]:
    """A message to put last in a retry. Its role is `user` because that is the one that every API takes there."""
    content = text if text.startswith(FEEDBACK_HEADER) else f"{FEEDBACK_HEADER}\n{text}"
    return {"role": "user", "content": content}


def reply_like(proposal: Any, text: str) -> Any:
    """An assistant message with only `text`, in the format and of the type of `proposal`."""
    if isinstance(proposal, list | tuple):
        reply = _among_items(proposal, text)
        return [reply] if isinstance(proposal, list) else (reply,)
    fields = require_object(proposal, "a proposal")
    if _is_item(fields):
        return _response_message(text, typed=is_pydantic(proposal))
    if "stop_reason" in fields:
        return _anthropic_message(proposal, fields, text)
    if not is_pydantic(proposal):
        return {"role": "assistant", "content": _blocks(text) if _has_blocks(fields) else text}
    return type(proposal)(role="assistant", content=text)


def _among_items(items: list[Any] | tuple[Any, ...], text: str) -> Any:
    if any(_is_item(fields_of(item) or {}) for item in items):
        return _response_message(text, typed=any(map(is_pydantic, items)))
    return reply_like(items[-1] if items else {}, text)


def _is_item(fields: Fields) -> bool:
    """Whether this is an item of the Responses API. A whole Anthropic message has the type "message" too."""
    return bool(fields.get("type")) and "stop_reason" not in fields and not _has_anthropic_blocks(fields)


def _has_blocks(fields: Fields) -> bool:
    return isinstance(fields.get("content"), list | tuple)


def _has_anthropic_blocks(fields: Fields) -> bool:
    blocks = fields["content"] if _has_blocks(fields) else ()
    return any((fields_of(block) or {}).get("type") in ("text", "tool_use") for block in blocks)


def _blocks(text: str) -> list[dict[str, Any]]:
    return [{"type": "text", "text": text}]


def _response_message(text: str, typed: bool) -> Any:
    item = {
        "type": "message",
        "id": f"msg_{uuid.uuid4().hex}",
        "role": "assistant",
        "status": "completed",
        "content": [{"type": "output_text", "text": text, "annotations": []}],
    }
    if not typed:
        return item
    from openai.types.responses import ResponseOutputMessage

    return ResponseOutputMessage.model_validate(item)


def _anthropic_message(proposal: Any, fields: Fields, text: str) -> Any:
    """The id, model and usage stay those of the request that was paid for."""
    ending = {"content": _blocks(text), "stop_reason": "end_turn", "stop_sequence": None, "stop_details": None}
    if not is_pydantic(proposal):
        return {**copy.deepcopy(dict(fields)), **ending}
    kept = proposal.model_dump(exclude=set(ending), exclude_unset=True, by_alias=True, warnings=False)
    return type(proposal).model_construct(**kept, **ending)
