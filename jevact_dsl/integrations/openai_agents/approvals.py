"""Holds as the approval requests of the OpenAI Agents SDK."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from agents import ToolApprovalItem

from jevact_dsl.conversation.fields import require_object
from jevact_dsl.errors import StoreError
from jevact_dsl.gate import Hold
from jevact_dsl.integrations.guard import HOLDS_KEY

if TYPE_CHECKING:
    from jevact_dsl.store import Store, StoredHold

_OWN_KEY = "jevact_tool_asks"


def holds_of(interruption: ToolApprovalItem) -> list[Hold]:
    """Why the gate holds this call. It is empty if only the tool itself has asked for approval."""
    return [Hold(**fields) for fields in require_object(interruption.raw_item, "a tool call").get(HOLDS_KEY) or ()]


def show(interruption: ToolApprovalItem, holds: Sequence[Hold], *, tool_asks: bool) -> None:
    """Puts the holds on the request's own copy of the call, which a saved state keeps and no model is sent."""
    raw = interruption.raw_item
    notes = {HOLDS_KEY: [hold.to_dict() for hold in holds], _OWN_KEY: tool_asks}
    interruption.raw_item = {**raw, **notes} if isinstance(raw, dict) else raw.model_copy(update=notes)


def tool_asks(interruption: ToolApprovalItem) -> bool:
    """Whether the tool may want an approval of its own, which one given in the store does not stand for."""
    return bool(require_object(interruption.raw_item, "a tool call").get(_OWN_KEY))


def stored_holds(store: "Store", interruption: ToolApprovalItem) -> "list[StoredHold | None]":
    """The request's holds as the store has them now. If it is down, nothing is decided, and the request waits."""
    try:
        return [store.hold(hold.id) for hold in holds_of(interruption)]
    except StoreError:
        return []


def denial_text(denied: "StoredHold") -> str:
    return f"A person has denied this call: {denied.reason}" if denied.reason else "A person has denied this call."
