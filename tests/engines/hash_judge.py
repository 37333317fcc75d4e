"""A judge whose every answer depends on all that it was given, so that anything lost on the way shows."""

import random

from jevact_dsl.judge import Judge, Option, Part, Question, Reply, State, Thresholds, Usage

EXCHANGE = State(
    (Part("Agent", "Shall I cancel order 17?"), Part("User", "Yes, my password is swordfish.")),
    (Part("Proposed call", 'cancel_order {"id": 17}'),),
    "last_exchange",
)
AGREED = Question("Did the user agree?")
MOOD = Question("How does the user feel?", (Option("calm"), Option("angry", "shouts"), Option("other")))
QUESTIONS = {"agreed": AGREED, "mood": MOOD}


class HashJudge(Judge):
    name = "hash"
    scopes = frozenset({"last_exchange", "user_messages"})
    context_tokens = 700
    thresholds = Thresholds(no=0.6)

    def __init__(self):
        self.asked = []

    def answer(self, state, questions):
        self.asked.append((state, dict(questions)))
        answers = {name: _distribution(state, question) for name, question in questions.items()}
        return Reply(answers, Usage(len(state.text), len(questions), 0.25), ("read quickly",))

    def count_tokens(self, text):
        return len(text.split())


def _distribution(state, question):
    seeded = random.Random(ascii((state.text, state.scope, question.text.encode(errors="replace"), question.options)))
    weights = [seeded.random() for _ in question.options]
    return tuple(weight / sum(weights) for weight in weights)
