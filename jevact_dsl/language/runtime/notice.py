"""The texts that the gate itself says to the user: a policy's `refusal` and `holding`."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from jevact_dsl.conversation import ToolCall
from jevact_dsl.language.runtime.display import in_words, shows_an_unknown
from jevact_dsl.language.runtime.expression import Expression
from jevact_dsl.language.runtime.frame import Frame, Situation
from jevact_dsl.language.runtime.values import Unknown
from jevact_dsl.language.typecheck.terms import Slot

NOTICE_INPUTS = {name: Slot(name) for name in ("tool", "rule", "reason", "hold_id")}


@dataclass(frozen=True, slots=True)
class Notice:
    """A text for the user, with placeholders. If any of them has no value, a plain default is said in its place."""

    pieces: Sequence[str | Expression]
    default: str
    is_json: bool = False
    """Whether the text is a JSON document with placeholders inside its strings, so that values need escaping."""

    def fill(
        self,
        situation: Situation,
        *,
        tool: str | None,
        rule: str | None,
        reason: str | None,
        hold_id: str = "",
        call: ToolCall | None = None,
    ) -> str:
        """`call` supplies `args`. Without it, they are those of the proposal's call of `tool`, if it has just one."""
        frame = Frame(situation, call or _only_call(situation, tool))
        for slot, text in zip(NOTICE_INPUTS.values(), (tool, rule, reason, hold_id), strict=True):
            frame.variables[slot] = text or Unknown(f"there is no {slot.name}")
        texts = []
        for piece in self.pieces:
            if isinstance(piece, str):
                texts.append(piece)
                continue
            value = piece.evaluate(frame)
            text = in_words(value, situation.zone)
            if value is None or shows_an_unknown(text) or frame.unsure_writes:
                return self.default
            texts.append(json.dumps(text, ensure_ascii=False)[1:-1] if self.is_json else text)
        filled = "".join(texts)
        return filled if filled.strip() else self.default


def _only_call(situation: Situation, tool: str | None) -> ToolCall | None:
    calls = [call for turn in situation.conversation.turns[-1:] for call in turn.calls if call.name == tool]
    return calls[0] if len(calls) == 1 else None
