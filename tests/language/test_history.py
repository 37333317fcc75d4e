import json
from textwrap import dedent

import pytest

from jevact_dsl.testing import call, ran, say, together, user
from tests.support.shop import NOW, ORDER, gate_of, looked_up, outcome, refund, rule

KNOWN = "known(order('A-100'))"
BLOCKED = "unknown, and blocked"


def test_the_latest_result_for_a_key_wins():
    cancelled = ran(call("cancel_order", order_id="A-100"), ORDER | {"status": "cancelled"})
    history = [*looked_up(), *looked_up(id="B"), *cancelled]
    assert outcome("order('A-100').status == 'cancelled' and order('B').status == 'open'", *history) is True
    assert outcome("[o.id for o in order.all] == ['B', 'A-100']", *history) is True


BY_ARGUMENT = "records:\n  order: {from: get_order, key: args.order_id, shape: {id: str, total: number}}\n"


@pytest.mark.parametrize("result", ["Error: no such order", {"message": "not found"}, "null", "None", "[]"])
def test_a_lookup_that_finds_nothing_gives_no_record(result):
    assert outcome(KNOWN, *ran(call("get_order", order_id="A-100"), result), records=BY_ARGUMENT) is False


@pytest.mark.parametrize("result", [" Error", {"error": "busy"}, "", {"status": "ok"}])
def test_a_lookup_that_fails_does_not_show_that_there_is_no_record(result):
    history = ran(call("get_order", order_id="A-100"), result)
    assert outcome(f"not {KNOWN}", *history, records=BY_ARGUMENT) == BLOCKED
    assert outcome(KNOWN, *history, records=BY_ARGUMENT) == BLOCKED


def test_a_failure_leaves_the_earlier_record():
    history = [*looked_up(), *ran(call("cancel_order", order_id="A-100"), "Error: shipped")]
    expression = "order('A-100').status == 'open' and failed('cancel_order') and not called('cancel_order')"
    assert outcome(expression, *history) is True


def test_an_empty_error_field_is_no_failure():
    assert outcome(KNOWN, *looked_up(error=None)) is True


def test_a_flagged_result_is_a_failure():
    use = {"type": "tool_use", "id": "t", "name": "get_order", "input": {"order_id": "A-100"}}
    result = {"type": "tool_result", "tool_use_id": "t", "content": json.dumps(ORDER), "is_error": True}
    assert outcome(KNOWN, {"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}) == BLOCKED


def test_other_conventions_for_results():
    top = "results:\n  get_*: {failed_if: not result.ok, unwrap: result.data}"
    lookup = call("get_order", order_id="A-100")
    assert outcome(KNOWN, *ran(lookup, {"ok": True, "data": ORDER}), top=top) is True
    assert outcome("failed('get_order')", *ran(lookup, {"ok": False, "data": ORDER}), top=top) is True


PRODUCTS = dedent("""\
    records:
      product:
        from: search_products
        each: result.hits
        where: item.kind == 'product'
        key: [item.sku, args.query]
        shape: {sku: int, kind: str, price: number}
        fields: {with_tax: item.price * 1.1}
""")


def found(*hits):
    return ran(call("search_products", query="pen"), {"hits": hits})


def test_each_where_and_fields():
    history = found({"sku": 7, "kind": "product", "price": "2.5"}, {"sku": 8, "kind": "advert"}, {"banner": 1})
    expression = "product('7', 'pen').with_tax == 2.75 and product(7, 'pen').sku == 7 and len(product.all) == 1"
    assert outcome(expression, *history, records=PRODUCTS) is True


def test_an_unreadable_key_makes_all_unknown():
    history = found({"sku": 7, "kind": "product", "price": 1}, {"kind": "product", "price": 2})
    assert outcome("len(product.all) == 1", *history, records=PRODUCTS) == BLOCKED
    assert outcome("product(7, 'pen').price == 1", *history, records=PRODUCTS) is True


def test_a_record_that_reads_the_clock_follows_it():
    records = "records:\n  order: {from: get_order, shape: {placed: time}, fields: {age: now - item.placed}}\n"
    gate, _ = gate_of(rule("order().age < days(1)"), records=records)
    messages = [*looked_up(), refund()]
    assert [gate.check(messages, now=now).verdict for now in (NOW, "2025-04-01", NOW)] == ["allow", "block", "allow"]


def test_a_missing_record_names_the_tool_that_gives_it():
    gate, _ = gate_of(rule("args.amount <= 5 or order(args.order_id).total > args.amount"))
    assert gate.check([refund(amount=5)]).allowed
    assert "no tool result shows order A-100 (call get_order)" in gate.check([refund()]).feedback


def test_earlier_calls():
    history = [
        user("Hi"),
        *ran(refund(amount=3), {"ok": 1}),
        *ran(refund(amount=4), "Error"),
        user("?"),
    ]
    assert (
        outcome("[[c.args.amount, c.result.ok, c.message] for c in calls('refund')] == [[3, 1, 1]]", *history) is True
    )
    assert outcome("[c.args.amount for c in failed(['refund', 'get_*'])] == [4]", *history) is True


def test_two_calls_in_one_message_cannot_pass_a_limit_together():
    gate, _ = gate_of(rule("args.amount + sum(c.args.amount for c in calls('refund') + pending('refund')) <= 25"))
    decision = gate.check([*ran(refund(), "ok"), together(refund(), call("get_order", order_id="B"), refund())])
    assert [violation.call for violation in decision.violations] == [2]


def test_siblings_are_all_the_others_and_have_not_run():
    gate, _ = gate_of(
        rule("[c.tool for c in siblings('*')] == ['get_order', 'search_products'] and not called('get_order')")
    )
    assert gate.check([together(call("get_order", order_id="B"), refund(), call("search_products"))]).allowed


@pytest.mark.parametrize(
    ("value", "text", "is_there"),
    [
        ("'#W123'", "order w123, please", True),
        ("'W12'", "order W123", False),
        ("'123'", "order W123", False),
        ("'555-123-2002'", "call (555) 123 2002", True),
        ("'gift_card_7'", "use Gift Card 7.", True),
        ("'Straße'", "STRASSE 5", True),
        ("'東京'", "私は東京に行きます", True),
        ("''", "anything", False),
        ("1200", "it was $1,200.00", True),
        ("15", "it was 1.5", False),
        ("5", "it was 1.5", False),
        ("1", "it was 1.5", False),
        ("10", "order A10", False),
        ("date('2025-03-01')", "on 2025-03-01", True),
    ],
)
def test_whole_tokens(value, text, is_there):
    assert outcome(f"user_said({value})", user(text)) is is_there


def test_who_said_it():
    failure = ran(call("get_order", order_id="Z9"), "Error: no order Z9")
    history = [{"role": "system", "content": "S1"}, user("U1"), say("G1"), *looked_up(note="first\nR1"), *failure]
    for function, heard in {"user_said": ["U1"], "mentioned": ["U1", "R1"], "agent_said": ["G1"]}.items():
        assert outcome(f"[x for x in ['S1', 'U1', 'G1', 'R1', 'Z9'] if {function}(x)] == {heard}", *history) is True


def test_an_edited_history_is_read_afresh():
    gate, _ = gate_of(rule("order(args.order_id).status == 'open'"))
    messages = [*looked_up(), user("Refund it"), refund()]
    assert gate.check(messages).allowed
    messages[1]["content"] = json.dumps(ORDER | {"status": "shipped"})
    assert not gate.check(messages).allowed


@pytest.mark.parametrize("result", ["Cancelled.", {"success": True}, ""])
def test_a_write_that_returns_no_record_outdates_the_one_that_it_names(result):
    history = [*looked_up(), *looked_up(id="B"), *ran(call("cancel_order", order_id="A-100"), result)]
    assert outcome("order('A-100').status == 'open'", *history) == BLOCKED
    assert outcome("order('B').status == 'open'", *history) is True
    assert outcome("order('A-100').status == 'open'", *history, *looked_up()) is True


def test_a_write_that_failed_outdates_nothing():
    history = [*looked_up(), *ran(call("cancel_order", order_id="A-100"), "Error: too late")]
    assert outcome("order('A-100').status == 'open'", *history) is True


def test_calls_sent_together_do_not_switch_off_a_rule_over_results():
    limit = "args.amount + sum(c.result.amount for c in calls('refund') + pending('refund')) <= 15"
    gate, _ = gate_of(rule(limit, "on_unknown: allow"))
    [violation] = gate.check([together(refund(), refund(amount=1000))]).violations
    assert violation.call == 1 and "one at a time" in violation.message


@pytest.mark.parametrize("price", ["{}[0]", "max({})"])
def test_naming_a_line_that_is_not_there_does_not_switch_a_rule_off(price):
    limit = "args.amount <= " + price.format("[l.price for l in order('A-100').lines if l.sku == args.note]")
    assert outcome(limit, *looked_up(), note="pen") is True
    assert outcome(limit, *looked_up(), note="hat") == "unknown, and blocked"
    assert outcome(limit, note="hat") == BLOCKED
    # Among the records so far, the line may only not have been looked up.
    limit = "args.amount <= " + price.format("[o.total for o in order.all if o.id == args.note]")
    assert outcome(limit, *looked_up(), note="B") == BLOCKED


LISTED = "records:\n  order: {from: [get_order, cancel_order], key: item.id, shape: {id: str, status: str}, %s}\n"


@pytest.mark.parametrize("result", ["Cancelled.", {"success": True}, {"orders": []}])
@pytest.mark.parametrize("how", ["each: result.orders", "where: known(item.status)"])
def test_a_write_outdates_a_record_that_came_from_a_list_or_a_filter(how, result):
    records, expression = LISTED % how, "order('A-100').status == 'open'"
    history = ran(call("get_order", order_id="A-100"), ORDER | {"orders": [ORDER]})
    assert outcome(expression, *history, records=records) is True
    history += ran(call("cancel_order", order_id="A-100"), result)
    assert outcome(expression, *history, records=records) == BLOCKED


def test_a_lookup_that_could_not_be_read_is_named_as_the_cause():
    gate, _ = gate_of(rule("order(args.order_id).total > 0"))
    [violation] = gate.check([*ran(call("get_order", order_id="A-100"), str(ORDER)[:-9]), refund()]).violations
    assert "from get_order cannot be read" in violation.message


@pytest.mark.parametrize("stamp", [1741543200, 1741543200000, 1741543200000.0, "1741543200", "1741543200000"])
def test_a_timestamp_in_seconds_or_milliseconds(stamp):
    records = "records:\n  order: {from: get_order, key: item.id, shape: {id: str, at: time, day: date}}\n"
    expression = "order('A-100').at == time('2025-03-09T18:00Z') and order('A-100').day == date('2025-03-09')"
    assert outcome(expression, *looked_up(at=stamp, day=stamp), records=records) is True


@pytest.mark.parametrize(
    ("stamp", "expected"),
    [(253402214400, True), (1741543200000000, BLOCKED), (20250309180000, BLOCKED), ("2025030918", BLOCKED)],
)
def test_digits_that_are_not_milliseconds(stamp, expected):
    records = "records:\n  order: {from: get_order, key: item.id, shape: {id: str, at: time}}\n"
    assert outcome("order('A-100').at == time('9999-12-31T00:00Z')", *looked_up(at=stamp), records=records) == expected


def test_earlier_calls_keep_their_order_when_an_older_result_comes_after_a_check():
    gate, _ = gate_of(rule("[c.args.order_id for c in calls('get_order')] in [['B'], ['A', 'B']]"))
    lookups = together(call("get_order", order_id="A"), call("get_order", order_id="B"))
    first, second = ({"role": "tool", "tool_call_id": each["id"], "content": "{}"} for each in lookups["tool_calls"])
    assert gate.check([user("Hi"), lookups, second, refund()], now=NOW).allowed
    assert gate.check([user("Hi"), lookups, second, first, refund()], now=NOW).allowed
