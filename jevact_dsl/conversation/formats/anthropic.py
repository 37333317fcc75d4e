"""Anthropic's Messages API, where calls and results are blocks of a message's `content`."""

import copy
from typing import Any

from jevact_dsl.conversation.fields import Fields, fields_of, id_field, is_pydantic, require_object
from jevact_dsl.conversation.formats import chat
from jevact_dsl.conversation.formats.base import Call, Compaction, Format, Piece, Result, call_piece, result_piece
from jevact_dsl.conversation.formats.content import part_text, typed_parts

_PROVIDERS_OWN = ("server_tool_use", "mcp_tool_listing", "tool_addition", "tool_removal")
_BLOCKS = ("text", "tool_use", "tool_result", "mcp_tool_use", "compaction", *_PROVIDERS_OWN)


def recognises(message: Fields) -> bool:
    """A Chat message with a list of parts counts too. It reads the same either way, and gateways mix the two."""
    kind, content = message.get("type"), message.get("content")
    if kind in (None, "", "message") and "stop_reason" in message:
        return "role" in message
    if content is None or isinstance(content, str):
        return False
    if kind == "message":
        # The Responses API's messages have this type too.
        blocks = content if isinstance(content, (list, tuple)) else [content]
        return any((fields_of(block) or {}).get("type") in _BLOCKS for block in blocks)
    return kind in (None, "") and "role" in message


def read(message: Fields) -> list[Piece]:
    return chat.read(message, read_blocks)


def read_blocks(content: Any, role: str) -> tuple[list[str], list[Piece]]:
    """The texts, and the calls and results. An assistant's results are those of calls that the provider ran."""
    texts: list[str] = []
    pieces: list[Piece] = []
    remote: dict[str, Call] = {}
    is_agent = role == "assistant"
    for kind, block in typed_parts(content):
        if is_agent and kind in ("tool_use", "mcp_tool_use"):
            call = call_piece(block, id_field(block, "id"), "input")
            pieces.append(call)
            if kind == "mcp_tool_use":
                remote[call.id] = call
        elif is_agent and kind == "mcp_tool_result":
            result = _tool_result(block)
            if result.id in remote:
                remote.pop(result.id).hosted = result.hosted = True
                pieces.append(result)
        elif not is_agent and kind == "tool_result":
            pieces.append(_tool_result(block))
        elif kind == "compaction":
            pieces.append(Compaction())
        elif kind not in _PROVIDERS_OWN and not (is_agent and kind.endswith("_tool_result")):
            texts.append(part_text(kind, block, role))
    return texts, pieces


def _tool_result(block: Fields) -> Result:
    return result_piece(block, id_field(block, "tool_use_id"), block.get("content"))


def reply(proposal: Any, text: str) -> Any:
    """In a whole reply of the API, the id, model and usage stay those of the request that was paid for."""
    fields = require_object(proposal, "a proposal")
    content = [{"type": "text", "text": text}]
    if "stop_reason" not in fields:
        return chat.reply(proposal, text) if is_pydantic(proposal) else {"role": "assistant", "content": content}
    ending = {"content": content, "stop_reason": "end_turn", "stop_sequence": None, "stop_details": None}
    if not is_pydantic(proposal):
        return {**copy.deepcopy(dict(fields)), **ending}
    kept = proposal.model_dump(exclude=set(ending), exclude_unset=True, by_alias=True, warnings=False)
    return type(proposal).model_construct(**kept, **ending)


FORMAT = Format("Anthropic", recognises, read, reply)
