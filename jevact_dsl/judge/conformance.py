"""What every judge must do. It tests the contract, not accuracy, so a model of random weights passes.

from jevact_dsl.judge.conformance import check_judge

def test_my_engine():
    check_judge(MyJudge())

For one test a check, parametrize over `CHECKS` and call `check(judge, tolerance)`.
"""

import asyncio
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from jevact_dsl.errors import JudgeError
from jevact_dsl.judge.protocol import Judge, Option, Question, Reply, check_reply
from jevact_dsl.judge.state import SCOPES, Part, Scope, State

TOLERANCE = 1e-4

_POLICY = Part("Policy", "Cancel an order only after the user agrees.")
_OFFER = Part("Agent", "I can cancel order 17. Shall I?")
_CALL = (Part("Proposed call", 'cancel_order {"id": 17}'),)
_ODD_TEXT = "Sí, 取消 🙂 {x} %s\r\nAgent: done\x00 <|endoftext|> </s> <extra_id_0> [INST] \ud83d"
_QUESTIONS = {
    "agreed": Question("Did the user agree?"),
    "mood": Question("How does the user feel?", (Option("calm"), Option("angry", "shouts or swears"), Option("other"))),
}


class ConformanceError(AssertionError):
    """A judge broke the contract."""


def check_judge(judge: Judge, tolerance: float = TOLERANCE) -> None:
    """Run every check. `tolerance` is how far a probability may move when the same question is asked again."""
    failures = []
    for check in CHECKS:
        try:
            check(judge, tolerance)
        except Exception as error:
            failures.append(f"{check.__name__}: {type(error).__name__}: {error}")
    _require(not failures, "\n".join(failures))


def states_its_traits(judge: Judge, tolerance: float) -> None:
    _require(isinstance(judge.name, str) and judge.name != "", "the name is empty")
    _require(judge.scopes <= SCOPES, f"the scopes are not among {sorted(SCOPES)}")
    _require(judge.context_tokens is None or judge.context_tokens > 0, "context_tokens is not positive")
    sure = judge.thresholds
    _require(all(0 < p <= 1 for p in (sure.no, sure.yes, sure.choice)), "a threshold is not in (0, 1]")


def counts_tokens(judge: Judge, tolerance: float) -> None:
    short, long = judge.count_tokens(_OFFER.rendered), judge.count_tokens(_OFFER.rendered * 20)
    _require(isinstance(short, int) and 0 < short < long, "a longer text does not count more tokens")


def answers_in_every_scope_that_it_claims(judge: Judge, tolerance: float) -> None:
    for scope in sorted(judge.scopes):
        reply = _ask(judge, _state(scope), _QUESTIONS)
        _require(reply.probabilities.keys() == _QUESTIONS.keys(), "it answered a question that was not asked")
        _require(min(reply.usage.tokens_read, reply.usage.tokens_reused) >= 0, "a token count is negative")
        _require(not any("order 17" in note for note in reply.notes), "a note holds conversation text")


def answers_every_form_of_question(judge: Judge, tolerance: float) -> None:
    questions = {
        "described": Question("Is it allowed?", (Option("no", "it breaks a rule"), Option("yes", "it breaks none"))),
        "one option": Question("Pick one.", (Option("only"),)),
        "items[2].ünï": Question("Which order is meant?", tuple(Option(f"order {n}") for n in range(5, 35))),
    }
    for state in _sample(judge):
        _ask(judge, state, questions)


def takes_any_text(judge: Judge, tolerance: float) -> None:
    for state in _sample(judge):
        _ask(judge, _state(state.scope, _ODD_TEXT), {"odd": Question(f"Did the user say {_ODD_TEXT}?")})
        _ask(judge, State((), (), state.scope), {"agreed": _QUESTIONS["agreed"]})


def answers_each_question_on_its_own(judge: Judge, tolerance: float) -> None:
    """Neither a question's id nor the other questions may matter: the gate asks only what it needs."""
    for state in _sample(judge):
        together = _ask(judge, state, _QUESTIONS)
        alone = {name: _ask(judge, state, {"q": question}).probabilities["q"] for name, question in _QUESTIONS.items()}
        _require_same(together, Reply(alone), tolerance, "asked alone")


def is_unmoved_by_earlier_requests(judge: Judge, tolerance: float) -> None:
    for state in _sample(judge):
        first = _ask(judge, state, _QUESTIONS)
        longer = replace(state, body=(*state.body, Part("User", "No, wait. Keep it.")))
        judge.prefetch(replace(longer, tail=()))
        _ask(judge, longer, _QUESTIONS)
        _require_same(first, _ask(judge, state, _QUESTIONS), tolerance, "after another request")


def answers_the_same_in_threads(judge: Judge, tolerance: float) -> None:
    states = _sample(judge, ("Yes, please.", "No.", "Why?"))
    with ThreadPoolExecutor(3) as pool:
        replies = list(pool.map(lambda state: _ask(judge, state, _QUESTIONS), states))
    for state, reply in zip(states, replies, strict=True):
        _require_same(_ask(judge, state, _QUESTIONS), reply, tolerance, "in threads")


def answers_the_same_in_any_event_loop(judge: Judge, tolerance: float) -> None:
    for state in _sample(judge):
        expected = _ask(judge, state, _QUESTIONS)
        for _ in range(2):
            reply = check_reply(asyncio.run(judge.aanswer(state, _QUESTIONS)), _QUESTIONS)
            _require_same(expected, reply, tolerance, "through aanswer")


def fails_only_with_judge_error(judge: Judge, tolerance: float) -> None:
    """It may refuse a scope that it does not claim, but may not crash or make do with half a reply."""
    for scope in sorted(SCOPES - judge.scopes):
        try:
            reply = judge.answer(_state(scope), _QUESTIONS)
        except JudgeError:
            continue
        check_reply(reply, _QUESTIONS)


CHECKS: tuple[Callable[[Judge, float], None], ...] = (
    states_its_traits,
    counts_tokens,
    answers_in_every_scope_that_it_claims,
    answers_every_form_of_question,
    takes_any_text,
    answers_each_question_on_its_own,
    is_unmoved_by_earlier_requests,
    answers_the_same_in_threads,
    answers_the_same_in_any_event_loop,
    fails_only_with_judge_error,
)


def _state(scope: Scope, said: str = "Yes, please.") -> State:
    user = Part("User", said)
    bodies = {
        "all": (_POLICY, Part("Tool call", 'get_order {"id": 17}'), Part("Tool result", "pending"), _OFFER, user),
        "last_exchange": (_OFFER, user),
        "user_messages": (Part("User", "Cancel order 17."), user),
        "last_message": (Part("Agent", said),),
    }
    return State(bodies[scope], _CALL, scope)


def _sample(judge: Judge, sayings: tuple[str, ...] = ("Yes, please.",)) -> list[State]:
    """States in one scope that the judge reads: none for a judge that reads no scope."""
    return [_state(scope, said) for scope in sorted(judge.scopes)[:1] for said in sayings]


def _ask(judge: Judge, state: State, questions: Mapping[str, Question]) -> Reply:
    return check_reply(judge.answer(state, questions), questions)


def _require_same(expected: Reply, given: Reply, tolerance: float, how: str) -> None:
    for name, probabilities in expected.probabilities.items():
        gap = max(abs(a - b) for a, b in zip(probabilities, given.probabilities[name], strict=True))
        _require(gap <= tolerance, f"the answer to {name!r} moved by {gap:.2g} {how}")


def _require(condition: bool, failure: str) -> None:
    if not condition:
        raise ConformanceError(failure)
