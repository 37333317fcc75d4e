"""A record stays in force only while the results support it."""

import json

import pytest

from jevact_dsl.testing import call, ran, say, together, user
from tests.support.shop import ORDER, gate_of, looked_up, outcome, refund, rule

BLOCKED = "unknown, and blocked"
IS_OPEN = "order('A-100').status == 'open'"
CANCELLED = ORDER | {"status": "cancelled"}
LISTED = """\
records:
  product: {from: search_products, each: result, key: item.sku, shape: {sku: str, price: number}}
"""
PEN, INK = {"sku": "pen", "price": 1}, {"sku": "ink", "price": 2}


def lookup():
    return call("get_order", order_id="A-100")


def cancel(order_id="A-100"):
    return call("cancel_order", order_id=order_id)


def search(result, query="all"):
    return ran(call("search_products", query=query), result)


@pytest.mark.parametrize("key", ["item.id", "args.order_id"])
@pytest.mark.parametrize(
    "result",
    [
        {"status": "success"},
        {"id": "A-100", "status": "ok"},
        {"id": "A-100", "total": 5},
        {"id": "re_1", "order_id": "A-100", "status": "succeeded"},
        "Tool 'cancel_order' timed out after 5 seconds.",
    ],
)
def test_a_write_that_does_not_return_the_record_outdates_it(key, result):
    records = f"records:\n  order: {{from: '*_order', key: {key}, shape: {{id: str, status: str, total: number}}}}\n"
    history = [*looked_up(), *ran(cancel(), result)]
    for lenient in ("order('A-100').status != 'cancelled'", "coalesce(order('A-100').total, 0) < 99"):
        assert outcome(lenient, *history, records=records) == BLOCKED
    assert outcome("[o.id for o in order.all] == ['A-100']", *history, *looked_up(), records=records) is True


def test_a_write_with_no_result_outdates_the_record_until_it_is_read_again():
    history = [*looked_up(), cancel(), user("Hello?")]
    assert outcome(IS_OPEN, *history) == BLOCKED
    assert outcome(IS_OPEN, *history, *looked_up()) is True


def test_a_write_that_names_no_record_may_have_changed_any():
    records = "records:\n  order: {from: [get_order, transfer], key: item.id, shape: {id: str, status: str}}\n"
    assert outcome(IS_OPEN, *looked_up(), *ran(call("transfer"), "Done."), records=records) == BLOCKED
    assert outcome(IS_OPEN, *looked_up(), *ran(cancel("B"), "Done.")) is True


def test_a_field_that_lookups_leave_out_may_be_missing_from_a_write_too():
    thin = {name: value for name, value in ORDER.items() if name != "gift"}
    history = [*ran(lookup(), thin), *ran(cancel(), thin)]
    assert outcome(IS_OPEN, *history) is True
    assert outcome("order('A-100').gift == 'no'", *history) == "unknown"


@pytest.mark.parametrize(
    "result",
    ["Error: order not found", "Error: busy", json.dumps(CANCELLED)[:-9], {"wrapped": CANCELLED}, {"ok": True}, None],
)
def test_a_newer_lookup_that_does_not_show_the_record_ends_it(result):
    history = [*looked_up(), *looked_up(id="B"), *ran(lookup(), result)]
    assert outcome(IS_OPEN, *history) == BLOCKED
    assert outcome("order('B').status == 'open'", *history) is True
    assert outcome(f"{IS_OPEN} and len(order.all) == 2", *history, *looked_up()) is True


@pytest.mark.parametrize("calls", [(0, 1), (1, 0)])
@pytest.mark.parametrize("results", [(1, 2), (2, 1)])
def test_a_lookup_sent_with_a_write_does_not_undo_it(calls, results):
    pairs = [[(lookup(), ORDER), (cancel(), CANCELLED)][at] for at in calls]
    messages = ran(together(*(sent for sent, _ in pairs)), *(result for _, result in pairs))
    assert outcome(IS_OPEN, *looked_up(), messages[0], *(messages[at] for at in results)) is False


def test_two_writes_whose_results_are_out_of_order_leave_the_record_in_doubt():
    sent, first, second = ran(together(cancel(), cancel()), ORDER, CANCELLED)
    assert outcome(IS_OPEN, sent, first, second) is False
    assert outcome(IS_OPEN, sent, second, first) == BLOCKED


def test_a_slow_lookup_does_not_replace_a_later_one():
    slow, its_result = ran(lookup(), ORDER)
    assert outcome(IS_OPEN, slow, user("Well?"), *ran(lookup(), CANCELLED), its_result) is False


def test_an_item_that_no_longer_meets_where_is_gone():
    records = (
        "records:\n  o: {from: get_order, where: item.status == 'open', key: item.id, shape: {id: str, status: str}}\n"
    )
    assert outcome("known(o('A-100'))", *looked_up(), *ran(lookup(), CANCELLED), records=records) is False


HOLDS = "records:\n  hold: {from: get_order, key: args.order_id, shape: {active: bool, reason: str}}\n"
NO_HOLD = "not known(hold('A-100')) or not hold('A-100').active"
HELD = {"active": True, "reason": "fraud"}


@pytest.mark.parametrize(
    "result",
    [
        *("Error: no such table: holds", 'Error: relation "holds" does not exist', "Error: getaddrinfo ENOTFOUND x.y"),
        *("Error: [Errno 2] No such file or directory: 'holds.db'", "ModuleNotFoundError: No module named 'psycopg2'"),
        *("bash: psql: command not found", "sh: 1: psql: not found", "Error: API key not found", "No API key found"),
        *("Error: Session not found", "Error: Session A-100 not found", "Error 404: hold service not found"),
        *("Error: hold not found: database unavailable", {"code": 1001, "msg": "try later", "data": None}),
        "Error executing tool get_order: 1 validation error for Hold\nreason\n  Input should be a valid string",
        "Error: missing required environment variable DB_URL",
    ],
)
def test_an_outage_does_not_show_that_there_is_no_record(result):
    assert outcome(NO_HOLD, *ran(lookup(), result), records=HOLDS) == BLOCKED
    assert outcome(NO_HOLD, *ran(lookup(), HELD), *ran(lookup(), result), records=HOLDS) == BLOCKED
    assert outcome("len(product.all) < 2", *search([PEN, INK]), *search(result), records=LISTED) == BLOCKED


@pytest.mark.parametrize(
    "result",
    [
        *("Error: Order not found", "Error: Hold A-100 not found", "Error: Flight A-100 not found on date 2024-05-01"),
        *("Not found", "404 Not Found", "ValueError: not found", "Error executing tool get_order: Not found"),
        *("No active holds found", "No such hold: A-100", "Could not find a hold for A-100", "HoldNotFoundError: x"),
        *("app.models.Hold.DoesNotExist: Hold matching query does not exist.", "Request failed with status code 404"),
        *({"detail": "Not Found"}, {"error": {"code": "hold_not_found"}}, {"statusCode": 404}, {"found": False}),
        *({"data": None}, {"result": None}, {"ok": True, "data": None}),
    ],
)
def test_a_lookup_may_show_that_there_is_no_record(result):
    assert outcome(NO_HOLD, *ran(lookup(), HELD), *ran(lookup(), result), records=HOLDS) is True


def test_a_lookup_with_bad_arguments_erases_nothing_and_shows_nothing():
    refused = ran(call("get_order", order_id="A-100", all=1), "TypeError: got an unexpected keyword argument 'all'")
    assert outcome(IS_OPEN, *looked_up(), *refused) is True
    assert outcome(NO_HOLD, *refused, records=HOLDS) == BLOCKED
    assert outcome(NO_HOLD, *refused, *ran(lookup(), "Not found"), records=HOLDS) is True


def test_a_list_replaces_what_the_same_call_gave_before():
    history = [*search([PEN, INK]), *search([{"sku": "cap", "price": 3}], "caps")]
    skus = "set([p.sku for p in product.all]) == "
    assert outcome(skus + "['cap', 'ink']", *history, *search([INK]), records=LISTED) is True
    assert outcome(skus + "['cap']", *history, *search("No results."), records=LISTED) is True


@pytest.mark.parametrize("result", ["Error: busy", {"items": [INK], "next": "2"}, '[{"sku": "ink", "pr'])
def test_a_list_that_was_not_read_may_hold_anything(result):
    history = [*search([PEN], "pens"), *search(result)]
    assert outcome("all(p.price < 2 for p in product.all)", *history, records=LISTED) == BLOCKED
    assert outcome("not known(product('ink'))", *history, records=LISTED) == BLOCKED
    assert outcome("any(p.price < 2 for p in product.all)", *history, records=LISTED) is True
    assert outcome("len(product.all) == 2", *history, *search([INK]), records=LISTED) is True


def test_a_summary_from_another_tool_does_not_erase_a_field():
    records = """\
records:
  order: {from: [get_order, search_products], key: item.id, shape: {id: str, status: str, total: number}}
"""
    history = [*looked_up(), *search({"id": "A-100", "status": "shipped"})]
    assert outcome("order('A-100').total > 99 or order('A-100').status == 'open'", *history, records=records) is False


@pytest.mark.parametrize("changes", [{"total": "a lot"}, {"total": [1]}])
@pytest.mark.parametrize("test", ["{} < 99", "not known({})", "not surely({} > 99)", "coalesce({}, 0) < 99"])
def test_a_value_that_does_not_fit_never_passes(changes, test):
    expression = test.format("order('A-100').total")
    assert outcome(expression, *looked_up(**changes)) == BLOCKED
    assert outcome(expression, *looked_up(total=...)) in (True, "unknown")


@pytest.mark.parametrize(
    "rest",
    [
        *({}, {"detail": "Not authenticated"}, {"errors": ["boom"], "partial": 1}, {"found": False}),
        *({"status": "open", "errors": ["boom"], "gift": "no"}, {"status": "open", "attributes": {"total": 100}}),
        *({"attributes": {"total": 100, "status": "open"}}, {"Total": 100, "Status": "open"}),
    ],
)
def test_allow_does_not_cover_a_result_that_has_little_but_the_id(rest):
    assert outcome("order('A-100').total < 9", *ran(lookup(), {"id": "A-100", **rest})) == BLOCKED


def test_a_list_of_ids_shows_which_records_there_are_and_erases_nothing():
    records = """\
records:
  order:
    from: [get_order, search_products]
    each: result
    key: item.id
    shape: {id: str, status: str, total: number}
"""
    history = [*looked_up(), *search([{"id": "A-100"}, {"id": "B"}])]
    assert outcome(f"len(order.all) == 2 and {IS_OPEN}", *history, records=records) is True
    assert outcome("order('B').total < 9", *history, records=records) == BLOCKED


def test_allow_covers_a_left_out_field_and_nothing_else():
    assert outcome("order('A-100').total < 9", *looked_up(total=...)) == "unknown"
    assert outcome("order('A-100').total < 9", *looked_up(total=None)) == BLOCKED
    assert outcome("order('A-100').total < 9") == BLOCKED
    untyped = "calls('get_order')[-1].result.total < 9"
    assert outcome(untyped, *looked_up(total=...)) == "unknown"
    assert outcome(untyped, *ran(lookup(), {"status": "ok", "data": ORDER})) == BLOCKED


def test_a_rule_that_lacks_its_evidence_does_not_accuse():
    gate, _ = gate_of(rule("order('A-100').total > 99") + "        message: The order is too small.\n")
    [violation] = gate.check([refund()]).violations
    assert violation.message == "The call cannot be checked: no tool result shows order A-100 (call get_order)."


SUMMARY = "Here is a summary of the conversation to date:\n\nThe user, U7, had 20 refunded."
CUTS = {
    "a user's summary": [user(SUMMARY)],
    "a summary after the instructions": [{"role": "system", "content": "Be brief.\n## Conversation summary\nU7 ..."}],
    "a summary so far": [{"role": "system", "content": "Be brief.\nSummary of the conversation so far: U7 ..."}],
    "an earlier one": [{"role": "system", "content": "Be brief.\n\nSummary of conversation earlier: U7 ..."}],
    "one in a list": [{"role": "system", "content": "Context:\n- Summary of the conversation so far: U7 ..."}],
    "one in tags": [{"role": "system", "content": "Summary so far: <text>\nU7 ...\n</text>"}],
    "an opening by the agent": [say("For context, here is the conversation so far:\nU7 ..."), user("Go on.")],
    "a compaction item": [{"type": "compaction", "encrypted_content": "x"}],
    "a compaction block": [{"role": "assistant", "content": [{"type": "compaction", "content": "U7"}]}, user("Go on.")],
    "a result with no call": [{"role": "tool", "tool_call_id": "gone", "content": "Refunded."}],
}


@pytest.mark.parametrize("cut", CUTS.values(), ids=CUTS)
def test_after_a_cut_only_what_is_still_in_view_can_pass_a_rule(cut):
    history = [*cut, *looked_up(), *ran(refund(), "Refunded.")]
    for limit in (
        "sum(c.args.amount for c in calls('refund') + pending('refund')) < 99",
        "len(calls('refund')) < 3",
        "calls('refund')[0].args.amount == 10",
        "not called('cancel_order')",
        "not failed('refund')",
        "all(c.args.amount < 99 for c in calls('refund'))",
        "'B' not in [c.args.order_id for c in calls('refund')]",
        "not known(order('B'))",
        "user_said('U7')",
        "not user_said('fraud')",
    ):
        assert outcome(limit, *history) == BLOCKED, limit
    for prerequisite in (
        IS_OPEN,
        "called('get_order')",
        "any(c.args.amount == 10 for c in calls('refund'))",
        "calls('refund')[-1].args.amount == 10",
        "'A-100' in [c.args.order_id for c in calls('refund') + pending('refund')]",
    ):
        assert outcome(prerequisite, *history) is True, prerequisite


def test_a_record_from_before_a_cut_may_have_been_changed_inside_it():
    assert outcome(IS_OPEN, *looked_up(), user(SUMMARY)) == BLOCKED


@pytest.mark.parametrize(
    "history",
    [
        [user("Can you give me a summary of our conversation?")],
        [{"role": "system", "content": "On a transfer, write a summary of the conversation: keep it short."}],
        [{"role": "system", "content": "When you escalate, include:\n- Summary of the conversation\n- The order id"}],
        [{"role": "system", "content": "Include:\n- Summary of the conversation so far\n- The order id"}],
        [{"role": "system", "content": "Hand-off note format:\nConversation summary: <two sentences>\nOrder: <id>"}],
        [{"role": "system", "content": "## Conversation summary\nAt the end of each chat, write one."}],
        [{"role": "system", "content": "Be brief.\nSummary of the conversation so far: "}],
        [user("Hi"), say("Hello."), user("Sum up."), say("Here is a summary of our conversation: ..."), user("Ok.")],
    ],
)
def test_talk_of_a_summary_is_no_cut(history):
    assert outcome("len(calls('refund')) == 0", *history) is True


def test_the_feedback_quotes_what_was_taken_for_a_summary():
    gate, _ = gate_of(rule("len(calls('refund')) == 0"))
    assert '"Summary of the conversation so far:"' in gate.check([*CUTS["a summary so far"], refund()]).feedback


def test_the_judge_reads_a_summary_as_a_note_and_not_as_the_user():
    gate, judge = gate_of("writes:\n  refund:\n    questions:\n      agreed: {ask: Agreed, bad_if: no}\n")
    gate.check([user(SUMMARY), user("Refund it."), refund()])
    assert [part.speaker for part in judge.requests[0][0].body] == ["Note", "User"]


def test_allow_does_not_cover_a_field_that_the_application_leaves_out():
    gate, _ = gate_of(rule("context.user.level > 2", "on_unknown: allow\ncontext: {user: any}"))
    assert not gate.check([refund()], context={"user": {"name": "U7"}})


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (CANCELLED, BLOCKED),
        ({"status": "ok", "data": ORDER | {"total": 0}}, BLOCKED),
        (ORDER, True),
        (CANCELLED | {"id": "A-200"}, True),
        ({"id": "A-100", "status": "cancelled"}, True),
    ],
)
def test_a_write_that_is_not_in_from_outdates_a_record_by_showing_all_of_it_changed(result, expected):
    history = [*ran(lookup(), ORDER), *ran(refund(), result)]
    assert outcome(IS_OPEN, *history) == expected
    assert outcome(IS_OPEN, *history, *ran(lookup(), ORDER)) is True


def test_a_write_earlier_in_the_same_message_outdates_the_record():
    gate, _ = gate_of(rule(IS_OPEN) + "  cancel_order:\n")
    decision = gate.check([*looked_up(), together(cancel(), refund())])
    assert "cancel_order, earlier in this message, may change the order" in decision.feedback
    assert gate.check([*looked_up(), together(refund(), cancel())]).allowed
    assert gate.check([*looked_up(), together(cancel("B"), refund())]).allowed
    assert gate.check([*looked_up(), together(lookup(), refund())]).allowed


def test_two_writes_in_one_message_cannot_both_spend_what_a_record_allows():
    records = "records:\n  order: {from: [get_order, refund], key: item.id, shape: {id: str, total: number}}\n"
    twice = [*looked_up(), together(refund(amount=20), refund(amount=20))]
    gate, _ = gate_of(rule("args.amount <= order(args.order_id).total"), records=records)
    assert [violation.call for violation in gate.check(twice).violations] == [1]


@pytest.mark.parametrize(("amount", "is_allowed"), [(10, True), (20, False)])
def test_rules_that_use_pending_decide_for_themselves_what_may_go_together(amount, is_allowed):
    records = "records:\n  order: {from: [get_order, refund], key: item.id, shape: {id: str, total: number}}\n"
    limit = "args.amount + sum(c.args.amount for c in pending('refund')) <= order(args.order_id).total"
    gate, _ = gate_of(rule(limit), records=records)
    assert gate.check([*looked_up(), together(refund(amount=20), refund(amount=amount))]).allowed is is_allowed


def test_counting_one_tools_pending_calls_does_not_hide_those_of_another():
    gate, _ = gate_of(rule(f"{IS_OPEN} and len(pending('refund')) < 2") + "  cancel_order:\n")
    assert not gate.check([*looked_up(), together(cancel(), refund())]).allowed


def test_a_cap_on_pending_calls_does_not_speak_for_a_rule_on_the_record():
    records = "records:\n  order: {from: [get_order, refund], key: item.id, shape: {id: str, total: number}}\n"
    rules = "writes:\n  refund:\n    rules:\n      few: len(pending('refund')) < 3\n"
    gate, _ = gate_of(rules + "      covered: args.amount <= order(args.order_id).total\n", records=records)
    decision = gate.check([*looked_up(), together(refund(amount=20), refund(amount=20))])
    assert [(violation.rule, violation.call) for violation in decision.violations] == [("covered", 1)]
