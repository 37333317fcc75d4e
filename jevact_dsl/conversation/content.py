"""A message's `content`: text, null, or a list of OpenAI parts or Anthropic blocks."""

import re
from collections.abc import Iterator
from typing import Any

from jevact_dsl.conversation.fields import (
    Fields,
    fields_of,
    id_field,
    kind_of,
    quoted,
    require_object,
    text_field,
    well_formed,
)
from jevact_dsl.conversation.pieces import Call, Compaction, Result, call_name, result_piece
from jevact_dsl.errors import InputError

FORMATS = "jevact reads OpenAI Chat, OpenAI Responses, Anthropic, tau-bench and tau2 messages"

_TEXT_KEYS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
_PROVIDERS_OWN = {"server_tool_use", "mcp_tool_listing", "tool_addition", "tool_removal"}
_CALL_LIKE_TYPE = re.compile(r"call|tool|function|invo[ck]|action|command|exec|approval", re.IGNORECASE)
_CALL_LIKE_KEY = re.compile(r"call|tool|function|^(arguments|args|input|parameters|params|action)$", re.IGNORECASE)


def agent_content(content: Any) -> tuple[list[str], list[Call | Result | Compaction]]:
    """The texts and the calls, with the results of those that the provider ran."""
    texts: list[str] = []
    actions: list[Call | Result | Compaction] = []
    remote: dict[str, Call] = {}
    for kind, part in _parts(content):
        if kind in _TEXT_KEYS:
            texts.append(text_field(part, _TEXT_KEYS[kind]))
        elif kind in ("tool_use", "mcp_tool_use"):
            call = _tool_use(part)
            actions.append(call)
            if kind == "mcp_tool_use":
                remote[call.id] = call
        elif kind == "mcp_tool_result":
            result = _tool_result(part)
            if result.id in remote:
                remote.pop(result.id).hosted = result.hosted = True
                actions.append(result)
        elif kind == "compaction":
            actions.append(Compaction())
        elif not kind.endswith("_tool_result"):
            _refuse_if_call_like(kind, part, "an assistant")
    return texts, actions


def spoken_content(content: Any, role: str) -> tuple[list[str], list[Result | Compaction]]:
    """A user's or system message's texts, and the tool results that it carries."""
    texts: list[str] = []
    results: list[Result | Compaction] = []
    for kind, part in _parts(content):
        if kind in _TEXT_KEYS:
            texts.append(text_field(part, _TEXT_KEYS[kind]))
        elif kind == "tool_result":
            results.append(_tool_result(part))
        elif kind == "compaction":
            results.append(Compaction())
        elif kind not in _PROVIDERS_OWN:
            _refuse_if_call_like(kind, part, f"a {role}")
            texts.append(_placeholder(kind))
    return texts, results


def _parts(content: Any) -> Iterator[tuple[str, Fields]]:
    if content is None:
        return
    if not isinstance(content, list | tuple):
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
            raise InputError(f"a part of `content` has no `type`; {FORMATS}")
        yield kind, fields


def _tool_use(block: Fields) -> Call:
    if "input" not in block:
        refuse_misplaced_arguments(block)
    return Call(call_name(block), id_field(block, "id"), block.get("input"))


def refuse_misplaced_arguments(call: Fields) -> None:
    """Arguments under another name would be read as no arguments, and every rule about them would be unknown."""
    for key in ("arguments", "args", "input", "parameters", "params", "kwargs"):
        if call.get(key):
            raise InputError(f"a tool call has its arguments under `{key}`, where its format has none; {FORMATS}")


def _tool_result(block: Fields) -> Result:
    return result_piece(block, id_field(block, "tool_use_id"), block.get("content"))


def _refuse_if_call_like(kind: str, part: Fields, speaker: str) -> None:
    if kind in _PROVIDERS_OWN:
        return
    if _CALL_LIKE_TYPE.search(kind) or any(
        isinstance(key, str) and value is not None and _CALL_LIKE_KEY.search(key) for key, value in part.items()
    ):
        raise InputError(f"a part of type {quoted(kind)} in {speaker} message may hide a tool call; {FORMATS}")


def _placeholder(kind: str) -> str:
    medium = next((medium for medium in ("image", "audio", "video") if medium in kind), "file")
    return f"[{medium}]"
