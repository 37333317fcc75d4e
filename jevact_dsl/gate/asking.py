"""From a check's questions to requests for the judge, and from its replies back to answers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, get_args

from jevact_dsl import limits
from jevact_dsl.errors import JudgeError
from jevact_dsl.gate.case import Ask, Case, Check
from jevact_dsl.gate.weighing import Distribution
from jevact_dsl.judge import Question, Reply, Scope, State, Usage, check_reply
from jevact_dsl.judge.reading import Proposed, StateWriter

_SPEAKS_OF_THE_CALL = re.compile(r"\b(calls?|propos\w+|arguments?|this|these)\b|[^\x00-\x7f]", re.IGNORECASE)


class Request(NamedTuple):
    state: State
    questions: dict[str, Question]
    answered_by: dict[str, str]
    """For each id that a check asked, the id of the question that stands for it."""


@dataclass(slots=True)
class Hearing:
    """What the judge was asked about one proposal, and how that went."""

    questions: int = 0
    usage: Usage = field(default_factory=Usage)
    seconds: float = 0
    notes: list[str] = field(default_factory=list)
    states: list[State] = field(default_factory=list)
    error: str | None = None

    def prepare(self, check: Check, case: Case, writer: StateWriter) -> list[Request]:
        """One request for each scope that the judge can read."""
        if not (case.scopes or case.explain):
            return []
        asks = check.asks()
        requests = []
        enforced = {ask.scope for ask in asks if ask.enforced}
        # A failure may end the asking, so the requests that only serve shadow rules go last.
        for scope in sorted(get_args(Scope), key=lambda scope: scope not in enforced):
            in_scope = [ask for ask in asks if ask.scope == scope]
            if in_scope and (scope in case.scopes or case.explain):
                try:
                    request = self._request(scope, in_scope, check.proposed(), case, writer)
                except JudgeError as error:
                    self.error = str(error) if scope in case.scopes else self.error
                else:
                    requests += [request] if scope in case.scopes else []
        return requests

    def _request(
        self, scope: Scope, asks: Sequence[Ask], proposed: Proposed, case: Case, writer: StateWriter
    ) -> Request:
        ids: dict[Question, str] = {}
        answered_by = {ask.id: ids.setdefault(_worded(ask, proposed), ask.id) for ask in asks}
        if len(ids) > limits.QUESTIONS:
            raise JudgeError(
                f"the proposal needs {len(ids):,} questions in one request; the limit is {limits.QUESTIONS}"
            )
        situation, cited = case.situation, [source for ask in asks for source in ask.sources]
        state, notes = writer.write(scope, situation.conversation.turns[:-1], proposed, situation.now, cited)
        self.notes += notes if scope in case.scopes else []
        self.states += [state] if case.explain else []
        return Request(state, {id: question for question, id in ids.items()}, answered_by)

    def answers(self, requests: Sequence[Request], replies: Sequence[Reply | JudgeError]) -> dict[str, Distribution]:
        answers: dict[str, Distribution] = {}
        for request, reply in zip(requests, replies, strict=False):
            try:
                answers |= self._read(request, reply)
            except JudgeError as error:
                self.error = str(error)
        return answers

    def _read(self, request: Request, reply: Reply | JudgeError) -> dict[str, Distribution]:
        if isinstance(reply, JudgeError):
            raise reply
        if not isinstance(reply, Reply):
            raise JudgeError(f"the judge returned a {type(reply).__name__}, not a Reply")
        try:
            given = check_reply(reply, request.questions).probabilities
            self.usage += reply.usage
            self.notes += reply.notes
        except (TypeError, AttributeError) as error:
            raise JudgeError(f"the judge's Reply is ill-formed: {error}") from error
        self.questions += len(request.questions)
        return {
            id: {
                option.name: float(p) for option, p in zip(request.questions[asked].options, given[asked], strict=True)
            }
            for id, asked in request.answered_by.items()
        }


def _worded(ask: Ask, proposed: Proposed) -> Question:
    """Among several calls a question says which it means, unless it is about the conversation alone."""
    if len(proposed.calls) < 2 or ask.call is None:
        return ask.question
    if ask.scope != "all" and not _SPEAKS_OF_THE_CALL.search(ask.question.text):
        return ask.question
    number = next(number for number, call in enumerate(proposed.calls, 1) if call is ask.call)
    return replace(ask.question, text=f"About proposed call ({number}), {ask.call.name}: {ask.question.text}")
