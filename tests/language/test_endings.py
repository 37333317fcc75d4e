"""Whether an earlier call succeeded, failed, or may have done either."""

import pytest

from jevact_dsl.conversation import FEEDBACK_HEADER
from jevact_dsl.testing import call, ran, say, user
from tests.support.shop import ORDER, gate_of, outcome, refund, rule

BLOCKED = "unknown, and blocked"
LIMIT = "args.amount + sum(c.args.amount for c in calls('refund') + pending('refund')) <= 25"


def ending(result, top="", **marks):
    """How a write that gave this result ended, as rules see it."""
    history = ran(refund(), result)
    history[1] |= marks
    return {True: "succeeded", False: "failed", BLOCKED: "unsure"}[outcome("called('refund')", *history, top=top)]


@pytest.mark.parametrize(
    "result",
    [
        *("Refunded.", "", None, 0, [], "Errors: 0. Refunded 100.", "Errors found: none.", "Failed: 0, sent: 3"),
        *("Error: none", "No errors.", "Exceptional service noted.", "Refunded the failed payment of May."),
        *({"error": "none", "refunded": 1}, {"error": {"code": 0, "message": "OK"}}, {"error": "0"}, {"errors": []}),
        *({"error": None}, {"success": True}, {"status": "ok", "data": {"sum": 1}}, {"id": 7, "status": "succeeded"}),
        *({"sum": 1, "status": "pending"}, {"result": "Refunded."}, {"status": 201}),
    ],
)
def test_successes(result):
    assert ending(result) == "succeeded"


@pytest.mark.parametrize(
    "result",
    [
        *("Error: wrong PIN", "ERROR - no", "error: x", "Error executing tool refund: x", "Error 500", "❌ Error: x"),
        *("PermissionError: wrong PIN", "ValueError('bad PIN')", "stripe.CardError: declined", "Failed: wrong PIN"),
        *("Traceback (most recent call last): ...", "<error>x</error>", "**Error:** x", "Failed to send", "[ERROR] x"),
        *("An error occurred while running the tool.", "Tool execution was not approved.", "The tool call was denied."),
        *("User rejected the tool call for `refund` with id 1", f"{FEEDBACK_HEADER}\nBlocked", "{'error': 'x'}"),
        *({"success": False, "message": "x"}, {"ok": "false"}, {"status": "error"}, {"status": "FAILED", "id": 1}),
        *({"errors": [{"message": "x"}]}, {"statusCode": 403}, {"result": "Error: x"}, {"data": {"error": "x"}}),
        {"content": [{"type": "text", "text": "Error: x"}], "structuredContent": {"result": "Error: x"}},
    ],
)
def test_failures(result):
    assert ending(result) == "failed"


@pytest.mark.parametrize(
    "result",
    [
        *("Tool 'refund' timed out after 5 seconds.", {"error": "Timed out after 5 seconds."}, "TimeoutError()"),
        *("Error: connection reset by peer", "Error: HTTP 504", "[cleared]", "Errors: 2", "Error report filed."),
        *("Permission denied", "Invalid PIN", "The payment failed.", "Could not refund", '{"error": "wrong P'),
        *({"status": "queued"}, {"success": True, "error": "x"}, {"sum": 1, "status": "failed"}),
    ],
)
def test_results_that_leave_it_open(result):
    assert ending(result) == "unsure"


def test_the_formats_own_marks_outrank_the_result():
    assert ending("Refunded.", is_error=True) == "failed"
    assert ending("Refunded.", status="timeout") == ending("Started.", status="running") == "unsure"
    assert ending("The request timed out", is_error=True) == "unsure"


def test_a_known_failed_if_decides_both_ways():
    top = "results:\n  refund: {failed_if: result.code != 0}"
    assert ending({"code": 0, "error": "a warning"}, top) == "succeeded"
    assert ending({"code": 3, "success": True}, top) == "failed"
    assert ending({"code": 0}, top, is_error=True) == "failed"
    assert ending("Something else", top) == "unsure"
    assert ending({"refunded": 5}, top) == "succeeded"


def test_a_result_that_fits_a_record_is_no_failure():
    lookup = call("get_order", order_id="A-100")
    assert outcome("order('A-100').total > 0", *ran(lookup, ORDER | {"error": "the card was declined"})) is True
    assert outcome("called('get_order')", *ran(lookup, {"id": "A-100", "status": "open", "error": "busy"})) is False
    states = "records:\n  job: {from: get_order, shape: done | failed}\n"
    assert outcome("job() == 'failed'", *ran(lookup, "failed"), records=states) is True


def test_a_read_may_report_on_something_that_failed():
    history = ran(call("search_products"), {"payment": "p1", "status": "failed"})
    assert outcome("calls('search_products')[-1].result.status == 'failed'", *history) is True


def _running():
    first, result = ran(refund(), "Started.")
    return [first, result | {"status": "running"}]


UNSURE = {
    "running": _running(),
    "unanswered": [refund(), user("Did it work?")],
    "timed out": ran(refund(), "Tool 'refund' timed out after 5 seconds."),
}


@pytest.mark.parametrize("history", UNSURE.values(), ids=UNSURE)
def test_a_write_that_may_have_run_counts_towards_a_limit_and_meets_no_prerequisite(history):
    assert outcome(LIMIT, *history, amount=15) is True
    assert outcome(LIMIT, *history, amount=16) is False
    for prerequisite in ("called('refund')", "len(calls('refund')) > 0", "any(c.args.amount > 0 for c in calls('*'))"):
        assert outcome(prerequisite, *history) == BLOCKED
    assert outcome("not called('refund')", *history) == outcome("not failed('refund')", *history) == BLOCKED


def test_the_feedback_says_that_such_a_write_was_counted():
    gate, _ = gate_of(rule(LIMIT))
    assert (
        "an earlier call of refund, which may have taken effect"
        in gate.check([*_running(), refund(amount=16)]).feedback
    )


@pytest.mark.parametrize(("result", "is_allowed"), [("Error: declined", True), ("Refunded.", False)])
def test_a_late_result_settles_it(result, is_allowed):
    gate, _ = gate_of(rule(LIMIT))
    first, progress = _running()
    history = [first, progress, say("Still waiting."), user("And now?")]
    assert not gate.check([*history, refund(amount=20)])
    late = {"role": "tool", "tool_call_id": progress["tool_call_id"], "content": result}
    assert gate.check([*history, late, refund(amount=20)]).allowed is is_allowed


def test_a_write_that_may_have_run_exempts_no_call_through_read_if():
    gate, _ = gate_of(
        "writes:\n  refund:\n    read_if: len(calls('refund')) > 0\n    rules: {small: args.amount < 5}\n"
    )
    assert gate.check([*ran(refund(), "Refunded."), refund()])
    assert not gate.check([*_running(), refund()])
