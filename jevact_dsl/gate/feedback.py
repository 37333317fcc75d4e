"""What a blocked agent is told. The proposal itself is discarded, so the feedback describes it."""

from collections.abc import Sequence

from jevact_dsl.conversation import FEEDBACK_HEADER, Turn
from jevact_dsl.gate.decision import Violation
from jevact_dsl.judge.transcript import call_text
from jevact_dsl.language import shorten

_LONGEST_CALL = 1_500
_LONGEST_TEXT = 300


def describe_block(violations: Sequence[Violation], turn: Turn, *, numbered: bool = False) -> str:
    """The opening of any feedback: the text and each call, with their violations. The check adds the way on."""
    lines = [FEEDBACK_HEADER, "Your last message was discarded: the user did not see it, and none of its calls ran."]
    if in_text := [violation for violation in violations if violation.call is None]:
        lines += [f"You wrote: {shorten(turn.text, _LONGEST_TEXT)!r}", *_listed(in_text, numbered)]
    for call in turn.calls:
        own = [violation for violation in violations if violation.call == call.index]
        lines.append(f"{'Blocked' if own else 'Held back with it'}: {shorten(call_text(call), _LONGEST_CALL)}")
        lines += _listed(own, numbered)
    return "\n".join(lines)


def _listed(violations: Sequence[Violation], numbered: bool) -> list[str]:
    messages = dict.fromkeys(" ".join(violation.message.split()) for violation in violations)
    return [f"{number}. {message}" if numbered else f"- {message}" for number, message in enumerate(messages, 1)]
