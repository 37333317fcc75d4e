"""States and questions for the tests, and how to compare two replies."""

from jevact_dsl.judge import Option, Part, Question, State

POLICY = Part("Policy", "Cancel an order only after the user agrees.\nNever cancel one that has shipped.")
TURNS = (
    Part("User", "Please cancel order 17."),
    Part("Tool result", '{"order": 17, "status": "pending", "items": ["kettle", "two mugs"]}'),
    Part("Agent", "It has not shipped. Shall I cancel it?"),
    Part("User", "yes please"),
    Part("Agent", "The order was cancelled."),
    Part("User", "And order 18?"),
)
QUESTIONS = {
    "agreed": Question("did the user agree?"),
    "shipped": Question("Shipped?", (Option("no", "pending"), Option("yes"))),
    "which": Question("", (Option("17"), Option("18"), Option("no"))),
}


def state(turns, call="cancel 17"):
    return State((POLICY, *(TURNS[:turns] if isinstance(turns, int) else turns)), (Part("Proposed call", call),))


def gap(reply, expected):
    assert list(reply.probabilities) == list(expected.probabilities)
    return max(
        abs(a - b)
        for name, p in reply.probabilities.items()
        for a, b in zip(p, expected.probabilities[name], strict=True)
    )
