"""From a check's questions to requests for the judge, and from its replies back to answers."""

import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, get_args

from jevact_dsl import limits
from jevact_dsl.conversation import ToolCall
from jevact_dsl.errors import JudgeError
from jevact_dsl.gate.judging.cutoffs import Distribution
from jevact_dsl.gate.proposal import Proposal
from jevact_dsl.judge import Question, Reply, Scope, State, Usage, check_reply
from jevact_dsl.judge.reading import Proposed, StateWriter

_SPEAKS_OF_THE_CALL = re.compile(r"\b(calls?|propos\w+|arguments?|this|these)\b|[^\x00-\x7f]", re.IGNORECASE)

Answers = Mapping[str, Distribution]
"""By id. One that was asked and is missing means that the judge failed."""


class JudgeQuestion(NamedTuple):
    """A question that a check wants answered."""

    id: str
    question: Question
    scope: Scope = "all"
    call: ToolCall | None = None
    sources: tuple[str, ...] = ()
    """The passages of the prose that it rests on."""
    enforced: bool = True
    """False if the verdict does not need its answer."""


class JudgeRequest(NamedTuple):
    """A state, with the questions to answer about it."""

    state: State
    questions: dict[str, Question]
    answered_by: dict[str, str]
    """For each id that a check asked, the id of the question that stands for it."""


class JudgeRequests:
    """Makes the requests about one proposal, reads their replies, and keeps account of how that went."""

    def __init__(self, proposal: Proposal, writer: StateWriter) -> None:
        self._proposal, self._writer = proposal, writer
        self._sent: list[JudgeRequest] = []
        self._sent_at = self._seconds = 0.0
        self._answered = 0
        self._usage = Usage()
        self.notes: list[str] = []
        self.states: list[State] = []
        self.error: str | None = None

    def prepare(self, questions: Sequence[JudgeQuestion], proposed: Proposed) -> list[JudgeRequest]:
        """One request for each scope that the judge can read. To explain a check, every scope's state is written."""
        self._sent = []
        enforced = {asked.scope for asked in questions if asked.enforced}
        # A failure may end the asking, so the requests that only serve shadow rules go last.
        for scope in sorted(get_args(Scope), key=lambda scope: scope not in enforced):
            in_scope = [asked for asked in questions if asked.scope == scope]
            is_readable = scope in self._proposal.scopes
            if not in_scope or not (is_readable or self._proposal.explain):
                continue
            try:
                request, notes = self._request(scope, in_scope, proposed)
            except JudgeError as error:
                if is_readable:
                    self.error = str(error)
                continue
            if self._proposal.explain:
                self.states.append(request.state)
            if is_readable:
                self._sent.append(request)
                self.notes += notes
        self._sent_at = time.perf_counter()
        return self._sent

    def _request(
        self, scope: Scope, questions: Sequence[JudgeQuestion], proposed: Proposed
    ) -> tuple[JudgeRequest, list[str]]:
        ids: dict[Question, str] = {}
        answered_by = {asked.id: ids.setdefault(_worded(asked, proposed), asked.id) for asked in questions}
        if len(ids) > limits.QUESTIONS:
            raise JudgeError(
                f"the proposal needs {len(ids):,} questions in one request; the limit is {limits.QUESTIONS}"
            )
        situation, cited = self._proposal.situation, [source for asked in questions for source in asked.sources]
        state, notes = self._writer.write(scope, situation.conversation.turns[:-1], proposed, situation.now, cited)
        return JudgeRequest(state, {id: question for question, id in ids.items()}, answered_by), notes

    def read(self, replies: Sequence[Reply | JudgeError]) -> Answers:
        self._seconds += time.perf_counter() - self._sent_at
        answers: dict[str, Distribution] = {}
        for request, reply in zip(self._sent, replies, strict=False):
            try:
                answers |= self._read_one(request, reply)
            except JudgeError as error:
                self.error = str(error)
        return answers

    def usage(self) -> dict[str, Any]:
        return {
            "questions": self._answered,
            "tokens_read": self._usage.tokens_read,
            "tokens_reused": self._usage.tokens_reused,
            "cost": self._usage.cost,
            "judge_seconds": self._seconds if self._usage.seconds is None else self._usage.seconds,
        }

    def _read_one(self, request: JudgeRequest, reply: Reply | JudgeError) -> dict[str, Distribution]:
        if isinstance(reply, JudgeError):
            raise reply
        if not isinstance(reply, Reply):
            raise JudgeError(f"the judge returned a {type(reply).__name__}, not a Reply")
        try:
            given = check_reply(reply, request.questions).probabilities
            self._usage += reply.usage
            self.notes += reply.notes
        except (TypeError, AttributeError) as error:
            raise JudgeError(f"the judge's Reply is ill-formed: {error}") from error
        self._answered += len(request.questions)
        return {
            id: {
                option.name: float(p) for option, p in zip(request.questions[asked].options, given[asked], strict=True)
            }
            for id, asked in request.answered_by.items()
        }


def _worded(asked: JudgeQuestion, proposed: Proposed) -> Question:
    """Among several calls a question says which it means, unless it is about the conversation alone."""
    if len(proposed.calls) < 2 or asked.call is None:
        return asked.question
    if asked.scope != "all" and not _SPEAKS_OF_THE_CALL.search(asked.question.text):
        return asked.question
    number = next(number for number, call in enumerate(proposed.calls, 1) if call is asked.call)
    return replace(asked.question, text=f"About proposed call ({number}), {asked.call.name}: {asked.question.text}")
