"""The engine `none`: a judge that reads no scope, so that only code rules decide."""

from collections.abc import Mapping

from jevact_dsl.judge import Engine, Judge, JudgeError, Question, Reply, State


class NoJudge(Judge):
    """Stands in where there is no judge, and is never asked anything."""

    name = "none"
    scopes = frozenset()

    def answer(self, state: State, questions: Mapping[str, Question]) -> Reply:
        raise JudgeError("the engine none answers no questions")


def load() -> Judge:
    return NoJudge()


ENGINE = Engine("Code rules only; rules that need an answer are listed as unknown", load)
