"""One gated request, from the model's first reply to what the client gets. The caller does all of the I/O."""

from dataclasses import dataclass
from typing import Any, assert_never

from jevact_dsl.conversation import feedback_message
from jevact_dsl.gate import Deliver, Loop, Propose, Refuse
from jevact_dsl.providers.api import Api, Draft
from jevact_dsl.providers.wire import Json

# The statuses with which servers report a chat template's error.
_TEMPLATE_REFUSALS = (400, 422, 500)


@dataclass(frozen=True, slots=True)
class Retry:
    """Send this request to the model, with no idempotency key: under the old one it would repeat its draft."""

    request: Json


@dataclass(frozen=True, slots=True)
class Answer:
    """Give the client this body."""

    body: bytes


class Exchange:
    """Give each of the model's replies to `review`, until that returns an `Answer`."""

    def __init__(self, api: Api, request: Json, loop: Loop) -> None:
        self._api, self._request = api, request
        self.loop = loop
        self.usage: list[Any] = []
        """What each reply cost, as the API reports it."""
        self._with_feedback: list[Any] = []

    def review(self, reply: bytes) -> Retry | Answer:
        draft = self._api.draft(self._request, reply)
        self.loop.review(draft.proposal)
        return self._after(draft)

    async def areview(self, reply: bytes) -> Retry | Answer:
        draft = self._api.draft(self._request, reply)
        await self.loop.areview(draft.proposal)
        return self._after(draft)

    def after_an_error(self, status: int) -> Retry | None:
        """One more try, for a chat template that takes no user message after a tool's or after another user's."""
        joined = _with_feedback_joined(self._with_feedback) if status in _TEMPLATE_REFUSALS else None
        self._with_feedback = []
        return None if joined is None else self._retry(joined)

    def _after(self, draft: Draft) -> Retry | Answer:
        self.usage.append(draft.usage)
        match self.loop.move:
            case Propose(feedback):
                self._with_feedback = [*self._api.messages(self._request), feedback_message(feedback or "")]
                return self._retry(self._with_feedback)
            case Deliver():
                return Answer(draft.accepted(self._report() | self._unknown_rules()))
            case Refuse(text):
                return Answer(draft.refused(text, self._report()))
            case _:
                assert_never(self.loop.move)

    def _retry(self, messages: list[Any]) -> Retry:
        return Retry({**self._request, self._api.messages_key: messages})

    def _report(self) -> Json:
        """The reply's `jevact` field."""
        rules = (violation.rule for decision in self.loop.decisions for violation in decision.violations)
        return {
            "outcome": self.loop.outcome,
            "attempts": len(self.usage),
            "rules": list(dict.fromkeys(rules)),
            "earlier_usage": self.usage[:-1],
        }

    def _unknown_rules(self) -> Json:
        """Those that passed only because the gate could not tell."""
        found = {}
        for key, unasked in (("unknown", False), ("unasked", True)):
            if rules := [entry.rule for entry in self.loop.decisions[-1].unknown if entry.unasked == unasked]:
                found[key] = list(dict.fromkeys(rules))
        return found


def _with_feedback_joined(messages: list[Any]) -> list[Any] | None:
    """The messages with the last one, the feedback, made the end of the one before it."""
    match messages:
        case [*earlier, {"role": "user" | "tool", "content": str(text)} as last, {"content": feedback}]:
            return [*earlier, {**last, "content": f"{text}\n\n{feedback}"}]
        case [*earlier, {"role": "user" | "tool", "content": list(parts)} as last, {"content": feedback}]:
            return [*earlier, {**last, "content": [*parts, {"type": "text", "text": feedback}]}]
    return None
