import itertools

import pytest

from jevact_dsl.judge import Reply
from jevact_dsl.judge.conformance import ConformanceError, check_judge
from jevact_dsl.judge.registry import load_judge
from tests.engines.hash_judge import HashJudge


def test_none_conforms_and_reads_nothing():
    judge = load_judge("none")
    check_judge(judge)
    assert not judge.scopes


def leaning(questions, weight):
    def spread(count):
        return tuple(value / (weight + count - 1) for value in (weight, *[1] * (count - 1)))

    return Reply({name: spread(len(question.options)) for name, question in questions.items()})


@pytest.mark.parametrize(
    ("answer", "failure"),
    [
        (lambda state, questions: Reply({}), "left out the answer"),
        (lambda state, questions: Reply(dict.fromkeys(questions, (0.5, 0.5))), "not a probability for each option"),
        (lambda state, questions: leaning(questions, len(questions)), "asked alone"),
        (lambda state, questions, calls=itertools.count(1): leaning(questions, next(calls)), "after another request"),  # noqa: B008
        (lambda state, questions: leaning(questions, 1 + len(state.text.encode("ascii"))), "takes_any_text"),
        (
            lambda state, questions: leaning(questions, {"last_exchange": 1, "user_messages": 1}[state.scope]),
            "KeyError",
        ),
    ],
)
def test_a_faulty_judge_is_caught(answer, failure):
    judge = HashJudge()
    judge.answer = answer
    with pytest.raises(ConformanceError, match=failure):
        check_judge(judge)
