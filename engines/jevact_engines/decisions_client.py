"""A judge behind OpenAI's `/v1/decisions`. The SDK takes any JSON for a reply, so each is checked here."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import openai
from pydantic import BaseModel, NonNegativeInt, StrictFloat, ValidationError

from jevact_dsl.judge import JudgeError, Question, Reply, State, Usage, check_reply, defuse
from jevact_dsl.judge.llm.connection import openai_client
from jevact_dsl.judge.llm.servers import Server, origin, refusal
from jevact_dsl.judge.protocol import partial_reply
from jevact_engines.generative.stated import write_prompt
from jevact_engines.labels import option_lines
from jevact_engines.remote import RemoteJudge, batches, cache_groups, joined

_MOST_QUESTIONS = 400


class _Share(BaseModel):
    value: str
    probability: StrictFloat


class _Answer(BaseModel):
    type: str
    probability: StrictFloat | None = None
    probabilities: list[_Share] = []


class _Cached(BaseModel):
    cached_tokens: NonNegativeInt = 0


class _Tokens(BaseModel):
    input_tokens: NonNegativeInt = 0
    input_tokens_details: _Cached = _Cached()


class _Decision(BaseModel):
    answers: list[_Answer] = []
    usage: _Tokens = _Tokens()


class DecisionsJudge(RemoteJudge[openai.AsyncOpenAI]):
    """Asks all of a check's questions in one request, and once more for any that was refused or left out."""

    one_request = True

    def __init__(self, server: Server, model: str, context_tokens: int, concurrency: int) -> None:
        super().__init__(concurrency)
        self.name = f"decisions:{model}"
        self.context_tokens = context_tokens
        self._server, self._model = server, model

    def _connect(self) -> openai.AsyncOpenAI:
        return openai_client(self._server)

    async def _disconnect(self, client: openai.AsyncOpenAI) -> None:
        await client.close()

    async def _answer(self, client: openai.AsyncOpenAI, state: State, questions: Mapping[str, Question]) -> Reply:
        # The API takes no choice of one option.
        reply = Reply({name: (1.0,) for name, question in questions.items() if len(question.options) == 1})
        try:
            for _ in range(2):
                unanswered = {name: asked for name, asked in questions.items() if name not in reply.probabilities}
                for batch in batches(unanswered, _MOST_QUESTIONS):
                    reply = joined([reply, await self._ask(client, state, batch)])
            if missing := [name for name in questions if name not in reply.probabilities]:
                raise JudgeError(f"{self.name} failed twice: it refused {missing[0]!r}, or gave no usable answer to it")
        except JudgeError as error:
            return partial_reply(reply, questions, error)
        return reply

    async def _ask(self, client: openai.AsyncOpenAI, state: State, questions: Mapping[str, Question]) -> Reply:
        """Leaves out the questions that got no usable answer."""
        server = origin(self._server.url)
        try:
            async with self._slots:
                response = await client.decisions.with_raw_response.create(
                    model=self._model,
                    input=[{"role": "user", "content": _content(state)}],
                    questions=[_question_body(question) for question in questions.values()],
                    prompt_cache_options={"mode": "explicit"},
                )
            decision = _Decision.model_validate_json(response.content)
        except openai.APIStatusError as error:
            raise JudgeError(f"{server} failed: {refusal(error.status_code, error.body, self._server.key)}") from error
        except openai.OpenAIError as error:
            raise JudgeError(f"{server} failed: {error}") from error
        except ValidationError:
            decision = _Decision()
        probabilities: dict[str, tuple[float, ...]] = {}
        # Answers are matched by their order, so with one missing none can be trusted.
        if len(decision.answers) == len(questions):
            for (name, question), answer in zip(questions.items(), decision.answers, strict=True):
                with suppress(JudgeError):
                    probabilities |= check_reply(Reply({name: _read(answer, question)}), {name: question}).probabilities
        cached = decision.usage.input_tokens_details.cached_tokens
        return Reply(probabilities, Usage(max(0, decision.usage.input_tokens - cached), cached))


def _content(state: State) -> list[Any]:
    blocks: list[dict[str, Any]] = []
    for group in cache_groups(write_prompt(state, {}).stable):
        blocks += [{"type": "input_text", "text": text} for text in group]
        blocks[-1]["prompt_cache_breakpoint"] = {"mode": "explicit"}
    if state.tail or not blocks:
        blocks.append({"type": "input_text", "text": defuse(State(state.tail).text) or "(nothing)"})
    return blocks


def _question_body(question: Question) -> Any:
    if question.is_yes_no:
        described = option_lines(question) if any(option.description for option in question.options) else []
        return {"type": "predicate", "instructions": defuse("\n".join([question.text, *described]))}
    choices = [
        {"value": value, "description": defuse(option.description or option.name)}
        for value, option in zip(_values(question), question.options, strict=True)
    ]
    return {"type": "choice", "instructions": defuse(question.text), "choices": choices}


def _values(question: Question) -> list[str]:
    """The options' names, which the API needs to differ."""
    names = [defuse(option.name) for option in question.options]
    return names if len(set(names)) == len(names) else [f"{number}. {name}" for number, name in enumerate(names, 1)]


def _read(answer: _Answer, question: Question) -> tuple[float, ...]:
    """Empty for a refusal, or an answer of another kind."""
    if answer.type == "predicate" and question.is_yes_no and answer.probability is not None:
        return 1 - answer.probability, answer.probability
    shares = {share.value: share.probability for share in answer.probabilities}
    if answer.type == "choice" and shares.keys() == set(_values(question)):
        return tuple(shares[value] for value in _values(question))
    return ()
