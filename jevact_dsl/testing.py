"""A scripted judge and a scripted agent, for testing an application that uses the gate."""

import json
import re
from collections.abc import Iterable, Mapping
from itertools import count
from typing import Any

from jevact_dsl.judge import Judge, Question, Reply, State

ScriptedAnswer = bool | float | str | Mapping[str, float] | Exception

_call_numbers = count(1)


class ScriptedJudge(Judge):
    """Gives the answers that it was handed, by a question's id or name.

    An answer is P(yes), true or false, an option's name, probabilities by option, or an exception to raise. Any other
    question gets an even split, which blocks no write, and the second opinion gets a no. `reason` goes with an opinion.
    """

    name = "scripted"

    def __init__(self, answers: Mapping[str, ScriptedAnswer] | None = None, reason: str = "") -> None:
        self.answers = dict(answers or {})
        self.reason = reason
        self.requests: list[tuple[State, dict[str, Question]]] = []

    @property
    def asked(self) -> list[str]:
        """The ids of the questions so far, in order."""
        return [id for _, questions in self.requests for id in questions]

    def answer(self, state: State, questions: Mapping[str, Question]) -> Reply:
        self.requests.append((state, dict(questions)))
        probabilities = {
            id: _probabilities(self._scripted(id, question), question) for id, question in questions.items()
        }
        return Reply(
            probabilities, reasons={id: self.reason for id, question in questions.items() if question.guidance}
        )

    async def aanswer(self, state: State, questions: Mapping[str, Question]) -> Reply:
        return self.answer(state, questions)

    def _scripted(self, id: str, question: Question) -> ScriptedAnswer:
        keys = id, id.partition("#")[0], re.sub(r"\[\d+\]", "", id), re.split(r"[\[#]", id)[0]
        return next((self.answers[key] for key in keys if key in self.answers), False if question.guidance else {})


def _probabilities(answer: ScriptedAnswer, question: Question) -> tuple[float, ...]:
    if isinstance(answer, Exception):
        raise answer
    given = {answer: 1.0} if isinstance(answer, str) else answer if isinstance(answer, Mapping) else {"yes": answer}
    options = [option.name for option in question.options]
    if strangers := given.keys() - options:
        raise ValueError(f"{', '.join(sorted(strangers))} is not among the options of {question.text!r}")
    rest = max(0, 1 - sum(given.values())) / max(1, len(options) - len(given))
    return tuple(float(given.get(option, rest)) for option in options)


class ScriptedAgent:
    """A `propose` that returns the given messages in turn, and keeps what it was shown in `seen`."""

    def __init__(self, proposals: Iterable[Any]) -> None:
        self._proposals = list(proposals)
        self.seen: list[list[Any]] = []

    def __call__(self, messages: list[Any]) -> Any:
        self.seen.append(list(messages))
        if len(self.seen) > len(self._proposals):
            raise AssertionError(
                f"the agent was asked {len(self.seen)} times, and has {len(self._proposals)} proposals"
            )
        return self._proposals[len(self.seen) - 1]


def user(text: str) -> dict[str, Any]:
    return {"role": "user", "content": text}


def say(text: str) -> dict[str, Any]:
    """An assistant message with text alone."""
    return {"role": "assistant", "content": text}


def call(tool: str, /, **arguments: Any) -> dict[str, Any]:
    """An assistant message with one call."""
    function = {"name": tool, "arguments": json.dumps(arguments)}
    entry = {"id": f"call_{next(_call_numbers)}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [entry]}


def together(*messages: dict[str, Any]) -> dict[str, Any]:
    """The calls of several assistant messages in one."""
    return {"role": "assistant", "content": None, "tool_calls": [c for m in messages for c in m["tool_calls"]]}


def ran(message: dict[str, Any], *results: Any) -> list[dict[str, Any]]:
    """An assistant message, followed by a result for each of its calls."""
    texts = [result if isinstance(result, str) else json.dumps(result) for result in results]
    pairs = zip(message["tool_calls"], texts, strict=True)
    return [message, *({"role": "tool", "tool_call_id": entry["id"], "content": text} for entry, text in pairs)]
