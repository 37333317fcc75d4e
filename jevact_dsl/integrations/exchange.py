"""One gated request of an SDK's client, in terms of HTTP bodies. The adapters for the clients only send them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from jevact_dsl.conversation import read_request
from jevact_dsl.errors import InputError
from jevact_dsl.integrations.binding import Attempts, Binding
from jevact_dsl.server.drafts import Draft
from jevact_dsl.server.failures import Failure
from jevact_dsl.server.templates import TEMPLATE_REFUSALS, with_feedback_joined
from jevact_dsl.server.ungateable import refuse_ungateable
from jevact_dsl.server.wire import Json, json_bytes

_OF_THE_OLD_BODY = ("content-encoding", "content-length", "transfer-encoding")


@dataclass(frozen=True, slots=True)
class Api:
    messages: str
    """The request's key for the conversation."""
    system: str
    """Its key for instructions that are apart from the conversation."""
    draft: Callable[[Json, bytes], Draft]
    """Reads the reply to a request."""


class Exchange:
    def __init__(self, api: Api, binding: Binding, request: Json) -> None:
        self._api = api
        self._request = request
        self._messages = read_request({api.messages: request.get(api.messages) or []}, "the request").messages
        self._retried: list[Any] = []
        system = [{"role": "system", "content": request[api.system]}] if request.get(api.system) else []
        self._attempts = Attempts(
            binding, [*system, *self._messages], request, lambda: request.get("tools") or request.get("functions") or []
        )
        refuse_ungateable(request, self._attempts.policy)

    def retry(self) -> Json:
        """The request's body, with the feedback."""
        return {**self._request, self._api.messages: self._retried}

    def review(self, response: Any) -> Any:
        """The HTTP response to give the caller in the place of this one, or None if the model must try again."""
        draft = self._draft_in(response, response.read())
        if not isinstance(draft, Draft):
            return draft
        self._attempts.review(draft.proposal, draft.usage)
        return self._ending(response, draft)

    async def areview(self, response: Any) -> Any:
        draft = self._draft_in(response, await response.aread())
        if not isinstance(draft, Draft):
            return draft
        await self._attempts.areview(draft.proposal, draft.usage)
        return self._ending(response, draft)

    def _draft_in(self, response: Any, body: bytes) -> Any:
        """Where there is no draft, the result of the review."""
        try:
            return self._api.draft(self._request, body) if response.is_success else self._after_an_error(response)
        except Failure as failure:
            return _failed(response, failure)

    def _after_an_error(self, response: Any) -> Any:
        """Some chat templates refuse the feedback as a message of its own."""
        apart = len(self._retried) > len(self._messages)
        if apart and response.status_code in TEMPLATE_REFUSALS and (joined := with_feedback_joined(self._retried)):
            self._retried = joined
            return None
        return response

    def _ending(self, response: Any, draft: Draft) -> Any:
        attempts = self._attempts
        if not attempts.done:
            self._retried = [*self._messages, *attempts.feedback]
            return None
        report = {"outcome": attempts.outcome, "attempts": len(attempts.usage), "earlier_usage": attempts.usage[:-1]}
        body = draft.accepted(report) if attempts.refusal is None else draft.refused(attempts.refusal, report)
        return _with_body(response, body, response.status_code)


def ungated_route(path: str) -> InputError:
    return InputError(f"a gated client does not send POST {path}, whose tool calls it could not check")


def _failed(response: Any, failure: Failure) -> Any:
    """As a server's error, which the client retries and then raises in its own terms."""
    failed = _with_body(response, json_bytes({"type": "error", "error": failure.error}), failure.status)
    failed.headers["content-type"] = "application/json"
    return failed


def _with_body(response: Any, body: bytes, status: int) -> Any:
    headers = [(name, value) for name, value in response.headers.raw if name.decode().lower() not in _OF_THE_OLD_BODY]
    # The OpenAI client takes the responses of both httpx and httpx2.
    replaced = type(response)(status, headers=headers, content=body, request=response.request)
    replaced.elapsed = response.elapsed
    return replaced
