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
from jevact_dsl.judge import Judge, Question, Reply, Scope, State, Usage, check_reply
from jevact_dsl.judge.reading import Proposed, StateWriter

_SPEAKS_OF_THE_CALL = re.compile(r"\b(calls?|propos\w+|arguments?|this|these)\b|[^\x00-\x7f]", re.IGNORECASE)
_WHAT_IT_SEES = {
    "last_exchange": "the user's last message and what the agent said just before it",
    "user_messages": "the user's own messages",
    "last_message": "the text that the agent sends with this proposal",
}
_NO_USAGE = Usage()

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
    is_opinion: bool = False
    """Whether it is the second opinion, which may have an engine of its own."""


class Consultant(NamedTuple):
    """A judge, with the writer that fits states to its context."""

    judge: Judge
    writer: StateWriter


class JudgeRequest(NamedTuple):
    """A state, with the questions that one judge is to answer about it."""

    judge: Judge
    state: State
    questions: dict[str, Question]
    answered_by: dict[str, str]
    """For each id that a check asked, the id of the question that stands for it."""


class JudgeRequests:
    """Makes the requests about one proposal, reads their replies, and keeps account of how that went."""

    def __init__(self, proposal: Proposal, judge: Consultant, reviewer: Consultant) -> None:
        self._proposal, self._judge, self._reviewer = proposal, judge, reviewer
        self._sent: list[JudgeRequest] = []
        self._sent_at = self._seconds = 0.0
        self._answered = 0
        self._usage = _NO_USAGE
        self.reasons: dict[str, str] = {}
        self.notes: list[str] = []
        self.states: list[State] = []
        self.error: str | None = None

    def can_ask(self, asked: JudgeQuestion) -> bool:
        return asked.scope in self._consultant_for(asked).judge.scopes

    def _consultant_for(self, asked: JudgeQuestion) -> Consultant:
        return self._reviewer if asked.is_opinion else self._judge

    def prepare(self, questions: Sequence[JudgeQuestion], proposed: Proposed) -> list[JudgeRequest]:
        """The requests that the judges can read. To explain a check, the states of the others are written too."""
        self._sent = []
        worded = [_worded(asked, proposed) for asked in questions]
        waiting = self._batches(worded)
        while waiting:
            batch = waiting.pop(0)
            is_readable = self.can_ask(batch[0])
            if not (is_readable or self._proposal.options.explain):
                continue
            try:
                request, notes = self._request(batch, proposed)
            except JudgeError as error:
                if is_readable:
                    self.error = str(error)
                if any(asked.is_opinion for asked in batch):
                    # The opinion needs all of the prose and the conversation, and the rules' questions may need less.
                    others = {asked.id for asked in batch if not asked.is_opinion}
                    waiting = self._batches([asked for asked in worded if asked.id in others]) + waiting
                continue
            if self._proposal.options.explain:
                self.states.append(request.state)
            if is_readable:
                self._sent.append(request)
                self.notes += notes
        self._sent_at = time.perf_counter()
        return self._sent

    def _batches(self, questions: list[JudgeQuestion]) -> list[list[JudgeQuestion]]:
        """The questions of each request: those for one judge that see the same."""
        scopes = {asked.scope for asked in questions if self._consultant_for(asked) is self._judge}
        if self._judge.judge.one_request and len(scopes) > 1:
            questions = list(map(_widened, questions))
        batches: dict[tuple[bool, Scope], list[JudgeQuestion]] = {}
        for asked in sorted(questions, key=lambda asked: get_args(Scope).index(asked.scope)):
            batches.setdefault((self._consultant_for(asked) is self._judge, asked.scope), []).append(asked)
        # A failure may end the asking, so the requests on which no verdict depends go last.
        return sorted(batches.values(), key=lambda batch: not any(asked.enforced for asked in batch))

    def _request(self, batch: Sequence[JudgeQuestion], proposed: Proposed) -> tuple[JudgeRequest, list[str]]:
        ids: dict[Question, str] = {}
        answered_by = {asked.id: ids.setdefault(asked.question, asked.id) for asked in batch}
        if len(ids) > limits.QUESTIONS:
            raise JudgeError(
                f"the proposal needs {len(ids):,} questions in one request; the limit is {limits.QUESTIONS}"
            )
        judge, writer = self._consultant_for(batch[0])
        # An opinion may rest on any of the prose.
        cited = None if any(asked.is_opinion for asked in batch) else [s for asked in batch for s in asked.sources]
        history = self._proposal.for_the_judge.turns[:-1]
        state, notes = writer.write(batch[0].scope, history, proposed, self._proposal.situation.now, cited)
        return JudgeRequest(judge, state, {id: question for question, id in ids.items()}, answered_by), notes

    def read(self, replies: Sequence[Reply | JudgeError]) -> Answers:
        self._seconds += time.perf_counter() - self._sent_at
        answers: dict[str, Distribution] = {}
        for request, reply in zip(self._sent, replies, strict=True):
            try:
                self._read_one(request, reply, answers)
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

    def _read_one(self, request: JudgeRequest, reply: Reply | JudgeError, answers: dict[str, Distribution]) -> None:
        if isinstance(reply, JudgeError):
            raise reply
        if not isinstance(reply, Reply):
            raise JudgeError(f"the judge returned a {type(reply).__name__}, not a Reply")
        closed = {id: question for id, question in request.questions.items() if not question.guidance}
        opinions = {id: question for id, question in request.questions.items() if question.guidance}
        try:
            self._usage += reply.usage
            self.notes += reply.notes
            # The rules' answers are taken first, so that they stand even if the opinion is missing.
            for questions in (closed, opinions):
                given = check_reply(reply, questions).probabilities
                self._answered += len(questions)
                for id, asked in request.answered_by.items():
                    if asked in questions:
                        options = [option.name for option in questions[asked].options]
                        answers[id] = dict(zip(options, map(float, given[asked]), strict=True))
            self.reasons |= {id: str(reply.reasons.get(id) or "") for id in opinions}
        except (TypeError, AttributeError) as error:
            raise JudgeError(f"the judge's Reply is ill-formed: {error}") from error


def _worded(asked: JudgeQuestion, proposed: Proposed) -> JudgeQuestion:
    """Among several calls a question says which it means, unless it is about the conversation alone."""
    if len(proposed.calls) < 2 or asked.call is None:
        return asked
    if asked.scope != "all" and not _SPEAKS_OF_THE_CALL.search(asked.question.text):
        return asked
    number = next(number for number, call in enumerate(proposed.calls, 1) if call is asked.call)
    return _prefixed(asked, f"About proposed call ({number}), {asked.call.name}")


def _widened(asked: JudgeQuestion) -> JudgeQuestion:
    """The question as it is put to a judge that reads the whole conversation for all of them."""
    if asked.scope == "all":
        return asked
    return _prefixed(asked, f"Going only by {_WHAT_IT_SEES[asked.scope]}")._replace(scope="all")


def _prefixed(asked: JudgeQuestion, prefix: str) -> JudgeQuestion:
    return asked._replace(question=replace(asked.question, text=f"{prefix}: {asked.question.text}"))
