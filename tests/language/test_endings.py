"""Whether an earlier call succeeded, failed, or may have done either."""

import pytest

from jevact_dsl import Gate
from jevact_dsl.conversation import FEEDBACK_HEADER
from jevact_dsl.language import parse_policy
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
        *("Tests: 12 passed, 0 failed", "Backup done. Failed: 0", "Failed: []\nSent: ['a']", "Errors: 0 Warnings: 2"),
        *({"id": "m1", "message": "Sorry for the delay"}, {"detail": "Successfully sent."}, "No error: all sent"),
        *({"exit_code": 0, "stdout": "1 failed"}, "Exit code 0", [{"id": 1, "error": None}]),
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
        *("Tool execution was not approved.", "The tool call was denied."),
        "An error occurred while running the tool. Please try again. Error: no such order",
        *("Error calling tool 'refund': no such order", "Error executing tool refund: 'amount'"),
        *("User rejected the tool call for `refund` with id 1", f"{FEEDBACK_HEADER}\nBlocked", "{'error': 'x'}"),
        *({"success": False, "message": "x"}, {"ok": "false"}, {"status": "error"}, {"status": "FAILED", "id": 1}),
        *({"errors": [{"message": "x"}]}, {"statusCode": 403}, {"result": "Error: x"}, {"data": {"error": "x"}}),
        {"content": [{"type": "text", "text": "Error: x"}], "structuredContent": {"result": "Error: x"}},
        *(
            "Error: null pointer",
            "Error: 0 rows matched",
            {"status": "403"},
            {"request_id": "r1", "message": "Error: x"},
        ),
        "Error executing tool refund: 1 validation error for refundArguments",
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
        *("Tests: 0 passed, 3 failed", "Transfer failed: null", "Failed: 0, but the payment failed."),
        *("Error: socket hang up", "Error: read ECONNRESET", "Error: context canceled", 'Error: Post "/x": EOF'),
        "Error executing tool refund: 1 validation error for refundOutput\nresult\n  Input should be a valid string",
        "Error executing tool refund: 1 validation error for Receipt",
        *("An error occurred while running the tool.", "Error executing tool refund", "Error calling tool 'refund'"),
        *("Message not sent: no such mailbox", "Email drafted but not sent: SMTP", "Received but not processed."),
        *("Error executing tool refund: Error executing tool charge", "Error executing tool refund: "),
        *("Error executing tool refund\n\nFix the errors and try again.", {"error": "Error executing tool refund"}),
        "Error: ToolException('Error executing tool refund')\n Please fix your mistakes.",
        "An error occurred while running the tool. Please try again. Error: ",
        {"id": "m1", "message": "Failed to deliver your parcel, we will retry"},
        {"ok": True, "data": {"id": 1, "body": "Error: disk full"}},
        {"success": True, "output": "error: could not lock config; continuing\nDone"},
    ],
)
def test_results_that_leave_it_open(result):
    assert ending(result) == "unsure"


EVERYDAY_ERRORS = [
    *("API error: 401", "Database error: connection refused", "Unexpected error: boom", "MCP error -32603: boom"),
    *("PIN verification failed for account 123", "Account 12 not found in database", "Rate limit exceeded"),
    *("Request failed with status code 401", "Client error '403 Forbidden' for url 'https://x/y'"),
    *("[Errno 111] Connection refused", "Exit code 1\nFAILED test_a.py", "line\n" * 900 + "exit status 2"),
    *("Request not processed, try again later", "Code not sent: no phone on file", "Not sent: no phone on file"),
    *("Rate limited", "You are being rate-limited."),
    "Command 'x' returned non-zero exit status 1.",
    {"exit_code": 1, "stdout": "", "stderr": "denied"},
    {"detail": "Not authenticated"},
    {"detail": "Inactive user"},
    {"detail": [{"loc": ["body", "pin"], "msg": "field required", "type": "missing"}]},
    {"message": "Bad credentials", "documentation_url": "https://example.com/rest", "status": "401"},
    [{"error": "boom"}],
    [{"errorCode": "INVALID_SESSION_ID", "message": "Session expired"}],
    {"statusCode": 403, "headers": {}, "body": "no"},
    {"statusCode": 200, "headers": {}, "body": '{"error": "denied"}'},
    {"status_code": 403, "text": "Forbidden"},
    {"data": {"verifyPin": None}, "errors": [{"message": "Unauthorized"}]},
    {"status": "failed", "attempts_left": 2, "request_id": "r1"},
    {"type": "about:blank", "title": "Forbidden", "status": 403, "instance": "/v"},
    {"object": "error", "status": 401, "code": "unauthorized", "message": "API token is invalid."},
]


@pytest.mark.parametrize("result", EVERYDAY_ERRORS, ids=lambda result: str(result)[:40])
def test_an_everyday_error_meets_no_prerequisite(result):
    assert ending(result) != "succeeded"
    assert outcome("called('search_products')", *ran(call("search_products"), result)) is False


def test_a_receipt_may_repeat_a_message_that_reads_like_an_error():
    note = "Failed to deliver your parcel"
    assert outcome("called('refund')", *ran(refund(note=note), {"id": "m1", "message": note})) is True


def test_the_formats_own_marks_outrank_the_result():
    assert ending("Refunded.", is_error=True) == "failed"
    assert ending("Refunded.", status="timeout") == ending("Started.", status="running") == "unsure"
    assert ending("The request timed out", is_error=True) == "unsure"


def test_an_error_with_its_cause_hidden_is_settled_only_by_one_who_saw_the_cause():
    assert ending("An error occurred while running the tool.", is_error=True) == "failed"
    assert ending("Error executing tool refund", is_error=True) == "unsure"


def test_a_lookup_that_crashed_hides_no_other_record():
    crashed = ran(call("get_order", order_id="B"), "Error executing tool get_order")
    assert outcome("len(order.all) == 1", *ran(call("get_order", order_id="A-100"), ORDER), *crashed) is True


def test_a_known_failed_if_decides_both_ways():
    top = "results:\n  refund: {failed_if: result.code != 0}"
    assert ending({"code": 0, "error": "a warning"}, top) == "succeeded"
    assert ending({"code": 3, "success": True}, top) == "failed"
    assert ending({"code": 0}, top, is_error=True) == "failed"
    assert ending("Something else", top) == "unsure"
    assert ending({"refunded": 5}, top) == "succeeded"


@pytest.mark.parametrize(
    ("failed_if", "expected"),
    [
        *((test, "unsure") for test in ("not result.sent", "result.sent == false", "result.sent != true")),
        *((test, "unsure") for test in ("result.state != 'sent'", "result.state not in ['sent', 'done']")),
        ("result.error != null or not result.sent", "unsure"),
        *((test, "succeeded") for test in ("result.error != null", "result.state == 'lost'", "result.failed")),
    ],
)
@pytest.mark.parametrize("result", [{"valid": False}, {"ok": True, "valid": False}])
def test_a_result_may_leave_out_a_sign_of_failure_but_not_one_of_success(failed_if, expected, result):
    assert ending(result, f'results:\n  refund: {{failed_if: "{failed_if}"}}') == expected


def test_a_result_that_fits_a_record_is_no_failure():
    lookup = call("get_order", order_id="A-100")
    assert outcome("order('A-100').total > 0", *ran(lookup, ORDER | {"error": "the card was declined"})) is True
    assert outcome("called('get_order')", *ran(lookup, {"id": "A-100", "status": "open", "error": "busy"})) is False
    states = "records:\n  job: {from: get_order, shape: done | failed}\n"
    assert outcome("job() == 'failed'", *ran(lookup, "failed"), records=states) is True


@pytest.mark.parametrize("subject", [{"payment": "p1"}, {"id": 7}, {"job_id": "x", "tries": 2}, {"amount": 5}])
def test_a_read_may_report_on_something_that_failed(subject):
    report = subject | {"status": "failed"}
    assert (
        outcome("calls('search_products')[-1].result.status == 'failed'", *ran(call("search_products"), report)) is True
    )
    assert outcome("called('search_products')", *ran(call("search_products"), [report])) is True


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


def _after(tool, *results, is_read=True, expression="called('{}')", top=""):
    """The decision on a payment that requires this tool, after these results of it."""
    tools = [{"name": name, "parameters": {"type": "object"}} for name in (tool, "pay")]
    reads, writes = (tool, "") if is_read else ("", f"{tool}: {{}}, ")
    rules = f'{{it: "{expression.format(tool)}"}}'
    text = f"version: 1\nreads: [{reads}]\n{top}\nwrites: {{{writes}pay: {{rules: {rules}}}}}"
    history = [message for result in results for message in ran(call(tool), result)]
    return Gate(parse_policy(text, "policy.yaml", tools)).check([user("Pay it."), *history, call("pay")])


@pytest.mark.parametrize(
    ("tool", "is_read", "result"),
    [
        ("verify_pin", True, {"verified": False}),
        ("verify_pin", True, {"isValid": False, "attempts_left": 2}),
        ("verifyIdentity", True, {"ok": True, "data": {"match": False, "name": "Ada"}}),
        ("crm__check_PIN", True, "False"),
        ("authenticate", True, {"result": False}),
        ("security_questions", True, {"verified": False, "message": "Try again.", "customer_id": 7}),
        ("verify_pin", True, {"user_id": "u1", "status": "failed"}),
        ("verify_pin", True, {"status": "DECLINED"}),
        ("verify_pin", True, {"status": "not_verified"}),
        ("verify_pin", True, {"verified": "no"}),
        ("verify_pin", True, {"verified": 0}),
        ("verify_pin", True, "no"),
        ("verify_pin", True, "The PIN doesn't match."),
        ("verify_pin", True, "The caller's PIN is not valid"),
        ("verify_pin", True, "The account is locked."),
        ("verify_otp", True, {"result": "code_expired"}),
        ("verify_pin", True, [{"verified": False}]),
        ("verify_pin", True, {"status": "declined", "data": {"attempts_left": 2}}),
        ("check_reset_pin", True, {"valid": False}),
        ("check_access", True, {"allowed": False}),
        ("has_read_access", True, {"user": "ada", "allowed": False}),
        ("has_view_permission", True, False),
        ("lookup_permission", True, {"allowed": False, "reason": "No role."}),
        ("lookup_caller", True, {"verified": False}),
        ("lookup_permission", True, {"user_id": "u1", "allowed": False}),
        ("request_read_access", False, {"user": "ada", "granted": False}),
        ("has_read_access", True, {"user_id": "u1", "result": False}),
        ("verify_pin", True, {"valid": True, "status": "locked"}),
        ("issue_refund", False, {"issued": False}),
        ("isolate_host", False, {"isolated": False}),
        ("refund", False, {"refunded": False, "amount": 5}),
        ("mcp__shop__refund", False, {"refunded": False}),
        ("refund.create", False, {"refunded": False}),
        ("cancel_order", False, {"cancelled": False}),
        ("send_notice", False, {"sent": False}),
        ("notify", False, False),
    ],
)
def test_a_tool_that_answered_no_meets_no_prerequisite(tool, is_read, result):
    refused = _after(tool, result, is_read=is_read)
    assert not refused.allowed
    assert f"the call of {tool} answered no" in refused.feedback
    assert not _after(tool, result, is_read=is_read, expression="not called('{}')").allowed
    assert _after(tool, result, "Done.", is_read=is_read).allowed
    assert _after(tool, result, is_read=is_read, expression="len(calls('{}')) == 1").allowed
    assert _after(tool, result, is_read=is_read, top=f"results: {{{tool}: {{failed_if: 'false'}}}}").allowed


@pytest.mark.parametrize(
    ("tool", "is_read", "result"),
    [
        ("verify_pin", True, {"verified": True, "locked": False}),
        ("verify_pin", True, True),
        ("verify_pin", True, {"status": "verified", "failed_attempts": 0}),
        ("verify_pin", True, "Verified, with no mismatch. The address is not verified."),
        ("get_user", True, {"id": 7, "name": "Ada", "verified": False}),
        ("verify_pin", True, "The account is not locked."),
        ("verify_pin", True, "Not locked"),
        ("validate_card", True, {"valid": True, "status": "not_expired"}),
        ("confirm_rate", False, {"confirmed": True, "status": "locked"}),
        ("confirm_rate", False, "Price confirmed and locked"),
        ("get_invoice_status", True, "Not sent"),
        ("fetch_identity", True, {"name": "Ada", "verified": False}),
        ("crm_fetch_identity", True, {"name": "Ada", "verified": False}),
        ("identity_lookup", True, {"name": "Ada", "verified": False}),
        ("find_user", True, {"id": 7, "verified": False}),
        ("lookup_customer", True, {"customer_id": 7, "status": "active", "verified": False}),
        ("describe_access_key", True, {"id": "k1", "status": "expired"}),
        ("list_access_requests", True, [{"id": "r1", "status": "denied"}]),
        ("is_blocked", True, False),
        ("get_refund", True, {"refunded": False}),
        ("set_lock", False, {"locked": False}),
        ("create_user", False, {"id": 7, "verified": False}),
        ("get_identity", True, {"name": "Ada", "verified": False}),
        ("verify_identity", True, {"verified": True, "matches": 0}),
        ("reset_password", False, {"success": True, "logged_in": False}),
        ("delete_drafts", False, {"deleted": 0}),
        ("send_otp", False, {"sent": True, "verified": False}),
        ("revoke_access", False, {"user": "ada", "allowed": False}),
    ],
)
def test_a_false_that_is_data_is_no_refusal(tool, is_read, result):
    assert _after(tool, result, is_read=is_read).allowed
