"""What a conversation costs through `step` and through `check`, in tokens and passes, which no noise moves."""

import threading
from typing import NamedTuple

import pytest

from jevact_dsl import Gate
from jevact_dsl.testing import call, ran, say, user
from jevact_engines import kev
from tests.support.shop import NOW, looked_up, policy_of, refund

POLICY = """
    second_opinion: true
    writes:
      refund:
        questions:
          agreed: {ask: "Did the user agree?", bad_if: no, sees: last_exchange}
      cancel_order:
        questions:
          asked: {ask: "Did the user ask for this?", bad_if: no, sees: user_messages}
"""
# What going over the weights costs a pass on a CPU, in tokens.
PASS = 20

CATALOGUE = [{"sku": f"pen-{number}", "price": number} for number in range(30)]
RECEIPT = {"refunded": True, "lines": CATALOGUE[:8]}
OPENING = [
    user("My pen leaks."),
    say("Which order was it in?"),
    user("A-100, I think."),
    *looked_up(),
    *ran(call("search_products", query="pen"), CATALOGUE),
    say("I can send another pen, or give you your money back."),
    user("The money, please."),
]
ASKING = say("I will refund $10 of order A-100 to the card that paid. Please confirm.")
AGREEING = [ASKING, user("Yes, go ahead.")]
REFUND = ran(refund(), RECEIPT)
CLOSING = [say("The refund is on its way, and takes five days. " * 3), user("Thank you, that is all."), say("Goodbye.")]
ONE_WRITE = [*OPENING, *AGREEING, *REFUND, *CLOSING]


class Cost(NamedTuple):
    """The length of each pass."""

    ahead: list[int]
    checks: list[list[int]]
    answers: list[dict]

    @property
    def compute(self):
        return sum(PASS + tokens for passes in (self.ahead, *self.checks) for tokens in passes)


@pytest.fixture
def cost(tiny):
    def cost(messages, through, policy=POLICY, earlier=(), **settings):
        """On a judge that has already checked a write of another conversation, and then followed the `earlier` ones."""
        judge, passes = kev.ONNX.load(str(tiny / "onnx"), threads=1, **settings), []
        run = judge.runtime.run
        judge.runtime.run = lambda past, rows: passes.append(sum(len(row.tokens) for row in rows)) or run(past, rows)
        gate = Gate(policy_of(policy), judge)
        gate.check([user("Another customer."), refund()], now=NOW)
        for conversation in earlier:
            follow(gate, conversation, through, passes)
        return follow(gate, messages, through, passes)

    return cost


def follow(gate, messages, through, passes):
    found = Cost([], [], [])
    for index, message in enumerate(messages):
        if message["role"] == "assistant":
            passes.clear()
            if through == "step":
                loop = gate.loop(messages[:index], now=NOW)
                for thread in threading.enumerate():
                    if thread.name == "jevact-prefetch":
                        thread.join(60)
                found.ahead.extend(passes)
                passes.clear()
                decision = loop.review(message)
            else:
                decision = gate.check(messages[: index + 1], now=NOW)
            assert decision.judge_error is None
            if passes:
                found.checks.append(list(passes))
                found.answers.append(decision.answers)
    return found


def customers(count, messages):
    return [[user(f"I am customer {number}."), *messages] for number in range(count)]


@pytest.mark.parametrize(
    "messages",
    [
        ONE_WRITE,
        [*OPENING, *AGREEING, *REFUND, *REFUND, CLOSING[0], user("And the ink."), *AGREEING, *REFUND, *CLOSING],
        [*OPENING, ASKING, user("Yes, but when would I get it?"), *AGREEING, *REFUND, *CLOSING],
        [*[user("Hm."), say("So?")] * 20, *ONE_WRITE],
        [*OPENING, *REFUND, *CLOSING],
    ],
    ids=["one write", "three writes", "a question first", "short turns", "no confirmation"],
)
def test_step_costs_at_most_a_tenth_more_than_check_and_answers_the_same(cost, messages):
    step, check = cost(messages, "step"), cost(messages, "check")
    assert step.compute <= 1.1 * check.compute
    assert sum(step.checks[0]) < sum(check.checks[0]) / 3
    assert step.answers == [pytest.approx(answers, abs=1e-5) for answers in check.answers]


def test_a_confirmed_write_waits_for_one_pass_in_each_scope_however_long_the_history(cost):
    short, long = (cost(messages, "step").checks for messages in ([*OPENING[:5], *AGREEING, *REFUND], ONE_WRITE))
    assert len(short[0]) == 2
    assert short == long


def test_a_confirmed_write_does_not_wait_for_the_time_of_day_to_be_read(cost):
    step, check = (
        cost(ONE_WRITE, through, "second_opinion: true\nwrites: {refund: {}}") for through in ("step", "check")
    )
    (waited,), with_the_time = step.checks[0], check.checks[0][-1]
    assert waited == with_the_time - step.ahead[-1]


def test_after_a_write_reading_ahead_resumes_at_a_confirmation_and_not_at_a_look_up(cost):
    looking = [*ONE_WRITE, user("One more thing."), *ran(call("search_products", query="ink"), CATALOGUE), say("No.")]
    assert cost(looking, "step").ahead == cost(ONE_WRITE, "step").ahead
    first, second = cost([*looking, user("Hm."), *AGREEING, *REFUND], "step").checks
    assert second == first


def test_once_too_much_has_gone_unused_only_a_confirmation_is_read_ahead(cost):
    never_judged = customers(10, OPENING)
    assert cost(OPENING, "step").ahead
    assert not cost(OPENING, "step", earlier=never_judged).ahead
    assert cost(ONE_WRITE, "step", earlier=never_judged).checks == cost(ONE_WRITE, "step").checks


def test_what_checks_have_used_does_not_count_against_reading_ahead(cost):
    assert cost(OPENING, "step", earlier=customers(10, ONE_WRITE)).ahead == cost(OPENING, "step").ahead


def test_reading_ahead_always_leaves_no_history_for_any_write_and_answers_the_same(cost):
    messages = [*OPENING, *REFUND * 2]
    always = cost(messages, "step", earlier=customers(10, OPENING), read_ahead="always")
    assert always.checks == cost(ONE_WRITE, "step").checks * 2
    assert always.answers == [pytest.approx(answers, abs=1e-5) for answers in cost(messages, "check").answers]


def test_a_series_of_writes_is_read_ahead_once_it_shows(cost):
    first, second, third, fourth = map(sum, cost([*OPENING, *AGREEING, *REFUND * 4], "step").checks)
    assert first == third == fourth < second


def test_a_policy_that_judges_every_reply_is_read_ahead_after_a_write_too(cost):
    replies = "    replies: {questions: {true_to_it: {ask: Is the reply true, bad_if: no}}}\n"
    messages = [*OPENING, *AGREEING, *REFUND, say("Done.")]
    assert len(cost(messages, "step", POLICY + replies).checks[-1]) == 1


def test_a_conversation_that_has_outgrown_the_context_is_not_read_again_at_every_turn(cost):
    searches = [
        message
        for number in range(6)
        for message in (*ran(call("search_products", query=f"pen-{number}"), CATALOGUE), say("No."), user("More."))
    ]
    messages = [user("A pen."), *searches, *AGREEING, *REFUND, *CLOSING]
    assert sum(cost(messages, "step", context_tokens=2000).ahead) < 2000
