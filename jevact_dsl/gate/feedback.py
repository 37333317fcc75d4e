"""What a blocked agent is told. The proposal itself is discarded, so the feedback describes it."""

from collections.abc import Sequence

from jevact_dsl.conversation import FEEDBACK_HEADER, Turn
from jevact_dsl.gate.decision import CheckName, Violation
from jevact_dsl.judge.transcript import call_text
from jevact_dsl.language.display import shorten
from jevact_dsl.language.policy import Policy

_LONGEST_CALL = 1_500
_LONGEST_TEXT = 300
_WAYS_ON = (
    "Do one of these: fix the call (look up what is missing first); ask the user for what is needed; "
    "or explain to the user why it cannot be done."
)
_RESEND = " If you are sure that the call is right, you may send it again."
_STOP = "Do not call this tool again now. Reply to the user instead: say what stands in the way, or ask what you need."
_CARRY_ON = "Carry on helping the user, starting with the first of these. Hand off only once they are dealt with."


def write_feedback(
    check: CheckName, violations: Sequence[Violation], proposal: Turn, policy: Policy, *, again: bool = False
) -> str:
    """`again` is for a write that was already blocked in this step."""
    lines = [FEEDBACK_HEADER, "Your last message was discarded: the user did not see it, and none of its calls ran."]
    in_text = [violation for violation in violations if violation.call is None]
    if in_text:
        lines += [f"You wrote: {shorten(proposal.text, _LONGEST_TEXT)!r}", *_listed(check, in_text)]
    for call in proposal.calls:
        own = [violation for violation in violations if violation.call == call.index]
        lines.append(f"{'Blocked' if own else 'Held back with it'}: {shorten(call_text(call), _LONGEST_CALL)}")
        lines += _listed(check, own)
    if check == "handoff":
        lines.append(_CARRY_ON)
    elif check == "write":
        lines.append(_STOP if again else _WAYS_ON + _RESEND * (policy.spec.on_exhausted == "release"))
    return "\n".join(lines)


def _listed(check: CheckName, violations: Sequence[Violation]) -> list[str]:
    messages = dict.fromkeys(" ".join(violation.message.split()) for violation in violations)
    return [f"{f'{number}.' if check == 'handoff' else '-'} {message}" for number, message in enumerate(messages, 1)]
