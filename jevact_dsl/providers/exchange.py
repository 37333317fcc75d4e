"""One gated request, from the model's first reply to what the client gets. The caller does all of the I/O."""

from dataclasses import dataclass
from typing import Any, assert_never

from jevact_dsl.conversation import feedback_message
from jevact_dsl.gate import Deliver, Loop, Propose, Refuse, Wait
from jevact_dsl.gate.feedback import with_text_shown
from jevact_dsl.providers.api import Api, Draft
from jevact_dsl.providers.wire import Json, object_bytes

# The statuses with which servers report a chat template's error.
_TEMPLATE_REFUSALS = (400, 422, 500)


@dataclass(frozen=True, slots=True)
class Retry:
    """Send this request to the model, with no idempotency key: under the old one it would repeat its draft."""

    request: Json
    shown: bytes = b""
    """To give the client first: the end of any text that it has begun to get."""


@dataclass(frozen=True, slots=True)
class Answer:
    """Give the client this body, or this end of its stream."""

    body: bytes


class Exchange:
    """Give each of the model's replies to `review`, until that returns an `Answer`.

    With `stream_text`, first give each part of a reply to `show` as it arrives, and the client what that returns.
    """

    def __init__(self, api: Api, request: Json, loop: Loop, *, stream_text: bool = False) -> None:
        self._api, self._request = api, request
        self.stream = api.stream(request)
        # The JSON of a second attempt could not follow that of the first.
        self._streams_text = stream_text and bool(request.get("stream")) and not api.wants_json(request)
        self.loop = loop
        self.usage: list[Any] = []
        """What each reply cost, as the API reports it."""
        self._with_feedback: list[Any] = []

    def show(self, part: bytes) -> bytes:
        return self.stream.show(part) if self._streams_text else b""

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
        messages, self._with_feedback = self._with_feedback, []
        if status in _TEMPLATE_REFUSALS and (joined := _with_feedback_joined(messages, self._api.text_type)):
            return Retry(self._with_messages(joined))
        return None

    def _after(self, draft: Draft) -> Retry | Answer:
        self.usage.append(draft.usage)
        match self.loop.move:
            case Propose(feedback):
                shown = self.stream.discard(draft)
                told = feedback_message(with_text_shown(feedback or "", self.stream.shown_text))
                self._with_feedback = [*self._api.messages(self._request), told]
                return Retry(self._with_messages(self._with_feedback), shown)
            case Deliver():
                return Answer(self._written(draft.accepted(self._report() | self._unknown_rules())))
            case Refuse(text):
                return self._instead_of(draft, text, self._report())
            case Wait(text, holds):
                # The rest of a hold is the call itself, which the agent must not get.
                held = [{"id": hold.id, "rule": hold.rule} for hold in holds]
                return self._instead_of(draft, text, self._report() | {"holds": held})
            case _:
                assert_never(self.loop.move)

    def _instead_of(self, draft: Draft, text: str, report: Json) -> Answer:
        shown = self.stream.discard(draft)
        return Answer(shown + self._written(draft.refused(text, report)))

    def _with_messages(self, messages: list[Any]) -> Json:
        return {**self._request, self._api.messages_key: messages}

    def _written(self, reply: Json | list[Json]) -> bytes:
        return self.stream.end(reply) if isinstance(reply, list) else object_bytes(reply)

    def _report(self) -> Json:
        """The reply's `jevact` field."""
        rules = (violation.rule for decision in self.loop.decisions for violation in decision.violations)
        report = {
            "outcome": self.loop.outcome,
            "attempts": len(self.usage),
            "rules": list(dict.fromkeys(rules)),
            "earlier_usage": self.usage[:-1],
        }
        if any(decision.advice for decision in self.loop.decisions):
            report["advised"] = True
        if ids := [decision.id for decision in self.loop.decisions if decision.id]:
            report["ids"] = ids
        return report

    def _unknown_rules(self) -> Json:
        """Those that passed only because the gate could not tell."""
        found = {}
        for key, unasked in (("unknown", False), ("unasked", True)):
            if rules := [entry.rule for entry in self.loop.decisions[-1].unknown if entry.unasked == unasked]:
                found[key] = list(dict.fromkeys(rules))
        return found


def _with_feedback_joined(messages: list[Any], text_type: str) -> list[Any] | None:
    """The messages with the last one, the feedback, made the end of the one before it."""
    match messages:
        case [*earlier, {"role": "user" | "tool", "content": str(text)} as last, {"content": feedback}]:
            return [*earlier, {**last, "content": f"{text}\n\n{feedback}"}]
        case [*earlier, {"role": "user" | "tool", "content": list(parts)} as last, {"content": feedback}]:
            return [*earlier, {**last, "content": [*parts, {"type": text_type, "text": feedback}]}]
    return None
