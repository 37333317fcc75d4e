"""What a starter policy does with a rule added, for tools with envelopes, pages and several ways of calling."""

import json

import pytest
import yaml

from jevact_dsl import Gate
from jevact_dsl.testing import call, ran, user
from tests.evaluation.test_init import tool

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
ACT = tool("act")


@pytest.fixture
def starter(jevact, tmp_path):
    """Makes a starter from logged calls, and gives a function that tries a rule for `act` on a history."""

    def make(tools, *logged):
        (tmp_path / "schemas.json").write_text(json.dumps([*tools, ACT]))
        (tmp_path / "runs.jsonl").write_text(json.dumps(history(*logged)))
        folder = tmp_path / "out"
        made = jevact("init", "--tools", tmp_path / "schemas.json", "--logs", tmp_path / "runs.jsonl", "-o", folder)
        assert made.exit_code == 0, made.output
        tested = jevact("test", folder, "--require-coverage")
        assert tested.exit_code == 0, tested.output
        written = yaml.safe_load((folder / "policy.yaml").read_text())

        def allows(rule, *calls):
            written["writes"]["act"] = {"rules": {"it": rule}}
            (folder / "policy.yaml").write_text(json.dumps(written))
            return Gate(folder).check([*history(*calls), call("act")]).allowed

        allows.records = written.get("records", {})
        return allows

    return make


def history(*calls):
    return [user("Hello."), *(m for name, given, result in calls for m in ran(call(name, **given), result))]


def optional(name, **properties):
    return {"name": name, "input_schema": {"properties": properties}}


ENVELOPES = [
    (lambda data: {"status": "ok", "data": data}, {"status": "no_luck", "data": None}),
    (lambda data: {"success": True, "result": data, "request_id": "r1"}, {"success": False, "result": None}),
    (lambda data: {"jsonrpc": "2.0", "id": 1, "result": data}, {"jsonrpc": "2.0", "id": 1, "error": {"code": 1}}),
    (lambda data: {"status": "SUCCESS", "data": {"order": data}}, {"status": "LOCKED", "message": "Try later."}),
]


@pytest.mark.parametrize(("wrap", "failure"), ENVELOPES)
def test_a_record_is_read_from_its_envelope_and_a_failure_is_no_call(starter, wrap, failure):
    found = ("get_order", {"order_id": "A"}, wrap({"order_id": "A", "total": 5}))
    failed = ("get_order", {"order_id": "B"}, failure)
    allows = starter([tool("get_order", "order_id"), tool("ship_order", "order_id")], found, failed)
    assert allows("called('get_order') and order('A').total == 5", found)
    assert not allows("called('get_order')", failed)


def test_data_with_no_id_is_unwrapped_too(starter):
    found = ("get_balance", {"account": "A"}, {"status": "ok", "data": {"balance": 5}})
    assert starter([tool("get_balance", "account")], found)("balance('A').balance == 5", found)


def test_a_things_own_status_is_no_envelope(starter):
    def payment(status):
        return "get_payment", {"payment_id": "P"}, {"payment_id": "P", "status": status, "lines": [{"sku": "x"}]}

    allows = starter([tool("get_payment", "payment_id")], payment("success"))
    assert allows("payment('P').status == 'refunded'", payment("refunded"))


def test_a_write_of_unfamiliar_status_counts_for_a_limit_and_meets_no_prerequisite(starter):
    def paid(status):
        return "pay", {}, {"status": status, "data": {"amount": 1}}

    allows = starter([tool("pay")], paid("ok"))
    assert allows("called('pay')", paid("ok"))
    assert allows("len(calls('pay')) < 1", paid("failed"))
    assert not allows("called('pay')", paid("on_hold"))
    assert not allows("len(calls('pay')) < 1", paid("on_hold"))


FIRST, SECOND = [{"id": "A", "price": 1}, {"id": "B", "price": 2}], [{"id": "C", "price": 3}]


@pytest.mark.parametrize(
    "page",
    [
        lambda items, more: {"items": items, "next_cursor": "B" if more else None},
        lambda items, more: {"object": "list", "data": items, "has_more": more},
        lambda items, more: {"orders": items} | ({"nextPageToken": "B"} if more else {}),
        lambda items, more: {"customer_id": "K", "orders": items, "meta": {"next_cursor": "B" if more else ""}},
        lambda items, more: {"status": "ok", "data": {"results": items, "next": "B" if more else None}},
        lambda items, more: {"data": {"orders": {"nodes": items, "pageInfo": {"hasNextPage": more}}}},
    ],
)
def test_one_page_is_never_the_whole_list(starter, page):
    first = ("list_orders", {"customer_id": "K"}, page(FIRST, True))
    last = ("list_orders", {"customer_id": "K", "cursor": "B"}, page(SECOND, False))
    other = ("list_orders", {"customer_id": "L"}, page([], False))
    allows = starter([optional("list_orders", customer_id=TEXT, cursor=TEXT), tool("ship", "order_id")], first, last)
    assert allows("order('A').price == 1 and any(o.price == 2 for o in order.all)", first)
    assert not allows("len(order.all) < 3", first)
    assert not allows("len(order.all) < 3", first, other)
    assert not allows("len(order.all) < 3", first, last)
    assert allows("len(order.all) == 3", first, last)


@pytest.mark.parametrize(
    "page",
    [
        lambda items, total: {"results": items, "total": total},
        lambda items, total: {"results": items, "count": total},
        lambda items, total: {"results": items, "has_more": items is FIRST and total > 2},
        lambda items, total: {"results": items, "page": 1, "total_pages": total - 1},
    ],
)
def test_numbered_pages_are_the_whole_list_once_they_are_read_to_the_end(starter, page):
    first, last = ("list_orders", {}, page(FIRST, 3)), ("list_orders", {"page": 2}, page(SECOND, 3))
    allows = starter([optional("list_orders", page=WHOLE)], first, last)
    assert not allows("len(order.all) < 3", first)
    assert not allows("len(order.all) < 3", last)
    assert allows("len(order.all) < 3", ("list_orders", {}, page(FIRST, 2)))
    end = ("list_orders", {"page": 3}, page([], 3))
    assert allows("len(order.all) == 3", first, last) or allows("len(order.all) == 3", first, last, end)


INSTANCE = {"instance_id": "i-1", "state": "stopped"}


@pytest.mark.parametrize(
    "described",
    [
        {"instance": INSTANCE, "ResponseMetadata": {"RequestId": "r1", "HTTPStatusCode": 200}},
        {"instance": INSTANCE, "pagination": {"per_page": 1}},
        {"instance": INSTANCE, "warnings": {}},
        {"instance": INSTANCE},
        INSTANCE,
        {"state": "stopped"},
    ],
)
def test_a_lookup_beside_a_paged_list_counts_as_looking_the_thing_up(starter, tmp_path, described):
    found = ("describe_instance", {"instance_id": "i-1"}, described)
    listed = ("list_instances", {}, {"instances": [INSTANCE], "next_token": "t2"})
    by_id = [tool(name, "instance_id") for name in ("describe_instance", "delete_instance")]
    starter([optional("list_instances", next_token=TEXT), *by_id], listed, found)
    policy = tmp_path / "out" / "policy.yaml"
    policy.write_text(policy.read_text().replace("shadow: true", "shadow: false"))
    gate, delete = Gate(policy, engine="none"), call("delete_instance", instance_id="i-1")
    assert gate.check([*history(found), user("Delete i-1."), delete]).allowed
    assert gate.check([*history(listed), delete]).allowed
    assert not gate.check([user("Delete i-1."), delete]).allowed
    assert not gate.check([*history(listed, found), *ran(delete, "Deleted."), delete]).allowed


def test_a_bare_list_that_fills_its_limit_may_go_on(starter):
    full = ("list_orders", {"limit": 2}, FIRST)
    allows = starter([optional("list_orders", limit=WHOLE)], full)
    assert not allows("len(order.all) < 3", full)
    assert allows("len(order.all) < 3", ("list_orders", {"limit": 5}, FIRST))


def test_pages_without_ids_give_no_record(starter):
    logged = ("list_fees", {"user_id": "U"}, {"items": [{"amount": 1}], "next_cursor": "c2"})
    assert starter([tool("list_fees", "user_id")], logged).records == {}


@pytest.mark.parametrize(
    "answer",
    ["Shipped.", {"ok": True}, {"order_id": "A", "ok": True}, {"label_id": "L", "order_id": "A", "status": "open"}],
)
def test_a_write_that_does_not_return_the_record_outdates_it(starter, answer):
    found = ("get_order", {"order_id": "A"}, {"order_id": "A", "status": "open", "total": 1})
    shipped = ("ship_order", {"order_id": "A"}, answer)
    allows = starter([tool("get_order", "order_id"), tool("ship_order", "order_id")], found, shipped)
    assert not allows("order('A').status == 'open'", found, shipped)
    assert allows("order('A').status == 'open'", found, shipped, found)


def test_a_record_that_is_keyed_by_arguments_is_outdated_too(starter):
    found = ("get_balance", {"account": "A"}, {"balance": 5})
    spent = ("withdraw", {"account": "A"}, "Done.")
    allows = starter([tool("get_balance", "account"), tool("withdraw", "account")], found)
    assert allows("balance('A').balance == 5", found)
    assert not allows("balance('A').balance == 5", found, spent)


def arm(op, *required):
    return tool("", *required, op={"const": op})["input_schema"]


@pytest.mark.parametrize(
    "schema",
    [
        {"anyOf": [arm("add", "text"), arm("remove", "note_id")]},
        {"oneOf": [{"$ref": "#/$defs/A"}, arm("remove", "note_id")], "$defs": {"A": arm("add", "text")}},
        {"properties": {"text": TEXT, "note_id": TEXT}, "anyOf": [{"required": ["text"]}, {"required": ["note_id"]}]},
    ],
)
def test_an_id_of_one_arm_is_checked_only_where_it_is_given(jevact, tmp_path, schema):
    jevact("init", "--tools", "-", "-o", tmp_path, stdin=json.dumps([{"name": "manage_note", "inputSchema": schema}]))
    assert jevact("test", tmp_path, "--require-coverage").exit_code == 0
    gate, asked = Gate(tmp_path), user("Add milk, and remove N-1.")
    assert gate.check([asked, call("manage_note", op="add", text="milk")]).allowed
    assert gate.check([asked, call("manage_note", op="remove", note_id="N-1")]).allowed
    assert not gate.check([asked, call("manage_note", op="remove", note_id="N-2")]).allowed


def test_bad_schemas_are_reported_and_an_acting_argument_makes_a_write_wherever_it_stands(jevact, tmp_path):
    tools = [
        optional("list_stock", page={"type": "int"}),
        optional("search_rows", sql={"type": "str"}),
        {"name": "find_rows", "input_schema": {"anyOf": [arm("plain", "text"), arm("raw", "sql")]}},
    ]
    made = jevact("init", "--tools", "-", "-o", tmp_path, stdin=json.dumps(tools))
    assert "search_rows: its schema is not valid" in made.stderr
    assert Gate(tmp_path).policy.reads == {"list_stock"}
    assert jevact("test", tmp_path).exit_code == 0
