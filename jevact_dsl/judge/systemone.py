"""The `/v1/systemone` protocol, for both of its ends.

A server calls `read_request`, then `Request.reply_body`, and answers `GET /v1/models` with `models_body`. A client
calls `read_models`, `request_body` and `read_reply`. Everything that jevact adds to the protocol is under a `jevact`
key, which a client sends only to a server whose model list has one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, NonNegativeFloat, NonNegativeInt, StrictFloat, ValidationError

from jevact_dsl import limits
from jevact_dsl.errors import InputError, JudgeError
from jevact_dsl.judge.protocol import Judge, Option, Question, Reply, Usage, check_reply
from jevact_dsl.judge.state import Part, Scope, Speaker, State
from jevact_dsl.judge.traits import Traits

Json = dict[str, Any]


class _Noul(BaseModel):
    type: Literal["noul"]
    instructions: Any = None
    criteria: Json | None = None

    def options(self) -> tuple[Option, ...]:
        criteria = self.criteria or {}
        return _labelled("no", criteria.get("false")), _labelled("yes", criteria.get("true"))

    def answer(self, p: Sequence[float]) -> Json:
        return {"type": self.type, "noul": p[1]}


class _Choice(BaseModel):
    type: Literal["choice"]
    instructions: Any = None
    criteria: Json = Field(min_length=1, max_length=limits.OPTIONS)

    def options(self) -> tuple[Option, ...]:
        return tuple(_labelled(name, description) for name, description in self.criteria.items())

    def answer(self, p: Sequence[float]) -> Json:
        chance = 1 / len(p)
        return {
            "type": self.type,
            "choice": list(self.criteria)[p.index(max(p))],
            "confidence": max(0.0, (max(p) - chance) / (1 - chance)) if len(p) > 1 else 1.0,
            "probabilities": dict(zip(self.criteria, p, strict=True)),
        }


class _Score(BaseModel):
    type: Literal["score"]
    instructions: Any = None
    criteria: list[Any] = Field(min_length=1, max_length=limits.OPTIONS)

    def options(self) -> tuple[Option, ...]:
        return tuple(Option(render(level)) for level in self.criteria)

    def answer(self, p: Sequence[float]) -> Json:
        levels, mode = range(len(p)), p.index(max(p))
        spread = sum(p[level] * abs(level - mode) for level in levels)
        even_spread = sum(abs(level - (len(p) - 1) / 2) for level in levels) / len(p)
        return {
            "type": self.type,
            "score": sum(level * p[level] for level in levels),
            "confidence": max(0.0, 1 - spread / even_spread) if len(p) > 1 else 1.0,
            "legend": {str(level): render(self.criteria[level]) for level in levels},
            "probabilities": {str(level): p[level] for level in levels},
        }


class _Layout(BaseModel):
    """The state again, part by part, so that the judge behind a server reads it as it would in process."""

    scope: Scope
    body: list[tuple[Speaker | None, str]]
    tail: list[tuple[Speaker | None, str]]

    def state(self) -> State:
        return State(tuple(Part(*part) for part in self.body), tuple(Part(*part) for part in self.tail), self.scope)


class RequestBody(BaseModel):
    """A state, and the questions to answer about it."""

    model: str | None = None
    state: Any
    questions: dict[str, Annotated[_Noul | _Choice | _Score, Field(discriminator="type")]] = Field(
        min_length=1, max_length=limits.QUESTIONS
    )
    jevact: _Layout | None = None


class _Answer(BaseModel):
    noul: StrictFloat | None = None
    probabilities: dict[str, StrictFloat] = {}


class _TokenCounts(BaseModel):
    input_tokens: NonNegativeInt = 0


class _Extras(BaseModel):
    tokens_reused: NonNegativeInt = 0
    cost: NonNegativeFloat | None = None
    notes: tuple[str, ...] = ()


class ReplyBody(BaseModel):
    """The answer to each question, and the tokens that were read."""

    answers: dict[str, _Answer]
    usage: _TokenCounts | None = None
    truncated: Any = False
    jevact: _Extras = _Extras()


@dataclass(frozen=True)
class Request:
    """A request in a judge's terms."""

    state: State
    questions: Mapping[str, Question]
    body: RequestBody

    def reply_body(self, reply: Reply, judge_name: str) -> Json:
        """The judge's reply as the protocol has it, unrounded. Raises `JudgeError` if it is not a whole reply."""
        check_reply(reply, self.questions)
        usage = reply.usage
        return {
            "model": self.body.model or judge_name,
            "answers": {name: asked.answer(reply.probabilities[name]) for name, asked in self.body.questions.items()},
            "usage": {"input_tokens": usage.tokens_read + usage.tokens_reused, "output_tokens": 0},
            "jevact": {"tokens_reused": usage.tokens_reused, "cost": usage.cost, "notes": list(reply.notes)},
        }


def read_request(document: Any) -> Request:
    """A parsed JSON body as a request. Raises `InputError` if it is not one."""
    try:
        body = RequestBody.model_validate(document)
    except ValidationError as error:
        raise InputError(f"not a /v1/systemone request: {_first_problem(error)}") from error
    state = body.jevact.state() if body.jevact else State.plain(render(body.state))
    questions = {name: Question(render(asked.instructions), asked.options()) for name, asked in body.questions.items()}
    return Request(state, questions, body)


def models_body(judge: Judge) -> Json:
    entry = {"name": judge.name, "description": "A judge served by jevact", "release_date": ""}
    return {"models": [{**entry, "jevact": Traits.of(judge).model_dump(mode="json")}]}


def read_models(document: Any) -> Traits | None:
    """The traits of the judge behind a jevact server, or None for any other server."""
    match document:
        case {"models": [{"jevact": traits}]}:
            try:
                return Traits.model_validate(traits)
            except ValidationError as error:
                raise JudgeError(f"the server's model list cannot be used: {_first_problem(error)}") from error
    return None


def request_body(state: State, questions: Mapping[str, Question], model: str, *, with_layout: bool = False) -> Json:
    """Key order is model input: do not sort the keys."""
    asked = {name: _question_body(question) for name, question in questions.items()}
    body: Json = {"model": model, "state": state.text, "questions": asked}
    if with_layout:
        body["jevact"] = {"scope": state.scope, "body": _pairs(state.body), "tail": _pairs(state.tail)}
    return body


def read_reply(document: Any, questions: Mapping[str, Question]) -> Reply:
    """A parsed JSON body as a reply. Raises `JudgeError` unless it answers every question about the whole state."""
    try:
        body = ReplyBody.model_validate(document)
    except ValidationError as error:
        raise JudgeError(f"not a /v1/systemone reply: {_first_problem(error)}") from error
    if body.truncated:
        raise JudgeError("the server cut the state short, so it did not read the proposal")
    answered = {name: _in_order(body.answers[name], q) for name, q in questions.items() if name in body.answers}
    tokens, extras = (body.usage or _TokenCounts()).input_tokens, body.jevact
    usage = Usage(max(0, tokens - extras.tokens_reused), extras.tokens_reused, extras.cost)
    return check_reply(Reply(answered, usage, extras.notes), questions)


def render(value: Any, depth: int = 0) -> str:
    """A JSON value as Kev was trained to read it."""
    if depth > limits.NESTING:
        raise InputError(f"the request is nested deeper than the limit of {limits.NESTING}")
    indent = "  " * depth
    if isinstance(value, list):
        return "\n".join(f"{indent}- {render(item, depth + 1).lstrip()}" for item in value)
    if isinstance(value, dict):
        return "\n".join(
            f"{indent}{render(key)}:" + ("\n" if isinstance(item, list | dict) else " ") + render(item, depth + 1)
            for key, item in value.items()
        )
    return "" if value is None else _encodable(str(value))


def _encodable(text: str) -> str:
    """JSON can spell half of a surrogate pair, which UTF-8 and tokenizers refuse."""
    return text.encode(errors="replace").decode()


def _labelled(name: str, description: Any) -> Option:
    if description in ([], {}):
        # Kev writes the colon for these, although nothing follows it.
        return Option(f"{render(name)}: ")
    return Option(render(name), render(description))


def _pairs(parts: Sequence[Part]) -> list[tuple[Speaker | None, str]]:
    return [(part.speaker, _encodable(part.text)) for part in parts]


def _kind(question: Question) -> str:
    if question.is_yes_no:
        return "noul"
    # Only a score can hold two options of the same name.
    return "choice" if len({option.name for option in question.options}) == len(question.options) else "score"


def _question_body(question: Question) -> Json:
    kind, options = _kind(question), question.options
    criteria: Json | list[str]
    if kind == "noul":
        criteria = {key: o.description for key, o in zip(("false", "true"), options, strict=True) if o.description}
    elif kind == "choice":
        criteria = {o.name: o.description or None for o in options}
    else:
        criteria = [f"{o.name}: {o.description}" if o.description else o.name for o in options]
    return {"type": kind, "instructions": _encodable(question.text)} | ({"criteria": criteria} if criteria else {})


def _in_order(answer: _Answer, question: Question) -> tuple[float, ...]:
    """Empty where the answer is not of the question's kind or names other options, which `check_reply` refuses."""
    kind = _kind(question)
    if kind == "noul":
        return () if answer.noul is None else (1 - answer.noul, answer.noul)
    keys = [option.name if kind == "choice" else str(level) for level, option in enumerate(question.options)]
    return tuple(answer.probabilities[key] for key in keys) if answer.probabilities.keys() == set(keys) else ()


def _first_problem(error: ValidationError) -> str:
    problem = error.errors(include_url=False, include_input=False)[0]
    message = "Input should be a JSON object" if problem["type"] == "model_type" else problem["msg"]
    return f"{'.'.join(map(str, problem['loc']))}: {message}" if problem["loc"] else message
