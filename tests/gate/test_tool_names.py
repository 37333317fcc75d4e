"""A policy that takes its tools at run time, and tools that it does not name."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jevact_dsl import Gate
from jevact_dsl.language import parse_policy
from jevact_dsl.testing import call, user

GENERIC = "generic: {unrequested_action: true}\n"
READ_ONLY = {"annotations": {"readOnlyHint": True}}


def limit_on(key):
    return f"writes:\n  '{key}':\n    rules: {{limit: args.amount <= 100}}\n"


def check(text, name, *others, **definition):
    """As the proxy and the adapters do, with the tools of one request."""
    schema = {"properties": {"amount": {"type": "number"}}}
    tools = [{"name": name, "inputSchema": schema, **definition}, *({"name": o, "inputSchema": schema} for o in others)]
    gate = Gate(parse_policy("version: 1\n" + text, "shop/policy.yaml"), "none")
    gate = gate.with_policy(gate.policy.with_tools(tools, subset=True))
    return gate.check([user("Go ahead."), call(name, amount=5000)])


def rules_of(decision):
    return [violation.rule for violation in decision.violations]


def test_a_tool_that_is_not_named_is_unlisted_and_the_message_gives_the_fix():
    [violation] = check(limit_on("refund"), "issue_credit").violations
    assert violation.rule == "unlisted"
    assert "does not name the tool 'issue_credit'" in violation.message
    assert "`reads`, `writes`" in violation.message


@pytest.mark.parametrize("written", ["refun", "refnud", "reffund", "refind"])
def test_a_misspelt_entry_does_not_let_its_tool_through_under_another_key(written):
    text = limit_on(written) + "  refund, credit:\n"
    [violation] = check(text, "refund").violations
    assert violation.rule == "unlisted" and written in violation.message
    assert rules_of(check(f"results: {{{written}: {{failed_if: result.lost}}}}\nwrites: {{'*': }}", "refund")) == [
        "unlisted"
    ]
    assert check(text, "refund", written).allowed
    assert check(text + "  refund:\n", "refund").allowed


@pytest.mark.parametrize(("absent", "name"), [("lock_card", "block_card"), ("pay_v1", "pay_v2"), ("do_set", "do_get")])
def test_a_like_name_that_is_no_slip_is_another_tool(absent, name):
    assert check(limit_on(absent) + f"  credit, {name}:\n", name).allowed


def test_a_hint_generic_checks_or_the_setting_let_it_through():
    assert check(limit_on("refund"), "stock_level", **READ_ONLY).check == "none"
    assert check(limit_on("refund") + "unlisted: allow", "issue_credit").allowed
    as_a_write = check(limit_on("refund") + GENERIC, "send_email")
    assert (as_a_write.verdict, as_a_write.unknown[0].rule) == ("allow", "unrequested_action")


@pytest.mark.parametrize("setting", ["", GENERIC, "unlisted: allow\n", "  '*':\n"])
@pytest.mark.parametrize(
    ("key", "name"),
    [
        ("refund", "mcp__shop__refund"),
        ("refund", "shop_refund"),
        ("refund", "Refund"),
        ("refund", "refund_v2"),
        ("refnud", "refund"),
        ("refnud", "shop.refund"),
        ("efund", "refund"),
        ("dancel_order", "cancel_order"),
        ("refunds", "refund"),
        ("isue_refund", "issue_refund"),
        ("tranfer_funds", "transfer_funds"),
        ("clear_cache", "clear_caches"),
        ("close_branch", "close_branches"),
        ("pay_v1", "pay_v2"),
        ("shop_refund", "refund"),
        ("mcp__store__refund", "mcp__shop__refund"),
        ("refund_order", "refundOrder"),
        ("refund_*", "shop-refund_order"),
    ],
)
def test_another_name_never_switches_rules_off(key, name, setting):
    [violation] = check(limit_on(key) + setting, name).violations
    assert violation.rule == "unlisted"
    assert f"looks like the policy's {key!r}" in violation.message


@given(server=st.from_regex(r"[a-z][a-z0-9]{0,8}", fullmatch=True), separator=st.sampled_from(["__", ".", "/", ":"]))
def test_a_servers_prefix_escapes_neither_by_a_hint_nor_beside_the_plain_name(server, separator):
    decision = check(limit_on("refund") + GENERIC, f"{server}{separator}refund", "refund", **READ_ONLY)
    assert rules_of(decision) == ["unlisted"]


def test_a_hand_off_does_not_escape_its_checklist():
    assert rules_of(check("handoff: {tools: transfer}\n" + GENERIC, "desk__transfer")) == ["unlisted"]


@pytest.mark.parametrize(
    ("key", "name", "others", "definition"),
    [
        ("refund", "get_refund", (), READ_ONLY),
        ("refund", "get_refund", (), {}),
        ("refund", "refunds", (), READ_ONLY),
        ("refund", "refund_status", (), READ_ONLY),
        ("refund", "cancel_refund", ("refund",), {}),
        ("cancel_order", "order", (), READ_ONLY),
        ("block_card", "unblock_card", (), {}),
        ("update_order", "update_owner", (), {}),
        ("add_*", "address_lookup", (), READ_ONLY),
        ("shop.*", "mail.send", (), {}),
        ("github__close", "jira__close", ("github__close",), {}),
    ],
)
def test_another_tool_with_a_like_name_passes(key, name, others, definition):
    assert check(limit_on(key) + GENERIC, name, *others, **definition).allowed


def test_naming_the_tool_settles_it():
    assert rules_of(check(limit_on("refund, shop__refund"), "shop__refund")) == ["limit"]
    assert rules_of(check(limit_on("*refund"), "shop__refund")) == ["limit"]
    assert check(limit_on("refund") + "reads: [sandbox__refund]", "sandbox__refund").allowed


@pytest.mark.parametrize(("key", "name"), [("shop__refund", "shop__refund"), ("*refund", "shop_refund")])
def test_a_limit_must_count_the_tool_by_its_name_too(key, name):
    def once(counted):
        return f"writes:\n  '{key}':\n    rules:\n      once: len(calls({counted!r}) + pending({counted!r})) < 1\n"

    assert rules_of(check(once("refund"), name)) == ["unlisted"]
    assert check(once(["refund", name]), name).allowed


def test_validate_lists_the_tools_that_would_be_blocked(jevact, tmp_path):
    (tmp_path / "policy.yaml").write_text("version: 1\n" + limit_on("refund"))
    tools = json.dumps([{"name": name} for name in ("refund", "shop.refund", "ship")])
    shown = jevact("validate", tmp_path, "--tools", "-", "--strict", stdin=tools)
    assert shown.exit_code == 1
    assert "warning[unlisted-tool]: shop.refund looks like `refund`" in shown.stdout
    assert "warning[unlisted-tool]: the policy does not name ship" in shown.stdout
