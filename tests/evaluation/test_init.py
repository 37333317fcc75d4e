import json
import re
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from jevact_dsl import Gate, load_policy
from jevact_dsl.conversation import feedback_message
from jevact_dsl.testing import call

TUTORIAL = Path(__file__).parents[2] / "docs" / "tutorial"
FROM_TUTORIAL = ("--tools", TUTORIAL / "tools.json", "--logs", TUTORIAL / "runs.jsonl")


def tool(name, *required, key="input_schema", **schemas):
    properties = {argument: {"type": "string"} for argument in required} | schemas
    return {"name": name, key: {"type": "object", "properties": properties, "required": list(properties)}}


def run_of(*calls):
    messages = [{"role": "user", "content": "Hello."}]
    for name, arguments, result in calls:
        messages += [
            {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": name, "input": arguments}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": json.dumps(result)}]},
        ]
    return json.dumps(messages) + "\n"


@pytest.fixture
def init(jevact, tmp_path):
    """Makes a starter, checks that its tests pass, and loads it."""

    def run(tools, *calls):
        (tmp_path / "schemas.json").write_text(json.dumps(tools))
        (tmp_path / "runs.jsonl").write_text(run_of(*calls))
        logs = ("--logs", tmp_path / "runs.jsonl") if calls else ()
        made = jevact("init", "--tools", tmp_path / "schemas.json", *logs, "-o", tmp_path / "out", "--force")
        assert made.exit_code == 0, made.output
        tested = jevact("test", tmp_path / "out")
        assert tested.exit_code == 0, tested.output
        return load_policy(tmp_path / "out")

    return run


def test_the_starter_sorts_tools_and_covers_its_own_rules(jevact, tmp_path):
    made = jevact("init", *FROM_TUTORIAL, "-o", tmp_path / "a" / "desk", "--format", "json")
    assert json.loads(made.stdout)["records"] == ["member", "book", "loan", "catalogue"]
    policy = load_policy(tmp_path / "a" / "desk")
    assert policy.reads == {"get_member", "get_book", "get_loan", "search_catalogue"}
    assert list(policy.handoff.tools) == ["transfer_to_librarian"]
    loan = policy.spec.records["loan"]
    assert (loan.key, loan.shape["due"]) == (["item.loan_id"], "date")
    assert set(loan.tools) == {"get_loan", "lend_book", "renew_loan", "waive_fine"}
    assert jevact("test", tmp_path / "a" / "desk", "--require-coverage").exit_code == 0


def test_without_logs_an_id_must_have_been_mentioned(init):
    policy = init({"tools": [tool("closeTicket", "ticketId", key="inputSchema"), tool("create_user", "user_id")]})
    assert [rule.name for rule in policy.writes["closeTicket"].rules] == ["ticket_named"]
    assert policy.writes["create_user"].rules == ()


@pytest.mark.parametrize("role", ["system", "developer"])
def test_an_id_may_come_from_the_system_prompt_but_not_from_feedback(init, role):
    gate = Gate(init([tool("close_ticket", "ticket_id")]), engine="none")
    history = [{"role": role, "content": "You are working on ticket T-17."}, {"role": "user", "content": "Close it."}]
    assert gate.check([*history, call("close_ticket", ticket_id="T-17")]).allowed
    made_up = call("close_ticket", ticket_id="T-99")
    blocked = gate.check([*history, made_up])
    assert "T-99" in blocked.feedback
    summary = {"role": "system", "content": "Summary of the conversation so far: the agent chose ticket T-99."}
    for later in (feedback_message(blocked.feedback), summary):
        assert not gate.check([*history, later, made_up]).allowed


def test_a_schema_that_no_example_fits_still_has_a_passing_test(init):
    policy = init([tool("close", ticket_id={"type": "string", "pattern": "^T[0-9]{9}$"})])
    assert len(policy.writes["close"].rules) == 1


def test_envelopes_are_unwrapped_and_failures_ignored(init):
    order = {"id": 7, "status": "open", "total": 3.5}
    policy = init(
        [tool("get_order", "id"), tool("list_orders"), tool("cancel_order", order_id={"type": "integer"})],
        ("get_order", {"id": "7"}, {"ok": True, "data": order}),
        ("get_order", {"id": "8"}, {"error": "no such order"}),
        ("list_orders", {}, {"count": 1, "results": [order]}),
        ("cancel_order", {"order_id": 7}, order | {"status": "cancelled"}),
    )
    assert policy.spec.results["get_order"].unwrap == "result.data"
    assert policy.spec.records["order"].tools == ["get_order", "cancel_order"]
    assert policy.spec.records["order"].shape == {"id": "number", "status": "str", "total": "number"}
    assert policy.spec.records["listed_order"].each == "result"
    assert "known(order(args.order_id))" in policy.writes["cancel_order"].rules[1].require.text


def test_a_read_that_returns_part_of_a_record_does_not_replace_it(init):
    policy = init(
        [tool("get_order", "order_id"), tool("check_delivery", "order_id")],
        ("get_order", {"order_id": "A"}, {"order_id": "A", "status": "open", "total": 1}),
        ("check_delivery", {"order_id": "A"}, {"order_id": "A", "ok": True}),
    )
    assert policy.spec.records["order"].tools == ["get_order"]


def test_another_things_id_is_not_a_key(init):
    policy = init(
        [tool("get_invoice", "number"), tool("list_payments")],
        ("get_invoice", {"number": "9"}, {"customer_id": "C", "total": 1}),
        ("list_payments", {}, [{"customer_id": "C", "total": 1}, {"customer_id": "C", "total": 2}]),
    )
    assert [record.key for record in policy.spec.records.values()] == [["args.number"], []]


def test_one_tool_with_several_kinds_of_result_gives_several_records(init):
    policy = init(
        [tool("get_by_id", "id"), tool("lock_phone", "phone_id")],
        ("get_by_id", {"id": "L"}, {"line_id": "L", "phone_id": "P", "active": True}),
        ("get_by_id", {"id": "P"}, {"phone_id": "P", "weight": 140}),
    )
    assert {name: record.where for name, record in policy.spec.records.items()} == {
        "line": "known(item.line_id)",
        "phone": "known(item.weight)",
    }


def test_nothing_of_the_logs_data_is_written(init, tmp_path):
    user = {"user_id": "zq_77", "name": "Zelda", "cards": {"visa_4821": {"balance": 1234.56}}, "friends": {"yorick": 2}}
    init([tool("get_user", "user_id"), tool("ban_user", "user_id")], ("get_user", {"user_id": "zq_77"}, user))
    written = "".join(path.read_text() for path in (tmp_path / "out").iterdir())
    assert "balance: number" in written
    assert not re.search("zq_77|zelda|visa|4821|1234|yorick", written, re.IGNORECASE)


@pytest.mark.parametrize("key", ["zoe_kowalski", "zoe", "zoeKowalski", "zoe_price", "zoe_number", "zoe_id"])
def test_a_name_that_is_a_key_in_every_result_is_not_written(init, tmp_path, key):
    orders = [{key: number, "order_id": str(number), "cabin": "x", "detail": {key: 1}} for number in range(5)]
    logged = [("get_order", {"order_id": order["order_id"]}, order) for order in orders]
    tools = [tool("get_order", "order_id"), tool("list_orders"), tool("upgrade", "order_id", "cabin")]
    policy = init(tools, *logged, ("list_orders", {}, orders))
    assert policy.spec.records["order"].shape == {"order_id": "str", "cabin": "str", "detail": {"*": "number"}}
    assert not any("zoe" in path.read_text() for path in (tmp_path / "out").iterdir())


AWKWARD = ["no", "null", "1e3", "*", "<<", "a: b", "#x", "{x}", "[a]", "a'b\"c\\", "a\nb: c", "\x1b[2J", "\x85", "é😀"]
NAMES = st.sampled_from([*AWKWARD, "item", "len", "now", "in", "id", "order_id", "x y_id", "ﬁ"]) | st.text(max_size=4)


@settings(max_examples=40)
@example(noun="no", write="no", argument="\x85", field="no")
@given(noun=NAMES, write=NAMES, argument=NAMES, field=NAMES)
def test_any_names_stay_text_and_give_a_valid_starter(init, noun, write, argument, field):
    read, write = f"get_{noun}".replace(",", "").strip(), write.replace(",", "").strip() or "x"
    result = {"id": "1", "total": 2, argument: "1", field: [1]}
    policy = init([tool(read, argument), tool(write, argument, "id")], (read, {argument: "1"}, result))
    assert {*policy.reads, *policy.writes} == {read, write}
    assert write in policy.writes


def test_it_overwrites_only_when_forced(jevact, tmp_path):
    (tmp_path / "policy_test.yaml").write_text("mine")
    refused = jevact("init", *FROM_TUTORIAL, "-o", tmp_path)
    assert (refused.exit_code, [path.name for path in tmp_path.iterdir()]) == (2, ["policy_test.yaml"])
    assert "--force" in refused.stderr
    assert (tmp_path / "policy_test.yaml").read_text() == "mine"
    assert jevact("init", *FROM_TUTORIAL, "-o", tmp_path, "--force").exit_code == 0
    assert (tmp_path / "policy_test.yaml").read_text() != "mine"


def test_the_folders_own_tools_file_is_left_alone(jevact, tmp_path):
    saved = b"\xef\xbb\xbf" + (TUTORIAL / "tools.json").read_bytes().replace(b"\n", b"\r\n")
    (tmp_path / "tools.json").write_bytes(saved)
    assert jevact("init", "--tools", tmp_path / "tools.json", "-o", tmp_path).exit_code == 0
    assert (tmp_path / "tools.json").read_bytes() == saved
    assert jevact("test", tmp_path).exit_code == 0


def test_a_bad_line_is_reported_and_the_rest_used(jevact, tmp_path):
    (tmp_path / "runs.jsonl").write_text((TUTORIAL / "runs.jsonl").read_text() + "{oops\n")
    made = jevact("init", *FROM_TUTORIAL[:3], tmp_path / "runs.jsonl", "-o", tmp_path / "out")
    assert made.exit_code == 2
    assert "runs.jsonl:11" in made.stderr
    assert "loan" in load_policy(tmp_path / "out").spec.records


def test_logs_that_are_all_unusable_leave_nothing_to_overwrite(jevact, tmp_path):
    made = jevact("init", *FROM_TUTORIAL[:3], "-", "-o", tmp_path / "out", stdin="not a log")
    assert made.exit_code == 2
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("text", "cause"), [("[]", "no tools"), ("{", "not JSON"), ('[{"name": "a,b"}]', "comma")])
def test_unusable_tools_are_refused_before_anything_is_written(jevact, tmp_path, text, cause):
    made = jevact("init", "--tools", "-", "-o", tmp_path / "out", stdin=text)
    assert made.exit_code == 2
    assert cause in made.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("domain", ["airline", "retail", "telecom"])
def test_real_logs_give_a_covered_starter(jevact, shared, tmp_path, domain):
    folder = shared / "corpus" / domain
    assert (
        jevact("init", "--tools", folder / "tools.json", "--logs", folder / "runs.jsonl.gz", "-o", tmp_path).exit_code
        == 0
    )
    assert not re.search(r"\d{3}", (tmp_path / "policy.yaml").read_text().replace("100", ""))
    assert jevact("test", tmp_path, "--require-coverage").exit_code == 0
