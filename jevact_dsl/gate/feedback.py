"""What a blocked agent is told. The proposal itself is discarded, so the feedback describes it."""

import json
from collections.abc import Sequence

from jevact_dsl.conversation import FEEDBACK_HEADER, Turn
from jevact_dsl.gate.decision import Violation
from jevact_dsl.judge.transcript import call_text
from jevact_dsl.language import shorten

_LONGEST_CALL = 1_500
_LONGEST_TEXT = 300
_LONGEST_REASON = 500
_LONGEST_SHOWN = 4_000
_WAYS_ON = (
    "Do one of these: fix the call (look up what is missing first); ask the user for what is needed; "
    "or explain to the user why it cannot be done."
)
_STOP = "Do not call this tool again now. Reply to the user instead: say what stands in the way, or ask what you need."
_DISCARDED = "Your last message was discarded: the user did not see it, and none of its calls ran."


def describe_block(
    violations: Sequence[Violation], turn: Turn, *, numbered: bool = False, label: str = "Blocked"
) -> str:
    """The opening of any feedback: the text and each call, with their violations. The check adds the way on."""
    lines = [FEEDBACK_HEADER, _DISCARDED]
    if in_text := [violation for violation in violations if violation.call is None]:
        lines += [f"You wrote: {shorten(turn.text, _LONGEST_TEXT)!r}", *_listed(in_text, numbered)]
    for call in turn.calls:
        own = [violation for violation in violations if violation.call == call.index]
        lines.append(f"{label if own else 'Held back with it'}: {shorten(call_text(call), _LONGEST_CALL)}")
        lines += _listed(own, numbered)
    return "\n".join(lines)


def citation(source: str) -> str:
    return f'The policy says: "{" ".join(source.split())}"'


def with_their_reason(message: str, reason: str | None) -> str:
    """A person's refusal of a call, followed by their own words, bounded and quoted."""
    if not reason:
        return message
    return f"{message} They wrote: {json.dumps(shorten(reason, _LONGEST_REASON), ensure_ascii=False)}"


def way_on(*, again: bool) -> str:
    """The end of the feedback on a blocked call."""
    return _STOP if again else _WAYS_ON


def with_text_shown(feedback: str, shown: str) -> str:
    """The feedback for a step whose text is streamed. `shown` is all that the user has read in this step."""
    if not shown.strip():
        return feedback
    # The next message continues this text, so its end matters most.
    quoted = shown if len(shown) <= _LONGEST_SHOWN else f"...{shown[-_LONGEST_SHOWN:]}"
    seen = (
        f"None of your last message's calls ran, but the user has already read this from you: {quoted!r}\n"
        "What you write next follows it. Do not repeat it, and correct whatever in it is no longer true."
    )
    return feedback.replace(_DISCARDED, seen, 1)


def _listed(violations: Sequence[Violation], numbered: bool) -> list[str]:
    messages = dict.fromkeys(" ".join(violation.message.split()) for violation in violations)
    return [f"{number}. {message}" if numbered else f"- {message}" for number, message in enumerate(messages, 1)]
